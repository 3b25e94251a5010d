//! The limit on how much of the cluster is drained without an admin's word.
//!
//! A fault that shows on most nodes at once is seldom theirs: it is a full file server, or a slip in
//! a health check. Draining them all would stop every job, including those that it does not touch.

use foldhash::HashMap;
use rota_model::Name;
use rota_model::config::Config;

/// How a node counts towards the limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Service {
    /// It is lost or banned, or an admin has drained it.
    #[default]
    Out,
    Up,
    DrainedAutomatically,
}

/// Counts the nodes that are up and those that were drained automatically.
#[derive(Default)]
pub struct DrainLimit {
    /// Those that are out of service are left out.
    nodes: HashMap<Name, Service>,
    drained: u64,
}

impl DrainLimit {
    pub fn set(&mut self, node: Name, service: Service) {
        let earlier = match service {
            Service::Out => self.nodes.remove(&node),
            Service::Up | Service::DrainedAutomatically => self.nodes.insert(node, service),
        };
        self.drained += u64::from(service == Service::DrainedAutomatically);
        self.drained -= u64::from(earlier == Some(Service::DrainedAutomatically));
    }

    /// Says whether one more node may be drained, and if so counts it as drained.
    pub fn allow(&mut self, node: Name, config: &Config) -> bool {
        let is_allowed = self.drained < config.nodes.most_auto_drained(self.nodes.len() as u64);
        if is_allowed {
            self.set(node, Service::DrainedAutomatically);
        }
        is_allowed
    }
}
