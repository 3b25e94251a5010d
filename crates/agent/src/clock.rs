//! The time of day.

use rota_model::Timestamp;

pub(crate) fn wall_clock() -> Timestamp {
    jiff::Timestamp::now().into()
}
