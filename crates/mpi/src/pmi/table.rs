//! The keys that ranks put and get, and the barrier that shares them between nodes.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use anyhow::ensure;
use tokio::sync::watch;

use super::mapping::process_mapping;
use crate::peers::Peers;
use crate::world::World;

/// What the ranks of one node may put between two barriers, or share with their node alone.
const MOST_BYTES: usize = 32 << 20;
/// Ends each key and each value in a node's part.
const SEPARATOR: char = '\0';

/// One node's copy of a world's table.
pub(super) struct Table {
    values: RefCell<HashMap<String, String>>,
    /// What has been put here since the last barrier.
    unshared: RefCell<String>,
    /// How many of the node's ranks wait in the barrier.
    waiting: Cell<usize>,
    barrier_passed: watch::Sender<()>,
    /// Keys that only this node's ranks see. A rank may wait for one.
    node_values: watch::Sender<HashMap<String, String>>,
    node_bytes: Cell<usize>,
}

impl Table {
    pub(super) fn new(world: &World<impl Peers>) -> Self {
        let mut values = HashMap::from([("universeSize".to_owned(), world.size().to_string())]);
        if let Some(mapping) = process_mapping(&world.layout.node_of_rank) {
            values.insert("PMI_process_mapping".to_owned(), mapping);
        }
        Self {
            values: values.into(),
            unshared: RefCell::default(),
            waiting: Cell::new(0),
            barrier_passed: watch::Sender::default(),
            node_values: watch::Sender::default(),
            node_bytes: Cell::new(0),
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<String> {
        self.values.borrow().get(key).cloned()
    }

    pub(super) fn put(&self, key: &str, value: &str) -> anyhow::Result<()> {
        let mut unshared = self.unshared.borrow_mut();
        ensure!(unshared.len() < MOST_BYTES, "its node has put more than {} MiB", MOST_BYTES >> 20);
        ensure!(!key.contains(SEPARATOR) && !value.contains(SEPARATOR), "it has put a NUL byte");
        *unshared += &format!("{key}{SEPARATOR}{value}{SEPARATOR}");
        self.values.borrow_mut().insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    /// Waits for every rank. The last one on this node makes the exchange for them all.
    pub(super) async fn barrier(&self, world: &World<impl Peers>) -> anyhow::Result<()> {
        self.waiting.set(self.waiting.get() + 1);
        if self.waiting.get() < world.local_ranks.len() {
            return Ok(self.barrier_passed.subscribe().changed().await?);
        }
        self.waiting.set(0);
        for part in world.exchange(self.unshared.take().into()).await? {
            let part = String::from_utf8_lossy(&part);
            let mut texts = part.split(SEPARATOR).map(str::to_owned);
            self.values.borrow_mut().extend(std::iter::from_fn(|| texts.next().zip(texts.next())));
        }
        self.barrier_passed.send_replace(());
        Ok(())
    }

    pub(super) fn put_for_node(&self, key: &str, value: &str) -> anyhow::Result<()> {
        self.node_bytes.set(self.node_bytes.get() + key.len() + value.len());
        ensure!(
            self.node_bytes.get() < MOST_BYTES,
            "its node has put more than {} MiB",
            MOST_BYTES >> 20
        );
        self.node_values.send_modify(|values| {
            values.insert(key.to_owned(), value.to_owned());
        });
        Ok(())
    }

    pub(super) async fn get_for_node(&self, key: &str, waits: bool) -> Option<String> {
        let mut changes = self.node_values.subscribe();
        let values = changes.wait_for(|values| !waits || values.contains_key(key)).await.ok()?;
        values.get(key).cloned()
    }
}
