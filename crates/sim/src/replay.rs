//! Feeds a trace's jobs to a simulated cluster, and sums up what becomes of them.

use std::collections::HashMap;
use std::time::Duration;

use rota_model::ask::Gang;
use rota_model::config::{Config, ProviderConfig};
use rota_model::job::JobSpec;
use rota_model::{Amount, JobId, Moment, Name, ReservationId, Timestamp};
use rota_scheduler::Request;

use crate::cluster::{Cluster, EndedJob};
use crate::on_demand::{OnDemand, simulated};
use crate::outcome::{Finished, Outcome, Summary};
use crate::reserver::{DeadlineJob, Reserver};
use crate::trace::{Job, Trace};

const MILLI_PER_CPU: u64 = 1000;
/// Progress is reported once for this many arrivals.
const ARRIVALS_PER_REPORT: usize = 4096;

/// Gives some jobs a deadline.
#[derive(Clone, Copy)]
pub struct Deadlines {
    /// Every this many jobs.
    pub every: usize,
    /// How many of its own time limits a job is given.
    pub slack: f64,
    /// Whether each such job is given a reservation.
    pub reserve: bool,
}

/// A job that has arrived and has not finished. Times are in milliseconds.
struct Active<'a> {
    job: &'a Job,
    /// Of one task, with all of its ranks.
    cpu_milli: u64,
    time_limit: i64,
    deadline: Option<Timestamp>,
    reservation: Option<ReservationId>,
}

/// One replay under way: the cluster, the jobs that are in it, and the results so far.
struct Replay<'a> {
    config: &'a Config,
    trace: &'a Trace,
    cluster: Cluster<'a>,
    reserver: Reserver,
    active: HashMap<JobId, Active<'a>>,
    /// What the providers could add, with every node that they may have.
    most_on_demand: Amount,
    outcome: Outcome,
}

/// Runs the trace's jobs on its nodes. `progress` hears how many have arrived, and how many there are.
pub fn replay(
    trace: &Trace,
    config: &Config,
    deadlines: Option<Deadlines>,
    progress: impl FnMut(usize, usize),
) -> Outcome {
    replay_on_demand(trace, config, deadlines, None, progress)
}

/// The same. With a `start_time`, the configuration's providers add nodes, which take about that
/// long to start.
pub fn replay_on_demand(
    trace: &Trace,
    config: &Config,
    deadlines: Option<Deadlines>,
    start_time: Option<Duration>,
    mut progress: impl FnMut(usize, usize),
) -> Outcome {
    let config = &simulated(config, start_time);
    let mut providers = start_time.map(|start_time| OnDemand::new(config, start_time));
    let mut replay = Replay::new(trace, config);
    let mut arrivals = trace.jobs.iter().enumerate().peekable();
    let mut now = i64::MIN;
    loop {
        let events = [
            arrivals.peek().map(|(_, job)| job.submit),
            replay.cluster.next_event(),
            replay.reserver.next_wakeup(),
            providers.as_ref().and_then(OnDemand::next_event),
        ];
        let Some(next) = events.into_iter().flatten().min() else { break };
        now = now.max(next);
        for ended in replay.cluster.end_attempts(now) {
            replay.finish(now, ended);
        }
        while let Some((number, job)) = arrivals.next_if(|(_, job)| job.submit <= now) {
            let own_deadline = deadlines.filter(|deadlines| (number + 1) % deadlines.every == 0);
            replay.arrive(now, JobId(number as u64), job, own_deadline);
            if number % ARRIVALS_PER_REPORT == 0 {
                progress(number, trace.jobs.len());
            }
        }
        if let Some(providers) = &mut providers {
            providers.move_nodes(now, &mut replay.cluster);
        }
        replay.reserver.tick_if_due(now, replay.cluster.scheduler_mut());
        replay.cluster.schedule(now);
        if let Some(providers) = &mut providers {
            providers.decide(now, &mut replay.cluster);
        }
    }
    replay.outcome.summary.preemptions = replay.cluster.preemptions();
    replay.outcome.skip("never started", replay.active.len() as u64);
    replay.outcome.sum_up(providers.as_ref().map_or(0.0, OnDemand::cpu_time));
    replay.outcome.summary.nodes_obtained =
        providers.map(|providers| providers.obtained(&replay.cluster));
    // The plots are drawn to this scale.
    replay.outcome.capacity += replay.most_on_demand;
    replay.outcome
}

impl<'a> Replay<'a> {
    fn new(trace: &'a Trace, config: &'a Config) -> Self {
        let mut cluster = Cluster::new(config, &trace.nodes);
        let capacity = cluster.scheduler_mut().capacity();
        let summary = Summary {
            skipped_because: trace.skipped.clone(),
            assumed: trace.assumed.clone(),
            ..Summary::default()
        };
        Self {
            config,
            trace,
            cluster,
            reserver: Reserver::new(config),
            active: HashMap::new(),
            most_on_demand: config.most_on_demand(),
            outcome: Outcome { summary, capacity, jobs: Vec::new() },
        }
    }

    fn arrive(&mut self, now: i64, id: JobId, job: &'a Job, deadlines: Option<Deadlines>) {
        let mut spec = self.spec_of(job);
        if !self.cluster.admit(&job.user, &mut spec) {
            self.outcome.skip("would be refused: too large, or past a limit", 1);
            return;
        }
        if spec.shape.time_limit.is_none() && self.outlives_a_node(job, &spec) {
            self.outcome
                .skip("has no time limit, and runs for longer than a provider's node lives", 1);
            return;
        }
        if let Some(deadlines) = deadlines {
            self.set_deadline(now, job, &mut spec, deadlines);
        }

        let ranks = spec.gang.map_or(1, |gang| u64::from(gang.size));
        let active = Active {
            job,
            cpu_milli: spec.shape.resources.amount.cpu_milli * ranks,
            time_limit: spec.shape.time_limit.map_or(Moment::NEVER, |limit| Moment(0) + limit).0,
            deadline: spec.deadline,
            reservation: spec.reservation,
        };
        let lengths = job.runs.iter().map(|&run| run.min(active.time_limit)).collect();
        self.active.insert(id, active);
        self.cluster.submit(now, id, &job.user, spec, lengths);
    }

    /// Whether the job could be cut short, and run again, for ever.
    fn outlives_a_node(&self, job: &Job, spec: &JobSpec) -> bool {
        let longest_run = Duration::from_millis(job.runs.iter().copied().max().unwrap_or(0) as u64);
        let amount = spec.shape.resources.amount;
        let is_too_short = |provider: &ProviderConfig| {
            let longest = provider.longest_task(self.config.kill_grace.0);
            amount.fits_in(provider.node_spec().resources.amount)
                && longest.is_some_and(|longest| longest < longest_run)
        };
        self.config.providers.values().any(is_too_short)
    }

    /// What the job would be submitted as.
    fn spec_of(&mut self, job: &Job) -> JobSpec {
        let mut spec = JobSpec {
            shape: job.shape.clone(),
            pool: self.pool_of(job),
            prefer: job.prefer.clone(),
            ..JobSpec::default()
        };
        let amount = &mut spec.shape.resources.amount;
        if (self.outcome.capacity + self.most_on_demand).memory_mib == 0 && amount.memory_mib > 0 {
            amount.memory_mib = 0;
            let assumed = &mut self.outcome.summary.assumed;
            *assumed.entry("no node has memory, so it needs none").or_default() += 1;
        }
        if let Ok(size @ 2..) = u32::try_from(amount.cpu_milli / MILLI_PER_CPU)
            && job.spans_nodes
            && (self.trace.nodes.len() > 1 || !self.most_on_demand.is_zero())
        {
            *amount = Amount::cpus(1).with_memory_mib(amount.memory_mib / u64::from(size));
            spec.gang = Some(Gang { size, per_node: None });
            spec.leader_only = true;
        }
        spec
    }

    /// The pool of the job's queue. A trace may name it in full, or by its last part alone.
    fn pool_of(&self, job: &Job) -> Option<Name> {
        let queue = job.pool.as_ref()?.trim_start_matches("root.");
        self.config
            .pools
            .keys()
            .find(|pool| *pool == queue || pool.rsplit('.').next() == Some(queue))
            .cloned()
    }

    /// Gives a job that has a time limit its deadline, unless its reservation is refused.
    fn set_deadline(&mut self, now: i64, job: &Job, spec: &mut JobSpec, deadlines: Deadlines) {
        let Some(limit) = spec.shape.time_limit else { return };
        let deadline = Timestamp(now) + limit.mul_f64(deadlines.slack);
        let counts = self.outcome.summary.deadlines.get_or_insert_default();
        counts.asked += 1;
        if deadlines.reserve {
            let wanted = DeadlineJob {
                user: &job.user,
                pool: spec.pool.clone(),
                request: &Request {
                    shape: spec.shape.clone(),
                    gang: spec.gang,
                    ..Request::default()
                },
                tasks: job.runs.len() as u64,
                deadline: deadline.0,
            };
            spec.reservation = self.reserver.reserve(now, wanted, self.cluster.scheduler_mut());
            if spec.reservation.is_none() {
                return;
            }
        }
        counts.accepted += 1;
        spec.deadline = Some(deadline);
    }

    fn finish(&mut self, now: i64, ended: EndedJob) {
        let active = self.active.remove(&ended.id).expect("a job that ends has arrived");
        if let Some(id) = active.reservation {
            self.reserver.give_back(now, id, self.cluster.scheduler_mut());
        }
        if active.deadline.is_some_and(|deadline| now > deadline.0) {
            self.outcome.summary.deadlines.get_or_insert_default().missed += 1;
        }
        let overruns = active.job.runs.iter().map(|run| run - active.time_limit);
        self.outcome.jobs.push(Finished {
            cuts: overruns.filter(|&overrun| overrun > 0).collect(),
            user: active.job.user.clone(),
            cpu_milli: active.cpu_milli,
            submit: active.job.submit,
            runs: ended.runs,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each job is `(submit, run, width, limit)` in seconds, on four processors.
    fn summary(
        policy: &str,
        jobs: &[(u32, u32, u32, u32)],
        deadlines: Option<Deadlines>,
    ) -> Summary {
        let row = |&(submit, run, width, limit): &_| {
            format!("1 {submit} 0 {run} {width} 0 0 {width} {limit} 0 1 1 0 0 0 0 0 0\n")
        };
        let trace = Trace::read(
            format!("; MaxProcs: 4\n{}", jobs.iter().map(row).collect::<String>()).as_bytes(),
        )
        .unwrap();
        replay(&trace, &format!("policy = '{policy}'").parse().unwrap(), deadlines, |_, _| ())
            .summary
    }

    #[test]
    fn easy_fills_the_gap_that_fcfs_leaves() {
        let jobs = [(0, 100, 2, 100), (0, 100, 4, 100), (0, 50, 2, 100)];
        let [fcfs, easy] = ["fcfs", "easy"].map(|policy| summary(policy, &jobs, None));
        assert_eq!(
            (fcfs.mean_wait_s, fcfs.mean_bounded_slowdown, fcfs.utilization),
            (100.0, 8.0 / 3.0, 0.7)
        );
        assert_eq!(
            (easy.max_wait_s, easy.mean_bounded_slowdown, easy.utilization),
            (100.0, 4.0 / 3.0, 0.875)
        );
    }

    #[test]
    fn work_that_is_cut_by_its_limit_is_reported() {
        let cut = summary("default", &[(0, 150, 2, 100), (0, 100, 1, 100)], None);
        assert_eq!((cut.cut_tasks, cut.cut_work_percent), (1, 25.0));
    }

    #[test]
    fn a_reservation_keeps_a_deadline_that_the_queue_would_miss() {
        let jobs = [(0, 9000, 4, 9000), (5, 100, 4, 100)];
        let missed = |reserve| {
            summary("default", &jobs, Some(Deadlines { every: 2, slack: 3.0, reserve }))
                .deadlines
                .unwrap()
        };
        assert_eq!([missed(false).missed, missed(true).missed, missed(true).accepted], [1, 0, 1]);
    }
}
