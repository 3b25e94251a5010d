//! For the actors that own the nodes, the scheduler and the settings.

use std::collections::HashMap;

use actix::Recipient;
use rota_lifecycle::broker::{NodeUpdate, SessionUpdate};
use rota_lifecycle::drain_limit::Service;
use rota_lifecycle::node;
use rota_model::job::JobSpec;
use rota_model::usage::Reading;
use rota_model::view::{Explanation, JobKind, PoolView, Reason, ResourcesView};
use rota_model::{Epoch, JobId, Name, Timestamp};
use rota_plan::{Proposal, Update};
use rota_protocol::calls::{Room, WorkClass};
use rota_protocol::handshake::Caller;
use rota_scheduler::Census;
use rota_scheduler::calendar::{Survey, SurveyRequest};

use crate::actor_messages;
use crate::request::{Outcome, Reply};

/// What the SchedulerActor can be told or asked.
pub(crate) enum ToScheduler {
    Session(JobId, SessionUpdate),
    Node(Name, NodeUpdate),
    /// The configuration or the mode has changed.
    Reconfigured,
    /// Gives a job its pool and that pool's defaults, or refuses it.
    Admit(Caller, JobKind, Box<JobSpec>, Outcome<JobSpec>),
    JobsWithGrants(Reply<Vec<JobId>>),
    /// Stores what has been learned of users at once, and answers whether or not that worked.
    SaveLearned(Reply<()>),
    /// For what frameworks have held since this was last asked.
    ReadMeters(Reply<Vec<Reading>>),

    /// From the planner.
    Survey(SurveyRequest, Reply<Survey>),
    /// Answers whether the room that the planner chose is still there.
    Propose(Proposal, Reply<bool>),
    Plan(Update),

    /// From a router.
    Room(Box<WorkClass>, Reply<Room>),
    /// From the ProviderActor, for all the waiting work or for one job's.
    Census(Option<JobId>, Reply<Census>),

    /// From the ForecastActor, which keeps the answers for all readers.
    Standings(Vec<JobId>, Reply<Vec<Standing>>),
    Estimates(Reply<HashMap<JobId, Timestamp>>),
    Explain(JobId, Reply<Option<Explanation>>),
    /// For what each node offers, and how much of that is granted.
    NodeUsage(Vec<Name>, Reply<Vec<(ResourcesView, ResourcesView)>>),
    Pools(Reply<Vec<PoolView>>),
}

/// How one job stands with the scheduler.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    pub(crate) waiting_asks: u64,
    pub(crate) grants: u64,
    /// Why it waits, if it has no grant.
    pub(crate) reason: Option<Reason>,
}

/// What the FleetActor can be told or asked.
pub(crate) enum ToFleet {
    /// For the node of this name. If there is none, the fleet answers in its place.
    Forward(Name, node::Input),
    /// For the actor of a node that wants to join. It is started if the node is new.
    Enrol(Name, Outcome<Recipient<ToNode>>),
    /// Recovery need not wait for this node, which last lost work in this epoch.
    AccountedFor(Name, Epoch),
    /// How this node counts towards the limit on automatic drains.
    Service(Name, Service),
    /// Asks that limit whether this node may be drained. Its actor is sent the answer.
    RequestDrain(Name),
    Removed(Name),
    /// The settings for agents have changed.
    Reconfigured,
}

/// An input for a NodeActor's machine.
pub(crate) struct ToNode(pub(crate) node::Input);

/// What the ControlActor can be told or asked.
pub(crate) enum ToControl {
    SetSafeMode(bool, Outcome<()>),
    ReloadConfig(Outcome<()>),
    /// Where this manager and its standbys are.
    SetAddresses(Vec<String>),
    /// Every node has reported or is lost.
    Recovered,
    /// Stops the manager. It is refused while jobs hold grants, unless `kill` cancels them first.
    Shutdown {
        kill: bool,
        reply: Outcome<()>,
    },
}

actor_messages!(ToScheduler, ToFleet, ToNode, ToControl);
