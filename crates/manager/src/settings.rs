//! What is in force. Any actor may read it, and only the ControlActor changes it.

use std::sync::Arc;
use std::time::Duration;

use rota_lifecycle::node::heartbeat_period;
use rota_lifecycle::{Mode, World};
use rota_model::config::Config;
use rota_model::{Epoch, Name};
use rota_protocol::handshake::{Basis, Caller, Role};
use rota_protocol::{Document, agent};
use tokio::sync::watch;
use uuid::Uuid;

use crate::clock::Clock;

/// With standbys, agents beat this often, so that they give up a silent leader at about the time
/// that its lease ends.
const HEARTBEAT_WITH_STANDBYS: Duration = Duration::from_millis(700);

/// A reader of the manager's clock, configuration and mode.
#[derive(Clone)]
pub struct Settings {
    pub clock: Clock,
    pub(crate) cluster_id: Uuid,
    pub(crate) epoch: Epoch,
    /// The account that the manager runs as, which is an admin.
    pub(crate) owner: Name,
    pub(crate) has_standbys: bool,
    /// Whether each actor checks its machine's invariants after every step.
    pub(crate) checks_invariants: bool,
    pub(crate) in_force: watch::Receiver<InForce>,
}

/// The settings that can change while the manager runs.
pub(crate) struct InForce {
    pub(crate) config: Arc<Config>,
    pub(crate) mode: Mode,
    /// Where tickets say that the manager is.
    pub(crate) addresses: Vec<String>,
    /// An admin has shut the manager down, and the process should end.
    pub(crate) is_stopped: bool,
}

impl Settings {
    pub fn config(&self) -> Arc<Config> {
        self.in_force.borrow().config.clone()
    }

    pub(crate) fn mode(&self) -> Mode {
        self.in_force.borrow().mode
    }

    pub(crate) fn addresses(&self) -> Vec<String> {
        self.in_force.borrow().addresses.clone()
    }

    /// The account that the manager runs as.
    pub fn owner(&self) -> Caller {
        self.caller(self.owner.clone())
    }

    /// An account of this machine, or a user who has no role from a credential.
    pub fn caller(&self, user: Name) -> Caller {
        let is_admin = user == self.owner || self.in_force.borrow().config.admins.contains(&user);
        let role = if is_admin { Role::Admin } else { Role::User };
        Caller { user, role, basis: Basis::Account }
    }

    /// Runs one step of a state machine in the world as it is now.
    pub(crate) fn with_world<T>(&self, step: impl FnOnce(&World) -> T) -> T {
        let in_force = self.in_force.borrow();
        step(&World {
            now: self.clock.now(),
            wall: self.clock.wall(),
            epoch: self.epoch,
            mode: in_force.mode,
            config: &in_force.config,
        })
    }

    /// What every agent is told.
    pub(crate) fn for_agents(&self) -> Document<agent::Settings> {
        let config = self.config();
        let mut settings = agent::Settings {
            cluster: self.cluster_id,
            epoch: self.epoch,
            heartbeat: heartbeat_period(&config),
            managers: Vec::new(),
            kill_grace: config.kill_grace.0,
            keep_logs_mib: config.keep_logs.0,
            keep_logs_for: config.keep_jobs.0,
            hears_waits: true,
            serves_tasks: true,
            pin_cpus: config.pin_cpus,
            processes_per_cpu: config.processes_per_cpu,
            hears_leaving: true,
            hears_scripts: true,
        };
        if self.has_standbys {
            settings.heartbeat = settings.heartbeat.min(HEARTBEAT_WITH_STANDBYS);
            settings.managers = self.addresses();
        }
        Document::new(&settings)
    }
}
