//! The request that a job's or a pipeline's deadline calls for.

use std::time::Duration;

use rota_model::Name;
use rota_model::ask::{Gang, Shape};
use rota_model::reservation::{Constraints, Purpose, ReservationRequest, Stage, StageOrder};

/// What one job needs for its deadline to be promised.
#[derive(Clone, Debug, Default)]
pub struct JobNeeds {
    /// The most that any attempt of a task asks for. It must have a time limit.
    pub shape: Shape,
    pub gang: Option<Gang>,
    pub exclude: Vec<Name>,
    pub pool: Option<Name>,
    /// How many tasks it has, or with a gang how many gangs.
    pub units: u64,
    pub retries: u32,
    /// By how much its grace period is longer than the cluster's.
    pub extra_grace: Duration,
}

/// A request for some jobs, and each job's place in it.
#[derive(Clone, Debug)]
pub struct DeadlineRequest {
    /// It lacks only its name and its times.
    pub request: ReservationRequest,
    /// The group that each job must be scheduled as, in the order in which the jobs were given.
    pub groups: Vec<u32>,
}

impl DeadlineRequest {
    /// For jobs in levels, each of which waits only for jobs of earlier levels.
    ///
    /// Those of a level that may run on the same nodes are one stage, with every container as large
    /// and as long as the largest and the longest. Otherwise they are stages one after another.
    pub fn new(levels: &[Vec<JobNeeds>]) -> Self {
        let retries = levels.iter().flatten().any(|job| job.retries > 0);
        let mut request = ReservationRequest {
            order: StageOrder::Order,
            pool: levels.iter().flatten().next().and_then(|first| first.pool.clone()),
            purpose: Purpose::Deadline { retries },
            ..ReservationRequest::default()
        };
        let mut groups = Vec::new();
        for level in levels {
            let first_of_level = request.stages.len();
            for job in level {
                let mut own = first_of_level..request.stages.len();
                let shared = own.find(|&index| {
                    job.may_share(&request.stages[index], &request.constraints[index])
                });
                let index = shared.unwrap_or_else(|| job.push_empty_stage(&mut request));
                job.add_to(&mut request.stages[index], &mut request.constraints[index]);
                groups.push(index as u32);
            }
        }
        Self { request, groups }
    }
}

impl JobNeeds {
    fn gang_size(&self) -> u64 {
        self.gang.map_or(1, |gang| gang.size.into())
    }

    fn may_share(&self, stage: &Stage, constraints: &Constraints) -> bool {
        stage.gang == self.gang_size()
            && constraints.per_node == self.gang.and_then(|gang| gang.per_node)
            && constraints.require == self.shape.require
            && constraints.exclude == self.exclude
            && constraints.pool == self.pool
    }

    /// Returns the new stage's index.
    fn push_empty_stage(&self, request: &mut ReservationRequest) -> usize {
        let index = request.stages.len();
        request.stages.push(Stage { gang: self.gang_size(), ..Stage::default() });
        request.constraints.push(Constraints {
            require: self.shape.require.clone(),
            exclude: self.exclude.clone(),
            per_node: self.gang.and_then(|gang| gang.per_node),
            pool: self.pool.clone(),
            group: index as u32,
            ..Constraints::default()
        });
        index
    }

    fn add_to(&self, stage: &mut Stage, constraints: &mut Constraints) {
        let attempt = self.shape.time_limit.unwrap_or_default().saturating_add(self.extra_grace);
        stage.duration = stage.duration.max(attempt.saturating_mul(self.retries.saturating_add(1)));
        stage.container = stage.container.zip(self.shape.resources.amount, u64::max);
        stage.count = stage.count.saturating_add(self.units.saturating_mul(self.gang_size()));
        for (name, &count) in &self.shape.resources.named {
            let most = constraints.named.entry(name.clone()).or_default();
            *most = count.max(*most);
        }
    }
}
