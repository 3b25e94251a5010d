//! The ways in which an ordinary user can load a manager without passing a limit.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, try_join_all};
use rota_client::{Ask, Client, Error, SessionOptions};
use rota_model::job::{List, Submission};
use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::{JobId, TaskSet, limits};
use rota_protocol::PAGE_ROWS;
use rota_protocol::calls::{LastJob, ListJobs, SubmitPipeline};
use rota_protocol::endpoint::Endpoint;

/// How many pipelines are on their way at once while the queue is filled.
const FILLERS: u32 = 2;
const ASKS_PER_ROUND: u64 = 100_000;
const SHAPES_PER_ROUND: u64 = 1000;
/// How long an array of short tasks runs before it makes way for the next.
const ARRAY_TIME: Duration = Duration::from_secs(1);

/// One kind of work, which several connections repeat as fast as they are let.
pub(super) struct Flood {
    pub(super) name: &'static str,
    pub(super) connections: usize,
    pub(super) round: fn(&mut Client) -> LocalBoxFuture<'_, Result<(), Error>>,
}

macro_rules! flood {
    ($name:literal, $connections:literal, $round:ident) => {
        Flood {
            name: $name,
            connections: $connections,
            round: |client| $round(client).boxed_local(),
        }
    };
}

pub(super) const FLOODS: [Flood; 9] = [
    flood!("small jobs", 64, small_job),
    flood!("notify commands", 16, notifying_job),
    flood!("longest lists", 2, longest_list),
    flood!("arrays of most ranges", 8, ragged_array),
    flood!("longest pipelines", 1, longest_pipeline),
    flood!("short tasks", 1, short_tasks),
    flood!("listings", 8, listing),
    flood!("why", 64, why),
    flood!("a framework's asks", 4, asks),
];

/// A job that has a size of its own, and that no node could take.
fn job_of_own_size() -> Submission {
    let mut job = Submission::default();
    job.command.argv = vec!["true".into()];
    job.spec.wait_for_node = true;
    job.spec.shape.resources.amount.memory_mib = fastrand::u64(1 << 30..1 << 31);
    job.spec.shape.time_limit = Some(Duration::from_secs(fastrand::u64(60..86_400)));
    job
}

async fn submit_pipeline(client: &mut Client, jobs: usize) -> Result<Vec<(String, JobId)>, Error> {
    let step = |number: usize| {
        let mut job = job_of_own_size();
        job.spec.name = number.to_string();
        PipelineJob { job, ..PipelineJob::default() }
    };
    let pipeline = Pipeline { jobs: (0..jobs).map(step).collect(), ..Pipeline::default() };
    let nonce = Some(uuid::Uuid::new_v4());
    client.call(SubmitPipeline { pipeline, nonce, ..SubmitPipeline::default() }).await
}

/// Leaves so many jobs waiting.
pub(super) async fn fill_queue(flooder: &Endpoint, jobs: u32) -> Result<(), Error> {
    let fill = async |filler: u32| {
        let mut client = Client::at(flooder.clone());
        let mut left = ((jobs + filler) / FILLERS) as usize;
        while left > 0 {
            left -= submit_pipeline(&mut client, left.min(limits::PIPELINE_JOBS)).await?.len();
        }
        Ok(())
    };
    try_join_all((0..FILLERS).map(fill)).await.map(drop)
}

async fn submit_and_cancel(client: &mut Client, job: Submission) -> Result<(), Error> {
    let id = client.submit(job).await?;
    client.cancel(id).await
}

async fn small_job(client: &mut Client) -> Result<(), Error> {
    submit_and_cancel(client, job_of_own_size()).await
}

async fn notifying_job(client: &mut Client) -> Result<(), Error> {
    let mut job = job_of_own_size();
    job.spec.notify = Some("true".to_owned());
    submit_and_cancel(client, job).await
}

async fn longest_list(client: &mut Client) -> Result<(), Error> {
    let line = format!("{:063}\n", fastrand::u64(..));
    let list = List(line.repeat(limits::LIST_BYTES / line.len()).into());
    submit_and_cancel(client, Submission { list: Some(list), ..job_of_own_size() }).await
}

async fn ragged_array(client: &mut Client) -> Result<(), Error> {
    let mut job = job_of_own_size();
    job.spec.array = TaskSet::of((0..limits::ARRAY_RANGES as u32).map(|range| range * 80_000));
    submit_and_cancel(client, job).await
}

async fn longest_pipeline(client: &mut Client) -> Result<(), Error> {
    for (_, job) in submit_pipeline(client, limits::PIPELINE_JOBS).await? {
        client.cancel(job).await?;
    }
    Ok(())
}

async fn short_tasks(client: &mut Client) -> Result<(), Error> {
    let mut job = Submission::default();
    job.command.argv = vec!["true".into()];
    job.spec.array = Some(TaskSet::counted(limits::ARRAY_TASKS));
    let id = client.submit(job).await?;
    tokio::time::sleep(ARRAY_TIME).await;
    client.cancel(id).await
}

async fn listing(client: &mut Client) -> Result<(), Error> {
    client.call(ListJobs { limit: PAGE_ROWS, ..ListJobs::default() }).await.map(drop)
}

async fn why(client: &mut Client) -> Result<(), Error> {
    let last = client.call(LastJob {}).await?;
    let job = JobId(fastrand::u64(1..=last.0));
    client.why(job).await?;
    client.job(job).await.map(drop)
}

async fn asks(client: &mut Client) -> Result<(), Error> {
    let mut session = client.start_session(SessionOptions::default()).await?;
    let shapes = (0..SHAPES_PER_ROUND).map(|_| Ask::new(job_of_own_size().spec.shape));
    let asks = Vec::from_iter(shapes).into_iter().cycle().take(ASKS_PER_ROUND as usize);
    let ids = session.ask(asks);
    session.release(ids);
    session.end().await
}
