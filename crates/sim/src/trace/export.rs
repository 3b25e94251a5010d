//! What `rota export` writes.

use std::time::Duration;

use rota_model::ask::Shape;
use rota_model::units::Milli;
use rota_model::{Amount, Invalid, Name};

use crate::table::{Row, Table};
use crate::trace::input::instant_ms;
use crate::trace::workload::{Job, MS_PER_SECOND, Trace};

/// The columns of `rota export`, which has one row for each task that ran.
pub const EXPORT_HEADER: [&str; 9] =
    ["job", "user", "pool", "submitted_at", "run_s", "time_limit_s", "cpus", "memory_mib", "gpus"];

/// A header with any of these is in this format.
pub(super) const IDENTIFYING_COLUMNS: [&str; 2] = ["submitted_at", "run_s"];

/// About thirty years.
const LONGEST_S: f64 = 1e9;

pub(super) fn read(table: &Table) -> Result<Trace, Invalid> {
    for column in ["submitted_at", "run_s", "cpus"] {
        table.require_any(&[column])?;
    }
    let mut trace = Trace::default();
    for row in table.rows() {
        let row = row?;
        let name = row.text(&["job"]).unwrap_or_default();
        let run = row.required(seconds_as_ms(&row, "run_s")?, "run_s")?.max(1) as i64;
        match trace.jobs.last_mut() {
            Some(job) if job.name == name && !name.is_empty() => job.runs.push(run),
            _ => trace.jobs.push(Job { name: name.into(), runs: vec![run], ..job_of(&row)? }),
        }
    }
    Ok(trace)
}

/// What a job's first row says of all its tasks.
fn job_of(row: &Row) -> Result<Job, Invalid> {
    let amount = Amount {
        cpu_milli: row.required(row.optional::<Milli>(&["cpus"])?, "cpus")?.0,
        memory_mib: row.count(&["memory_mib"])?.unwrap_or(0),
        gpu_milli: row.optional::<Milli>(&["gpus"])?.map_or(0, |gpus| gpus.0),
    };
    let time_limit = seconds_as_ms(row, "time_limit_s")?.map(Duration::from_millis);
    Ok(Job {
        user: row.text(&["user"]).unwrap_or_default().into(),
        pool: row.text(&["pool"]).map(Name::from),
        submit: row.required(row.read(&["submitted_at"], instant_ms)?, "submitted_at")?,
        shape: Shape { resources: amount.into(), time_limit, ..Shape::default() },
        ..Job::default()
    })
}

fn seconds_as_ms(row: &Row, column: &str) -> Result<Option<u64>, Invalid> {
    row.read(&[column], |text| {
        let seconds = text.parse().ok().filter(|seconds| (0.0..LONGEST_S).contains(seconds))?;
        Some((seconds * MS_PER_SECOND as f64) as u64)
    })
}
