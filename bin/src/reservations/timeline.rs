//! The list of reservations, each with a bar on one shared line of time.

use rota_model::reservation::ReservationView;
use rota_model::{Amount, Timestamp};

use super::amount_of;
use crate::output::{self, local_time, or_dash, table};

const COLUMNS: i64 = 40;
const HEIGHTS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub(super) fn draw(reservations: &[ReservationView]) -> String {
    if reservations.is_empty() {
        output::note("nothing is booked; try `rota reserve --cpus 1 --duration 10m --by +1h`");
    }
    let now = output::now();
    let last = |it: &ReservationView| {
        it.end.max(it.period_s.map(|seconds| Timestamp(now.0 + (2000.0 * seconds) as i64)))
    };
    let end = reservations.iter().filter_map(last).fold(now, Timestamp::max);
    let column_ms = (end.0 - now.0) / COLUMNS + 1;
    let tallest =
        reservations.iter().flat_map(|it| &it.allocation).fold(1, |most, run| most.max(run.cpus.0));
    let row = |view: &ReservationView| {
        let height = |column| {
            cpus_in(view, now.0 + column * column_ms, column_ms)
                .map_or(0, |cpus| (8 * cpus).div_ceil(tallest).max(1))
        };
        [
            or_dash(view.id),
            view.user.to_string(),
            or_dash(view.state),
            or_dash(view.start.map(local_time)),
            or_dash(view.end.map(local_time)),
            view.allocation
                .iter()
                .fold(Amount::ZERO, |peak, run| peak.zip(amount_of(run), u64::max))
                .to_string(),
            (0..COLUMNS).map(|column| HEIGHTS[height(column) as usize]).collect(),
        ]
    };
    let scale = format!("{:<20}{:>20}", "now", local_time(end));
    table(
        Some(["ID", "USER", "STATE", "START", "END", "PEAK", &scale]),
        reservations.iter().map(row),
    )
}

/// The most milli-CPUs that it holds in one column, if it holds anything there.
fn cpus_in(view: &ReservationView, start: i64, length: i64) -> Option<u64> {
    let period =
        view.period_s.map(|seconds| (seconds * 1000.0) as i64).filter(|&period| period > 0);
    let touching = view.allocation.iter().filter(|run| {
        let shift =
            period.map_or(0, |period| ((start - run.end.0).div_euclid(period) + 1).max(0) * period);
        run.start.0 + shift < start + length && start < run.end.0 + shift
    });
    touching.map(|run| run.cpus.0).max()
}
