//! HistoryActor: the last few hours of utilisation and queue, for the overview.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rota_manager::Cluster;
use rota_manager::service::Serve;
use rota_model::{Amount, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::{GetLoad, GetStatus};

const PERIOD: Duration = Duration::from_secs(5);
const SAMPLES: usize = 6 * 720;

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) at: Timestamp,
    pub(crate) capacity: Amount,
    pub(crate) used: Amount,
    pub(crate) waiting_jobs: u64,
}

impl Sample {
    pub(crate) async fn take(cluster: &Cluster) -> Result<Self, Failure> {
        let anyone = cluster.caller(Default::default());
        let status = GetStatus {}.serve(cluster, &anyone).await?;
        let used = GetLoad {}.serve(cluster, &anyone).await?.used.amount();
        // What still runs on a draining node is part of the cluster until it ends.
        let capacity = status.capacity.amount().zip(used, u64::max);
        Ok(Self { at: cluster.clock.wall(), capacity, used, waiting_jobs: status.jobs.pending })
    }
}

pub(crate) struct HistoryActor {
    cluster: Arc<Cluster>,
    samples: VecDeque<Sample>,
}

pub(crate) struct GetSamples;

impl Message for GetSamples {
    type Result = Vec<Sample>;
}

impl HistoryActor {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, samples: VecDeque::new() }
    }

    fn sample(&mut self, ctx: &mut Context<Self>) {
        let cluster = self.cluster.clone();
        ctx.spawn(async move { Sample::take(&cluster).await }.into_actor(self).map(
            |sample, history, ctx| {
                history.samples.extend(sample);
                history.samples.drain(..history.samples.len().saturating_sub(SAMPLES));
                ctx.run_later(PERIOD, Self::sample);
            },
        ));
    }
}

impl Actor for HistoryActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.sample(ctx);
    }
}

impl Handler<GetSamples> for HistoryActor {
    type Result = Vec<Sample>;

    /// Thinned to what a plot can show.
    fn handle(&mut self, _: GetSamples, _: &mut Context<Self>) -> Vec<Sample> {
        self.samples.iter().step_by(self.samples.len() / 300 + 1).copied().collect()
    }
}
