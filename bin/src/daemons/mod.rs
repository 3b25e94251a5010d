//! The long-lived processes, and starting and stopping them.

mod agent;
mod down;
mod etcd;
mod failover;
mod listeners;
mod manager;
mod service;
mod store;
mod supervisor;

use std::path::PathBuf;
use std::time::Duration;

use rota_agent::lock::Lock;
use rota_client::home::Home;

pub(crate) use agent::Agent;
pub(crate) use down::Down;
pub(crate) use manager::Manager;
pub(crate) use service::InstallService;
pub(crate) use store::{Backup, Store};
pub(crate) use supervisor::{Up, client_or_start};

const AGENT_FOLDER: &str = "agent";
const POLL_PERIOD: Duration = Duration::from_millis(5);

/// Holds the manager's id, in a home whose cluster is in etcd.
fn etcd_mark(home: &Home) -> PathBuf {
    home.0.join("manager.id")
}

fn store_path(home: &Home) -> PathBuf {
    home.0.join("rota.db")
}

fn supervisor_lock(home: &Home) -> PathBuf {
    home.0.join("supervisor.lock")
}

fn manager_lock(home: &Home) -> PathBuf {
    home.0.join("manager.lock")
}

/// Held by a manager for as long as it does not stand by.
fn leader_lock(home: &Home) -> PathBuf {
    home.0.join("leader.lock")
}

/// Holds the credential of an agent that joined with a ticket.
fn membership_path(home: &Home) -> PathBuf {
    home.0.join(AGENT_FOLDER).join("membership.json")
}

fn agent_lock(home: &Home) -> PathBuf {
    home.0.join(AGENT_FOLDER).join("agent.lock")
}

pub(crate) fn agent_pid(home: &Home) -> Option<u32> {
    Lock::holder(&agent_lock(home))
}

pub(crate) fn standby_pid(home: &Home) -> Option<u32> {
    let is_waiting = etcd_mark(home).exists() && Lock::holder(&leader_lock(home)).is_none();
    Lock::holder(&manager_lock(home)).filter(|_| is_waiting)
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
