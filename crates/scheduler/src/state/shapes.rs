//! Demands grouped by what each of their grants needs.
//!
//! A shape that fits nowhere is marked, and is not searched for again until some node gains room.

use foldhash::HashMap;
use rota_model::Resources;
use rota_model::ask::Shape;
use slotmap::SlotMap;

use crate::keys::{CounterId, RequirementId, ShapeKey};
use crate::labels::Labels;
use crate::load::Load;
use crate::state::index::RoomSummary;
use crate::state::nodes::{Fit, Nodes};

/// Every pass reads the list of marks, so it is kept short. A shape with no mark is searched for again.
const MOST_MARKED: usize = 1024;

/// The shapes of all the demands, each kept once.
#[derive(Default)]
pub(crate) struct Shapes {
    all: SlotMap<ShapeKey, ShapeEntry>,
    keys: HashMap<Asked, ShapeKey>,
    /// The shapes that are marked as fitting nowhere. Some may have been removed since.
    marked: Vec<(RoomSummary, ShapeKey)>,
    /// How many shapes are waited for, and are not marked.
    worth_trying: usize,
    /// The number of the present pass.
    pub(crate) pass: u64,
}

/// A shape as it was asked for, without its time limit.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Asked {
    pub(crate) resources: Resources,
    pub(crate) require: Labels,
}

/// One shape, and what searches have found out about it.
pub(crate) struct ShapeEntry {
    pub(crate) asked: Asked,
    pub(crate) fit: Fit,
    pub(crate) load: Load,
    /// The position of the node at which the next search starts.
    pub(crate) cursor: usize,
    /// The pass in which `cursor` was set.
    pub(crate) cursor_pass: u64,
    fits_nowhere: bool,
    /// How many demands have this shape.
    demands: usize,
    /// How many of those could use a grant now.
    waiting: usize,
}

/// How many demands have a shape, and how many of those could use a grant now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ShapeCounts {
    pub(crate) demands: usize,
    pub(crate) waiting: usize,
}

impl Shapes {
    /// The key of a shape, for one more demand. Each call is matched by one of [`Self::release`].
    pub(crate) fn acquire(&mut self, shape: &Shape, nodes: &mut Nodes) -> ShapeKey {
        let asked = Asked { resources: shape.resources.clone(), require: shape.require.clone() };
        let add = |asked: &Asked| self.all.insert(ShapeEntry::new(asked.clone(), nodes));
        let key = *self.keys.entry(asked).or_insert_with_key(add);
        self.all[key].demands += 1;
        key
    }

    /// Counts one demand fewer, and forgets a shape that has none left.
    pub(crate) fn release(&mut self, key: ShapeKey) {
        self.all[key].demands -= 1;
        if self.all[key].demands == 0 {
            self.keys.remove(&self.all[key].asked);
            self.all.remove(key);
        }
    }

    /// Counts one of the shape's demands as having begun, or ceased, to wait.
    pub(crate) fn count_waiting(&mut self, key: ShapeKey, waits: bool) {
        if waits {
            self.change(key, |shape| shape.waiting += 1);
        } else {
            self.change(key, |shape| shape.waiting -= 1);
        }
    }

    pub(crate) fn mark_fits_nowhere(&mut self, key: ShapeKey) {
        if !self.all[key].fits_nowhere && self.marked.len() < MOST_MARKED {
            self.change(key, |shape| shape.fits_nowhere = true);
            self.marked.push((self.all[key].fit.summary, key));
        }
    }

    /// Starts a pass, and clears the marks of the shapes that may fit in the room `gained`.
    pub(crate) fn begin_pass(&mut self, gained: &RoomSummary) {
        self.pass += 1;
        if *gained == RoomSummary::default() {
            return;
        }
        let mut marked = std::mem::take(&mut self.marked);
        for (_, key) in marked.extract_if(.., |(summary, _)| gained.covers(summary)) {
            if self.all.contains_key(key) {
                self.change(key, |shape| shape.fits_nowhere = false);
            }
        }
        if marked.len() > 2 * self.all.len() {
            marked.retain(|&(_, key)| self.all.contains_key(key));
        }
        self.marked = marked;
    }

    pub(crate) fn requirements(&self) -> impl Iterator<Item = RequirementId> {
        self.all.values().filter_map(|shape| shape.fit.requirement)
    }

    pub(crate) fn counters(&self) -> impl Iterator<Item = CounterId> {
        self.all.values().flat_map(|shape| &shape.fit.need.counters).map(|&(id, _)| id)
    }

    /// Whether anything that is waited for may fit.
    #[inline]
    pub(crate) fn any_worth_trying(&self) -> bool {
        self.worth_trying > 0
    }

    /// Changes a shape, and keeps the count of those that are worth trying.
    fn change(&mut self, key: ShapeKey, change: impl FnOnce(&mut ShapeEntry)) {
        let shape = &mut self.all[key];
        self.worth_trying -= usize::from(shape.is_worth_trying());
        change(shape);
        self.worth_trying += usize::from(shape.is_worth_trying());
    }

    /// Panics unless the counts are those `expected`, and every mark is true or about to be cleared.
    pub(crate) fn check_invariants(
        &self,
        expected: &HashMap<ShapeKey, ShapeCounts>,
        nodes: &Nodes,
    ) {
        assert_eq!(self.all.len(), expected.len(), "a shape has no demand");
        assert_eq!(self.all.len(), self.keys.len(), "a shape has no key");
        for (key, shape) in &self.all {
            let counts = ShapeCounts { demands: shape.demands, waiting: shape.waiting };
            assert_eq!(counts, expected[&key], "a shape's counts are wrong");
            if shape.fits_nowhere && !nodes.gained().covers(&shape.fit.summary) {
                let fits = nodes.keys().any(|node| nodes.has_room(node, &shape.fit));
                assert!(!fits, "a shape that fits is marked as fitting nowhere");
            }
        }
        let worth_trying = self.all.values().filter(|shape| shape.is_worth_trying()).count();
        assert_eq!(self.worth_trying, worth_trying, "the count of shapes to try is wrong");
    }
}

impl std::ops::Index<ShapeKey> for Shapes {
    type Output = ShapeEntry;

    #[inline]
    fn index(&self, key: ShapeKey) -> &ShapeEntry {
        &self.all[key]
    }
}

impl std::ops::IndexMut<ShapeKey> for Shapes {
    #[inline]
    fn index_mut(&mut self, key: ShapeKey) -> &mut ShapeEntry {
        &mut self.all[key]
    }
}

impl ShapeEntry {
    fn new(asked: Asked, nodes: &mut Nodes) -> Self {
        let fit = nodes.fit_for(&asked.resources, &asked.require);
        Self {
            asked,
            load: fit.need.load(),
            fit,
            cursor: 0,
            cursor_pass: 0,
            fits_nowhere: false,
            demands: 0,
            waiting: 0,
        }
    }

    /// Whether a search found no room for it, and no node has gained enough since.
    #[inline]
    pub(crate) fn fits_nowhere(&self) -> bool {
        self.fits_nowhere
    }

    /// Whether it asks for named resources alone. Such slots are spread, where all else is packed.
    #[inline]
    pub(crate) fn is_slot(&self) -> bool {
        self.load.amount().is_zero()
    }

    fn is_worth_trying(&self) -> bool {
        self.waiting > 0 && !self.fits_nowhere
    }
}
