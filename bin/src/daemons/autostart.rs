//! Starting a cluster on this machine for a user who submits work and has none.

use std::time::Duration;

use anyhow::bail;
use rota_client::Client;
use rota_client::home::Home;
use rota_model::units::Span;
use rota_protocol::Code;
use rota_protocol::calls::GetStatus;
use rota_protocol::endpoint::Endpoint;
use tokio::time::{Instant, sleep};

use super::files;
use super::supervisor::{LONGEST_RESTART_PAUSE, START_TIME, Up, answering_manager};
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
    if files::membership(&home).exists() && !files::sqlite_store(&home).exists() {
        bail!(
            "this home's agent belongs to a cluster elsewhere; use `rota login TICKET`, with a ticket from `rota invite --user NAME`"
        );
    }
    // A socket with nobody behind it may be a manager's that is about to be started again by hand.
    client.set_patience(LONGEST_RESTART_PAUSE);
    let answer = client.call(GetStatus {}).await;
    if answer.is_err_and(|failure| failure.code == Code::Unreachable) {
        start(&home).await?;
    }
    client.set_patience(rota_client::DEFAULT_PATIENCE);
    Ok(client)
}

async fn start(home: &Home) -> anyhow::Result<()> {
    let has_supervisor = || files::supervisor_pid(home).is_some();
    if !has_supervisor() {
        output::note(
            "starting a cluster on this machine; it stops after ten idle minutes, or with `rota down`",
        );
    }
    home.create("")?;
    let mut up = Up::default();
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
    }
    Ok(())
}
