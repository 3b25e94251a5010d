//! The formats of `squeue` and `sinfo`: `-o '%.8i %T'` by letters, and `-O JobID:8,State` by names.

use std::cmp::Reverse;

use rota_model::{Invalid, invalid};

use crate::format::split_digits;
use crate::options::Options;
use crate::units;

/// The width of a column that `--Format` names, unless it says.
const DEFAULT_WIDTH: u16 = 20;

/// What a listing can show of a row `R`. The parts are its letters for `--format`, its name for
/// `--Format`, its heading, and its value.
pub(crate) struct Column<R>(
    pub &'static str,
    pub &'static str,
    pub &'static str,
    pub fn(&R) -> String,
);

/// A format that has been read.
pub(crate) struct Layout<R: 'static> {
    prefix: String,
    cells: Vec<Cell<R>>,
}

struct Cell<R: 'static> {
    column: &'static Column<R>,
    /// Text is padded or cut to this many characters. With 0 it is left as long as it is.
    width: u16,
    aligns_right: bool,
    suffix: String,
}

impl<R> Layout<R> {
    /// Reads `--Format` or `--format`, or else `default`, which is in letters.
    pub(crate) fn read(
        options: &Options,
        columns: &'static [Column<R>],
        default: &str,
    ) -> Result<Self, Invalid> {
        match (options.text("Format"), options.text("format")) {
            (Some(names), _) => Self::from_names(names, columns),
            (None, Some("%all")) => {
                let letters = columns.iter().filter_map(|column| column.0.get(..1));
                let cells: Vec<_> = letters.map(|letter| format!("%{letter}")).collect();
                Self::from_letters(&cells.join("|"), columns)
            }
            (None, letters) => Self::from_letters(letters.unwrap_or(default), columns),
        }
    }

    /// Each column is `%[.][WIDTH]LETTER`, and then any text. A dot aligns to the right.
    fn from_letters(format: &str, columns: &'static [Column<R>]) -> Result<Self, Invalid> {
        let mut parts = format.split('%');
        let prefix = parts.next().unwrap_or("").to_owned();
        let mut cells = Vec::new();
        for part in parts {
            let (digits, rest) = split_digits(part.trim_start_matches(['.', '-']));
            let mut rest = rest.chars();
            let column = rest.next().and_then(|letter| by_letter(columns, letter));
            cells.push(Cell {
                column: column.ok_or_else(|| invalid!("%{part} is not supported in a format"))?,
                width: digits.parse().unwrap_or(0),
                aligns_right: part.starts_with('.'),
                suffix: rest.as_str().to_owned(),
            });
        }
        Ok(Self { prefix, cells })
    }

    /// Each column is `NAME[:[.][WIDTH][SUFFIX]]`.
    fn from_names(format: &str, columns: &'static [Column<R>]) -> Result<Self, Invalid> {
        let mut cells = Vec::new();
        for part in format.split_terminator(',') {
            let (name, shape) =
                part.split_once(':').map_or((part, None), |(name, shape)| (name, Some(shape)));
            let column = columns.iter().find(|column| column.1.eq_ignore_ascii_case(name.trim()));
            let (digits, suffix) = split_digits(shape.unwrap_or("").trim_start_matches('.'));
            cells.push(Cell {
                column: column.ok_or_else(|| invalid!("the field {name} is not supported"))?,
                width: shape.map_or(DEFAULT_WIDTH, |_| digits.parse().unwrap_or(0)),
                aligns_right: shape.is_some_and(|shape| shape.starts_with('.')),
                suffix: suffix.to_owned(),
            });
        }
        Ok(Self { prefix: String::new(), cells })
    }

    /// Whether it has a column of one of these names.
    pub(crate) fn shows_any(&self, names: &[&str]) -> bool {
        self.cells.iter().any(|cell| names.contains(&cell.column.1))
    }

    pub(crate) fn header(&self) -> String {
        self.fill(|column| column.2.to_owned())
    }

    pub(crate) fn line(&self, row: &R) -> String {
        self.fill(|column| column.3(row))
    }

    /// A row's values, whole, but for those of the columns with these names.
    pub(crate) fn values_but(&self, names: &[&str], row: &R) -> Vec<String> {
        let columns = self.cells.iter().map(|cell| cell.column);
        columns.filter(|column| !names.contains(&column.1)).map(|column| column.3(row)).collect()
    }

    /// Applies `--sort`: letters with commas between them, each with `-` for descending order.
    /// `sizes` names the columns whose values have a unit, as `500M` and `2G` do.
    pub(crate) fn sort(
        options: &Options,
        columns: &'static [Column<R>],
        sizes: &[&str],
        rows: &mut [R],
    ) -> Result<(), Invalid> {
        for key in options.items("sort").into_iter().rev() {
            let letter = key.trim_start_matches(['+', '-', '#']).chars().next();
            let Some(Column(_, name, _, value)) =
                letter.and_then(|letter| by_letter(columns, letter))
            else {
                return Err(invalid!("--sort: {key:?} is no letter of a format"));
            };
            let key_of = if sizes.contains(name) { size_key } else { sort_key };
            // Each value is taken once, since a time would change between two comparisons.
            if key.starts_with('-') {
                rows.sort_by_cached_key(|row| Reverse(key_of(&value(row))));
            } else {
                rows.sort_by_cached_key(|row| key_of(&value(row)));
            }
        }
        Ok(())
    }

    fn fill(&self, text_of: impl Fn(&Column<R>) -> String) -> String {
        let mut line = self.prefix.clone();
        for cell in &self.cells {
            let text = text_of(cell.column).replace(char::is_control, " ");
            line += &match usize::from(cell.width) {
                0 => text,
                width if cell.aligns_right => format!("{text:>width$.width$}"),
                width => format!("{text:<width$.width$}"),
            };
            line += &cell.suffix;
        }
        line
    }
}

fn by_letter<R>(columns: &[Column<R>], letter: char) -> Option<&Column<R>> {
    columns.iter().find(|column| column.0.contains(letter))
}

/// Orders texts, and the numbers within them by their size. For that, each byte is paired with the
/// length of the number that it is part of.
fn sort_key(text: &str) -> (usize, Vec<(usize, u8)>) {
    let mut bytes = Vec::new();
    let are_digits = |byte: &u8, next: &u8| byte.is_ascii_digit() && next.is_ascii_digit();
    for run in text.as_bytes().chunk_by(are_digits) {
        bytes.extend(run.iter().map(|&byte| (run.len(), byte)));
    }
    (duration_rank(text), bytes)
}

/// Orders sizes by their number of MiB. One that is too large to be read comes last.
fn size_key(text: &str) -> (usize, Vec<(usize, u8)>) {
    sort_key(&units::memory_mib(text).unwrap_or(u64::MAX).to_string())
}

/// Puts `59:00` before `1:00:00`, and that before `1-00:00:00`, by counting their separators.
/// It is 0 for a text that is no duration.
fn duration_rank(text: &str) -> usize {
    if matches!(text, "UNLIMITED" | "infinite") {
        return usize::MAX;
    }
    let separators = text.replace(|letter: char| letter.is_ascii_digit(), "");
    if matches!(separators.as_str(), ":" | "::" | "-::") { separators.len() } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Syntax;

    #[test]
    fn only_a_column_of_sizes_is_sorted_by_its_units() {
        const SYNTAX: Syntax = Syntax { with_value: &["sort/S"], switches: &[] };
        static COLUMNS: &[Column<String>] = &[
            Column("m", "Memory", "MEMORY", String::clone),
            Column("j", "Name", "NAME", String::clone),
        ];
        for (word, sorted) in [
            ("--sort=m", "0 500M 2G 3000M 1T"),
            ("--sort=-m", "1T 3000M 2G 500M 0"),
            ("--sort=j", "0 1T 2G 500M 3000M"),
        ] {
            let options = SYNTAX.parse("squeue", [std::ffi::OsString::from(word)]).unwrap();
            let mut rows = ["2G", "1T", "500M", "0", "3000M"].map(str::to_owned);
            Layout::<String>::sort(&options, COLUMNS, &["Memory"], &mut rows).unwrap();
            assert_eq!(rows.join(" "), sorted, "{word}");
        }
    }

    #[test]
    fn numbers_and_durations_are_sorted_by_their_size() {
        for texts in [
            ["9", "10", "10_2", "10_11", "11"],
            ["0:07", "59:00", "1:00:00", "1-00:00:00", "UNLIMITED"],
        ] {
            assert!(texts.map(sort_key).is_sorted(), "{texts:?}");
        }
    }
}
