//! Typed reads and writes of the records that were saved.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rota_protocol::Document;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{decode, keys};

/// All the records of a store, in memory.
pub(super) struct Records<'a>(pub(super) &'a mut BTreeMap<Vec<u8>, Bytes>);

impl Records<'_> {
    pub(super) fn has(&self, key: &[u8]) -> bool {
        self.0.contains_key(key)
    }

    pub(super) fn get<T: Serialize + DeserializeOwned>(&self, key: &[u8]) -> Option<T> {
        decode(self.0.get(key)?.clone()).ok()
    }

    pub(super) fn set<T: Serialize + DeserializeOwned>(&mut self, key: &[u8], record: &T) {
        self.0.insert(key.to_vec(), Document::new(record).0);
    }

    pub(super) fn under(&self, prefix: &[u8]) -> impl Iterator<Item = (&Vec<u8>, &Bytes)> {
        self.0.range(prefix.to_vec()..).take_while(move |(key, _)| key.starts_with(prefix))
    }

    pub(super) fn remove_under(&mut self, prefix: &[u8]) {
        let keys: Vec<Vec<u8>> = self.under(prefix).map(|(key, _)| key.clone()).collect();
        for key in keys {
            self.0.remove(&key);
        }
    }

    /// The ids that have a record in any of these tables.
    pub(super) fn ids(&self, tables: &[&[u8]]) -> BTreeSet<u64> {
        let keys = tables.iter().flat_map(|table| self.under(table));
        ids_among(keys.map(|(key, _)| key), tables)
    }
}

/// The ids in those of the keys that belong to any of these tables.
pub(super) fn ids_among<'a>(
    keys: impl IntoIterator<Item = &'a Vec<u8>>,
    tables: &[&[u8]],
) -> BTreeSet<u64> {
    let id =
        |key: &Vec<u8>| tables.iter().find_map(|table| key.strip_prefix(*table).map(keys::id_in));
    keys.into_iter().filter_map(id).collect()
}
