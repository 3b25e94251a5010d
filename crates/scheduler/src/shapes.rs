//! Asks grouped by what they need. A shape that fits nowhere sleeps until some node gains room.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rota_model::{Name, Resources, ask};
use slotmap::SlotMap;

use crate::index::{Outline, traits};
use crate::load::Load;
use crate::nodes::{Nodes, RequirementId};
use crate::room::{Need, quantity};

slotmap::new_key_type! { pub(crate) struct ShapeKey; }

type Identity = (Resources, BTreeMap<Name, Name>);

pub(crate) struct Shape {
    pub(crate) need: Need,
    pub(crate) load: Load,
    pub(crate) outline: Outline,
    pub(crate) requirement: Option<RequirementId>,
    /// The node at which the next search starts.
    pub(crate) cursor: usize,
    /// The pass in which `cursor` was set.
    pub(crate) cursor_pass: u64,
    pub(crate) identity: Identity,
    asleep: bool,
    /// Demands of this shape, and those of them that could use a grant now.
    demands: usize,
    waiting: usize,
}

#[derive(Default)]
pub(crate) struct Shapes {
    all: SlotMap<ShapeKey, Shape>,
    keys: HashMap<Identity, ShapeKey>,
    sleepers: Vec<(Outline, ShapeKey)>,
    /// Shapes that are waited for and not asleep.
    wanted: usize,
    pub(crate) pass: u64,
}

impl Shapes {
    /// Each call must be matched by one of [`Self::release`].
    pub(crate) fn acquire(&mut self, shape: &ask::Shape, nodes: &mut Nodes) -> ShapeKey {
        let identity = (shape.resources.clone(), shape.require.clone());
        let key = *(self.keys.entry(identity))
            .or_insert_with_key(|identity| self.all.insert(Shape::new(identity.clone(), nodes)));
        self.all[key].demands += 1;
        key
    }

    pub(crate) fn release(&mut self, key: ShapeKey) {
        self.all[key].demands -= 1;
        if self.all[key].demands == 0
            && let Some(shape) = self.all.remove(key)
        {
            self.keys.remove(&shape.identity);
        }
    }

    pub(crate) fn count_waiting(&mut self, key: ShapeKey, waits: bool) {
        self.change(key, |shape| {
            shape.waiting = if waits { shape.waiting + 1 } else { shape.waiting - 1 }
        });
    }

    pub(crate) fn sleep(&mut self, key: ShapeKey) {
        if !self.all[key].asleep {
            self.change(key, |shape| shape.asleep = true);
            self.sleepers.push((self.all[key].outline, key));
        }
    }

    /// Starts a pass, waking the shapes that may fit in `gained`.
    pub(crate) fn begin_pass(&mut self, gained: &Outline) {
        self.pass += 1;
        if *gained == Outline::default() {
            return;
        }
        let mut sleepers = std::mem::take(&mut self.sleepers);
        sleepers.retain(|&(outline, key)| {
            let wakes = gained.covers(&outline);
            if wakes && self.all.contains_key(key) {
                self.change(key, |shape| shape.asleep = false);
            }
            !wakes
        });
        if sleepers.len() > 2 * self.all.len() {
            sleepers.retain(|&(_, key)| self.all.contains_key(key));
        }
        self.sleepers = sleepers;
    }

    /// Whether anything that is waited for may fit.
    #[inline]
    pub(crate) fn any_wanted(&self) -> bool {
        self.wanted > 0
    }

    fn change(&mut self, key: ShapeKey, change: impl FnOnce(&mut Shape)) {
        let wanted = |shape: &Shape| usize::from(shape.waiting > 0 && !shape.asleep);
        let shape = &mut self.all[key];
        self.wanted -= wanted(shape);
        change(shape);
        self.wanted += wanted(shape);
    }
}

impl std::ops::Index<ShapeKey> for Shapes {
    type Output = Shape;

    #[inline]
    fn index(&self, key: ShapeKey) -> &Shape {
        &self.all[key]
    }
}

impl std::ops::IndexMut<ShapeKey> for Shapes {
    #[inline]
    fn index_mut(&mut self, key: ShapeKey) -> &mut Shape {
        &mut self.all[key]
    }
}

impl Shape {
    fn new(identity: Identity, nodes: &mut Nodes) -> Self {
        let (resources, labels) = &identity;
        let named = resources.named.iter().filter(|&(_, &count)| count > 0);
        let need = Need {
            cpu_milli: quantity(resources.amount.cpu_milli),
            memory_mib: quantity(resources.amount.memory_mib),
            gpu_milli: quantity(resources.amount.gpu_milli),
            counters: named.map(|(name, &n)| (nodes.counter_id(name), quantity(n))).collect(),
        };
        let requirement = (!labels.is_empty()).then(|| nodes.requirement_id(labels));
        Self {
            load: need.load(),
            outline: Outline::of_need(&need, requirement.map_or(0, traits::requirement)),
            need,
            requirement,
            cursor: 0,
            cursor_pass: 0,
            identity,
            asleep: false,
            demands: 0,
            waiting: 0,
        }
    }

    #[inline]
    pub(crate) fn is_asleep(&self) -> bool {
        self.asleep
    }

    /// Typed slots ask for named resources alone. They are spread, where all else is packed.
    #[inline]
    pub(crate) fn is_slot(&self) -> bool {
        self.load.amount().is_zero()
    }
}
