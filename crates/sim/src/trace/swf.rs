//! The Standard Workload Format: `;` lines are the header, and every other has 18 fields.

use std::time::Duration;

use rota_model::ask::Shape;
use rota_model::{Amount, Invalid, Name, invalid};

use crate::trace::workload::{Job, MS_PER_SECOND, Trace, whole_machine};

const FIELDS: usize = 18;
/// No count, and no time in seconds, is as large as this.
const LARGEST_NUMBER: f64 = 1e11;
/// A run shorter than the clock's step did not happen.
const SHORTEST_RUN_S: f64 = 0.001;

/// The fields of a row that a replay needs. A number that is not known is -1.
struct SwfRow {
    id: Name,
    user: Name,
    submit_s: f64,
    run_s: f64,
    processors_allocated: f64,
    processors_requested: f64,
    limit_s: f64,
}

pub(super) fn read(text: &str) -> Result<Trace, Invalid> {
    let processors = header_count(text, "MaxProcs").or_else(|| header_count(text, "MaxNodes"));
    let mut trace = Trace::default();
    trace.nodes.extend(processors.map(|count| whole_machine(Amount::cpus(count))));
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with([';', '#']) {
            continue;
        }
        let row = SwfRow::parse(line).map_err(|cause| {
            invalid!(
                "line {number}: {cause}; put `;` before a comment, or see docs/simulation.md for \
                 other formats"
            )
        })?;
        if let Some(why) = row.reason_to_skip(processors) {
            trace.skip(why);
            continue;
        }
        if row.limit_s <= 0.0 {
            trace.assume("no time limit, so its run time is taken as one");
        }
        trace.jobs.push(row.into_job());
    }
    Ok(trace)
}

/// The first positive number that the header gives for `key`.
fn header_count(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let (name, value) = line.trim_start().strip_prefix(';')?.split_once(':')?;
        let count = value.split_whitespace().next()?.parse().ok()?;
        (name.trim().eq_ignore_ascii_case(key) && count > 0).then_some(count)
    })
}

impl SwfRow {
    /// Some logs add columns, or have names where the format has numbers. Only the fields that are
    /// read as numbers must be numbers.
    fn parse(line: &str) -> Result<Self, String> {
        let fields: Vec<_> = line.split_whitespace().take(FIELDS).collect();
        if fields.len() < FIELDS {
            return Err(format!("an SWF row is {FIELDS} numbers, and this has {}", fields.len()));
        }
        // The format counts its fields from 1.
        let text = |field: usize| fields[field - 1];
        let number = |field: usize, meaning: &str| {
            let value =
                text(field).parse::<f64>().ok().filter(|value| value.abs() < LARGEST_NUMBER);
            value.ok_or_else(|| {
                format!("field {field}, {meaning}, is {:?} and not a number", text(field))
            })
        };
        Ok(Self {
            id: text(1).into(),
            submit_s: number(2, "the submit time")?,
            run_s: number(4, "the run time")?,
            processors_allocated: number(5, "the processors allocated")?,
            processors_requested: number(8, "the processors requested")?,
            limit_s: number(9, "the time requested")?,
            user: text(12).into(),
        })
    }

    fn width(&self) -> f64 {
        if self.processors_requested > 0.0 {
            self.processors_requested
        } else {
            self.processors_allocated
        }
    }

    fn reason_to_skip(&self, machine: Option<u64>) -> Option<&'static str> {
        let widest = self.processors_allocated.max(self.processors_requested);
        if self.run_s < SHORTEST_RUN_S {
            Some("no run time")
        } else if self.width() < 1.0 {
            Some("no processors")
        } else if self.submit_s < 0.0 {
            Some("no submit time")
        } else if machine.is_some_and(|processors| widest > processors as f64) {
            Some("wider than the machine")
        } else {
            None
        }
    }

    fn into_job(self) -> Job {
        let in_ms = |seconds: f64| (seconds * MS_PER_SECOND as f64) as i64;
        let limit_s = if self.limit_s > 0.0 { self.limit_s } else { self.run_s };
        Job {
            submit: in_ms(self.submit_s),
            shape: Shape {
                resources: Amount::cpus(self.width() as u64).into(),
                time_limit: Some(Duration::from_millis(in_ms(limit_s) as u64)),
                ..Shape::default()
            },
            runs: vec![in_ms(self.run_s)],
            spans_nodes: true,
            name: self.id,
            user: self.user,
            ..Job::default()
        }
    }
}
