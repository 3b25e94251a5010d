//! Reservations as text: one in full, or all of them with bars on one shared line of time.

use rota_model::reservation::{ReservationView, RunView};
use rota_model::units::Span;
use rota_model::{Amount, Timestamp};

use crate::output::{self, Facts, local_time, or_dash, table};

const COLUMNS: i64 = 40;
/// What a column shows when the reservation holds nothing in it, and then each eighth of the tallest.
const HEIGHTS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The timeline is long enough to show this many periods of a reservation that repeats.
const PERIODS_SHOWN: i64 = 2;

pub(super) fn describe(view: &ReservationView) -> String {
    let mut facts = Facts::default();
    facts.add_if_some("reservation", view.id);
    facts.add_if_some("name", Some(&view.name).filter(|name| !name.is_empty()));
    facts.add("user", &view.user);
    facts.add_if_some("pool", view.pool.as_ref());
    // A dry run has no id, and is in no state.
    facts.add_if_some("state", view.id.and(view.state));
    facts.add("deadline", local_time(view.deadline));
    facts.add_if_some("every", view.period_s.map(|seconds| Span::secs(seconds as u64)));
    for run in &view.allocation {
        let start = local_time(run.start);
        let end = local_time(run.end);
        facts.add("holds", format!("{} from {start} to {end}", amount_of(run)));
    }
    if !view.nodes.is_empty() {
        facts.add("nodes", view.nodes.join(","));
    }
    for change in &view.history {
        facts.add(&local_time(change.at), &change.message);
    }
    facts.into_table()
}

pub(super) fn timeline(reservations: &[ReservationView]) -> String {
    if reservations.is_empty() {
        output::note("nothing is booked; try `rota reserve --cpus 1 --duration 10m --by +1h`");
    }
    let scale = Scale::for_all(reservations, output::now());
    let row = |view: &ReservationView| {
        [
            or_dash(view.id),
            view.user.to_string(),
            or_dash(Some(&view.name).filter(|name| !name.is_empty())),
            if view.at_risk { "at risk".to_owned() } else { or_dash(view.state) },
            or_dash(view.start.map(local_time)),
            or_dash(view.end.map(local_time)),
            peak(view).to_string(),
            scale.bar(view),
        ]
    };
    let half = COLUMNS as usize / 2;
    let axis = format!("{:<half$}{:>half$}", "now", local_time(scale.end));
    table(
        ["ID", "USER", "NAME", "STATE", "START", "END", "PEAK", &axis],
        reservations.iter().map(row),
    )
}

/// The time and the CPUs that the bars span.
struct Scale {
    start: Timestamp,
    end: Timestamp,
    tallest_cpu_milli: u64,
}

impl Scale {
    fn for_all(reservations: &[ReservationView], now: Timestamp) -> Self {
        let mut scale = Self { start: now, end: now, tallest_cpu_milli: 1 };
        for view in reservations {
            scale.end = scale.end.max(view.end.unwrap_or(now));
            if let Some(period_ms) = period_ms(view) {
                scale.end = scale.end.max(Timestamp(now.0 + PERIODS_SHOWN * period_ms));
            }
            scale.tallest_cpu_milli = scale.tallest_cpu_milli.max(peak(view).cpu_milli);
        }
        scale
    }

    fn bar(&self, view: &ReservationView) -> String {
        let column_ms = (self.end.0 - self.start.0) / COLUMNS + 1;
        let full_height = HEIGHTS.len() as u64 - 1;
        let mut bar = String::new();
        for column in 0..COLUMNS {
            let start = self.start.0 + column * column_ms;
            let height = match most_cpu_milli(view, start, start + column_ms) {
                Some(cpu_milli) => {
                    (full_height * cpu_milli).div_ceil(self.tallest_cpu_milli).max(1)
                }
                None => 0,
            };
            bar.push(HEIGHTS[height as usize]);
        }
        bar
    }
}

/// The most that a reservation holds between two times, if it holds anything then.
fn most_cpu_milli(view: &ReservationView, start_ms: i64, end_ms: i64) -> Option<u64> {
    let overlaps = |run: &&RunView| {
        // Of a run that repeats, take the first time that ends after the start.
        let shift_ms = period_ms(view).map_or(0, |period_ms| {
            let periods = (start_ms - run.end.0).div_euclid(period_ms) + 1;
            periods.max(0) * period_ms
        });
        run.start.0 + shift_ms < end_ms && start_ms < run.end.0 + shift_ms
    };
    view.allocation.iter().filter(overlaps).map(|run| run.cpus.0).max()
}

fn period_ms(view: &ReservationView) -> Option<i64> {
    let period_ms = (view.period_s? * 1000.0) as i64;
    (period_ms > 0).then_some(period_ms)
}

/// The most of each resource that it holds at any time.
fn peak(view: &ReservationView) -> Amount {
    view.allocation.iter().fold(Amount::ZERO, |peak, run| peak.zip(amount_of(run), u64::max))
}

fn amount_of(run: &RunView) -> Amount {
    Amount { cpu_milli: run.cpus.0, memory_mib: run.memory_mib, gpu_milli: run.gpus.0 }
}
