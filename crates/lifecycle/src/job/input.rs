//! The inputs of a batch job's machine and of a framework's.

use std::net::IpAddr;

use rota_model::GrantId;
use rota_model::ask::AskId;
use rota_protocol::session::{FromFramework, ToFramework};

use super::message::Message;
use super::payload::Payload;
use crate::broker::Notice;
use crate::reply::{Link, Outcome};

/// Something that has happened to a job.
pub enum Input {
    Message(Message),
    Scheduler(Notice),
    /// Answers `Effect::Commit`.
    Committed,
    /// Answers `Effect::ReadPayload`.
    PayloadRead(PayloadRead),
    /// Answers `Effect::FindPort`, with `None` if the node gave no port.
    PortFound(GrantId, Option<Rendezvous>),
    /// A framework has connected, and believes that it holds these grants.
    Attach {
        link: Link<ToFramework>,
        holding: Vec<AskId>,
        reply: Outcome<()>,
    },
    /// From a framework, on the link with this id.
    Client(u64, FromFramework),
}

/// The result of reading a job's payload from the store.
pub enum PayloadRead {
    Read(Box<Payload>),
    /// The store could not be read just now.
    Unavailable,
    /// The store no longer has it whole, for this cause.
    Lost(String),
}

/// Where the ranks of a gang meet: a port on the node of rank 0.
#[derive(Clone, Copy, Debug)]
pub struct Rendezvous {
    pub address: Option<IpAddr>,
    pub port: u16,
}
