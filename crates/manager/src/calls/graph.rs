//! The jobs that belong with a job: the rest of its pipeline's run, and all that those wait for.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rota_model::JobId;
use rota_model::graph::GraphJob;
use rota_model::view::{JobKind, JobView};
use rota_protocol::Failure;
use rota_protocol::calls::GetJobGraph;
use rota_protocol::handshake::Caller;

use crate::manager::{CallKind, Serve, Services};

/// A drawing of more jobs than this cannot be read, and each costs a read of the store.
const MOST_JOBS: usize = 200;

impl Serve for GetJobGraph {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<GraphJob>, Failure> {
        let job = services.job(self.job).await?;
        if job.kind != JobKind::Batch {
            return Ok(vec![GraphJob { job: JobView::clone(&job), after: Vec::new() }]);
        }
        let mut unread = same_run(services, &job).await;
        let mut graph = BTreeMap::new();
        // Parents have lower ids, so from the highest down no job comes up twice.
        while let Some(id) = unread.pop_last()
            && graph.len() < MOST_JOBS
        {
            // A parent may have been forgotten since it ended.
            let Ok(job) = services.job(id).await else { continue };
            let stored = services.storage.job(id).await?;
            let parents = stored.record.spec.parents().map(|parent| parent.job);
            let after: BTreeSet<_> = parents.filter(|&parent| parent < id).collect();
            unread.extend(after.iter().take(MOST_JOBS));
            graph.insert(
                id,
                GraphJob { job: JobView::clone(&job), after: after.into_iter().collect() },
            );
        }
        let shown: HashSet<_> = graph.keys().copied().collect();
        for one in graph.values_mut() {
            one.after.retain(|parent| shown.contains(parent));
        }
        Ok(graph.into_values().collect())
    }
}

/// The job, and those that were submitted with it as one pipeline. Their ids are next to its own.
async fn same_run(services: &Services, job: &JobView) -> BTreeSet<JobId> {
    let mut run = BTreeSet::from([job.id]);
    if job.pipeline.is_none() {
        return run;
    }
    let is_of_run = |other: &JobView| {
        other.pipeline == job.pipeline
            && other.user == job.user
            && other.submitted_at == job.submitted_at
    };
    for direction in [-1, 1] {
        for distance in 1..MOST_JOBS as i64 / 2 {
            let id = JobId(job.id.0.saturating_add_signed(direction * distance));
            if !services.job(id).await.is_ok_and(|other| is_of_run(&other)) {
                break;
            }
            run.insert(id);
        }
    }
    run
}
