//! Failures as Python's exceptions.

use pyo3::prelude::*;
use rota_protocol::Failure;

/// The exception of `rota._errors` that stands for a failure, with the same message.
pub(crate) fn exception(failure: impl Into<Failure>) -> PyErr {
    let Failure { code, message, .. } = failure.into();
    let code = serde_json::json!(code);
    Python::attach(|py| {
        let errors = py.import("rota._errors");
        let made =
            errors.and_then(|errors| errors.call_method1("for_code", (code.as_str(), message)));
        made.map_or_else(|error| error, PyErr::from_value)
    })
}
