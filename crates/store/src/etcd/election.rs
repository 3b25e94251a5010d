//! Who leads: whoever holds the key `leader`, which goes when their lease ends.

use bytes::Bytes;

use super::connection::read_pages;
use super::keys::{HEAD, LEADER, MANAGERS, RECORDS, head_value};
use super::messages::{Entry, Equals, GrantLease, Operation, Range, RevokeLease, Txn};
use super::{Etcd, EtcdStore, Term};
use crate::StoreError;

/// How long a leader's lease lasts without a renewal. It is the least that etcd grants.
const LEASE_S: i64 = 2;

/// What came of a campaign for the lead.
pub enum Election {
    Won(EtcdStore),
    /// Another manager leads, and this is its description.
    Lost(Bytes),
}

/// What any manager may do, whether or not it leads.
impl Etcd {
    /// Takes the lead if nobody has it. `description` tells the others who leads.
    pub fn campaign(&self, description: &Bytes) -> Result<Election, StoreError> {
        loop {
            if let Some(leader) = self.leader()? {
                return Ok(Election::Lost(leader.value));
            }
            let lease = self.call(&GrantLease { seconds: LEASE_S })?.id;
            self.call(&Txn {
                conditions: vec![Equals::absent(self.key(LEADER, b""))],
                operations: vec![
                    Operation::put_while(self.key(LEADER, b""), description.clone(), lease),
                    Operation::put(self.key(HEAD, b""), head_value(lease, 0)),
                ],
            })?;
            // The reply cannot say who won, since a try that was repeated may have lost to itself.
            if self.leader()?.is_some_and(|leader| leader.lease == lease) {
                let store = EtcdStore::open(self.clone(), Term::begin(self, lease))?;
                return Ok(Election::Won(store));
            }
        }
    }

    /// Ends at once a term that was won with this description, by a process that is known to be
    /// gone.
    pub fn resign(&self, description: &Bytes) -> Result<(), StoreError> {
        match self.leader()? {
            Some(leader) if leader.value == description => {
                self.call(&RevokeLease { id: leader.lease })
            }
            _ => Ok(()),
        }
    }

    fn leader(&self) -> Result<Option<Entry>, StoreError> {
        let mut found = self.call(&Range::single(self.key(LEADER, b"")))?;
        Ok(found.entries.pop())
    }

    /// Records where a manager can be reached.
    pub fn enrol(&self, addresses: &[String]) -> Result<(), StoreError> {
        let put = |address: &String| Operation::put(self.key(MANAGERS, address.as_bytes()), "");
        self.call(&Txn::unconditional(addresses.iter().map(put).collect()))?;
        Ok(())
    }

    /// Every address that has been enrolled.
    pub fn addresses(&self) -> Result<Vec<String>, StoreError> {
        let table = self.key(MANAGERS, b"");
        let entries = read_pages(&table, Range::default(), usize::MAX, |page| self.call(page))?;
        let address =
            |entry: &Entry| String::from_utf8_lossy(&entry.key[table.len()..]).into_owned();
        Ok(entries.iter().map(address).collect())
    }

    /// One small record as some member has it, which needs neither the lead nor a quorum.
    pub fn peek(&self, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        let range = Range { serializable: true, ..Range::single(self.key(RECORDS, key)) };
        Ok(self.call(&range)?.into_value())
    }
}
