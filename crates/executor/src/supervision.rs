//! What an executor asks its manager when something is amiss: why a worker ended, and why none comes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rota_client::{Client, Code, Exit, JobId, Name, Reason, Submission};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{CheckJob, ListMembers, ListNodes, ReadLog, Why};
use rota_protocol::endpoint::Endpoint;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::call::Event;
use crate::log_end::EndSearch;
use crate::messages::WorkerId;
use crate::pool::{Ending, Input};
use crate::shared::Shared;

/// How long the end of a worker's stderr is waited for, and how much of it is shown.
const TAIL_TIME: Duration = Duration::from_secs(2);
const TAIL_BYTES: usize = 4096;
const TAIL_LINES: usize = 20;
const CHECK_PERIOD: Duration = Duration::from_millis(500);
/// A wait for a first worker that is longer than this is explained.
const SILENT_WAIT: Duration = Duration::from_secs(2);
/// With this many unfit nodes and no worker, the fault is not the nodes'.
const MOST_UNFIT_NODES: usize = 20;

/// The end of a worker, as the session tells it.
pub(crate) enum Departure {
    Exited(Exit),
    Revoked(WorkerId),
}

/// What the executor asks for.
#[derive(Clone)]
pub(crate) struct Demand {
    /// A worker, as a job. It excludes the unfit nodes too.
    pub(crate) worker: Submission,
    /// For each of those, why no worker can start on it.
    unfit: Vec<String>,
}

impl Demand {
    pub(crate) fn new(worker: Submission) -> Self {
        Self { worker, unfit: Vec::new() }
    }

    pub(crate) fn rule_out(&mut self, node: Name, cause: String) {
        self.worker.spec.prefer.retain(|place| *place != node);
        self.worker.spec.exclude.push(node);
        self.unfit.push(cause);
    }
}

/// Makes calls about one session. They may be slow, so they are kept apart from the driver.
#[derive(Clone)]
pub(crate) struct Supervisor {
    pub(crate) endpoint: Endpoint,
    pub(crate) job: JobId,
}

impl Supervisor {
    /// Passes each departure on to the pool, in order, since a time limit brings one of each kind.
    pub(crate) async fn explain_departures(
        self,
        mut departures: UnboundedReceiver<Departure>,
        inputs: UnboundedSender<Input>,
    ) {
        let mut client = Client::at(self.endpoint.clone());
        while let Some(departure) = departures.recv().await {
            let input = match departure {
                Departure::Revoked(worker) => Input::Revoked(worker),
                Departure::Exited(exit) => {
                    let mut description = describe(&exit);
                    if matches!(exit.failure, Some(Reason::ExitCode | Reason::Signal)) {
                        let tail = timeout(TAIL_TIME, self.stderr_tail(&mut client, &exit)).await;
                        description += &tail.ok().flatten().unwrap_or_default();
                    }
                    Input::Exited(exit.ask, Ending { reason: exit.failure, description })
                }
            };
            _ = inputs.send(input);
        }
    }

    /// The last lines of a worker's stderr, each after a line break. `None` if a read fails, since
    /// what came before it may be far from the end.
    async fn stderr_tail(&self, client: &mut Client, exit: &Exit) -> Option<String> {
        let log =
            LogName { job: self.job, task: exit.ask, attempt: 1, step: exit.step, stderr: true };
        let read_at = |offset: u64| ReadLog { log, node: exit.node.clone(), offset };
        let mut search = EndSearch::new();
        while let Some(offset) = search.next_offset() {
            let chunk = client.call(read_at(offset)).await.ok()?;
            search.record(offset, chunk.len() as u64);
        }

        let mut tail = Vec::new();
        let mut offset = search.at_least.saturating_sub(TAIL_BYTES as u64);
        loop {
            let chunk = client.call(read_at(offset)).await.ok()?;
            if chunk.is_empty() {
                break;
            }
            offset += chunk.len() as u64;
            tail.extend(chunk);
            tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
        }
        let text = String::from_utf8_lossy(&tail);
        let earlier_lines = text.lines().count().saturating_sub(TAIL_LINES);
        Some(text.lines().skip(earlier_lines).map(|line| format!("\n  | {line}")).collect())
    }

    /// Tells the user of unfit nodes and of long waits. Returns, with the cause, once no worker could
    /// ever start.
    pub(crate) async fn watch_demand(
        self,
        shared: Arc<Shared>,
        demand: watch::Receiver<Demand>,
    ) -> String {
        let mut client = Client::at(self.endpoint.clone());
        let mut unfit_told = 0;
        let mut explain_at = Some(Instant::now() + SILENT_WAIT);
        loop {
            sleep(CHECK_PERIOD).await;
            let is_starved = shared.lock().pool.is_starved();
            let demand = demand.borrow().clone();
            if is_starved
                && let Some(cause) = demand.unfit.last()
                && is_hopeless(&mut client, &demand).await
            {
                return cause.clone();
            }
            for cause in &demand.unfit[unfit_told..] {
                shared.report([Event::Notice(format!("{cause}\nThat node is left out."))]);
            }
            unfit_told = demand.unfit.len();

            if !is_starved {
                explain_at = Some(Instant::now() + SILENT_WAIT);
            } else if explain_at.take_if(|moment| *moment <= Instant::now()).is_some() {
                shared.report([Event::Notice(self.explain_wait(&mut client).await)]);
            }
        }
    }

    async fn explain_wait(&self, client: &mut Client) -> String {
        let cause = match client.call(Why { job: self.job }).await {
            Ok(explanation) => explanation.message,
            Err(failure) => failure.message,
        };
        format!("the executor, job {}, has no worker yet: {cause}", self.job)
    }
}

/// Whether the unfit nodes leave none on which a worker could start.
async fn is_hopeless(client: &mut Client, demand: &Demand) -> bool {
    if demand.unfit.len() >= MOST_UNFIT_NODES {
        return true;
    }
    if let Err(failure) = client.call(CheckJob { job: demand.worker.clone() }).await {
        return failure.code == Code::Refused;
    }
    // A router admits any job, since its members decide.
    let spec = &demand.worker.spec;
    let query = ListNodes { after: None, limit: spec.exclude.len() + 1, only: None };
    let nodes = client.call(query).await.unwrap_or_default();
    let are_all_excluded = nodes.iter().all(|node| spec.exclude.contains(&node.name));
    are_all_excluded && !nodes.is_empty() && !spec.wait_for_node && is_router(client).await
}

async fn is_router(client: &mut Client) -> bool {
    client.call(ListMembers {}).await.is_ok()
}

/// How a worker ended, as the rest of a sentence that begins with it.
fn describe(exit: &Exit) -> String {
    const SIGNAL_BASE: i32 = 128;
    let code = exit.code.unwrap_or_default();
    let ending = match exit.failure {
        Some(Reason::OutOfMemory) => "ran out of memory".to_owned(),
        Some(Reason::TimeLimit) => "reached its time limit".to_owned(),
        Some(Reason::LaunchFailed) => "could not be launched".to_owned(),
        Some(Reason::Signal) => format!("was killed by signal {}", code - SIGNAL_BASE),
        _ => format!("exited with code {code}"),
    };
    match &exit.message {
        Some(message) => format!("{ending}: {message}"),
        None => ending,
    }
}
