//! Streams a job's output from the nodes that keep it.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::time::Duration;

use rota_client::Client;
use rota_model::view::{JobView, State, TaskView};
use rota_model::{JobId, TaskIndex};
use rota_protocol::Code;
use rota_protocol::agent::LogName;
use rota_protocol::calls::{Cursor, Event, Events, ListTasks, ReadLog};
use tokio::time::Instant;

use super::wait::Progress;
use crate::output;

const POLL_PERIOD: Duration = Duration::from_millis(100);
/// Running tasks that are read in one period. They take turns.
const POLLS_AT_ONCE: usize = 32;
/// A line is held back until its end, but not past this size.
const LONGEST_LINE: usize = 16 << 20;
/// How long to wait for a node that holds output to connect again.
const NODE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Streams {
    Stdout,
    /// Printed on stdout.
    Stderr,
    Both,
}

pub(super) struct Follower {
    job: JobId,
    only: Option<TaskIndex>,
    streams: Streams,
    pub(super) whole_lines: bool,
    pub(super) tag: bool,
    pub(super) poll_period: Duration,
    pub(super) progress: Progress,
    running: BTreeMap<TaskIndex, Reading>,
    /// The last attempt of each task that has been printed to its end, if it printed anything.
    done: HashMap<TaskIndex, u32>,
    last_polled: TaskIndex,
    next_poll: Instant,
    /// For each stream, whether what was printed last did not end its line.
    mid_line: [bool; 2],
    printed: bool,
    only_has_ended: bool,
}

struct Reading {
    task: TaskView,
    /// For stdout and stderr: how much has been read, and the end of it that is not a whole line.
    offsets: [u64; 2],
    partial: [Vec<u8>; 2],
}

impl Follower {
    pub(super) fn new(
        job: JobId,
        only: Option<TaskIndex>,
        streams: Streams,
        progress: Progress,
    ) -> Self {
        Self {
            job,
            only,
            streams,
            whole_lines: false,
            tag: false,
            poll_period: POLL_PERIOD,
            progress,
            running: BTreeMap::new(),
            done: HashMap::new(),
            last_polled: 0,
            next_poll: Instant::now() + POLL_PERIOD,
            mid_line: [false; 2],
            printed: false,
            only_has_ended: false,
        }
    }

    pub(super) fn has_printed(&self) -> bool {
        self.printed
    }

    /// Prints until the job, or the one task, has ended. `after` must be from before the job began.
    pub(super) async fn follow(
        &mut self,
        client: &mut Client,
        mut after: Option<Cursor>,
    ) -> anyhow::Result<JobView> {
        let (began, mut explained) = (Instant::now(), false);
        loop {
            let timeout = match () {
                () if after.is_none() => Duration::ZERO,
                () if !self.running.is_empty() => self.poll_period,
                () if explained => Duration::from_secs(30),
                () => Duration::from_secs(1),
            };
            let page = client.call(Events { after, job: Some(self.job), timeout }).await?;
            let mut latest = None;
            if after.replace(page.cursor).is_none() || page.missed {
                latest = Some(self.catch_up(client).await?);
            }
            for event in page.events {
                match event {
                    Event::Task { task, .. } => self.update(client, task).await?,
                    Event::Job { job } => latest = Some(std::sync::Arc::unwrap_or_clone(job)),
                    _ => {}
                }
            }
            explained |= latest.as_ref().is_some_and(|job| job.started_at.is_some());
            match latest {
                Some(job) if job.state.is_finished() || self.only_has_ended => return Ok(job),
                Some(job) => self.progress.show(&[job]),
                None => {}
            }
            if !explained
                && began.elapsed() >= Duration::from_secs(1)
                && self.streams == Streams::Both
            {
                let (id, why) = (self.job, client.why(self.job).await?);
                let waits =
                    why.reason.map(|reason| format!("job {id} waits ({reason}): {}", why.message));
                self.progress.bar.suspend(|| waits.into_iter().for_each(output::note));
            }
            explained |= began.elapsed() >= Duration::from_secs(1);
            self.poll_running(client).await?;
        }
    }

    /// For when events have been missed. The job is read first, so its end means that all is listed.
    async fn catch_up(&mut self, client: &mut Client) -> anyhow::Result<JobView> {
        let job = client.job(self.job).await?;
        let mut next = job.started_at.map(|_| self.only.unwrap_or(0));
        while let Some(from) = next {
            let (limit, states) = match self.only {
                Some(_) => (1, Vec::new()),
                None if job.state.is_finished() => (usize::MAX, Vec::new()),
                None => (
                    usize::MAX,
                    vec![State::Running, State::Succeeded, State::Failed, State::Cancelled],
                ),
            };
            let page = client.call(ListTasks { job: self.job, from, limit, states }).await?;
            for task in page.tasks {
                self.update(client, task).await?;
            }
            next = page.next.filter(|_| self.only.is_none());
        }
        Ok(job)
    }

    async fn update(&mut self, client: &mut Client, task: TaskView) -> anyhow::Result<()> {
        let index = task.index;
        if self.only.is_some_and(|only| only != index) {
            return Ok(());
        }
        self.only_has_ended = self.only.is_some() && task.state.is_finished();
        if task.node.is_none() || self.done.get(&index).is_some_and(|&done| done >= task.attempt) {
            return Ok(());
        }
        let mut reading = match self.running.remove(&index) {
            Some(reading) if reading.task.attempt == task.attempt => Reading { task, ..reading },
            Some(mut earlier) => {
                self.read(client, &mut earlier, true).await?;
                Reading::new(task)
            }
            None => Reading::new(task),
        };
        if reading.task.state == State::Running {
            self.running.insert(index, reading);
            return Ok(());
        }
        self.read(client, &mut reading, true).await?;
        self.done.extend((reading.offsets != [0; 2]).then_some((index, reading.task.attempt)));
        Ok(())
    }

    pub(super) async fn print_once(
        &mut self,
        client: &mut Client,
        task: TaskView,
    ) -> anyhow::Result<()> {
        self.read(client, &mut Reading::new(task), true).await
    }

    async fn poll_running(&mut self, client: &mut Client) -> anyhow::Result<()> {
        if Instant::now() < self.next_poll {
            return Ok(());
        }
        let (earlier, later): (Vec<_>, Vec<_>) =
            self.running.keys().partition(|&&it| it <= self.last_polled);
        for index in later.into_iter().chain(earlier).take(POLLS_AT_ONCE) {
            let Some(mut reading) = self.running.remove(&index) else { continue };
            self.read(client, &mut reading, false).await?;
            self.running.insert(index, reading);
            self.last_polled = index;
        }
        self.next_poll = Instant::now() + self.poll_period;
        Ok(())
    }

    /// Prints what is new. If that is the `last` of it, an unended line is printed too.
    async fn read(
        &mut self,
        client: &mut Client,
        reading: &mut Reading,
        last: bool,
    ) -> anyhow::Result<()> {
        let Reading { task, offsets, partial } = reading;
        let Some(node) = &task.node else { return Ok(()) };
        for (stream, unwanted) in [(0, Streams::Stderr), (1, Streams::Stdout)] {
            let size = (task.state != State::Running)
                .then_some([task.stdout_bytes, task.stderr_bytes][stream]);
            let log = LogName {
                job: self.job,
                task: task.index.into(),
                attempt: task.attempt,
                step: 0,
                stderr: stream == 1,
            };
            let began = Instant::now();
            while self.streams != unwanted && size.is_none_or(|size| offsets[stream] < size) {
                let chunk = match client
                    .call(ReadLog { log, node: node.clone(), offset: offsets[stream] })
                    .await
                {
                    Err(failure)
                        if failure.code == Code::Unavailable && size.is_none() && !last =>
                    {
                        break;
                    }
                    Err(failure)
                        if failure.code == Code::Unavailable && began.elapsed() < NODE_PATIENCE =>
                    {
                        tokio::time::sleep(POLL_PERIOD).await;
                        continue;
                    }
                    chunk => chunk?,
                };
                if chunk.is_empty() {
                    size.inspect(|_| {
                        output::note(format_args!("the output of task {} has expired", task.index))
                    });
                    break;
                }
                offsets[stream] += chunk.len() as u64;
                partial[stream].extend(chunk);
                self.print(task.index, stream, &mut partial[stream], false)?;
            }
            self.print(task.index, stream, &mut partial[stream], last)?;
        }
        Ok(())
    }

    fn print(
        &mut self,
        index: TaskIndex,
        stream: usize,
        pending: &mut Vec<u8>,
        last: bool,
    ) -> io::Result<()> {
        let by_lines = self.whole_lines || self.tag;
        let end = match pending.iter().rposition(|&byte| byte == b'\n') {
            _ if last || !by_lines || pending.len() > LONGEST_LINE => pending.len(),
            Some(line_feed) => line_feed + 1,
            None => 0,
        };
        if end == 0 {
            return Ok(());
        }
        let mut text = if by_lines && self.mid_line[stream] { vec![b'\n'] } else { Vec::new() };
        for line in pending[..end].split_inclusive(|&byte| byte == b'\n') {
            if self.tag {
                write!(text, "{index}: ")?;
            }
            text.extend(line);
        }
        pending.drain(..end);
        (self.mid_line[stream], self.printed) = (last && !text.ends_with(b"\n"), true);
        self.progress.bar.suspend(|| match (stream, self.streams) {
            (1, Streams::Both) => io::stderr().write_all(&text),
            _ => io::stdout().write_all(&text).and_then(|()| io::stdout().flush()),
        })
    }
}

impl Reading {
    fn new(task: TaskView) -> Self {
        Self { task, offsets: [0; 2], partial: Default::default() }
    }
}
