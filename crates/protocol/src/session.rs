//! Between a framework and its SessionActor, on a connection of their own.

use std::time::Duration;

use rota_model::ask::{Ask, AskId, Locality, RevokeReason, Shape};
use rota_model::job::{Command, Priority};
use rota_model::{JobId, Name, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::agent::Exit;
use crate::{Document, Failure};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromFramework {
    /// Comes first on every connection.
    Attach(Document<Attach>),
    Ask {
        shapes: Document<Vec<Shape>>,
        places: Vec<Name>,
        asks: Vec<Ask>,
    },
    Release(Vec<AskId>),
    /// `step` counts the commands on this grant, so that one sent twice runs once.
    Launch {
        ask: AskId,
        step: u32,
        command: Document<Command>,
    },
    Beat,
    End {
        succeeded: bool,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attach {
    /// Made up by the client, so that a start whose reply was lost makes one session.
    pub handle: Uuid,
    /// Unset when it comes back to a session that has begun.
    pub start: Option<Start>,
    /// The grants that it believes it holds. All else that it asked for is dropped.
    pub holding: Vec<AskId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    pub name: String,
    pub pool: Option<Name>,
    pub priority: Priority,
    pub deadline: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToFramework {
    /// `kept` is what is left of `holding`.
    Attached {
        job: JobId,
        timeout: Duration,
        kept: Vec<AskId>,
    },
    Granted(Vec<Granted>),
    Revoked(Vec<(AskId, RevokeReason)>),
    Exited {
        ask: AskId,
        step: u32,
        exit: Document<Exit>,
    },
    /// These asks were not taken. The session goes on.
    Rejected(Vec<AskId>, Failure),
    /// The session is over, or could not be attached. With no failure, it ended as asked.
    Closed(Option<Failure>),
    Beat,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Granted {
    pub ask: AskId,
    pub node: Name,
    pub locality: Locality,
}
