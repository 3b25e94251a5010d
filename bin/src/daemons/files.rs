//! The files that the daemons keep in a home, and what their locks say about who runs.

use std::path::PathBuf;

use rota_agent::lock::Lock;
use rota_client::home::Home;

use super::agent_folder::AgentFolder;

/// The configuration that a manager reads when it is given no `--config`.
pub(super) fn default_config(home: &Home) -> PathBuf {
    home.0.join("rota.toml")
}

pub(super) fn sqlite_store(home: &Home) -> PathBuf {
    home.0.join("rota.db")
}

/// What the daemons of `rota up --detach` log.
pub(super) fn log(home: &Home) -> PathBuf {
    home.0.join("rota.log")
}

/// What the agents in Slurm's jobs print, until those have ended.
pub(super) fn provider_output(home: &Home) -> PathBuf {
    home.0.join("providers")
}

/// The id with which this home's manager stands for election.
pub(super) fn manager_id(home: &Home) -> PathBuf {
    home.0.join("manager.id")
}

/// Holds the pid of the last supervisor that a command started because it needed a cluster.
pub(super) fn automatic_mark(home: &Home) -> PathBuf {
    home.0.join("automatic.pid")
}

pub(super) fn supervisor_lock(home: &Home) -> PathBuf {
    home.0.join("supervisor.lock")
}

pub(super) fn manager_lock(home: &Home) -> PathBuf {
    home.0.join("manager.lock")
}

/// Held by a manager for as long as it does not stand by.
pub(super) fn leader_lock(home: &Home) -> PathBuf {
    home.0.join("leader.lock")
}

/// Whether this home's cluster is kept in etcd. Only such a home has a manager's id.
pub(super) fn uses_etcd(home: &Home) -> bool {
    manager_id(home).exists()
}

/// Whether `rota up` runs in this home, on any machine.
pub(super) fn is_supervised(home: &Home) -> bool {
    Lock::is_held(&supervisor_lock(home))
}

pub(super) fn supervisor_pid(home: &Home) -> Option<u32> {
    Lock::holder(&supervisor_lock(home))
}

pub(super) fn manager_pid(home: &Home) -> Option<u32> {
    Lock::holder(&manager_lock(home))
}

pub(crate) fn agent_pid(home: &Home) -> Option<u32> {
    Lock::holder(&AgentFolder::find(home)?.agent_lock())
}

/// This home's manager, if it stands by for a leader elsewhere.
pub(crate) fn standby_pid(home: &Home) -> Option<u32> {
    let stands_by = uses_etcd(home) && !Lock::is_held(&leader_lock(home));
    if stands_by { manager_pid(home) } else { None }
}
