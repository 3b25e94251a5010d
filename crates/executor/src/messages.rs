//! What an executor and its workers say to each other.
//!
//! Both ends must be of one release, which a worker checks, so none of this is a stable format.

use std::time::Duration;

use bytes::Bytes;
use rota_model::ask::AskId;
use rota_protocol::{Fingerprint, Secret};
use serde::{Deserialize, Serialize};

use crate::call::CallId;

pub(crate) const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A worker is named by the grant that it runs on.
pub(crate) type WorkerId = AskId;

/// Tells a worker how to reach its client. It comes on stdin, where no process listing shows it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub(crate) release: String,
    /// In the order in which to try them.
    pub(crate) addresses: Vec<String>,
    /// Of the client's certificate, so that nobody else can send a worker a call.
    pub(crate) fingerprint: Fingerprint,
    pub(crate) greeting: Greeting,
}

/// A worker's first frame.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Greeting {
    pub(crate) worker: WorkerId,
    /// Known only to the client and its workers, so that nobody else is sent a call.
    pub(crate) secret: Secret,
}

/// A message, and bytes of any size that go with it.
#[derive(Debug)]
pub(crate) struct Parcel<M> {
    pub(crate) message: M,
    pub(crate) payload: Bytes,
}

impl<M> Parcel<M> {
    pub(crate) fn empty(message: M) -> Self {
        Self { message, payload: Bytes::new() }
    }
}

/// What a client sends to a worker.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum ToWorker {
    /// Comes first. Its payload says how to get ready.
    Setup,
    /// Its payload is the function of the calls that follow.
    Function { id: u64 },
    /// Its payload is the arguments.
    Call(CallId),
    /// There will be no more calls.
    Stop,
}

/// What a worker sends to its client.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum FromWorker {
    /// It has carried out its setup.
    Ready,
    /// Its payload is what the call returned or raised.
    Finished { call: CallId, has_raised: bool, took: Duration },
    /// It gives back a call that it has not started, because the one before is slow.
    Returned(CallId),
    /// Its payload is what was printed.
    Output { is_stderr: bool },
}
