//! A bound on how often something is done.

use std::time::Duration;

use crate::Moment;

/// So many at once, and after those one more at each interval.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    at_once: u32,
    interval: Duration,
    /// When all that has been taken will have been earned back.
    whole_at: Moment,
}

impl Allowance {
    /// A whole allowance, which earns back `count` in each `period`.
    pub fn new(at_once: u32, count: u32, period: Duration) -> Self {
        Self { at_once, interval: period / count, whole_at: Moment(i64::MIN) }
    }

    pub fn left(&self, now: Moment) -> u32 {
        let owed = self.whole_at.since(now).as_millis().div_ceil(self.interval.as_millis());
        self.at_once.strict_sub(owed as u32)
    }

    /// Takes all of `count` or none, and says which.
    pub fn take(&mut self, now: Moment, count: u32) -> bool {
        let is_enough = self.left(now) >= count;
        if is_enough {
            self.whole_at = self.whole_at.max(now) + self.interval * count;
        }
        is_enough
    }

    /// From when there is one to take. That may be in the past.
    pub fn next_at(&self) -> Moment {
        self.whole_at.before(self.interval * (self.at_once - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_taken_comes_back_at_its_rate_and_no_further() {
        let mut allowance = Allowance::new(5, 60, Duration::from_secs(60));
        assert!(!allowance.take(Moment(0), 6));
        assert!(allowance.take(Moment(0), 5));
        assert_eq!(allowance.next_at(), Moment(1000));
        assert_eq!([999, 1000, 3500, 99_000].map(|ms| allowance.left(Moment(ms))), [0, 1, 3, 5]);
    }
}
