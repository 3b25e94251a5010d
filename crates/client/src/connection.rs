//! Getting a call to the manager and its reply back, through restarts and changes of leader.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use backon::{ExponentialBuilder, RetryableWithContext};
use bytes::Bytes;
use rota_model::Name;
use rota_protocol::agent::LogName;
use rota_protocol::calls::{Call, Ping, ReadLog, Request, Response, is_change};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use rota_protocol::{Code, Document, Wire, failure};
use tokio::time::{Instant, timeout};

use crate::Error;

/// How long a call waits for a manager that is restarting, unless
/// [`Client::set_patience`](crate::Client::set_patience) says otherwise.
pub const DEFAULT_PATIENCE: Duration = Duration::from_secs(6);
/// How long one address has to accept a connection and answer its greeting.
pub(crate) const CONNECT_TIME: Duration = Duration::from_secs(5);
/// No call takes this long unless its connection has died without a word.
const CALL_TIME: Duration = Duration::from_secs(300);
/// A remote manager that is silent this long is pinged.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// After this many pings in a row go unanswered, another manager may lead.
const UNANSWERED_PINGS: u32 = 3;
/// The pauses between the tries of one call.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(5))
    .with_max_delay(Duration::from_millis(200))
    .without_max_times();

/// Only one call is under way at a time, so the ids of requests need only tell it from pings.
const CALL_ID: u64 = 0;
const PING_ID: u64 = 1;

/// A connection for calls, which is made when it is first used, and again when it must be.
pub(crate) struct Connection {
    pub(crate) endpoint: Endpoint,
    /// How long a call goes on trying after it first finds no manager.
    pub(crate) patience: Duration,
    /// It is here only between whole exchanges, so a call that is dropped does no harm.
    wire: Option<Wire>,
}

impl Connection {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, patience: DEFAULT_PATIENCE, wire: None }
    }

    /// Makes a call, and makes it again if no manager answers, until patience runs out.
    pub(crate) async fn call<C: Call>(&mut self, call: C) -> Result<C::Reply, Error> {
        let request = request(CALL_ID, &call);
        let endpoint = &self.endpoint;
        let is_in_doubt = AtomicBool::new(false);
        let try_once = |mut wire| {
            let (request, is_in_doubt) = (&request, &is_in_doubt);
            async move {
                let reply = exchange(endpoint, &mut wire, request, is_in_doubt).await;
                (wire, reply)
            }
        };
        let mut first_failure = None;
        let is_worth_retrying = |failure: &Error| {
            let waited = first_failure.get_or_insert_with(Instant::now).elapsed();
            failure.code == Code::Unreachable && waited < self.patience && !has_stopped(endpoint)
        };
        let tries = try_once.retry(BACKOFF).when(is_worth_retrying);
        let (wire, reply) = tries.context(self.wire.take()).await;
        self.wire = wire;
        match reply {
            Ok(reply) => Document::from_bytes(reply).read(),
            Err(failure) if is_change::<C>() && is_in_doubt.into_inner() && is_outage(&failure) => {
                let advice =
                    "the request was sent and may have been stored, so look before you repeat it";
                Err(Error::new(failure.code, format!("{advice}: {failure}")))
            }
            Err(failure) => Err(failure),
        }
    }

    /// All that has been written so far to a log on `node`.
    pub(crate) async fn read_log(&mut self, node: &Name, log: LogName) -> Result<Vec<u8>, Error> {
        let mut output = Vec::new();
        loop {
            let offset = output.len() as u64;
            let chunk = self.call(ReadLog { log, node: node.clone(), offset }).await?;
            if chunk.is_empty() {
                return Ok(output);
            }
            output.extend(chunk);
        }
    }
}

fn is_outage(failure: &Error) -> bool {
    matches!(failure.code, Code::Unreachable | Code::Unavailable)
}

/// Whether the manager stopped on purpose, in which case it has taken its socket away.
fn has_stopped(endpoint: &Endpoint) -> bool {
    matches!(endpoint, Endpoint::Local(socket) if !socket.exists())
}

/// Sends a request once, on the `idle` wire or on a new one. A wire that still works is left there.
/// If the answer is lost, `is_in_doubt` is set.
async fn exchange(
    endpoint: &Endpoint,
    idle: &mut Option<Wire>,
    request: &Request,
    is_in_doubt: &AtomicBool,
) -> Result<Bytes, Error> {
    let mut wire = match idle.take() {
        Some(wire) => wire,
        None => endpoint.connect(Purpose::Calls, CONNECT_TIME).await?.0,
    };
    wire.writer.queue(request).map_err(|error| failure!(Invalid, "{error}"))?;
    let round_trip = async {
        wire.writer.flush().await?;
        receive_reply(&mut wire, endpoint.is_remote()).await
    };
    let response = timeout(CALL_TIME, round_trip)
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()))
        .inspect_err(|_| is_in_doubt.store(true, Ordering::Relaxed))
        .map_err(|error| failure!(Unreachable, "lost the manager: {error}"))?;
    *idle = Some(wire);
    response.body
}

/// Waits for the response to the call, and meanwhile checks that a remote manager is still there.
async fn receive_reply(wire: &mut Wire, is_remote: bool) -> io::Result<Response> {
    let mut unanswered = 0;
    while unanswered < UNANSWERED_PINGS {
        let bytes_before = wire.reader.bytes_in_hand();
        if let Ok(received) = timeout(QUIET_TIME, wire.reader.receive::<Response>()).await {
            let response = received?;
            if response.id == CALL_ID {
                return Ok(response);
            }
            unanswered = 0;
        } else if is_remote && wire.reader.bytes_in_hand() == bytes_before {
            unanswered += 1;
            wire.writer.send(&request(PING_ID, &Ping {})).await?;
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

fn request<C: Call>(id: u64, call: &C) -> Request {
    Request { id, name: Name::new_static(C::NAME), body: Document::new(call).0 }
}
