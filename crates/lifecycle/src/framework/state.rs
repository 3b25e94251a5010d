//! All that a framework's machine holds.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use rota_model::ask::AskId;
use rota_model::job::Command;
use rota_model::view::State;
use rota_model::{GrantId, Moment};
use rota_protocol::session::ToFramework;
use rota_protocol::{Document, Failure};

use crate::allocation::Allocation;
use crate::job::{Effect, Job};
use crate::reply::{Answer, Link};

/// The state machine of a framework's session. See [`crate::Machine`] for how to drive it.
pub struct Framework {
    pub(super) job: Job,
    pub(super) phase: Phase,
    pub(super) link: Option<Link<ToFramework>>,
    /// Links that wait for the scheduler to say which of their grants still stand.
    pub(super) attaching: VecDeque<Link<ToFramework>>,
    /// Grants whose first command waits for the scheduler to say where they are.
    pub(super) locating: HashMap<AskId, Locating>,
    pub(super) lookups: u64,
    pub(super) in_use: BTreeMap<AskId, UsedGrant>,
    /// The ask that each grant in use answers.
    pub(super) asks: HashMap<GrantId, AskId>,
    /// Silence is counted in checks and not in time, so that a paused manager loses no session.
    pub(super) silent_checks: u32,
    pub(super) next_check: Moment,
}

/// Where a session is in its life.
pub(super) enum Phase {
    Open,
    /// It waits for its processes to be gone.
    Stopping(End),
    /// Its end is on its way to the store.
    Storing(End),
    Ended,
}

/// How a session ends, and who hears of that once it is stored.
pub(super) struct End {
    pub(super) state: State,
    /// What the client is told, unless it asked for the end itself.
    pub(super) failure: Option<Failure>,
    pub(super) answers: Vec<Answer>,
}

/// Commands that wait for one lookup, each with its step's number.
pub(super) struct Locating {
    pub(super) lookup: u64,
    pub(super) commands: Vec<(u32, Document<Command>)>,
}

/// A grant that has run something. Its exits are held, here and by the keeper, until it is released.
pub(super) struct UsedGrant {
    pub(super) state: GrantState,
    pub(super) allocation: Allocation,
    /// When its time limit runs out.
    pub(super) ends: Option<Moment>,
}

/// Whether a grant that has run something may run more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GrantState {
    Held,
    /// Its time is up. The client hears of its last exits, and then that it is revoked.
    Expired,
    /// The client no longer has it. It is freed as soon as its processes are gone.
    Released,
}

impl Framework {
    pub fn new(mut job: Job) -> Self {
        job.progress.started_at = Some(job.record.submitted_at);
        Self {
            job,
            phase: Phase::Open,
            link: None,
            attaching: VecDeque::new(),
            locating: HashMap::default(),
            lookups: 0,
            in_use: BTreeMap::new(),
            asks: HashMap::default(),
            silent_checks: 0,
            next_check: Moment::NEVER,
        }
    }

    /// Sends to the client, if it is connected. One that is not learns how things stand as it attaches.
    pub(super) fn push(&self, message: ToFramework, effects: &mut Vec<Effect>) {
        if let Some(link) = &self.link {
            effects.push(Effect::Push(link.clone(), message));
        }
    }
}
