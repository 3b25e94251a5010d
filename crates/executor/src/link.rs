//! A worker's end of its connection.
//!
//! A thread of its own reads and writes, while the worker's main thread runs calls. So results leave,
//! and the client's end is noticed, even during a call that never yields.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rota_protocol::{Document, Reader, Wire, Writer, tls};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::call::{CallId, Function};
use crate::channel::{self, BEAT_PERIOD};
use crate::messages::{FromWorker, Invitation, Parcel, RELEASE, ToWorker};

/// How long each of the client's addresses has to answer, in the first round and in the second.
const CONNECT_TIMES: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(15)];
/// While more calls wait, a result is held back this long at most, to share a write with theirs.
const FLUSH_PERIOD: Duration = Duration::from_millis(2);
/// The calls that wait behind one that has run this long are given back, for other workers to run.
const SLOW_CALL: Duration = Duration::from_millis(50);
/// The main thread waits while this much is unsent, which bounds the worker's memory.
const MOST_UNSENT_BYTES: usize = 1 << 20;

/// What a worker is to do next.
#[derive(Debug)]
pub enum Order {
    /// Get ready as these bytes say, and then call [`Link::ready`].
    Setup(Bytes),
    /// Run the function on the arguments, and then call [`Link::finish`].
    Call {
        id: CallId,
        function: Function,
        arguments: Bytes,
    },
    Stop,
}

/// A worker's connection to its client. If that is lost, the process ends at once.
#[derive(Clone, Default)]
pub struct Link(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// For the worker's threads: an order has come, or what was unsent has been taken.
    changed: Condvar,
    /// For the connection's thread.
    needs_attention: Notify,
}

#[derive(Default)]
struct State {
    orders: VecDeque<Order>,
    /// The call that the main thread runs, and since when.
    running: Option<(CallId, Instant)>,
    unsent: Vec<Parcel<FromWorker>>,
    unsent_bytes: usize,
}

impl Link {
    /// Connects to the client that wrote this invitation.
    pub fn open(invitation: Bytes) -> io::Result<Self> {
        let invitation: Invitation =
            Document::from_bytes(invitation).read().map_err(io::Error::other)?;
        if invitation.release != RELEASE {
            return Err(io::Error::other(format!(
                "the node has rota {RELEASE}, and the client has {}; install the same on both",
                invitation.release
            )));
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let Wire { reader, writer } = runtime.block_on(connect(&invitation))?;
        let link = Self::default();
        let served = link.clone();
        std::thread::Builder::new().name("rota-link".to_owned()).spawn(move || {
            let error = runtime.block_on(async {
                tokio::select! {
                    Err(error) = served.read(reader) => error,
                    Err(error) = served.write(writer) => error,
                }
            });
            _ = writeln!(io::stderr(), "rota: the worker has lost its client: {error}");
            // SAFETY: the call takes no pointer. It runs no handler that could wait for the main thread.
            unsafe { libc::_exit(1) }
        })?;
        Ok(link)
    }

    /// Waits for the next order, for so long at most.
    pub fn next(&self, patience: Duration) -> Option<Order> {
        let is_idle = |state: &mut State| state.orders.is_empty();
        let waited = self.0.changed.wait_timeout_while(self.lock(), patience, is_idle);
        let (mut state, _) = waited.expect("no thread panics with the lock");
        let order = state.orders.pop_front()?;
        if let Order::Call { id, .. } = order {
            state.running = Some((id, Instant::now()));
        }
        Some(order)
    }

    pub fn ready(&self) {
        self.post(Parcel::empty(FromWorker::Ready));
    }

    /// Answers the call that [`Self::next`] gave last.
    pub fn finish(&self, has_raised: bool, value: Bytes) {
        let Some((call, began)) = self.lock().running.take() else { return };
        let message = FromWorker::Finished { call, has_raised, took: began.elapsed() };
        self.post(Parcel { message, payload: value });
    }

    /// Has the client print this.
    pub fn print(&self, is_stderr: bool, text: Bytes) {
        self.post(Parcel { message: FromWorker::Output { is_stderr }, payload: text });
    }

    fn post(&self, parcel: Parcel<FromWorker>) {
        let is_full = |state: &mut State| state.unsent_bytes >= MOST_UNSENT_BYTES;
        let waited = self.0.changed.wait_while(self.lock(), is_full);
        let mut state = waited.expect("no thread panics with the lock");
        state.unsent_bytes += size_of_val(&parcel) + parcel.payload.len();
        state.unsent.push(parcel);
        // With half of its calls done, it is time for the client to send more.
        if state.unsent.len() >= state.orders.len() || is_full(&mut state) {
            self.0.needs_attention.notify_one();
        }
    }

    async fn read(&self, mut reader: Reader) -> io::Result<()> {
        let mut current = None;
        loop {
            let Parcel { message, payload } = channel::receive(&mut reader).await?;
            let order = match message {
                ToWorker::Function { id } => {
                    current = Some(Function { id, code: payload });
                    continue;
                }
                ToWorker::Call(id) => {
                    let function = current.clone().ok_or(io::ErrorKind::InvalidData)?;
                    Order::Call { id, function, arguments: payload }
                }
                ToWorker::Setup => Order::Setup(payload),
                ToWorker::Stop => Order::Stop,
            };
            let mut state = self.lock();
            state.orders.push_back(order);
            let is_first = state.orders.len() == 1;
            drop(state);
            if is_first {
                self.0.changed.notify_all();
                self.0.needs_attention.notify_one();
            }
        }
    }

    async fn write(&self, mut writer: Writer) -> io::Result<()> {
        let mut last_write = Instant::now();
        loop {
            let period = if self.lock().orders.is_empty() { BEAT_PERIOD } else { FLUSH_PERIOD };
            _ = timeout(period, self.0.needs_attention.notified()).await;
            let parcels = self.take_unsent();
            if !parcels.is_empty() {
                channel::send(&mut writer, parcels).await?;
            } else if last_write.elapsed() >= BEAT_PERIOD {
                channel::send_beat(&mut writer).await?;
            } else {
                continue;
            }
            last_write = Instant::now();
        }
    }

    /// All that is to be sent, with the calls that are stuck behind a slow one.
    fn take_unsent(&self) -> Vec<Parcel<FromWorker>> {
        let mut state = self.lock();
        let mut parcels = std::mem::take(&mut state.unsent);
        if std::mem::take(&mut state.unsent_bytes) >= MOST_UNSENT_BYTES {
            self.0.changed.notify_all();
        }
        if state.running.is_some_and(|(_, began)| began.elapsed() >= SLOW_CALL) {
            while let Some(&Order::Call { id, .. }) = state.orders.front() {
                state.orders.pop_front();
                parcels.push(Parcel::empty(FromWorker::Returned(id)));
            }
        }
        parcels
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("no thread panics with the lock")
    }
}

async fn connect(invitation: &Invitation) -> io::Result<Wire> {
    let mut causes = Vec::new();
    for patience in CONNECT_TIMES {
        causes.clear();
        for address in &invitation.addresses {
            let dialled = timeout(patience, tls::connect(address, invitation.fingerprint)).await;
            match dialled.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                Ok(mut wire) => {
                    wire.writer.send(&invitation.greeting).await?;
                    return Ok(wire);
                }
                Err(error) => causes.push(format!("{address} ({error})")),
            }
        }
    }
    Err(io::Error::other(format!(
        "the node cannot reach the client at {}; run the client on a machine that the nodes can \
         reach, or give the executor `listen` and `advertise`",
        causes.join(" or ")
    )))
}
