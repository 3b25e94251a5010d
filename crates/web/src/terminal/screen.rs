//! The lines that a terminal holds, and its cursor.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use unicode_width::UnicodeWidthChar;

use super::pen::Pen;

/// Far wider than any window, so that the page decides where lines wrap.
const COLUMNS: usize = 1024;
/// The cursor can go back over this many lines.
pub(super) const ROWS: usize = 50;
/// What a line weighs besides its cells, so that empty lines fill a screen too.
const LINE_WEIGHT: usize = 32;
/// The most accents and joiners that one character keeps.
const MARK_BYTES: usize = 32;
/// Fills the second cell of a wide character.
const SECOND_HALF: char = '\0';

/// One row of characters.
#[derive(Debug, Default)]
pub(crate) struct Line {
    /// The byte of the output at which the terminal began it.
    pub(crate) offset: u64,
    /// It ran out of columns, and its text goes on in the next line.
    pub(crate) is_wrapped: bool,
    cells: Vec<(char, Pen)>,
    /// The characters of no width, by the cell that they follow.
    marks: BTreeMap<usize, String>,
    /// The most cells that it has had.
    widest: usize,
}

impl Line {
    /// Its text, in pieces that each have one pen.
    pub(crate) fn runs(&self) -> Vec<(Pen, String)> {
        let mut runs: Vec<(Pen, String)> = Vec::new();
        for (column, &(character, pen)) in self.cells.iter().enumerate() {
            if runs.last().is_none_or(|(last_pen, _)| *last_pen != pen) {
                runs.push((pen, String::new()));
            }
            let (_, text) = runs.last_mut().expect("one was just added");
            if character != SECOND_HALF {
                text.push(character);
            }
            if let Some(marks) = self.marks.get(&column) {
                text.push_str(marks);
            }
        }
        runs
    }

    pub(crate) fn text(&self) -> String {
        self.runs().into_iter().map(|(_, text)| text).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// Roughly what it costs to show.
    pub(super) fn weight(&self) -> usize {
        LINE_WEIGHT + self.widest
    }

    /// Blanks these cells, and what is left of any wide character that they cut through.
    fn blank(&mut self, columns: Range<usize>) {
        let is_second_half =
            |column| self.cells.get(column).is_some_and(|cell: &(char, Pen)| cell.0 == SECOND_HALF);
        let start = columns.start - usize::from(is_second_half(columns.start));
        let end = columns.end + usize::from(is_second_half(columns.end));
        for column in start..end.min(self.cells.len()) {
            self.cells[column] = (' ', Pen::default());
            self.marks.remove(&column);
        }
    }

    fn truncate(&mut self, column: usize) {
        self.blank(column..column);
        self.cells.truncate(column);
        self.marks.split_off(&column);
        self.is_wrapped = false;
    }
}

/// Every line so far, less those that were taken from the top. It always has one.
pub(super) struct Screen {
    lines: VecDeque<Line>,
    /// The sum of the lines' weights.
    weight: usize,
    /// How many lines the cursor is above the last.
    rows_up: usize,
    pub(super) column: usize,
    pub(super) pen: Pen,
    /// The bytes of the output that hold the character which is being obeyed.
    pub(super) source: Range<u64>,
    /// How many lines there are from the corner that absolute positions count from. A log has no
    /// corner until a program asks for one, so that `clear` does not wipe what came before it.
    page_rows: Option<usize>,
}

impl Screen {
    /// A screen for output that begins at this byte.
    pub(super) fn new(offset: u64) -> Self {
        Self {
            lines: VecDeque::from([Line { offset, ..Line::default() }]),
            weight: LINE_WEIGHT,
            rows_up: 0,
            column: 0,
            pen: Pen::default(),
            source: offset..offset,
            page_rows: None,
        }
    }

    pub(super) fn weight(&self) -> usize {
        self.weight
    }

    /// Takes the first line, if the cursor can no longer reach it.
    pub(super) fn scroll_out(&mut self) -> Option<Line> {
        if self.lines.len() <= ROWS {
            return None;
        }
        let line = self.lines.pop_front()?;
        self.weight -= line.weight();
        Some(line)
    }

    pub(super) fn into_lines(self) -> Vec<Line> {
        self.lines.into()
    }

    /// Makes sure that a line begins at the next byte.
    pub(super) fn break_line(&mut self) {
        if self.lines.back().is_some_and(|last| last.offset != self.source.end) {
            self.add_line(self.source.end);
        }
    }

    pub(super) fn write(&mut self, character: char) {
        let Some(width) = character.width() else { return };
        if width == 0 {
            return self.add_mark(character);
        }
        if self.column + width > COLUMNS {
            self.line().is_wrapped = true;
            self.next_line(self.source.start);
        }
        let columns = self.column..self.column + width;
        self.column = columns.end;
        let pen = self.pen;
        let line = self.line();
        line.blank(columns.clone());
        if line.cells.len() < columns.end {
            line.cells.resize(columns.end, (' ', Pen::default()));
        }
        line.cells[columns.clone()].fill((SECOND_HALF, pen));
        line.cells[columns.start].0 = character;
        let growth = columns.end.saturating_sub(line.widest);
        line.widest += growth;
        self.weight += growth;
    }

    /// It returns the carriage too, as a terminal's driver has it do.
    pub(super) fn line_feed(&mut self) {
        self.next_line(self.source.end);
    }

    pub(super) fn move_to_column(&mut self, column: usize) {
        self.column = column.min(COLUMNS - 1);
    }

    pub(super) fn move_up(&mut self, rows: usize) {
        self.rows_up = (self.rows_up + rows).min(self.lines.len().min(ROWS) - 1);
    }

    pub(super) fn move_down(&mut self, rows: usize) {
        self.rows_up = self.rows_up.saturating_sub(rows);
    }

    /// Both count from 0.
    pub(super) fn move_to(&mut self, row: usize, column: usize) {
        self.rows_up = self.begin_page() - 1;
        for _ in 0..row.min(ROWS - 1) {
            self.line_feed();
        }
        self.move_to_column(column);
    }

    pub(super) fn erase_to_the_right(&mut self) {
        let column = self.column;
        self.line().truncate(column);
    }

    pub(super) fn erase_to_the_left(&mut self) {
        let column = self.column;
        self.line().blank(0..column + 1);
    }

    pub(super) fn erase_line(&mut self) {
        self.line().truncate(0);
    }

    /// From the cursor to the end of the screen.
    pub(super) fn erase_below(&mut self) {
        self.erase_to_the_right();
        let first_below = self.lines.len() - self.rows_up;
        for line in self.lines.range_mut(first_below..) {
            line.truncate(0);
        }
    }

    pub(super) fn erase_page(&mut self) {
        let rows = self.begin_page();
        for line in self.lines.iter_mut().rev().take(rows) {
            line.truncate(0);
        }
    }

    /// Begins a page below all that was written, unless there is one, and gives its height.
    fn begin_page(&mut self) -> usize {
        if self.page_rows.is_none() {
            if !self.lines.back().is_some_and(Line::is_empty) {
                self.add_line(self.source.end);
            }
            self.rows_up = 0;
        }
        *self.page_rows.get_or_insert(1)
    }

    fn add_mark(&mut self, mark: char) {
        let Some(column) = self.column.checked_sub(1) else { return };
        let line = self.line();
        if column < line.cells.len() {
            let marks = line.marks.entry(column).or_default();
            if marks.len() < MARK_BYTES {
                marks.push(mark);
            }
        }
    }

    fn next_line(&mut self, offset: u64) {
        match self.rows_up.checked_sub(1) {
            Some(rows_up) => self.rows_up = rows_up,
            None => self.add_line(offset),
        }
        self.column = 0;
    }

    fn add_line(&mut self, offset: u64) {
        self.lines.push_back(Line { offset, ..Line::default() });
        self.weight += LINE_WEIGHT;
        self.page_rows = self.page_rows.map(|rows| rows + 1).filter(|&rows| rows <= ROWS);
        self.rows_up = 0;
        self.column = 0;
    }

    /// The line that the cursor is on.
    fn line(&mut self) -> &mut Line {
        let row = self.lines.len() - 1 - self.rows_up;
        &mut self.lines[row]
    }
}
