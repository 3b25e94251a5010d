//! Sharing the manager's own time between users.
//!
//! The scheduler shares the nodes. This shares the work of answering calls, so that a user who
//! floods the manager waits, and the others do not. A user who is alone never waits.

use std::time::Duration;

use foldhash::HashMap;
use rota_model::{Moment, Name};

/// While others are about, one user gets one part in this many of the manager's time.
const SHARES: u32 = 10;
/// How far a user may get ahead of that share before they wait.
const BURST: Duration = Duration::from_secs(3);
/// A user counts as being about for this long after their last call.
const PRESENCE: Duration = Duration::from_secs(10);

/// Knows how much of the manager's time each user has taken lately.
#[derive(Default)]
pub struct Pacer {
    debts: HashMap<Name, Debt>,
    /// The last user to call, and when.
    last: Option<(Name, Moment)>,
    /// When someone other than that user last called.
    last_of_others: Option<Moment>,
}

/// How long a user's share takes to cover the work that they have caused.
struct Debt {
    owed: Duration,
    as_of: Moment,
}

impl Pacer {
    /// Notes that a user is about, whether or not they are paced themselves.
    pub fn note_presence(&mut self, now: Moment, user: &Name) {
        match &mut self.last {
            Some((last, at)) if last == user => *at = now,
            last => self.last_of_others = last.replace((user.clone(), now)).map(|(_, at)| at),
        }
    }

    /// Charges a user for work, and says how long they must wait before it is done.
    pub fn charge(&mut self, now: Moment, user: &Name, work: Duration) -> Duration {
        self.note_presence(now, user);
        let is_alone = self.last_of_others.is_none_or(|at| at + PRESENCE < now);
        let fresh = Debt { owed: Duration::ZERO, as_of: now };
        let debt = self.debts.entry(user.clone()).or_insert(fresh);
        let owed_before = debt.owed.saturating_sub(now.since(debt.as_of));
        debt.owed = owed_before + work * SHARES;
        debt.as_of = now;
        if is_alone {
            // The burst is used up all the same, so that the next to come need not sit through it.
            debt.owed = debt.owed.min(BURST);
            return Duration::ZERO;
        }
        owed_before.saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// How much work Ann gets done in a minute, if she calls as fast as she is let.
    fn work_in_a_minute(seed: u64, is_bob_about: bool) -> Duration {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut pacer = Pacer::default();
        let mut now = Moment(0);
        let mut done = Duration::ZERO;
        while now < Moment(0) + MINUTE {
            if is_bob_about {
                let wait = pacer.charge(now, &"bob".into(), Duration::from_micros(50));
                assert_eq!(wait, Duration::ZERO, "seed {seed}");
            }
            let work = Duration::from_millis(rng.u64(1..100));
            now = now + pacer.charge(now, &"ann".into(), work) + work;
            done += work;
        }
        done
    }

    #[test]
    fn a_flood_gets_its_share_beside_others_and_everything_alone() {
        for seed in 0..50 {
            assert!(work_in_a_minute(seed, false) >= MINUTE);
            let share = work_in_a_minute(seed, true);
            assert!((MINUTE / SHARES..MINUTE / (SHARES - 1)).contains(&share), "seed {seed}");
        }
    }
}
