//! An agent from its start to its end.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use rota_protocol::agent::Settings;
use rota_protocol::{Code, Failure};
use tokio::time::Instant;
use uuid::Uuid;

use super::redial::redial_pauses;
use super::state::{Agent, FIRST_HEARTBEAT, Options, Parting};
use crate::allocation_sockets::AllocationSockets;
use crate::gauge::Gauge;
use crate::keeper_link;
use crate::mpi::Worlds;
use crate::node_scripts::{Health, PrologEpilog};
use crate::stay::{Due, Stay, clear_keeper};

/// Returns once a transient node has left. It fails if the manager turns the node away, or the folder
/// cannot be used.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let Options { scripts, folder, spec, equipment, terms, .. } = &options;
    let id = own_id(folder)?;
    let socket = AllocationSockets::name(id);
    let sockets = AllocationSockets::listen(&socket, spec.name.clone(), options.manager.clone())
        .inspect_err(|error| tracing::warn!(%error, "tasks get no socket, so they cannot use MPI"));
    let mut agent = Agent {
        stay: terms.map(|terms| Stay::new(spec.name.clone(), terms)).transpose()?,
        health: Health::start(scripts, &spec.name).await,
        prolog_epilog: PrologEpilog::new(scripts, folder, &spec.name, &equipment.gpus.ids())
            .context("cannot read which epilogs are owed")?,
        sockets: sockets.ok(),
        worlds: Worlds::new(spec.name.clone(), socket),
        id,
        gauge: Gauge::new(options.equipment.gpus.clone()),
        offers: BTreeMap::new(),
        options,
        settings: Settings { heartbeat: FIRST_HEARTBEAT, ..Settings::default() },
        jobs: HashMap::new(),
        has_greeted_keeper: false,
        next_expiry: Instant::now(),
        dialling_since: None,
    };
    let ended = stay_joined(&mut agent).await;
    let Some(stay) = &agent.stay else { return ended };
    // No later agent will come for what the keeper holds. That may be more than `jobs` says, since
    // the orders that were still queued for the keeper ended with the connection.
    let folder = &agent.options.folder;
    if agent.has_greeted_keeper {
        clear_keeper(folder, &agent.greeting(), agent.settings.kill_grace).await?;
    }
    keeper_link::wait_until_gone(folder).await;
    agent.folders().remove_copies();
    match (ended, stay.reason()) {
        (Err(error), None) => return Err(error),
        (_, reason) => {
            tracing::info!("the node has left: {}", reason.unwrap_or("it was given back"))
        }
    }
    Ok(())
}

/// Connects again and again.
async fn stay_joined(agent: &mut Agent) -> anyhow::Result<()> {
    let mut pauses = redial_pauses(FIRST_HEARTBEAT);
    let mut last_complaint = String::new();
    loop {
        let error = match agent.serve().await {
            Ok(Parting::Left) => return Ok(()),
            Ok(Parting::KeeperIsOutdated) => {
                tracing::info!(
                    "the keeper is of another release and holds nothing, so it is replaced"
                );
                keeper_link::wait_until_gone(&agent.options.folder).await;
                continue;
            }
            Err(error) => error,
        };
        let code = error.downcast_ref::<Failure>().map(|failure| failure.code);
        if code.is_some_and(|code| !matches!(code, Code::Unreachable | Code::Unavailable)) {
            return Err(error);
        }
        let complaint = format!("{error:#}");
        if complaint != last_complaint {
            tracing::warn!("{complaint}; trying again");
            last_complaint = complaint;
        }
        if agent.dialling_since.is_none() {
            agent.dialling_since = Some(Instant::now());
            pauses = redial_pauses(agent.settings.heartbeat);
        }
        if agent.wait_alone(pauses.next().expect("the pauses never run out")).await == Due::GiveUp {
            return Err(error.context("the node gives up on its manager"));
        }
    }
}

fn own_id(folder: &Path) -> anyhow::Result<Uuid> {
    let path = folder.join("agent.id");
    if let Some(id) = fs::read_to_string(&path).ok().and_then(|text| text.parse().ok()) {
        return Ok(id);
    }
    let id = Uuid::new_v4();
    fs::write(&path, id.to_string()).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(id)
}

impl Agent {
    /// Pauses between two tries to connect. A transient node goes on leaving meanwhile.
    async fn wait_alone(&mut self, pause: Duration) -> Due {
        let greeting = self.greeting();
        match &mut self.stay {
            Some(stay) => stay.wait_alone(pause, &self.options.folder, &greeting).await,
            None => {
                tokio::time::sleep(pause).await;
                Due::NextStep
            }
        }
    }
}
