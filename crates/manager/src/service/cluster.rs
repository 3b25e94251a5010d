use std::sync::Arc;

use futures_util::future::try_join_all;
use rota_model::Amount;
use rota_model::config::Config;
use rota_model::view::{NodeView, PoolView};
use rota_protocol::calls::{
    Action, ChangeNode, Control, GetLoad, GetStatus, ListMembers, ListNodes, ListPools, Load,
    ManagerStatus, MemberState, MemberView, Ping, ReloadConfig, SetSafeMode, ShowConfig, Shutdown,
    Status,
};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use super::{PAGE_ROWS, Serve, admins_only};
use crate::Cluster;
use crate::cluster::ask;
use crate::directory::ToDirectory;
use crate::federation::Federation;
use crate::fleet::ToFleet;
use crate::node::ToNode;
use crate::records::keys;
use crate::scheduler::ToScheduler;
use crate::storage::put;

impl Serve for Ping {
    async fn serve(self, _: &Cluster, _: &Caller) -> Result<(), Failure> {
        Ok(())
    }
}

impl Serve for GetStatus {
    async fn serve(self, cluster: &Cluster, _: &Caller) -> Result<Status, Failure> {
        let mode = cluster.mode();
        let manager = ManagerStatus {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            epoch: cluster.epoch,
            safe_mode: mode.safe || mode.recovering,
            recovering: mode.recovering,
            addresses: cluster.addresses(),
            web_url: cluster.web_url.clone(),
        };
        let (nodes, jobs) =
            (ask(&cluster.fleet, ToFleet::Count), ask(&cluster.directory, ToDirectory::Count));
        let (mut nodes, mut capacity) = (nodes.await?, capacity(cluster).await?);
        let members = cluster.federation().map(Federation::views).unwrap_or_default();
        for member in members.iter().filter(|member| member.state == MemberState::Up) {
            (nodes.up, nodes.ready) = (nodes.up + member.nodes, nodes.ready + member.nodes);
            capacity += member.capacity.amount();
        }
        Ok(Status { manager, capacity: capacity.into(), nodes, jobs: jobs.await? })
    }
}

async fn capacity(cluster: &Cluster) -> Result<Amount, Failure> {
    let sizes = ask(&cluster.fleet, ToFleet::Sizes).await?;
    Ok(sizes.into_iter().map(|(size, count)| size.times(count)).sum())
}

impl Serve for GetLoad {
    async fn serve(self, cluster: &Cluster, _: &Caller) -> Result<Load, Failure> {
        let pools = ask(&cluster.scheduler, ToScheduler::Pools).await?;
        let used =
            pools.iter().filter(|pool| !pool.name.contains('.')).map(|pool| pool.used.amount());
        Ok(Load {
            nodes: ask(&cluster.fleet, ToFleet::Count).await?.up,
            capacity: capacity(cluster).await?.into(),
            used: used.sum::<Amount>().into(),
            pending_tasks: ask(&cluster.directory, ToDirectory::PendingTasks).await?,
        })
    }
}

impl Serve for ListMembers {
    async fn serve(self, cluster: &Cluster, _: &Caller) -> Result<Vec<MemberView>, Failure> {
        let views = cluster.federation().map(Federation::views);
        views.ok_or_else(|| {
            failure!(Refused, "this is a manager and not a router; see `rota nodes`")
        })
    }
}

impl Serve for ListNodes {
    async fn serve(self, cluster: &Cluster, _: &Caller) -> Result<Vec<NodeView>, Failure> {
        let query = Self { limit: self.limit.min(PAGE_ROWS), ..self };
        if let Some(federation) = cluster.federation() {
            return federation.nodes(query).await;
        }
        let views = ask(&cluster.fleet, |reply| ToFleet::List(query, reply)).await?;
        ask(&cluster.scheduler, |reply| ToScheduler::Measure(views, reply)).await
    }
}

impl Serve for ChangeNode {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<(), Failure> {
        admins_only(caller)?;
        ask(&cluster.fleet, |reply| ToFleet::Forward(self.node, ToNode::Change(self.change, reply)))
            .await?
    }
}

impl Serve for ListPools {
    async fn serve(self, cluster: &Cluster, _: &Caller) -> Result<Vec<PoolView>, Failure> {
        ask(&cluster.scheduler, ToScheduler::Pools).await
    }
}

impl Serve for SetSafeMode {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<(), Failure> {
        admins_only(caller)?;
        cluster.storage.commit(vec![put(keys::SAFE_MODE.to_vec(), &self.on)]).await?;
        cluster.mode.send_modify(|mode| mode.safe = self.on);
        cluster.scheduler.do_send(ToScheduler::Refresh);
        Ok(())
    }
}

impl Serve for ShowConfig {
    async fn serve(self, cluster: &Cluster, _: &Caller) -> Result<String, Failure> {
        toml::to_string(&*cluster.config())
            .map_err(|error| failure!(Unavailable, "cannot print it: {error}"))
    }
}

impl Serve for ReloadConfig {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<(), Failure> {
        admins_only(caller)?;
        let path = (cluster.config_file.as_ref()).ok_or_else(|| {
            failure!(Refused, "the manager has no file to reload; start it with --config FILE")
        })?;
        let in_file =
            |cause: &dyn std::fmt::Display| failure!(Invalid, "{}: {cause}", path.display());
        let bytes = tokio::fs::read(path).await.map_err(|error| in_file(&error))?;
        let config = Config::from_bytes(&bytes).map_err(|error| in_file(&error))?;
        if config.shared_socket != cluster.config().shared_socket {
            return Err(in_file(&"shared_socket can change only when the manager starts"));
        }
        if config.members != cluster.config().members {
            return Err(in_file(&"[members] can change only when the router starts"));
        }
        cluster.config.send_replace(Arc::new(config));
        cluster.scheduler.do_send(ToScheduler::Refresh);
        cluster.fleet.do_send(ToFleet::Reconfigured);
        cluster.planner().do_send(crate::planner::ToPlanner::Reconfigured);
        Ok(())
    }
}

impl Serve for Shutdown {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<(), Failure> {
        admins_only(caller)?;
        // Nothing more starts meanwhile. This is not stored, so it does not outlast the process.
        let was_safe =
            cluster.mode.send_replace(crate::cluster::Mode { safe: true, ..cluster.mode() }).safe;
        let running = ask(&cluster.scheduler, ToScheduler::Holders).await?;
        if let Some(first) = running.iter().min().filter(|_| !self.kill) {
            cluster.mode.send_modify(|mode| mode.safe = was_safe);
            cluster.scheduler.do_send(ToScheduler::Refresh);
            let count = running.len();
            return Err(failure!(
                Refused,
                "{count} job(s) are running, such as job {first}; wait for them, or use --kill"
            ));
        }
        let cancel =
            |&job| Control { job, task: None, action: Action::Cancel }.serve(cluster, caller);
        try_join_all(running.iter().map(cancel)).await?;
        // A node that is away cannot hold the manager up for ever.
        let ends = running
            .iter()
            .map(|&job| ask(&cluster.directory, |reply| ToDirectory::AwaitEnd(job, reply)));
        let patience =
            cluster.config().kill_grace.0.saturating_add(std::time::Duration::from_secs(5));
        _ = tokio::time::timeout(patience, try_join_all(ends)).await;
        cluster.mode.send_modify(|mode| mode.stopping = true);
        Ok(())
    }
}
