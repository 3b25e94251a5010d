//! Joining this process's stdin and stdout to a task's. Internal to Rota, with no stable API.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::time::Duration;

use bytes::{Buf, Bytes};
use rota_model::job::Command;
use rota_model::{JobId, Name, TaskIndex};
use rota_protocol::agent::{Exit, InputChange, LogName};
use rota_protocol::calls::{GetAllocation, ReadLog, SendInput, StartStep, WaitForStep};
use rota_protocol::{Code, failure};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::{Client, Error};

const CHUNK_BYTES: usize = 64 * 1024;
const LONGEST_LINE: usize = 4 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// For a command that is already under way, and should outlast a restart of the manager.
pub fn patient_client() -> Result<Client, Error> {
    let mut client = Client::from_env()?;
    client.set_patience(Duration::from_secs(600));
    Ok(client)
}

/// Copies stdin to each of the task's `processes`, given as a member and a step, and then ends
/// their input. A later attempt gets whatever is left.
pub async fn feed_stdin(
    job: JobId,
    task: TaskIndex,
    processes: &[(usize, u32)],
    resizes: impl AsyncFnMut() -> InputChange,
) -> Result<Infallible, Error> {
    let (mut client, mut chunks, mut resizes) = (patient_client()?, read_stdin(), resizes);
    let (mut ended_for, mut pause) = (None, RETRY_PAUSE);
    loop {
        let Ok((attempt, nodes)) = client.call(GetAllocation { job, task }).await else {
            pause = (pause * 3 / 2).min(Duration::from_secs(1));
            sleep(pause).await;
            continue;
        };
        let (data, change) = tokio::select! {
            chunk = chunks.recv(), if ended_for != Some(attempt) => chunk.map_or((Bytes::new(), Some(InputChange::End)), |data| (data, None)),
            change = resizes() => (Bytes::new(), Some(change)),
            () = sleep(Duration::from_secs(1)) => continue,
        };
        ended_for = if change == Some(InputChange::End) { Some(attempt) } else { ended_for };
        for &(member, step) in processes {
            let log = LogName { job, task: task.into(), attempt, step, stderr: false };
            deliver(
                &mut client,
                SendInput { log, node: nodes[member].clone(), data: data.clone(), change },
            )
            .await;
        }
    }
}

/// Gives up on a process that has had ample time to start, and still takes no input: it has ended.
async fn deliver(client: &mut Client, mut input: SendInput) {
    let mut absences = 0;
    while absences < 200 {
        match client.call(input.clone()).await {
            Ok(Some(taken)) if taken == input.data.len() => return,
            Ok(Some(taken)) => input.data.advance(taken),
            Ok(None) => absences += 1,
            Err(failure) if failure.code == Code::Unavailable => {}
            Err(_) => return,
        }
        sleep(RETRY_PAUSE).await;
    }
}

/// On a thread that is never waited for, since stdin may never end.
fn read_stdin() -> mpsc::Receiver<Bytes> {
    let (sender, chunks) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(count @ 1..) = io::stdin().read(&mut buffer)
            && sender.blocking_send(Bytes::copy_from_slice(&buffer[..count])).is_ok()
        {}
    });
    chunks
}

/// Copies what one process writes to this one's stdout and stderr.
pub struct Relay {
    pub log: LogName,
    node: Name,
    /// With one, even an empty one, only whole lines are printed, each after it.
    label: Option<String>,
    /// For each stream: how much has been read, and the end of that which is not printed yet.
    streams: [(u64, Vec<u8>); 2],
}

impl Relay {
    pub fn new(log: LogName, node: Name, label: Option<String>) -> Self {
        Self { log, node, label, streams: Default::default() }
    }

    /// Starts the step that the log names, and copies its output until it ends.
    pub async fn run_step(mut self, member: u32, command: Command) -> Result<Exit, Error> {
        let (mut client, LogName { job, task, step, .. }) = (patient_client()?, self.log);
        let (task, timeout) = (
            task as TaskIndex,
            Duration::from_millis(if command.terminal.is_some() { 15 } else { 200 }),
        );
        client.call(StartStep { job, task, member, step, command }).await?;
        loop {
            let exit = client.call(WaitForStep { job, task, step, timeout }).await?;
            self.copy(&mut client, exit.is_some()).await?;
            if let Some(exit) = exit {
                return Ok(exit);
            }
        }
    }

    pub async fn copy(&mut self, client: &mut Client, last: bool) -> Result<(), Error> {
        for ((offset, partial), stderr) in self.streams.iter_mut().zip([false, true]) {
            loop {
                let chunk = match client
                    .call(ReadLog {
                        log: LogName { stderr, ..self.log },
                        node: self.node.clone(),
                        offset: *offset,
                    })
                    .await
                {
                    Err(failure) if failure.code == Code::Unavailable && !last => break,
                    chunk => chunk?,
                };
                *offset += chunk.len() as u64;
                partial.extend(&chunk);
                let is_due = self.label.is_none()
                    || last && chunk.is_empty()
                    || partial.len() > LONGEST_LINE;
                let whole = if is_due {
                    partial.len()
                } else {
                    partial.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1)
                };
                let label = self.label.as_deref().unwrap_or("").as_bytes();
                let text: Vec<_> = partial[..whole]
                    .split_inclusive(|&byte| byte == b'\n')
                    .flat_map(|line| [label, line])
                    .collect();
                print(&text.concat(), stderr)
                    .map_err(|error| failure!(Refused, "cannot print the output: {error}"))?;
                partial.drain(..whole);
                if chunk.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }
}

fn print(text: &[u8], stderr: bool) -> io::Result<()> {
    if stderr {
        io::stderr().write_all(text)
    } else {
        io::stdout().write_all(text).and_then(|()| io::stdout().flush())
    }
}
