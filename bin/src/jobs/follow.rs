//! Follows a job by its events, and has each task's output printed as it comes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use rota_client::Client;
use rota_model::view::{JobView, State, TaskView};
use rota_model::{JobId, TaskIndex};
use rota_protocol::calls::{Cursor, Event, Events};
use tokio::time::Instant;

use super::printer::{Printer, TaskOutput};
use super::progress::Progress;
use super::tasks::TaskPages;
use crate::output;

const POLL_PERIOD: Duration = Duration::from_millis(100);
/// How many running tasks are read in one period. They take turns.
const POLLS_AT_ONCE: usize = 32;
/// The most messages of tasks that are printed for one job.
const MESSAGES_TOLD: usize = 10;
/// A job that has not started after this long is asked why.
const EXPLAIN_AFTER: Duration = Duration::from_secs(1);
/// How long one call waits for events, when there is nothing else to do.
const LONG_POLL: Duration = Duration::from_secs(30);
const NOT_PENDING: [State; 4] = [State::Running, State::Succeeded, State::Failed, State::Cancelled];

/// Follows one job, or `only` one of its tasks, to its end.
pub(super) struct Follower {
    job: JobId,
    only: Option<TaskIndex>,
    printer: Printer,
    progress: Progress,
    /// How often the running tasks are read.
    pub(super) poll_period: Duration,
    /// Whether the user is still to be told why the job waits, should it be slow to start.
    pub(super) explains_wait: bool,
    /// Whether the user is told the messages of tasks that do not fail, which nothing else shows.
    pub(super) tells_messages: bool,
    told: Vec<String>,
    running: BTreeMap<TaskIndex, TaskOutput>,
    /// The last attempt of each task that has been printed to its end, if it printed anything.
    printed_attempts: HashMap<TaskIndex, u32>,
    last_polled: TaskIndex,
    next_poll: Instant,
    only_task_has_ended: bool,
}

impl Follower {
    pub(super) fn new(
        job: JobId,
        only: Option<TaskIndex>,
        printer: Printer,
        progress: Progress,
    ) -> Self {
        Self {
            job,
            only,
            printer,
            progress,
            poll_period: POLL_PERIOD,
            explains_wait: false,
            tells_messages: false,
            told: Vec::new(),
            running: BTreeMap::new(),
            printed_attempts: HashMap::new(),
            last_polled: 0,
            next_poll: Instant::now() + POLL_PERIOD,
            only_task_has_ended: false,
        }
    }

    pub(super) fn into_printer(self) -> Printer {
        self.printer
    }

    /// Prints until the job, or the one task, has ended. A cursor must be from before the job was
    /// submitted. With none, it starts from a listing of the tasks.
    pub(super) async fn follow(
        &mut self,
        client: &mut Client,
        mut after: Option<Cursor>,
    ) -> anyhow::Result<JobView> {
        let began = Instant::now();
        loop {
            let timeout = if after.is_none() { Duration::ZERO } else { self.time_to_spare() };
            let page = client.call(Events { after, job: Some(self.job), timeout }).await?;
            let mut latest = None;
            if after.is_none() || page.missed {
                latest = Some(self.catch_up(client).await?);
            }
            after = Some(page.cursor);
            for event in page.events {
                match event {
                    Event::Task { task, .. } => self.update(client, *task).await?,
                    Event::Job { job } => latest = Some(Arc::unwrap_or_clone(job)),
                    _ => {}
                }
            }

            if let Some(job) = latest {
                if job.state.is_finished() || self.only_task_has_ended {
                    return Ok(job);
                }
                if job.started_at.is_some() {
                    self.explains_wait = false;
                }
                self.progress.show(&[job]);
            }
            if self.explains_wait && began.elapsed() >= EXPLAIN_AFTER {
                self.explains_wait = false;
                self.explain_wait(client).await?;
            }
            self.poll_running(client).await?;
        }
    }

    /// How long the next call may wait for events.
    fn time_to_spare(&self) -> Duration {
        if !self.running.is_empty() {
            self.poll_period
        } else if self.explains_wait {
            EXPLAIN_AFTER
        } else {
            LONG_POLL
        }
    }

    async fn explain_wait(&self, client: &mut Client) -> anyhow::Result<()> {
        let why = client.why(self.job).await?;
        if let Some(reason) = why.reason {
            let explanation = format!("job {} waits ({reason}): {}", self.job, why.message);
            self.progress.suspend(|| output::note(explanation));
        }
        Ok(())
    }

    /// Lists the tasks, in place of events that were missed. The job is read first, so if it has
    /// ended then the listing is complete.
    async fn catch_up(&mut self, client: &mut Client) -> anyhow::Result<JobView> {
        let job = client.job(self.job).await?;
        if job.started_at.is_none() {
            return Ok(job);
        }
        let may_have_many_pending = self.only.is_none() && !job.state.is_finished();
        let states: &[State] = if may_have_many_pending { &NOT_PENDING } else { &[] };
        let mut pages = TaskPages::new(self.job, self.only, states);
        while pages.has_more() {
            for task in pages.fetch(client).await? {
                self.update(client, task).await?;
            }
        }
        Ok(job)
    }

    /// Takes in a task's latest state. An attempt that is over is printed to its end.
    async fn update(&mut self, client: &mut Client, task: TaskView) -> anyhow::Result<()> {
        let index = task.index;
        if let Some(only) = self.only {
            if only != index {
                return Ok(());
            }
            self.only_task_has_ended = task.state.is_finished();
        }
        let is_printed =
            self.printed_attempts.get(&index).is_some_and(|&last| last >= task.attempt);
        if task.node.is_none() || is_printed {
            return Ok(());
        }

        let mut output = match self.running.remove(&index) {
            Some(mut same) if same.task.attempt == task.attempt => {
                same.task = task;
                same
            }
            Some(mut earlier) => {
                self.printer.print_rest(client, &mut earlier).await?;
                TaskOutput::new(task)
            }
            None => TaskOutput::new(task),
        };
        if output.task.state == State::Running {
            self.tell_message(&output.task);
            self.running.insert(index, output);
            return Ok(());
        }
        self.printer.print_rest(client, &mut output).await?;
        if output.task.state == State::Succeeded {
            self.tell_message(&output.task);
        }
        if !output.is_empty() {
            self.printed_attempts.insert(index, output.task.attempt);
        }
        Ok(())
    }

    fn tell_message(&mut self, task: &TaskView) {
        let Some(message) = task.message.as_ref().filter(|_| self.tells_messages) else { return };
        let line = format!("task {}.{}: {message}", self.job, task.index);
        if self.told.contains(&line) {
            return;
        }
        self.progress.suspend(|| output::note(&line));
        self.told.push(line);
        if self.told.len() == MESSAGES_TOLD {
            self.tells_messages = false;
            let hint = format!("see `rota tasks {}` for the messages of further tasks", self.job);
            self.progress.suspend(|| output::note(hint));
        }
    }

    /// Once a period, reads the running tasks whose turn it is.
    async fn poll_running(&mut self, client: &mut Client) -> anyhow::Result<()> {
        if Instant::now() < self.next_poll {
            return Ok(());
        }
        let later = self.running.range((Bound::Excluded(self.last_polled), Bound::Unbounded));
        let earlier = self.running.range(..=self.last_polled);
        let due: Vec<_> =
            later.chain(earlier).map(|(&index, _)| index).take(POLLS_AT_ONCE).collect();
        for index in due {
            let output = self.running.get_mut(&index).expect("it was just listed");
            self.printer.print_new(client, output).await?;
            self.last_polled = index;
        }
        self.next_poll = Instant::now() + self.poll_period;
        Ok(())
    }
}
