//! `/api/v1`.

mod cluster;
mod jobs;
mod reservations;
mod table;

use std::time::Duration;

use rota_model::{Invalid, invalid};

pub(crate) fn routes() -> table::Table {
    let mut table = table::Table::new();
    jobs::declare(&mut table);
    cluster::declare(&mut table);
    reservations::declare(&mut table);
    table
}

/// Rows in a page, unless `limit` says otherwise.
const PAGE: usize = 1000;

fn duration(seconds: f64) -> Result<Duration, Invalid> {
    Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|_| seconds < 1e10)
        .ok_or_else(|| invalid!("{seconds} cannot be a number of seconds"))
}
