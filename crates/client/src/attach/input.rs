//! Sending this process's stdin to a task.

use std::convert::Infallible;
use std::io::{self, Read};
use std::time::Duration;

use backon::{ExponentialBuilder, RetryableWithContext};
use bytes::{Buf, Bytes};
use rota_model::{JobId, Name, TaskIndex};
use rota_protocol::Code;
use rota_protocol::agent::{InputChange, LogName};
use rota_protocol::calls::{GetAllocation, SendInput};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::patient_client;
use crate::{Client, Error};

/// The most of stdin that one call carries.
const CHUNK_BYTES: usize = 64 * 1024;
/// How often a task is checked for a new attempt while there is nothing to send.
const IDLE_TIME: Duration = Duration::from_secs(1);
/// The pauses between checks of a task that does not run yet.
const START_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(15))
    .with_factor(1.5)
    .with_max_delay(IDLE_TIME)
    .without_max_times();
/// The pause before a process is offered again what it did not take.
const RESEND_PAUSE: Duration = Duration::from_millis(10);
/// A process that is not found this many times has had ample time to start, so it has ended.
const ABSENCES: u32 = 200;

/// Copies stdin to each of the task's `processes`, given as a member and a step, and then ends
/// their input. A later attempt gets whatever is left.
///
/// `resizes` waits for the next change in the size of this process's terminal.
pub async fn feed_stdin(
    job: JobId,
    task: TaskIndex,
    processes: &[(usize, u32)],
    mut resizes: impl AsyncFnMut() -> InputChange,
) -> Result<Infallible, Error> {
    let mut client = patient_client()?;
    let mut chunks = read_chunks(io::stdin());
    // The attempt that has been told that the input is over.
    let mut ended_attempt = None;
    loop {
        let find_attempt = |mut client: Client| async move {
            let allocation = client.call(GetAllocation { job, task }).await;
            (client, allocation)
        };
        let (same_client, allocation) = find_attempt.retry(START_BACKOFF).context(client).await;
        client = same_client;
        let (attempt, nodes) = allocation?;

        let (data, change) = tokio::select! {
            chunk = chunks.recv(), if ended_attempt != Some(attempt) => match chunk {
                Some(data) => (data, None),
                None => (Bytes::new(), Some(InputChange::End)),
            },
            change = resizes() => (Bytes::new(), Some(change)),
            () = sleep(IDLE_TIME) => continue,
        };
        if change == Some(InputChange::End) {
            ended_attempt = Some(attempt);
        }
        let mut readers = Vec::new();
        for &(member, step) in processes {
            let log = LogName { job, task: task.into(), attempt, step, stderr: false };
            readers.push((log, nodes[member].clone()));
        }
        deliver(&mut client, readers, data, change).await;
    }
}

/// Copies `source` to each rank of a step, given by its log and its node, and then ends their input.
pub async fn feed_ranks(
    mut client: Client,
    source: impl Read + Send + 'static,
    mut readers: Vec<(LogName, Name)>,
    mut resizes: impl AsyncFnMut() -> InputChange,
) -> Infallible {
    let mut chunks = read_chunks(source);
    while !readers.is_empty() {
        let (data, change) = tokio::select! {
            chunk = chunks.recv() => match chunk {
                Some(data) => (data, None),
                None => (Bytes::new(), Some(InputChange::End)),
            },
            change = resizes() => (Bytes::new(), Some(change)),
        };
        readers = deliver(&mut client, readers, data, change).await;
        if change == Some(InputChange::End) {
            break;
        }
    }
    std::future::pending().await
}

/// Offers input to processes in turn, until each has taken all of it or has ended. Gives those
/// that took it.
async fn deliver(
    client: &mut Client,
    readers: Vec<(LogName, Name)>,
    data: Bytes,
    change: Option<InputChange>,
) -> Vec<(LogName, Name)> {
    let offer = |(log, node)| (SendInput { log, node, data: data.clone(), change }, 0);
    let mut offers: Vec<(SendInput, u32)> = readers.into_iter().map(offer).collect();
    let mut served = Vec::new();
    loop {
        for (mut input, mut absences) in std::mem::take(&mut offers) {
            match client.call(input.clone()).await {
                Ok(Some(taken)) if taken == input.data.len() => {
                    served.push((input.log, input.node));
                    continue;
                }
                Ok(Some(taken)) => input.data.advance(taken),
                Ok(None) => absences += 1,
                Err(failure) if failure.code == Code::Unavailable => {}
                Err(_) => continue,
            }
            if absences < ABSENCES {
                offers.push((input, absences));
            }
        }
        if offers.is_empty() {
            return served;
        }
        sleep(RESEND_PAUSE).await;
    }
}

/// Reads on a thread that is never waited for, since stdin may never end.
fn read_chunks(mut source: impl Read + Send + 'static) -> mpsc::Receiver<Bytes> {
    let (sender, chunks) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(count @ 1..) = source.read(&mut buffer) {
            let sent = sender.blocking_send(Bytes::copy_from_slice(&buffer[..count]));
            if sent.is_err() {
                return;
            }
        }
    });
    chunks
}
