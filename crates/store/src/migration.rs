//! Moving every record from one store to another.

use crate::store::key_after;
use crate::{Batch, Change, Record, Store, StoreError};

/// The key that marks a store which no manager may use. Its value is the reason.
pub const RETIRED: &[u8] = b"m/retired";
/// The reason while a store is being filled.
const PARTIAL: &str = "a migration into it was cut short; run `rota store migrate` again";
/// The reason once a store's records have all been copied.
const MOVED: &str = "its cluster has moved to another store; use that, or migrate it back";
/// Records that are read at a time, each of which may be a large one.
const PAGE_RECORDS: usize = 256;

/// Moves a cluster between stores. Returns how many records moved, or `None` if `to` already holds
/// a cluster or `from` holds none.
///
/// The two are never both usable, and a move that was cut short can be run again.
pub fn migrate(from: &mut dyn Store, to: &mut dyn Store) -> Result<Option<usize>, StoreError> {
    let source = Content::of(from)?;
    let target = Content::of(to)?;
    let can_move = match (source, target) {
        (_, Content::Cluster) | (Content::Nothing, _) => false,
        (Content::Cluster, _) => true,
        // An earlier move stopped just before its last commit.
        (Content::Partial | Content::Retired, target) => target == Content::Partial,
    };
    if !can_move {
        return Ok(None);
    }

    commit(to, [Change::Put(RETIRED.into(), PARTIAL.into())])?;
    let mut old_records = Cursor::default();
    while let Some(page) = old_records.next_page(to)? {
        commit(to, page.into_iter().map(|(key, _)| Change::Delete(key)))?;
    }
    let mut new_records = Cursor::default();
    let mut moved = 0;
    while let Some(page) = new_records.next_page(from)? {
        moved += page.len();
        commit(to, page.into_iter().map(|(key, value)| Change::Put(key, value)))?;
    }
    commit(from, [Change::Put(RETIRED.into(), MOVED.into())])?;
    commit(to, [Change::Delete(RETIRED.into())])?;
    Ok(Some(moved))
}

/// What a store holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Nothing,
    /// A cluster that a manager may use.
    Cluster,
    /// As much as was copied by a move that was cut short.
    Partial,
    /// A cluster that has moved elsewhere.
    Retired,
}

impl Content {
    fn of(store: &mut dyn Store) -> Result<Self, StoreError> {
        Ok(match store.scan(RETIRED, b"", 1)?.first() {
            Some((_, reason)) if reason == PARTIAL => Self::Partial,
            Some(_) => Self::Retired,
            None if store.scan(b"", b"", 1)?.is_empty() => Self::Nothing,
            None => Self::Cluster,
        })
    }
}

/// A walk through all of a store's records but [`RETIRED`].
#[derive(Default)]
struct Cursor {
    next_key: Vec<u8>,
}

impl Cursor {
    fn next_page(&mut self, store: &mut dyn Store) -> Result<Option<Vec<Record>>, StoreError> {
        let mut page = store.scan(b"", &self.next_key, PAGE_RECORDS)?;
        let Some((last_key, _)) = page.last() else { return Ok(None) };
        self.next_key = key_after(last_key);
        page.retain(|(key, _)| key != RETIRED);
        Ok(Some(page))
    }
}

fn commit(
    store: &mut dyn Store,
    changes: impl IntoIterator<Item = Change>,
) -> Result<(), StoreError> {
    store.commit(&Batch { changes: changes.into_iter().collect() })
}
