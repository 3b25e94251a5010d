//! Printing a task's output here, as it is written.

use std::io::{self, Write};
use std::time::Duration;

use rota_model::job::Command;
use rota_model::{Name, TaskIndex};
use rota_protocol::agent::{Exit, LogName};
use rota_protocol::calls::{ReadLog, StartStep, WaitForStep};
use rota_protocol::{Code, failure};

use super::patient_client;
use crate::{Client, Error};

/// A line that grows past this is printed before it is whole.
const LONGEST_LINE_BYTES: usize = 4 << 20;
/// How often a step's output is fetched.
const POLL_TIME: Duration = Duration::from_millis(200);
/// The same for a step on a terminal, where someone waits to see each key that they press.
const TERMINAL_POLL_TIME: Duration = Duration::from_millis(15);

/// Copies what one process writes to this one's stdout and stderr.
pub struct Relay {
    pub log: LogName,
    node: Name,
    /// With one, even an empty one, only whole lines are printed, each after it.
    label: Option<String>,
    streams: [Stream; 2],
}

/// How far the process's stdout, or its stderr, has been copied.
struct Stream {
    is_stderr: bool,
    bytes_read: u64,
    /// The end of what has been read, which is not printed yet.
    unprinted: Vec<u8>,
}

impl Relay {
    pub fn new(log: LogName, node: Name, label: Option<String>) -> Self {
        let stream = |is_stderr| Stream { is_stderr, bytes_read: 0, unprinted: Vec::new() };
        Self { log, node, label, streams: [stream(false), stream(true)] }
    }

    /// Starts the step that the log names, and copies its output until it ends.
    pub async fn run_step(mut self, member: u32, command: Command) -> Result<Exit, Error> {
        let mut client = patient_client()?;
        let LogName { job, step, .. } = self.log;
        let task = self.log.task as TaskIndex;
        let timeout = if command.terminal.is_some() { TERMINAL_POLL_TIME } else { POLL_TIME };
        client.call(StartStep { job, task, member, step, command }).await?;
        loop {
            let exit = client.call(WaitForStep { job, task, step, timeout }).await?;
            self.copy(&mut client, exit.is_some()).await?;
            if let Some(exit) = exit {
                return Ok(exit);
            }
        }
    }

    /// Copies what has been written since the last call. Once the process `has_ended`, that
    /// includes a last line that is not whole.
    pub async fn copy(&mut self, client: &mut Client, has_ended: bool) -> Result<(), Error> {
        self.copy_to(client, has_ended, [&mut io::stdout(), &mut io::stderr()]).await
    }

    /// The same, to others than this process's own stdout and stderr.
    pub async fn copy_to(
        &mut self,
        client: &mut Client,
        has_ended: bool,
        sinks: [&mut dyn Write; 2],
    ) -> Result<(), Error> {
        for (stream, sink) in self.streams.iter_mut().zip(sinks) {
            let log = LogName { stderr: stream.is_stderr, ..self.log };
            loop {
                let read = ReadLog { log, node: self.node.clone(), offset: stream.bytes_read };
                let chunk = match client.call(read).await {
                    Ok(chunk) => chunk,
                    // The node may be back by the next call.
                    Err(failure) if failure.code == Code::Unavailable && !has_ended => break,
                    Err(failure) => return Err(failure),
                };
                stream.bytes_read += chunk.len() as u64;
                stream.unprinted.extend(&chunk);
                let is_complete = has_ended && chunk.is_empty();
                let text = stream.take_printable(self.label.as_deref(), is_complete);
                let printed = sink.write_all(&text).and_then(|()| sink.flush());
                printed.map_err(|error| failure!(Refused, "cannot print the output: {error}"))?;
                if chunk.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }
}

impl Stream {
    /// Removes what is ready to print, and returns it with the label before each line.
    fn take_printable(&mut self, label: Option<&str>, is_complete: bool) -> Vec<u8> {
        let Some(label) = label else { return std::mem::take(&mut self.unprinted) };
        let ready = if is_complete || self.unprinted.len() > LONGEST_LINE_BYTES {
            self.unprinted.len()
        } else {
            let last_line_feed = self.unprinted.iter().rposition(|&byte| byte == b'\n');
            last_line_feed.map_or(0, |at| at + 1)
        };
        let mut text = Vec::new();
        for line in self.unprinted[..ready].split_inclusive(|&byte| byte == b'\n') {
            text.extend(label.as_bytes());
            text.extend(line);
        }
        self.unprinted.drain(..ready);
        text
    }
}
