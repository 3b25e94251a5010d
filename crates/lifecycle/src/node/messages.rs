//! The inputs and effects of a node's machine.

use rota_model::view::NodeView;
use rota_model::{Epoch, JobId, ProcessId};
use rota_protocol::Document;
use rota_protocol::agent::{self, BlobId, Exit, FromAgent, Held, Launch, Query, Report, Settings};
use rota_protocol::agent::{StopCause, ToAgent};
use rota_protocol::calls::NodeChange;

use super::evidence::Reporter;
use crate::broker::NodeUpdate;
use crate::drain_limit::Service;
use crate::records::Write;
use crate::reply::{Answer, Link, Outcome};

/// From a job to a node, about the job's processes there.
#[derive(Debug)]
pub enum ProcessOrder {
    /// The job hears of the process's exit exactly once, whatever becomes of the node.
    Launch(Box<Launch>),
    Stop(ProcessId, StopCause),
    Signal(ProcessId, i32),
    Retime(agent::Retime),
    /// Their exits are stored, and the keeper need not hold them any longer.
    Forget(Vec<ProcessId>),
}

/// Something that has happened to a node.
pub enum Input {
    /// An agent has connected, and has reported what it offers and what its keeper holds.
    Join {
        report: Box<Report>,
        link: Link<ToAgent>,
        reply: Outcome<()>,
    },
    /// From the agent, on the link with this id.
    Agent(u64, FromAgent),
    /// The link with this id has closed.
    Disconnected(u64),
    Order(ProcessOrder),
    /// A question for the agent.
    Query(Query, Outcome<agent::Answer>),
    /// What an admin does to the node. It is answered once that is stored.
    Change(NodeChange, Outcome<()>),
    /// A framework holds the node to be faulty, for this cause.
    ReportFault(Reporter, String, Outcome<()>),
    /// Answers [`Effect::RequestDrain`].
    DrainAllowed(bool),
    /// Its provider gives it back, for this reason. It leaves once it runs nothing.
    Dismiss(&'static str),
    /// The configuration has changed, and these are the agent's settings now.
    Reconfigured(Document<Settings>),
    /// Answers [`Effect::Commit`]. Commits complete in order.
    Committed,
    /// Answers [`Effect::OfferForAdoption`] with the processes that were adopted, and their jobs.
    Adopted(Vec<(ProcessId, JobId)>),
}

/// Something that a node's driver must do.
pub enum Effect {
    Agent(Link<ToAgent>, ToAgent),
    Scheduler(NodeUpdate),
    /// Tell the job of its process's exit.
    Exited(JobId, ProcessId, Box<Exit>),
    /// Tell the job what the launch of its process waits for, or that it waits no longer.
    Waiting(JobId, ProcessId, Option<String>),
    /// Offer each process to its job, and give [`Input::Adopted`] when all have answered.
    OfferForAdoption(Vec<Held>),
    /// Store this, trying until that succeeds, and then give [`Input::Committed`].
    Commit(Box<Write>),
    /// Send the agent this chunk of a snapshot, or word that there is none.
    SendChunk {
        link: Link<ToAgent>,
        snapshot: Option<BlobId>,
        number: u32,
    },
    Publish(Box<NodeView>),
    /// How the node now counts towards the limit on automatic drains.
    Service(Service),
    /// Ask that limit whether the node may be drained, and give [`Input::DrainAllowed`].
    RequestDrain,
    /// Recovery need not wait for this node. It last lost work in this epoch.
    AccountedFor(Epoch),
    /// Store a stream of output that must outlive the node.
    KeepOutput(agent::KeptOutput),
    /// The node has left or an admin has removed it, and the machine has nothing more to do. The
    /// credential of a transient node goes with it.
    Removed {
        was_transient: bool,
    },
    /// For the manager's log.
    Log {
        is_warning: bool,
        message: String,
    },
    Answer(Answer),
}
