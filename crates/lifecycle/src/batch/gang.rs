//! The environment variables by which the ranks of a gang find each other.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use rota_model::Name;

use crate::allocation::Allocation;
use crate::job::Rendezvous;

/// `ROTA_HOSTS` is left out past this size, since Linux refuses a variable of 128 KiB.
const HOSTS_BYTES: usize = 100 * 1024;

/// Gives each rank its variables, in the order of the ranks.
pub(super) struct GangVariables {
    shared: Vec<(String, String)>,
    /// The node of each rank.
    nodes: Vec<Name>,
    next_rank: usize,
    /// How many ranks each node has been given so far.
    ranks_on: HashMap<Name, u32>,
    /// How many ranks each node has in all.
    size_on: HashMap<Name, u32>,
    has_gpus: bool,
}

impl GangVariables {
    pub(super) fn new(allocation: &Allocation, rendezvous: Rendezvous) -> Self {
        let nodes: Vec<Name> =
            allocation.grants().map(|(_, placement)| placement.node.clone()).collect();
        let address = rendezvous.address.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST));
        let mut shared = vec![
            variable("ROTA_WORLD_SIZE", nodes.len()),
            variable("WORLD_SIZE", nodes.len()),
            variable("MASTER_ADDR", address),
            variable("MASTER_PORT", rendezvous.port),
        ];

        let mut hosts: Vec<&str> = nodes.iter().map(Name::as_str).collect();
        hosts.dedup();
        let hosts = hosts.join(",");
        if hosts.len() <= HOSTS_BYTES {
            let ranks: Vec<_> =
                nodes.chunk_by(Name::eq).map(|same| same.len().to_string()).collect();
            shared.push(variable("ROTA_HOSTS", hosts));
            shared.push(variable("ROTA_HOST_RANKS", ranks.join(",")));
        }
        let mut size_on = HashMap::new();
        for node in &nodes {
            *size_on.entry(node.clone()).or_default() += 1;
        }
        let has_gpus = allocation.resources.amount.gpu_milli > 0;
        Self { shared, nodes, next_rank: 0, ranks_on: HashMap::new(), size_on, has_gpus }
    }

    pub(super) fn for_next_rank(&mut self) -> Vec<(String, String)> {
        let rank = self.next_rank;
        let local_rank = self.ranks_on.entry(self.nodes[rank].clone()).or_default();
        // PyTorch takes `LOCAL_RANK` for a device's number, and each rank sees only its own devices.
        let (place, neighbours) =
            if self.has_gpus { (0, 1) } else { (*local_rank, self.size_on[&self.nodes[rank]]) };
        let mut variables = vec![
            variable("ROTA_RANK", rank),
            variable("RANK", rank),
            variable("ROTA_LOCAL_RANK", *local_rank),
            variable("LOCAL_RANK", place),
            variable("LOCAL_WORLD_SIZE", neighbours),
        ];
        variables.extend_from_slice(&self.shared);
        *local_rank += 1;
        self.next_rank += 1;
        variables
    }
}

fn variable(name: &str, value: impl ToString) -> (String, String) {
    (name.to_owned(), value.to_string())
}
