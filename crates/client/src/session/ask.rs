//! Asks as a framework writes them, and as they are sent.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use rota_model::ask::{self, AskId, Shape};
use rota_model::{Name, Resources};
use rota_protocol::Document;
use rota_protocol::session::FromFramework;

/// A request for one grant.
#[derive(Clone, Debug)]
pub struct Ask {
    shape: Arc<Shape>,
    prefer: Vec<Name>,
    exclude: Vec<Name>,
}

impl Ask {
    /// An ask for a grant of this shape, on any node.
    pub fn new(shape: Shape) -> Self {
        Self { shape: Arc::new(shape), prefer: Vec::new(), exclude: Vec::new() }
    }

    /// One slot of a type such as `map`.
    pub fn slot(kind: &str) -> Self {
        let resources = Resources { named: [(kind.into(), 1)].into(), ..Resources::default() };
        Self::new(Shape { resources, ..Shape::default() })
    }

    /// Nodes or racks to try first.
    pub fn prefer<N: Into<Name>>(mut self, places: impl IntoIterator<Item = N>) -> Self {
        self.prefer.extend(places.into_iter().map(Into::into));
        self
    }

    /// Nodes or racks never to use.
    pub fn exclude<N: Into<Name>>(mut self, places: impl IntoIterator<Item = N>) -> Self {
        self.exclude.extend(places.into_iter().map(Into::into));
        self
    }
}

/// Asks as they are sent. Each shape and each place is written once.
#[derive(Clone)]
pub(super) struct Batch {
    shapes: Document<Vec<Shape>>,
    places: Vec<Name>,
    pub(super) asks: Vec<ask::Ask>,
}

impl From<Batch> for FromFramework {
    fn from(Batch { shapes, places, asks }: Batch) -> Self {
        Self::Ask { shapes, places, asks }
    }
}

/// The asks' ids count up from `first`.
pub(super) fn encode(first: AskId, asks: &[Ask]) -> Batch {
    let mut shapes = Table::<Shape>::new();
    let mut places = Table::<Name>::new();
    let mut previous: Option<(&Arc<Shape>, u32)> = None;
    let mut encoded = Vec::with_capacity(asks.len());
    for (id, ask) in (first..).zip(asks) {
        // Clones of one ask share its shape, which then need not be hashed again.
        let shape = match previous {
            Some((shape, index)) if Arc::ptr_eq(shape, &ask.shape) => index,
            _ => shapes.index_of(&ask.shape),
        };
        previous = Some((&ask.shape, shape));
        let named = ask.prefer.iter().chain(&ask.exclude);
        encoded.push(ask::Ask {
            id,
            shape,
            preferred: ask.prefer.len() as u32,
            places: named.map(|place| places.index_of(place)).collect(),
        });
    }
    Batch { shapes: Document::new(&shapes.items), places: places.items, asks: encoded }
}

/// Distinct items, in the order in which they were first seen.
struct Table<'a, T> {
    items: Vec<T>,
    indexes: HashMap<&'a T, u32>,
}

impl<'a, T: Clone + Eq + Hash> Table<'a, T> {
    fn new() -> Self {
        Self { items: Vec::new(), indexes: HashMap::default() }
    }

    /// Where the item is in `items`. One that is new is added.
    fn index_of(&mut self, item: &'a T) -> u32 {
        *self.indexes.entry(item).or_insert_with(|| {
            self.items.push(item.clone());
            self.items.len() as u32 - 1
        })
    }
}
