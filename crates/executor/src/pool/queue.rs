//! The calls that no worker has.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::call::{CallId, Function};

/// A call that has not ended.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) id: CallId,
    pub(super) function: Function,
    pub(super) arguments: Bytes,
    /// A worker has died while it held this call. From then on the call runs alone, so that the next
    /// death shows whether it is the cause.
    pub(super) is_suspect: bool,
    /// How many workers have died, and how many have gone silent, while they held only this call.
    pub(super) crashes: u32,
    pub(super) silences: u32,
}

/// Calls in the order of their ids, so that one which comes back goes before those that came later.
#[derive(Default)]
pub(super) struct Queue {
    entries: BTreeMap<CallId, Entry>,
    bytes: usize,
}

struct Entry {
    call: Call,
    /// What it adds to the queue's size. A function counts once for a run of calls that share it.
    bytes: usize,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// About how much the calls' functions and arguments take up.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn contains(&self, id: CallId) -> bool {
        self.entries.contains_key(&id)
    }

    pub(super) fn push(&mut self, call: Call) {
        let last = self.entries.last_key_value();
        let shares_function =
            last.is_some_and(|(_, last)| last.call.function.id == call.function.id);
        let function_bytes = if shares_function { 0 } else { call.function.code.len() };
        let bytes = function_bytes + call.arguments.len();
        self.bytes += bytes;
        let replaced = self.entries.insert(call.id, Entry { call, bytes });
        assert!(replaced.is_none(), "each call has an id of its own");
    }

    pub(super) fn first(&self) -> Option<&Call> {
        self.entries.first_key_value().map(|(_, entry)| &entry.call)
    }

    pub(super) fn pop(&mut self) -> Option<Call> {
        let (_, entry) = self.entries.pop_first()?;
        self.bytes -= entry.bytes;
        Some(entry.call)
    }

    pub(super) fn remove(&mut self, id: CallId) -> Option<Call> {
        let entry = self.entries.remove(&id)?;
        self.bytes -= entry.bytes;
        Some(entry.call)
    }
}
