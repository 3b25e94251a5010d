//! Calls, and what the executor's owner hears of them.

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;

/// Names a call. The caller chooses it, and calls that wait start in the order of their ids.
pub type CallId = u64;

/// An encoded function. A worker that gets several calls of it in a row is sent it once.
#[derive(Clone, Debug)]
pub struct Function {
    /// Unique within the client's process.
    pub id: u64,
    pub code: Bytes,
}

impl Function {
    pub fn new(code: Bytes) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), code }
    }
}

/// Something that the executor's owner must hear. Each call has one of the first three.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// The call ran to its end. `value` is what it returned, or what it raised.
    Finished { call: CallId, has_raised: bool, value: Bytes },
    /// The call is given up, because its workers keep ending.
    Failed { call: CallId, message: String },
    /// The call was waiting when all such calls were cancelled.
    Cancelled { call: CallId },
    /// A worker has printed this.
    Output { is_stderr: bool, text: Bytes },
    /// Something that the user should be told, and that stops nothing.
    Notice(String),
}
