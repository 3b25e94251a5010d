//! The waiting asks of one of a framework's demands.

use std::collections::VecDeque;

use rota_model::ask::{Ask, AskId};

use crate::keys::PlaceId;
use crate::state::ask_map::AskMap;

/// One demand's asks, oldest first. Each ask's places have been turned into [`PlaceId`]s.
///
/// An ask that is withdrawn stays in the queue, marked, until it reaches the front.
#[derive(Default)]
pub(crate) struct AskQueue {
    asks: VecDeque<Ask>,
    /// For each id, how many of the asks in the queue were withdrawn. An id may be used again.
    withdrawn: AskMap<u32>,
}

/// The places that an ask, or a batch job, would like and those that it refuses.
#[derive(Clone, Copy, Default)]
pub(crate) struct PlaceWishes<'a> {
    pub(crate) prefer: &'a [PlaceId],
    pub(crate) exclude: &'a [PlaceId],
}

impl AskQueue {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.asks.is_empty()
    }

    /// How many of its asks have not been withdrawn.
    pub(crate) fn count_waiting(&self) -> u64 {
        let withdrawn: u64 = self.withdrawn.values().map(|&count| u64::from(count)).sum();
        self.asks.len() as u64 - withdrawn
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = PlaceId> {
        self.asks.iter().flat_map(|ask| ask.places.iter().copied())
    }

    pub(crate) fn push(&mut self, ask: Ask) {
        self.asks.push_back(ask);
    }

    /// Adds asks at the back. An empty queue takes over their memory, unless most of it is unused.
    pub(crate) fn append(&mut self, asks: Vec<Ask>) {
        if self.asks.is_empty() && 2 * asks.len() > asks.capacity() {
            self.asks = asks.into();
        } else {
            self.asks.extend(asks);
        }
    }

    /// The places of the ask at the front.
    #[inline]
    pub(crate) fn first_wishes(&self) -> Option<PlaceWishes<'_>> {
        let ask = self.asks.front()?;
        let (prefer, exclude) = ask.places.split_at(ask.preferred as usize);
        Some(PlaceWishes { prefer, exclude })
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Ask> {
        self.asks.pop_front()
    }

    /// Moves the ask at the front to the back. The queue must not be empty.
    pub(crate) fn rotate(&mut self) {
        self.asks.rotate_left(1);
    }

    /// Marks an ask as withdrawn. The queue stays within twice the asks that are `still_waiting`.
    pub(crate) fn withdraw(&mut self, id: AskId, still_waiting: u64) {
        *self.withdrawn.entry(id).or_default() += 1;
        if self.asks.len() as u64 > 2 * still_waiting {
            self.asks.retain(|ask| !take_mark(&mut self.withdrawn, ask.id));
        }
    }

    /// Drops withdrawn asks from the front.
    #[inline]
    pub(crate) fn skip_withdrawn(&mut self) {
        while !self.withdrawn.is_empty() {
            let Some(first) = self.asks.front() else { return };
            let was_withdrawn = take_mark(&mut self.withdrawn, first.id);
            if !was_withdrawn {
                return;
            }
            self.asks.pop_front();
        }
    }
}

/// Removes one mark of withdrawal for `id`, and says whether there was one.
fn take_mark(withdrawn: &mut AskMap<u32>, id: AskId) -> bool {
    let Some(count) = withdrawn.get_mut(&id) else { return false };
    *count -= 1;
    if *count == 0 {
        withdrawn.remove(&id);
    }
    true
}
