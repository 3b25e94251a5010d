//! The store for several managers. Under the cluster's prefix, etcd holds:
//!
//! | Key | Value |
//! |---|---|
//! | `leader` | The leader's card, for as long as its lease lasts |
//! | `head` | That lease, and a count of its writes. Each write needs the last, and sets the next. |
//! | `format`, `managers/ADDRESS` | The format's version; nothing |
//! | `records/KEY` | A record, or its first piece |
//! | `pieces/KEY` + number | The other pieces of a record that no one request could carry |
//! | `staged/` + number | Parts of a batch that no one transaction could carry |
//! | `sealed` | Present once every part is staged, which is when that batch counts as stored |

mod connection;
mod election;
mod messages;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;

use crate::{Batch, Change, FORMAT_VERSION, Record, Store, StoreError};
use connection::{CALL_TIME, read_pages};
use messages::{Entry, Equals, Operation, Range, RevokeLease, Rpc, Txn};

pub use connection::{Etcd, EtcdOptions};
pub use election::{Election, Term};

const LEADER: &str = "leader";
const HEAD: &str = "head";
const FORMAT: &str = "format";
const MANAGERS: &str = "managers/";
const RECORDS: &str = "records/";
const PIECES: &str = "pieces/";
const STAGED: &str = "staged/";
const SEALED: &str = "sealed";

/// By default etcd takes 128 operations and 1.5 MiB in a request. The rest is for the store's own keys.
const TXN_OPERATIONS: usize = 125;
const TXN_BYTES: usize = 1 << 20;
const PIECE_BYTES: usize = 512 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Waits out etcd's own elections. If etcd stays out of reach the term ends, and so does the wait,
/// so a write is never reported as failed and then found stored.
pub struct EtcdStore {
    etcd: Etcd,
    term: Term,
    writes: u64,
    /// How many further pieces each large record has.
    pieces: HashMap<Vec<u8>, u32>,
    may_have_staged: bool,
}

impl Etcd {
    /// One small record as some member has it, which needs neither the lead nor a quorum.
    pub fn peek(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        let range = Range { key: self.key(RECORDS, key), serializable: true, ..Range::default() };
        Ok(self.call(&range)?.entries.pop().map(|entry| entry.value))
    }
}

impl EtcdStore {
    fn open(etcd: Etcd, term: Term) -> Result<Self, StoreError> {
        let mut store =
            Self { etcd, term, writes: 0, pieces: HashMap::new(), may_have_staged: true };
        match store.get(FORMAT)?.map(|text| String::from_utf8_lossy(&text).parse()) {
            Some(Ok(..=FORMAT_VERSION)) => {}
            Some(found) => {
                let (store, found) = (store.etcd.name(), found.unwrap_or(u32::MAX));
                return Err(StoreError::Newer { store, found });
            }
            None => {
                let key = store.etcd.key(FORMAT, b"");
                store.write(vec![Operation::put(key, FORMAT_VERSION.to_string())])?;
            }
        }
        store.settle_staged()?;
        let (table, keys) =
            (store.etcd.key(PIECES, b""), Range { keys_only: true, ..Range::default() });
        for entry in store.read(&table, keys, usize::MAX)? {
            if let Some((key, _number)) = entry.key[table.len()..].split_last_chunk::<4>() {
                *store.pieces.entry(key.to_vec()).or_default() += 1;
            }
        }
        Ok(store)
    }

    pub fn term(&self) -> Term {
        self.term.clone()
    }

    fn insist<R: Rpc>(&self, request: &R) -> Result<R::Reply, StoreError> {
        let began = Instant::now();
        while !self.term.is_over() {
            // A slow disk needs longer than a dead member deserves, so patience grows.
            match self.etcd.call_once(request, CALL_TIME + began.elapsed() / 2) {
                Err(StoreError::Unavailable { .. }) => std::thread::sleep(RETRY_PAUSE),
                outcome => return outcome,
            }
        }
        Err(StoreError::Fenced { store: self.etcd.name() })
    }

    fn get(&self, table: &str) -> Result<Option<Bytes>, StoreError> {
        let range = Range { key: self.etcd.key(table, b""), ..Range::default() };
        Ok(self.insist(&range)?.entries.pop().map(|entry| entry.value))
    }

    fn read(&self, prefix: &[u8], first: Range, limit: usize) -> Result<Vec<Entry>, StoreError> {
        read_pages(prefix, first, limit, |page| self.insist(page))
    }

    /// One transaction. A copy of it that etcd gets twice, or late, does nothing.
    fn write(&mut self, mut operations: Vec<Operation>) -> Result<(), StoreError> {
        let (key, lease) = (self.etcd.key(HEAD, b""), self.term.lease);
        let (last, next) = (head(lease, self.writes), head(lease, self.writes + 1));
        operations.push(Operation::put(key.clone(), next.clone()));
        let conditions =
            vec![Equals::leased(self.etcd.key(LEADER, b""), lease), Equals::holding(key, last)];
        let is_stored = self.insist(&Txn { conditions, operations })?.succeeded
            || self.get(HEAD)?.is_some_and(|found| found == next);
        if !is_stored {
            self.term.end();
            return Err(StoreError::Fenced { store: self.etcd.name() });
        }
        self.writes += 1;
        Ok(())
    }

    fn piece_key(&self, key: &[u8], number: u32) -> Vec<u8> {
        self.etcd.key(PIECES, &[key, &number.to_be_bytes()].concat())
    }

    fn operations_for(&self, key: &[u8], value: Option<&Bytes>) -> Vec<Operation> {
        let own = self.etcd.key(RECORDS, key);
        let mut operations = match value {
            None => vec![Operation::delete(own)],
            Some(value) => {
                let pieces = (0..=further_pieces(value)).map(|number| {
                    let start = number as usize * PIECE_BYTES;
                    value.slice(start..value.len().min(start + PIECE_BYTES))
                });
                let keys = [own].into_iter().chain((0..).map(|number| self.piece_key(key, number)));
                pieces.zip(keys).map(|(piece, key)| Operation::put(key, piece)).collect()
            }
        };
        let spare = value.map_or(0, further_pieces)..self.pieces.get(key).copied().unwrap_or(0);
        operations.extend(spare.map(|number| Operation::delete(self.piece_key(key, number))));
        operations
    }

    fn stage(&mut self, parts: Vec<Vec<Operation>>) -> Result<(), StoreError> {
        self.may_have_staged = true;
        let staged = parts.into_iter().zip(0_u32..).map(|(operations, number)| {
            let part = Txn { conditions: Vec::new(), operations }.encode_to_vec();
            Operation::put(self.etcd.key(STAGED, &number.to_be_bytes()), part)
        });
        let seal = Operation::put(self.etcd.key(SEALED, b""), "");
        in_transactions(staged.chain([seal])).into_iter().try_for_each(|some| self.write(some))
    }

    /// Applies what was staged if it was sealed, and otherwise drops it.
    fn settle_staged(&mut self) -> Result<(), StoreError> {
        if !self.may_have_staged {
            return Ok(());
        }
        let is_sealed = self.get(SEALED)?.is_some();
        for part in self.read(&self.etcd.key(STAGED, b""), Range::default(), usize::MAX)? {
            let txn = Txn::decode(part.value).map_err(|error| StoreError::Damaged {
                store: self.etcd.name(),
                cause: error.to_string(),
            })?;
            let changes = txn.operations.into_iter().filter(|_| is_sealed);
            self.write(changes.chain([Operation::delete(part.key)]).collect())?;
        }
        if is_sealed {
            self.write(vec![Operation::delete(self.etcd.key(SEALED, b""))])?;
        }
        self.may_have_staged = false;
        Ok(())
    }
}

impl Store for EtcdStore {
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        self.settle_staged()?;
        // etcd refuses a transaction that names a key twice.
        let mut latest = BTreeMap::new();
        for change in &batch.changes {
            match change {
                Change::Put(key, value) => latest.insert(key, Some(value)),
                Change::Delete(key) => latest.insert(key, None),
            };
        }
        let operations = latest.iter().flat_map(|(key, &value)| self.operations_for(key, value));
        let mut parts = in_transactions(operations);
        match parts.len() {
            0 | 1 => self.write(parts.pop().unwrap_or_default())?,
            _ => self.stage(parts)?,
        }
        for (key, value) in latest {
            match value.map_or(0, further_pieces) {
                0 => self.pieces.remove(key),
                count => self.pieces.insert(key.clone(), count),
            };
        }
        // The batch is stored. If this fails, the next call tries again and reports that.
        _ = self.settle_staged();
        Ok(())
    }

    fn scan(
        &mut self,
        prefix: &[u8],
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        self.settle_staged()?;
        let table = self.etcd.key(RECORDS, b"").len();
        let first = Range { key: self.etcd.key(RECORDS, from), ..Range::default() };
        let entries = self.read(&self.etcd.key(RECORDS, prefix), first, limit)?;
        let whole = |Entry { mut key, value, .. }| {
            key.drain(..table);
            let Some(&count) = self.pieces.get(&key) else { return Ok((key, value)) };
            let mut value = value.to_vec();
            for number in 0..count {
                let piece = Range { key: self.piece_key(&key, number), ..Range::default() };
                self.insist(&piece)?.entries.iter().for_each(|it| value.extend(&it.value));
            }
            Ok((key, value.into()))
        };
        entries.into_iter().map(whole).collect()
    }

    fn is_crowded(&self) -> bool {
        self.term.is_crowded()
    }
}

impl Drop for EtcdStore {
    /// So that the next leader need not wait for the lease to run out.
    fn drop(&mut self) {
        self.term.end();
        _ = self.etcd.call_once(&RevokeLease { id: self.term.lease }, CALL_TIME);
    }
}

fn head(lease: i64, writes: u64) -> Vec<u8> {
    format!("{lease:x} {writes}").into_bytes()
}

fn further_pieces(value: &Bytes) -> u32 {
    (value.len().saturating_sub(1) / PIECE_BYTES) as u32
}

fn in_transactions(operations: impl Iterator<Item = Operation>) -> Vec<Vec<Operation>> {
    let (mut parts, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for operation in operations {
        bytes += operation.encoded_len();
        match parts.last_mut().filter(|part| part.len() < TXN_OPERATIONS && bytes <= TXN_BYTES) {
            Some(part) => part.push(operation),
            None => {
                bytes = operation.encoded_len();
                parts.push(vec![operation]);
            }
        }
    }
    parts
}
