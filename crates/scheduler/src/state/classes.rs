//! Each account's demands, grouped into classes that are placed and predicted alike.

use std::time::Duration;

use foldhash::HashMap;
use slotmap::SlotMap;

use crate::keys::{AccountId, ClassKey};
use crate::state::demand::DemandClass;
use crate::state::obstacle::Obstacle;
use crate::state::order_tree::{OrderTree, VertexId};

/// The classes that have demands.
#[derive(Default)]
pub(crate) struct Classes {
    pub(crate) all: SlotMap<ClassKey, ClassEntry>,
    keys: HashMap<(AccountId, DemandClass), ClassKey>,
}

/// One account's demands of one class.
pub(crate) struct ClassEntry {
    /// The parent of its demands in the order tree.
    pub(crate) vertex: VertexId,
    pub(crate) demands: usize,
    /// How long its tasks are expected to run, and the patience that follows from that.
    pub(crate) predicted: Option<Duration>,
    pub(crate) patience_ms: i64,
    /// It is new, or one of its tasks has ended since those two were worked out.
    pub(crate) needs_prediction: bool,
    /// What stopped it when a pass last tried it.
    pub(crate) obstacle: Option<Obstacle>,
}

impl Classes {
    /// Counts one more demand in a class. A new class gets a vertex below the account's.
    pub(crate) fn join(
        &mut self,
        account: AccountId,
        class: &DemandClass,
        account_vertex: VertexId,
        tree: &mut OrderTree,
    ) -> ClassKey {
        let add = || {
            self.all.insert(ClassEntry {
                vertex: tree.add(account_vertex, None),
                demands: 0,
                predicted: None,
                patience_ms: 0,
                needs_prediction: true,
                obstacle: None,
            })
        };
        let key = *self.keys.entry((account, class.clone())).or_insert_with(add);
        self.all[key].demands += 1;
        key
    }

    /// Counts one demand fewer, and forgets a class that has none left.
    pub(crate) fn leave(
        &mut self,
        key: ClassKey,
        account: AccountId,
        class: DemandClass,
        tree: &mut OrderTree,
    ) {
        let entry = &mut self.all[key];
        entry.demands -= 1;
        if entry.demands == 0 {
            tree.remove(entry.vertex);
            self.all.remove(key);
            self.keys.remove(&(account, class));
        }
    }

    pub(crate) fn find(&self, account: AccountId, class: &DemandClass) -> Option<ClassKey> {
        self.keys.get(&(account, class.clone())).copied()
    }
}

impl std::ops::Index<ClassKey> for Classes {
    type Output = ClassEntry;

    #[inline]
    fn index(&self, key: ClassKey) -> &ClassEntry {
        &self.all[key]
    }
}

impl std::ops::IndexMut<ClassKey> for Classes {
    #[inline]
    fn index_mut(&mut self, key: ClassKey) -> &mut ClassEntry {
        &mut self.all[key]
    }
}
