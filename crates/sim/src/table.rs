//! Delimited text with a header row, as programs write it and as spreadsheets save it again.

use std::str::FromStr;

use rota_model::{Invalid, invalid};

/// A title or a note may come before the header, which must be within this many lines of the top.
const LINES_SEARCHED_FOR_HEADER: usize = 10;
const DELIMITERS: &[u8] = b"|,;\t";
/// No count in a table is as large as this.
const LARGEST_COUNT: f64 = 1e12;
/// How many digits a separator of thousands has after it.
const DIGITS_IN_A_GROUP: usize = 3;

/// A header, and the text below it. Columns are named without regard to case.
pub(crate) struct Table<'a> {
    /// The columns' names, in lower case.
    header: Vec<String>,
    /// The number of the header's line, counting from 1.
    header_line: usize,
    body: &'a str,
    delimiter: u8,
    /// `sacct -P` quotes nothing, so a quote in one of its cells is only text.
    has_quoting: bool,
}

/// One row of a [`Table`]. Its errors name its line.
pub(crate) struct Row<'a> {
    header: &'a [String],
    cells: csv::StringRecord,
    line: usize,
}

impl<'a> Table<'a> {
    /// The table in `text`, if a header with any of these `columns` comes near the top.
    pub(crate) fn with_any(text: &'a str, columns: &[&str]) -> Option<Self> {
        let mut body = text;
        let top = text.split_inclusive('\n').take(LINES_SEARCHED_FOR_HEADER);
        for (line, number) in top.zip(1..) {
            body = &body[line.len()..];
            let table = Self::headed_by(line, number, body);
            if table.header.len() > 1 && columns.iter().any(|column| table.has(column)) {
                return Some(table);
            }
        }
        None
    }

    fn headed_by(line: &str, number: usize, body: &'a str) -> Self {
        let occurrences = |&delimiter: &u8| line.bytes().filter(|&byte| byte == delimiter).count();
        let delimiter = DELIMITERS.iter().copied().max_by_key(occurrences).unwrap_or(b',');
        let names = line.split(char::from(delimiter));
        Self {
            header: names.map(|name| name.trim().trim_matches('"').to_lowercase()).collect(),
            header_line: number,
            body,
            delimiter,
            has_quoting: delimiter != b'|' || line.contains('"'),
        }
    }

    /// The columns' names, in lower case.
    pub(crate) fn columns(&self) -> &[String] {
        &self.header
    }

    pub(crate) fn has(&self, column: &str) -> bool {
        position(&self.header, column).is_some()
    }

    /// Refuses a table that has none of `columns`, which are names for the same thing.
    pub(crate) fn require_any(&self, columns: &[&str]) -> Result<(), Invalid> {
        if columns.iter().any(|column| self.has(column)) {
            return Ok(());
        }
        Err(invalid!("its header has no column {}; add it", columns.join(" or ")))
    }

    pub(crate) fn has_quoting(&self) -> bool {
        self.has_quoting
    }

    /// The text below the header.
    pub(crate) fn body(&self) -> &'a str {
        self.body
    }

    pub(crate) fn first_body_line(&self) -> usize {
        self.header_line + 1
    }

    /// A row of this table from cells that were cut elsewhere.
    pub(crate) fn row(&self, line: usize, mut cells: csv::StringRecord) -> Row<'_> {
        cells.trim();
        Row { header: &self.header, cells, line }
    }

    /// The rows, but for blank ones, and headers that are repeated where files were joined.
    pub(crate) fn rows(&self) -> impl Iterator<Item = Result<Row<'_>, Invalid>> {
        let reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .quoting(self.has_quoting)
            .from_reader(self.body.as_bytes());
        let rows = reader.into_records().map(|cells| {
            let cells = cells.map_err(|error| invalid!("{error}"))?;
            Ok(self.row(self.line_of(&cells), cells))
        });
        rows.filter(|row| !row.as_ref().is_ok_and(Row::is_blank_or_header))
    }

    fn line_of(&self, cells: &csv::StringRecord) -> usize {
        let Some(position) = cells.position() else { return self.first_body_line() };
        // A record's position is that of any blank lines before it.
        let from_there = &self.body.as_bytes()[position.byte() as usize..];
        let blank_lines = from_there.iter().take_while(|&&byte| byte == b'\n').count();
        self.header_line + position.line() as usize + blank_lines
    }
}

impl Row<'_> {
    pub(crate) fn is_blank_or_header(&self) -> bool {
        let mut beside_names = self.cells.iter().zip(self.header);
        self.cells.iter().all(str::is_empty)
            || beside_names.all(|(cell, name)| cell.eq_ignore_ascii_case(name))
    }

    /// The cell in the first of `columns` that the table has and this row fills.
    pub(crate) fn text(&self, columns: &[&str]) -> Option<&str> {
        let cell = |column: &&str| self.cells.get(position(self.header, column)?);
        columns.iter().filter_map(cell).find(|text| !text.is_empty())
    }

    /// That cell, parsed.
    pub(crate) fn optional<T: FromStr>(&self, columns: &[&str]) -> Result<Option<T>, Invalid> {
        self.read(columns, |text| text.parse().ok())
    }

    /// That cell, read by `parse`. A cell that `parse` refuses is an error.
    pub(crate) fn read<T>(
        &self,
        columns: &[&str],
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Invalid> {
        let Some(text) = self.text(columns) else { return Ok(None) };
        match parse(text) {
            Some(value) => Ok(Some(value)),
            None => Err(invalid!("line {}: {text:?} cannot be its {}", self.line, columns[0])),
        }
    }

    /// That cell as a whole number, which a spreadsheet may have written as `8.0`.
    ///
    /// `8.000` is refused, since it may be eight or eight thousand.
    pub(crate) fn count(&self, columns: &[&str]) -> Result<Option<u64>, Invalid> {
        self.read(columns, |text| {
            let is_ambiguous = text.split_once('.').is_some_and(|(before, after)| {
                before.len() <= DIGITS_IN_A_GROUP && after.len() == DIGITS_IN_A_GROUP
            });
            let value = text.parse::<f64>().ok()?;
            let is_sound = (0.0..LARGEST_COUNT).contains(&value) && !is_ambiguous;
            is_sound.then(|| value.ceil() as u64)
        })
    }

    /// Turns a cell that is absent into an error.
    pub(crate) fn required<T>(&self, value: Option<T>, column: &str) -> Result<T, Invalid> {
        value.ok_or_else(|| invalid!("line {}: it has no {column}; fill that column", self.line))
    }
}

fn position(header: &[String], column: &str) -> Option<usize> {
    header.iter().position(|name| name.eq_ignore_ascii_case(column))
}
