//! The inputs and effects of the provisioner.

use rota_model::Name;
use rota_model::config::ProviderConfig;
use rota_model::provider::OuterJob;
use rota_protocol::agent::Runs;
use rota_scheduler::Census;

use super::record::StartRecord;
use crate::reply::{Answer, Reply};

/// Something that has happened to the providers.
pub enum Input {
    /// Answers [`Effect::TakeCensus`].
    Census(Box<Census>),
    /// Answers [`Effect::Store`] for the start of this node.
    Stored(Name),
    /// Answers [`Operation::Start`] at this provider, with the outer job's id or the error.
    Started(Name, Result<Option<String>, String>),
    /// Answers [`Operation::List`] at this provider.
    Listed(Name, Result<Vec<OuterJob>, String>),
    /// Answers [`Operation::Stop`] at this provider.
    Stopped(Name, Result<(), String>),
    /// This node has left the cluster.
    Left(Name),
    /// The configuration has changed.
    Reconfigured,
    /// The manager is shutting down. It is answered once every node has been given back.
    Close(Reply<()>),
}

/// Something that the provisioner's driver must do.
pub enum Effect {
    TakeCensus,
    /// Store this, trying until that succeeds.
    Store(Box<StartRecord>),
    /// Delete the record of this node's start, and its ticket or credential.
    Forget(Name),
    /// A provider has one order under way at a time.
    Order(Box<Order>),
    /// Have this node leave once it runs nothing, for this reason.
    Dismiss(Name, &'static str),
    /// For the manager's log.
    Warn {
        provider: Name,
        message: String,
    },
    Answer(Answer),
}

/// A request to the outer system of one provider.
pub struct Order {
    pub provider: Name,
    pub config: ProviderConfig,
    pub operation: Operation,
}

/// What an outer system can be asked.
pub enum Operation {
    /// Ask for a node of this name, with a ticket that is good for that node alone.
    Start { node: Name, runs: Runs },
    /// Report on each of these nodes' outer jobs, and on any other of this cluster and provider.
    List { submitted: Vec<Name> },
    /// End this node's outer job, if it has one, and remove what that leaves behind.
    Stop { node: Name, outer_id: Option<String> },
}
