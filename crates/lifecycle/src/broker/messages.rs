//! What sessions and nodes tell the scheduler, and what it tells sessions.

use std::collections::HashSet;

use rota_model::ask::{AskBatch, AskId, Locality, RevokeReason, Shape};
use rota_model::config::Slots;
use rota_model::job::JobSpec;
use rota_model::node::NodeSpec;
use rota_model::usage::Sums;
use rota_model::view::JobKind;
use rota_model::{GrantId, Moment, Name};
use rota_protocol::Failure;
use rota_protocol::handshake::Caller;
use rota_scheduler::{GpuSet, Lifespan, Request, Retiming, SessionSpec};

/// A grant, as its session sees it.
#[derive(Clone, Debug)]
pub struct Placement {
    pub ask: AskId,
    pub grant: GrantId,
    pub node: Name,
    pub gpus: GpuSet,
    pub locality: Locality,
}

/// From a session to the scheduler. Those of one session take effect in order.
#[derive(Debug)]
pub enum SessionUpdate {
    Open(JobKind, Box<SessionSpec>),
    /// A batch job wants grants for this many more units. They are not to be on the nodes in
    /// `avoid`, unless no other node that takes work could hold one.
    Want {
        request: Box<Request>,
        units: u64,
        avoid: Vec<Name>,
    },
    /// A framework's asks.
    Ask(AskBatch),
    /// Drops all that it waits for. [`Notice::Withdrawn`] follows any grants that were on their way.
    Withdraw,
    /// It was held, or waited for its parents, until now. Its wait for resources starts here.
    Unblocked,
    /// Its priority, its `max_running` or its pool has changed. With a new pool, its grants are void.
    Amend(Box<SessionSpec>),
    /// Gives all of a batch job's grants a new time limit. [`Notice::Retimed`] answers.
    Retime(Retiming),
    Release(Vec<AskId>),
    Adopt(Box<Adopted>),
    /// Drops all that it waits for, and all grants but these. [`Notice::Retained`] answers.
    Retain(HashSet<AskId>),
    /// Looks up a grant. [`Notice::Located`] answers, with the same number.
    Locate {
        ask: AskId,
        lookup: u64,
    },
    /// Checks that the job could be admitted with the memory in this spec. If not,
    /// [`Notice::MemoryRefused`] answers.
    CheckMemory(Caller, Box<JobSpec>),
    /// What a command on one of a framework's grants has used.
    Used(Sums),
    Close,
}

/// A grant from before a restart, on which a node has reported a process.
#[derive(Debug)]
pub struct Adopted {
    pub request: Request,
    pub placement: Placement,
    pub since: Moment,
}

/// From the scheduler to a session, in the order in which things happened.
#[derive(Debug)]
pub enum Notice {
    /// The grants of a gang are neighbours, in the order of their ranks.
    Granted(Vec<Placement>),
    Revoked(Vec<(AskId, RevokeReason)>),
    Withdrawn,
    /// To a batch job: no task of it can have this much memory.
    MemoryRefused {
        memory_mib: u64,
        cause: String,
    },
    /// To a batch job: whether its grants have their new time limit.
    Retimed(Result<(), Failure>),
    /// To a framework: these asks were not taken.
    Rejected(Vec<AskId>, Failure),
    /// To a framework: the grants that still stand.
    Retained(Vec<AskId>),
    /// To a framework: `grant` is unset if the ask is not granted, or has been revoked.
    Located {
        ask: AskId,
        lookup: u64,
        grant: Option<Box<Located>>,
    },
    /// To a framework: this grant has been held for its whole time limit.
    Expired(AskId),
}

/// All that is needed to launch on a grant.
#[derive(Debug)]
pub struct Located {
    pub placement: Placement,
    pub shape: Shape,
    /// When its time limit runs out.
    pub ends: Option<Moment>,
}

/// From a node to the scheduler.
#[derive(Debug)]
pub enum NodeUpdate {
    /// What it offers, and an admin's limits on its slots.
    Describe(Box<NodeSpec>, Slots),
    /// Whether it takes new work.
    Open(bool),
    /// Whether reservations may count on it. They may while its agent is away for a moment.
    InService(bool),
    /// Its grants are void.
    Lost,
    /// How long it stays, if it is transient or was before.
    Lifespan(Lifespan),
    /// It is no longer part of the cluster. Any grants that it has are void.
    Forget,
}
