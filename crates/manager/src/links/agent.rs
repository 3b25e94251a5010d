//! An agent's connection.

use actix::Recipient;
use rota_lifecycle::node::Input;
use rota_model::Name;
use rota_protocol::Failure;
use rota_protocol::agent::{FromAgent, Report, ToAgent};
use tokio::sync::mpsc::UnboundedReceiver;

use super::outbox;
use crate::messages::{ToFleet, ToNode};
use crate::request::request;

/// Carries what an agent says to its NodeActor. Dropping it says that the connection has ended.
pub struct AgentLink {
    node: Recipient<ToNode>,
    id: u64,
}

impl AgentLink {
    /// Joins as the node `name`, and gives the receiver of all that the agent must be sent.
    pub(crate) async fn join(
        fleet: &Recipient<ToFleet>,
        name: Name,
        report: Report,
    ) -> Result<(Self, UnboundedReceiver<ToAgent>), Failure> {
        let node = request(fleet, |reply| ToFleet::Enrol(name, reply)).await??;
        let (link, orders) = outbox::open();
        let joined = Self { node, id: link.id() };
        let report = Box::new(report);
        request(&joined.node, |reply| ToNode(Input::Join { report, link, reply })).await??;
        Ok((joined, orders))
    }

    pub fn deliver(&self, message: FromAgent) {
        self.node.do_send(ToNode(Input::Agent(self.id, message)));
    }

    /// The same, but waits until the NodeActor has taken it, so that a fast peer fills no mailbox.
    pub(crate) async fn deliver_and_wait(&self, message: FromAgent) {
        // It fails only if the actor is gone, and then the link closes too.
        _ = self.node.send(ToNode(Input::Agent(self.id, message))).await;
    }
}

impl Drop for AgentLink {
    fn drop(&mut self) {
        self.node.do_send(ToNode(Input::Disconnected(self.id)));
    }
}
