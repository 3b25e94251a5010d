//! The formats that are tables: Alibaba's pods, Slurm's `sacct -P`, and `rota export`.

use std::time::Duration;

use rota_model::ask::Shape;
use rota_model::node::GPU_MODEL_LABEL;
use rota_model::units::{Mib, Milli};
use rota_model::{Amount, Invalid, Name};

use super::{Job, Trace};
use crate::table::{Row, Table};

/// One row for each task that ran.
pub const EXPORT_HEADER: [&str; 9] =
    ["job", "user", "pool", "submitted_at", "run_s", "time_limit_s", "cpus", "memory_mib", "gpus"];

pub(super) fn alibaba(table: &Table) -> Result<Trace, Invalid> {
    let mut trace = Trace::default();
    for row in table.rows() {
        let row = row?;
        let required = |column| row.required(row.count(&[column])?, column);
        let gpu_milli = required("num_gpu")?.saturating_mul(required("gpu_milli")?);
        let amount = Amount {
            cpu_milli: required("cpu_milli")?,
            memory_mib: required("memory_mib")?,
            gpu_milli,
        };
        let require = row.text(&["gpu_spec"]).map(|models| (GPU_MODEL_LABEL.into(), models.into()));
        let created = row.count(&["creation_time"])?.unwrap_or(0);
        let (start, end) = (
            row.count(&["scheduled_time"])?.unwrap_or(created),
            row.count(&["deletion_time"])?.unwrap_or(0),
        );
        trace.jobs.push(Job {
            name: row.text(&["name"]).unwrap_or_default().into(),
            submit: created as i64 * 1000,
            shape: Shape {
                resources: amount.into(),
                require: require.into_iter().collect(),
                time_limit: None,
            },
            runs: vec![end.saturating_sub(start).max(1) as i64 * 1000],
            ..Job::default()
        });
    }
    Ok(trace)
}

pub(super) fn sacct(table: &Table) -> Result<Trace, Invalid> {
    let mut trace = Trace::default();
    for row in table.rows() {
        let row = row?;
        let id = row.text(&["jobid", "jobidraw"]).unwrap_or_default();
        if id.contains('.') {
            trace.skip("a step of a job");
            continue;
        }
        let submit = row.required(row.read(&["submit"], instant)?, "Submit")?;
        let between = || Some(instant(row.text(&["end"])?)? - instant(row.text(&["start"])?)?);
        let raw = row.count(&["elapsedraw"])?.map(|seconds| seconds as i64 * 1000);
        let run = raw.or(row.read(&["elapsed"], slurm_time)?).or_else(between).unwrap_or(0);
        let counts = ["ncpus", "alloccpus", "reqcpus"].map(|column| row.count(&[column]));
        let cpus = row.required(
            counts.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().max(),
            "NCPUS",
        )?;
        let minutes = row
            .text(&["timelimitraw"])
            .and_then(|text| text.parse::<u32>().ok())
            .map(|it| i64::from(it) * 60_000);
        let limit =
            minutes.or(row.text(&["timelimit"]).and_then(slurm_time)).filter(|&limit| limit > 0);
        if run <= 0 || cpus == 0 {
            trace.skip("never ran");
            continue;
        }
        trace.jobs.push(Job {
            name: id.into(),
            user: row.text(&["user", "uid", "account"]).unwrap_or_default().into(),
            pool: row.text(&["partition"]).map(Name::from),
            submit,
            shape: Shape {
                resources: Amount::cpus(cpus).with_memory_mib(requested_memory(&row, cpus)?).into(),
                time_limit: limit.map(|limit| Duration::from_millis(limit as u64)),
                ..Shape::default()
            },
            runs: vec![limit.map_or(run, |limit| run.min(limit))],
            spans_nodes: true,
            ..Job::default()
        });
    }
    Ok(trace)
}

/// Older versions of Slurm end it with `c` for each CPU, or `n` for each node.
fn requested_memory(row: &Row, cpus: u64) -> Result<u64, Invalid> {
    let nodes = row.count(&["nnodes"])?.unwrap_or(1);
    let total = |text: &str| {
        let (size, times) = text
            .strip_suffix('c')
            .map(|it| (it, cpus))
            .or(text.strip_suffix('n').map(|it| (it, nodes)))
            .unwrap_or((text, 1));
        let size = size
            .trim_end_matches('?')
            .parse::<u64>()
            .ok()
            .or_else(|| size.parse::<Mib>().ok().map(|it| it.0));
        size.map(|size| size.saturating_mul(times))
    };
    Ok(row.read(&["reqmem"], total)?.unwrap_or(0))
}

/// `[D-][H:]M:S`, in milliseconds.
fn slurm_time(text: &str) -> Option<i64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let part = |text: &str| {
        text.parse::<f32>().ok().filter(|it| (0.0..1e6).contains(it)).map(|it| it as i64)
    };
    let seconds = clock.split(':').take(3).try_fold(0, |sum, next| Some(sum * 60 + part(next)?))?;
    Some((part(days)? * 86_400 + seconds) * 1000)
}

/// A time with no zone is read as UTC, since only differences matter.
fn instant(text: &str) -> Option<i64> {
    let civil = || jiff::tz::TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    let seconds = || jiff::Timestamp::from_second(text.parse().ok()?).ok();
    seconds()
        .or_else(|| text.parse().ok())
        .or_else(civil)
        .map(|time: jiff::Timestamp| time.as_millisecond())
}

pub(super) fn export(table: &Table) -> Result<Trace, Invalid> {
    let mut trace = Trace::default();
    for row in table.rows() {
        let row = row?;
        let millis = |column| {
            Ok::<_, Invalid>(
                row.read(&[column], |it| it.parse().ok().filter(|it| (0.0..1e9).contains(it)))?
                    .map(|it: f64| (it * 1000.0) as u64),
            )
        };
        let (name, run) = (
            row.text(&["job"]).unwrap_or_default(),
            row.required(millis("run_s")?, "run_s")?.max(1) as i64,
        );
        if let Some(job) = trace.jobs.last_mut().filter(|job| job.name == name && !name.is_empty())
        {
            job.runs.push(run);
            continue;
        }
        let amount = Amount {
            cpu_milli: row.required(row.optional::<Milli>(&["cpus"])?, "cpus")?.0,
            memory_mib: row.count(&["memory_mib"])?.unwrap_or(0),
            gpu_milli: row.optional::<Milli>(&["gpus"])?.map_or(0, |gpus| gpus.0),
        };
        trace.jobs.push(Job {
            name: name.into(),
            user: row.text(&["user"]).unwrap_or_default().into(),
            pool: row.text(&["pool"]).map(Name::from),
            submit: row.required(row.read(&["submitted_at"], instant)?, "submitted_at")?,
            shape: Shape {
                resources: amount.into(),
                time_limit: millis("time_limit_s")?.map(Duration::from_millis),
                ..Shape::default()
            },
            runs: vec![run],
            ..Job::default()
        });
    }
    Ok(trace)
}
