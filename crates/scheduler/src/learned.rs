//! What the scheduler has learned of its users, in a form that outlasts it.

use std::time::Duration;

use rota_model::{Moment, Name};
use serde::{Deserialize, Serialize};

use crate::prediction::RunHistory;
use crate::scheduler::Scheduler;

/// What is known of one user in one pool: how long their tasks run, and their past use.
///
/// It is stored as it is, so its fields may be added to and never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    pub pool: Name,
    pub user: Name,
    runs: RunHistory,
    /// The fading mean of their dominant share, when this was taken.
    past_share: f64,
}

impl Scheduler {
    /// Whether [`Self::take_learned`] has anything to give.
    pub fn has_learned(&self) -> bool {
        !self.pools.unsaved.is_empty()
    }

    /// What has changed since the last call, for the driver to store by pool and user.
    ///
    /// Under a `half_life`, a user who has tasks running has changed at every call.
    pub fn take_learned(&mut self, now: Moment) -> Vec<Learned> {
        let mut learned = Vec::new();
        for id in self.pools.take_unsaved(now) {
            let account = &self.pools.accounts[id];
            learned.push(Learned {
                pool: self.pools.pool_of(id).name.clone(),
                user: account.user.clone(),
                runs: account.runs.clone(),
                past_share: account.past_share,
            });
        }
        learned
    }

    /// Takes back what an earlier scheduler gave `ago`. Call it before any session is opened.
    pub fn restore_learned(&mut self, now: Moment, ago: Duration, learned: Learned) {
        let id = self.pools.account_id(&learned.pool, &learned.user, now);
        let account = &mut self.pools.accounts[id];
        account.runs = learned.runs;
        account.past_share = if learned.past_share > 0.0 { learned.past_share } else { 0.0 };
        account.past_share_at = now.before(ago);
        self.pools.fade(id, now);
    }
}
