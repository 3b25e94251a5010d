//! Opening and closing sessions.

use rota_model::Moment;
use rota_model::ask::AskId;
use smallvec::SmallVec;

use crate::keys::SessionKey;
use crate::scheduler::Scheduler;
use crate::state::ask_map::AskMap;
use crate::state::ask_queue::AskQueue;
use crate::state::session::{AskState, Session, SessionSpec};

impl Scheduler {
    /// Opens a session, which waits for nothing until it calls [`Self::want`] or [`Self::ask`].
    pub fn open_session(&mut self, spec: SessionSpec) -> SessionKey {
        let account = self.pools.account_id(&spec.pool, &spec.user, spec.since);
        let key = self.sessions.insert(Session {
            waiting_since: spec.since,
            spec,
            account,
            demands: SmallVec::new(),
            asks: AskMap::default(),
            next_ask: 0,
            running: 0,
            is_early: false,
        });
        self.join_reservation(key);
        key
    }

    /// Counts the session as having waited only since `now`. This is for a job that could not
    /// have run before, because a user had stopped it or it depended on another.
    pub fn restart_wait(&mut self, now: Moment, key: SessionKey) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.waiting_since = now;
        for demand in session.demands.clone() {
            if let Some(since) = self.demands[demand].unserved_since {
                self.demands[demand].unserved_since = Some(now);
                let was_listed = self.unserved.remove(&(since, demand));
                if was_listed {
                    self.unserved.insert((now, demand));
                }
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
    pub fn retain(&mut self, now: Moment, key: SessionKey, keep: impl Fn(AskId) -> bool) {
        self.withdraw(key);
        let Some(session) = self.sessions.get(key) else { return };
        let mut freed: Vec<_> = session.asks.keys().copied().filter(|&ask| !keep(ask)).collect();
        // The map's order differs from run to run, and decisions must not.
        freed.sort_unstable();
        for ask in freed {
            self.release(now, key, ask);
        }
    }

    /// Frees all the session's grants, and forgets it. Its processes must be gone.
    pub fn close_session(&mut self, now: Moment, key: SessionKey) {
        if !self.sessions.contains_key(key) {
            return;
        }
        self.retain(now, key, |_| false);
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
