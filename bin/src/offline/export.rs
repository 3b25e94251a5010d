use rota_client::Client;
use rota_model::view::State;

use crate::output::inert_cell;

/// Prints every task that has run to its end, as CSV that `rota simulate` reads.
pub(crate) async fn export() -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    let mut csv = csv::Writer::from_writer(std::io::stdout());
    csv.write_record(rota_sim::EXPORT_HEADER)?;
    for job in client.jobs(&[], usize::MAX).await?.iter().filter(|job| job.started_at.is_some()) {
        for task in client.tasks(job.id, &[State::Succeeded, State::Failed]).await? {
            let Some(run) =
                task.finished_at.zip(task.started_at).map(|(end, start)| end.since(start))
            else {
                continue;
            };
            let (user, pool, size) = (inert_cell(&job.user), inert_cell(&job.pool), &job.request);
            csv.serialize((
                job.id,
                user,
                pool,
                job.submitted_at,
                run.as_secs_f64(),
                job.time_limit_s,
                size.cpus,
                size.memory_mib,
                size.gpus,
            ))?;
        }
    }
    Ok(csv.flush()?)
}
