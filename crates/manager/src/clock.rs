//! The manager's two clocks.

use std::sync::Arc;

use jiff::tz::TimeZone;
use rota_model::{Moment, Timestamp};
use rota_protocol::{Failure, failure};
use tokio::time::Instant;

/// A monotonic clock and a wall clock. The monotonic one is tokio's, which a test can pause.
#[derive(Clone)]
pub struct Clock {
    origin: Instant,
    wall: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Clock {
    pub fn system() -> Self {
        Self::with_wall(|| jiff::Timestamp::now().into())
    }

    pub(crate) fn with_wall(wall: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self { origin: Instant::now(), wall: Arc::new(wall) }
    }

    pub fn now(&self) -> Moment {
        Moment(0) + self.origin.elapsed()
    }

    pub fn wall(&self) -> Timestamp {
        (self.wall)()
    }

    /// What the wall clock shows at that moment, if it does not jump.
    pub(crate) fn to_wall(&self, moment: Moment) -> Timestamp {
        Timestamp(moment.0.saturating_sub(self.now().0).saturating_add(self.wall().0))
    }
}

pub(crate) fn zone_named(name: &str) -> Result<TimeZone, Failure> {
    TimeZone::get(name).map_err(|_| {
        failure!(Invalid, "there is no time zone {name:?}; write one such as Europe/Berlin")
    })
}
