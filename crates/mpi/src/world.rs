//! One node's part of a world, whatever protocol its ranks speak.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use rota_model::step::Layout;

use crate::peers::Peers;
use crate::variables::Address;

/// A rank that has gone without finalizing is reported after this. If it crashed, its own exit is
/// known by then, and says more.
const DEPARTURE_TIME: Duration = Duration::from_millis(250);

/// The ranks of one program, as the server of one node sees them.
pub(crate) struct World<P> {
    pub(crate) address: Address,
    pub(crate) layout: Layout,
    /// This node's position in the layout.
    pub(crate) node: usize,
    pub(crate) local_ranks: Vec<u32>,
    arrived: RefCell<BTreeSet<u32>>,
    peers: P,
}

impl<P: Peers> World<P> {
    pub(crate) async fn join(address: Address, peers: P) -> anyhow::Result<Self> {
        let layout = peers.join().await?;
        let node = layout.nodes.iter().position(|node| *node == address.node);
        let node = node.context("the world has no rank on this node")?;
        let local_ranks = layout.ranks_by_node().swap_remove(node);
        Ok(Self { address, layout, node, local_ranks, arrived: RefCell::default(), peers })
    }

    pub(crate) fn size(&self) -> u32 {
        self.layout.node_of_rank.len() as u32
    }

    /// Notes that a rank has connected.
    pub(crate) async fn arrive(&self, rank: u32) -> anyhow::Result<()> {
        ensure!(self.local_ranks.binary_search(&rank).is_ok(), "rank {rank} is not on this node");
        let is_new = self.arrived.borrow_mut().insert(rank);
        if is_new && self.arrived.borrow().len() == self.local_ranks.len() {
            self.peers.ready().await?;
        }
        Ok(())
    }

    /// Gives this node's part, and waits for those of all the nodes.
    pub(crate) async fn exchange(&self, part: Bytes) -> anyhow::Result<Vec<Bytes>> {
        if self.layout.nodes.len() == 1 {
            return Ok(vec![part]);
        }
        self.peers.exchange(part).await
    }

    /// For a rank that has called `MPI_Abort`.
    pub(crate) async fn abort(&self, rank: u32, code: i32) {
        let cause = format!("rank {rank} called MPI_Abort with code {code}");
        self.peers.abort(rank, code, cause).await;
    }

    /// For a rank that cannot be served.
    pub(crate) async fn fail(&self, rank: u32, error: anyhow::Error) {
        self.peers.abort(rank, 1, format!("MPI failed for rank {rank}: {error:#}")).await;
    }

    /// For a rank whose connection has closed before it finalized.
    pub(crate) async fn lose(&self, rank: u32) {
        if self.size() > 1 {
            tokio::time::sleep(DEPARTURE_TIME).await;
            self.peers.abort(rank, 1, format!("rank {rank} ended without MPI_Finalize")).await;
        }
    }
}
