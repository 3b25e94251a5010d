//! Calls between a router and its members, and about them.

use rota_lifecycle::job::{Message, Request};
use rota_lifecycle::registry;
use rota_model::{Amount, limits};
use rota_protocol::calls::{
    GetLoad, GetRoom, GiveBack, ListMembers, Load, MemberView, ReleaseParts, Room,
};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use crate::manager::{CallKind, Serve, Services};
use crate::messages::{ToDirectory, ToForecast, ToJobs, ToScheduler};
use crate::request::request;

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

impl Serve for GetRoom {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<Room>, Failure> {
        if self.classes.len() > limits::CLASSES_MEASURED {
            return Err(failure!(
                Invalid,
                "ask about at most {} classes",
                limits::CLASSES_MEASURED
            ));
        }
        let mut rooms = Vec::new();
        // One at a time, so that passes come between.
        for class in self.classes {
            let measure = |reply| ToScheduler::Room(Box::new(class), reply);
            rooms.push(request(&services.submitter.scheduler, measure).await?);
        }
        Ok(rooms)
    }
}

impl Serve for GiveBack {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        let GiveBack { job, units } = self;
        services.own_job(caller, job).await?;
        let deliver =
            |reply| ToJobs::deliver(job, Message::Request(Request::GiveBack(units, reply)));
        request(&services.jobs, deliver).await?
    }
}

impl Serve for ReleaseParts {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, _: &Caller) -> Result<(), Failure> {
        services.jobs.do_send(ToJobs::Registry(registry::Input::Released(self.jobs)));
        Ok(())
    }
}
