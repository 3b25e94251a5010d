//! What is sent to a job by its id.

use std::sync::Arc;

use rota_model::job::Command;
use rota_model::step::StepSpec;
use rota_model::view::State;
use rota_model::{JobId, Name, ProcessId, TaskIndex};
use rota_protocol::agent::{Exit, Held};
use rota_protocol::calls::Action;
use rota_protocol::handshake::Caller;
use rota_protocol::step::{MpiAnswer, MpiMessage, RankProgram, StepPlan, StepProgress};
use rota_protocol::{Document, Failure, failure};
use uuid::Uuid;

use super::amendment::Amendment;
use super::listing::Listing;
use super::news::ParentNews;
use crate::recovery::Losses;
use crate::reply::{Answer, Outcome, Reply};

/// A message for one job, from a caller, a node or the registry.
pub enum Message {
    Request(Request),
    ParentEnded(JobId, State),
    /// Its `--list-at-start`, or why that could not be read.
    Listed(Result<Box<Listing>, String>),
    ParentNews(Box<ParentNews>),
    /// One of its processes is gone, with all that it started.
    Exited(ProcessId, Box<Exit>),
    /// The launch of one of its processes hangs and waits for this, or with `None`, has gone on.
    Waiting(ProcessId, Option<String>),
    /// Every node has reported or is lost, so what has not been found is not running.
    Recovered(Arc<Losses>),
}

/// A message that needs an answer.
pub enum Request {
    /// What the job's owner does to it, or to one task. It is answered once that is stored.
    Control { task: Option<TaskIndex>, action: Action, reply: Outcome<()> },
    /// `rota update`. It is answered once that is stored.
    Amend(Box<Amendment>, Outcome<()>),
    /// From a router: end so many units that wait. It is answered once that is stored.
    GiveBack(u64, Outcome<()>),
    /// About a running task. The answer is `None` if it is not running, or has no such step or rank.
    Step(TaskIndex, StepRequest),
    /// A node holds a process that the manager does not know. The answer is whether the job adopts it.
    Adopt { node: Name, held: Box<Held>, reply: Reply<bool> },
}

/// What can be asked about the allocation of a running task.
pub enum StepRequest {
    /// For the number of the attempt, and the node of each rank.
    Describe(Reply<Option<(u32, Vec<Name>)>>),
    /// Starts a lone command on one rank's grant, unless one of that number has been started.
    Start {
        rank: u32,
        step: u32,
        command: Document<Command>,
        reply: Reply<Option<()>>,
    },
    /// It is answered when that command has ended.
    Wait {
        step: u32,
        reply: Reply<Option<Exit>>,
    },
    /// It is answered when the step has room, or never can.
    Begin {
        key: Uuid,
        spec: Box<StepSpec>,
        reply: Reply<Option<Result<StepPlan, Failure>>>,
    },
    /// Each rank's command must be among these.
    StartRanks {
        key: Uuid,
        commands: Vec<Document<Command>>,
        ranks: Vec<RankProgram>,
        reply: Reply<Option<()>>,
    },
    Watch {
        key: Uuid,
        until_first_exit: bool,
        reply: Reply<Option<StepProgress>>,
    },
    /// With no signal, it stops the step.
    Control {
        step: u32,
        signal: Option<i32>,
        reply: Reply<Option<()>>,
    },
    /// From the MPI server of a node. With no step, it is about the gang's own ranks.
    Meet {
        step: Option<u32>,
        node: Name,
        message: MpiMessage,
        reply: Reply<Option<MpiAnswer>>,
    },
    /// For the job's owner, if this attempt runs on this node. `ended` is answered when it is over.
    Connect {
        attempt: u32,
        node: Name,
        ended: Reply<()>,
        reply: Reply<Option<Caller>>,
    },
    /// About any task. It is answered once all that has happened to their steps is stored.
    Stored(Reply<()>),
}

impl Request {
    /// The answer of a job that has ended.
    pub fn answer_ended(self, job: JobId) -> Answer {
        match self {
            // A cancel may be repeated, or lose a race with the job's own end.
            Self::Control { action: Action::Cancel, reply, .. } | Self::GiveBack(_, reply) => {
                reply.with(Ok(()))
            }
            Self::Control { reply, .. } | Self::Amend(_, reply) => {
                reply.with(Err(failure!(Refused, "job {job} has already ended")))
            }
            Self::Step(_, request) => request.answer_not_running(),
            Self::Adopt { reply, .. } => reply.with(false),
        }
    }
}

impl StepRequest {
    pub fn answer_not_running(self) -> Answer {
        match self {
            Self::Describe(reply) => reply.with(None),
            Self::Start { reply, .. } => reply.with(None),
            Self::Wait { reply, .. } => reply.with(None),
            Self::Begin { reply, .. } => reply.with(None),
            Self::StartRanks { reply, .. } | Self::Control { reply, .. } => reply.with(None),
            Self::Watch { reply, .. } => reply.with(None),
            Self::Meet { reply, .. } => reply.with(None),
            Self::Connect { ended, reply, .. } => reply.with(None).and(ended.with(())),
            Self::Stored(reply) => reply.with(()),
        }
    }
}
