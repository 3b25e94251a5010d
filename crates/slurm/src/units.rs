//! Reading Slurm's spellings of times, sizes, counts, signals and hosts.

use std::time::Duration;

use nix::sys::signal::Signal;
use rota_model::job::Warning;
use rota_model::{Invalid, invalid};

pub(crate) const MINUTE_S: u64 = 60;
pub(crate) const HOUR_S: u64 = 60 * MINUTE_S;
pub(crate) const DAY_S: u64 = 24 * HOUR_S;
/// Rota counts CPUs and GPUs in thousandths, and Slurm in wholes.
pub(crate) const MILLI_PER_UNIT: u64 = 1000;
/// The exit code of a process that a signal ended is this, plus the signal's number.
pub(crate) const SIGNAL_EXIT_BASE: i32 = 128;
const KIB_PER_MIB: u64 = 1 << 10;
pub(crate) const LARGEST_COUNT: u32 = 1_000_000;
/// How long before the time limit `--signal` comes, unless it says.
const DEFAULT_WARNING_S: &str = "60";
/// The ranges in a list of hosts stop adding names at this many.
const MOST_HOSTS: usize = 200_000;

/// `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`. Zero and `UNLIMITED` are no limit.
/// As in Slurm, it is rounded up to whole minutes.
pub(crate) fn time(text: &str) -> Result<Option<Duration>, Invalid> {
    if ["unlimited", "infinite", "-1"].contains(&text.to_lowercase().as_str()) {
        return Ok(None);
    }
    let no_time = || invalid!("{text:?} is no time; write minutes, M:S, H:M:S or D-H:M:S");
    let has_days = text.split(':').next().is_some_and(|first| first.contains('-'));
    let parts: Vec<_> = text.splitn(2, '-').flat_map(|half| half.split(':')).collect();
    let units: &[u64] = match parts.len() {
        ..=4 if has_days => &[DAY_S, HOUR_S, MINUTE_S, 1],
        ..=2 => &[MINUTE_S, 1],
        3 => &[HOUR_S, MINUTE_S, 1],
        _ => return Err(no_time()),
    };
    let mut seconds = 0u64;
    for (part, unit) in parts.iter().zip(units) {
        let count: u32 = part.parse().map_err(|_| no_time())?;
        seconds += u64::from(count) * unit;
    }
    Ok((seconds > 0).then(|| Duration::from_secs(seconds.next_multiple_of(MINUTE_S))))
}

/// A whole number with `K`, `M`, `G` or `T`. A bare one is in MiB.
pub(crate) fn memory_mib(text: &str) -> Result<u64, Invalid> {
    let no_size = || invalid!("{text:?} is no size; write a whole number, with K, M, G or T");
    let upper = text.to_uppercase();
    let digits = upper.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit_kib: u64 = match upper[digits.len()..].trim_end_matches('B') {
        "K" => 1,
        "" | "M" => KIB_PER_MIB,
        "G" => KIB_PER_MIB << 10,
        "T" => KIB_PER_MIB << 20,
        _ => return Err(no_size()),
    };
    let count: u32 = digits.parse().map_err(|_| no_size())?;
    Ok((u64::from(count) * unit_kib).div_ceil(KIB_PER_MIB))
}

/// A number of tasks, nodes or CPUs.
pub(crate) fn count(text: &str) -> Result<u32, Invalid> {
    match text.parse() {
        Ok(count @ 1..=LARGEST_COUNT) => Ok(count),
        _ => Err(invalid!("{text:?} is no count from 1 to a million")),
    }
}

/// Reads a signal: `USR1`, `SIGUSR1` or a number.
pub fn signal(text: &str) -> Result<i32, Invalid> {
    let signal = match text.parse::<i32>() {
        Ok(number) => Signal::try_from(number),
        Err(_) => format!("SIG{}", text.to_uppercase().trim_start_matches("SIG")).parse(),
    };
    let signal = signal.map_err(|_| invalid!("there is no signal {text:?}; see `kill -l`"))?;
    Ok(signal as i32)
}

/// Reads `[B:]SIGNAL[@SECONDS]`. With `B:` it goes to the script, and otherwise to its steps.
pub fn warning(text: &str) -> Result<Warning, Invalid> {
    // `R` lets a job overlap a reservation of Slurm's, which has no counterpart.
    let has_flags = |(flags, _): &(&str, &str)| flags.chars().all(|flag| "BRbr".contains(flag));
    let (flags, rest) = text.split_once(':').filter(has_flags).unwrap_or(("", text));
    let to_steps = !flags.contains(['B', 'b']);
    let (name, seconds) = rest.split_once('@').unwrap_or((rest, DEFAULT_WARNING_S));
    let seconds = seconds.parse().map_err(|_| invalid!("{seconds:?} is no number of seconds"))?;
    Ok(Warning { signal: signal(name)?, before: Duration::from_secs(seconds), to_steps })
}

/// The names in `a,b` or `n[01-03,7]`.
pub(crate) fn host_list(text: &str) -> Result<Vec<String>, Invalid> {
    expand_hosts(text).ok_or_else(|| invalid!("{text:?} is no list of hosts"))
}

fn expand_hosts(mut text: &str) -> Option<Vec<String>> {
    let mut hosts = Vec::new();
    while !text.is_empty() {
        // Each entry is `PREFIX` or `PREFIX[RANGES]SUFFIX`.
        let (prefix, rest) = text.split_at(text.find([',', '[']).unwrap_or(text.len()));
        let (ranges, rest) = match rest.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?,
            None => ("", rest),
        };
        let (suffix, later_entries) = rest.split_once(',').unwrap_or((rest, ""));
        text = later_entries;
        if ranges.is_empty() {
            hosts.push(prefix.to_owned());
        }
        for range in ranges.split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let width = first.len();
            for number in first.parse::<u32>().ok()?..=last.parse().ok()? {
                if hosts.len() >= MOST_HOSTS {
                    break;
                }
                hosts.push(format!("{prefix}{number:0width$}{suffix}"));
            }
        }
    }
    Some(hosts)
}

/// The value of `--immediate`: how long to wait for room. Alone, it is a second.
pub(crate) fn patience(seconds: &str) -> Result<Duration, Invalid> {
    let seconds: u32 = if seconds.is_empty() { Ok(1) } else { seconds.parse() }
        .map_err(|_| invalid!("{seconds:?} is no number of seconds"))?;
    Ok(Duration::from_secs(seconds.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_spellings_are_read_as_slurm_reads_them() {
        let seconds = |text| time(text).ok().map(|limit| limit.unwrap_or_default().as_secs());
        assert_eq!(
            ["90", "10:30", "1:00:05", "2-3", "1-0:30", "1-00:00:01", "UNLIMITED"].map(seconds),
            [5400, 660, 3660, 183_600, 88_200, 86_460, 0].map(Some)
        );
        assert_eq!(["1h", "", "1:2:3:4", "1:2-3:4:5"].map(seconds), [None; 4]);
        assert_eq!(
            ["300", "4GB", "1t", "1K", "2.5G", "4GiB"].map(|text| memory_mib(text).ok()),
            [Some(300), Some(4096), Some(1 << 20), Some(1), None, None]
        );
        assert_eq!(
            warning("B:usr2@30"),
            Ok(Warning { signal: 12, before: Duration::from_secs(30), to_steps: false })
        );
        assert_eq!(host_list("a,n[08-10,7]x,b").unwrap().join(" "), "a n08x n09x n10x n7x b");
    }
}
