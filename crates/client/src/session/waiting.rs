//! The asks that have had no answer, in the form in which they were sent.

use std::collections::BTreeMap;

use rota_model::ask::AskId;
use rota_protocol::session::FromFramework;

use super::ask::Batch;

/// A session may have millions, so an ask is found by its place in its batch, and not by a hash.
#[derive(Default)]
pub(super) struct Waiting {
    /// By the id of each one's first ask.
    batches: BTreeMap<AskId, OpenBatch>,
}

/// A batch of which some asks still wait. Its ids are consecutive.
struct OpenBatch {
    batch: Batch,
    is_waiting: Vec<bool>,
    left: usize,
}

impl Waiting {
    pub(super) fn add(&mut self, batch: Batch) {
        let Some(first) = batch.asks.first().map(|ask| ask.id) else { return };
        let left = batch.asks.len();
        self.batches.insert(first, OpenBatch { batch, is_waiting: vec![true; left], left });
    }

    /// Says whether the ask was waiting.
    pub(super) fn remove(&mut self, ask: AskId) -> bool {
        let Some((&first, open)) = self.batches.range_mut(..=ask).next_back() else { return false };
        let is_waiting = open.is_waiting.get_mut((ask - first) as usize);
        if !is_waiting.is_some_and(std::mem::take) {
            return false;
        }
        open.left -= 1;
        if open.left == 0 {
            self.batches.remove(&first);
        }
        true
    }

    /// The messages that ask again for all that still wait.
    pub(super) fn messages(&self) -> impl Iterator<Item = FromFramework> {
        self.batches.values().map(|open| {
            let mut batch = open.batch.clone();
            let mut is_waiting = open.is_waiting.iter();
            batch.asks.retain(|_| is_waiting.next() == Some(&true));
            batch.into()
        })
    }
}
