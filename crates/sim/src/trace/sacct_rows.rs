//! Cutting `sacct -P` output into rows and cells.
//!
//! `sacct` quotes nothing. So a `|` in a job's constraints or command line looks like the end of a
//! cell, and a line break in its name or comment like the end of a row. Such text can be only in a
//! few columns, and many of the others must be numbers or times. That is enough to tell where each
//! cell belongs.

use rota_model::{Invalid, invalid};

use crate::table::{Row, Table};
use crate::trace::input::instant_ms;
use crate::trace::workload::MS_PER_SECOND;

const DELIMITER: char = '|';
/// The most lines, and the most extra `|`, that one row may have.
const MOST_LINES: usize = 200;
const MOST_EXTRA_CELLS: usize = 100;
/// No part of a length of time is as large as this.
const LARGEST_TIME_PART: f32 = 1e6;
const SECONDS_PER_DAY: i64 = 24 * 60 * 60;

/// What a column may hold.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    /// Features, often joined by `|`.
    Constraints,
    /// Anything that a user typed.
    FreeText,
    /// Something that starts with a digit.
    Number,
    Instant,
    /// A length of time, or a word such as `UNLIMITED`.
    Span,
    /// Anything on one line, without a `|`.
    Word,
}

impl Content {
    /// `column` is in lower case.
    fn of(column: &str) -> Self {
        match column {
            "constraints" => Self::Constraints,
            "jobname" | "submitline" | "comment" | "admincomment" | "systemcomment" | "extra"
            | "workdir" | "stdin" | "stdout" | "stderr" | "licenses" => Self::FreeText,
            "jobid" | "jobidraw" | "ncpus" | "alloccpus" | "reqcpus" | "nnodes" | "elapsedraw"
            | "reqmem" | "uid" | "gid" | "exitcode" => Self::Number,
            "submit" | "start" | "end" | "eligible" => Self::Instant,
            "elapsed" | "timelimit" | "cputime" => Self::Span,
            _ => Self::Word,
        }
    }

    fn is_text(self) -> bool {
        matches!(self, Self::Constraints | Self::FreeText)
    }

    fn accepts(self, cell: &str) -> bool {
        if cell.contains('\n') {
            return self.is_text();
        }
        let cell = cell.trim();
        let is_one_of = |words: &[&str]| cell.is_empty() || words.contains(&cell);
        match self {
            Self::Constraints | Self::FreeText | Self::Word => true,
            Self::Number => cell.chars().next().is_none_or(|first| first.is_ascii_digit()),
            Self::Instant => is_one_of(&["Unknown", "None"]) || instant_ms(cell).is_some(),
            Self::Span => {
                is_one_of(&["UNLIMITED", "Partition_Limit", "INVALID"])
                    || slurm_time_ms(cell).is_some()
            }
        }
    }
}

/// The table's rows. One that was saved again by a spreadsheet has quotes, and needs no guessing.
pub(super) fn rows<'a>(
    table: &'a Table,
) -> Box<dyn Iterator<Item = Result<Row<'a>, Invalid>> + 'a> {
    let columns: Vec<_> = table.columns().iter().map(|column| Content::of(column)).collect();
    if table.has_quoting() {
        return Box::new(table.rows());
    }
    let reader = Reader { table, columns, lines: table.body().lines().collect(), next: 0 };
    Box::new(reader.filter(|row| !row.as_ref().is_ok_and(Row::is_blank_or_header)))
}

struct Reader<'a> {
    table: &'a Table<'a>,
    columns: Vec<Content>,
    lines: Vec<&'a str>,
    /// The position in `lines` at which the next row starts.
    next: usize,
}

impl<'a> Iterator for Reader<'a> {
    type Item = Result<Row<'a>, Invalid>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let first = self.next;
            let line = *self.lines.get(first)?;
            let number = self.table.first_body_line() + first;
            if let Some((cells, line_count)) = self.row_from(first) {
                self.next += line_count;
                return Some(Ok(self.table.row(number, cells.into_iter().collect())));
            }

            self.next += 1;
            let cell_count = line.split(DELIMITER).count();
            let last_is_text = self.columns.last().is_some_and(|content| content.is_text());
            if first > 0 && last_is_text && cell_count < self.columns.len() {
                // This is the rest of the last cell of the row before, which nothing reads.
                continue;
            }
            if cell_count > self.columns.len() {
                let expected = self.columns.len();
                return Some(Err(invalid!(
                    "line {number}: it has {cell_count} cells and the header has {expected}; leave \
                     the field that holds a `|` out of sacct's --format"
                )));
            }
            // Whoever reads the row will name the cell that is wrong or missing.
            return Some(Ok(self.table.row(number, line.split(DELIMITER).collect())));
        }
    }
}

impl Reader<'_> {
    /// The cells of the row that starts at line `first`, and how many lines it has.
    fn row_from(&self, first: usize) -> Option<(Vec<String>, usize)> {
        let mut text = self.lines[first].to_owned();
        for line_count in 1..=MOST_LINES {
            if let Some(cells) = align(&self.columns, &text) {
                return Some((cells, line_count));
            }
            let next = self.lines.get(first + line_count)?;
            let is_a_row_itself = align(&self.columns, next).is_some();
            if is_a_row_itself && !self.columns[0].is_text() {
                return None;
            }
            text.push('\n');
            text.push_str(next);
        }
        None
    }
}

/// One way to give the first columns their cells.
#[derive(Clone)]
struct Alignment {
    /// How many extra `|` it puts elsewhere than in the constraints, where they are likeliest.
    cost: usize,
    /// Each column that takes extra pieces, and how many.
    extras: Vec<(usize, usize)>,
}

/// Cuts `text` into one cell for each column, such that every column accepts its cell.
fn align(columns: &[Content], text: &str) -> Option<Vec<String>> {
    let pieces: Vec<_> = text.split(DELIMITER).collect();
    let extra =
        pieces.len().checked_sub(columns.len()).filter(|&extra| extra <= MOST_EXTRA_CELLS)?;

    // `best[taken]` is the best way for the columns so far to take that many of the extra pieces.
    let mut best = vec![None; extra + 1];
    best[0] = Some(Alignment { cost: 0, extras: Vec::new() });
    for (column, &content) in columns.iter().enumerate() {
        if content.is_text() {
            best =
                (0..=extra).map(|taken| best_with_text(&best[..=taken], column, content)).collect();
            continue;
        }
        for (taken, way) in best.iter_mut().enumerate() {
            if way.is_some() && !content.accepts(pieces[column + taken]) {
                *way = None;
            }
        }
    }

    let mut widths = vec![1; columns.len()];
    for (column, more) in best.pop()??.extras {
        widths[column] += more;
    }
    let mut cells = Vec::with_capacity(columns.len());
    let mut start = 0;
    for width in widths {
        cells.push(pieces[start..start + width].join("|"));
        start += width;
    }
    Some(cells)
}

/// The best of the ways `before` a column of text, if that column takes the extra pieces that
/// bring each up to as many as the last.
fn best_with_text(
    before: &[Option<Alignment>],
    column: usize,
    content: Content,
) -> Option<Alignment> {
    let ways =
        before.iter().rev().enumerate().filter_map(|(more, way)| Some((more, way.as_ref()?)));
    let cost = |more: usize, way: &Alignment| {
        if content == Content::Constraints { way.cost } else { way.cost + more }
    };
    let (more, way) = ways.min_by_key(|&(more, way)| cost(more, way))?;
    let mut extras = way.extras.clone();
    if more > 0 {
        extras.push((column, more));
    }
    Some(Alignment { cost: cost(more, way), extras })
}

/// Slurm's `[D-][H:]M:S`, in milliseconds.
pub(super) fn slurm_time_ms(text: &str) -> Option<i64> {
    let number = |text: &str| {
        let part = text.parse::<f32>().ok()?;
        (0.0..LARGEST_TIME_PART).contains(&part).then_some(part as i64)
    };
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let mut seconds = 0;
    for part in clock.split(':').take(3) {
        seconds = seconds * 60 + number(part)?;
    }
    Some((number(days)? * SECONDS_PER_DAY + seconds) * MS_PER_SECOND)
}
