//! A discrete-event driver of the scheduler and the plan.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::ops::Range;

use rota_model::ask::{AskId, Gang};
use rota_model::config::Config;
use rota_model::job::JobSpec;
use rota_model::{Amount, JobId, Moment, Name, ReservationId};
use rota_scheduler::{Decisions, Request, Revocation, Scheduler, SessionKey, SessionSpec};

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
    request: Request,
    /// The run times of the tasks that wait, last first.
    waiting: Vec<i64>,
    /// The tasks that run, by the ask of each one's first grant.
    running: BTreeMap<AskId, RunningTask>,
    /// The runs of the tasks that have finished.
    runs: Vec<Range<i64>>,
    deadline: Option<i64>,
    reservation: Option<ReservationId>,
}

struct RunningTask {
    start: i64,
    /// How long it must run to finish.
    length: i64,
}

/// The moment at which a task ends, by itself or because it was preempted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct End {
    time: i64,
    session: SessionKey,
    ask: AskId,
}

struct Replay<'a> {
    config: &'a Config,
    trace: &'a Trace,
    scheduler: Scheduler,
    reserver: Reserver,
    active: HashMap<SessionKey, Active<'a>>,
    ends: BinaryHeap<Reverse<End>>,
    outcome: Outcome,
}

/// Runs the trace's jobs on its nodes. `progress` hears how many have arrived, and how many there are.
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
        let events = [
            arrivals.peek().map(|(_, job)| job.submit),
            replay.ends.peek().map(|Reverse(end)| end.time),
            replay.reserver.next_wakeup(),
            replay.scheduler.next_wakeup().map(|wakeup| wakeup.0),
        ];
        let Some(next) = events.into_iter().flatten().min() else { break };
        now = now.max(next);
        while let Some(&Reverse(end)) = replay.ends.peek().filter(|Reverse(end)| end.time <= now) {
            replay.ends.pop();
            replay.end(now, end.session, end.ask);
        }
        while let Some((number, job)) = arrivals.next_if(|(_, job)| job.submit <= now) {
            let own_deadline = deadlines.filter(|deadlines| (number + 1) % deadlines.every == 0);
            replay.arrive(now, number, job, own_deadline);
            if number % ARRIVALS_PER_REPORT == 0 {
                progress(number, trace.jobs.len());
            }
        }
        replay.schedule(now);
    }
    replay.outcome.skip("never started", replay.active.len() as u64);
    replay.outcome.sum_up();
    replay.outcome
}

impl<'a> Replay<'a> {
    fn new(trace: &'a Trace, config: &'a Config) -> Self {
        let mut scheduler = Scheduler::new(config);
        for spec in &trace.nodes {
            let node = scheduler.put_node(spec);
            scheduler.set_open(node, true);
        }
        let capacity = scheduler.capacity();
        let summary = Summary {
            skipped_because: trace.skipped.clone(),
            assumed: trace.assumed.clone(),
            ..Summary::default()
        };
        Self {
            config,
            trace,
            scheduler,
            reserver: Reserver::new(config),
            active: HashMap::new(),
            ends: BinaryHeap::new(),
            outcome: Outcome { summary, capacity, jobs: Vec::new() },
        }
    }

    fn arrive(&mut self, now: i64, number: usize, job: &'a Job, deadlines: Option<Deadlines>) {
        let Some(spec) = self.admit(job) else {
            self.outcome.skip("would be refused: too large, or past a limit", 1);
            return;
        };
        let request = Request {
            shape: spec.shape,
            gang: spec.gang,
            prefer: job.prefer.clone(),
            exclude: Vec::new(),
        };
        let limit = request.shape.time_limit;
        let mut deadline = deadlines
            .zip(limit)
            .map(|(deadlines, limit)| (Moment(now) + limit.mul_f64(deadlines.slack)).0);
        let mut reservation = None;
        let reserves = deadlines.is_some_and(|deadlines| deadlines.reserve);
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
            counts.asked += 1;
            counts.accepted += u64::from(accepted);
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
        let waiting = job.runs.iter().rev().map(|&run| run.min(limit_ms(&request))).collect();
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

    /// The job as the scheduler takes it, unless a live cluster would refuse it.
    fn admit(&mut self, job: &Job) -> Option<JobSpec> {
        let mut spec =
            JobSpec { shape: job.shape.clone(), pool: self.pool_of(job), ..JobSpec::default() };
        let amount = &mut spec.shape.resources.amount;
        if self.outcome.capacity.memory_mib == 0 && amount.memory_mib > 0 {
            amount.memory_mib = 0;
            *self
                .outcome
                .summary
                .assumed
                .entry("no node has memory, so it needs none")
                .or_default() += 1;
        }
        if let Ok(size @ 2..) = u32::try_from(amount.cpu_milli / MILLI_PER_CPU)
            && job.spans_nodes
            && self.trace.nodes.len() > 1
        {
            *amount = Amount::cpus(1).with_memory_mib(amount.memory_mib / u64::from(size));
            spec.gang = Some(Gang { size, per_node: None });
        }
        spec.shape.validate().ok()?;
        self.scheduler.admit(&job.user, true, &mut spec).ok()?;
        Some(spec)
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
        let mut grants = decisions.grants.as_slice();
        while let Some(first) = grants.first() {
            let active = self.active.get_mut(&first.session).expect("a session's job is active");
            let length = active.waiting.pop().expect("a grant is for a task that waits");
            active.running.insert(first.ask, RunningTask { start: now, length });
            self.ends.push(Reverse(End {
                time: now + length,
                session: first.session,
                ask: first.ask,
            }));
            grants = &grants[active.width() as usize..];
        }
        // A victim is taken to use all of its grace period, and a gang ends with any of its ranks.
        let time = (Moment(now) + self.config.kill_grace.0).0;
        for Revocation { session, ask, .. } in decisions.revocations {
            let task = self.active[&session].running.range(..=ask).next_back();
            self.ends.extend(task.map(|(&ask, _)| Reverse(End { time, session, ask })));
        }
    }

    fn end(&mut self, now: i64, session: SessionKey, ask: AskId) {
        let Some(active) = self.active.get_mut(&session) else { return };
        let Some(RunningTask { start, length }) = active.running.remove(&ask) else { return };
        for rank in ask..ask + active.width() {
            self.scheduler.release(Moment(now), session, rank);
        }
        if now < start + length {
            self.outcome.summary.preemptions += 1;
            active.waiting.push(length);
            self.scheduler.want(session, &active.request, 1);
            return;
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
        let overruns = active.job.runs.iter().map(|run| run - limit_ms(&active.request));
        self.outcome.jobs.push(Finished {
            cuts: overruns.filter(|&overrun| overrun > 0).collect(),
            user: active.job.user.clone(),
            cpu_milli,
            submit: active.job.submit,
            runs: active.runs,
        });
    }
}

impl Active<'_> {
    fn width(&self) -> u64 {
        self.request.gang.map_or(1, |gang| gang.size.into())
    }
}

/// The request's time limit, or the longest time there is.
fn limit_ms(request: &Request) -> i64 {
    request.shape.time_limit.map_or(Moment::NEVER, |limit| Moment(0) + limit).0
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
