//! Delimited text with a header row, as programs write it and as spreadsheets save it again.

use std::str::FromStr;

use rota_model::{Invalid, invalid};

/// A title or a note may come before the header.
const LINES_BEFORE_HEADER: usize = 10;

pub(crate) struct Table<'a> {
    header: Vec<String>,
    body: &'a str,
    delimiter: u8,
    /// `sacct -P` quotes nothing, so a quote in one of its cells is only text.
    has_quoting: bool,
    header_line: usize,
}

pub(crate) struct Row<'a> {
    header: &'a [String],
    cells: csv::StringRecord,
    line: usize,
}

impl<'a> Table<'a> {
    /// `None` unless a header with one of these `columns` comes near the top.
    pub(crate) fn with_any(text: &'a str, columns: &[&str]) -> Option<Self> {
        let mut offset = 0;
        text.split_inclusive('\n').take(LINES_BEFORE_HEADER).zip(1..).find_map(
            |(line, header_line)| {
                offset += line.len();
                let delimiter = *b"|,;\t"
                    .iter()
                    .max_by_key(|&&it| line.bytes().filter(|&byte| byte == it).count())?;
                let names = line
                    .split(char::from(delimiter))
                    .map(|name| name.trim().trim_matches('"').to_lowercase());
                let header: Vec<_> = names.collect();
                let is_header =
                    header.len() > 1 && header.iter().any(|name| columns.contains(&name.as_str()));
                let has_quoting = delimiter != b'|' || line.contains('"');
                is_header.then(|| Self {
                    header,
                    body: &text[offset..],
                    delimiter,
                    has_quoting,
                    header_line,
                })
            },
        )
    }

    /// Blank rows, and headers that are repeated where files were joined, are left out.
    pub(crate) fn rows(&self) -> impl Iterator<Item = Result<Row<'_>, Invalid>> {
        let mut builder = csv::ReaderBuilder::new();
        builder
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .delimiter(self.delimiter)
            .quoting(self.has_quoting);
        let rows = builder.from_reader(self.body.as_bytes()).into_records().map(|cells| {
            let cells = cells.map_err(|error| invalid!("{error}"))?;
            // A record's position is that of any blank lines before it.
            let position =
                cells.position().map_or((1, 0), |it| (it.line() as usize, it.byte() as usize));
            let blanks = self.body.as_bytes()[position.1..]
                .iter()
                .take_while(|&&byte| byte == b'\n')
                .count();
            Ok(Row { header: &self.header, line: self.header_line + position.0 + blanks, cells })
        });
        rows.filter(|row| {
            let is_header = |row: &Row| {
                row.cells.iter().zip(row.header).all(|(cell, name)| cell.eq_ignore_ascii_case(name))
            };
            !row.as_ref().is_ok_and(|row| row.cells.iter().all(str::is_empty) || is_header(row))
        })
    }
}

impl Row<'_> {
    /// The first of `columns` that the table has and this row fills.
    pub(crate) fn text(&self, columns: &[&str]) -> Option<&str> {
        let cell =
            |column: &&str| self.cells.get(self.header.iter().position(|name| name == column)?);
        columns.iter().filter_map(cell).find(|text| !text.is_empty())
    }

    pub(crate) fn optional<T: FromStr>(&self, columns: &[&str]) -> Result<Option<T>, Invalid> {
        self.read(columns, |text| text.parse().ok())
    }

    pub(crate) fn read<T>(
        &self,
        columns: &[&str],
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Invalid> {
        let parse = |text| {
            parse(text).ok_or_else(|| {
                invalid!("line {}: {text:?} cannot be its {}", self.line, columns[0])
            })
        };
        self.text(columns).map(parse).transpose()
    }

    /// A whole number, which a spreadsheet may have written as `8.0`. `8.000` may be eight or eight thousand.
    pub(crate) fn count(&self, columns: &[&str]) -> Result<Option<u64>, Invalid> {
        self.read(columns, |text| {
            let is_ambiguous = text
                .split_once('.')
                .is_some_and(|(whole, rest)| whole.len() <= 3 && rest.len() == 3);
            text.parse::<f64>()
                .ok()
                .filter(|it| (0.0..1e12).contains(it) && !is_ambiguous)
                .map(|it| it.ceil() as u64)
        })
    }

    pub(crate) fn required<T>(&self, value: Option<T>, column: &str) -> Result<T, Invalid> {
        value.ok_or_else(|| {
            invalid!("line {}: it has no {column}; add that column, or fill it", self.line)
        })
    }
}
