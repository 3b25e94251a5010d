//! A tree in which every seat knows the best-ranked of its children.
//!
//! Pools, users, lanes and demands all have seats, so who goes next is one walk from the root.

use crate::DemandKey;
use crate::order::Rank;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SeatId(u32);

pub(crate) const ROOT: SeatId = SeatId(0);

pub(crate) struct Tournament {
    seats: Vec<Seat>,
    vacant: Vec<SeatId>,
}

struct Seat {
    parent: SeatId,
    /// In the parent's heap.
    position: Option<u32>,
    /// A binary heap of the children that want something, best first.
    heap: Vec<(Rank, SeatId)>,
    demand: Option<DemandKey>,
}

impl Default for Tournament {
    fn default() -> Self {
        let mut tournament = Self { seats: Vec::new(), vacant: Vec::new() };
        tournament.add(ROOT, None);
        tournament
    }
}

impl Tournament {
    pub(crate) fn add(&mut self, parent: SeatId, demand: Option<DemandKey>) -> SeatId {
        let seat = Seat { parent, position: None, heap: Vec::new(), demand };
        if let Some(id) = self.vacant.pop() {
            self.seats[id.0 as usize] = seat;
            return id;
        }
        self.seats.push(seat);
        SeatId(self.seats.len() as u32 - 1)
    }

    pub(crate) fn remove(&mut self, seat: SeatId) {
        self.set_rank(seat, None);
        self.vacant.push(seat);
    }

    /// The rank of the seat's best child.
    #[inline]
    pub(crate) fn best(&self, seat: SeatId) -> Option<Rank> {
        self.seats[seat.0 as usize].heap.first().map(|best| best.0)
    }

    /// The demand that goes next, of those below `seat`.
    #[inline]
    pub(crate) fn winner(&self, seat: SeatId) -> Option<DemandKey> {
        let mut seat = &self.seats[seat.0 as usize];
        while let Some(&(_, child)) = seat.heap.first() {
            seat = &self.seats[child.0 as usize];
        }
        seat.demand
    }

    /// A seat with no rank is out of the running. Its ancestors' ranks are the caller's to set.
    #[inline]
    pub(crate) fn set_rank(&mut self, seat: SeatId, rank: Option<Rank>) {
        let Seat { parent, position, .. } = self.seats[seat.0 as usize];
        let heap = &mut self.seats[parent.0 as usize].heap;
        let unsettled = match (position.map(|at| at as usize), rank) {
            (None, None) => return,
            (Some(at), Some(rank)) => {
                let changed = std::mem::replace(&mut heap[at].0, rank) != rank;
                if !changed || heap.len() == 1 {
                    return;
                }
                at
            }
            (None, Some(rank)) => {
                heap.push((rank, seat));
                heap.len() - 1
            }
            (Some(at), None) => {
                heap.swap_remove(at);
                self.seats[seat.0 as usize].position = None;
                at
            }
        };
        self.settle(parent, unsettled);
    }

    /// Sifts the entry at `at` up or down to its place.
    fn settle(&mut self, parent: SeatId, mut at: usize) {
        let mut heap = std::mem::take(&mut self.seats[parent.0 as usize].heap);
        if let Some(&entry) = heap.get(at) {
            let mut put = |heap: &mut [(Rank, SeatId)], at: usize, entry: (Rank, SeatId)| {
                heap[at] = entry;
                self.seats[entry.1.0 as usize].position = Some(at as u32);
            };
            while at > 0 && entry.0 < heap[(at - 1) / 2].0 {
                let above = heap[(at - 1) / 2];
                put(&mut heap, at, above);
                at = (at - 1) / 2;
            }
            while 2 * at + 1 < heap.len() {
                let left = 2 * at + 1;
                let child =
                    left + usize::from(heap.get(left + 1).is_some_and(|it| it.0 < heap[left].0));
                let below = heap[child];
                if entry.0 <= below.0 {
                    break;
                }
                put(&mut heap, at, below);
                at = child;
            }
            put(&mut heap, at, entry);
        }
        self.seats[parent.0 as usize].heap = heap;
    }
}
