use std::sync::atomic::{AtomicI32, Ordering};

use rota_store::{Batch, MemoryStore, RETIRED, Record, Store, StoreError, migrate};

use crate::{commit, everything, put};

/// A store that fails once those that share its count have made that many commits.
struct Failing<'a> {
    store: MemoryStore,
    commits_left: &'a AtomicI32,
}

impl Store for Failing<'_> {
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        match self.commits_left.fetch_sub(1, Ordering::Relaxed) {
            1.. => self.store.commit(batch),
            _ => Err(StoreError::Full { store: "test".to_owned() }),
        }
    }

    fn scan(
        &mut self,
        prefix: &[u8],
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        self.store.scan(prefix, from, limit)
    }
}

#[test]
fn a_move_that_is_cut_short_at_any_step_can_be_finished_and_undone() {
    let is_usable = |store: &mut MemoryStore| {
        store.scan(RETIRED, b"", 1).unwrap().is_empty() && !everything(store).is_empty()
    };
    for commits in 0..6 {
        let mut from = MemoryStore::default();
        let mut to = MemoryStore::default();
        commit(&mut from, (0..600).map(|number| put(&number.to_string(), "value")));
        let records = everything(&mut from);
        let commits_left = &AtomicI32::new(commits);
        let failing = |store: &MemoryStore| Failing { store: store.clone(), commits_left };
        migrate(&mut failing(&from), &mut failing(&to)).unwrap_err();
        assert!(!is_usable(&mut to));

        assert_eq!(migrate(&mut from, &mut to), Ok(Some(600)));
        assert!(everything(&mut to) == records && !is_usable(&mut from));
        assert_eq!(migrate(&mut from, &mut to), Ok(None));

        commit(&mut to, [rota_store::Change::Delete("7".into())]);
        assert_eq!(migrate(&mut to, &mut from), Ok(Some(599)));
        assert_eq!(everything(&mut from).len(), 599);
    }
}
