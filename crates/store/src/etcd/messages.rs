//! The few fields of etcd's v3 API that Rota uses, written out so that the build needs no `protoc`.

use bytes::Bytes;

/// What a condition compares: the values of etcd's `CompareTarget`.
const TARGET_CREATE_REVISION: i32 = 1;
const TARGET_VALUE: i32 = 3;
const TARGET_LEASE: i32 = 4;
/// The lease of a key that lasts for good.
const NO_LEASE: i64 = 0;

/// A request, and where it goes.
pub(super) trait Rpc: prost::Message + Clone + 'static {
    const PATH: &str;
    type Reply: prost::Message + Default + 'static;
}

macro_rules! rpcs {
    ($($request:ty => $path:literal -> $reply:ty;)*) => {$(
        impl Rpc for $request {
            const PATH: &str = concat!("/etcdserverpb.", $path);
            type Reply = $reply;
        }
    )*};
}

rpcs! {
    Range => "KV/Range" -> Found;
    Txn => "KV/Txn" -> TxnReply;
    Compact => "KV/Compact" -> ();
    GrantLease => "Lease/LeaseGrant" -> Lease;
    RenewLease => "Lease/LeaseKeepAlive" -> Lease;
    RevokeLease => "Lease/LeaseRevoke" -> ();
    Authenticate => "Auth/Authenticate" -> Token;
    GetStatus => "Maintenance/Status" -> Status;
}

/// What etcd says of itself in a reply.
#[derive(Clone, prost::Message)]
pub(super) struct Header {
    #[prost(int64, tag = "3")]
    pub(super) revision: i64,
}

/// A request for the entries from `key` up to, but not including, `end`.
#[derive(Clone, prost::Message)]
pub(super) struct Range {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Vec<u8>,
    /// If this is empty, the range is `key` alone.
    #[prost(bytes = "vec", tag = "2")]
    pub(super) end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub(super) limit: i64,
    /// Any one member answers, even without a quorum.
    #[prost(bool, tag = "7")]
    pub(super) serializable: bool,
    #[prost(bool, tag = "8")]
    pub(super) keys_only: bool,
}

impl Range {
    pub(super) fn single(key: Vec<u8>) -> Self {
        Self { key, ..Self::default() }
    }
}

/// The reply to a [`Range`]. `more` is set if its limit cut it short.
#[derive(Clone, prost::Message)]
pub(super) struct Found {
    #[prost(message, optional, tag = "1")]
    pub(super) header: Option<Header>,
    #[prost(message, repeated, tag = "2")]
    pub(super) entries: Vec<Entry>,
    #[prost(bool, tag = "3")]
    pub(super) more: bool,
}

impl Found {
    /// The value of the single key that was asked for, if it exists.
    pub(super) fn into_value(mut self) -> Option<Bytes> {
        self.entries.pop().map(|entry| entry.value)
    }
}

/// A key, with its value and its lease.
#[derive(Clone, prost::Message)]
pub(super) struct Entry {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Vec<u8>,
    #[prost(bytes = "bytes", tag = "5")]
    pub(super) value: Bytes,
    #[prost(int64, tag = "6")]
    pub(super) lease: i64,
}

/// A transaction: operations that are all carried out if every condition holds, and otherwise none.
#[derive(Clone, prost::Message)]
pub(super) struct Txn {
    #[prost(message, repeated, tag = "1")]
    pub(super) conditions: Vec<Equals>,
    #[prost(message, repeated, tag = "2")]
    pub(super) operations: Vec<Operation>,
}

impl Txn {
    pub(super) fn unconditional(operations: Vec<Operation>) -> Self {
        Self { conditions: Vec::new(), operations }
    }
}

/// Whether a transaction's conditions held.
#[derive(Clone, prost::Message)]
pub(super) struct TxnReply {
    #[prost(bool, tag = "2")]
    pub(super) succeeded: bool,
}

/// A transaction's condition on one key.
#[derive(Clone, prost::Message)]
pub(super) struct Equals {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes = "vec", tag = "3")]
    key: Vec<u8>,
    #[prost(int64, optional, tag = "5")]
    create_revision: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "7")]
    value: Option<Vec<u8>>,
    #[prost(int64, optional, tag = "8")]
    lease: Option<i64>,
}

impl Equals {
    pub(super) fn absent(key: Vec<u8>) -> Self {
        Self { target: TARGET_CREATE_REVISION, key, create_revision: Some(0), ..Self::default() }
    }

    pub(super) fn holding(key: Vec<u8>, value: Vec<u8>) -> Self {
        Self { target: TARGET_VALUE, key, value: Some(value), ..Self::default() }
    }

    pub(super) fn leased(key: Vec<u8>, lease: i64) -> Self {
        Self { target: TARGET_LEASE, key, lease: Some(lease), ..Self::default() }
    }
}

/// A write within a transaction. Exactly one field is set.
#[derive(Clone, prost::Message)]
pub(super) struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Delete>,
}

impl Operation {
    pub(super) fn put(key: Vec<u8>, value: impl Into<Bytes>) -> Self {
        Self::put_while(key, value, NO_LEASE)
    }

    /// Puts a key that goes when the lease ends.
    pub(super) fn put_while(key: Vec<u8>, value: impl Into<Bytes>, lease: i64) -> Self {
        Self { put: Some(Put { key, value: value.into(), lease }), delete: None }
    }

    pub(super) fn delete(key: Vec<u8>) -> Self {
        Self { put: None, delete: Some(Delete { key }) }
    }
}

#[derive(Clone, prost::Message)]
struct Put {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
    #[prost(int64, tag = "3")]
    lease: i64,
}

#[derive(Clone, prost::Message)]
struct Delete {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
}

/// A request to drop the history before a revision.
#[derive(Clone, prost::Message)]
pub(super) struct Compact {
    #[prost(int64, tag = "1")]
    pub(super) revision: i64,
}

/// A request for a new lease.
#[derive(Clone, prost::Message)]
pub(super) struct GrantLease {
    #[prost(int64, tag = "1")]
    pub(super) seconds: i64,
}

/// A request to start a lease's time afresh.
#[derive(Clone, prost::Message)]
pub(super) struct RenewLease {
    #[prost(int64, tag = "1")]
    pub(super) id: i64,
}

/// A request to end a lease now, and with it its keys.
#[derive(Clone, prost::Message)]
pub(super) struct RevokeLease {
    #[prost(int64, tag = "1")]
    pub(super) id: i64,
}

/// A lease, and how long it has left.
#[derive(Clone, prost::Message)]
pub(super) struct Lease {
    #[prost(int64, tag = "2")]
    pub(super) id: i64,
    #[prost(int64, tag = "3")]
    pub(super) seconds: i64,
}

impl Lease {
    pub(super) fn has_expired(&self) -> bool {
        self.seconds <= 0
    }
}

/// A request to sign in.
#[derive(Clone, prost::Message)]
pub(super) struct Authenticate {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    pub(super) password: String,
}

/// What a client that has signed in sends with each request.
#[derive(Clone, prost::Message)]
pub(super) struct Token {
    #[prost(string, tag = "2")]
    pub(super) token: String,
}

/// A request for one member's [`Status`].
#[derive(Clone, prost::Message)]
pub(super) struct GetStatus {}

/// A member's revision, and the size of its data.
#[derive(Clone, prost::Message)]
pub(super) struct Status {
    #[prost(message, optional, tag = "1")]
    pub(super) header: Option<Header>,
    #[prost(int64, tag = "9")]
    pub(super) bytes_in_use: i64,
    /// It is zero before etcd 3.6.
    #[prost(int64, tag = "12")]
    pub(super) quota_bytes: i64,
}
