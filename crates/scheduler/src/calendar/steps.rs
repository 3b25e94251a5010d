//! Room over time.

use std::ops::Range;
use std::sync::LazyLock;

use crate::room::Room;

/// The steps that are nothing at all times.
pub static NO_STEPS: Steps = Steps::new();
static NOTHING: LazyLock<Room> = LazyLock::new(Room::default);

/// Some of one node's room over time, as a step function.
#[derive(Clone, Debug, Default)]
pub struct Steps {
    /// The instants at which it changes, in order. They are apart from `rooms` so that a search
    /// touches little memory.
    times: Vec<i64>,
    /// What holds from each of those instants until the next. The last is nothing.
    rooms: Vec<Room>,
}

impl Steps {
    pub const fn new() -> Self {
        Self { times: Vec::new(), rooms: Vec::new() }
    }

    /// Whether it is nothing at all times.
    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    /// From the first instant with anything to the end of the last.
    pub fn span(&self) -> Option<Range<i64>> {
        Some(*self.times.first()?..*self.times.last()?)
    }

    /// The first instant after `time` at which it changes.
    pub fn next_change(&self, time: i64) -> Option<i64> {
        self.times.get(self.changes_until(time)).copied()
    }

    /// Stretches in which nothing changes, empty ones included, that cover exactly `span`.
    pub fn cover(&self, span: Range<i64>) -> impl Iterator<Item = (Range<i64>, &Room)> {
        let mut next = self.changes_until(span.start);
        let mut start = span.start;
        std::iter::from_fn(move || {
            if start >= span.end {
                return None;
            }
            let end = self.times.get(next).map_or(span.end, |&time| time.min(span.end));
            let stretch = (start..end, self.before_change(next));
            start = end;
            next += 1;
            Some(stretch)
        })
    }

    /// The stretches in which it is not nothing.
    pub fn runs(&self) -> impl Iterator<Item = (Range<i64>, &Room)> {
        self.cover(self.span().unwrap_or_default()).filter(|(_, room)| !room.is_nothing())
    }

    /// The most of each resource at any instant of `span`.
    pub fn peak(&self, span: Range<i64>) -> Room {
        let mut peak = Room::default();
        for (_, room) in self.cover(span) {
            peak.raise_to(room);
        }
        peak
    }

    pub fn add(&mut self, span: Range<i64>, room: &Room) {
        self.update(span, |held| held.add(room));
    }

    /// Takes back room that was added over `span`.
    pub fn subtract(&mut self, span: Range<i64>, room: &Room) {
        self.update(span, |held| {
            assert!(held.covers(room), "{room:?} is taken from {held:?}");
            held.subtract(room);
        });
    }

    /// The same, with each rise `length` earlier.
    pub fn rising_earlier(&self, length: i64) -> Self {
        let mut earlier = Self::new();
        for (span, room) in self.runs() {
            earlier.update(span.start - length..span.end, |held| held.raise_to(room));
        }
        earlier
    }

    /// Whether both are the same at all times.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let mut rooms = self.rooms.iter().zip(&other.rooms);
        self.times == other.times && rooms.all(|(own, others)| own.is_same_as(others))
    }

    fn update(&mut self, span: Range<i64>, change: impl Fn(&mut Room)) {
        if span.is_empty() {
            return;
        }
        let first = self.split_at(span.start);
        let last = self.split_at(span.end);
        for room in &mut self.rooms[first..last] {
            change(room);
        }
        for index in (first..=last).rev() {
            if self.rooms[index].is_same_as(self.before_change(index)) {
                self.times.remove(index);
                self.rooms.remove(index);
            }
        }
    }

    /// The index of the change at `time`, which is made if there is none.
    fn split_at(&mut self, time: i64) -> usize {
        self.times.binary_search(&time).unwrap_or_else(|index| {
            self.rooms.insert(index, self.before_change(index).clone());
            self.times.insert(index, time);
            index
        })
    }

    /// How many changes are no later than `time`.
    fn changes_until(&self, time: i64) -> usize {
        self.times.partition_point(|&change| change <= time)
    }

    fn before_change(&self, index: usize) -> &Room {
        index.checked_sub(1).map_or_else(|| &*NOTHING, |previous| &self.rooms[previous])
    }
}
