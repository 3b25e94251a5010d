//! The keeper's loop, and its side of the connection to the agent.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use rota_protocol::endpoint::short_path;
use rota_protocol::{Document, Reader, Wire};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::Instant;
use uuid::Uuid;

use super::allocations::Allocations;
use super::launch::Launcher;
use super::{containment, offers};
use crate::keeper_link::{CGROUP_VARIABLE, FromKeeper, LOCK, SOCKET, ToKeeper};
use crate::lock::Lock;
use crate::outbox::Outbox;

/// With nothing to hold, the keeper waits this long for its first agent before it leaves.
const FIRST_AGENT_TIME: Duration = Duration::from_secs(5);
/// With nothing to hold, it waits this long for an agent to come back.
const NEXT_AGENT_TIME: Duration = Duration::from_millis(200);

const ID_FILE: &str = "keeper.id";

/// Runs the keeper of `folder`, unless it has one, until it holds nothing and has no agent.
///
/// It must run on the process's main thread, which is where the kernel sends orphans.
pub async fn run(folder: &Path) -> anyhow::Result<()> {
    let Some(_lock) = Lock::take(&folder.join(LOCK))? else { return Ok(()) };
    // This fails only if the process leads a group already, as when it is started by hand.
    _ = nix::unistd::setsid();
    nix::sys::prctl::set_name(c"rota")?;
    let delegated = std::env::var_os(CGROUP_VARIABLE);
    let containment = containment::take_over(folder, delegated.as_deref().map(Path::new))?;
    let mut allocations = Allocations::new(folder, containment, Launcher::new(folder)?);
    let id = inherit_id(folder)?;

    let socket = folder.join(SOCKET);
    // A keeper that was killed has left its socket.
    _ = fs::remove_file(&socket);
    let listener = short_path(&socket, async |path| UnixListener::bind(path)).await?;
    serve(&listener, id, &mut allocations).await?;

    allocations.remove_files();
    // The folder may have been removed meanwhile.
    _ = fs::remove_file(&socket);
    fs::write(folder.join(ID_FILE), id.to_string()).context("cannot pass on the keeper's id")
}

/// A keeper that left with nothing to hold has lost nothing, so the next one takes its id.
fn inherit_id(folder: &Path) -> io::Result<Uuid> {
    let path = folder.join(ID_FILE);
    let Ok(text) = fs::read_to_string(&path) else { return Ok(Uuid::new_v4()) };
    fs::remove_file(path)?;
    File::open(folder)?.sync_all()?;
    Ok(text.parse().unwrap_or_else(|_| Uuid::new_v4()))
}

async fn serve(
    listener: &UnixListener,
    id: Uuid,
    allocations: &mut Allocations,
) -> anyhow::Result<()> {
    let mut child_signals = signal(SignalKind::child())?;
    let mut agent: Option<AgentLink> = None;
    let mut leave_at = Instant::now() + FIRST_AGENT_TIME;
    loop {
        let is_idle = agent.is_none() && allocations.is_empty();
        let wake_at = if is_idle { Some(leave_at) } else { allocations.next_deadline() };
        tokio::select! {
            biased;
            _ = child_signals.recv() => allocations.reap(),
            accepted = listener.accept() => {
                agent = accepted.ok().map(|(stream, _)| AgentLink::new(Wire::new(stream)));
            }
            Some(received) = receive(&mut agent) => match (received, &mut agent) {
                (Ok(message), Some(link)) => link.handle(message, id, allocations)?,
                _ => {
                    agent = None;
                    leave_at = Instant::now() + NEXT_AGENT_TIME;
                }
            },
            () = allocations.finish_tidying() => {}
            Some(()) = sleep_until(wake_at) => {
                if is_idle {
                    return Ok(());
                }
            }
        }
        allocations.advance();

        // An agent that greets later learns all of this from the answer to its greeting.
        let listener = agent.as_ref().filter(|link| link.is_greeted);
        for message in allocations.take_news() {
            if let Some(link) = listener {
                link.outbox.send(message);
            }
        }
    }
}

/// `None`, at once, if there is no agent.
async fn receive(agent: &mut Option<AgentLink>) -> Option<io::Result<ToKeeper>> {
    Some(agent.as_mut()?.reader.receive().await)
}

/// `None`, at once, if there is no deadline.
async fn sleep_until(deadline: Option<Instant>) -> Option<()> {
    tokio::time::sleep_until(deadline?).await;
    Some(())
}

/// The connection to the agent.
struct AgentLink {
    reader: Reader,
    outbox: Outbox<FromKeeper>,
    /// It has greeted for a manager that the keeper accepts. Until then its orders are ignored.
    is_greeted: bool,
}

impl AgentLink {
    fn new(Wire { reader, mut writer }: Wire) -> Self {
        let (sender, mut queued) = mpsc::unbounded_channel();
        tokio::spawn(async move { writer.drain(&mut queued).await });
        Self { reader, outbox: Outbox::new(sender), is_greeted: false }
    }

    fn handle(
        &mut self,
        message: ToKeeper,
        keeper: Uuid,
        allocations: &mut Allocations,
    ) -> anyhow::Result<()> {
        match message {
            ToKeeper::Greet(greeting) => {
                let greeting = greeting.read()?;
                if greeting.hears_offers {
                    self.outbox.send(FromKeeper::Offers(offers::labels(&greeting)));
                }
                if greeting.is_transient {
                    // The handler stays, and does nothing. The agent then says what to stop.
                    drop(signal(SignalKind::terminate())?);
                }
                self.is_greeted = allocations.accept(greeting);
                if self.is_greeted {
                    let held = Document::new(&allocations.held());
                    self.outbox.send(FromKeeper::Holding(keeper, held));
                    allocations.repeat_waits();
                } else {
                    self.outbox.send(FromKeeper::Fenced);
                }
            }
            ToKeeper::Update(greeting) => self.is_greeted &= allocations.accept(greeting.read()?),
            ToKeeper::Order(order) if self.is_greeted => allocations.obey(order),
            ToKeeper::Order(_) => {}
            ToKeeper::Measure => {
                self.outbox.send(FromKeeper::Measured(Document::new(&allocations.measurement())));
            }
        }
        Ok(())
    }
}
