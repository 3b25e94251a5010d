//! Splitting a table's text into rows and cells.
//!
//! Unlike a general reader of CSV, it drops the spaces round a cell but keeps those within quotes,
//! and it refuses a stray quote, which would otherwise swallow the rows after it.

use crate::{Invalid, invalid, limits};

/// A spreadsheet may pad each row to its own last column.
const MOST_CELLS: usize = 1 << 14;

/// A row that has something in it.
pub(super) struct Row {
    /// The line on which it begins, from 1.
    pub(super) line: usize,
    pub(super) cells: Vec<String>,
}

impl Row {
    /// How many cells it has, less the empty ones with which a spreadsheet pads it.
    pub(super) fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether it can stand under a header of this width.
    pub(super) fn fits(&self, width: usize) -> bool {
        (self.width()..=self.cells.len()).contains(&width)
    }
}

/// The rows of a text whose lines end with line feeds. It ends after an error.
pub(super) struct Rows<'a> {
    rest: &'a str,
    line: usize,
    /// With none, each row is one cell.
    separator: Option<char>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(text: &'a str, separator: Option<char>) -> Self {
        Self { rest: text, line: 1, separator }
    }

    fn read_row(&mut self) -> Result<Row, Invalid> {
        let mut row = Row { line: self.line, cells: Vec::new() };
        loop {
            row.cells.push(self.read_cell()?);
            if row.cells.len() > MOST_CELLS {
                let most = limits::TABLE_COLUMNS;
                return Err(invalid!(
                    "line {} has more than {most} cells; remove some columns",
                    row.line
                ));
            }
            let mut letters = self.rest.chars();
            let end = letters.next();
            self.rest = letters.as_str();
            if matches!(end, None | Some('\n')) {
                self.line += 1;
                return Ok(row);
            }
        }
    }

    /// Reads up to the next separator or line feed.
    fn read_cell(&mut self) -> Result<String, Invalid> {
        let (text, rest) = self.split_at_end_of_cell();
        if text.trim_start().starts_with('"') {
            self.rest = &self.rest.trim_start()[1..];
            return self.read_quoted();
        }
        self.rest = rest;
        Ok(text.trim().to_owned())
    }

    /// Reads a cell from just after its opening quote. Within it, two quotes stand for one.
    fn read_quoted(&mut self) -> Result<String, Invalid> {
        let line = self.line;
        let stray = || {
            invalid!(
                "line {line} has a quote that does not enclose its cell; put the whole cell in \
                 quotes, and double those within it"
            )
        };
        let mut cell = String::new();
        loop {
            let (text, rest) = self.rest.split_once('"').ok_or_else(stray)?;
            cell.push_str(text);
            self.rest = rest;
            let Some(after_pair) = rest.strip_prefix('"') else { break };
            cell.push('"');
            self.rest = after_pair;
        }
        let (after_quote, rest) = self.split_at_end_of_cell();
        if !after_quote.trim().is_empty() {
            return Err(stray());
        }
        self.rest = rest;
        self.line += cell.matches('\n').count();
        Ok(cell)
    }

    fn split_at_end_of_cell(&self) -> (&'a str, &'a str) {
        let ends_cell = |letter| letter == '\n' || Some(letter) == self.separator;
        self.rest.split_at(self.rest.find(ends_cell).unwrap_or(self.rest.len()))
    }
}

impl Iterator for Rows<'_> {
    type Item = Result<Row, Invalid>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            match self.read_row() {
                Ok(row) if row.width() == 0 => {}
                Ok(row) => return Some(Ok(row)),
                Err(invalid) => {
                    self.rest = "";
                    return Some(Err(invalid));
                }
            }
        }
        None
    }
}
