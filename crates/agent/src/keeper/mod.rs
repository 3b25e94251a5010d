//! The keeper: a small process that spawns and reaps a node's tasks, and holds each exit status
//! until the manager has stored it.
//!
//! Each task is a subreaper, so its descendants stay below it while it lives. When it ends they
//! become the keeper's children, *strays*, and the task is over only when they are gone too.

mod account;
mod exec;
mod input;
mod invocation;
mod output;
mod spawn;
mod tasks;

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use rota_protocol::endpoint::short_path;
use rota_protocol::{Document, Wire};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::Instant;
use uuid::Uuid;

use crate::keeper_link::{FromKeeper, SOCKET, ToKeeper};
use crate::lock::Lock;
use crate::roster::Roster;
use tasks::Tasks;

/// With nothing to hold, the keeper waits this long for an agent before it leaves.
const LINGER: Duration = Duration::from_millis(200);

/// Must run on the process's main thread, which is where the kernel sends orphans.
pub async fn run(folder: &Path) -> anyhow::Result<()> {
    let Some(_lock) = Lock::take(&folder.join("keeper.lock"))? else { return Ok(()) };
    _ = nix::unistd::setsid();
    _ = nix::sys::prctl::set_name(c"rota");
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut tasks = Tasks::new(folder, Roster::take_over(folder)?)?;
    let id = inherit_id(folder)?;
    let socket = folder.join(SOCKET);
    _ = fs::remove_file(&socket);
    let listener = short_path(&socket, async |path| UnixListener::bind(path)).await?;
    let mut children = signal(SignalKind::child())?;

    let mut agent: Option<Link> = None;
    let mut leave_at = Instant::now() + 25 * LINGER;
    loop {
        let idle = agent.is_none() && tasks.is_empty();
        let wakeup = if idle { Some(leave_at) } else { tasks.next_wakeup() };
        tokio::select! {
            biased;
            _ = children.recv() => tasks.reap(),
            accepted = listener.accept() => agent = accepted.ok().map(|(it, _)| Link::new(Wire::new(it))),
            Some(message) = async { Some(agent.as_mut()?.reader.receive().await) } => {
                match (message, &mut agent) {
                    (Ok(message), Some(link)) => link.handle(message, id, &mut tasks)?,
                    _ => (agent, leave_at) = (None, Instant::now() + LINGER),
                }
            }
            () = tasks.output_closed() => {}
            Some(()) = async { tokio::time::sleep_until(wakeup?).await; Some(()) } => {
                if idle {
                    break;
                }
                tasks.enforce_limits();
            }
        }
        let exits = tasks.take_exits();
        if let Some(link) = agent.as_ref().filter(|link| link.greeted) {
            exits.for_each(|(process, exit)| {
                _ = link.outbox.send(FromKeeper::Exited(process, exit))
            });
        }
    }
    _ = fs::remove_file(&socket);
    fs::write(folder.join("keeper.id"), id.to_string()).context("cannot pass on the keeper's id")
}

/// A keeper that left with nothing to hold has lost nothing, so the next one takes its id.
fn inherit_id(folder: &Path) -> anyhow::Result<Uuid> {
    let path = folder.join("keeper.id");
    let Ok(text) = fs::read_to_string(&path) else { return Ok(Uuid::new_v4()) };
    fs::remove_file(path)?;
    File::open(folder)?.sync_all()?;
    Ok(text.parse().unwrap_or_else(|_| Uuid::new_v4()))
}

struct Link {
    reader: rota_protocol::Reader,
    outbox: mpsc::UnboundedSender<FromKeeper>,
    greeted: bool,
}

impl Link {
    fn new(Wire { reader, mut writer }: Wire) -> Self {
        let (outbox, mut queued) = mpsc::unbounded_channel();
        tokio::spawn(async move { writer.drain(&mut queued).await });
        Self { reader, outbox, greeted: false }
    }

    fn handle(&mut self, message: ToKeeper, id: Uuid, tasks: &mut Tasks) -> anyhow::Result<()> {
        match message {
            ToKeeper::Greet(greeting) => {
                self.greeted = tasks.accept(greeting.read()?);
                _ = self.outbox.send(match self.greeted {
                    true => FromKeeper::Holding(id, Document::new(&tasks.held())),
                    false => FromKeeper::Fenced,
                });
            }
            ToKeeper::Update(greeting) => self.greeted &= tasks.accept(greeting.read()?),
            ToKeeper::Order(order) if self.greeted => tasks.obey(order),
            ToKeeper::Order(_) => {}
        }
        Ok(())
    }
}
