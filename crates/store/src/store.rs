//! What every back end offers.

use bytes::Bytes;

use crate::StoreError;

/// An ordered map from keys to values that outlasts the process.
pub trait Store: Send {
    /// Applies the changes in order, all or none, and returns once they would survive a power cut.
    ///
    /// After an error that is not fatal, commit the same changes again. The failed try may yet
    /// turn out to be stored, whole, if the process dies first.
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError>;

    /// The first `limit` records, in key order, whose keys start with `prefix` and are not below
    /// `from`.
    fn scan(&mut self, prefix: &[u8], from: &[u8], limit: usize)
    -> Result<Vec<Record>, StoreError>;

    /// Whether the store is nearly full, so that what room is left should be kept for work that has
    /// been accepted.
    fn is_crowded(&self) -> bool {
        false
    }
}

/// A key and its value.
pub type Record = (Vec<u8>, Bytes);

/// Changes that are stored together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub changes: Vec<Change>,
}

/// A write to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put(Vec<u8>, Bytes),
    Delete(Vec<u8>),
}

/// The least key that is greater than `key`, from which a scan goes on.
pub(crate) fn key_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
