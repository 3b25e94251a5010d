//! The long-lived processes, and starting and stopping them.

mod agent;
mod etcd;
mod failover;
mod listeners;
mod manager;
mod service;
mod store;
mod supervisor;

use std::path::PathBuf;

use rota_agent::lock::Lock;
use rota_client::home::Home;

pub(crate) use agent::Agent;
pub(crate) use manager::Manager;
pub(crate) use service::InstallService;
pub(crate) use store::{Backup, Store};
pub(crate) use supervisor::{Down, Up, client_or_start};

const AGENT_FOLDER: &str = "agent";

/// Holds the manager's id, in a home whose cluster is in etcd.
fn etcd_mark(home: &Home) -> PathBuf {
    home.0.join("manager.id")
}

fn store_path(home: &Home) -> PathBuf {
    home.0.join("rota.db")
}

fn agent_lock(home: &Home) -> PathBuf {
    home.0.join(AGENT_FOLDER).join("agent.lock")
}

pub(crate) fn agent_pid(home: &Home) -> Option<u32> {
    Lock::holder(&agent_lock(home))
}

pub(crate) fn own_account() -> rota_model::Name {
    rota_agent::machine::account_name(nix::unistd::geteuid().as_raw())
}

/// To stderr, at the level in `ROTA_LOG`.
pub(crate) fn start_logging() {
    let level = std::env::var("ROTA_LOG").ok().and_then(|level| level.parse().ok());
    let logger = tracing_subscriber::fmt().with_max_level(level.unwrap_or(tracing::Level::INFO));
    // A full disk must not turn a log line into a panic.
    logger.with_writer(std::io::stderr).log_internal_errors(false).init();
}
