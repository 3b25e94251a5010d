//! Quantities as people type and read them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, SpanRelativeTo, civil};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Invalid, Timestamp, invalid};

pub const MIB_PER_GIB: u64 = 1 << 10;
const MIB_PER_TIB: u64 = 1 << 20;
const BYTES_PER_MIB: u64 = 1 << 20;
/// The most digits in a size. With one more, the parser may overflow as it rounds.
const SIZE_DIGITS: usize = 19;

/// One CPU or GPU, in the thousandths in which they are counted.
pub const MILLI_PER_UNIT: u64 = 1000;
/// The numbers of CPUs or GPUs that may be written, besides 0.
const MILLI_RANGE: RangeInclusive<f64> = 0.001..=1e12;

const SECS_PER_DAY: u64 = 24 * 60 * 60;

/// A size, rounded up to whole MiB: `512M`, `4gb`, `1.5GiB`. Every unit is a power of 1024.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mib(pub u64);

impl Mib {
    pub fn bytes(self) -> u64 {
        self.0.saturating_mul(BYTES_PER_MIB)
    }
}

impl FromStr for Mib {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if text.parse::<f64>().is_ok_and(f64::is_finite) {
            return Err(invalid!("the size {text:?} has no unit; write {text}M or {text}G"));
        }
        let not_a_size = || invalid!("{text:?} is not a size such as 512M or 4G");
        if text.bytes().filter(u8::is_ascii_digit).count() > SIZE_DIGITS {
            return Err(not_a_size());
        }
        let parser = parse_size::Config::new().with_binary();
        let bytes = parser.parse_size(text).map_err(|_| not_a_size())?;
        Ok(Self(bytes.div_ceil(BYTES_PER_MIB)))
    }
}

impl fmt::Display for Mib {
    /// Exact, so that what is printed parses back to the same size.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (unit_mib, unit) in [(MIB_PER_TIB, "TiB"), (MIB_PER_GIB, "GiB")] {
            // Quarters of a unit are exact in two decimal places.
            if self.0 >= unit_mib && self.0.is_multiple_of(unit_mib / 4) {
                return f.pad(&format!("{} {unit}", self.0 as f64 / unit_mib as f64));
            }
        }
        f.pad(&format!("{} MiB", self.0))
    }
}

/// A number of CPUs or GPUs in thousandths, written as `2` or `0.5`. In JSON it is that number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Milli(pub u64);

impl Milli {
    fn to_f64(self) -> f64 {
        self.0 as f64 / MILLI_PER_UNIT as f64
    }
}

impl TryFrom<f64> for Milli {
    type Error = Invalid;

    fn try_from(number: f64) -> Result<Self, Invalid> {
        if number == 0.0 || MILLI_RANGE.contains(&number) {
            Ok(Self((number * MILLI_PER_UNIT as f64).round() as u64))
        } else {
            Err(invalid!("{number} is out of range; use 0, or a number from 0.001 to 10^12"))
        }
    }
}

impl FromStr for Milli {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.trim().parse::<f64>() {
            Ok(number) => number.try_into(),
            Err(_) => Err(invalid!("{text:?} is not a number such as 2 or 0.5")),
        }
    }
}

impl fmt::Display for Milli {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_f64().fmt(f)
    }
}

impl Serialize for Milli {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_multiple_of(MILLI_PER_UNIT) {
            serializer.serialize_u64(self.0 / MILLI_PER_UNIT)
        } else {
            serializer.serialize_f64(self.to_f64())
        }
    }
}

impl<'de> Deserialize<'de> for Milli {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        f64::deserialize(deserializer)?.try_into().map_err(D::Error::custom)
    }
}

/// A duration: `90s`, `1h30m`, `2d`, `01:30:00`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl Span {
    pub const fn secs(secs: u64) -> Self {
        Self(Duration::from_secs(secs))
    }
}

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let span = text.trim().to_lowercase().parse::<jiff::Span>();
        span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .and_then(Duration::try_from)
            .map(Self)
            .map_err(|_| invalid!("{text:?} is not a duration such as 90s, 1h30m, 2d or 01:30:00"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days = self.0.as_secs() / SECS_PER_DAY;
        let rest_secs = self.0.as_secs() % SECS_PER_DAY;
        let rest = SignedDuration::new(rest_secs as i64, self.0.subsec_nanos() as i32);
        let text = match days {
            0 => format!("{rest:#}"),
            _ if rest.is_zero() => format!("{days}d"),
            _ => format!("{days}d {rest:#}"),
        };
        f.pad(&text.replace(' ', ""))
    }
}

/// Has serde write and read a type as people do.
macro_rules! serde_as_text {
    ($($name:ident),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
            }
        }
    )*};
}

serde_as_text!(Mib, Span);

/// Reads RFC 3339, a local date and time, `+2h`, `now`, or a time of day, which means the next time
/// that the clock shows it.
pub fn parse_time(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Timestamp, Invalid> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("now") {
        return Ok(now);
    }
    if let Some(ahead) = text.strip_prefix('+') {
        return Ok(now + ahead.parse::<Span>()?.0);
    }
    text.parse::<jiff::Timestamp>()
        .or_else(|_| zone.to_timestamp(text.parse()?))
        .or_else(|_| next_time_of_day(text, now.into(), zone))
        .map(Timestamp::from)
        .map_err(|_| {
            invalid!(
                "{text:?} is not a time such as +2h, 06:00, \"2027-01-31 06:00\" or \
                 2027-01-31T06:00:00Z"
            )
        })
}

fn next_time_of_day(
    text: &str,
    now: jiff::Timestamp,
    zone: &TimeZone,
) -> Result<jiff::Timestamp, jiff::Error> {
    let time =
        civil::Time::strptime("%H:%M", text).or_else(|_| civil::Time::strptime("%T", text))?;
    let today = zone.to_datetime(now).date();
    let that_time_today = zone.to_timestamp(today.to_datetime(time))?;
    if that_time_today > now {
        return Ok(that_time_today);
    }
    zone.to_timestamp(today.tomorrow()?.to_datetime(time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_powers_of_1024() {
        for (text, mib) in [
            ("512M", 512),
            ("4G", 4096),
            ("4gb", 4096),
            ("1.5GiB", 1536),
            ("1k", 1),
            ("1025M", 1025),
        ] {
            assert_eq!(text.parse(), Ok(Mib(mib)), "{text}");
            assert_eq!(Mib(mib).to_string().parse(), Ok(Mib(mib)));
        }
        assert!("512".parse::<Mib>().unwrap_err().0.contains("512M or 512G"));
        for bad in ["", "G", "-1G", "lots", "99999999999999T", "18446744073709551615.5B"] {
            assert!(bad.parse::<Mib>().is_err(), "{bad}");
        }
    }

    #[test]
    fn durations_print_as_they_are_typed() {
        for (text, secs) in
            [("90s", 90), ("1h30m", 5400), ("2d", 172_800), ("01:30:00", 5400), ("1D2H", 93_600)]
        {
            assert_eq!(text.parse(), Ok(Span::secs(secs)), "{text}");
            assert_eq!(Span::secs(secs).to_string().parse(), Ok(Span::secs(secs)));
        }
        for bad in ["90", "-1h", "1 month", "10:30"] {
            assert!(bad.parse::<Span>().is_err(), "{bad}");
        }
    }

    #[test]
    fn counts_may_be_fractions() {
        assert_eq!("0.5".parse(), Ok(Milli(500)));
        for bad in ["-1", "nan", "inf", "0.0001", "two"] {
            assert!(bad.parse::<Milli>().is_err(), "{bad}");
        }
    }

    #[test]
    fn times_are_read_in_the_local_zone() {
        let zone = TimeZone::fixed(jiff::tz::offset(1));
        let now = "2027-01-31T12:00:00Z".parse::<jiff::Timestamp>().unwrap().into();
        for (text, utc) in [
            ("+2h", "2027-01-31T14:00:00.000Z"),
            ("6:00", "2027-02-01T05:00:00.000Z"),
            ("14:00", "2027-01-31T13:00:00.000Z"),
            ("2027-03-01 06:00", "2027-03-01T05:00:00.000Z"),
            ("2027-03-01T06:00:00Z", "2027-03-01T06:00:00.000Z"),
        ] {
            assert_eq!(parse_time(text, now, &zone).unwrap().to_string(), utc);
        }
    }
}
