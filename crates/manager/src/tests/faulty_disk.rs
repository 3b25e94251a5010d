//! A store in memory that fails as it is told to.

use std::sync::{Arc, Mutex, MutexGuard};

use rota_store::{Batch, MemoryStore, Record, Store, StoreError};

/// One manager's handle on the store. Its clones share the records and the faults.
#[derive(Clone, Default)]
pub(super) struct FaultyDisk {
    store: MemoryStore,
    /// Of the manager that was given this handle.
    term: u32,
    faults: Arc<Mutex<DiskFaults>>,
}

/// How the store behaves from now on.
#[derive(Default)]
pub(super) struct DiskFaults {
    /// The handles of earlier terms are fenced.
    term: u32,
    pub(super) is_full: bool,
    /// The last of these writes is stored and not acknowledged, as when the process dies just then.
    pub(super) writes_until_death: Option<u32>,
    /// So many reads fail, of records whose keys start with this.
    pub(super) failing_reads: (u32, &'static [u8]),
}

impl FaultyDisk {
    pub(super) fn faults(&self) -> MutexGuard<'_, DiskFaults> {
        self.faults.lock().unwrap()
    }

    /// The handle for a manager that is about to start.
    pub(super) fn begin_term(&self) -> Self {
        let mut faults = self.faults();
        faults.writes_until_death = None;
        faults.term += 1;
        Self { term: faults.term, ..self.clone() }
    }

    pub(super) fn keys(&self) -> Vec<Vec<u8>> {
        let records = self.store.clone().scan(b"", b"", usize::MAX).unwrap();
        records.into_iter().map(|(key, _)| key).collect()
    }
}

impl Store for FaultyDisk {
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        let full = || StoreError::Full { store: "test".to_owned() };
        let mut faults = self.faults.lock().unwrap();
        if faults.term != self.term {
            return Err(StoreError::Fenced { store: "test".to_owned() });
        }
        if faults.is_full || faults.writes_until_death == Some(0) {
            return Err(full());
        }
        self.store.commit(batch)?;
        faults.writes_until_death = faults.writes_until_death.map(|writes| writes - 1);
        if faults.writes_until_death == Some(0) { Err(full()) } else { Ok(()) }
    }

    fn scan(
        &mut self,
        prefix: &[u8],
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        let mut faults = self.faults.lock().unwrap();
        let (reads, failing_prefix) = &mut faults.failing_reads;
        if *reads > 0 && prefix.starts_with(failing_prefix) {
            *reads -= 1;
            return Err(StoreError::Unavailable {
                store: "test".to_owned(),
                cause: "I/O error".to_owned(),
            });
        }
        self.store.scan(prefix, from, limit)
    }
}
