//! SchedulerActor: the pure scheduler's mailbox and alarm clock.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use prometheus_client::metrics::counter::Counter;
use rota_lifecycle::broker::{Broker, Notice};
use rota_model::ask::RevokeReason;
use rota_model::view::{Explanation, Reason, ResourcesView};
use rota_model::{JobId, Moment, Name, Timestamp};
use rota_protocol::calls::{Room, WorkClass};
use rota_store::Change;

use super::driver::Alarm;
use crate::messages::{Standing, ToJobs, ToScheduler};
use crate::metrics::Metrics;
use crate::read_model::Revision;
use crate::settings::Settings;
use crate::store::{LearnedRecord, Storage};

/// The most grants in one pass. Between passes, the other actors of the thread run.
const GRANTS_PER_PASS: usize = 2048;
/// Rounds of the event loop between passes that follow each other at once. There are several, so
/// that a call which goes through several actors waits for one pass, and not for one at each.
const ROUNDS_BETWEEN_PASSES: usize = 8;

/// What the scheduler has learned is stored this long after it changes, so that a stream of tasks
/// costs few writes. Each record that was written adds to the rest before the next time.
const SAVE_DELAY: Duration = Duration::from_secs(2);
const REST_PER_RECORD: Duration = Duration::from_millis(20);

/// Owns the [`Broker`], and with it the scheduler. It makes a pass whenever something has changed.
pub(crate) struct SchedulerActor {
    broker: Broker,
    settings: Settings,
    jobs: Recipient<ToJobs>,
    is_pass_due: bool,
    storage: Storage,
    /// A save of what was learned is due, or under way.
    is_saving: bool,
    alarm: Alarm,
    revision: Arc<Revision>,
    grants: Counter,
    preemptions: Counter,
}

impl Actor for SchedulerActor {
    type Context = Context<Self>;
}

impl Handler<ToScheduler> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, message: ToScheduler, ctx: &mut Context<Self>) {
        let now = self.settings.clock.now();
        match message {
            ToScheduler::Session(job, update) => {
                self.broker.update_session(now, job, update);
                self.changed(ctx);
            }
            ToScheduler::Node(name, update) => {
                self.broker.update_node(now, name, update);
                self.changed(ctx);
            }
            ToScheduler::Reconfigured => {
                self.broker.scheduler_mut().reconfigure(&self.settings.config());
                self.changed(ctx);
            }
            ToScheduler::Admit(owner, kind, mut spec, reply) => {
                let admitted = self.broker.admit(&owner, kind, &mut spec);
                reply.send(admitted.map(|()| *spec));
            }
            ToScheduler::JobsWithGrants(reply) => reply.send(self.broker.jobs_with_grants()),
            ToScheduler::ReadMeters(reply) => reply.send(self.broker.take_readings(now)),
            ToScheduler::SaveLearned(reply) => {
                let changes = self.take_learned();
                let stored = self.storage.commit(changes);
                ctx.spawn(stored.into_actor(self).map(|stored, _, _| {
                    if let Err(failure) = stored {
                        tracing::warn!(%failure, "the latest run times could not be stored");
                    }
                    reply.send(());
                }));
            }

            ToScheduler::Survey(wanted, reply) => {
                reply.send(self.broker.survey(now, self.settings.clock.to_wall(now), wanted));
                // The wall clock may have jumped, which moves every allotment's alarm.
                self.pass_after(1, ctx);
            }
            ToScheduler::Propose(proposal, reply) => {
                let wall = self.settings.clock.to_wall(now);
                reply.send(proposal.apply(self.broker.scheduler_mut(), now, wall));
                self.changed(ctx);
            }
            ToScheduler::Plan(update) => {
                update.apply(self.broker.scheduler_mut(), now, self.settings.clock.to_wall(now));
                self.changed(ctx);
            }

            ToScheduler::Room(class, reply) => reply.send(self.room_for(*class)),
            ToScheduler::Census(None, reply) => reply.send(self.broker.scheduler().census(now)),
            ToScheduler::Census(Some(job), reply) => {
                let session = self.broker.session_key(job).unwrap_or_default();
                reply.send(self.broker.scheduler().census_of(session));
            }

            ToScheduler::Standings(jobs, reply) => {
                reply.send(jobs.into_iter().map(|job| self.standing(now, job)).collect());
            }
            ToScheduler::Estimates(reply) => reply.send(self.estimates(now)),
            ToScheduler::Explain(job, reply) => reply.send(self.explain(now, job)),
            ToScheduler::NodeUsage(names, reply) => {
                reply.send(names.iter().map(|name| self.node_usage(name)).collect());
            }
            ToScheduler::Pools(reply) => reply.send(self.broker.scheduler_mut().pools(now)),
        }
    }
}

impl SchedulerActor {
    pub(crate) fn new(
        settings: Settings,
        storage: Storage,
        stored: Vec<LearnedRecord>,
        jobs: Recipient<ToJobs>,
        revision: Arc<Revision>,
        metrics: &Metrics,
    ) -> Self {
        let mut broker = Broker::new(&settings.config(), settings.epoch);
        for LearnedRecord { saved_at, learned } in stored {
            let ago = settings.clock.wall().since(saved_at);
            broker.scheduler_mut().restore_learned(settings.clock.now(), ago, learned);
        }
        Self {
            broker,
            storage,
            is_saving: false,
            settings,
            jobs,
            is_pass_due: false,
            alarm: Alarm::default(),
            revision,
            grants: metrics.grants.clone(),
            preemptions: metrics.preemptions.clone(),
        }
    }

    /// Ends a step that changed the scheduler, and asks for a pass. Whatever else arrives in this
    /// round of the event loop shares that pass.
    fn changed(&mut self, ctx: &mut Context<Self>) {
        self.finish_step();
        self.pass_after(1, ctx);
    }

    fn pass_after(&mut self, rounds: usize, ctx: &mut Context<Self>) {
        if self.is_pass_due {
            return;
        }
        self.is_pass_due = true;
        let others_have_run = async move {
            for _ in 0..rounds {
                tokio::task::yield_now().await;
            }
        };
        ctx.spawn(others_have_run.into_actor(self).map(|(), actor, ctx| actor.pass(ctx)));
    }

    fn pass(&mut self, ctx: &mut Context<Self>) {
        self.is_pass_due = false;
        let now = self.settings.clock.now();
        let is_safe = self.settings.mode().safe;
        let has_more = self.broker.pass(now, if is_safe { 0 } else { GRANTS_PER_PASS });
        self.finish_step();
        self.save_soon(ctx);
        if has_more {
            self.pass_after(ROUNDS_BETWEEN_PASSES, ctx);
        }
        let deadline = if is_safe { None } else { self.broker.next_deadline() };
        self.alarm.set(now, deadline, ctx, |actor, ctx| {
            actor.alarm.has_rung();
            actor.pass_after(1, ctx);
        });
    }

    /// Sees to it that anything which the scheduler has learned is stored.
    fn save_soon(&mut self, ctx: &mut Context<Self>) {
        if self.is_saving || !self.broker.scheduler().has_learned() {
            return;
        }
        self.is_saving = true;
        ctx.run_later(SAVE_DELAY, |actor, ctx| {
            let changes = actor.take_learned();
            let rest = REST_PER_RECORD * changes.len() as u32;
            let stored = actor.storage.persist(changes);
            let rested = async move {
                stored.await;
                tokio::time::sleep(rest).await;
            };
            ctx.spawn(rested.into_actor(actor).map(|(), actor, ctx| {
                actor.is_saving = false;
                actor.save_soon(ctx);
            }));
        });
    }

    fn take_learned(&mut self) -> Vec<Change> {
        let clock = &self.settings.clock;
        LearnedRecord::changes(clock.wall(), self.broker.scheduler_mut().take_learned(clock.now()))
    }

    /// Delivers the broker's notices, and lets the read model know that its answers are old.
    fn finish_step(&mut self) {
        let notices = self.broker.take_notices();
        for (_, notice) in &notices {
            self.count(notice);
        }
        if !notices.is_empty() {
            self.jobs.do_send(ToJobs::Notices(notices));
        }
        self.revision.advance(self.broker.size());
        if self.settings.checks_invariants {
            self.broker.check_invariants();
        }
    }

    fn count(&self, notice: &Notice) {
        match notice {
            Notice::Granted(grants) => {
                self.grants.inc_by(grants.len() as u64);
            }
            Notice::Revoked(revoked) => {
                let preempted = revoked.iter().filter(|(_, why)| *why == RevokeReason::Preempted);
                self.preemptions.inc_by(preempted.count() as u64);
            }
            _ => {}
        }
    }

    fn standing(&self, now: Moment, job: JobId) -> Standing {
        let Some(session) = self.broker.session_key(job) else { return Standing::default() };
        let scheduler = self.broker.scheduler();
        let (waiting_asks, grants) = scheduler.session_counts(session);
        let mut reason = if grants == 0 { scheduler.reason(now, session) } else { None };
        if reason.is_some() && self.settings.mode().safe {
            reason = Some(Reason::SafeMode);
        }
        Standing { waiting_asks, grants, reason }
    }

    fn estimates(&mut self, now: Moment) -> HashMap<JobId, Timestamp> {
        let mut starts = HashMap::new();
        for (session, start) in self.broker.scheduler_mut().estimates(now) {
            if let (Some(job), Some(start)) = (self.broker.job_of(session), start) {
                starts.insert(job, self.settings.clock.to_wall(start));
            }
        }
        starts
    }

    fn explain(&self, now: Moment, job: JobId) -> Option<Explanation> {
        let explanation = self.broker.scheduler().explain(now, self.broker.session_key(job)?)?;
        if !self.settings.mode().safe {
            return Some(explanation);
        }
        Some(Explanation {
            reason: Some(Reason::SafeMode),
            message: "the manager is in safe mode, and grants nothing".to_owned(),
            advice: Some("an admin can run `rota safe-mode off`".to_owned()),
            estimated_start: None,
        })
    }

    fn room_for(&self, class: WorkClass) -> Room {
        if self.settings.mode().safe {
            return Room::default();
        }
        self.broker.room_for(&self.settings.caller(class.user.clone()), class)
    }

    fn node_usage(&self, name: &Name) -> (ResourcesView, ResourcesView) {
        let node = self.broker.node_key(name);
        node.map(|node| self.broker.scheduler().node_usage(node)).unwrap_or_default()
    }
}
