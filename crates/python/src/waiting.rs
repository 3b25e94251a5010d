//! Waiting as Python expects: without the GIL, and with an ear for Ctrl-C.

use std::time::Duration;

use pyo3::prelude::*;
use rota_protocol::Failure;

use crate::errors::exception;

/// How often a wait lets Python run its signal handlers.
pub(crate) const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

/// Runs `work` to its end, or until a signal handler raises.
///
/// Each wait has a runtime of its own. So threads share nothing, and a forked child inherits nothing.
pub(crate) fn wait_for<T: Send>(
    py: Python<'_>,
    work: impl AsyncFnOnce() -> Result<T, Failure> + Send,
) -> PyResult<T> {
    py.detach(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async {
            tokio::select! {
                outcome = work() => outcome.map_err(exception),
                raised = interruption() => Err(raised),
            }
        });
        // A name that is still being looked up must not hold the caller.
        runtime.shutdown_background();
        outcome
    })
}

async fn interruption() -> PyErr {
    loop {
        tokio::time::sleep(SIGNAL_PERIOD).await;
        // An interpreter that is shutting down lets no thread attach.
        if let Some(Err(raised)) = Python::try_attach(|py| py.check_signals()) {
            return raised;
        }
    }
}
