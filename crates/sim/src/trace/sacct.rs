//! The output of Slurm's `sacct -P`.

use std::time::Duration;

use rota_model::ask::Shape;
use rota_model::units::Mib;
use rota_model::{Amount, Invalid, Name};

use crate::table::{Row, Table};
use crate::trace::input::instant_ms;
use crate::trace::sacct_rows::{self, slurm_time_ms};
use crate::trace::workload::{Job, MS_PER_SECOND, Trace};

/// A header with any of these is in this format.
pub(super) const IDENTIFYING_COLUMNS: [&str; 6] =
    ["JobID", "JobIDRaw", "NCPUS", "AllocCPUS", "Elapsed", "ElapsedRaw"];

const ID_COLUMNS: [&str; 2] = ["JobID", "JobIDRaw"];
const CPU_COLUMNS: [&str; 3] = ["NCPUS", "AllocCPUS", "ReqCPUS"];
const MS_PER_MINUTE: i64 = 60 * MS_PER_SECOND;

pub(super) fn read(table: &Table) -> Result<Trace, Invalid> {
    table.require_any(&ID_COLUMNS)?;
    table.require_any(&["Submit"])?;
    table.require_any(&CPU_COLUMNS)?;
    if !(table.has("Start") && table.has("End")) {
        table.require_any(&["Elapsed", "ElapsedRaw"])?;
    }
    let mut trace = Trace::default();
    for row in sacct_rows::rows(table) {
        read_row(&row?, &mut trace)?;
    }
    Ok(trace)
}

fn read_row(row: &Row, trace: &mut Trace) -> Result<(), Invalid> {
    let id = row.text(&ID_COLUMNS).unwrap_or_default();
    if id.contains('.') {
        trace.skip("a step of a job");
        return Ok(());
    }
    let submit = row.required(row.read(&["Submit"], instant_ms)?, "Submit")?;
    let run = run_ms(row)?;
    let cpus = cpus(row)?;
    if run <= 0 || cpus == 0 {
        trace.skip("never ran");
        return Ok(());
    }
    let amount = Amount::cpus(cpus).with_memory_mib(memory_mib(row, cpus)?);
    trace.jobs.push(Job {
        name: id.into(),
        user: row.text(&["User", "UID", "Account"]).unwrap_or_default().into(),
        pool: row.text(&["Partition"]).map(Name::from),
        submit,
        shape: Shape { resources: amount.into(), time_limit: time_limit(row), ..Shape::default() },
        runs: vec![run],
        spans_nodes: true,
        ..Job::default()
    });
    Ok(())
}

/// How long the job ran, or 0 if it never started.
fn run_ms(row: &Row) -> Result<i64, Invalid> {
    let raw = row.count(&["ElapsedRaw"])?.map(|seconds| seconds as i64 * MS_PER_SECOND);
    let elapsed = row.read(&["Elapsed"], slurm_time_ms)?;
    let instant = |column| instant_ms(row.text(&[column])?);
    let start_to_end = || Some(instant("End")? - instant("Start")?);
    Ok(raw.or(elapsed).or_else(start_to_end).unwrap_or(0))
}

/// The largest of the counts that the row has.
fn cpus(row: &Row) -> Result<u64, Invalid> {
    let mut largest = None;
    for column in CPU_COLUMNS {
        largest = largest.max(row.count(&[column])?);
    }
    row.required(largest, "NCPUS")
}

/// Words such as `UNLIMITED` and `Partition_Limit` mean that the job has no limit of its own.
fn time_limit(row: &Row) -> Option<Duration> {
    let minutes = row.text(&["TimelimitRaw"]).and_then(|text| text.parse::<u32>().ok());
    let raw = minutes.map(|minutes| i64::from(minutes) * MS_PER_MINUTE);
    let limit_ms = raw.or_else(|| slurm_time_ms(row.text(&["Timelimit"])?))?;
    (limit_ms > 0).then(|| Duration::from_millis(limit_ms as u64))
}

/// The job's whole memory. Older versions of Slurm end `ReqMem` with `c` if it is for each CPU, or
/// with `n` if it is for each node.
fn memory_mib(row: &Row, cpus: u64) -> Result<u64, Invalid> {
    let nodes = row.count(&["NNodes"])?.unwrap_or(1);
    let total = |text: &str| {
        let per_cpu = text.strip_suffix('c').map(|size| (size, cpus));
        let per_node = text.strip_suffix('n').map(|size| (size, nodes));
        let (size, times) = per_cpu.or(per_node).unwrap_or((text, 1));
        let bare_mib = size.trim_end_matches('?').parse::<u64>().ok();
        let mib = bare_mib.or_else(|| Some(size.parse::<Mib>().ok()?.0))?;
        Some(mib.saturating_mul(times))
    };
    Ok(row.read(&["ReqMem"], total)?.unwrap_or(0))
}
