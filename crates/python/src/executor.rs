//! The client's half of `rota.Executor`.

use std::time::Duration;

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rota_executor::{Addresses, CallId, Event, Executor, Limits, Options};

use crate::cluster::Cluster;
use crate::options::Draft;

/// An event's kind, its call, and its bytes.
type PythonEvent<'py> = (u8, CallId, Bound<'py, PyBytes>);

/// A pickled function, which many calls may share.
#[pyclass(frozen, module = "rota._native")]
pub(crate) struct Function(rota_executor::Function);

#[pymethods]
impl Function {
    #[new]
    fn new(pickle: &[u8]) -> Self {
        Self(rota_executor::Function::new(Bytes::copy_from_slice(pickle)))
    }

    fn is_same(&self, pickle: &[u8]) -> bool {
        self.0.code == pickle
    }
}

/// The attributes that are read from an executor's settings in Python.
#[derive(FromPyObject)]
struct Settings {
    max_workers: usize,
    idle_timeout: f64,
    max_crashes: u32,
    listen: Option<String>,
    advertise: Option<String>,
}

/// A session, its workers and its calls. See [`Executor`] for each method.
#[pyclass(frozen, module = "rota._native")]
pub(crate) struct Pool(Executor);

#[pymethods]
impl Pool {
    #[classattr]
    const RETURNED: u8 = 0;
    #[classattr]
    const RAISED: u8 = 1;
    #[classattr]
    const FAILED: u8 = 2;
    #[classattr]
    const CANCELLED: u8 = 3;
    #[classattr]
    const STDOUT: u8 = 4;
    #[classattr]
    const STDERR: u8 = 5;
    #[classattr]
    const NOTICE: u8 = 6;
    /// The executor cannot go on. No event follows.
    #[classattr]
    const BROKEN: u8 = 7;

    #[new]
    fn new(
        py: Python<'_>,
        cluster: &Cluster,
        worker: &Draft,
        setup: &[u8],
        settings: Settings,
    ) -> PyResult<Self> {
        let Settings { max_workers, idle_timeout, max_crashes, listen, advertise } = settings;
        let idle_timeout = Duration::try_from_secs_f64(idle_timeout).unwrap_or(Duration::MAX);
        cluster.with_client(py, async |client| {
            let options = Options {
                worker: worker.take()?.resolve(client).await?,
                setup: Bytes::copy_from_slice(setup),
                limits: Limits { max_workers, idle_timeout, max_crashes },
                addresses: Addresses { listen, advertise },
            };
            Executor::start(cluster.endpoint.clone(), options).await.map(Self)
        })
    }

    fn job(&self) -> u64 {
        self.0.job().0
    }

    fn submit(&self, call: CallId, function: &Function, arguments: &[u8]) -> bool {
        self.0.submit(call, function.0.clone(), Bytes::copy_from_slice(arguments))
    }

    fn cancel(&self, call: CallId) -> bool {
        self.0.cancel(call)
    }

    fn is_waiting(&self, call: CallId) -> bool {
        self.0.is_waiting(call)
    }

    fn waiting_bytes(&self) -> usize {
        self.0.waiting_bytes()
    }

    fn workers(&self) -> usize {
        self.0.workers()
    }

    fn close(&self, cancels_waiting: bool) {
        self.0.close(cancels_waiting);
    }

    fn abort(&self) {
        self.0.abort();
    }

    /// It does not heed Ctrl-C, so it is not for the main thread.
    fn next_events<'py>(&self, py: Python<'py>) -> Vec<PythonEvent<'py>> {
        match py.detach(|| self.0.next_events()) {
            Ok(events) => events.into_iter().map(|event| for_python(py, event)).collect(),
            Err(cause) => vec![(Self::BROKEN, 0, PyBytes::new(py, cause.as_bytes()))],
        }
    }
}

fn for_python(py: Python<'_>, event: Event) -> PythonEvent<'_> {
    let (kind, call, bytes) = match event {
        Event::Finished { call, has_raised: false, value } => (Pool::RETURNED, call, value),
        Event::Finished { call, has_raised: true, value } => (Pool::RAISED, call, value),
        Event::Failed { call, message } => (Pool::FAILED, call, message.into()),
        Event::Cancelled { call } => (Pool::CANCELLED, call, Bytes::new()),
        Event::Output { is_stderr: false, text } => (Pool::STDOUT, 0, text),
        Event::Output { is_stderr: true, text } => (Pool::STDERR, 0, text),
        Event::Notice(message) => (Pool::NOTICE, 0, message.into()),
    };
    (kind, call, PyBytes::new(py, &bytes))
}
