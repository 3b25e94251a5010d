//! `rota export`.

use rota_client::Client;
use rota_model::view::State;

use crate::output::csv_cell;

/// Prints every task that has run to its end, as CSV that `rota simulate` reads.
pub(crate) async fn export() -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    let mut csv = csv::Writer::from_writer(std::io::stdout());
    csv.write_record(rota_sim::EXPORT_HEADER)?;
    let jobs = client.jobs(&[], usize::MAX).await?;
    for job in jobs.iter().filter(|job| job.started_at.is_some()) {
        for task in client.tasks(job.id, &[State::Succeeded, State::Failed]).await? {
            let Some(started_at) = task.started_at else { continue };
            let Some(finished_at) = task.finished_at else { continue };
            let size = &job.request;
            // A retry may have changed the job since this attempt ran.
            let (memory_mib, time_limit_s) = match task.memory_mib {
                Some(memory_mib) => (memory_mib, task.time_limit_s),
                None => (size.memory_mib, job.time_limit_s),
            };
            csv.serialize((
                job.id,
                csv_cell(&job.user),
                csv_cell(&job.pool),
                job.submitted_at,
                finished_at.since(started_at).as_secs_f64(),
                time_limit_s,
                size.cpus,
                memory_mib,
                size.gpus,
            ))?;
        }
    }
    Ok(csv.flush()?)
}
