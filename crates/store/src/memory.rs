//! The store for tests and benchmarks.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;

use crate::{Batch, Change, Record, Store, StoreError};

/// A store that lasts as long as any of its clones, which share its records.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<BTreeMap<Vec<u8>, Bytes>>>);

impl MemoryStore {
    fn records(&self) -> MutexGuard<'_, BTreeMap<Vec<u8>, Bytes>> {
        self.0.lock().expect("nothing panics while it holds the records")
    }
}

impl Store for MemoryStore {
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        let mut records = self.records();
        for change in &batch.changes {
            match change {
                Change::Put(key, value) => records.insert(key.clone(), value.clone()),
                Change::Delete(key) => records.remove(key),
            };
        }
        Ok(())
    }

    fn scan(
        &mut self,
        prefix: &[u8],
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        let records = self.records();
        let start = Bound::Included(prefix.max(from));
        let range = records.range::<[u8], _>((start, Bound::Unbounded));
        let matching = range.take_while(|(key, _)| key.starts_with(prefix)).take(limit);
        Ok(matching.map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}
