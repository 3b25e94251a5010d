//! The pod lists of Alibaba's GPU trace.

use rota_model::ask::Shape;
use rota_model::node::GPU_MODEL_LABEL;
use rota_model::{Amount, Invalid};

use crate::table::Table;
use crate::trace::workload::{Job, MS_PER_SECOND, Trace};

/// A header with any of these is in this format.
pub(super) const IDENTIFYING_COLUMNS: [&str; 2] = ["gpu_milli", "num_gpu"];

pub(super) fn read(table: &Table) -> Result<Trace, Invalid> {
    for column in ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli"] {
        table.require_any(&[column])?;
    }
    let mut trace = Trace::default();
    for row in table.rows() {
        let row = row?;
        let required = |column| row.required(row.count(&[column])?, column);
        let amount = Amount {
            gpu_milli: required("num_gpu")?.saturating_mul(required("gpu_milli")?),
            cpu_milli: required("cpu_milli")?,
            memory_mib: required("memory_mib")?,
        };
        let models = row.text(&["gpu_spec"]).map(|models| (GPU_MODEL_LABEL.into(), models.into()));
        let created = row.count(&["creation_time"])?.unwrap_or(0);
        let started = row.count(&["scheduled_time"])?.unwrap_or(created);
        let run_s = match row.count(&["deletion_time"])? {
            Some(deleted) if deleted > started => deleted - started,
            _ => {
                trace.assume("no deletion_time after its start, so it runs for a second");
                1
            }
        };
        trace.jobs.push(Job {
            name: row.text(&["name"]).unwrap_or_default().into(),
            submit: created as i64 * MS_PER_SECOND,
            shape: Shape {
                resources: amount.into(),
                require: models.into_iter().collect(),
                time_limit: None,
            },
            runs: vec![run_s as i64 * MS_PER_SECOND],
            ..Job::default()
        });
    }
    Ok(trace)
}
