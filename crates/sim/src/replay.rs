//! A discrete-event driver of the scheduler and the plan.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use rota_model::ask::{AskId, Gang};
use rota_model::config::Config;
use rota_model::job::JobSpec;
use rota_model::{Amount, JobId, Moment, Name, ReservationId};
use rota_scheduler::{Decisions, Request, Scheduler, SessionKey, SessionSpec};
use serde::Serialize;

use crate::reserver::{DeadlineJob, Reserver};
use crate::trace::{Job, Trace};

/// A job shorter than this counts as this long in its slowdown.
const SHORTEST_MS: i64 = 10_000;

/// Gives some jobs a deadline.
#[derive(Clone, Copy)]
pub struct Deadlines {
    /// Every this many jobs.
    pub every: usize,
    /// How many of its own time limits a job is given.
    pub slack: f64,
    pub reserve: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    pub name: String,
    pub jobs: u64,
    pub skipped: u64,
    pub skipped_because: BTreeMap<&'static str, u64>,
    pub mean_wait_s: f64,
    pub max_wait_s: f64,
    pub mean_bounded_slowdown: f64,
    /// Of the CPUs, from the first arrival to the last end.
    pub utilization: f64,
    pub preemptions: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadlines: Option<DeadlineCounts>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct DeadlineCounts {
    pub asked: u64,
    /// Without reservations, every deadline is taken on.
    pub accepted: u64,
    pub missed: u64,
}

pub struct Outcome {
    pub summary: Summary,
    pub(crate) capacity: Amount,
    pub(crate) jobs: Vec<Finished>,
}

pub(crate) struct Finished {
    pub(crate) user: Name,
    pub(crate) cpu_milli: u64,
    pub(crate) submit: i64,
    /// Each task's last run.
    pub(crate) runs: Vec<std::ops::Range<i64>>,
}

struct Active<'a> {
    job: &'a Job,
    request: Request,
    /// The run times of the tasks that wait, last first.
    waiting: Vec<i64>,
    /// By the ask of each turn's first grant: when it started, and how long it needs.
    running: BTreeMap<AskId, (i64, i64)>,
    runs: Vec<std::ops::Range<i64>>,
    deadline: Option<i64>,
    reservation: Option<ReservationId>,
}

struct Replay<'a> {
    config: &'a Config,
    trace: &'a Trace,
    scheduler: Scheduler,
    reserver: Reserver,
    active: HashMap<SessionKey, Active<'a>>,
    ends: BinaryHeap<Reverse<(i64, SessionKey, AskId)>>,
    outcome: Outcome,
}

/// `progress` hears how many jobs have arrived, and how many there are.
pub fn replay(
    trace: &Trace,
    config: &Config,
    deadlines: Option<Deadlines>,
    mut progress: impl FnMut(usize, usize),
) -> Outcome {
    let mut replay = Replay::new(trace, config);
    let mut arrivals = trace.jobs.iter().enumerate().peekable();
    let mut now = i64::MIN;
    loop {
        let wakeups = [
            arrivals.peek().map(|(_, job)| job.submit),
            replay.ends.peek().map(|end| end.0.0),
            replay.reserver.next_wakeup(),
            replay.scheduler.next_wakeup().map(|wakeup| wakeup.0),
        ];
        let Some(next) = wakeups.into_iter().flatten().min() else { break };
        now = now.max(next);
        while let Some(&Reverse((_, session, ask))) =
            replay.ends.peek().filter(|end| end.0.0 <= now)
        {
            replay.ends.pop();
            replay.end(now, session, ask);
        }
        while let Some((number, job)) = arrivals.next_if(|(_, job)| job.submit <= now) {
            replay.arrive(
                now,
                number,
                job,
                deadlines.filter(|it| number % it.every == it.every - 1),
            );
            if number % 4096 == 0 {
                progress(number, trace.jobs.len());
            }
        }
        replay.schedule(now);
    }
    replay.finish()
}

impl<'a> Replay<'a> {
    fn new(trace: &'a Trace, config: &'a Config) -> Self {
        let mut scheduler = Scheduler::new(config);
        for spec in &trace.nodes {
            let node = scheduler.put_node(spec);
            scheduler.set_open(node, true);
        }
        let capacity = scheduler.capacity();
        let summary = Summary { skipped_because: trace.skipped.clone(), ..Summary::default() };
        Self {
            config,
            trace,
            scheduler,
            reserver: Reserver::new(config, &trace.nodes),
            active: HashMap::new(),
            ends: BinaryHeap::new(),
            outcome: Outcome { summary, capacity, jobs: Vec::new() },
        }
    }

    fn arrive(&mut self, now: i64, number: usize, job: &'a Job, deadlines: Option<Deadlines>) {
        let mut spec =
            JobSpec { shape: job.shape.clone(), pool: self.pool_of(job), ..JobSpec::default() };
        let amount = &mut spec.shape.resources.amount;
        if self.outcome.capacity.memory_mib == 0 {
            amount.memory_mib = 0;
        }
        if let Ok(size @ 2..) = u32::try_from(amount.cpu_milli / 1000)
            && job.spans_nodes
            && self.trace.nodes.len() > 1
        {
            *amount = Amount::cpus(1).with_memory_mib(amount.memory_mib / u64::from(size));
            spec.gang = Some(Gang { size, per_node: None });
        }
        if spec
            .shape
            .validate()
            .and_then(|()| self.scheduler.admit(&job.user, true, &mut spec))
            .is_err()
        {
            *self
                .outcome
                .summary
                .skipped_because
                .entry("would be refused: too large, or past a limit")
                .or_default() += 1;
            return;
        }

        let request = Request {
            shape: spec.shape,
            gang: spec.gang,
            prefer: job.prefer.clone(),
            exclude: Vec::new(),
        };
        let limit = request.shape.time_limit;
        let mut deadline =
            deadlines.zip(limit).map(|(it, limit)| (Moment(now) + limit.mul_f64(it.slack)).0);
        let mut reservation = None;
        let reserves = deadlines.is_some_and(|it| it.reserve);
        if let Some(by) = deadline {
            if reserves {
                let wanted = DeadlineJob {
                    user: &job.user,
                    pool: spec.pool.clone(),
                    request: &request,
                    tasks: job.runs.len() as u64,
                    deadline: by,
                };
                reservation = self.reserver.reserve(now, wanted, &mut self.scheduler);
            }
            let accepted = !reserves || reservation.is_some();
            let counts = self.outcome.summary.deadlines.get_or_insert_default();
            (counts.asked, counts.accepted) =
                (counts.asked + 1, counts.accepted + u64::from(accepted));
            deadline = deadline.filter(|_| accepted);
        }
        let session = self.scheduler.open_session(SessionSpec {
            job: JobId(number as u64),
            user: job.user.clone(),
            pool: spec.pool.unwrap_or_default(),
            since: Moment(now),
            deadline: deadline.map(Moment),
            reservation,
            ..SessionSpec::default()
        });
        self.scheduler.want(session, &request, job.runs.len() as u64);
        let cut = |&run: &i64| limit.map_or(run, |limit| run.min((Moment(0) + limit).0));
        let waiting = job.runs.iter().rev().map(cut).collect();
        self.active.insert(
            session,
            Active {
                job,
                request,
                waiting,
                running: BTreeMap::new(),
                runs: Vec::new(),
                deadline,
                reservation,
            },
        );
    }

    /// A trace names a queue by its last part alone.
    fn pool_of(&self, job: &Job) -> Option<Name> {
        let queue = job.pool.as_ref()?.trim_start_matches("root.");
        self.config
            .pools
            .keys()
            .find(|pool| *pool == queue || pool.rsplit('.').next() == Some(queue))
            .cloned()
    }

    fn schedule(&mut self, now: i64) {
        self.reserver.tick_if_due(now, &mut self.scheduler);
        let mut decisions = Decisions::default();
        self.scheduler.schedule(Moment(now), usize::MAX, &mut decisions);
        let mut grants = &decisions.grants[..];
        while let Some((first, active)) =
            grants.first().and_then(|it| Some((it, self.active.get_mut(&it.session)?)))
        {
            let run = active.waiting.pop().unwrap_or(0);
            active.running.insert(first.ask, (now, run));
            self.ends.push(Reverse((now + run, first.session, first.ask)));
            grants = &grants[active.width() as usize..];
        }
        // A victim is taken to use all of its grace period.
        let stopped_at = (Moment(now) + self.config.kill_grace.0).0;
        for revocation in decisions.revocations {
            let turn =
                self.active[&revocation.session].running.range(..=revocation.ask).next_back();
            self.ends.extend(turn.map(|(&ask, _)| Reverse((stopped_at, revocation.session, ask))));
        }
    }

    fn end(&mut self, now: i64, session: SessionKey, ask: AskId) {
        let Some(active) = self.active.get_mut(&session) else { return };
        let Some((start, run)) = active.running.remove(&ask) else { return };
        (ask..ask + active.width())
            .for_each(|ask| self.scheduler.release(Moment(now), session, ask));
        if now < start + run {
            self.outcome.summary.preemptions += 1;
            active.waiting.push(run);
            return self.scheduler.want(session, &active.request, 1);
        }
        active.runs.push(start..now);
        if active.runs.len() < active.job.runs.len() {
            return;
        }
        let Some(active) = self.active.remove(&session) else { return };
        self.scheduler.close_session(Moment(now), session);
        if let Some(id) = active.reservation {
            self.reserver.give_back(now, id, &mut self.scheduler);
        }
        if active.deadline.is_some_and(|deadline| now > deadline) {
            self.outcome.summary.deadlines.get_or_insert_default().missed += 1;
        }
        let cpu_milli = active.request.shape.resources.amount.cpu_milli * active.width();
        self.outcome.jobs.push(Finished {
            user: active.job.user.clone(),
            cpu_milli,
            submit: active.job.submit,
            runs: active.runs,
        });
    }

    fn finish(mut self) -> Outcome {
        let Outcome { summary, capacity, jobs } = &mut self.outcome;
        if !self.active.is_empty() {
            summary.skipped_because.insert("never started", self.active.len() as u64);
        }
        let count = jobs.len().max(1) as f64;
        let waits = jobs.iter().map(|job| job.wait() as f64 / 1000.0);
        let length = jobs
            .iter()
            .map(Finished::end)
            .max()
            .zip(jobs.iter().map(|job| job.submit).min())
            .map_or(1, |(end, start)| end - start);
        (summary.jobs, summary.skipped) =
            (jobs.len() as u64, summary.skipped_because.values().sum());
        (summary.mean_wait_s, summary.max_wait_s) =
            (waits.clone().sum::<f64>() / count, waits.fold(0.0, f64::max));
        summary.mean_bounded_slowdown =
            jobs.iter().map(Finished::bounded_slowdown).sum::<f64>() / count;
        summary.utilization = jobs.iter().map(Finished::work).sum::<f64>()
            / (capacity.cpu_milli.max(1) as f64 * length.max(1) as f64);
        self.outcome
    }
}

impl Active<'_> {
    fn width(&self) -> u64 {
        self.request.gang.map_or(1, |gang| gang.size.into())
    }
}

impl Finished {
    pub(crate) fn wait(&self) -> i64 {
        self.runs.iter().map(|run| run.start).min().unwrap_or(self.submit) - self.submit
    }

    pub(crate) fn end(&self) -> i64 {
        self.runs.iter().map(|run| run.end).max().unwrap_or(self.submit)
    }

    /// In milli-CPUs times milliseconds.
    pub(crate) fn work(&self) -> f64 {
        self.cpu_milli as f64
            * self.runs.iter().map(|run| (run.end - run.start) as f64).sum::<f64>()
    }

    fn bounded_slowdown(&self) -> f64 {
        let longest = self.runs.iter().map(|run| run.end - run.start).fold(SHORTEST_MS, i64::max);
        ((self.end() - self.submit) as f64 / longest as f64).max(1.0)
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
