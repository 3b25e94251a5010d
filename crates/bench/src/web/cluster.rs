//! Fills a cluster with something for every page to show.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use rota_model::job::Submission;
use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::reservation::{ReservationRequest, Stage};
use rota_model::{JobId, Name, ReservationId, TaskSet};
use rota_protocol::calls::{GetJob, GetStatus, Reserve, Submit, SubmitPipeline, WaitForJob};

use super::agent;
use crate::manager::Manager;
use crate::nodes;

const HOUR: Duration = Duration::from_secs(3600);
const SUBMISSIONS_AT_ONCE: usize = 1000;
/// As many as a job's page sums up by itself.
const FAILED_TASKS: u32 = 2000;
const PIPELINE_JOBS: usize = 100;
const RESERVATIONS: u32 = 500;
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// The things whose own pages are fetched.
pub(super) struct Landmarks {
    pub(super) failed: JobId,
    /// It runs on `node`, whose agent answers.
    pub(super) running: JobId,
    pub(super) in_pipeline: JobId,
    /// It is behind all the others.
    pub(super) waiting: JobId,
    pub(super) node: Name,
    pub(super) reservation: ReservationId,
}

/// Returns once every node is full.
pub(super) async fn fill(manager: &Manager, nodes: u32, jobs: u32) -> anyhow::Result<Landmarks> {
    // While there is one node, the first jobs go there.
    let failed = submit(manager, failing_array()).await?;
    actix_rt::spawn(agent::serve(manager.join_node(0).await?, failed));
    let ended = manager.call(WaitForJob { job: failed, timeout: HOUR }).await?;
    ensure!(ended.tasks.failed == u64::from(FAILED_TASKS), "the first job did not fail");
    let running = submit(manager, whole_node()).await?;
    while manager.call(GetJob { job: running }).await?.tasks.running == 0 {
        tokio::time::sleep(POLL_PERIOD).await;
    }

    if nodes > 1 {
        manager
            .start_heartbeats(try_join_all((1..nodes).map(|node| manager.join_node(node))).await?);
    }
    // `running` and `waiting` are two of the jobs.
    for first in (2..jobs).step_by(SUBMISSIONS_AT_ONCE) {
        let batch = (first..jobs).take(SUBMISSIONS_AT_ONCE).map(|_| submit(manager, whole_node()));
        try_join_all(batch).await?;
    }
    while manager.call(GetStatus {}).await?.jobs.running < u64::from(nodes) {
        tokio::time::sleep(POLL_PERIOD).await;
    }
    // Jobs that are submitted together may start in any order, so only a later one is sure to wait.
    let waiting = submit(manager, whole_node()).await?;
    let in_pipeline = submit_pipeline(manager).await?;
    let reservation = reserve(manager, nodes).await?;
    Ok(Landmarks { failed, running, in_pipeline, waiting, node: nodes::name(0), reservation })
}

async fn submit(manager: &Manager, job: Submission) -> anyhow::Result<JobId> {
    Ok(manager.call(Submit { job, nonce: None }).await?)
}

fn whole_node() -> Submission {
    let mut job = Submission::default();
    job.command.argv = vec!["true".into()];
    job.spec.shape.resources.amount.cpu_milli = nodes::SIZE.cpu_milli;
    job.spec.shape.time_limit = Some(HOUR);
    job
}

fn failing_array() -> Submission {
    let mut job = whole_node();
    job.spec.shape.resources.amount.cpu_milli = nodes::SIZE.cpu_milli / 100;
    job.spec.array = Some(TaskSet::counted(FAILED_TASKS));
    job.spec.wait_for_node = true;
    job
}

/// A binary tree of jobs. It gives the root.
async fn submit_pipeline(manager: &Manager) -> anyhow::Result<JobId> {
    let step = |number: usize| {
        let mut job = whole_node();
        job.spec.name = number.to_string();
        let after = Vec::from_iter((number > 1).then(|| (number / 2).to_string()));
        PipelineJob { job, after, ..PipelineJob::default() }
    };
    let jobs = (1..=PIPELINE_JOBS).map(step).collect();
    let pipeline = Pipeline { name: "tree".into(), jobs, ..Pipeline::default() };
    let submitted = manager.call(SubmitPipeline { pipeline, ..SubmitPipeline::default() }).await?;
    Ok(submitted[0].1)
}

/// Books an hour of up to four nodes in each of the hours from tomorrow on. It gives the last.
async fn reserve(manager: &Manager, nodes: u32) -> anyhow::Result<ReservationId> {
    let count = u64::from(nodes.min(4));
    let stage = Stage { container: nodes::SIZE, count, gang: count, duration: HOUR };
    let tomorrow = manager.now() + 24 * HOUR;
    let mut last = None;
    for hour in 0..RESERVATIONS {
        let arrival = tomorrow + hour * HOUR;
        let deadline = arrival + 2 * HOUR;
        let request =
            ReservationRequest { arrival, deadline, stages: vec![stage], ..Default::default() };
        last = manager.call(Reserve { request, ..Reserve::default() }).await?.id;
    }
    last.context("a reservation was refused")
}
