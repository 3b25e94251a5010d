//! How far down one account's queue a pass looks.
//!
//! A pass tries each class of demands that waits. If 100,000 jobs each ask for another amount of
//! memory, that is 100,000 refusals for each task that ends. So after a pass with many refusals, the
//! next ones look only at the front of each account's queue, until another full pass is due.

use std::time::Duration;

use foldhash::HashMap;
use rota_model::Moment;

use crate::keys::AccountId;

/// A shallow pass leaves an account after this many refusals.
const SHALLOW_REFUSALS: u32 = 32;
/// A full pass with fewer refusals than this costs too little to be put off.
const FEW_REFUSALS: u64 = 1000;
/// The rest that each refusal of a full pass earns. It keeps those to about a fiftieth of the time.
const REST_PER_REFUSAL: Duration = Duration::from_micros(30);

/// The refusals of the present pass, and when a full one is next allowed.
#[derive(Default)]
pub(crate) struct Depth {
    /// Passes are shallow until then.
    rests_until: Option<Moment>,
    refusals: u64,
    /// Counted only in a shallow pass.
    by_account: HashMap<AccountId, u32>,
    /// The last pass left an account with demands that it had not tried.
    was_cut_short: bool,
}

impl Depth {
    pub(crate) fn begin_pass(&mut self, now: Moment) {
        self.rests_until.take_if(|until| *until <= now);
        self.refusals = 0;
        self.by_account.clear();
        self.was_cut_short = false;
    }

    /// Counts a refusal, and says whether the pass should now leave the account.
    pub(crate) fn note_refusal(&mut self, account: AccountId) -> bool {
        self.refusals += 1;
        if self.rests_until.is_none() {
            return false;
        }
        let count = self.by_account.entry(account).or_default();
        *count += 1;
        let is_enough = *count >= SHALLOW_REFUSALS;
        self.was_cut_short |= is_enough;
        is_enough
    }

    pub(crate) fn end_pass(&mut self, now: Moment) {
        if self.rests_until.is_none() && self.refusals >= FEW_REFUSALS {
            self.rests_until = Some(now + REST_PER_REFUSAL * self.refusals as u32);
        }
    }

    /// When to make the full pass that the last one put off.
    pub(crate) fn wakeup(&self) -> Option<Moment> {
        self.rests_until.filter(|_| self.was_cut_short)
    }
}
