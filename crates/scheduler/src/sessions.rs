//! Opening and closing sessions.

use rota_model::Moment;
use rota_model::ask::AskId;
use smallvec::SmallVec;

use crate::keys::SessionKey;
use crate::scheduler::Scheduler;
use crate::state::ask_map::AskMap;
use crate::state::ask_queue::AskQueue;
use crate::state::session::{AskState, Session, SessionSpec};
use crate::state::waits::Wait;

impl Scheduler {
    /// Opens a session, which waits for nothing until it calls [`Self::want`] or [`Self::ask`].
    pub fn open_session(&mut self, spec: SessionSpec) -> SessionKey {
        let account = self.pools.account_id(&spec.pool, &spec.user, spec.since);
        self.pools.note_arrival(account, spec.since);
        let key = self.sessions.insert(Session {
            waiting_since: spec.since,
            spec,
            account,
            demands: SmallVec::new(),
            demand_index: None,
            asks: AskMap::default(),
            next_ask: 0,
            running: 0,
            has_been_served: false,
            was_preempted: false,
            is_early: false,
            meter: None,
        });
        self.join_reservation(key);
        key
    }

    /// Counts the session as having waited only since `now`. This is for a job that could not
    /// have run before, because a user had stopped it or it depended on another.
    pub fn restart_wait(&mut self, now: Moment, key: SessionKey) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.waiting_since = now;
        self.pools.note_arrival(session.account, now);
        for demand in session.demands.clone() {
            if self.demands[demand].wait != Wait::Unlisted {
                self.set_wait(demand, Wait::Since(now));
            }
            self.mark_stale(demand);
        }
    }

    /// Drops what the session waits for, and keeps its grants.
    pub fn withdraw(&mut self, key: SessionKey) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.asks.retain(|_, state| matches!(state, AskState::Granted(_)));
        for demand in session.demands.clone() {
            self.demands[demand].queue = AskQueue::default();
            self.set_pending(demand, 0);
        }
    }

    /// Drops what the session waits for, and frees its grants but for those that `keep` accepts.
    ///
    /// This is for grants that are found to be gone, so nothing is learned from how long they were.
    pub fn retain(&mut self, now: Moment, key: SessionKey, keep: impl Fn(AskId) -> bool) {
        self.withdraw(key);
        for ask in self.ask_ids(key) {
            if !keep(ask) {
                self.drop_ask(now, key, ask);
            }
        }
    }

    /// The ids of the session's asks. They are sorted, since decisions must not depend on a hash
    /// map's order.
    fn ask_ids(&self, key: SessionKey) -> Vec<AskId> {
        let Some(session) = self.sessions.get(key) else { return Vec::new() };
        let mut ids: Vec<_> = session.asks.keys().copied().collect();
        ids.sort_unstable();
        ids
    }

    /// Frees all the session's grants, and forgets it. Its processes must be gone.
    pub fn close_session(&mut self, now: Moment, key: SessionKey) {
        if !self.sessions.contains_key(key) {
            return;
        }
        self.withdraw(key);
        for ask in self.ask_ids(key) {
            self.release(now, key, ask);
        }
        self.leave_reservation(key);
        for demand in self.sessions[key].demands.clone() {
            self.remove_demand(demand);
        }
        self.sessions.remove(key);
    }

    /// How many of the session's asks wait, and how many are granted.
    pub fn session_counts(&self, key: SessionKey) -> (u64, u64) {
        let Some(session) = self.sessions.get(key) else { return (0, 0) };
        let pending = session.demands.iter().map(|&demand| self.demands[demand].pending).sum();
        (pending, session.running)
    }

    /// Marks all the session's demands as out of date.
    pub(crate) fn mark_session_stale(&mut self, key: SessionKey) {
        for demand in self.sessions[key].demands.clone() {
            self.mark_stale(demand);
        }
    }
}
