//! The last few hours of utilisation and queue, for the overview's plots.

use std::collections::VecDeque;
use std::time::Duration;

use actix::prelude::*;
use rota_manager::Manager;
use rota_model::{Amount, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::{GetLoad, GetStatus, ListMembers, MemberState};

const PERIOD: Duration = Duration::from_secs(5);
const HISTORY: Duration = Duration::from_secs(6 * 3600);
const SAMPLES_KEPT: usize = (HISTORY.as_secs() / PERIOD.as_secs()) as usize;
/// A plot has room for about this many points.
const SAMPLES_PLOTTED: usize = 300;

/// How busy the cluster was at one time.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(super) at: Timestamp,
    pub(super) capacity: Amount,
    pub(super) used: Amount,
    pub(super) waiting_jobs: u64,
}

impl Sample {
    pub(super) async fn take(manager: &Manager) -> Result<Self, Failure> {
        let anyone = manager.caller(Default::default());
        let status = manager.call(&anyone, GetStatus {}).await?;
        let used = if manager.config().members.is_empty() {
            manager.call(&anyone, GetLoad {}).await?.used.amount()
        } else {
            let members = manager.call(&anyone, ListMembers {}).await?;
            let answering = members.iter().filter(|member| member.state == MemberState::Up);
            answering.map(|member| member.used.amount()).sum()
        };
        // A draining node's tasks count as use, so the node counts as part of the cluster. A router
        // is not told of its members' draining nodes.
        let capacity = status.capacity.amount() + status.draining_capacity.amount();
        let capacity = capacity.zip(used, u64::max);
        Ok(Self { at: manager.clock().wall(), capacity, used, waiting_jobs: status.jobs.pending })
    }
}

/// Takes a sample every few seconds, and keeps the latest in memory.
pub(crate) struct HistoryActor {
    manager: Manager,
    samples: VecDeque<Sample>,
}

impl HistoryActor {
    pub(crate) fn new(manager: Manager) -> Self {
        Self { manager, samples: VecDeque::new() }
    }

    fn take_sample(&mut self, ctx: &mut Context<Self>) {
        let manager = self.manager.clone();
        let sampling = async move { Sample::take(&manager).await };
        ctx.spawn(sampling.into_actor(self).map(|sample, history, ctx| {
            if let Ok(sample) = sample {
                history.keep(sample);
            }
            ctx.run_later(PERIOD, Self::take_sample);
        }));
    }

    fn keep(&mut self, sample: Sample) {
        if self.samples.len() == SAMPLES_KEPT {
            self.samples.pop_front();
        }
        self.samples.push_back(sample);
    }
}

impl Actor for HistoryActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.take_sample(ctx);
    }
}

/// Asks for the history, oldest first, thinned to what a plot can show.
pub(crate) struct GetSamples;

impl Message for GetSamples {
    type Result = Vec<Sample>;
}

impl Handler<GetSamples> for HistoryActor {
    type Result = Vec<Sample>;

    fn handle(&mut self, _: GetSamples, _: &mut Context<Self>) -> Vec<Sample> {
        let step = self.samples.len() / SAMPLES_PLOTTED + 1;
        self.samples.iter().step_by(step).copied().collect()
    }
}
