//! Reading Slurm's spellings of a point in time, as in `--begin` and `sacct --starttime`.

use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use rota_model::units::parse_time;
use rota_model::{Invalid, Timestamp, invalid};

use crate::format::{self, split_digits};
use crate::units::{DAY_S, HOUR_S, MINUTE_S};

/// The times of day that have a name, with their hours.
const NAMED_HOURS: [(&str, i8); 5] =
    [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
const UNITS: [(&str, u64); 5] = [
    ("seconds", 1),
    ("minutes", MINUTE_S),
    ("hours", HOUR_S),
    ("days", DAY_S),
    ("weeks", 7 * DAY_S),
];

/// Which way to look from now, for a time that lacks its day or its year.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tense {
    Past,
    Future,
}

/// Reads a time in the local zone.
pub(crate) fn read(text: &str, tense: Tense) -> Result<Timestamp, Invalid> {
    read_at(text, tense, format::now(), &TimeZone::system())
}

fn read_at(
    text: &str,
    tense: Tense,
    now: Timestamp,
    zone: &TimeZone,
) -> Result<Timestamp, Invalid> {
    let lower = text.trim().to_lowercase();
    let time = match lower.strip_prefix("now") {
        Some(offset) => shift(now, offset),
        None => date_and_time(&lower, tense, zone.to_datetime(now.into()))
            .and_then(|local| zone.to_timestamp(local).ok())
            .map(Timestamp::from),
    };
    time.or_else(|| parse_time(text, now, zone).ok()).ok_or_else(|| {
        invalid!("{text:?} is no time; write now+1hour, 16:00, tomorrow or 2027-01-31T06:00")
    })
}

/// Applies `+COUNT[UNIT]` or `-COUNT[UNIT]`. Any start of a unit's name will do.
fn shift(now: Timestamp, offset: &str) -> Option<Timestamp> {
    let offset = offset.replace(' ', "");
    let Some((sign, rest)) = offset.split_at_checked(1) else {
        return offset.is_empty().then_some(now);
    };
    let (digits, unit) = split_digits(rest);
    let (_, unit_s) = UNITS.into_iter().find(|(name, _)| name.starts_with(unit))?;
    let distance = Duration::from_secs(u64::from(digits.parse::<u32>().ok()?) * unit_s);
    match sign {
        "+" => Some(now + distance),
        "-" => Some(now.before(distance)),
        _ => None,
    }
}

/// A date, a time of day, or both with `T`, `-` or a space between them.
fn date_and_time(text: &str, tense: Tense, now: DateTime) -> Option<DateTime> {
    if let Some(time) = time_of_day(text) {
        let today = now.date().to_datetime(time);
        let is_over = tense == Tense::Future && today <= now;
        return if is_over { today.tomorrow().ok() } else { Some(today) };
    }
    let with_time = |(at, _)| {
        let time = time_of_day(&text[at + 1..])?;
        on_date(&text[..at], time, tense, now)
    };
    on_date(text, Time::MIN, tense, now)
        .or_else(|| text.match_indices(['t', '-', ' ']).find_map(with_time))
}

/// `HH:MM[:SS]`, perhaps with `AM` or `PM`, or a name such as `noon`.
fn time_of_day(text: &str) -> Option<Time> {
    if let Some((_, hour)) = NAMED_HOURS.into_iter().find(|&(name, _)| name == text) {
        return Time::new(hour, 0, 0, 0).ok();
    }
    let clock = text.trim_end_matches("am").trim_end_matches("pm").trim_end();
    let parts: Vec<i8> = clock.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let (hour, minute, second) = match parts[..] {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let hour = match hour {
        12 if text.ends_with("am") => 0,
        0..12 if text.ends_with("pm") => hour + 12,
        _ => hour,
    };
    Time::new(hour, minute, second, 0).ok()
}

/// `today`, `tomorrow`, `YYYY-MM-DD`, `MM/DD[/YY]`, `MM.DD[.YY]` or `MMDD[YY]`.
fn on_date(text: &str, time: Time, tense: Tense, now: DateTime) -> Option<DateTime> {
    match text {
        "today" => return Some(now.date().to_datetime(time)),
        "tomorrow" => return Some(now.date().tomorrow().ok()?.to_datetime(time)),
        _ => {}
    }
    let parts: Vec<&str> = if text.bytes().all(|byte| byte.is_ascii_digit()) {
        (0..text.len()).step_by(2).map(|at| text.get(at..at + 2)).collect::<Option<_>>()?
    } else {
        text.split(['-', '/', '.']).collect()
    };
    let numbers: Vec<i16> = parts.iter().map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let in_year = |year, month: i16, day: i16| {
        let date = Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
        Some(date.to_datetime(time))
    };
    match numbers[..] {
        [year @ 1000..=9999, month, day] => in_year(year, month, day),
        [month, day, year @ 0..100] => in_year(2000 + year, month, day),
        [month, day, year] => in_year(year, month, day),
        [month, day] => {
            let this_year = in_year(now.year(), month, day)?;
            match tense {
                Tense::Future if this_year < now => in_year(now.year() + 1, month, day),
                Tense::Past if this_year > now => in_year(now.year() - 1, month, day),
                _ => Some(this_year),
            }
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_slurms_forms_is_read() {
        let now: jiff::Timestamp = "2027-03-10T13:30:00Z".parse().unwrap();
        let read = |text, tense| read_at(text, tense, now.into(), &TimeZone::UTC);
        for (text, past, future) in [
            ("now", "2027-03-10T13:30", "2027-03-10T13:30"),
            ("now+120", "2027-03-10T13:32", "2027-03-10T13:32"),
            ("now-1hour", "2027-03-10T12:30", "2027-03-10T12:30"),
            ("NOW+2weeks", "2027-03-24T13:30", "2027-03-24T13:30"),
            ("00:00", "2027-03-10T00:00", "2027-03-11T00:00"),
            ("4:15 PM", "2027-03-10T16:15", "2027-03-10T16:15"),
            ("noon", "2027-03-10T12:00", "2027-03-11T12:00"),
            ("today", "2027-03-10T00:00", "2027-03-10T00:00"),
            ("tomorrow teatime", "2027-03-11T16:00", "2027-03-11T16:00"),
            ("0201", "2027-02-01T00:00", "2028-02-01T00:00"),
            ("12/24-18:00", "2026-12-24T18:00", "2027-12-24T18:00"),
            ("01.31.26", "2026-01-31T00:00", "2026-01-31T00:00"),
            ("2027-01-31T06:05:00", "2027-01-31T06:05", "2027-01-31T06:05"),
        ] {
            for (tense, expected) in [(Tense::Past, past), (Tense::Future, future)] {
                let expected: jiff::Timestamp = format!("{expected}Z").parse().unwrap();
                assert_eq!(read(text, tense), Ok(expected.into()), "{text}");
            }
        }
        for text in ["", "now+", "nowé", "now+1year", "25:00", "13/01", "soon", "1"] {
            assert!(read(text, Tense::Future).is_err(), "{text}");
        }
    }
}
