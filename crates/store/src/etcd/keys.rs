//! The keys that etcd holds under a cluster's prefix.

/// The leader's description of itself, for as long as its lease lasts.
pub(super) const LEADER: &str = "leader";
/// That lease, and a count of its writes. Each write needs the last count, and sets the next.
pub(super) const HEAD: &str = "head";
/// The version of the format.
pub(super) const FORMAT: &str = "format";
/// Followed by a manager's address. The value is empty.
pub(super) const MANAGERS: &str = "managers/";
/// Followed by a record's key: the record, or its first piece.
pub(super) const RECORDS: &str = "records/";
/// Followed by a key and a number: the further pieces of a record that no one request could carry.
pub(super) const PIECES: &str = "pieces/";
/// Followed by a number: the parts of a batch that no one transaction could carry.
pub(super) const STAGED: &str = "staged/";
/// Present once every part is staged, which is when that batch counts as stored.
pub(super) const SEALED: &str = "sealed";

/// The value of [`HEAD`].
pub(super) fn head_value(lease: i64, writes: u64) -> Vec<u8> {
    format!("{lease:x} {writes}").into_bytes()
}
