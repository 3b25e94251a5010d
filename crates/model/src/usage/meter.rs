//! Counting what a framework holds. Its grants leave no records, so they are summed as they go.

use super::stretch::{Stretch, Sums};
use crate::{Amount, Moment, Name, Timestamp};

/// Sums one session's grants over time, from one reading to the next.
#[derive(Debug, Default)]
pub struct Meter {
    held: Amount,
    grants: u64,
    /// `reading` is complete up to this.
    summed_until: Moment,
    /// `None` if nothing has been held since the last one was taken.
    reading: Option<Box<Reading>>,
}

/// What a session held between two moments.
#[derive(Debug, Default)]
pub struct Reading {
    pub user: Name,
    pub pool: Name,
    start: Moment,
    end: Moment,
    began: u64,
    carried: u64,
    sums: Sums,
}

impl Meter {
    /// A grant is made, or with `is_new` false, is found again after a restart.
    #[inline]
    pub fn hold(&mut self, now: Moment, amount: Amount, is_new: bool) {
        self.advance(now).began += u64::from(is_new);
        self.held += amount;
        self.grants += 1;
    }

    #[inline]
    pub fn free(&mut self, now: Moment, amount: Amount) {
        self.advance(now);
        self.held -= amount;
        self.grants = self.grants.strict_sub(1);
    }

    /// Adds what a command on one of the grants has used.
    pub fn add_use(&mut self, now: Moment, used: Sums) {
        self.advance(now).sums += used;
    }

    /// All since the last reading, if anything was held.
    pub fn take_reading(&mut self, now: Moment, user: &Name, pool: &Name) -> Option<Reading> {
        if self.grants > 0 {
            self.advance(now);
        }
        let reading = self.reading.take()?;
        Some(Reading { user: user.clone(), pool: pool.clone(), ..*reading })
    }

    #[inline]
    fn advance(&mut self, now: Moment) -> &mut Reading {
        let reading = self.reading.get_or_insert_with(|| {
            let start = if self.grants > 0 { self.summed_until } else { now };
            Box::new(Reading { start, end: start, carried: self.grants, ..Reading::default() })
        });
        if now > reading.end {
            reading.sums += Sums::of_holding(self.held, now.since(reading.end).as_secs_f64());
            reading.end = now;
        }
        self.summed_until = reading.end;
        reading
    }
}

impl Reading {
    pub fn to_stretch(&self, to_wall: impl Fn(Moment) -> Timestamp) -> Stretch {
        let start = to_wall(self.start);
        let end = start + self.end.since(self.start);
        Stretch { start, end, began: self.began, carried: self.carried, sums: self.sums }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_add_up_to_what_was_held_whenever_they_are_taken() {
        let mut meter = Meter::default();
        let read = |meter: &mut Meter, ms| {
            let reading = meter.take_reading(Moment(ms), &"ann".into(), &"lab".into())?;
            let stretch = reading.to_stretch(|moment| Timestamp(moment.0));
            Some((stretch.start.0, stretch.end.0, stretch.began, stretch.carried, stretch.sums.cpu))
        };
        assert_eq!(read(&mut meter, 500), None);
        meter.hold(Moment(1000), Amount::cpus(2), true);
        meter.hold(Moment(2000), Amount::cpus(1), true);
        assert_eq!(read(&mut meter, 3000), Some((1000, 3000, 2, 0, 5.0)));
        meter.free(Moment(4000), Amount::cpus(2));
        meter.free(Moment(6000), Amount::cpus(1));
        assert_eq!(read(&mut meter, 9000), Some((3000, 6000, 0, 2, 5.0)));
        assert_eq!(read(&mut meter, 10_000), None);
    }
}
