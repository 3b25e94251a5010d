//! Summing up repeated measurements.

use std::time::Duration;

/// The times that one thing took.
#[derive(Default)]
pub(crate) struct Samples(Vec<Duration>);

impl Samples {
    pub(crate) fn add(&mut self, sample: Duration) {
        self.0.push(sample);
    }

    pub(crate) fn count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn median_ms(&mut self) -> f64 {
        self.percentile_ms(50)
    }

    /// Zero if there are no samples.
    pub(crate) fn percentile_ms(&mut self, percent: usize) -> f64 {
        self.0.sort_unstable();
        let sample = self.0.get(self.0.len() * percent / 100).or(self.0.last());
        sample.copied().map_or(0.0, milliseconds)
    }
}

pub(crate) fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
