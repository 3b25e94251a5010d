//! Whose turn it is, among users of a pool who use the same, which is mostly nothing.
//!
//! When a task ends, its user pays the work that it did to the users who wait with nothing running,
//! in equal parts. Users who are not in debt go first, shortest job first. So a stream of short
//! tasks cannot keep out another user's long job, and a user who has waited long can still run many
//! short jobs one after another.
//!
//! Short jobs pay little even if nodes must be drained for them. So drains are counted too, and a
//! user who has waited through one for each of the pool's users goes before all others.

use std::time::Duration;

use rota_model::Moment;

/// A user who comes back after this long with no grant or release starts afresh.
const QUIET: Duration = Duration::from_secs(60);

/// The payments within one pool. Work is counted in dominant shares times milliseconds.
#[derive(Default)]
pub(crate) struct Payments {
    /// What a user who had always been waiting would have been paid by now. Keeping this one sum
    /// makes a payment cost the same however many are paid.
    paid_to_each: f64,
    /// How many users wait with nothing running.
    pub(crate) earners: u32,
    /// How many jobs have started in room that was held for them.
    pub(crate) drains: u64,
}

/// What one user has been paid in one pool, less what they have paid.
pub(crate) struct Credit {
    /// Without what they have earned since `earning_from`.
    settled: f64,
    /// The pool's `paid_to_each` when they began to wait with nothing running, while they do.
    earning_from: Option<f64>,
    /// The pool's `drains` at that time.
    drains_before: u64,
    /// Their last grant or release.
    pub(crate) last_change: Moment,
}

/// Where a user stands in a tie, from first to last.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Turn {
    /// They have waited with nothing running through a whole round of drains.
    PassedOver,
    /// They are not in debt.
    Clear,
    /// They are in debt until the pool has paid this much to each. That does not change while they
    /// earn, so debtors stay in order without being visited.
    InDebtUntil(f64),
}

impl Default for Credit {
    fn default() -> Self {
        Self { settled: 0.0, earning_from: None, drains_before: 0, last_change: Moment(i64::MIN) }
    }
}

impl Credit {
    /// Pays for work that has just ended, if anyone waits with nothing running.
    #[inline]
    pub(crate) fn pay(&mut self, payments: &mut Payments, work: impl FnOnce() -> f64) {
        if payments.earners > 0 {
            let work = work();
            self.settled -= work;
            payments.paid_to_each += work / f64::from(payments.earners);
        }
    }

    pub(crate) fn is_earning(&self) -> bool {
        self.earning_from.is_some()
    }

    pub(crate) fn set_earning(&mut self, payments: &mut Payments, earns: bool) {
        if earns && !self.is_earning() {
            self.earning_from = Some(payments.paid_to_each);
            self.drains_before = payments.drains;
            payments.earners += 1;
        } else if !earns && self.is_earning() {
            self.settled = self.balance(payments);
            self.earning_from = None;
            payments.earners -= 1;
        }
    }

    /// Forgets all credit and debt, if the user has been quiet. They must wait for nothing.
    pub(crate) fn start_afresh_if_quiet(&mut self, now: Moment) {
        if self.last_change + QUIET <= now {
            self.settled = 0.0;
        }
    }

    /// Where the user stands, in a pool that has this many `users`.
    #[inline]
    pub(crate) fn turn(&self, payments: &Payments, users: u32) -> Turn {
        if self.is_earning() && payments.drains - self.drains_before >= users.into() {
            return Turn::PassedOver;
        }
        let balance = self.balance(payments);
        if balance < 0.0 { Turn::InDebtUntil(payments.paid_to_each - balance) } else { Turn::Clear }
    }

    /// Earnings pay off a debt, and do not add to a credit that is left from an earlier wait. So
    /// nobody can save up, and keep a newcomer waiting for longer than they once did themselves.
    #[inline]
    fn balance(&self, payments: &Payments) -> f64 {
        let Some(from) = self.earning_from else { return self.settled };
        let earned = payments.paid_to_each - from;
        if self.settled > 0.0 { self.settled.max(earned) } else { self.settled + earned }
    }
}
