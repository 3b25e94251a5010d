//! What each session asks for.

use rota_model::ask::{AskId, Shape};
use rota_model::config::{Config, Order, PoolConfig};
use rota_model::{Amount, Name, Resources};

use crate::nodes;

/// Each of Corona's sessions has 40,000 maps and 397 reduces.
const CORONA_ASKS: u32 = 40_397;
const CORONA_REDUCES: u64 = 397;
const PREFERRED_NODES: u32 = 3;
/// `--shapes` goes through this many sizes of CPU, and then takes the next size of memory.
const CPU_SIZES: u64 = 40;
/// Their product is 1, modulo 2 to the 64th.
const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;
const UNSCRAMBLE: u64 = 0xf1de_83e1_9937_733d;

/// The size of the cluster, and the asks that are made of it. A session's maps come first.
#[derive(clap::Args, Clone, Copy)]
pub(super) struct Workload {
    /// How many simulated nodes the cluster has
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = clap::value_parser!(u32).range(6..=1_000_000))]
    pub(super) nodes: u32,
    /// How many frameworks ask at once
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub(super) sessions: u32,
    /// Asks in each session, of which 397 in 40,397 are reduces
    #[arg(long, value_name = "N", default_value_t = CORONA_ASKS, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub(super) asks: u32,
    /// Start all the sessions at once
    #[arg(long)]
    pub(super) no_sleep: bool,
    /// Ask for this many different sizes of CPU and memory, and not for slots
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(super) shapes: Option<u32>,
    /// Spread the sessions over this many pools
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub(super) pools: u32,
    /// Give the asks ids that look random. The client crate cannot, so this is not for --wire
    #[arg(long, conflicts_with = "wire")]
    random_ids: bool,
}

impl Workload {
    /// Every pool serves its sessions in the order of their arrival.
    pub(super) fn config(self) -> Config {
        let fifo = PoolConfig { order: Some(Order::Fifo), ..PoolConfig::default() };
        let pools = (0..self.pools).map(|pool| (self.pool_of(pool), fifo.clone())).collect();
        Config { pools, ..Config::default() }
    }

    pub(super) fn pool_of(self, session: u32) -> Name {
        format!("pool{}", session % self.pools).into()
    }

    /// The id under which an ask is sent. Everywhere else in the benchmark, it goes by its number.
    pub(super) fn id_of(self, number: u64) -> AskId {
        if self.random_ids { number.wrapping_mul(SCRAMBLE) } else { number }
    }

    pub(super) fn number_of(self, id: AskId) -> u64 {
        if self.random_ids { id.wrapping_mul(UNSCRAMBLE) } else { id }
    }

    fn is_map(self, ask: AskId) -> bool {
        let asks = u64::from(self.asks);
        let reduces = asks * CORONA_REDUCES / u64::from(CORONA_ASKS);
        ask < asks - reduces
    }

    /// A map slot and a reduce slot, or else the sizes of `--shapes`.
    pub(super) fn shapes(self) -> Vec<Shape> {
        let shape = |resources| Shape { resources, ..Shape::default() };
        match self.shapes {
            None => nodes::SLOT_TYPES.map(one_slot).map(shape).to_vec(),
            Some(count) => (0..count.into()).map(numbered_size).map(shape).collect(),
        }
    }

    /// An index into [`Workload::shapes`].
    pub(super) fn shape_of(self, ask: AskId) -> u32 {
        match self.shapes {
            Some(count) => ask as u32 % count,
            None if self.is_map(ask) => 0,
            None => 1,
        }
    }

    /// Map k prefers nodes k, k+1 and k+2. A reduce prefers none.
    pub(super) fn preferred(self, ask: AskId) -> impl Iterator<Item = u32> {
        let count = if self.is_map(ask) { PREFERRED_NODES } else { 0 };
        let first = ask as u32;
        (first..first + count).map(move |node| node % self.nodes)
    }

    /// The name of each node that some ask prefers, by the node's number.
    pub(super) fn places(self) -> Vec<Name> {
        let count = self.nodes.min(self.asks + PREFERRED_NODES - 1);
        (0..count).map(nodes::name).collect()
    }
}

fn one_slot(slot_type: &str) -> Resources {
    Resources { named: [(slot_type.into(), 1)].into(), ..Resources::default() }
}

fn numbered_size(number: u64) -> Resources {
    let cpu_milli = 250 + number % CPU_SIZES * 50;
    let memory_mib = 32 + number / CPU_SIZES * 10;
    Amount { cpu_milli, memory_mib, gpu_milli: 0 }.into()
}
