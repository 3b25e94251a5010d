//! The nodes that providers could start, as the configuration describes them.

use std::time::Duration;

use rota_model::Name;
use rota_model::config::Config;
use rota_model::node::NodeSpec;

use crate::labels::{Labels, has_labels};
use crate::room::{Need, Room};
use crate::state::nodes::Nodes;

/// What each new node of one provider would be like.
#[derive(Clone, Debug)]
pub struct Offer {
    pub provider: Name,
    pub spec: NodeSpec,
    pub total: Room,
    /// The longest time limit that it would take.
    pub longest_task: Option<Duration>,
    pub max_nodes: u32,
}

impl Offer {
    /// One for each provider, in the order of their names.
    pub(crate) fn all(config: &Config, nodes: &mut Nodes) -> Vec<Self> {
        let mut offers = Vec::new();
        for (name, provider) in &config.providers {
            let spec = provider.node_spec();
            offers.push(Self {
                provider: name.clone(),
                total: nodes.room_offered(&spec, &Default::default(), &config.slots),
                spec,
                longest_task: provider.longest_task(config.kill_grace.0),
                max_nodes: provider.max_nodes,
            });
        }
        offers
    }

    /// How many such grants one new node would hold at once, and have the time for.
    pub fn copies(&self, need: &Need, labels: &Labels, stay: Option<Duration>) -> u64 {
        let has_time = stay.zip(self.longest_task).is_none_or(|(stay, longest)| stay <= longest);
        if has_time && has_labels(&self.spec, labels) { self.total.copies(need) } else { 0 }
    }
}
