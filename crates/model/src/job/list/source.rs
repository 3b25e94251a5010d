//! From a user's file to a list, at submission or when the job is about to start.

use serde::{Deserialize, Serialize};

use super::entries::List;
use super::table;
use crate::{ByteString, Invalid, text};

/// How a file gives a job its tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ListFormat {
    /// `--each-line`
    #[default]
    Lines,
    /// `--each-row`
    Rows,
}

/// The file of `--list-at-start`. A node reads it once the job's dependencies are met.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListSource {
    /// A relative path is within the tasks' working folder.
    pub path: ByteString,
    pub format: ListFormat,
    /// How many tasks the file gave at submission, if it could be read. A deadline is booked for that.
    pub expected_tasks: Option<u32>,
}

impl ListFormat {
    /// The list of a command with these arguments. What was left out of it goes in `cautions`.
    #[doc(hidden)]
    pub fn read(
        self,
        file: &[u8],
        argv: &[ByteString],
        cautions: &mut Vec<String>,
    ) -> Result<List, Invalid> {
        let list = match self {
            Self::Lines => read_lines(file, cautions),
            Self::Rows => table::read(file, argv, cautions)?,
        };
        list.validate()?;
        Ok(list)
    }
}

/// Leaves out blank lines, and the spaces at a line's end, which nobody can see.
fn read_lines(file: &[u8], cautions: &mut Vec<String>) -> List {
    let text = text::normalise(file);
    let mut entries = Vec::new();
    let mut trimmed = 0;
    for line in text.split(|&byte| byte == b'\n') {
        let entry = line.trim_ascii_end();
        if !entry.is_empty() {
            trimmed += usize::from(entry.len() < line.len());
            entries.push(entry);
        }
    }
    if trimmed > 0 {
        cautions.push(format!("the spaces at the end of {trimmed} line(s) are left out"));
    }
    List::of(None, entries)
}
