//! The way from a step that runs undisturbed to one that is being killed.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// What a main process leaves behind gets at least this long to finish.
const LINGER_TIME: Duration = Duration::from_secs(2);
/// How often leftovers past that time, and processes that are being killed, are looked at again.
const LOOK_PERIOD: Duration = Duration::from_millis(100);
/// The most names of processes in a message.
const MOST_NAMES: usize = 10;

/// How far the ending of a step has come. It only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shutdown {
    NotBegun,
    /// The main process has ended by itself, and what it left behind may still finish. From
    /// `look_at` on, that gets SIGTERM once it is idle, and at `term_at` whatever it is doing.
    Lingering {
        look_at: Instant,
        term_at: Instant,
    },
    /// It is being preempted, and has been told to save its state.
    Warned {
        term_at: Instant,
        kill_at: Instant,
    },
    /// It has had SIGTERM.
    Terminated {
        kill_at: Instant,
    },
    /// It has had SIGKILL, and gets that again in case a process was forked meanwhile.
    Killed {
        again_at: Instant,
    },
}

/// What a shutdown asks for when its deadline comes.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Due {
    Nothing,
    Terminate,
    Kill,
    KillAgain,
}

impl Shutdown {
    /// Leftovers get a moment, and while they are busy, up to the grace period.
    pub(super) fn lingering(now: Instant, grace: Duration) -> Self {
        Self::Lingering { look_at: now + LINGER_TIME, term_at: now + grace.max(LINGER_TIME) }
    }

    /// The warning takes the first half of the grace period, so a preemption takes no longer for it.
    pub(super) fn warned(now: Instant, grace: Duration) -> Self {
        Self::Warned { term_at: now + grace / 2, kill_at: now + grace }
    }

    pub(super) fn killed(now: Instant) -> Self {
        Self::Killed { again_at: now + LOOK_PERIOD }
    }

    /// Whether the time of the SIGKILL is fixed already.
    pub(super) fn is_under_way(self) -> bool {
        !matches!(self, Self::NotBegun | Self::Lingering { .. })
    }

    pub(super) fn deadline(self) -> Option<Instant> {
        match self {
            Self::NotBegun => None,
            Self::Lingering { look_at, term_at } => Some(look_at.min(term_at)),
            Self::Warned { term_at, .. } => Some(term_at),
            Self::Terminated { kill_at } => Some(kill_at),
            Self::Killed { again_at } => Some(again_at),
        }
    }

    /// Moves on if the deadline has come. `is_busy` says whether any of the step's processes is.
    pub(super) fn advance(
        &mut self,
        now: Instant,
        grace: Duration,
        is_busy: impl FnOnce() -> bool,
    ) -> Due {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return Due::Nothing;
        }
        match *self {
            Self::NotBegun => Due::Nothing,
            Self::Lingering { term_at, .. } => {
                if now < term_at && is_busy() {
                    *self = Self::Lingering { look_at: now + LOOK_PERIOD, term_at };
                    return Due::Nothing;
                }
                *self = Self::Terminated { kill_at: now + grace };
                Due::Terminate
            }
            Self::Warned { kill_at, .. } => {
                *self = Self::Terminated { kill_at };
                Due::Terminate
            }
            Self::Terminated { .. } => {
                *self = Self::killed(now);
                Due::Kill
            }
            Self::Killed { .. } => {
                *self = Self::killed(now);
                Due::KillAgain
            }
        }
    }
}

/// Lists processes for a message, as in `gzip, sleep (3 processes)`. `None` if there are none.
pub(super) fn list_names<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for name in names {
        *counts.entry(name).or_default() += 1;
    }
    let describe = |(name, &count): (&&str, &usize)| match count {
        1 => name.escape_debug().to_string(),
        _ => format!("{} ({count} processes)", name.escape_debug()),
    };
    let mut parts: Vec<_> = counts.iter().take(MOST_NAMES).map(describe).collect();
    let unnamed: usize = counts.values().skip(MOST_NAMES).sum();
    if unnamed > 0 {
        parts.push(format!("and {unnamed} more"));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(10);

    /// The seconds at which SIGTERM and the first SIGKILL fall due, for processes that never end.
    fn timeline(begin: fn(Instant, Duration) -> Shutdown, busy_for_s: u64) -> Vec<(u64, Due)> {
        let start = Instant::now();
        let mut shutdown = begin(start, GRACE);
        let mut signals = Vec::new();
        while !matches!(shutdown, Shutdown::Killed { .. }) {
            let now = shutdown.deadline().unwrap();
            let second = (now - start).as_secs();
            match shutdown.advance(now, GRACE, || second < busy_for_s) {
                Due::Nothing => {}
                due => signals.push((second, due)),
            }
        }
        signals
    }

    #[test]
    fn leftovers_get_a_moment_and_busy_ones_the_grace_period() {
        assert_eq!(timeline(Shutdown::lingering, 0), [(2, Due::Terminate), (12, Due::Kill)]);
        assert_eq!(timeline(Shutdown::lingering, 5), [(5, Due::Terminate), (15, Due::Kill)]);
        assert_eq!(timeline(Shutdown::lingering, 99), [(10, Due::Terminate), (20, Due::Kill)]);
    }

    #[test]
    fn a_warning_does_not_lengthen_a_preemption() {
        assert_eq!(timeline(Shutdown::warned, 99), [(5, Due::Terminate), (10, Due::Kill)]);
    }

    #[test]
    fn a_list_of_names_is_counted_and_bounded() {
        assert_eq!(list_names([]), None);
        assert_eq!(list_names(["b", "a\n", "b"]).unwrap(), "a\\n, b (2 processes)");
        let many = list_names("a b c d e f g h i j k k l".split(' ')).unwrap();
        assert_eq!(many, "a, b, c, d, e, f, g, h, i, j, and 3 more");
    }
}
