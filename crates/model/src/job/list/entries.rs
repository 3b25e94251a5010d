//! A list as it is sent and stored.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::columns::Columns;
use crate::job::bounds::at_most;
use crate::{Invalid, invalid, limits};

/// Begins the first line of a table, which names its columns. No entry may hold this byte, so a
/// release that knows no tables refuses one, and does not take its rows for lines.
const HEADER_MARK: u8 = 0;

/// The entries of `--each-line`, each ending with a line feed. Entry N is the job's Nth task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct List(pub Bytes);

impl List {
    /// A list of these entries, none of which holds a line feed. With `columns`, they are rows.
    #[doc(hidden)]
    pub fn of<Entry: AsRef<[u8]>>(
        columns: Option<&Columns>,
        entries: impl IntoIterator<Item = Entry>,
    ) -> Self {
        let mut lines = Vec::new();
        if let Some(columns) = columns {
            lines.push(HEADER_MARK);
            lines.extend(columns.as_row().bytes());
            lines.push(b'\n');
        }
        for entry in entries {
            lines.extend_from_slice(entry.as_ref());
            lines.push(b'\n');
        }
        Self(lines.into())
    }

    pub fn entries(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.lines().skip(usize::from(self.is_table()));
        lines.filter(|entry| !entry.is_empty())
    }

    /// The columns, if the entries are the rows of a table.
    #[doc(hidden)]
    pub fn columns(&self) -> Option<Columns> {
        let header = self.lines().next()?.strip_prefix(&[HEADER_MARK])?;
        Some(Columns::from_row(header))
    }

    /// Checks the entries, and returns how many there are.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<u32, Invalid> {
        at_most("the list", self.0.len(), limits::LIST_BYTES, "bytes")?;
        if self.is_table() {
            let header = self.lines().next().unwrap_or_default();
            at_most("the table's header", header.len(), limits::ENTRY_BYTES, "bytes")?;
        }
        let mut count = 0;
        for entry in self.entries() {
            count += 1;
            if entry.contains(&0) {
                return Err(invalid!(
                    "entry {count} of the list holds a NUL byte; save the list as UTF-8 text"
                ));
            }
            at_most("an entry of the list", entry.len(), limits::ENTRY_BYTES, "bytes")?;
        }
        if count == 0 {
            return Err(invalid!("the list is empty; it needs one line for each task"));
        }
        Ok(count)
    }

    fn is_table(&self) -> bool {
        self.0.first() == Some(&HEADER_MARK)
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'\n')
    }
}
