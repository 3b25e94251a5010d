//! The worker's half of `rota.Executor`.

use std::sync::Mutex;

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rota_executor::Order;

use crate::waiting::SIGNAL_PERIOD;

/// A worker's connection to its client. See [`rota_executor::Link`].
#[pyclass(frozen, module = "rota._native")]
pub(crate) struct Link {
    link: rota_executor::Link,
    /// The pickled function of the latest call. It is copied to Python only if that lacks it.
    function: Mutex<Bytes>,
}

#[pymethods]
impl Link {
    #[new]
    fn new(py: Python<'_>, invitation: &[u8]) -> PyResult<Self> {
        let link = py.detach(|| rota_executor::Link::open(Bytes::copy_from_slice(invitation)))?;
        Ok(Self { link, function: Mutex::default() })
    }

    /// Waits for the first order, which says how to get ready.
    fn setup<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        match self.next_order(py)? {
            Order::Setup(setup) => Ok(PyBytes::new(py, &setup)),
            order => unreachable!("{order:?} comes before the setup"),
        }
    }

    fn ready(&self, py: Python<'_>) {
        py.detach(|| self.link.ready());
    }

    /// Waits for a call, and gives its function's id and its arguments. `None` is the order to stop.
    fn next_call<'py>(&self, py: Python<'py>) -> PyResult<Option<(u64, Bound<'py, PyBytes>)>> {
        let Order::Call { function, arguments, .. } = self.next_order(py)? else { return Ok(None) };
        *self.function.lock().expect("no thread panics with the lock") = function.code;
        Ok(Some((function.id, PyBytes::new(py, &arguments))))
    }

    fn function<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.function.lock().expect("no thread panics with the lock"))
    }

    fn finish(&self, py: Python<'_>, has_raised: bool, value: &[u8]) {
        py.detach(|| self.link.finish(has_raised, Bytes::copy_from_slice(value)));
    }

    fn print(&self, py: Python<'_>, is_stderr: bool, text: &[u8]) {
        py.detach(|| self.link.print(is_stderr, Bytes::copy_from_slice(text)));
    }
}

impl Link {
    fn next_order(&self, py: Python<'_>) -> PyResult<Order> {
        loop {
            if let Some(order) = py.detach(|| self.link.next(SIGNAL_PERIOD)) {
                return Ok(order);
            }
            py.check_signals()?;
        }
    }
}
