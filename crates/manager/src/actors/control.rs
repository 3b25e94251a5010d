//! ControlActor: the only one that changes the mode and the configuration, or stops the manager.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use futures_util::future::try_join_all;
use rota_lifecycle::provision;
use rota_model::JobId;
use rota_model::config::Config;
use rota_protocol::calls::Action;
use rota_protocol::{Failure, failure};
use tokio::sync::watch;

use crate::backend::Backend;
use crate::config_file::{ConfigFile, in_file};
use crate::messages::{ToControl, ToDirectory, ToFleet, ToJobs, ToProviders, ToScheduler};
use crate::request::{Outcome, request};
use crate::settings::{InForce, Settings};
use crate::store::{Storage, keys, put};

/// How long past the grace period a shutdown waits for jobs to end. A node may be away.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);
/// How long it waits for the providers to give their nodes back.
const PROVIDER_PATIENCE: Duration = Duration::from_secs(20);

/// The addresses that the ControlActor uses.
#[derive(Clone)]
pub(crate) struct ControlPeers {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) scheduler: Recipient<ToScheduler>,
    pub(crate) fleet: Recipient<ToFleet>,
    pub(crate) jobs: Recipient<ToJobs>,
    pub(crate) directory: Recipient<ToDirectory>,
    pub(crate) providers: Recipient<ToProviders>,
    pub(crate) backend: Arc<dyn Backend>,
}

/// Owns the settings in force. It makes one change at a time, and its mailbox waits for each.
pub(crate) struct ControlActor {
    in_force: watch::Sender<InForce>,
    /// What `rota config reload` reads.
    config_file: Option<PathBuf>,
    peers: ControlPeers,
}

impl Actor for ControlActor {
    type Context = Context<Self>;
}

impl Handler<ToControl> for ControlActor {
    type Result = ();

    fn handle(&mut self, message: ToControl, ctx: &mut Context<Self>) {
        match message {
            ToControl::SetSafeMode(is_on, reply) => self.store_safe_mode(is_on, reply, ctx),
            ToControl::ReloadConfig(reply) => self.reload_config(reply, ctx),
            ToControl::SetAddresses(addresses) => {
                if self.in_force.borrow().addresses != addresses {
                    self.in_force.send_modify(|in_force| in_force.addresses = addresses);
                    self.peers.fleet.do_send(ToFleet::Reconfigured);
                }
            }
            ToControl::Recovered => {
                self.in_force.send_modify(|in_force| in_force.mode.recovering = false);
            }
            ToControl::Shutdown { kill, reply } => self.shut_down(kill, reply, ctx),
        }
    }
}

impl ControlActor {
    pub(crate) fn new(
        in_force: watch::Sender<InForce>,
        config_file: Option<PathBuf>,
        peers: ControlPeers,
    ) -> Self {
        Self { in_force, config_file, peers }
    }

    fn apply_safe_mode(&self, is_on: bool) {
        self.in_force.send_modify(|in_force| in_force.mode.safe = is_on);
        self.peers.scheduler.do_send(ToScheduler::Reconfigured);
    }

    fn store_safe_mode(&self, is_on: bool, reply: Outcome<()>, ctx: &mut Context<Self>) {
        let stored = self.peers.storage.commit(vec![put(keys::SAFE_MODE.to_vec(), &is_on)]);
        ctx.wait(stored.into_actor(self).map(move |stored, control, _| {
            if stored.is_ok() {
                control.apply_safe_mode(is_on);
            }
            reply.send(stored);
        }));
    }

    fn reload_config(&self, reply: Outcome<()>, ctx: &mut Context<Self>) {
        let Some(path) = self.config_file.clone() else {
            let refusal =
                failure!(Refused, "the manager has no file to reload; start it with --config FILE");
            return reply.send(Err(refusal));
        };
        let peers = self.peers.clone();
        let read = async move { read_config(&path, &peers).await };
        ctx.wait(read.into_actor(self).map(|read, control, _| {
            reply.send(read.map(|config| control.apply_config(config)));
        }));
    }

    fn apply_config(&self, config: Config) {
        self.in_force.send_modify(|in_force| in_force.config = Arc::new(config));
        self.peers.scheduler.do_send(ToScheduler::Reconfigured);
        self.peers.fleet.do_send(ToFleet::Reconfigured);
        self.peers.providers.do_send(ToProviders::Provisioner(provision::Input::Reconfigured));
        self.peers.backend.reconfigured();
    }

    fn shut_down(&self, kill: bool, reply: Outcome<()>, ctx: &mut Context<Self>) {
        // Nothing more starts meanwhile. This is not stored, so it does not outlast the process.
        let was_safe = self.in_force.borrow().mode.safe;
        self.in_force.send_modify(|in_force| in_force.mode.safe = true);

        let grace = self.in_force.borrow().config.longest_grace();
        let peers = self.peers.clone();
        let emptied = async move {
            stop_jobs(&peers, kill, grace.saturating_add(SHUTDOWN_PATIENCE)).await?;
            let close = |reply| ToProviders::Provisioner(provision::Input::Close(reply));
            if tokio::time::timeout(PROVIDER_PATIENCE, request(&peers.providers, close))
                .await
                .is_err()
            {
                tracing::warn!("stopping, although some providers' nodes have not been given back");
            }
            let saved = request(&peers.scheduler, ToScheduler::SaveLearned);
            if tokio::time::timeout(SHUTDOWN_PATIENCE, saved).await.is_err() {
                tracing::warn!("stopping, although the latest run times have not been stored");
            }
            Ok(())
        };
        ctx.wait(emptied.into_actor(self).map(move |emptied, control, _| {
            match emptied {
                Ok(()) => control.in_force.send_modify(|in_force| in_force.is_stopped = true),
                Err(_) => control.apply_safe_mode(was_safe),
            }
            reply.send(emptied);
        }));
    }
}

/// Reads and checks the file. With standbys, it is stored before it is in force.
async fn read_config(path: &Path, peers: &ControlPeers) -> Result<Config, Failure> {
    let ControlPeers { settings, storage, backend, .. } = peers;
    let file = ConfigFile::read(path).await?;
    if file.config.shared_socket != settings.config().shared_socket {
        return Err(in_file(path, "shared_socket can change only when the manager starts"));
    }
    backend.check_config(&file.config).map_err(|cause| in_file(path, cause))?;
    if settings.has_standbys {
        storage.commit(vec![file.to_store(storage, settings.clock.wall()).await?]).await?;
    }
    Ok(file.config)
}

/// Cancels the jobs that hold grants, and waits a while for their ends. Without `kill`, it refuses.
async fn stop_jobs(peers: &ControlPeers, kill: bool, patience: Duration) -> Result<(), Failure> {
    let running = request(&peers.scheduler, ToScheduler::JobsWithGrants).await?;
    if !kill && let Some(first) = running.first() {
        let count = running.len();
        return Err(failure!(
            Refused,
            "{count} job(s) are running, such as job {first}; wait for them, or use --kill"
        ));
    }
    let cancel = |&job: &JobId| {
        request(&peers.jobs, move |reply| ToJobs::control(job, Action::Cancel, reply))
    };
    let await_end =
        |&job: &JobId| request(&peers.directory, move |reply| ToDirectory::AwaitEnd(job, reply));
    for cancelled in try_join_all(running.iter().map(cancel)).await? {
        cancelled?;
    }
    let ends = try_join_all(running.iter().map(await_end));
    if tokio::time::timeout(patience, ends).await.is_err() {
        tracing::warn!("stopping, although some cancelled jobs have not ended");
    }
    Ok(())
}
