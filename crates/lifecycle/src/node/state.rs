//! All that a node's machine holds, and how it shows that to others.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rota_model::config::Config;
use rota_model::view::{NodeState, NodeView};
use rota_model::{JobId, Moment, Name, ProcessId};
use rota_protocol::agent::{self, Held, Launch, Order, ScriptResult, StopCause, ToAgent};
use rota_protocol::{Document, Failure, failure};

use super::evidence::Faults;
use super::messages::{Effect, Input};
use crate::broker::NodeUpdate;
use crate::machine::World;
use crate::records::{NodeRecord, Write};
use crate::reply::{Link, Outcome};
use crate::trust;

/// Heartbeats, and checks for them, in one `node_timeout`.
pub(super) const BEATS_PER_TIMEOUT: u32 = 10;
const LONGEST_BEAT_PERIOD: Duration = Duration::from_secs(60 * 60);

/// How often an agent must be heard from.
pub fn heartbeat_period(config: &Config) -> Duration {
    (config.node_timeout.0 / BEATS_PER_TIMEOUT).min(LONGEST_BEAT_PERIOD)
}

/// The state machine of one node. See [`crate::Machine`] for how to drive it.
pub struct Node {
    pub(super) record: NodeRecord,
    pub(super) phase: Phase,
    pub(super) link: Option<Link<ToAgent>>,
    /// Inputs that wait for the present phase to end, or for the agent to come back.
    pub(super) deferred: VecDeque<Input>,
    /// What follows each commit that is under way, oldest first.
    pub(super) commits: VecDeque<AfterCommit>,
    /// The processes that jobs have here, until they say to forget them.
    pub(super) processes: BTreeMap<ProcessId, Process>,
    /// What the keeper runs that no job wants. The node takes no work until they are gone.
    pub(super) stale: BTreeSet<ProcessId>,
    /// The questions that the agent has not answered, by number.
    pub(super) queries: BTreeMap<u64, Outcome<agent::Answer>>,
    pub(super) queries_sent: u64,
    /// Set as the manager starts, when the agent is about to come back. Questions for it wait
    /// until it has, or until this moment.
    pub(super) expected_by: Option<Moment>,
    /// Silence is counted in checks and not in time, so that a paused manager loses no node.
    pub(super) silent_checks: u32,
    pub(super) next_check: Moment,
    pub(super) faults: Faults,
    /// Why it is leaving, if it is transient and takes no more work.
    pub(super) leaving: Option<String>,
    /// What the scheduler was last told of whether the node takes work.
    pub(super) is_open: bool,
    /// Whether the scheduler has been told that reservations may count on it.
    pub(super) is_in_service: bool,
}

/// The change, if any, that a node is in the middle of.
pub(super) enum Phase {
    Steady,
    /// An agent has reported. The node waits for its record to be stored, and for jobs to adopt
    /// the processes that the agent holds.
    Joining(Box<Joining>),
    /// It is lost or banned. That must be stored before its work runs elsewhere.
    StoringLoss {
        reply: Option<Outcome<()>>,
    },
    /// It is banned, and its agent is connected. It waits for its processes to be killed.
    Evicting {
        until: Moment,
        reply: Option<Outcome<()>>,
    },
    /// Its record is being deleted, because it has left or an admin has asked.
    Removing(Option<Outcome<()>>),
    Removed,
}

/// A join that is under way.
pub(super) struct Joining {
    pub(super) link: Link<ToAgent>,
    pub(super) held: Vec<Held>,
    /// The keeper is not the one that was given the node's processes.
    pub(super) is_new_keeper: bool,
    pub(super) is_stored: bool,
    /// Unset until the jobs have answered.
    pub(super) adopted: Option<Vec<(ProcessId, JobId)>>,
    pub(super) health: Option<ScriptResult>,
    pub(super) reply: Outcome<()>,
}

/// What a commit is for.
pub(super) enum AfterCommit {
    /// The present phase waits for it.
    ContinuePhase,
    Answer(Outcome<()>),
    Nothing,
}

/// A job's process on this node.
pub(super) struct Process {
    pub(super) job: JobId,
    pub(super) state: ProcessState,
    /// Its latest time limit, if that is not its launch's. It is sent again with the other orders.
    pub(super) retime: Option<Box<agent::Retime>>,
}

/// How far a process has come, as the manager knows it.
pub(super) enum ProcessState {
    /// Its orders are kept, to be sent again if the agent turns out never to have got them.
    /// An adopted process has no launch.
    Running { launch: Option<Document<Launch>>, stop: Option<StopCause> },
    /// Its job has its exit, and has not stored that yet.
    Exited,
}

impl Node {
    pub fn new(record: NodeRecord) -> Self {
        Self {
            record,
            phase: Phase::Steady,
            link: None,
            deferred: VecDeque::new(),
            commits: VecDeque::new(),
            processes: BTreeMap::new(),
            stale: BTreeSet::new(),
            queries: BTreeMap::new(),
            queries_sent: 0,
            expected_by: None,
            silent_checks: 0,
            next_check: Moment::NEVER,
            faults: Faults::default(),
            leaving: None,
            is_open: false,
            is_in_service: false,
        }
    }

    pub fn name(&self) -> &Name {
        &self.record.spec.name
    }

    /// The failure for a request that names a node which the manager does not have.
    pub fn no_such_node(name: &Name) -> Failure {
        failure!(NotFound, "there is no node {name:?}; see `rota nodes`")
    }

    /// Sends to the agent, if it is connected. One that is not is brought up to date as it joins.
    pub(super) fn send(&self, message: ToAgent, effects: &mut Vec<Effect>) {
        if let Some(link) = &self.link {
            effects.push(Effect::Agent(link.clone(), message));
        }
    }

    pub(super) fn send_order(&self, order: Order, effects: &mut Vec<Effect>) {
        self.send(ToAgent::Order(order), effects);
    }

    pub(super) fn disconnect(&mut self, effects: &mut Vec<Effect>) {
        self.link = None;
        for reply in std::mem::take(&mut self.queries).into_values() {
            effects.push(Effect::Answer(reply.with(Err(self.not_connected()))));
        }
    }

    pub(super) fn not_connected(&self) -> Failure {
        failure!(Unavailable, "node {} is not connected", self.name())
    }

    pub(super) fn store_record(&mut self, then: AfterCommit, effects: &mut Vec<Effect>) {
        self.commits.push_back(then);
        let write = Write::Node(Box::new(self.record.clone()));
        effects.push(Effect::Commit(Box::new(write)));
    }

    pub(super) fn describe_to_scheduler(&self, effects: &mut Vec<Effect>) {
        let mut spec = Box::new(self.record.spec.clone());
        trust::label_node(&mut spec, self.record.runs);
        let slot_limits = self.record.slot_limits.clone();
        effects.push(Effect::Scheduler(NodeUpdate::Describe(spec, slot_limits)));
    }

    /// Shows how the node stands, and tells the scheduler if it has begun or ceased to take work.
    pub(super) fn publish(&mut self, world: &World, effects: &mut Vec<Effect>) {
        let (state, reason) = self.standing(world.config);
        let is_in_service = state == NodeState::Up;
        if is_in_service != self.is_in_service {
            self.is_in_service = is_in_service;
            effects.push(Effect::Scheduler(NodeUpdate::InService(is_in_service)));
        }
        self.report_service(is_in_service, effects);
        let takes_work = reason.is_none();
        if takes_work != self.is_open {
            self.is_open = takes_work;
            effects.push(Effect::Scheduler(NodeUpdate::Open(takes_work)));
        }
        let spec = &self.record.spec;
        effects.push(Effect::Publish(Box::new(NodeView {
            name: spec.name.clone(),
            state,
            reason,
            healthy: self.faults.is_healthy,
            warning: self.faults.warning(),
            rack: spec.rack(),
            leaves_at: self.record.stay.and_then(|stay| stay.ends_at),
            version: self.record.version.clone(),
            labels: spec.own_labels(),
            offers: spec.offers(),
            total: spec.resources.amount.into(),
            ..NodeView::default()
        })));
    }

    /// Its state, and why it takes no work if it takes none.
    fn standing(&self, config: &Config) -> (NodeState, Option<String>) {
        let (state, reason) = if let Some(reason) = &self.record.banned {
            (NodeState::Banned, reason.as_str())
        } else if self.record.lost {
            (NodeState::Lost, "its agent fell silent")
        } else if let Some(reason) = &self.leaving {
            return (NodeState::Draining, Some(format!("it is leaving: {reason}")));
        } else if let Some(reason) = &self.record.drained {
            (NodeState::Draining, reason.as_str())
        } else if !config.nodes.admits(self.name()) {
            (NodeState::Draining, "it is not allowed by [nodes] in the configuration")
        } else if self.link.is_none() {
            (NodeState::Up, "its agent is not connected")
        } else if let Some(reason) = self.faults.undecided() {
            (NodeState::Up, reason)
        } else if !self.stale.is_empty() {
            (NodeState::Up, "it is ending stale tasks")
        } else {
            return (NodeState::Up, None);
        };
        (state, Some(reason.to_owned()))
    }
}
