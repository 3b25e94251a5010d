use rota_store::{Batch, MemoryStore, RETIRED, Record, Store, StoreError, migrate};

use crate::{commit, everything, put};

/// Fails once the stores that share its count have made that many commits.
struct Mortal<'a>(MemoryStore, &'a std::sync::atomic::AtomicI32);

impl Store for Mortal<'_> {
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        match self.1.fetch_sub(1, std::sync::atomic::Ordering::Relaxed) {
            1.. => self.0.commit(batch),
            _ => Err(StoreError::Full { store: "test".to_owned() }),
        }
    }

    fn scan(
        &mut self,
        prefix: &[u8],
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        self.0.scan(prefix, from, limit)
    }
}

#[test]
fn a_move_that_is_cut_short_at_any_step_can_be_finished_and_undone() {
    let is_usable = |store: &mut MemoryStore| {
        store.scan(RETIRED, b"", 1).unwrap().is_empty() && !everything(store).is_empty()
    };
    for commits in 0..6 {
        let (mut from, mut to) = (MemoryStore::default(), MemoryStore::default());
        commit(&mut from, (0..600).map(|number| put(&number.to_string(), "value")));
        let (records, left) = (everything(&mut from), commits.into());
        migrate(&mut Mortal(from.clone(), &left), &mut Mortal(to.clone(), &left)).unwrap_err();
        assert!(!is_usable(&mut to));

        assert_eq!(migrate(&mut from, &mut to), Ok(Some(600)));
        assert!(everything(&mut to) == records && !is_usable(&mut from));
        assert_eq!(migrate(&mut from, &mut to), Ok(None));

        commit(&mut to, [rota_store::Change::Delete("7".into())]);
        assert_eq!(migrate(&mut to, &mut from), Ok(Some(599)));
        assert_eq!(everything(&mut from).len(), 599);
    }
}
