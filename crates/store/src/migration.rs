//! Moving every record from one store to another.

use bytes::Bytes;

use crate::{Batch, Change, Store, StoreError};

/// Set in a store that no manager may use, to the reason.
pub const RETIRED: &[u8] = b"m/retired";
/// Records at a time, each of which may be a large one.
const PAGE: usize = 256;

/// Returns how many records moved, or `None` if `to` already holds a cluster or `from` holds none.
///
/// The two are never both usable, and a move that was cut short can be run again.
pub fn migrate(from: &mut dyn Store, to: &mut dyn Store) -> Result<Option<usize>, StoreError> {
    const PARTIAL: &str = "a migration into it was cut short; run `rota store migrate` again";
    const MOVED: &str = "its cluster has moved to another store; use that, or migrate it back";
    let (source, target) = (retirement(from)?, retirement(to)?);
    let lacks_last_step = source.is_some() && target.as_deref() == Some(PARTIAL.as_bytes());
    let has_cluster = |store: &mut dyn Store, retired: &Option<Bytes>| {
        Ok::<_, StoreError>(retired.is_none() && !store.scan(b"", b"", 1)?.is_empty())
    };
    if has_cluster(to, &target)? || !has_cluster(from, &source)? && !lacks_last_step {
        return Ok(None);
    }

    commit(to, vec![Change::Put(RETIRED.into(), PARTIAL.into())])?;
    let mut start = Vec::new();
    while let Some(page) = next_page(to, &mut start)? {
        commit(to, page.into_iter().map(|(key, _)| Change::Delete(key)).collect())?;
    }
    let (mut start, mut moved) = (Vec::new(), 0);
    while let Some(page) = next_page(from, &mut start)? {
        moved += page.len();
        commit(to, page.into_iter().map(|(key, value)| Change::Put(key, value)).collect())?;
    }
    commit(from, vec![Change::Put(RETIRED.into(), MOVED.into())])?;
    commit(to, vec![Change::Delete(RETIRED.into())])?;
    Ok(Some(moved))
}

fn retirement(store: &mut dyn Store) -> Result<Option<Bytes>, StoreError> {
    Ok(store.scan(RETIRED, b"", 1)?.pop().map(|(_, reason)| reason))
}

fn next_page(
    store: &mut dyn Store,
    start: &mut Vec<u8>,
) -> Result<Option<Vec<crate::Record>>, StoreError> {
    let page = store.scan(b"", start, PAGE)?;
    let Some((last, _)) = page.last() else { return Ok(None) };
    *start = [last, &[0][..]].concat();
    Ok(Some(page.into_iter().filter(|(key, _)| key != RETIRED).collect()))
}

fn commit(store: &mut dyn Store, changes: Vec<Change>) -> Result<(), StoreError> {
    store.commit(&Batch { changes })
}
