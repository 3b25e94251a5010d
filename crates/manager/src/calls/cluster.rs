//! Calls about the cluster as a whole, its nodes and its settings.

use rota_model::provider::ProviderView;
use rota_model::text;
use rota_model::view::{JobKind, NodeView, PoolView};
use rota_protocol::calls::{
    ChangeNode, GetStatus, ListNodes, ListPools, ListProviders, ManagerStatus, MemberState, Ping,
    ReloadConfig, ReportFault, SetSafeMode, ShowConfig, Shutdown, Status,
};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, PAGE_ROWS, Pages, failure};

use super::rights::admins_only;
use crate::manager::{CallKind, Serve, Services};
use crate::messages::{ToControl, ToDirectory, ToForecast};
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
            usage_since: services.usage_since,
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
        let draining_capacity = own_nodes.draining.into();
        Ok(Status {
            manager,
            capacity: capacity.into(),
            draining_capacity,
            nodes,
            jobs: jobs.await?,
        })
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
        services.backend.change_node(caller, self).await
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
        let cause = text::cut_message(cause);
        services.backend.report_fault(caller, ReportFault { session, node, cause }).await
    }
}

impl Serve for ListPools {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<PoolView>, Failure> {
        let own = request(&services.forecast, ToForecast::Pools).await??;
        Ok(services.backend.complete_pools(own).await)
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
