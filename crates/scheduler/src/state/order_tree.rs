//! The queue, as a tree in which every vertex knows which of its children goes first.
//!
//! From the root down, the vertices are pools, accounts, classes of demands, and demands. So who
//! goes next is one walk from the root, and a change costs one walk back to it.

use crate::keys::DemandKey;
use crate::order::SortKey;

/// Names a vertex of the [`OrderTree`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct VertexId(u32);

/// The parent of the top-level pools.
pub(crate) const ROOT: VertexId = VertexId(0);

/// The tree. It orders each vertex's children by the keys that its caller gives them.
pub(crate) struct OrderTree {
    vertices: Vec<Vertex>,
    /// Vertices that were removed, and may be used again.
    vacant: Vec<VertexId>,
}

struct Vertex {
    parent: VertexId,
    /// Its position in its parent's heap, while it has a key.
    position: Option<u32>,
    /// A binary heap of the children that want something. The first goes first.
    heap: Vec<Child>,
    /// The demand, if this is a leaf.
    demand: Option<DemandKey>,
}

#[derive(Clone, Copy)]
struct Child {
    key: SortKey,
    vertex: VertexId,
}

impl Default for OrderTree {
    fn default() -> Self {
        let mut tree = Self { vertices: Vec::new(), vacant: Vec::new() };
        tree.add(ROOT, None);
        tree
    }
}

impl OrderTree {
    /// Adds a vertex that has no key yet.
    pub(crate) fn add(&mut self, parent: VertexId, demand: Option<DemandKey>) -> VertexId {
        let vertex = Vertex { parent, position: None, heap: Vec::new(), demand };
        if let Some(id) = self.vacant.pop() {
            *self.vertex_mut(id) = vertex;
            return id;
        }
        self.vertices.push(vertex);
        VertexId(self.vertices.len() as u32 - 1)
    }

    /// Removes a vertex that has no children.
    pub(crate) fn remove(&mut self, id: VertexId) {
        self.set_key(id, None);
        self.vacant.push(id);
    }

    /// The vertex's own key, if it wants anything.
    pub(crate) fn key(&self, id: VertexId) -> Option<SortKey> {
        let vertex = self.vertex(id);
        let position = vertex.position? as usize;
        Some(self.vertex(vertex.parent).heap[position].key)
    }

    /// The key of the vertex's first child.
    #[inline]
    pub(crate) fn first_key(&self, id: VertexId) -> Option<SortKey> {
        self.vertex(id).heap.first().map(|child| child.key)
    }

    /// The demand that goes next, of those below a vertex.
    #[inline]
    pub(crate) fn first_demand(&self, id: VertexId) -> Option<DemandKey> {
        let mut vertex = self.vertex(id);
        while let Some(child) = vertex.heap.first() {
            vertex = self.vertex(child.vertex);
        }
        vertex.demand
    }

    /// Moves a vertex among its siblings. With no key, it leaves the queue.
    ///
    /// The keys of its ancestors are the caller's to set.
    #[inline]
    pub(crate) fn set_key(&mut self, id: VertexId, key: Option<SortKey>) {
        let Vertex { parent, position, .. } = *self.vertex(id);
        let heap = &mut self.vertex_mut(parent).heap;
        let out_of_place = match (position.map(|position| position as usize), key) {
            (None, None) => return,
            (Some(position), Some(key)) => {
                let is_unchanged = heap[position].key == key;
                heap[position].key = key;
                if is_unchanged || heap.len() == 1 {
                    return;
                }
                position
            }
            (None, Some(key)) => {
                heap.push(Child { key, vertex: id });
                heap.len() - 1
            }
            (Some(position), None) => {
                heap.swap_remove(position);
                self.vertex_mut(id).position = None;
                position
            }
        };
        self.sift(parent, out_of_place);
    }

    /// Moves the child at `position` up or down the parent's heap, to where it belongs.
    fn sift(&mut self, parent: VertexId, mut position: usize) {
        let mut heap = std::mem::take(&mut self.vertex_mut(parent).heap);
        if let Some(&moving) = heap.get(position) {
            while position > 0 {
                let above = (position - 1) / 2;
                let displaced = heap[above];
                if displaced.key <= moving.key {
                    break;
                }
                self.put(&mut heap, position, displaced);
                position = above;
            }
            while let Some(below) = lesser_below(&heap, position) {
                let displaced = heap[below];
                if moving.key <= displaced.key {
                    break;
                }
                self.put(&mut heap, position, displaced);
                position = below;
            }
            self.put(&mut heap, position, moving);
        }
        self.vertex_mut(parent).heap = heap;
    }

    #[inline]
    fn put(&mut self, heap: &mut [Child], position: usize, child: Child) {
        heap[position] = child;
        self.vertex_mut(child.vertex).position = Some(position as u32);
    }

    #[inline]
    fn vertex(&self, id: VertexId) -> &Vertex {
        &self.vertices[id.0 as usize]
    }

    #[inline]
    fn vertex_mut(&mut self, id: VertexId) -> &mut Vertex {
        &mut self.vertices[id.0 as usize]
    }

    /// Moves a leaf below another parent. It leaves the queue until it is given a key again.
    pub(crate) fn move_leaf(&mut self, id: VertexId, parent: VertexId) {
        self.set_key(id, None);
        self.vertex_mut(id).parent = parent;
    }

    /// Panics unless the vertex is in the queue just when a child of it is.
    pub(crate) fn check_queued_with_children(&self, id: VertexId) {
        let has_queued_child = self.first_key(id).is_some();
        assert_eq!(
            self.key(id).is_some(),
            has_queued_child,
            "a vertex is at odds with its children"
        );
    }

    /// Panics unless every heap is in order, and every child knows its place in it.
    pub(crate) fn check_invariants(&self) {
        for (vertex, number) in self.vertices.iter().zip(0..) {
            for (position, child) in vertex.heap.iter().enumerate() {
                let own = self.vertex(child.vertex);
                assert_eq!(own.parent, VertexId(number), "a vertex is in the wrong heap");
                assert_eq!(own.position, Some(position as u32), "a vertex has lost its position");
                let below = lesser_below(&vertex.heap, position);
                let is_in_order = below.is_none_or(|below| child.key <= vertex.heap[below].key);
                assert!(is_in_order, "a heap is out of order");
            }
        }
    }
}

/// The lesser of the two entries below `position` in a binary heap.
#[inline]
fn lesser_below(heap: &[Child], position: usize) -> Option<usize> {
    let left = 2 * position + 1;
    let left_key = heap.get(left)?.key;
    let right_is_less = heap.get(left + 1).is_some_and(|right| right.key < left_key);
    Some(left + usize::from(right_is_less))
}
