//! Starting a cluster on this machine for a user who submits work and has none.

use std::fs;
use std::time::Duration;

use anyhow::bail;
use rota_agent::inheritance::Ceilings;
use rota_client::Client;
use rota_client::home::Home;
use rota_model::units::Span;
use rota_protocol::Code;
use rota_protocol::calls::GetStatus;
use rota_protocol::endpoint::Endpoint;
use tokio::time::{Instant, sleep};

use super::agent_folder::AgentFolder;
use super::supervisor::{LONGEST_RESTART_PAUSE, START_TIME, Up, answering_manager};
use super::{down, files, seat};
use crate::output;

const IDLE_EXIT: Duration = Duration::from_secs(600);
const POLL_PERIOD: Duration = Duration::from_millis(50);

/// A client of this home's cluster. That is started if it is the home's own, and is not up.
pub(crate) async fn client_or_start() -> anyhow::Result<Client> {
    let home = Home::from_env()?;
    let endpoint = home.endpoint()?;
    let is_own = matches!(&endpoint, Endpoint::Local(socket) if *socket == home.socket());
    let mut client = Client::at(endpoint);
    if !is_own || files::uses_etcd(&home) {
        return Ok(client);
    }
    let has_joined = |folder: AgentFolder| folder.membership().exists();
    if !files::sqlite_store(&home).exists() && AgentFolder::find(&home).is_some_and(has_joined) {
        bail!(
            "this home's agent belongs to a cluster elsewhere; use `rota login TICKET`, with a ticket from `rota invite --user NAME`"
        );
    }
    // A socket with nobody behind it may be a manager's that is about to be started again by hand.
    client.set_patience(LONGEST_RESTART_PAUSE);
    let answer = client.call(GetStatus {}).await;
    match answer {
        Err(failure) if failure.code == Code::Unreachable => start(&home).await?,
        Ok(status) if status.jobs.running == 0 && is_more_restricted(&home) => {
            client = restart(&home).await?;
        }
        Ok(_) | Err(_) => {}
    }
    client.set_patience(rota_client::DEFAULT_PATIENCE);
    Ok(client)
}

/// Whether a command started the cluster under a hard limit or a niceness that this one is free of.
/// The daemons could not undo that, and would pass it on to this command's tasks.
fn is_more_restricted(home: &Home) -> bool {
    let compare = || {
        let marked: u32 = fs::read_to_string(files::automatic_mark(home)).ok()?.parse().ok()?;
        let supervisor = files::supervisor_pid(home).filter(|&pid| pid == marked)?;
        let own = Ceilings::of(std::process::id()).ok()?;
        Some(own.allow_more_than(&Ceilings::of(supervisor).ok()?))
    };
    compare().unwrap_or(false)
}

/// Stops the cluster and starts it afresh, unless a job has started meanwhile.
async fn restart(home: &Home) -> anyhow::Result<Client> {
    if down::stop_if_idle(home).await {
        output::note("the idle cluster had tighter limits than this command, and has been stopped");
        start(home).await?;
    }
    Ok(Client::at(Endpoint::Local(home.socket())))
}

async fn start(home: &Home) -> anyhow::Result<()> {
    seat::check_is_here(home)?;
    let has_supervisor = || files::is_supervised(home);
    if !has_supervisor() {
        output::note(
            "starting a cluster on this machine; it stops after ten idle minutes, or with `rota down`",
        );
    }
    home.create("")?;
    let mut up = Up::default();
    up.is_automatic = true;
    up.manager.idle_exit = Some(Span(IDLE_EXIT));
    // A fault in the file is reported here, and not in the log of a daemon.
    up.manager.read_config(home)?;

    // A supervisor whose manager does not answer is starting, or else is about to exit.
    let began = Instant::now();
    while has_supervisor() {
        if answering_manager(home).await.is_some() || began.elapsed() >= START_TIME {
            break;
        }
        sleep(POLL_PERIOD).await;
    }
    if !has_supervisor() {
        up.start_detached(home).await?;
        if let Some(pid) = files::supervisor_pid(home) {
            // Without the mark, as on a full disk, the cluster is only never restarted.
            _ = fs::write(files::automatic_mark(home), pid.to_string());
        }
    }
    Ok(())
}
