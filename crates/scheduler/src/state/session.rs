//! Everything that wants resources is a session: a batch job, or a framework.

use std::time::Duration;

use foldhash::HashMap;
use rota_model::job::Priority;
use rota_model::usage::Meter;
use rota_model::{JobId, Moment, Name, ReservationId};
use smallvec::SmallVec;

use crate::keys::{AccountId, DemandKey, GrantKey, ShapeKey};
use crate::state::ask_map::AskMap;
use crate::state::demand::Demand;

/// Whose a session is, and the settings that apply to all of its asks.
#[derive(Clone, Debug, Default)]
pub struct SessionSpec {
    pub job: JobId,
    pub user: Name,
    pub pool: Name,
    pub priority: Priority,
    /// When it began to wait.
    pub since: Moment,
    pub deadline: Option<Moment>,
    /// The most tasks that it may run at once. A gang counts once.
    pub max_running: Option<u32>,
    /// Its tasks cannot run again, so those with a time limit are never preempted.
    pub no_requeue: bool,
    /// The reservation that it draws on. Without a `deadline`, it waits for that to begin.
    pub reservation: Option<ReservationId>,
    /// In a deadline's reservation, the group of jobs whose allotments it uses.
    pub group: u32,
    /// How long its tasks may take to stop, in place of the cluster's `kill_grace`.
    pub grace: Option<Duration>,
}

/// An open session.
pub(crate) struct Session {
    pub(crate) spec: SessionSpec,
    pub(crate) account: AccountId,
    pub(crate) demands: SmallVec<[DemandKey; 2]>,
    /// A way to find one of them without a search, once there are many.
    pub(crate) demand_index: Option<Box<DemandIndex>>,
    /// Its grants, and a framework's waiting asks. A batch job's waiting tasks are only counted.
    pub(crate) asks: AskMap<AskState>,
    /// The id of a batch job's next grant.
    pub(crate) next_ask: u64,
    /// How many grants it has.
    pub(crate) running: u64,
    /// When it began to wait, or was last granted anything, so that a long array does not win
    /// every tie by its age.
    pub(crate) waiting_since: Moment,
    /// Whether it has ever had a grant.
    pub(crate) has_been_served: bool,
    /// It has lost a grant to preemption, and has had none since.
    pub(crate) was_preempted: bool,
    /// It waits for its reservation to begin.
    pub(crate) is_early: bool,
    /// Sums its grants, if nothing else keeps a record of them.
    pub(crate) meter: Option<Box<Meter>>,
}

/// The demands of a session that has many, by the shape and the time limit that they asked for.
#[derive(Default)]
pub(crate) struct DemandIndex {
    pub(crate) keys: HashMap<(ShapeKey, Option<Duration>), SmallVec<[DemandKey; 1]>>,
    /// How many demands the session had when the idle ones were last removed.
    pub(crate) kept_last: usize,
}

/// How far one ask has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AskState {
    /// It is in this demand's queue.
    Waiting(DemandKey),
    Granted(GrantKey),
}

impl DemandIndex {
    pub(crate) fn add(&mut self, key: DemandKey, demand: &Demand) {
        self.keys.entry((demand.asked_shape(), demand.class.time_limit)).or_default().push(key);
    }
}

impl Session {
    /// Its grants, in no fixed order. Sort them before any decision depends on that.
    pub(crate) fn grants(&self) -> impl Iterator<Item = GrantKey> {
        self.asks.values().filter_map(|state| match *state {
            AskState::Granted(grant) => Some(grant),
            AskState::Waiting(_) => None,
        })
    }

    /// The id for a batch job's next grant.
    #[inline]
    pub(crate) fn take_ask_id(&mut self) -> u64 {
        let id = self.next_ask;
        self.next_ask += 1;
        id
    }
}
