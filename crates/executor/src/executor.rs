//! An executor as its owner holds it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rota_client::{Client, JobId, Session, SessionOptions, Submission};
use rota_protocol::calls::{CheckJob, GetStatus};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::{Failure, failure};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::call::{CallId, Event, Function};
use crate::driver::Driver;
use crate::listener::{Addresses, Listener};
use crate::pool::Limits;
use crate::shared::{Shared, State};
use crate::supervision::Supervisor;

/// How long the manager has to store the session's end. Without it, the session expires.
const END_TIME: Duration = Duration::from_secs(15);

/// What a new executor is to be.
pub struct Options {
    /// A job of one task, which is a worker: what it needs, where, and the command that starts it.
    /// That command must pass its stdin to [`Link::open`](crate::Link::open).
    pub worker: Submission,
    /// What each worker gets as its [`Order::Setup`](crate::Order::Setup).
    pub setup: Bytes,
    pub limits: Limits,
    pub addresses: Addresses,
}

/// Runs calls on the workers of one session, with a thread of its own.
///
/// Any thread may call it, and only [`Self::next_events`] waits. Dropping it ends the workers.
pub struct Executor {
    shared: Arc<Shared>,
    job: JobId,
}

impl Executor {
    /// Returns once the session has begun. It is refused if a job like its worker would be.
    pub async fn start(endpoint: Endpoint, options: Options) -> Result<Self, Failure> {
        let shared = Arc::new(Shared::new(options.limits));
        let (started, start) = oneshot::channel();
        let driven = shared.clone();
        let spawn = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            std::thread::Builder::new().name("rota-executor".to_owned()).spawn(move || {
                let outcome = runtime.block_on(run(endpoint, options, driven.clone(), started));
                runtime.shutdown_background();
                driven.lock().outcome = Some(outcome);
                driven.has_news.notify_all();
            })
        };
        spawn().map_err(|error| failure!(Unavailable, "cannot start a thread: {error}"))?;
        let job = start.await.expect("the thread says whether it has started")?;
        Ok(Self { shared, job })
    }

    /// The session's id, as `rota jobs` lists it.
    pub fn job(&self) -> JobId {
        self.job
    }

    /// Queues a call, unless the executor is closed or has ended. Says whether it did.
    pub fn submit(&self, id: CallId, function: Function, arguments: Bytes) -> bool {
        let mut state = self.shared.lock();
        if state.pool.is_closed() || state.outcome.is_some() {
            return false;
        }
        let needs_driver = state.pool.submit(id, function, arguments);
        drop(state);
        if needs_driver {
            self.shared.pool_changed.notify_one();
        }
        true
    }

    /// Drops a call if no worker has it, and says whether it did. Such a call has no event.
    pub fn cancel(&self, id: CallId) -> bool {
        self.shared.lock().pool.cancel(id)
    }

    /// Whether the call waits for a worker.
    pub fn is_waiting(&self, id: CallId) -> bool {
        self.shared.lock().pool.is_waiting(id)
    }

    /// About how much the calls that wait take up.
    pub fn waiting_bytes(&self) -> usize {
        self.shared.lock().pool.waiting_bytes()
    }

    /// How many workers take calls now.
    pub fn workers(&self) -> usize {
        self.shared.lock().pool.ready_workers()
    }

    /// Takes no more calls, and ends once those that it has are done or cancelled.
    pub fn close(&self, cancels_waiting: bool) {
        self.shared.lock().pool.close(cancels_waiting);
        self.shared.pool_changed.notify_one();
    }

    /// Ends the workers now, whatever they run.
    pub fn abort(&self) {
        self.shared.aborted.notify_one();
    }

    /// Waits for events. There are none once the executor has ended as asked. An error is the cause
    /// for which it could not go on, and then the calls that have had no event never will.
    pub fn next_events(&self) -> Result<Vec<Event>, String> {
        let has_no_news = |state: &mut State| state.events.is_empty() && state.outcome.is_none();
        let waited = self.shared.has_news.wait_while(self.shared.lock(), has_no_news);
        let mut state = waited.expect("no thread panics with the lock");
        match &state.outcome {
            Some(Err(cause)) if state.events.is_empty() => Err(cause.clone()),
            _ => Ok(std::mem::take(&mut state.events)),
        }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.abort();
    }
}

/// The whole life of an executor's thread. An error is the cause of an end that was not asked for.
async fn run(
    endpoint: Endpoint,
    options: Options,
    shared: Arc<Shared>,
    started: oneshot::Sender<Result<JobId, Failure>>,
) -> Result<(), String> {
    let mut client = Client::at(endpoint.clone());
    let (listener, mut session) = match begin(&mut client, &endpoint, &options).await {
        Ok(begun) => begun,
        Err(failure) => {
            _ = started.send(Err(failure));
            return Ok(());
        }
    };
    let job = session.id();
    if started.send(Ok(job)).is_err() {
        // The owner has stopped waiting.
        shared.aborted.notify_one();
    }

    let Options { worker, setup, .. } = options;
    let supervisor = Supervisor { endpoint, job };
    let driver = Driver::run(shared.clone(), &mut session, worker, setup, listener, supervisor);
    let outcome = tokio::select! {
        outcome = driver => outcome,
        () = shared.aborted.notified() => Err("the executor's workers were ended".to_owned()),
    };
    if outcome.is_ok() {
        _ = timeout(END_TIME, session.end()).await;
    } else {
        drop(session);
        client.set_patience(Duration::ZERO);
        _ = timeout(END_TIME, client.wait(job)).await;
    }
    outcome
}

async fn begin(
    client: &mut Client,
    endpoint: &Endpoint,
    options: &Options,
) -> Result<(Listener, Session), Failure> {
    let spec = &options.worker.spec;
    client.call(CheckJob { job: options.worker.clone() }).await?;
    let manager_addresses = match endpoint {
        Endpoint::Local(_) | Endpoint::Allocation(_) => {
            client.call(GetStatus {}).await?.manager.addresses
        }
        Endpoint::Remote(login) | Endpoint::OnBehalf(login, _) => login.ticket.addresses.clone(),
    };
    let listener =
        Listener::open(&options.addresses, &manager_addresses, !endpoint.is_remote()).await?;
    let session_options = SessionOptions {
        name: spec.name.clone(),
        pool: spec.pool.clone(),
        priority: spec.priority,
        ..SessionOptions::default()
    };
    Ok((listener, client.start_session(session_options).await?))
}
