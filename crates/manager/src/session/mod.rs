//! SessionActor: one a job. The manager drives a [`batch`] job itself, by launching a task on each
//! grant; a [`framework`] is driven by a remote client; a router's job is [`routed`] to its members.

mod attempt;
mod backlog;
mod batch;
mod framework;
mod launch;
mod progress;
mod routed;

use std::sync::Arc;

use actix::prelude::*;
use rota_model::ask::{AskId, RevokeReason, Shape};
use rota_model::view::{JobKind, JobView, TaskView};
use rota_model::{JobId, Name, ProcessId, TaskIndex};
use rota_protocol::agent::{Exit, Held, Runs};
use rota_protocol::calls::Action;
use rota_protocol::{Failure, failure};
use rota_scheduler::{GpuSet, Request, SessionSpec};

use crate::Cluster;
use crate::cluster::{Outcome, Reply, messages};
use crate::directory::ToDirectory;
use crate::fleet::{Losses, ToFleet};
use crate::jobs::ToJobs;
use crate::node::{RUNS_LABEL, ToNode, runs_label};
use crate::records::{JobRecord, Progress};
use crate::scheduler::{FromSession, Placement, SessionChange};

pub(crate) use backlog::Backlog;
pub(crate) use batch::StepRequest;
pub use framework::FrameworkLink;
/// A job that is `blocked` waits for its parents.
pub(crate) fn start(job: Job, backlog: Backlog, blocked: bool) -> Recipient<Notice> {
    match job.record.kind {
        JobKind::Session => framework::start(job),
        _ if job.cluster.federation().is_some() => routed::start(job, backlog, blocked),
        _ => batch::start(job, backlog, blocked),
    }
}

struct SessionActor<Driver> {
    job: Job,
    driver: Driver,
}

impl<Driver: Unpin + 'static> Actor for SessionActor<Driver> {
    type Context = Context<Self>;
}

/// All that a session can be told.
pub(crate) enum Notice {
    Granted(Vec<Placement>),
    Revoked(Vec<(AskId, RevokeReason)>),
    Rejected(Vec<AskId>, Failure),
    Retained(Vec<AskId>),
    Exited(ProcessId, Box<Exit>),
    /// A node runs this from before the restart. Replying takes it over.
    Found {
        node: Name,
        held: Box<Held>,
        reply: Reply<Recipient<Notice>>,
    },
    /// Every node has reported or is lost, so what has not been found is not running.
    Recovered(Arc<Losses>),
    ParentsDone,
    ParentFailed(JobId),
    Control(Option<TaskIndex>, Action, Outcome<()>),
    Step(TaskIndex, StepRequest),
    Framework(framework::FromLink),
    PartChanged(uuid::Uuid),
}

messages!(Notice);

/// What both kinds of session have, and how they reach the other actors.
pub(crate) struct Job {
    cluster: Arc<Cluster>,
    id: JobId,
    pub(crate) record: JobRecord,
    progress: Progress,
}

impl Job {
    pub(crate) fn new(
        cluster: Arc<Cluster>,
        id: JobId,
        record: JobRecord,
        progress: Progress,
    ) -> Self {
        Self { cluster, id, record, progress }
    }

    fn open(&self, listener: Recipient<Notice>) {
        let (spec, clock) = (&self.record.spec, &self.cluster.clock);
        let session = SessionSpec {
            job: self.id,
            user: self.record.user.clone(),
            pool: spec.pool.clone().unwrap_or_default(),
            priority: spec.priority,
            since: clock.to_moment(self.record.submitted_at).min(clock.now()),
            deadline: spec.deadline.map(|deadline| clock.to_moment(deadline)),
            max_running: spec.max_running,
            no_requeue: spec.no_requeue,
            reservation: spec.reservation,
        };
        self.tell_scheduler(SessionChange::Open(Box::new(session), listener));
    }

    /// Keeps the shape to the nodes whose agents take this user's work.
    fn restrict(&self, shape: &mut Shape) {
        let also = match (self.record.user == "root", self.record.by_admin) {
            (false, true) => return,
            (true, true) => Runs::Admins,
            (false, false) => Runs::NotRoot,
            (true, false) => Runs::Everyone,
        };
        let allowed = format!("{}|{}", runs_label(Runs::Everyone), runs_label(also));
        shape.require.insert(Name::new_static(RUNS_LABEL), allowed.into());
    }

    fn adopt(&self, request: Box<Request>, ask: AskId, node: Name, held: &Held) {
        let (gpus, since) =
            (GpuSet(held.tag.gpus), self.cluster.clock.now().before(held.running_for));
        self.tell_scheduler(SessionChange::Adopt { request, ask, node, gpus, since });
    }

    /// The position of the task that an action names, if the action can apply to it.
    fn position_for(
        &self,
        task: Option<TaskIndex>,
        action: Action,
    ) -> Result<Option<u32>, Failure> {
        let Some(index) = task else { return Ok(None) };
        match self.record.tasks.position_of(index) {
            None => Err(failure!(NotFound, "job {} has no task {index}", self.id)),
            Some(_)
                if matches!(action, Action::Hold | Action::Release)
                    && !self.record.is_one_turn() =>
            {
                Err(failure!(
                    Invalid,
                    "only a whole job can be held or released; leave out the task"
                ))
            }
            position => Ok(position),
        }
    }

    fn tell_scheduler(&self, change: SessionChange) {
        self.cluster.scheduler.do_send(FromSession(self.id, change));
    }

    fn tell_node(&self, node: &Name, message: ToNode) {
        self.cluster.fleet.do_send(ToFleet::Forward(node.clone(), message));
    }

    fn view(&self, running: u64) -> JobView {
        self.record.view(self.id, &self.progress, running)
    }

    /// What it shows must be stored.
    fn publish(&self, view: JobView, tasks: Vec<TaskView>) {
        if view.state.is_finished() {
            let at = view.finished_at.unwrap_or_default();
            self.cluster.jobs.do_send(ToJobs::Ended(self.id, view.state, at));
        }
        crate::notifier::report_job(&self.cluster, &self.record, &view);
        self.cluster.directory.do_send(ToDirectory::Publish(view.into(), tasks));
    }
}
