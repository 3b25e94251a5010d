//! Slurm's format strings, and its ways to write times.

use rota_model::{Invalid, Timestamp, invalid};

/// Fills in each `%[.][WIDTH]LETTER`. A dot aligns to the right.
pub(crate) fn fill(
    format: &str,
    value: impl Fn(char) -> Option<String>,
) -> Result<String, Invalid> {
    let mut parts = format.split('%');
    let head = parts.next().unwrap_or("").to_owned();
    parts.try_fold(head, |line, part| {
        let digits = part.trim_start_matches('.');
        let rest = digits.trim_start_matches(|it: char| it.is_ascii_digit());
        let text = rest
            .chars()
            .next()
            .and_then(&value)
            .ok_or_else(|| invalid!("%{part} is not supported in a format"))?;
        Ok(line
            + &fit(&text, digits[..digits.len() - rest.len()].parse().ok(), part.starts_with('.'))
            + &rest[1..])
    })
}

pub(crate) fn fit(text: &str, width: Option<u16>, right: bool) -> String {
    let text = text.replace(char::is_control, " ");
    match width.map(usize::from).filter(|&width| width > 0) {
        None => text,
        Some(width) if right => format!("{text:>width$.width$}"),
        Some(width) => format!("{text:<width$.width$}"),
    }
}

/// `[D-]HH:MM:SS`.
pub(crate) fn duration(seconds: f64) -> String {
    let total = seconds as u64;
    let clock = format!("{:02}:{:02}:{:02}", total / 3600 % 24, total / 60 % 60, total % 60);
    if total < 86_400 { clock } else { format!("{}-{clock}", total / 86_400) }
}

pub(crate) fn time(time: Option<Timestamp>) -> String {
    time.map_or("Unknown".to_owned(), |time| {
        format!("{:.0}", jiff::tz::TimeZone::system().to_datetime(time.into()))
    })
}

pub(crate) fn now() -> Timestamp {
    jiff::Timestamp::now().into()
}
