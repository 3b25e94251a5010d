//! Records in etcd, as the leader reads and writes them.
//!
//! etcd limits the size of a request. So a large record is cut into *pieces*, and a large batch is
//! *staged*: written aside in parts, sealed, and only then applied.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use bytes::Bytes;
use prost::Message;

use super::connection::{CALL_TIME, read_pages};
use super::keys::{FORMAT, HEAD, LEADER, PIECES, RECORDS, SEALED, STAGED, head_value};
use super::messages::{Entry, Equals, Operation, Range, RevokeLease, Rpc, Txn};
use super::{Etcd, Term};
use crate::format::FORMAT_VERSION;
use crate::{Batch, Change, Record, Store, StoreError};

/// The most that one transaction carries. By default etcd takes 128 operations and 1.5 MiB, and the
/// rest is for the store's own keys.
const TXN_OPERATIONS: usize = 125;
const TXN_BYTES: usize = 1 << 20;
const PIECE_BYTES: usize = 512 << 10;
/// The number of a piece ends its key, as a big-endian `u32`.
const PIECE_NUMBER_BYTES: usize = size_of::<u32>();
/// etcd's size is checked each time that one part in this many of its quota has been written.
const CHECKS_PER_QUOTA: u64 = 64;
/// What etcd reckons that a key costs it, besides its own bytes and its value's.
const KEY_OVERHEAD_BYTES: u64 = 256;
/// The pauses between the tries of one request.
const BACKOFF: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(50)).without_max_times();

/// The store of a manager that has won an election, for as long as its term lasts.
///
/// It waits out etcd's own elections. If etcd stays out of reach the term ends, and so does the
/// wait, so a write is never reported as failed and then found stored.
pub struct EtcdStore {
    etcd: Etcd,
    term: Term,
    /// How many transactions have been stored in this term.
    writes: u64,
    /// How many further pieces each large record has.
    pieces: HashMap<Vec<u8>, u32>,
    may_have_staged: bool,
    /// About how much has been written since etcd's size was last checked.
    bytes_since_check: u64,
}

impl EtcdStore {
    /// Takes over from the last leader, finishing or dropping any batch that it left staged.
    pub(super) fn open(etcd: Etcd, term: Term) -> Result<Self, StoreError> {
        let mut store = Self {
            etcd,
            term,
            writes: 0,
            pieces: HashMap::new(),
            may_have_staged: true,
            bytes_since_check: 0,
        };
        store.check_format()?;
        store.finish_staged()?;
        store.pieces = store.count_pieces()?;
        Ok(store)
    }

    /// The term in which this store may be used.
    pub fn term(&self) -> Term {
        self.term.clone()
    }

    /// Refuses a newer format, and gives a new store the present one.
    fn check_format(&mut self) -> Result<(), StoreError> {
        let key = self.etcd.key(FORMAT, b"");
        let Some(text) = self.get(key.clone())? else {
            return self.write(vec![Operation::put(key, FORMAT_VERSION.to_string())]);
        };
        let found = String::from_utf8_lossy(&text).parse().unwrap_or(u32::MAX);
        if found > FORMAT_VERSION {
            return Err(StoreError::Newer { store: self.etcd.name(), found });
        }
        Ok(())
    }

    fn count_pieces(&self) -> Result<HashMap<Vec<u8>, u32>, StoreError> {
        let table = self.etcd.key(PIECES, b"");
        let only_keys = Range { keys_only: true, ..Range::default() };
        let mut counts = HashMap::new();
        for entry in self.read(&table, only_keys, usize::MAX)? {
            let numbered_key = &entry.key[table.len()..];
            if let Some((key, _number)) = numbered_key.split_last_chunk::<PIECE_NUMBER_BYTES>() {
                *counts.entry(key.to_vec()).or_default() += 1;
            }
        }
        Ok(counts)
    }

    /// Makes a request again and again, until etcd answers it or the term ends.
    fn call<R: Rpc>(&self, request: &R) -> Result<R::Reply, StoreError> {
        let began = Instant::now();
        let try_once = || {
            if self.term.is_over() {
                return Err(self.fenced());
            }
            // A slow disk needs longer than a dead member deserves, so patience grows.
            self.etcd.call_once(request, CALL_TIME + began.elapsed() / 2)
        };
        try_once.retry(BACKOFF).when(StoreError::is_unavailable).call()
    }

    fn fenced(&self) -> StoreError {
        StoreError::Fenced { store: self.etcd.name() }
    }

    fn get(&self, key: Vec<u8>) -> Result<Option<Bytes>, StoreError> {
        Ok(self.call(&Range::single(key))?.into_value())
    }

    fn read(&self, prefix: &[u8], first: Range, limit: usize) -> Result<Vec<Entry>, StoreError> {
        read_pages(prefix, first, limit, |page| self.call(page))
    }

    /// Stores one transaction, if this manager still leads. A copy of it that etcd gets twice, or
    /// late, does nothing.
    fn write(&mut self, mut operations: Vec<Operation>) -> Result<(), StoreError> {
        let lease = self.term.lease;
        let head = self.etcd.key(HEAD, b"");
        let next_head = head_value(lease, self.writes + 1);
        let conditions = vec![
            Equals::leased(self.etcd.key(LEADER, b""), lease),
            Equals::holding(head.clone(), head_value(lease, self.writes)),
        ];
        operations.push(Operation::put(head.clone(), next_head.clone()));
        let reply = self.call(&Txn { conditions, operations })?;
        // The conditions also fail if an earlier try was stored, and only its reply was lost.
        let is_stored = reply.succeeded || self.get(head)?.is_some_and(|found| found == next_head);
        if !is_stored {
            self.term.end();
            return Err(self.fenced());
        }
        self.writes += 1;
        Ok(())
    }

    fn piece_key(&self, key: &[u8], number: u32) -> Vec<u8> {
        self.etcd.key(PIECES, &[key, &number.to_be_bytes()].concat())
    }

    /// The operations that set a record to `value`, or with `None` delete it.
    fn operations_for(&self, key: &[u8], value: Option<&Bytes>) -> Vec<Operation> {
        let record_key = self.etcd.key(RECORDS, key);
        let mut operations = Vec::new();
        match value {
            None => operations.push(Operation::delete(record_key)),
            Some(value) => {
                let mut pieces = value.chunks(PIECE_BYTES).map(|piece| value.slice_ref(piece));
                operations.push(Operation::put(record_key, pieces.next().unwrap_or_default()));
                for (number, piece) in (0..).zip(pieces) {
                    operations.push(Operation::put(self.piece_key(key, number), piece));
                }
            }
        }
        let pieces_before = self.pieces.get(key).copied().unwrap_or(0);
        for left_over in further_pieces(value)..pieces_before {
            operations.push(Operation::delete(self.piece_key(key, left_over)));
        }
        operations
    }

    /// The whole value of a record, given its first piece.
    fn join_pieces(&self, key: &[u8], first_piece: Bytes) -> Result<Bytes, StoreError> {
        let Some(&count) = self.pieces.get(key) else { return Ok(first_piece) };
        let mut value = first_piece.to_vec();
        for number in 0..count {
            let piece = self.get(self.piece_key(key, number))?;
            value.extend_from_slice(&piece.unwrap_or_default());
        }
        Ok(value.into())
    }

    /// Makes room for a batch, or refuses a large one that would take etcd to its quota.
    ///
    /// A small one always goes ahead, since results and deletions are what make room.
    fn admit(&mut self, parts: &[Vec<Operation>]) -> Result<(), StoreError> {
        let operations = parts.iter().flatten().count() as u64;
        let bytes: usize = parts.iter().flatten().map(Message::encoded_len).sum();
        // What is staged is written twice.
        let copies = if parts.len() > 1 { 2 } else { 1 };
        let cost_bytes = copies * bytes as u64 + operations * KEY_OVERHEAD_BYTES;
        self.bytes_since_check += cost_bytes;
        if self.bytes_since_check < self.etcd.options().quota_bytes / CHECKS_PER_QUOTA {
            return Ok(());
        }
        // etcd's own figure lags a little, so what was written lately is counted again.
        let fits = self.term.room.make_room(self.bytes_since_check);
        self.bytes_since_check = 0;
        if !fits && bytes > TXN_BYTES {
            return Err(StoreError::NoRoom { store: self.etcd.name() });
        }
        Ok(())
    }

    /// Writes the parts of a batch aside, and then seals them.
    fn stage(&mut self, parts: Vec<Vec<Operation>>) -> Result<(), StoreError> {
        self.may_have_staged = true;
        let mut puts = Vec::new();
        for (number, operations) in (0_u32..).zip(parts) {
            let part = Txn::unconditional(operations).encode_to_vec();
            puts.push(Operation::put(self.etcd.key(STAGED, &number.to_be_bytes()), part));
        }
        puts.push(Operation::put(self.etcd.key(SEALED, b""), ""));
        for transaction in split_into_transactions(puts) {
            self.write(transaction)?;
        }
        Ok(())
    }

    /// Applies what was staged if it was sealed, and otherwise drops it.
    fn finish_staged(&mut self) -> Result<(), StoreError> {
        if !self.may_have_staged {
            return Ok(());
        }
        let seal = self.etcd.key(SEALED, b"");
        let is_sealed = self.get(seal.clone())?.is_some();
        for part in self.read(&self.etcd.key(STAGED, b""), Range::default(), usize::MAX)? {
            let staged = Txn::decode(part.value).map_err(|error| StoreError::DamagedInEtcd {
                store: self.etcd.name(),
                cause: error.to_string(),
            })?;
            let mut operations = if is_sealed { staged.operations } else { Vec::new() };
            operations.push(Operation::delete(part.key));
            self.write(operations)?;
        }
        if is_sealed {
            self.write(vec![Operation::delete(seal)])?;
        }
        self.may_have_staged = false;
        Ok(())
    }
}

impl Store for EtcdStore {
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        self.finish_staged()?;
        // etcd refuses a transaction that names a key twice.
        let mut latest = BTreeMap::new();
        for change in &batch.changes {
            match change {
                Change::Put(key, value) => latest.insert(key, Some(value)),
                Change::Delete(key) => latest.insert(key, None),
            };
        }
        let operations = latest.iter().flat_map(|(key, &value)| self.operations_for(key, value));
        let mut parts = split_into_transactions(operations);
        self.admit(&parts)?;
        if parts.len() > 1 {
            self.stage(parts)?;
        } else {
            self.write(parts.pop().unwrap_or_default())?;
        }
        for (key, value) in latest {
            match further_pieces(value) {
                0 => self.pieces.remove(key),
                count => self.pieces.insert(key.clone(), count),
            };
        }
        // The batch is stored. If this fails, the next call tries again and reports that.
        _ = self.finish_staged();
        Ok(())
    }

    fn scan(
        &mut self,
        prefix: &[u8],
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        self.finish_staged()?;
        let table = self.etcd.key(RECORDS, b"");
        let first = Range { key: self.etcd.key(RECORDS, from), ..Range::default() };
        let mut records = Vec::new();
        for entry in self.read(&self.etcd.key(RECORDS, prefix), first, limit)? {
            let key = entry.key[table.len()..].to_vec();
            let value = self.join_pieces(&key, entry.value)?;
            records.push((key, value));
        }
        Ok(records)
    }

    fn is_crowded(&self) -> bool {
        self.term.room.is_crowded()
    }
}

impl Drop for EtcdStore {
    /// Gives up the lead, so that the next leader need not wait for the lease to run out.
    fn drop(&mut self) {
        self.term.end();
        // If etcd is out of reach, the lease runs out by itself.
        _ = self.etcd.call_once(&RevokeLease { id: self.term.lease }, CALL_TIME);
    }
}

/// How many pieces a value has besides its first.
fn further_pieces(value: Option<&Bytes>) -> u32 {
    match value {
        Some(value) if !value.is_empty() => (value.len().div_ceil(PIECE_BYTES) - 1) as u32,
        _ => 0,
    }
}

/// Groups operations, in order, into transactions that are small enough for etcd.
fn split_into_transactions(operations: impl IntoIterator<Item = Operation>) -> Vec<Vec<Operation>> {
    let mut transactions = Vec::<Vec<Operation>>::new();
    let mut bytes_in_last = 0;
    for operation in operations {
        let bytes = operation.encoded_len();
        if let Some(last) = transactions.last_mut()
            && last.len() < TXN_OPERATIONS
            && bytes_in_last + bytes <= TXN_BYTES
        {
            last.push(operation);
            bytes_in_last += bytes;
        } else {
            transactions.push(vec![operation]);
            bytes_in_last = bytes;
        }
    }
    transactions
}
