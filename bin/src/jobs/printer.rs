//! Reads tasks' output from the nodes that keep it, and prints it.

use std::io::{self, Write};
use std::time::Duration;

use backon::{ConstantBuilder, RetryableWithContext};
use bytes::Bytes;
use rota_client::Client;
use rota_model::view::{State, TaskView};
use rota_model::{JobId, TaskIndex};
use rota_protocol::agent::LogName;
use rota_protocol::calls::ReadLog;
use rota_protocol::{Code, Failure};
use tokio::time::Instant;

use super::progress::Progress;
use super::tail::start_of_last_lines;
use crate::output;

/// A line is held back until its end, but not past this size.
const LONGEST_LINE: usize = 16 << 20;
/// How long to wait for a node that holds output to connect again.
const NODE_PATIENCE: Duration = Duration::from_secs(30);
/// A wait for a node that is longer than this is explained.
const SILENT_WAIT: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Which of a task's streams are printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Streams {
    Stdout,
    /// The task's stderr, printed on stdout.
    Stderr,
    /// Each on the stream of the same name.
    Both,
}

/// One of a task's streams. As a number, it is an index into whatever is kept for each.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stream {
    Stdout,
    Stderr,
}

impl Streams {
    fn each(self) -> &'static [Stream] {
        match self {
            Self::Stdout => &[Stream::Stdout],
            Self::Stderr => &[Stream::Stderr],
            Self::Both => &[Stream::Stdout, Stream::Stderr],
        }
    }
}

/// One attempt of a task, and how far its output has been read.
pub(super) struct TaskOutput {
    pub(super) task: TaskView,
    streams: [Position; 2],
}

#[derive(Default)]
struct Position {
    bytes_read: u64,
    /// The start of the output has been passed over, for `--tail`.
    is_past_head: bool,
    /// The end of what was read, which is not yet a whole line.
    unprinted: Vec<u8>,
}

impl TaskOutput {
    pub(super) fn new(task: TaskView) -> Self {
        Self { task, streams: Default::default() }
    }

    /// Whether nothing has been read from either stream.
    pub(super) fn is_empty(&self) -> bool {
        self.streams.iter().all(|position| position.bytes_read == 0)
    }
}

/// Prints the output of one job's tasks.
pub(super) struct Printer {
    job: JobId,
    streams: Streams,
    progress: Progress,
    /// Print only whole lines, so that those of different tasks do not mix.
    pub(super) whole_lines: bool,
    /// Begin each line with its task's index.
    pub(super) tags_lines: bool,
    /// Of what a task has written when it is first read, print only this many lines.
    pub(super) tail_lines: Option<usize>,
    /// For each stream, whether the last task to end there left its line open.
    is_mid_line: [bool; 2],
    has_printed: bool,
}

impl Printer {
    pub(super) fn new(job: JobId, streams: Streams, progress: Progress) -> Self {
        Self {
            job,
            streams,
            progress,
            whole_lines: false,
            tags_lines: false,
            tail_lines: None,
            is_mid_line: [false; 2],
            has_printed: false,
        }
    }

    pub(super) fn has_printed(&self) -> bool {
        self.has_printed
    }

    /// Prints what a running task has written since the last call, if its node can be asked now.
    pub(super) async fn print_new(
        &mut self,
        client: &mut Client,
        output: &mut TaskOutput,
    ) -> anyhow::Result<()> {
        for &stream in self.streams.each() {
            match self.copy(client, output, stream, Duration::ZERO).await {
                Err(error) if is_node_away(&error) => {}
                copied => copied?,
            }
        }
        Ok(())
    }

    /// Prints all that is left, with any line that has no end. It waits for a node that is away.
    pub(super) async fn print_rest(
        &mut self,
        client: &mut Client,
        output: &mut TaskOutput,
    ) -> anyhow::Result<()> {
        for &stream in self.streams.each() {
            self.copy(client, output, stream, NODE_PATIENCE).await?;
            let rest = std::mem::take(&mut output.streams[stream as usize].unprinted);
            if !rest.is_empty() {
                self.write(output.task.index, stream, &rest)?;
                self.is_mid_line[stream as usize] = !rest.ends_with(b"\n");
            }
        }
        Ok(())
    }

    /// Reads a stream to its present end, and prints all of it that need not be held back.
    async fn copy(
        &mut self,
        client: &mut Client,
        output: &mut TaskOutput,
        stream: Stream,
        patience: Duration,
    ) -> anyhow::Result<()> {
        let task = &output.task;
        let position = &mut output.streams[stream as usize];
        let Some(node) = &task.node else { return Ok(()) };
        let log = LogName {
            job: self.job,
            task: task.index.into(),
            attempt: task.attempt,
            step: 0,
            stderr: stream == Stream::Stderr,
        };
        let final_size = match stream {
            _ if task.state == State::Running => None,
            Stream::Stdout => Some(task.stdout_bytes),
            Stream::Stderr => Some(task.stderr_bytes),
        };
        let give_up_at = Instant::now() + patience;
        if let Some(lines) = self.tail_lines.filter(|_| !position.is_past_head) {
            let read = async |offset| {
                read_chunk(client, ReadLog { log, node: node.clone(), offset }, give_up_at).await
            };
            position.bytes_read = start_of_last_lines(lines, final_size, read).await?;
            position.is_past_head = true;
        }
        while final_size.is_none_or(|size| position.bytes_read < size) {
            let call = ReadLog { log, node: node.clone(), offset: position.bytes_read };
            let chunk = read_chunk(client, call, give_up_at).await?;
            if chunk.is_empty() {
                if final_size.is_some() {
                    output::note(format_args!("the output of task {} has expired", task.index));
                }
                break;
            }
            position.bytes_read += chunk.len() as u64;
            position.unprinted.extend(chunk);
            let ready = self.printable_bytes(&position.unprinted);
            if ready > 0 {
                self.write(task.index, stream, &position.unprinted[..ready])?;
                position.unprinted.drain(..ready);
            }
        }
        Ok(())
    }

    fn prints_by_lines(&self) -> bool {
        self.whole_lines || self.tags_lines
    }

    fn printable_bytes(&self, unprinted: &[u8]) -> usize {
        if !self.prints_by_lines() || unprinted.len() > LONGEST_LINE {
            return unprinted.len();
        }
        unprinted.iter().rposition(|&byte| byte == b'\n').map_or(0, |line_feed| line_feed + 1)
    }

    fn write(&mut self, task: TaskIndex, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let mut text = Vec::new();
        if self.prints_by_lines() && self.is_mid_line[stream as usize] {
            text.push(b'\n');
        }
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.tags_lines {
                write!(text, "{task}: ")?;
            }
            text.extend(line);
        }
        self.is_mid_line[stream as usize] = false;
        self.has_printed = true;
        self.progress.suspend(|| {
            if stream == Stream::Stderr && self.streams == Streams::Both {
                return io::stderr().write_all(&text);
            }
            io::stdout().write_all(&text)?;
            io::stdout().flush()
        })
    }
}

/// Asks again for as long as the node is away, until `give_up_at`.
async fn read_chunk(
    client: &mut Client,
    call: ReadLog,
    give_up_at: Instant,
) -> Result<Bytes, Failure> {
    async fn try_once(client: &mut Client, call: ReadLog) -> (&mut Client, Result<Bytes, Failure>) {
        let chunk = client.call(call).await;
        (client, chunk)
    }
    let read = |client| try_once(client, call.clone());
    let mut explain_at = Some(Instant::now() + SILENT_WAIT);
    let explain_once = |failure: &Failure, _| {
        if explain_at.take_if(|moment| *moment <= Instant::now()).is_some() {
            let seconds = NODE_PATIENCE.as_secs();
            output::note(format_args!(
                "{failure}; waiting up to {seconds} s for the output that it keeps"
            ));
        }
    };
    let (_, chunk) = read
        .retry(ConstantBuilder::new().with_delay(RETRY_PAUSE).without_max_times())
        .context(client)
        .when(|failure| failure.code == Code::Unavailable && Instant::now() < give_up_at)
        .notify(explain_once)
        .await;
    chunk
}

fn is_node_away(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.code == Code::Unavailable)
}
