//! Slurm's format strings, and its ways to write times.

use jiff::tz::TimeZone;
use rota_model::{Invalid, Timestamp, invalid};

use crate::units::{DAY_S, HOUR_S, MINUTE_S};

/// The shape of one column of a listing.
#[derive(Clone, Copy)]
pub(crate) struct Cell {
    /// Text is padded or cut to this many characters. With 0 it is left as long as it is.
    pub(crate) width: u16,
    pub(crate) aligns_right: bool,
}

impl Cell {
    pub(crate) fn fit(self, text: &str) -> String {
        let text = text.replace(char::is_control, " ");
        match usize::from(self.width) {
            0 => text,
            width if self.aligns_right => format!("{text:>width$.width$}"),
            width => format!("{text:<width$.width$}"),
        }
    }
}

/// Fills in each `%[.][WIDTH]LETTER` of a listing's format. A dot aligns to the right.
pub(crate) fn fill(
    format: &str,
    value_of: impl Fn(char) -> Option<String>,
) -> Result<String, Invalid> {
    let mut parts = format.split('%');
    let mut line = parts.next().unwrap_or("").to_owned();
    for part in parts {
        let (digits, rest) = split_digits(part.trim_start_matches('.'));
        let mut rest = rest.chars();
        let Some(value) = rest.next().and_then(&value_of) else {
            return Err(invalid!("%{part} is not supported in a format"));
        };
        let cell = Cell { width: digits.parse().unwrap_or(0), aligns_right: part.starts_with('.') };
        line += &cell.fit(&value);
        line += rest.as_str();
    }
    Ok(line)
}

/// The digits that `text` starts with, and the rest.
pub(crate) fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// `[D-]HH:MM:SS`.
pub(crate) fn duration(seconds: f64) -> String {
    let total = seconds as u64;
    let days = total / DAY_S;
    let hours = total % DAY_S / HOUR_S;
    let minutes = total % HOUR_S / MINUTE_S;
    let clock = format!("{hours:02}:{minutes:02}:{:02}", total % MINUTE_S);
    if days == 0 { clock } else { format!("{days}-{clock}") }
}

/// The local date and time, to the second.
pub(crate) fn time(time: Option<Timestamp>) -> String {
    match time {
        Some(time) => format!("{:.0}", TimeZone::system().to_datetime(time.into())),
        None => "Unknown".to_owned(),
    }
}

pub(crate) fn now() -> Timestamp {
    jiff::Timestamp::now().into()
}
