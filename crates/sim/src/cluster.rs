//! The manager's own machines, driven with no actors, on nodes whose processes only take time.
//!
//! Times are in milliseconds. Commits, reads and launches take none.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use rota_lifecycle::batch::BatchJob;
use rota_lifecycle::broker::{Broker, NodeUpdate};
use rota_lifecycle::job::{
    self, Backlog, Effect, Input, LiveJob, Message, Payload, PayloadRead, Rendezvous,
};
use rota_lifecycle::node::ProcessOrder;
use rota_lifecycle::records::JobRecord;
use rota_lifecycle::trust::label_node;
use rota_lifecycle::{Machine, Mode, World};
use rota_model::config::{Config, Slots};
use rota_model::job::{Command, JobSpec, List};
use rota_model::node::NodeSpec;
use rota_model::view::JobKind;
use rota_model::{Epoch, JobId, Moment, Name, ProcessId, TaskSet, Timestamp};
use rota_protocol::agent::{Exit, Launch, Runs, StopCause};
use rota_protocol::handshake::{Caller, Role};
use rota_scheduler::{Lifespan, Scheduler};

/// The manager of a replay never restarts.
const EPOCH: Epoch = Epoch(1);

/// A cluster in simulated time.
///
/// Its driver jumps to [`Self::next_event`] or to the next arrival. There it calls
/// [`Self::end_attempts`], submits what has arrived, and calls [`Self::schedule`].
pub(crate) struct Cluster<'a> {
    config: &'a Config,
    broker: Broker,
    jobs: HashMap<JobId, SimulatedJob>,
    /// What waits to be given to the jobs' machines, at the present moment.
    inputs: VecDeque<(JobId, Input)>,
    /// By the process of rank 0.
    attempts: HashMap<ProcessId, Attempt>,
    /// When each attempt will end. A preempted one is here twice, and the earlier time counts.
    ends: BinaryHeap<Reverse<(i64, ProcessId)>>,
    ended_jobs: Vec<EndedJob>,
    preemptions: u64,
    transient_nodes: HashSet<Name>,
    /// What tasks that ran to their end have used of those, in milli-CPUs times milliseconds.
    work_on_transient_nodes: f64,
}

/// A job whose every task has run to its end.
pub(crate) struct EndedJob {
    pub(crate) id: JobId,
    /// Each task's last run.
    pub(crate) runs: Vec<Range<i64>>,
}

struct SimulatedJob {
    machine: Box<BatchJob>,
    /// How long each task must run to finish.
    lengths: Vec<i64>,
    runs: Vec<Range<i64>>,
    /// The process of rank 0 in its latest launch, which the other ranks follow.
    latest_leader: Option<ProcessId>,
}

/// The processes of one task, which end together.
struct Attempt {
    job: JobId,
    /// When it started, and when it will have finished if it is not preempted.
    run: Range<i64>,
    other_ranks: Vec<ProcessId>,
    /// The milli-CPUs of each rank that is on a transient node, and that node.
    on_transient_nodes: Vec<(Name, u64)>,
}

impl<'a> Cluster<'a> {
    pub(crate) fn new(config: &'a Config, nodes: &[NodeSpec]) -> Self {
        let mut broker = Broker::new(config, EPOCH);
        for node in nodes {
            add_node(&mut broker, Moment(0), node);
        }
        Self {
            config,
            broker,
            jobs: HashMap::default(),
            inputs: VecDeque::new(),
            attempts: HashMap::default(),
            ends: BinaryHeap::new(),
            ended_jobs: Vec::new(),
            preemptions: 0,
            transient_nodes: HashSet::default(),
            work_on_transient_nodes: 0.0,
        }
    }

    /// Adds a transient node.
    pub(crate) fn join(&mut self, now: i64, node: &NodeSpec, lifespan: Lifespan) {
        add_node(&mut self.broker, Moment(now), node);
        self.broker.update_node(Moment(now), node.name.clone(), NodeUpdate::Lifespan(lifespan));
        self.transient_nodes.insert(node.name.clone());
    }

    /// Cuts short what runs on a transient node, and forgets it.
    pub(crate) fn leave(&mut self, now: i64, node: &Name) {
        let is_there = |_: &ProcessId, attempt: &mut Attempt| {
            attempt.on_transient_nodes.iter().any(|(other, _)| other == node)
        };
        let mut cut: Vec<_> = self.attempts.extract_if(is_there).collect();
        cut.sort_by_key(|&(leader, _)| leader);
        for (leader, attempt) in cut {
            self.end_attempt(now, leader, attempt);
        }
        self.broker.update_node(Moment(now), node.clone(), NodeUpdate::Forget);
        self.transient_nodes.remove(node);
    }

    pub(crate) fn work_on_transient_nodes(&self) -> f64 {
        self.work_on_transient_nodes
    }

    /// For the planner, and for the cluster's capacity.
    pub(crate) fn scheduler_mut(&mut self) -> &mut Scheduler {
        self.broker.scheduler_mut()
    }

    pub(crate) fn preemptions(&self) -> u64 {
        self.preemptions
    }

    /// Gives the job its pool's defaults, and says whether a live cluster would take it.
    pub(crate) fn admit(&self, user: &Name, spec: &mut JobSpec) -> bool {
        spec.shape.validate().is_ok()
            && self.broker.admit(&owner(user), JobKind::Batch, spec).is_ok()
    }

    /// Starts an admitted job, with one task for each of `lengths`.
    pub(crate) fn submit(
        &mut self,
        now: i64,
        id: JobId,
        user: &Name,
        spec: JobSpec,
        lengths: Vec<i64>,
    ) {
        let tasks = TaskSet::counted(lengths.len() as u32);
        let backlog = Backlog::untouched(&tasks);
        let record = JobRecord::new(JobKind::Batch, &owner(user), Timestamp(now), spec, tasks);
        let job = job::Job { id, record, progress: Default::default() };
        let mut machine =
            Box::new(BatchJob::new(LiveJob { job, backlog, parents: Default::default() }));

        let mut effects = Vec::new();
        machine.start(&world(self.config, now), &mut effects);
        self.jobs
            .insert(id, SimulatedJob { machine, lengths, runs: Vec::new(), latest_leader: None });
        self.carry_out(now, id, &mut effects);
    }

    /// When a task will next end, or the scheduler wants a pass. The jobs' own deadlines are left
    /// out, since they only bring forward what is stored and shown.
    pub(crate) fn next_event(&self) -> Option<i64> {
        let next_end = self.ends.peek().map(|&Reverse((time, _))| time);
        let next_pass = self.broker.next_deadline().map(|moment| moment.0);
        [next_end, next_pass].into_iter().flatten().min()
    }

    /// Ends the attempts whose time has come, and gives the jobs that have ended with them.
    pub(crate) fn end_attempts(&mut self, now: i64) -> Vec<EndedJob> {
        while let Some(&Reverse((time, leader))) = self.ends.peek()
            && time <= now
        {
            self.ends.pop();
            if let Some(attempt) = self.attempts.remove(&leader) {
                self.end_attempt(now, leader, attempt);
            }
        }
        std::mem::take(&mut self.ended_jobs)
    }

    /// Makes a pass, and launches or stops what that calls for.
    pub(crate) fn schedule(&mut self, now: i64) {
        self.broker.pass(Moment(now), usize::MAX);
        for (job, notice) in self.broker.take_notices() {
            self.inputs.push_back((job, Input::Scheduler(notice)));
        }
        self.give_inputs(now);
    }

    fn end_attempt(&mut self, now: i64, leader: ProcessId, attempt: Attempt) {
        let mut leader_exit = Exit { code: Some(0), ..Exit::default() };
        let mut others_cause = StopCause::Gang;
        if now < attempt.run.end {
            self.preemptions += 1;
            leader_exit.stopped = Some(StopCause::Preempted);
            others_cause = StopCause::Preempted;
        } else {
            let cpu_milli: u64 = attempt.on_transient_nodes.iter().map(|(_, cpus)| cpus).sum();
            self.work_on_transient_nodes += cpu_milli as f64 * (now - attempt.run.start) as f64;
            self.job_mut(attempt.job).runs.push(attempt.run);
        }
        self.report_exit(attempt.job, leader, leader_exit);
        for process in attempt.other_ranks {
            let exit = Exit { stopped: Some(others_cause), ..Exit::default() };
            self.report_exit(attempt.job, process, exit);
        }
        self.give_inputs(now);
    }

    fn report_exit(&mut self, job: JobId, process: ProcessId, exit: Exit) {
        self.inputs.push_back((job, Input::Message(Message::Exited(process, Box::new(exit)))));
    }

    fn give_inputs(&mut self, now: i64) {
        let world = world(self.config, now);
        let mut effects = Vec::new();
        while let Some((id, input)) = self.inputs.pop_front() {
            self.job_mut(id).machine.handle(&world, input, &mut effects);
            self.carry_out(now, id, &mut effects);
        }
    }

    fn carry_out(&mut self, now: i64, id: JobId, effects: &mut Vec<Effect>) {
        for effect in effects.drain(..) {
            match effect {
                Effect::Scheduler(update) => self.broker.update_session(Moment(now), id, update),
                Effect::Node(node, ProcessOrder::Launch(launch)) => self.launch(now, node, &launch),
                Effect::Node(_, ProcessOrder::Stop(process, StopCause::Preempted)) => {
                    // A victim is taken to use all of its grace period.
                    let killed_at = Moment(now) + self.config.kill_grace.0;
                    if self.attempts.contains_key(&process) {
                        self.ends.push(Reverse((killed_at.0, process)));
                    }
                }
                Effect::Commit(_) => self.inputs.push_back((id, Input::Committed)),
                Effect::ReadPayload => {
                    let nothing = Box::new(Payload::new(&Command::default(), List::default()));
                    self.inputs.push_back((id, Input::PayloadRead(PayloadRead::Read(nothing))));
                }
                Effect::FindPort(_, grant) => {
                    let anywhere = Rendezvous { address: None, port: 0 };
                    self.inputs.push_back((id, Input::PortFound(grant, Some(anywhere))));
                }
                Effect::Publish(view, _) if view.state.is_finished() => {
                    let job = self.jobs.remove(&id).expect("a job ends once");
                    self.ended_jobs.push(EndedJob { id, runs: job.runs });
                }
                // Nobody watches a replay, and its nodes keep nothing.
                _ => {}
            }
        }
    }

    fn launch(&mut self, now: i64, node: Name, launch: &Launch) {
        let tag = &launch.tag;
        let transient =
            self.transient_nodes.contains(&node).then_some((node, launch.amount.cpu_milli));
        let job = self.job_mut(tag.job);
        if tag.member > 0 {
            let leader = job.latest_leader.expect("rank 0 is launched first");
            let attempt = self.attempts.get_mut(&leader).expect("it has just been launched");
            attempt.other_ranks.push(tag.process);
            attempt.on_transient_nodes.extend(transient);
            return;
        }
        job.latest_leader = Some(tag.process);
        let end = now + job.lengths[tag.index as usize];
        self.ends.push(Reverse((end, tag.process)));
        self.attempts.insert(
            tag.process,
            Attempt {
                job: tag.job,
                run: now..end,
                other_ranks: Vec::new(),
                on_transient_nodes: Vec::from_iter(transient),
            },
        );
    }

    fn job_mut(&mut self, id: JobId) -> &mut SimulatedJob {
        self.jobs.get_mut(&id).expect("nothing happens to a job that has ended")
    }
}

fn add_node(broker: &mut Broker, now: Moment, node: &NodeSpec) {
    let mut spec = Box::new(node.clone());
    label_node(&mut spec, Runs::Everyone);
    broker.update_node(now, node.name.clone(), NodeUpdate::Describe(spec, Slots::default()));
    broker.update_node(now, node.name.clone(), NodeUpdate::Open(true));
    broker.update_node(now, node.name.clone(), NodeUpdate::InService(true));
}

/// Every user of a trace may use every pool.
fn owner(user: &Name) -> Caller {
    Caller::vouched(user.clone(), Role::Admin)
}

pub(crate) fn world(config: &Config, now: i64) -> World<'_> {
    World { now: Moment(now), wall: Timestamp(now), epoch: EPOCH, mode: Mode::default(), config }
}
