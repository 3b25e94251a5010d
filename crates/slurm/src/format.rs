//! Slurm's ways to write times, sizes and lists.

use jiff::tz::TimeZone;
use rota_model::Timestamp;

use crate::units::{DAY_S, HOUR_S, MINUTE_S};

/// What Slurm prints for a text that is not set.
pub(crate) const NULL: &str = "(null)";
/// The suffixes of sizes, each 1024 times the one before.
pub(crate) const SIZE_UNITS: [char; 5] = ['K', 'M', 'G', 'T', 'P'];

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

/// The same with hours only as needed, and no leading zero: `0:07`, `1:00:00`, `2-00:00:00`.
pub(crate) fn short_duration(seconds: f64) -> String {
    let long = duration(seconds);
    let short = long.strip_prefix("00:").unwrap_or(&long);
    short.strip_prefix('0').unwrap_or(short).to_owned()
}

/// CPU time. Below an hour it is `MM:SS.mmm`.
pub(crate) fn cpu_time(seconds: f64) -> String {
    let long = duration(seconds);
    match long.strip_prefix("00:") {
        Some(short) if seconds > 0.0 => format!("{short}.{:03}", (seconds.fract() * 1e3) as u32),
        _ => long,
    }
}

/// The local date and time, to the second, or else `absent`.
pub(crate) fn time(time: Option<Timestamp>, absent: &str) -> String {
    match time {
        Some(time) => format!("{:.0}", TimeZone::system().to_datetime(time.into())),
        None => absent.to_owned(),
    }
}

/// The line that `--long` puts above a listing.
pub(crate) fn date_line() -> String {
    TimeZone::system().to_datetime(now().into()).strftime("%a %b %d %T %Y").to_string()
}

pub(crate) fn now() -> Timestamp {
    jiff::Timestamp::now().into()
}

/// A size in this unit, or with none, in the largest of which it is a whole number.
pub(crate) fn size(mib: u64, unit: Option<char>) -> String {
    if mib == 0 {
        return "0".to_owned();
    }
    let in_unit = |place: usize| mib as f64 * 1024f64.powi(1 - place as i32);
    let is_meant = |&place: &usize| match unit {
        Some(unit) => SIZE_UNITS[place] == unit,
        None => in_unit(place).fract() == 0.0,
    };
    let place = (0..SIZE_UNITS.len()).rfind(is_meant).unwrap_or(1);
    let decimals = if in_unit(place).fract() == 0.0 { 0 } else { 2 };
    format!("{:.decimals$}{}", in_unit(place), SIZE_UNITS[place])
}

/// Counts by node, with each run of equal ones folded: `2(x3),1`.
pub(crate) fn counts(counts: &[u64]) -> String {
    let describe = |run: &[u64]| match run.len() {
        1 => run[0].to_string(),
        length => format!("{}(x{length})", run[0]),
    };
    counts.chunk_by(u64::eq).map(describe).collect::<Vec<_>>().join(",")
}

/// Names in their order, with neighbours that differ only in a last number folded: `n[1-3,7],gpu`.
pub(crate) fn host_list(names: &[impl AsRef<str>]) -> String {
    let hosts: Vec<_> = names.iter().map(|name| split_number(name.as_ref())).collect();
    let are_alike = |one: &(&str, &str), next: &(&str, &str)| {
        one.0 == next.0 && !one.1.is_empty() && !next.1.is_empty()
    };
    let describe = |group: &[(&str, &str)]| match group {
        [(prefix, digits)] => format!("{prefix}{digits}"),
        _ => format!("{}[{}]", group[0].0, ranges(group)),
    };
    hosts.chunk_by(are_alike).map(describe).collect::<Vec<_>>().join(",")
}

/// A key by which `n2` comes before `n10`.
pub(crate) fn host_order(name: &str) -> (String, usize, String) {
    let (prefix, digits) = split_number(name);
    (prefix.to_owned(), digits.len(), digits.to_owned())
}

/// A name less the number that it ends in, and that number's digits.
fn split_number(name: &str) -> (&str, &str) {
    let prefix = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let digits = &name[prefix.len()..];
    if digits.parse::<u32>().is_ok() { (prefix, digits) } else { (name, "") }
}

fn ranges(hosts: &[(&str, &str)]) -> String {
    let follows = |(_, one): &(&str, &str), (_, next): &(&str, &str)| {
        let width = one.len();
        one.parse::<u64>().is_ok_and(|number| format!("{:0width$}", number + 1) == *next)
    };
    let describe = |run: &[(&str, &str)]| match run {
        [(_, first), .., (_, last)] => format!("{first}-{last}"),
        _ => run[0].1.to_owned(),
    };
    hosts.chunk_by(follows).map(describe).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units;

    #[test]
    fn times_and_sizes_are_written_as_slurm_writes_them() {
        assert_eq!(
            [7.0, 600.0, 3600.0, 90_000.0].map(short_duration),
            ["0:07", "10:00", "1:00:00", "1-01:00:00"]
        );
        assert_eq!([0.0, 61.25, 3601.5].map(cpu_time), ["00:00:00", "01:01.250", "01:00:01"]);
        assert_eq!([size(2048, None), size(1500, None)], ["2G", "1500M"]);
        assert_eq!([size(400, Some('G')), size(2, Some('K'))], ["0.39G", "2048K"]);
        assert_eq!(counts(&[2, 2, 2, 1]), "2(x3),1");
    }

    #[test]
    fn a_folded_list_of_hosts_unfolds_to_the_same_names() {
        assert_eq!(
            host_list(&["n1", "n2", "n3", "n7", "gpu", "m09", "m10"]),
            "n[1-3,7],gpu,m[09-10]"
        );
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let name = |_| {
                let width = rng.usize(..3);
                format!("{}{:0width$}", ["a", "b1x"][rng.usize(..2)], rng.u32(8..12))
            };
            let names: Vec<_> = (0..6).map(name).collect();
            assert_eq!(units::host_list(&host_list(&names)), Ok(names));
        }
    }
}
