//! ForecastActor: what only the scheduler knows, kept so that it is asked once for all readers.
//!
//! That is why each job waits and until when, what each node uses, and each pool's share.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rota_model::view::{Explanation, JobKind, JobView, NodeView, PoolView, Reason, ResourcesView};
use rota_model::{JobId, Name, Timestamp};
use rota_protocol::Failure;
use tokio::time::Instant;

use super::revision::Revision;
use crate::messages::{Standing, ToForecast, ToScheduler};
use crate::request::request;

/// No answer is kept longer than this, since estimates move with the clock.
const LONGEST_LIFE: Duration = Duration::from_secs(1);
/// While the scheduler keeps changing, answers are kept a millisecond for each this many of its
/// sessions and nodes. Working them out takes a small part of that, which bounds what readers can
/// cost it. On a small cluster they are always fresh.
const ITEMS_PER_MILLISECOND: usize = 100;

/// Fills in what the scheduler knows of these jobs. It asks nobody if none of them needs that.
pub(crate) async fn with_forecasts(
    forecast: &Recipient<ToForecast>,
    jobs: Vec<Arc<JobView>>,
) -> Result<Vec<JobView>, Failure> {
    let jobs: Vec<JobView> = jobs.into_iter().map(Arc::unwrap_or_clone).collect();
    if !jobs.iter().any(needs_standing) {
        return Ok(jobs);
    }
    request(forecast, |reply| ToForecast::Jobs(jobs, reply)).await?
}

/// Owns the scheduler's latest answers. Its mailbox waits while it asks for one that it lacks, so
/// that the readers behind find it there.
pub(crate) struct ForecastActor {
    revision: Arc<Revision>,
    scheduler: Recipient<ToScheduler>,
    /// Unset at first, and while a request is being served from it.
    forecast: Option<Forecast>,
}

impl ForecastActor {
    pub(crate) fn new(revision: Arc<Revision>, scheduler: Recipient<ToScheduler>) -> Self {
        Self { revision, scheduler, forecast: None }
    }

    fn is_fresh(&self, forecast: &Forecast) -> bool {
        let age = forecast.begun.elapsed();
        let is_unchanged = forecast.changes == self.revision.changes();
        let is_recent = age.as_millis() < (self.revision.size() / ITEMS_PER_MILLISECOND) as u128;
        age < LONGEST_LIFE && (is_unchanged || is_recent)
    }
}

impl Actor for ForecastActor {
    type Context = Context<Self>;
}

impl Handler<ToForecast> for ForecastActor {
    type Result = ();

    fn handle(&mut self, message: ToForecast, ctx: &mut Context<Self>) {
        let mut forecast = match self.forecast.take() {
            Some(forecast) if self.is_fresh(&forecast) => forecast,
            _ => Forecast::new(self.scheduler.clone(), self.revision.changes()),
        };
        let served = async move {
            match message {
                ToForecast::Jobs(jobs, reply) => reply.send(forecast.fill_in_jobs(jobs).await),
                ToForecast::Nodes(nodes, reply) => reply.send(forecast.fill_in_nodes(nodes).await),
                ToForecast::Explain(job, reply) => reply.send(forecast.explain(job).await),
                ToForecast::Pools(reply) => reply.send(forecast.pools().await),
            }
            forecast
        };
        ctx.wait(served.into_actor(self).map(|forecast, actor, _| actor.forecast = Some(forecast)));
    }
}

/// The answers that the scheduler has given since `begun`. Each is asked for when first needed.
struct Forecast {
    scheduler: Recipient<ToScheduler>,
    begun: Instant,
    /// The scheduler's count of changes then.
    changes: u64,
    standings: HashMap<JobId, Standing>,
    explanations: HashMap<JobId, Option<Explanation>>,
    estimates: Option<HashMap<JobId, Timestamp>>,
    /// What each node offers, and what it uses.
    node_usage: HashMap<Name, (ResourcesView, ResourcesView)>,
    pools: Option<Vec<PoolView>>,
}

impl Forecast {
    fn new(scheduler: Recipient<ToScheduler>, changes: u64) -> Self {
        Self {
            scheduler,
            begun: Instant::now(),
            changes,
            standings: HashMap::new(),
            explanations: HashMap::new(),
            estimates: None,
            node_usage: HashMap::new(),
            pools: None,
        }
    }

    async fn fill_in_jobs(&mut self, mut jobs: Vec<JobView>) -> Result<Vec<JobView>, Failure> {
        let ids = jobs.iter().filter(|job| needs_standing(job)).map(|job| job.id);
        let missing: Vec<JobId> = ids.filter(|id| !self.standings.contains_key(id)).collect();
        if !missing.is_empty() {
            let message = |reply| ToScheduler::Standings(missing.clone(), reply);
            let standings = request(&self.scheduler, message).await?;
            self.standings.extend(missing.into_iter().zip(standings));
        }
        for job in jobs.iter_mut().filter(|job| needs_standing(job)) {
            let standing = self.standings[&job.id];
            if job.kind == JobKind::Session {
                job.tasks.pending = standing.waiting_asks;
                job.tasks.running = standing.grants;
            }
            job.reason = standing.reason;
            job.estimated_start = self.estimate(job.id, job.reason).await?;
        }
        Ok(jobs)
    }

    async fn fill_in_nodes(&mut self, mut nodes: Vec<NodeView>) -> Result<Vec<NodeView>, Failure> {
        let names = nodes.iter().map(|node| node.name.clone());
        let missing: Vec<Name> = names.filter(|name| !self.node_usage.contains_key(name)).collect();
        if !missing.is_empty() {
            let message = |reply| ToScheduler::NodeUsage(missing.clone(), reply);
            let usage = request(&self.scheduler, message).await?;
            self.node_usage.extend(missing.into_iter().zip(usage));
        }
        for node in &mut nodes {
            let (total, used) = &self.node_usage[&node.name];
            node.total.clone_from(total);
            node.used.clone_from(used);
        }
        Ok(nodes)
    }

    async fn explain(&mut self, job: JobId) -> Result<Option<Explanation>, Failure> {
        if let Some(known) = self.explanations.get(&job) {
            return Ok(known.clone());
        }
        let mut answer = request(&self.scheduler, |reply| ToScheduler::Explain(job, reply)).await?;
        if let Some(explanation) = &mut answer {
            explanation.estimated_start = self.estimate(job, explanation.reason).await?;
        }
        self.explanations.insert(job, answer.clone());
        Ok(answer)
    }

    async fn pools(&mut self) -> Result<Vec<PoolView>, Failure> {
        if self.pools.is_none() {
            self.pools = Some(request(&self.scheduler, ToScheduler::Pools).await?);
        }
        Ok(self.pools.clone().unwrap_or_default())
    }

    /// Only a job that waits for room, for its turn or for a reservation has a start that can be worked out.
    async fn estimate(
        &mut self,
        job: JobId,
        reason: Option<Reason>,
    ) -> Result<Option<Timestamp>, Failure> {
        if !matches!(reason, Some(Reason::Resources | Reason::Priority | Reason::Reservation)) {
            return Ok(None);
        }
        if self.estimates.is_none() {
            self.estimates = Some(request(&self.scheduler, ToScheduler::Estimates).await?);
        }
        Ok(self.estimates.as_ref().and_then(|estimates| estimates.get(&job)).copied())
    }
}

/// Whether only the scheduler knows why the job waits. The view of a batch job that runs, is held,
/// or waits for its parents is complete.
fn needs_standing(job: &JobView) -> bool {
    !job.state.is_finished() && job.reason.is_none() && job.tasks.running == 0
}
