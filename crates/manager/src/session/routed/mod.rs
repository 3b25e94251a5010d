//! A batch job's session at a router: it hands ranges of its tasks to members, and copies their results.

mod parts;
mod visit;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use futures_util::future::try_join_all;
use rota_model::view::{JobView, Reason, State, TaskView};
use rota_model::{Name, ReservationId, TaskIndex};
use rota_protocol::Failure;
use rota_protocol::calls::{Action, Control};
use rota_store::Change;
use uuid::Uuid;

use super::launch::Payload;
use super::{Backlog, Job, Notice, SessionActor};
use crate::cluster::Outcome;
use crate::federation::{Federation, Spread, ToMember};
use crate::records::{Progress, TaskRecord, keys};
use crate::storage::put;
use visit::Watch;

/// How often it looks at its members' states, and tries again what has failed.
const TICK: Duration = Duration::from_millis(500);

type Session = SessionActor<Routed>;

#[derive(Default)]
struct Routed {
    backlog: Backlog,
    blocked: bool,
    spread: Spread,
    watches: BTreeMap<Uuid, Watch>,
    running: BTreeSet<u32>,
    /// Kept only while there is something to submit.
    payload: Option<Rc<Payload>>,
    /// The member that holds its reservation, and the id there.
    reserved: Option<(Name, ReservationId)>,
    /// The members that will not have it, and why.
    refusals: BTreeMap<Name, String>,
    /// Why its parts last said that they wait.
    reason: Option<Reason>,
    stored: (Progress, Spread),
    published: Option<JobView>,
    unsaved: Unsaved,
}

#[derive(Default)]
struct Unsaved {
    changes: Vec<Change>,
    shown: Vec<TaskView>,
    replies: Vec<Outcome<()>>,
    orphaned_at: Vec<Name>,
}

pub(crate) fn start(job: Job, backlog: Backlog, blocked: bool) -> Recipient<Notice> {
    let (cluster, id, reservation) = (job.cluster.clone(), job.id, job.record.spec.reservation);
    job.publish(job.view(0), Vec::new());
    let loaded = async move {
        let mut reserved = None;
        if let Some((federation, id)) = cluster.federation().zip(reservation) {
            reserved = federation.holding(id).await.ok().map(|it| (it.link.name.clone(), it.id));
        }
        loop {
            match Spread::read(&cluster, id).await {
                Ok(spread) => return (spread, reserved),
                Err(_) => tokio::time::sleep(TICK).await,
            }
        }
    };
    let address = Session::create(|ctx| {
        let session = Session { job, driver: Routed { backlog, blocked, ..Routed::default() } };
        ctx.wait(loaded.into_actor(&session).map(|(spread, reserved), session, ctx| {
            session.driver.reserved = reserved;
            session.resume(spread);
            session.advance(ctx);
            ctx.run_interval(TICK, Session::advance);
        }));
        session
    });
    address.recipient()
}

impl Handler<Notice> for Session {
    type Result = ();

    fn handle(&mut self, notice: Notice, ctx: &mut Context<Self>) {
        match notice {
            Notice::PartChanged(key) => {
                self.driver.watches.get_mut(&key).into_iter().for_each(Watch::expire)
            }
            Notice::Control(task, action, reply) => self.control(task, action, reply, ctx),
            Notice::ParentsDone => self.driver.blocked = false,
            Notice::ParentFailed(parent) => self.job.progress.fail_for_parent(parent),
            _ => return,
        }
        self.advance(ctx);
    }
}

impl Session {
    fn federation(&self) -> &Federation {
        self.job.cluster.federation().expect("only a router starts such a session")
    }

    /// A task that is in no part is nowhere, since a part is stored before it is sent.
    fn resume(&mut self, spread: Spread) {
        let backlog = &mut self.driver.backlog;
        backlog.ready.append(&mut backlog.unknown);
        for (&key, part) in &spread.parts {
            let positions =
                part.tasks.iter().filter_map(|index| self.job.record.tasks.position_of(index));
            let open = positions.filter(|position| backlog.ready.remove(position)).collect();
            self.driver.watches.insert(key, Watch::new(open));
        }
        let is_running = |record: &TaskRecord| record.view.state == State::Running;
        for (&position, record) in backlog.open.iter().filter(|(_, record)| is_running(record)) {
            self.driver.running.insert(position);
            self.driver.unsaved.shown.push(record.view.clone());
        }
        (self.driver.stored, self.driver.spread) =
            ((self.job.progress.clone(), spread.clone()), spread);
    }

    /// Does whatever the job's state now calls for. Nothing is sent or shown until it is stored.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        let (record, progress) = (&self.job.record, &mut self.job.progress);
        progress.cancelling |= progress.is_broken(record);
        self.give_up_lost_parts();
        self.hand_out();
        let (record, progress) = (&self.job.record, &mut self.job.progress);
        if self.driver.spread.parts.is_empty() {
            progress.conclude(record, self.job.cluster.clock.wall());
        }
        progress.settled_below = self.driver.backlog.settled_below().min(progress.mark);

        let Unsaved { mut changes, shown, replies, orphaned_at } =
            std::mem::take(&mut self.driver.unsaved);
        let (id, stored, spread) = (self.job.id, &mut self.driver.stored, &self.driver.spread);
        if stored.0 != *progress {
            stored.0 = progress.clone();
            changes.push(put(keys::of_job(keys::PROGRESS, id), progress));
        }
        if progress.state.is_finished() {
            changes.push(Change::Delete(keys::of_job(keys::SPREADS, id)));
        } else if stored.1 != *spread {
            stored.1 = spread.clone();
            changes.push(put(keys::of_job(keys::SPREADS, id), spread));
        }
        let saved = (!changes.is_empty()).then(|| self.job.cluster.storage.persist(changes));
        ctx.wait(futures_util::future::join_all(saved).into_actor(self).map(
            move |_, session, ctx| {
                let view = session.view();
                if session.driver.published.replace(view.clone()).as_ref() != Some(&view)
                    || !shown.is_empty()
                {
                    session.job.publish(view, shown);
                }
                replies.into_iter().for_each(|reply| reply.send(Ok(())));
                let members =
                    orphaned_at.iter().filter_map(|name| session.federation().member(name).ok());
                members.for_each(|member| member.actor.do_send(ToMember::Orphaned));
                if session.job.progress.state.is_finished() {
                    ctx.terminate()
                } else {
                    session.visit_parts(ctx)
                }
            },
        ));
    }

    fn view(&self) -> JobView {
        let mut view = self.job.view(self.driver.running.len() as u64);
        if !view.state.is_finished() {
            view.reason = match () {
                () if self.job.progress.held => Some(Reason::Held),
                () if self.driver.blocked => Some(Reason::Dependency),
                () if view.tasks.running > 0 => None,
                () if self.driver.spread.parts.is_empty() => Some(Reason::NoNodeFits),
                () => self.driver.reason,
            };
        }
        view
    }

    fn control(
        &mut self,
        task: Option<TaskIndex>,
        action: Action,
        reply: Outcome<()>,
        ctx: &mut Context<Self>,
    ) {
        let position = match self.job.position_for(task, action) {
            Ok(position) => position,
            Err(refusal) => return reply.send(Err(refusal)),
        };
        let is_out = |position| self.driver.watches.values().any(|it| it.open.contains(&position));
        match (action, position.filter(|_| !self.job.record.is_one_turn())) {
            (Action::Cancel, None) => self.job.progress.cancelling = true,
            (Action::Hold | Action::Release, _) => self.job.progress.held = action == Action::Hold,
            (Action::Cancel, Some(position)) if !is_out(position) => {
                if let Some(record) = self.driver.backlog.strike(position) {
                    self.settle(
                        position,
                        TaskView { state: State::Cancelled, reason: None, ..record.view },
                        record.origin,
                    );
                }
            }
            _ => {
                ctx.spawn(
                    self.pass_on(task, position, action)
                        .into_actor(self)
                        .map(|it, _, _| reply.send(it)),
                );
                return;
            }
        }
        self.driver.watches.values_mut().for_each(Watch::expire);
        self.driver.unsaved.replies.push(reply);
    }

    fn pass_on(
        &self,
        task: Option<TaskIndex>,
        position: Option<u32>,
        action: Action,
    ) -> impl Future<Output = Result<(), Failure>> + use<> {
        let is_meant = |watch: &Watch| match position {
            Some(position) => watch.open.contains(&position),
            None => !watch.open.is_disjoint(&self.driver.running),
        };
        let parts =
            self.driver.spread.parts.iter().filter(|(key, _)| is_meant(&self.driver.watches[*key]));
        let targets = parts.filter_map(|(_, it)| {
            Some((self.federation().member(&it.member).ok()?.link.clone(), it.job?))
        });
        let (targets, user, id): (Vec<_>, _, _) =
            (targets.collect(), self.job.record.user.clone(), self.job.id);
        async move {
            if targets.is_empty() {
                return Err(rota_protocol::not_running(id, task));
            }
            let calls = targets
                .iter()
                .map(|(link, job)| link.call(Some(&user), Control { job: *job, task, action }));
            try_join_all(calls).await.map(drop)
        }
    }
}
