//! Reading Slurm's spellings of times, sizes, counts, signals and hosts.

use std::collections::HashSet;
use std::time::Duration;

use nix::sys::signal::Signal;
use rota_model::job::Warning;
use rota_model::{Invalid, invalid, limits};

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
/// A list of hosts may stand for this many names.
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

/// The names in `a,b`, `n[01-03,7]` or `rack[1-2]n[1-4]`.
pub(crate) fn host_list(text: &str) -> Result<Vec<String>, Invalid> {
    let mut is_in_brackets = false;
    let ends_entry = |letter: char| {
        if matches!(letter, '[' | ']') {
            is_in_brackets = letter == '[';
        }
        letter == ',' && !is_in_brackets
    };
    let mut hosts = Vec::new();
    for entry in text.split_terminator(ends_entry) {
        hosts.extend(expand_entry(entry)?);
        check_host_count(hosts.len())?;
    }
    Ok(hosts)
}

/// The same names, for a filter to look nodes up in.
pub(crate) fn host_set(text: &str) -> Result<HashSet<String>, Invalid> {
    Ok(host_list(text)?.into_iter().collect())
}

/// The names in one entry of a list of hosts. The numbers of its last bracket change fastest.
fn expand_entry(entry: &str) -> Result<Vec<String>, Invalid> {
    let no_list = || invalid!("{entry:?} is no list of hosts; write one like a,n[01-03,7]");
    let mut parts = entry.split('[');
    let mut names = vec![parts.next().unwrap_or("").to_owned()];
    for part in parts {
        let (ranges, suffix) = part.split_once(']').ok_or_else(no_list)?;
        let numbers = expand_ranges(ranges).ok_or_else(no_list)?;
        check_host_count(names.len().saturating_mul(numbers.len()))?;
        let mut longer_names = Vec::new();
        for prefix in &names {
            for number in &numbers {
                let name = format!("{prefix}{number}{suffix}");
                if name.len() > limits::NAME_BYTES {
                    return Err(invalid!("a host's name may have {} bytes", limits::NAME_BYTES));
                }
                longer_names.push(name);
            }
        }
        names = longer_names;
    }
    Ok(names)
}

/// The numbers in `01-03,7`, each as wide as the first of its range. It stops once they are more
/// than a list may have.
fn expand_ranges(ranges: &str) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.trim_end_matches(',').split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        if width > limits::NAME_BYTES {
            return None;
        }
        for number in first.parse::<u32>().ok()?..=last.parse::<u32>().ok()? {
            if numbers.len() > MOST_HOSTS {
                return Some(numbers);
            }
            numbers.push(format!("{number:0width$}"));
        }
    }
    Some(numbers)
}

fn check_host_count(count: usize) -> Result<(), Invalid> {
    if count > MOST_HOSTS {
        return Err(invalid!("the list has more than {MOST_HOSTS} hosts; narrow its ranges"));
    }
    Ok(())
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

    #[test]
    fn every_bracket_of_a_host_is_expanded() {
        let hosts = host_list("r[1-2]n[3,05]x,b").unwrap();
        assert_eq!(hosts, ["r1n3x", "r1n05x", "r2n3x", "r2n05x", "b"]);
        for text in ["n[1-2", "r[1]n[2", "n[]", "n[a]", "n[[1]]"] {
            assert!(host_list(text).unwrap_err().0.contains("no list of hosts"), "{text}");
        }
    }

    #[test]
    fn a_list_of_too_many_hosts_is_refused() {
        assert_eq!(host_list("n[1-200000]").unwrap().len(), MOST_HOSTS);
        for text in ["n[1-200000],a", "n[0-4000000000]", "r[1-1000]n[1-1000]"] {
            assert!(host_list(text).unwrap_err().0.contains("more than 200000"), "{text}");
        }
    }
}
