//! What the library calls, on a thread of its own. Each call is passed on to the server's thread.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_void};
use std::sync::{Mutex, OnceLock};

use bytes::Bytes;
use tokio::sync::mpsc::UnboundedSender;

use super::ffi::{self, Done, Fenced, Info, Process, Status, Upcalls};

/// The library's calls carry nothing of ours, and it can be started only once in a process.
static REQUESTS: OnceLock<UnboundedSender<Request>> = OnceLock::new();
/// The ranks that are connected, and have neither finalized nor aborted.
static UNFINISHED: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

static UPCALLS: Upcalls = Upcalls { connected, finalized, abort, fence, others: [0; _] };

/// Something that the library waits for.
pub(super) enum Request {
    /// All of this node's ranks have entered a fence, with this data.
    Fence(Bytes, FenceReply),
    Abort {
        rank: u32,
        code: i32,
    },
}

/// The way to let ranks out of a fence.
pub(super) struct FenceReply {
    callback: Fenced,
    /// The library's own pointer, which only it reads.
    context: usize,
}

impl FenceReply {
    /// Gives the data of all nodes, one after another, or with `None`, fails the fence.
    pub(super) fn send(self, data: Option<Vec<u8>>) {
        unsafe extern "C" fn release(data: *mut c_void) {
            // SAFETY: this is the box that is made below, and the library releases it once.
            drop(unsafe { Box::from_raw(data.cast::<Vec<u8>>()) });
        }
        let Some(callback) = self.callback else { return };
        let status = if data.is_some() { ffi::SUCCESS } else { ffi::ERROR };
        let data = Box::new(data.unwrap_or_default());
        let (start, length) = (data.as_ptr().cast(), data.len());
        let context = self.context as *mut c_void;
        // SAFETY: the callback may be called once from any thread, and the data lives until `release`.
        unsafe {
            callback(status, start, length, context, Some(release), Box::into_raw(data).cast())
        };
    }
}

/// The table for the library, whose requests then go to `requests`.
pub(super) fn install(requests: UnboundedSender<Request>) -> &'static Upcalls {
    REQUESTS.get_or_init(|| requests);
    &UPCALLS
}

/// Whether a rank whose connection has closed left others waiting for it.
pub(super) fn take_unfinished(rank: u32) -> bool {
    unfinished().remove(&rank)
}

fn unfinished() -> std::sync::MutexGuard<'static, BTreeSet<u32>> {
    UNFINISHED.lock().expect("a panic ends the process")
}

fn pass_on(request: Request) -> Status {
    match REQUESTS.get().map(|requests| requests.send(request)) {
        Some(Ok(())) => ffi::SUCCESS,
        _ => ffi::ERROR,
    }
}

unsafe extern "C" fn connected(
    who: *const Process,
    _: *mut c_void,
    _: Done,
    _: *mut c_void,
) -> Status {
    // SAFETY: the library passes a process that outlives this call.
    unfinished().insert(unsafe { (*who).rank });
    ffi::OPERATION_SUCCEEDED
}

unsafe extern "C" fn finalized(
    who: *const Process,
    _: *mut c_void,
    _: Done,
    _: *mut c_void,
) -> Status {
    // SAFETY: the library passes a process that outlives this call.
    unfinished().remove(unsafe { &(*who).rank });
    ffi::OPERATION_SUCCEEDED
}

/// The rank gets no answer. It waits until it is stopped with the others.
unsafe extern "C" fn abort(
    who: *const Process,
    _: *mut c_void,
    code: c_int,
    _message: *const c_char,
    _targets: *const Process,
    _target_count: usize,
    _: Done,
    _: *mut c_void,
) -> Status {
    // SAFETY: the library passes a process that outlives this call.
    let rank = unsafe { (*who).rank };
    unfinished().remove(&rank);
    pass_on(Request::Abort { rank, code })
}

unsafe extern "C" fn fence(
    members: *const Process,
    member_count: usize,
    _directives: *const Info,
    _directive_count: usize,
    data: *const u8,
    length: usize,
    callback: Fenced,
    context: *mut c_void,
) -> Status {
    // SAFETY: the library passes that many processes, which outlive this call.
    if member_count != 1 || unsafe { (*members).rank } != ffi::ALL_RANKS {
        return ffi::NOT_SUPPORTED;
    }
    let data = match length {
        0 => Bytes::new(),
        // SAFETY: the library passes that many bytes, which outlive this call.
        _ => Bytes::copy_from_slice(unsafe { std::slice::from_raw_parts(data, length) }),
    };
    pass_on(Request::Fence(data, FenceReply { callback, context: context as usize }))
}
