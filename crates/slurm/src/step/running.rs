//! One step, from its wait for room to its exit code.

use std::time::Duration;

use anyhow::{anyhow, bail};
use nix::sys::signal::Signal;
use rota_client::{Client, Reason, State};
use rota_model::step::StepSpec;
use rota_protocol::calls::{BeginStep, ControlStep, StartRanks, WatchStep};
use rota_protocol::step::{StepOutcome, StepPlan, StepProgress};
use tokio::time::Instant;
use uuid::Uuid;

use super::ranks;
use super::request::{self, Inherited, WHOLE_JOB_VARIABLE};
use super::streams::{Output, Streams};
use super::task::Task;
use crate::options::Options;
use crate::signals::{STOPS, Signals};
use crate::units::{self, SIGNAL_EXIT_BASE};

/// After this long, the user is told that the step waits.
const QUIET_TIME: Duration = Duration::from_secs(2);
const LONGEST_POLL: Duration = Duration::from_secs(30);
/// How often the ranks' output is fetched: on a terminal, and elsewhere.
const TERMINAL_POLL_TIME: Duration = Duration::from_millis(15);
const POLL_TIME: Duration = Duration::from_millis(200);
/// Fetching output takes at most about one part in this many of the time.
const REST_PER_COPY: u32 = 4;
/// The signals that are passed on to the ranks.
const FORWARDED: [Signal; 3] = [Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM];

/// Runs the command of an `srun` on a task's nodes, and gives the highest exit code of its ranks.
pub(crate) async fn run(task: &Task, options: &Options) -> anyhow::Result<u8> {
    let spec = request::read(options, &inherited_from(task))?;
    let streams = Streams::read(options, &task.settings)?;
    let commands = ranks::commands(task, options, &spec)?;
    let patience = options.read("immediate", units::patience)?;
    let wait = options.read("wait", request::number)?.filter(|&seconds| seconds > 0);
    let mut client = task.client();
    loop {
        let key = Uuid::new_v4();
        let plan = await_room(task, &mut client, key, &spec, patience).await?;
        let mut output = streams.open(task, &plan)?;
        let input = streams.feed(task, &plan)?;
        let signals = Signals::listen(&[&STOPS[..], &FORWARDED].concat())?;
        let (commands, ranks) = ranks::assign(commands.clone(), options, &plan, &streams);
        client.call(StartRanks { job: task.job, task: task.index, key, commands, ranks }).await?;

        let step = Step { task, key, plan: &plan };
        let poll_time = if streams.has_terminal() { TERMINAL_POLL_TIME } else { POLL_TIME };
        let wait = wait.map(|seconds| Duration::from_secs(seconds.into()));
        let ended = tokio::select! {
            ended = step.follow(&mut client, &mut output, poll_time, wait) => ended?,
            never = input => match never {},
            never = step.pass_on(signals) => match never {},
        };
        // Otherwise the manager restarted before any rank had started.
        if let Some(outcome) = ended {
            return Ok(report(&outcome, &plan));
        }
    }
}

fn inherited_from(task: &Task) -> Inherited {
    let count = |name| task.variable(name)?.parse().ok().filter(|&count| count > 0);
    let gpus_per_task = task.variable("SLURM_GPUS_PER_TASK");
    Inherited {
        layout: task.settings.layout,
        nodes: count("SLURM_JOB_NUM_NODES").unwrap_or(1),
        tasks: count("SLURM_NTASKS"),
        tasks_per_node: count("SLURM_NTASKS_PER_NODE"),
        gpus_per_task: gpus_per_task.and_then(|text| request::gpu_count(&text).ok()).unwrap_or(0),
        is_whole_job: std::env::var_os(WHOLE_JOB_VARIABLE).is_some(),
    }
}

async fn await_room(
    task: &Task,
    client: &mut Client,
    key: Uuid,
    spec: &StepSpec,
    patience: Option<Duration>,
) -> anyhow::Result<StepPlan> {
    let begin =
        |timeout| BeginStep { job: task.job, task: task.index, key, spec: spec.clone(), timeout };
    let refused = |failure| anyhow!("Unable to create step for job {}: {failure}", task.shown_job);
    if let Some(plan) = client.call(begin(patience.unwrap_or(QUIET_TIME))).await.map_err(refused)? {
        return Ok(plan);
    }
    if patience.is_some() {
        bail!("Unable to create step for job {}: Requested nodes are busy", task.shown_job);
    }
    eprintln!(
        "srun: Job {} step creation temporarily disabled, retrying (Requested nodes are busy)",
        task.shown_job
    );
    loop {
        if let Some(plan) = client.call(begin(LONGEST_POLL)).await.map_err(refused)? {
            eprintln!("srun: Step created for job {}", task.shown_job);
            return Ok(plan);
        }
    }
}

/// A step whose ranks have been started.
struct Step<'a> {
    task: &'a Task,
    key: Uuid,
    plan: &'a StepPlan,
}

impl Step<'_> {
    /// Copies its output until it ends. With `wait`, it is stopped that long after the first exit.
    async fn follow(
        &self,
        client: &mut Client,
        output: &mut Output,
        poll_time: Duration,
        mut wait: Option<Duration>,
    ) -> anyhow::Result<Option<Box<StepOutcome>>> {
        let mut timeout = poll_time;
        let mut stop_at = None;
        loop {
            let watch = WatchStep {
                job: self.task.job,
                task: self.task.index,
                attempt: self.plan.attempt,
                step: self.plan.number,
                key: self.key,
                until_first_exit: wait.is_some(),
                timeout,
            };
            match client.call(watch).await? {
                StepProgress::NotBegun => return Ok(None),
                StepProgress::Ended(outcome) => {
                    if !outcome.is_silent {
                        output.copy(true).await?;
                    }
                    return Ok(Some(outcome));
                }
                StepProgress::PartlyEnded => {
                    stop_at = wait.take().map(|wait| Instant::now() + wait)
                }
                StepProgress::Running => {}
            }
            if stop_at.take_if(|at| *at <= Instant::now()).is_some() {
                eprintln!("srun: First task exited, and --wait has run out");
                self.control(None).await;
            }
            let began = Instant::now();
            if let Err(failure) = output.copy(false).await {
                // As in a pipeline, nothing goes on writing to a reader that has gone.
                self.control(None).await;
                return Err(failure.into());
            }
            timeout = poll_time.max(began.elapsed() * REST_PER_COPY);
        }
    }

    /// Forwards signals to the ranks, or stops the step. This process lives on, so that it can print
    /// what the ranks say as they stop.
    async fn pass_on(&self, mut signals: Signals) -> std::convert::Infallible {
        loop {
            let signal = signals.next().await;
            self.control(FORWARDED.contains(&signal).then_some(signal as i32)).await;
        }
    }

    /// Sends the ranks a signal, or with none, stops the step.
    async fn control(&self, signal: Option<i32>) {
        let Task { job, index: task, .. } = *self.task;
        // It is refused only if the step has just ended.
        _ = self
            .task
            .client()
            .call(ControlStep { job, task, step: self.plan.number, signal })
            .await;
    }
}

/// Says which ranks ended badly, in Slurm's words, and gives the exit code.
fn report(outcome: &StepOutcome, plan: &StepPlan) -> u8 {
    for failure in &outcome.failures {
        let node = &plan.layout.nodes[plan.layout.node_of_rank[failure.rank as usize] as usize];
        let what = match (&failure.message, failure.code) {
            (Some(message), _) => message.clone(),
            (None, Some(code)) if failure.signalled => {
                format!("Killed by signal {}", code - SIGNAL_EXIT_BASE)
            }
            (None, code) => format!("Exited with exit code {}", code.unwrap_or(1)),
        };
        eprintln!("srun: error: {node}: task {}: {what}", failure.rank);
    }
    let view = &outcome.view;
    if view.reason == Some(Reason::TimeLimit) {
        eprintln!("srun: error: step {} was stopped DUE TO TIME LIMIT", view.number);
    }
    let code = view.exit_code.map_or(1, |code| code as u8);
    if view.state == State::Succeeded { code } else { code.max(1) }
}
