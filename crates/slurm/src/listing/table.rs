//! The tables of `sacct`, `sstat`, `sshare` and `sacctmgr`: named fields, under a ruled header.

use rota_model::{Invalid, invalid};

use crate::options::Options;
use crate::process::print;

/// What a table can show of a row `R`. The parts are its name, its usual width, and its value.
/// A negative width aligns to the left.
pub(crate) struct Field<R>(pub &'static str, pub i16, pub fn(&R) -> String);

/// The options that all of those commands have for their tables.
pub(crate) struct Style<'a> {
    pub(crate) has_header: bool,
    /// Cells are not padded, and this comes between them.
    pub(crate) delimiter: Option<&'a str>,
    /// The last cell is followed by it too.
    pub(crate) ends_in_delimiter: bool,
}

impl<'a> Style<'a> {
    pub(crate) fn read(options: &'a Options) -> Self {
        let is_parsable = options.is_set("parsable") || options.is_set("parsable2");
        Self {
            has_header: !options.is_set("noheader"),
            delimiter: is_parsable.then(|| options.text("delimiter").unwrap_or("|")),
            ends_in_delimiter: !options.is_set("parsable2"),
        }
    }
}

/// The chosen fields, each with its width.
pub(crate) struct Table<R: 'static> {
    columns: Vec<(&'static Field<R>, i16)>,
}

impl<R> Table<R> {
    /// Reads formats, each `NAME[%[-]WIDTH]` or `ALL`. The start of a name will do.
    pub(crate) fn read(formats: &[&str], fields: &'static [Field<R>]) -> Result<Self, Invalid> {
        let mut columns = Vec::new();
        for format in formats.iter().flat_map(|format| format.split_whitespace()) {
            let (name, width) = format.split_once('%').unwrap_or((format, ""));
            let width_of = |field: &Field<R>| width.parse().unwrap_or(field.1);
            if name.eq_ignore_ascii_case("all") {
                columns.extend(fields.iter().map(|field| (field, width_of(field))));
                continue;
            }
            let wanted = name.to_lowercase();
            let plain_name = |field: &Field<R>| field.0.replace(' ', "").to_lowercase();
            let field = (fields.iter().find(|field| plain_name(field) == wanted))
                .or_else(|| fields.iter().find(|field| plain_name(field).starts_with(&wanted)))
                .ok_or_else(|| invalid!("the field {name} is not supported"))?;
            columns.push((field, width_of(field)));
        }
        Ok(Self { columns })
    }

    /// Whether it has a field of one of these names.
    pub(crate) fn shows_any(&self, names: &[&str]) -> bool {
        self.columns.iter().any(|(field, _)| names.contains(&field.0))
    }

    pub(crate) fn print(&self, style: &Style, rows: &[R]) -> anyhow::Result<()> {
        if style.has_header {
            self.print_line(style, |field, width| match width {
                Some(width) => format!("{:.width$}", field.0),
                None => field.0.to_owned(),
            })?;
            if style.delimiter.is_none() {
                self.print_line(style, |_, width| "-".repeat(width.unwrap_or(0)))?;
            }
        }
        for row in rows {
            self.print_line(style, |field, _| field.2(row))?;
        }
        Ok(())
    }

    /// `text_of` is given the width of the cell, if that has one.
    fn print_line(
        &self,
        style: &Style,
        text_of: impl Fn(&Field<R>, Option<usize>) -> String,
    ) -> anyhow::Result<()> {
        let mut cells = Vec::new();
        for &(field, signed_width) in &self.columns {
            let is_padded = style.delimiter.is_none() && signed_width != 0;
            let width = is_padded.then(|| usize::from(signed_width.unsigned_abs()));
            let text = text_of(field, width).replace(char::is_control, " ");
            cells.push(match width {
                None => text,
                Some(width) if text.chars().count() > width => format!("{text:.0$}+", width - 1),
                Some(width) if signed_width < 0 => format!("{text:<width$}"),
                Some(width) => format!("{text:>width$}"),
            });
        }
        let separator = style.delimiter.unwrap_or(" ");
        let line = cells.join(separator) + if style.ends_in_delimiter { separator } else { "" };
        // Programs take a line of blanks for a value.
        print(if line.trim().is_empty() { "" } else { &line })
    }
}

impl<R> Field<R> {
    /// For `--helpformat`.
    pub(crate) fn print_names(fields: &[Self]) -> anyhow::Result<()> {
        for line in fields.chunks(4) {
            print(
                line.iter().map(|field| format!("{:<20}", field.0)).collect::<String>().trim_end(),
            )?;
        }
        Ok(())
    }
}
