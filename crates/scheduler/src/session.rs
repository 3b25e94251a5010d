//! Everything that wants resources is a session: a batch job, or a framework.

use rota_model::ask::AskId;
use rota_model::job::Priority;
use rota_model::{JobId, Moment, Name, ReservationId};
use smallvec::SmallVec;

use crate::ask_ids::AskMap;
use crate::pools::AccountId;
use crate::{DemandKey, GrantKey, Scheduler, SessionKey};

#[derive(Clone, Debug, Default)]
pub struct SessionSpec {
    pub job: JobId,
    pub user: Name,
    pub pool: Name,
    pub priority: Priority,
    /// When it began to wait.
    pub since: Moment,
    pub deadline: Option<Moment>,
    /// A gang counts once.
    pub max_running: Option<u32>,
    /// Its tasks cannot run again, so those with a time limit are never preempted.
    pub no_requeue: bool,
    /// Without a `deadline`, it waits for this reservation to begin.
    pub reservation: Option<ReservationId>,
}

pub(crate) struct Session {
    pub(crate) spec: SessionSpec,
    pub(crate) account: AccountId,
    pub(crate) demands: SmallVec<[DemandKey; 2]>,
    pub(crate) asks: AskMap<AskState>,
    /// Numbers a batch job's grants.
    pub(crate) serial: u64,
    pub(crate) running: u64,
    /// Its latest grant, so that a long array does not win every tie by its age.
    pub(crate) waiting_since: Moment,
    /// Its reservation has not begun.
    pub(crate) early: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum AskState {
    /// An index into the session's demands.
    Waiting(u32),
    Granted(GrantKey),
}

impl Scheduler {
    pub fn open_session(&mut self, spec: SessionSpec) -> SessionKey {
        let account = self.pools.account_id(&spec.pool, &spec.user, spec.since);
        let key = self.sessions.insert(Session {
            waiting_since: spec.since,
            spec,
            account,
            demands: SmallVec::new(),
            asks: AskMap::default(),
            serial: 0,
            running: 0,
            early: false,
        });
        self.join_reservation(key);
        key
    }

    /// Drops what the session waits for, and keeps its grants.
    pub fn withdraw(&mut self, key: SessionKey) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.asks.retain(|_, state| matches!(state, AskState::Granted(_)));
        for demand in session.demands.clone() {
            self.demands[demand].queue = Default::default();
            self.add_pending(demand, -(self.demands[demand].pending as i64));
        }
    }

    /// Drops what the session waits for, and frees its grants but for those that `keep` accepts.
    pub fn retain(&mut self, now: Moment, key: SessionKey, keep: impl Fn(AskId) -> bool) {
        self.withdraw(key);
        let Some(session) = self.sessions.get(key) else { return };
        let mut asks: Vec<_> = session.asks.keys().copied().filter(|&ask| !keep(ask)).collect();
        asks.sort_unstable();
        asks.into_iter().for_each(|ask| self.release(now, key, ask));
    }

    /// Frees everything that the session holds. Its processes must be gone.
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
        self.sessions.get(key).map_or((0, 0), |session| {
            (session.demands.iter().map(|&it| self.demands[it].pending).sum(), session.running)
        })
    }
}
