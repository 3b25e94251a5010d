//! The messages between a framework and its SessionActor, on a connection of their own.

use std::time::Duration;

use rota_model::ask::{Ask, AskId, Locality, RevokeReason, Shape};
use rota_model::job::{Command, Priority};
use rota_model::{JobId, Name, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::agent::Exit;
use crate::{Document, Failure};

/// What a framework sends to its session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromFramework {
    /// Starts or resumes a session. It comes first on every connection.
    Attach(Document<Attach>),
    /// The parts of an [`AskBatch`](rota_model::ask::AskBatch).
    Ask { shapes: Document<Vec<Shape>>, places: Vec<Name>, asks: Vec<Ask> },
    /// Frees these grants, and withdraws those of the asks that still wait.
    Release(Vec<AskId>),
    /// Runs a command on a grant. `step` counts its commands, so that one sent twice runs once.
    Launch { ask: AskId, step: u32, command: Document<Command> },
    /// A heartbeat.
    Beat,
    /// Frees everything, and ends the session.
    End { succeeded: bool },
}

/// A request to join a connection to a session, whether new or under way.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attach {
    /// Names the session. The client makes it up, so a start that is sent twice makes one session.
    pub handle: Uuid,
    /// Unset when it comes back to a session that has begun.
    pub start: Option<Start>,
    /// The grants that it believes it holds. All else that it asked for is dropped.
    pub holding: Vec<AskId>,
}

/// What a new session is to be.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    pub name: String,
    pub pool: Option<Name>,
    pub priority: Priority,
    pub deadline: Option<Timestamp>,
}

/// What a session sends to its framework.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToFramework {
    /// The answer to [`Attach`]. `kept` is what is left of its `holding`, and the session ends if
    /// the framework is silent for `timeout`.
    Attached {
        job: JobId,
        timeout: Duration,
        kept: Vec<AskId>,
    },
    Granted(Vec<Granted>),
    /// These grants are gone, with whatever ran on them.
    Revoked(Vec<(AskId, RevokeReason)>),
    /// A command has ended.
    Exited {
        ask: AskId,
        step: u32,
        exit: Document<Exit>,
    },
    /// These asks were not taken. The session goes on.
    Rejected(Vec<AskId>, Failure),
    /// The session is over, or could not be attached. With no failure, it ended as asked.
    Closed(Option<Failure>),
    /// A heartbeat.
    Beat,
}

/// The grant that answers one ask.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Granted {
    pub ask: AskId,
    pub node: Name,
    pub locality: Locality,
}
