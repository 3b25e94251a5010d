//! Slurm's spellings of times, sizes, signals and ids.

use std::time::Duration;

use nix::sys::signal::Signal;
use rota_model::job::Warning;
use rota_model::{Invalid, JobId, TaskIndex, invalid};

/// `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`. Zero and `UNLIMITED` are no limit.
pub(crate) fn time(text: &str) -> Result<Option<Duration>, Invalid> {
    if ["unlimited", "infinite", "-1"].contains(&text.to_lowercase().as_str()) {
        return Ok(None);
    }
    let wrong = || invalid!("{text:?} is no time; write minutes, M:S, H:M:S or D-H:M:S");
    let parts =
        text.splitn(2, '-').flat_map(|it| it.split(':')).map(|it| it.parse::<u32>().map(u64::from));
    let parts = parts.collect::<Result<Vec<_>, _>>().map_err(|_| wrong())?;
    let units: &[u64] =
        match (text.split(':').next().is_some_and(|first| first.contains('-')), parts.len()) {
            (true, ..=4) => &[86_400, 3600, 60, 1],
            (false, ..=2) => &[60, 1],
            (false, 3) => &[3600, 60, 1],
            _ => return Err(wrong()),
        };
    Ok(Some(Duration::from_secs(parts.iter().zip(units).map(|(count, unit)| count * unit).sum()))
        .filter(|it| !it.is_zero()))
}

/// A whole number: MiB if it is bare.
pub(crate) fn memory_mib(text: &str) -> Result<u64, Invalid> {
    let upper = text.to_uppercase();
    let digits = upper.trim_end_matches(|it: char| it.is_ascii_alphabetic());
    let kib = match upper[digits.len()..].trim_end_matches('B') {
        "K" => Some(1),
        "" | "M" => Some(1 << 10),
        "G" => Some(1 << 20),
        "T" => Some(1 << 30),
        _ => None,
    };
    let size = digits
        .parse::<u32>()
        .ok()
        .zip(kib)
        .map(|(count, kib)| (u64::from(count) * kib).div_ceil(1024));
    size.ok_or_else(|| invalid!("{text:?} is no size; write a whole number, with K, M, G or T"))
}

/// `USR1`, `SIGUSR1` or a number.
pub fn signal(text: &str) -> Result<i32, Invalid> {
    let by_name = || format!("SIG{}", text.to_uppercase().trim_start_matches("SIG")).parse();
    let signal = text.parse::<i32>().map_or_else(|_| by_name(), Signal::try_from);
    signal
        .map(|signal| signal as i32)
        .map_err(|_| invalid!("there is no signal {text:?}; see `kill -l`"))
}

/// `[B:]SIGNAL[@SECONDS]`. With `B:` it goes to the script, and otherwise to its steps.
pub fn warning(text: &str) -> Result<Warning, Invalid> {
    let (name, seconds) = text
        .trim_start_matches("B:")
        .split_once('@')
        .unwrap_or((text.trim_start_matches("B:"), "60"));
    let before = Duration::from_secs(
        seconds.parse().map_err(|_| invalid!("{seconds:?} is no number of seconds"))?,
    );
    Ok(Warning { signal: signal(name)?, before, to_steps: !text.starts_with("B:") })
}

/// `12`, or `12_3` for a member of an array. A step, as in `12.0`, stands for its job.
pub(crate) fn job_id(text: &str) -> Result<(JobId, Option<TaskIndex>), Invalid> {
    let id = text.split('.').next().unwrap_or(text);
    let (job, task) = id.split_once('_').map_or((id, None), |(job, task)| (job, Some(task)));
    job.parse()
        .ok()
        .zip(task.map(str::parse).transpose().ok())
        .ok_or_else(|| invalid!("{text:?} is no job id"))
}

/// `a,b` or `n[01-03,7]`.
pub(crate) fn host_list(text: &str) -> Result<Vec<String>, Invalid> {
    let (wrong, mut hosts, mut rest) =
        (|| invalid!("{text:?} is no list of hosts"), Vec::new(), text);
    while !rest.is_empty() {
        let (prefix, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        let (ranges, after) = after
            .strip_prefix('[')
            .map_or(Some(("", after)), |it| it.split_once(']'))
            .ok_or_else(wrong)?;
        let suffix;
        (suffix, rest) = after.split_once(',').unwrap_or((after, ""));
        hosts.extend(ranges.is_empty().then(|| prefix.to_owned()));
        for range in ranges.split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let numbers =
                first.parse::<u32>().map_err(|_| wrong())?..=last.parse().map_err(|_| wrong())?;
            hosts.extend(
                numbers
                    .take(200_000 - hosts.len().min(200_000))
                    .map(|it| format!("{prefix}{it:0width$}{suffix}", width = first.len())),
            );
        }
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_spellings_are_read_as_slurm_reads_them() {
        let seconds = |text| time(text).ok().map(|limit| limit.unwrap_or_default().as_secs());
        assert_eq!(
            ["90", "10:30", "1:00:05", "2-3", "1-0:30", "1-00:00:01", "UNLIMITED"].map(seconds),
            [5400, 630, 3605, 183_600, 88_200, 86_401, 0].map(Some)
        );
        assert_eq!(["1h", "", "1:2:3:4", "1:2-3:4:5"].map(seconds), [None; 4]);
        assert_eq!(
            ["300", "4GB", "1t", "1K", "2.5G", "4GiB"].map(|it| memory_mib(it).ok()),
            [Some(300), Some(4096), Some(1 << 20), Some(1), None, None]
        );
        assert_eq!(
            warning("B:usr2@30"),
            Ok(Warning { signal: 12, before: Duration::from_secs(30), to_steps: false })
        );
        assert_eq!(host_list("a,n[08-10,7]x,b").unwrap().join(" "), "a n08x n09x n10x n7x b");
    }
}
