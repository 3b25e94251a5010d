//! The benchmark's own record of who holds what, against which it checks every grant.

use std::cell::RefCell;

use anyhow::ensure;
use rota_model::Amount;
use rota_model::ask::{AskId, Locality};
use serde::{Deserialize, Serialize};

use super::workload::Workload;
use crate::nodes;

/// Corona's sessions release their grants this many at a time.
const RELEASE_BATCH: usize = 41;

/// What the sessions were granted, and how long that took.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub(super) grants: u64,
    pub(super) node_local: u64,
    pub(super) seconds: f64,
}

/// A node's two limited resources: map and reduce slots, or with `--shapes` CPU and memory.
type Room = [i32; 2];

/// What every node has left. All the sessions share it.
pub(super) struct Ledger {
    /// What one grant takes, by shape.
    sizes: Vec<Room>,
    /// By node.
    free: Vec<Room>,
    tally: Tally,
}

impl Ledger {
    pub(super) fn new(workload: Workload) -> Self {
        let room = |amount: Amount| [amount.cpu_milli as i32, amount.memory_mib as i32];
        let sizes = match workload.shapes {
            Some(_) => workload.shapes().iter().map(|shape| room(shape.resources.amount)).collect(),
            None => vec![[1, 0], [0, 1]],
        };
        let empty_node = match workload.shapes {
            Some(_) => room(nodes::SIZE),
            None => [nodes::SLOTS as i32; 2],
        };
        Self { sizes, free: vec![empty_node; workload.nodes as usize], tally: Tally::default() }
    }

    pub(super) fn into_tally(self, seconds: f64) -> Tally {
        Tally { seconds, ..self.tally }
    }

    fn take(&mut self, node: usize, shape: u32) {
        for (free, size) in self.free[node].iter_mut().zip(self.sizes[shape as usize]) {
            *free -= size;
        }
    }

    fn give_back(&mut self, node: usize, shape: u32) {
        for (free, size) in self.free[node].iter_mut().zip(self.sizes[shape as usize]) {
            *free += size;
        }
    }

    fn is_overcommitted(&self, node: usize) -> bool {
        self.free[node].iter().any(|&free| free < 0)
    }
}

/// One session's part of the ledger.
pub(super) struct Account<'a> {
    ledger: &'a RefCell<Ledger>,
    workload: Workload,
    /// By ask.
    was_granted: Vec<bool>,
    outstanding: u32,
    /// The grants that have not been released, each with its node.
    holding: Vec<(AskId, usize)>,
}

impl<'a> Account<'a> {
    pub(super) fn new(ledger: &'a RefCell<Ledger>, workload: Workload) -> Self {
        Self {
            ledger,
            workload,
            was_granted: vec![false; workload.asks as usize],
            outstanding: workload.asks,
            holding: Vec::new(),
        }
    }

    /// Whether every ask has been granted.
    pub(super) fn is_complete(&self) -> bool {
        self.outstanding == 0
    }

    pub(super) fn record_grant(
        &mut self,
        ask: AskId,
        node_name: &str,
        locality: Locality,
    ) -> anyhow::Result<()> {
        ensure!(!self.was_granted[ask as usize], "ask {ask} was granted twice");
        self.was_granted[ask as usize] = true;
        self.outstanding -= 1;

        let node = nodes::number(node_name)?;
        let mut ledger = self.ledger.borrow_mut();
        ledger.take(node, self.workload.shape_of(ask));
        ensure!(!ledger.is_overcommitted(node), "node {node_name} is overcommitted");
        ledger.tally.grants += 1;
        let is_local = self.workload.preferred(ask).any(|wish| wish as usize == node);
        ensure!(is_local == (locality == Locality::Node), "ask {ask} was told {locality:?}");
        ledger.tally.node_local += u64::from(is_local);
        self.holding.push((ask, node));
        Ok(())
    }

    /// Passes `release` each whole batch of grants, and at the end the rest.
    pub(super) fn release_due(&mut self, mut release: impl FnMut(Vec<AskId>)) {
        // With several pools or sizes, a session's share may be too small ever to fill a batch.
        let can_fill_batch = self.workload.pools == 1 && self.workload.shapes.is_none();
        let mut due = self.holding.len();
        if can_fill_batch && !self.is_complete() {
            due -= due % RELEASE_BATCH;
        }
        let mut ledger = self.ledger.borrow_mut();
        for batch in self.holding[..due].chunks(RELEASE_BATCH) {
            for &(ask, node) in batch {
                ledger.give_back(node, self.workload.shape_of(ask));
            }
            release(batch.iter().map(|&(ask, _)| ask).collect());
        }
        self.holding.drain(..due);
    }
}
