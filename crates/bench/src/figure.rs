//! One row of a benchmark's results.

use serde::Serialize;

/// One measurement. A time is a median.
#[derive(Serialize)]
pub struct Figure {
    pub name: String,
    pub value: f64,
    pub unit: &'static str,
    /// The ratio to the floor that was measured beside it.
    pub ratio: Option<f64>,
}

impl Figure {
    pub(crate) fn new(name: &str, value: f64, unit: &'static str) -> Self {
        Self { name: name.to_owned(), value, unit, ratio: None }
    }

    /// A time, and how many times its floor that is.
    pub(crate) fn beside(name: &str, time_ms: f64, floor_ms: f64) -> Self {
        Self { ratio: Some(time_ms / floor_ms), ..Self::new(name, time_ms, "ms") }
    }
}
