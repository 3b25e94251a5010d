//! A simulated agent that answers at once, for the pages that ask a node for output or for its use.

use std::time::Duration;

use rota_model::live::{NodeUse, TaskUse};
use rota_model::{JobId, Timestamp};
use rota_protocol::agent::{Answer, Exit, FromAgent, Launch, Order, Query, ToAgent};
use rota_protocol::{Document, Failure, failure};

use crate::manager::SimulatedNode;

/// What every line of every log says.
pub(super) const LOG_WORDS: &str = "loss=0.25 accuracy=0.93 learning_rate=0.001";
/// Each running task has written this much to stdout.
const LOG_BYTES: u64 = 100 << 20;
/// As much as a real agent reads at a time.
const CHUNK_BYTES: u64 = 1 << 20;
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(1);

/// Serves the manager until that goes away. The tasks of `failing` fail at once, and others run on.
pub(super) async fn serve(mut node: SimulatedNode, failing: JobId) -> Result<(), Failure> {
    let line = format!("\x1b[32mepoch\x1b[0m {LOG_WORDS}\n");
    let chunk = line.repeat(CHUNK_BYTES as usize / line.len() + 1).into_bytes();
    let mut running = NodeUse::default();
    let mut heartbeats = tokio::time::interval(HEARTBEAT_PERIOD);
    loop {
        let message = tokio::select! {
            _ = heartbeats.tick() => {
                node.link.deliver(FromAgent::Beat);
                continue;
            }
            message = node.inbox.recv() => message,
        };
        match message {
            None => return Ok(()),
            Some(ToAgent::Order(Order::Launch(launch))) => {
                let Launch { tag, amount, .. } = launch.read()?;
                if tag.job == failing {
                    let now = Some(Timestamp::default());
                    let exit = Exit {
                        code: Some(1),
                        cpu_s: Some(0.0),
                        max_rss_mib: Some(1),
                        started_at: now,
                        finished_at: now,
                        ..Exit::default()
                    };
                    node.link.deliver(FromAgent::Exited(tag.process, Document::new(&exit)));
                } else {
                    running.tasks.push(TaskUse {
                        job: tag.job,
                        asked: amount.into(),
                        ..TaskUse::default()
                    });
                }
            }
            Some(ToAgent::Query(id, query)) => {
                let answer = answer(query.read()?, &chunk, &running);
                node.link
                    .deliver(FromAgent::Answer(id, answer.map(|answer| Document::new(&answer))));
            }
            Some(_) => {}
        }
    }
}

fn answer(query: Query, chunk: &[u8], running: &NodeUse) -> Result<Answer, Failure> {
    match query {
        Query::ReadLog { log, offset } => {
            let size = if log.stderr { 0 } else { LOG_BYTES };
            let length = size.saturating_sub(offset).min(CHUNK_BYTES);
            Ok(Answer::Log(chunk[..length as usize].to_vec().into()))
        }
        Query::Measure => Ok(Answer::Measured(Box::new(running.clone()))),
        _ => Err(failure!(Unavailable, "this node is simulated")),
    }
}
