//! Calls about the cluster as a whole, its nodes and its settings.

use rota_lifecycle::node::{self, Reporter};
use rota_model::provider::ProviderView;
use rota_model::view::{JobKind, NodeView, PoolView};
use rota_model::{Amount, text};
use rota_protocol::calls::{
    ChangeNode, GetLoad, GetStatus, ListMembers, ListNodes, ListPools, ListProviders, Load,
    ManagerStatus, MemberState, MemberView, Ping, ReloadConfig, ReportFault, SetSafeMode,
    ShowConfig, Shutdown, Status,
};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, PAGE_ROWS, Pages, failure};

use super::rights::admins_only;
use crate::manager::{CallKind, Serve, Services};
use crate::messages::{ToControl, ToDirectory, ToFleet, ToForecast};
use crate::request::request;

impl Serve for Ping {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, _: &Services, _: &Caller) -> Result<(), Failure> {
        Ok(())
    }
}

impl Serve for GetStatus {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Status, Failure> {
        let mode = services.settings.mode();
        let manager = ManagerStatus {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            epoch: services.settings.epoch,
            safe_mode: mode.safe || mode.recovering,
            recovering: mode.recovering,
            addresses: services.settings.addresses(),
            web_url: services.web_url.clone(),
        };
        let jobs = request(&services.directory, ToDirectory::JobCounts);
        let own_nodes = request(&services.directory, ToDirectory::NodeTotals).await?;
        let mut nodes = own_nodes.counts;
        let mut capacity = own_nodes.capacity();
        for member in services.backend.members().unwrap_or_default() {
            if member.state == MemberState::Up {
                nodes.up += member.nodes;
                nodes.ready += member.nodes;
                capacity += member.capacity.amount();
            }
        }
        Ok(Status { manager, capacity: capacity.into(), nodes, jobs: jobs.await? })
    }
}

impl Serve for GetLoad {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Load, Failure> {
        let pools = request(&services.forecast, ToForecast::Pools).await??;
        // A pool's use includes that of the pools below it.
        let top_pools = pools.iter().filter(|pool| !pool.name.contains('.'));
        let used: Amount = top_pools.map(|pool| pool.used.amount()).sum();
        let nodes = request(&services.directory, ToDirectory::NodeTotals).await?;
        Ok(Load {
            nodes: nodes.counts.up,
            capacity: nodes.capacity().into(),
            used: used.into(),
            pending_tasks: request(&services.directory, ToDirectory::PendingTasks).await?,
            on_demand: services.settings.config().most_on_demand().into(),
        })
    }
}

impl Serve for ListMembers {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<MemberView>, Failure> {
        let no_router =
            || failure!(Refused, "this is a manager and not a router; see `rota nodes`");
        services.backend.members().ok_or_else(no_router)
    }
}

impl Serve for ListNodes {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(mut self, services: &Services, _: &Caller) -> Result<Vec<NodeView>, Failure> {
        self.limit = self.limit.min(PAGE_ROWS);
        let mut nodes = services.backend.list_nodes(self).await?;
        Pages::cut(&mut nodes);
        Ok(nodes)
    }
}

impl Serve for ChangeNode {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        admins_only(caller)?;
        let change = |reply| ToFleet::Forward(self.node, node::Input::Change(self.change, reply));
        request(&services.fleet, change).await?
    }
}

impl Serve for ReportFault {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        let ReportFault { session, node, cause } = self;
        let job = services.own_job(caller, session).await?;
        if job.kind != JobKind::Session || job.state.is_finished() {
            return Err(failure!(Refused, "job {session} is not the session of a live framework"));
        }
        let reporter = match caller.is_admin() {
            true => Reporter::AdminSession(session),
            false => Reporter::User(caller.user.clone()),
        };
        let cause = text::cut_message(cause);
        let report =
            |reply| ToFleet::Forward(node, node::Input::ReportFault(reporter, cause, reply));
        request(&services.fleet, report).await?
    }
}

impl Serve for ListPools {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<PoolView>, Failure> {
        request(&services.forecast, ToForecast::Pools).await?
    }
}

impl Serve for ListProviders {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<ProviderView>, Failure> {
        services.backend.list_providers().await
    }
}

impl Serve for SetSafeMode {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        admins_only(caller)?;
        request(&services.control, |reply| ToControl::SetSafeMode(self.on, reply)).await?
    }
}

impl Serve for ShowConfig {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, _: &Caller) -> Result<String, Failure> {
        toml::to_string(&*services.settings.config())
            .map_err(|error| failure!(Unavailable, "cannot print it: {error}"))
    }
}

impl Serve for ReloadConfig {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        admins_only(caller)?;
        request(&services.control, ToControl::ReloadConfig).await?
    }
}

impl Serve for Shutdown {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        admins_only(caller)?;
        request(&services.control, |reply| ToControl::Shutdown { kill: self.kill, reply }).await?
    }
}
