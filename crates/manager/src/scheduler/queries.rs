//! What the rest of the manager asks the scheduler, and tells it, apart from sessions and nodes.

use actix::prelude::*;
use rota_model::job::JobSpec;
use rota_model::view::{Explanation, JobKind, JobView, NodeView, PoolView, Reason};
use rota_model::{Amount, JobId, Moment, Timeline};
use rota_plan::Guarantee;
use rota_protocol::handshake::Caller;
use rota_protocol::{Code, Failure};

use super::SchedulerActor;
use crate::cluster::{Outcome, Reply, messages};

pub(crate) enum ToScheduler {
    /// The configuration or the mode has changed.
    Refresh,
    Admit(Caller, JobKind, Box<JobSpec>, Outcome<JobSpec>),
    /// Fills in why each waits and until when, and a framework's counts.
    Annotate(Vec<JobView>, Reply<Vec<JobView>>),
    Explain(JobId, Reply<Option<Explanation>>),
    /// Fills in what each offers and uses.
    Measure(Vec<NodeView>, Reply<Vec<NodeView>>),
    Pools(Reply<Vec<PoolView>>),
    /// The jobs that hold a grant.
    Holders(Reply<Vec<JobId>>),
    Commitments(Reply<Commitments>),
    Guarantees(Vec<Guarantee>),
    /// The sum of the plans, on the wall clock.
    Promised(Timeline),
}

/// What the plan must work around.
pub(crate) struct Commitments {
    /// Grants that cannot be preempted, on the wall clock.
    pub(crate) pinned: Timeline,
    /// All that is granted outside any reservation.
    pub(crate) borrowed: Amount,
}

messages!(ToScheduler);

impl Handler<ToScheduler> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, message: ToScheduler, ctx: &mut Context<Self>) {
        match message {
            ToScheduler::Refresh => {
                self.core.reconfigure(&self.cluster.config());
                self.pass_soon(ctx);
            }
            ToScheduler::Admit(caller, kind, job, reply) => {
                reply.send(self.admit(&caller, kind, *job))
            }
            ToScheduler::Annotate(jobs, reply) => reply.send(self.annotate(jobs)),
            ToScheduler::Explain(job, reply) => reply.send(self.explain(job)),
            ToScheduler::Measure(mut views, reply) => {
                for view in &mut views {
                    let usage = self.nodes.get(&view.name).map(|&node| self.core.node_usage(node));
                    (view.total, view.used) = usage.unwrap_or_default();
                }
                reply.send(views);
            }
            ToScheduler::Commitments(reply) => {
                let offset = self.cluster.clock.to_wall(Moment(0)).0;
                let pinned = self.core.pinned().runs().map(|run| run.shifted(offset)).collect();
                reply.send(Commitments { pinned, borrowed: self.core.borrowed() });
            }
            ToScheduler::Guarantees(guarantees) => {
                guarantees
                    .into_iter()
                    .for_each(|it| self.core.set_guarantee(it.id, it.amount, it.ahead));
                self.pass_soon(ctx);
            }
            ToScheduler::Promised(promised) => {
                let offset = self.cluster.clock.to_wall(Moment(0)).0;
                self.core.set_promised(promised.runs().map(|run| run.shifted(-offset)).collect());
                self.pass_soon(ctx);
            }
            ToScheduler::Holders(reply) => {
                let holders =
                    self.sessions.iter().filter(|&(_, &it)| self.core.session_counts(it).1 > 0);
                reply.send(holders.map(|(&job, _)| job).collect());
            }
            ToScheduler::Pools(reply) => reply.send(self.core.pools(self.cluster.clock.now())),
        }
    }
}

impl SchedulerActor {
    fn admit(&self, caller: &Caller, kind: JobKind, mut job: JobSpec) -> Result<JobSpec, Failure> {
        let (user, is_admin) = (&caller.user, caller.is_admin());
        let admitted = match kind {
            JobKind::Batch => self.core.admit(user, is_admin, &mut job),
            _ => self
                .core
                .admit_session(user, is_admin, job.pool.as_ref())
                .map(|it| job.pool = Some(it)),
        };
        admitted.map(|()| job).map_err(|invalid| Failure::new(Code::Refused, invalid.0))
    }

    fn annotate(&mut self, mut jobs: Vec<JobView>) -> Vec<JobView> {
        let now = self.cluster.clock.now();
        let mut estimates = None;
        for job in &mut jobs {
            let Some(&session) = self.sessions.get(&job.id) else { continue };
            if job.kind == JobKind::Session {
                (job.tasks.pending, job.tasks.running) = self.core.session_counts(session);
            }
            if job.reason.is_some() || job.tasks.running > 0 {
                continue;
            }
            job.reason = self.core.reason(now, session).map(|reason| self.unless_safe(reason));
            if matches!(job.reason, Some(Reason::Resources | Reason::Priority)) {
                let start = estimates.get_or_insert_with(|| self.core.estimates(now)).get(&session);
                job.estimated_start =
                    start.copied().flatten().map(|it| self.cluster.clock.to_wall(it));
            }
        }
        jobs
    }

    fn explain(&mut self, job: JobId) -> Option<Explanation> {
        let (now, &session) = (self.cluster.clock.now(), self.sessions.get(&job)?);
        let mut explanation = self.core.explain(now, session)?;
        if self.cluster.mode().safe {
            let message = "the manager is in safe mode, and grants nothing".to_owned();
            let advice = Some("an admin can run `rota safe-mode off`".to_owned());
            return Some(Explanation {
                reason: Some(Reason::SafeMode),
                message,
                advice,
                estimated_start: None,
            });
        }
        if matches!(explanation.reason, Some(Reason::Resources | Reason::Priority)) {
            let start = self.core.estimates(now).remove(&session).flatten();
            explanation.estimated_start = start.map(|start| self.cluster.clock.to_wall(start));
        }
        Some(explanation)
    }

    fn unless_safe(&self, reason: Reason) -> Reason {
        if self.cluster.mode().safe { Reason::SafeMode } else { reason }
    }
}
