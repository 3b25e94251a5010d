//! The columns of a table, and what a task gets of its row.

use std::collections::HashMap;

use super::placeholders::{Piece, braced_in, is_a_word, pieces};
use crate::job::bounds::at_most;
use crate::{ByteString, Invalid, invalid, limits};

/// A stored row is one line. ASCII's unit separator stands between its cells.
const BETWEEN_CELLS: &str = "\x1f";
/// ASCII's record separator stands for a line feed within a cell.
const LINE_FEED: &str = "\x1e";
/// How many columns a message names.
const COLUMNS_SHOWN: usize = 20;

/// The names in a table's header, in order. Some may be empty.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Columns {
    names: Vec<String>,
    /// The places of the columns, by the [`loosely`] spelt name of each.
    places: HashMap<String, Vec<usize>>,
}

impl Columns {
    pub(super) fn new(names: Vec<String>) -> Self {
        let mut places: HashMap<String, Vec<usize>> = HashMap::new();
        for (place, name) in names.iter().enumerate() {
            places.entry(loosely(name)).or_default().push(place);
        }
        Self { names, places }
    }

    pub(super) fn from_row(row: &[u8]) -> Self {
        Self::new(cells_of(row))
    }

    pub(super) fn as_row(&self) -> String {
        row_of(&self.names)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        !self.places_of(name).is_empty()
    }

    /// Checks that each placeholder in a command stands for one column.
    pub fn check(&self, argv: &[ByteString]) -> Result<(), Invalid> {
        at_most("the table", self.names.len(), limits::TABLE_COLUMNS, "columns")?;
        if self.names.iter().any(|name| name.contains('\0')) {
            return Err(invalid!("the table's header holds a NUL byte; save it as UTF-8 text"));
        }
        for name in braced_in(argv) {
            match self.places_of(name)[..] {
                [] if is_a_word(name) => {
                    let known = self.names.iter().take(COLUMNS_SHOWN);
                    let known: Vec<_> = known.map(|name| format!("{name:?}")).collect();
                    return Err(invalid!(
                        "{{{name}}} is not a column: the header has {}; use one of those, or write \
                         {{{{{name}}}}} to keep the braces",
                        known.join(", ")
                    ));
                }
                [_, _, ..] => {
                    return Err(invalid!("the table has several columns {name:?}; rename one"));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether this argument has a placeholder.
    pub fn are_used_in(&self, word: &[u8]) -> bool {
        pieces(word).iter().any(|piece| matches!(piece, Piece::Braced(name) if self.has(name)))
    }

    /// The arguments, with the row's cell in place of each placeholder. They stop growing just past
    /// the limit on a command, so such a task fails to launch and costs the manager nothing.
    pub fn fill(&self, argv: &[ByteString], row: &[u8]) -> Vec<ByteString> {
        let cells = cells_of(row);
        let mut room = limits::ARGUMENT_BYTES;
        let mut filled = Vec::new();
        for word in argv {
            let mut text = Vec::new();
            for piece in pieces(word) {
                match piece {
                    Piece::Text(bytes) => text.extend_from_slice(bytes),
                    Piece::Braced(name) => match self.places_of(name).first() {
                        Some(&place) => {
                            text.extend(cells.get(place).map_or("", |cell| cell).bytes())
                        }
                        None => text.extend(format!("{{{name}}}").bytes()),
                    },
                }
                if text.len() > room {
                    // Linux refuses an argument of this length.
                    filled.push(vec![b' '; limits::ARGUMENT_BYTES].into());
                    return filled;
                }
            }
            room -= text.len();
            filled.push(text.into());
        }
        filled
    }

    /// The first word of a text that is in braces, and so must name a column.
    pub fn first_placeholder(text: &str) -> Option<&str> {
        pieces(text.as_bytes()).into_iter().find_map(|piece| match piece {
            Piece::Braced(name) if is_a_word(name) => Some(name),
            _ => None,
        })
    }

    /// The variable that holds a column's cell, such as `ROTA_ROW_SAMPLE_ID` for "Sample ID".
    pub fn variable_for(column: &str) -> String {
        let name = column.to_uppercase().replace(|letter: char| !letter.is_alphanumeric(), "_");
        format!("ROTA_ROW_{name}")
    }

    /// Each cell of a row, with the name of its variable.
    pub fn variables(&self, row: &[u8]) -> Vec<(String, String)> {
        self.named(row).map(|(name, cell)| (Self::variable_for(name), cell)).collect()
    }

    /// The row for people, such as "sample=A7 lane=2".
    pub fn describe(&self, row: &[u8]) -> String {
        let pairs: Vec<_> = self.named(row).map(|(name, cell)| format!("{name}={cell}")).collect();
        pairs.join(" ")
    }

    fn named(&self, row: &[u8]) -> impl Iterator<Item = (&String, String)> {
        self.names.iter().zip(cells_of(row)).filter(|(name, _)| !name.is_empty())
    }

    /// The columns of exactly this name, or failing that, those whose name is like it.
    fn places_of(&self, name: &str) -> Vec<usize> {
        let alike = self.places.get(&loosely(name)).cloned().unwrap_or_default();
        let exact: Vec<_> =
            alike.iter().copied().filter(|&place| self.names[place] == name).collect();
        if exact.is_empty() { alike } else { exact }
    }
}

/// A name without what people spell in different ways: case, and what stands between its words.
fn loosely(name: &str) -> String {
    name.to_lowercase().replace([' ', '-', '.'], "_")
}

/// Whether a cell can be stored in a row.
pub(super) fn is_storable(cell: &str) -> bool {
    !cell.contains('\0') && !cell.contains(BETWEEN_CELLS) && !cell.contains(LINE_FEED)
}

pub(super) fn row_of(cells: &[String]) -> String {
    cells.join(BETWEEN_CELLS).replace('\n', LINE_FEED)
}

fn cells_of(row: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(row)
        .split(BETWEEN_CELLS)
        .map(|cell| cell.replace(LINE_FEED, "\n"))
        .collect()
}
