//! RoutedJobActor: the session of one batch job at a router.

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use futures_util::future::{OptionFuture, try_join_all};
use rota_lifecycle::job::{Amendment, LiveJob, Message, Request};
use rota_manager::messages::ToJob;
use rota_manager::request::Outcome;
use rota_manager::store::Storage;
use rota_manager::{Publisher, Settings};
use rota_model::TaskIndex;
use rota_model::view::{JobView, Reason};
use rota_protocol::calls::{Action, Control, Submit};
use rota_protocol::not_running;
use uuid::Uuid;

use super::state::{RoutedJob, Unsaved};
use super::submission::{Contents, ReadFailure};
use super::sync::{PartSync, Target};
use crate::member_actor::{PartChanged, ToMember};
use crate::members::Members;
use crate::records::Spread;
use crate::reservations::Reservations;

/// How often it looks at its members' states, and tries again what has failed.
const TICK: Duration = Duration::from_millis(500);

/// The addresses that routed jobs use. They all share one copy.
pub(crate) struct JobPeers {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) publisher: Publisher,
    pub(crate) members: Arc<Members>,
    pub(crate) reservations: Reservations,
}

/// Owns one routed job. Nothing is sent or shown until it is stored, and its mailbox waits for that.
pub(crate) struct RoutedJobActor {
    routed: RoutedJob,
    peers: Arc<JobPeers>,
    /// Kept only while there is something to submit.
    contents: Option<Contents>,
    published: Option<JobView>,
    /// It has asked for its `--list-at-start`, and has had no answer.
    awaits_list: bool,
    /// It has had its last request.
    is_closed: bool,
}

impl Actor for RoutedJobActor {
    type Context = Context<Self>;

    /// actix stops an actor that nobody has the address of, even with messages left in its mailbox.
    fn stopping(&mut self, _: &mut Context<Self>) -> Running {
        if self.is_closed { Running::Stop } else { Running::Continue }
    }
}

impl Handler<ToJob> for RoutedJobActor {
    type Result = ();

    fn handle(&mut self, message: ToJob, ctx: &mut Context<Self>) {
        let routed = &mut self.routed;
        let ToJob::Message(message) = message else {
            self.is_closed = true;
            return;
        };
        match message {
            Message::Request(Request::Control { task, action, reply })
                if !routed.job.has_ended() =>
            {
                self.control(task, action, reply, ctx);
            }
            Message::Request(Request::Amend(amendment, reply)) if !routed.job.has_ended() => {
                return self.amend(*amendment, reply, ctx);
            }
            Message::Listed(read) if self.awaits_list && !routed.job.has_ended() => {
                self.awaits_list = false;
                routed.take_list(read, self.peers.settings.clock.wall());
            }
            // Steps go straight to the member, so there is nothing else to do for a live job either.
            Message::Request(request) => return request.answer_ended(routed.job.id).send(),
            Message::ParentEnded(parent, state) if !routed.job.has_ended() => {
                routed.parents.parent_ended(parent, state, &mut routed.job.progress);
            }
            Message::ParentNews(news) if !routed.job.has_ended() => routed.hear_of_parent(&news),
            // A router has no nodes.
            Message::ParentEnded(..)
            | Message::ParentNews(_)
            | Message::Listed(_)
            | Message::Exited(..)
            | Message::Waiting(..)
            | Message::Recovered(_) => return,
        }
        self.advance(ctx);
    }
}

impl Handler<PartChanged> for RoutedJobActor {
    type Result = ();

    fn handle(&mut self, PartChanged(key): PartChanged, ctx: &mut Context<Self>) {
        if let Some(tracker) = self.routed.trackers.get_mut(&key) {
            tracker.is_stale = true;
            self.advance(ctx);
        }
    }
}

impl RoutedJobActor {
    pub(crate) fn start(live: LiveJob, peers: Arc<JobPeers>) -> Addr<Self> {
        let job = &live.job;
        peers.publisher.publish(&job.record, Box::new(job.view(0)), Vec::new());
        let id = job.id;
        let reservation = job.record.spec.reservation;
        let reader = peers.clone();
        let read = async move {
            let mut reserved = None;
            if let Some(id) = reservation
                && let Ok(remote) = reader.reservations.locate(id).await
            {
                reserved = Some((remote.client.name.clone(), remote.id));
            }
            (reserved, Storage::until_done(|| Spread::read(&reader.storage, id)).await)
        };
        Self::create(|ctx| {
            let routed = RoutedJob::new(live);
            let actor = Self {
                routed,
                peers,
                contents: None,
                published: None,
                awaits_list: false,
                is_closed: false,
            };
            ctx.wait(read.into_actor(&actor).map(|(reserved, spread), actor, ctx| {
                actor.routed.reserved = reserved;
                actor.routed.resume(spread);
                actor.tick(ctx);
            }));
            actor
        })
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        if !self.routed.job.has_ended() {
            self.advance(ctx);
            ctx.run_later(TICK, Self::tick);
        }
    }

    /// Does whatever the job's state now calls for, stores that, and then acts on it.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        let routed = &mut self.routed;
        if routed.job.has_ended() {
            return;
        }
        let JobPeers { settings, storage, members, .. } = &*self.peers;
        let now = settings.clock.wall();
        if routed.job.progress.has_reached_max_fails(&routed.job.record) {
            routed.job.progress.cancelling = true;
        }
        routed.parents.pass_time(now);
        if !self.awaits_list && routed.job.is_due_for_its_list(&routed.parents) {
            self.awaits_list = true;
            self.peers.publisher.ask_for_list(routed.job.id);
        }
        routed.give_up_lost_parts(members, now);
        routed.hand_out(members, &settings.config());
        routed.end_if_done(now);

        let mut unsaved = routed.take_unsaved();
        let changes = std::mem::take(&mut unsaved.changes);
        let stored = OptionFuture::from((!changes.is_empty()).then(|| storage.persist(changes)));
        ctx.wait(stored.into_actor(self).map(|_, actor, ctx| actor.follow_up(unsaved, ctx)));
    }

    fn follow_up(&mut self, saved: Unsaved, ctx: &mut Context<Self>) {
        let view = self.routed.view();
        if self.published.as_ref() != Some(&view) || !saved.task_views.is_empty() {
            self.published = Some(view.clone());
            self.peers.publisher.publish(&self.routed.job.record, Box::new(view), saved.task_views);
        }
        for reply in saved.replies {
            reply.send(Ok(()));
        }
        for (member, remote) in saved.closed {
            self.tell_member(&member, ToMember::Unwatch(remote));
        }
        for member in saved.orphaned_at {
            self.tell_member(&member, ToMember::Orphaned);
        }
        self.sync_parts(ctx);
    }

    fn tell_member(&self, name: &str, message: ToMember) {
        if let Ok(member) = self.peers.members.get(name) {
            member.actor.do_send(message);
        }
    }

    fn sync_parts(&mut self, ctx: &mut Context<Self>) {
        let has_unsent = self.routed.spread.parts.values().any(|part| part.job.is_none());
        if has_unsent && self.contents.is_none() {
            return self.read_contents(ctx);
        }
        if !has_unsent && self.routed.tasks_to_assign() == 0 {
            self.contents = None;
        }
        let trackers = self.routed.trackers.iter();
        let due = trackers.filter(|(_, tracker)| tracker.is_stale && !tracker.is_syncing);
        let due: Vec<Uuid> = due.map(|(&key, _)| key).collect();
        for key in due {
            self.sync_part(key, ctx);
        }
    }

    fn read_contents(&mut self, ctx: &mut Context<Self>) {
        let read = Contents::read(&self.peers.storage, &self.routed.job);
        ctx.wait(read.into_actor(self).map(|read, actor, ctx| {
            match read {
                Ok(contents) => actor.contents = Some(contents),
                Err(ReadFailure::Lost(cause)) => {
                    actor.routed.job.progress.fail(Reason::LaunchFailed, cause);
                }
                // The next tick tries again.
                Err(ReadFailure::Unavailable) => return,
            }
            actor.advance(ctx);
        }));
    }

    fn sync_part(&mut self, key: Uuid, ctx: &mut Context<Self>) {
        let routed = &self.routed;
        let part = &routed.spread.parts[&key];
        let member = self.peers.members.get(&part.member).expect("other parts have been given up");
        let target = match part.job {
            Some(remote) => {
                member.actor.do_send(ToMember::Watch {
                    remote,
                    key,
                    job: ctx.address().recipient(),
                });
                Target::Known(remote)
            }
            None => {
                let contents = self.contents.as_ref().expect("it is read while a part is unsent");
                let job = routed.submission_of(part, contents, &member.client);
                Target::ToSubmit(Box::new(Submit { job, nonce: Some(key) }))
            }
        };
        let tracker = &routed.trackers[&key];
        let sync = PartSync {
            user: routed.job.record.user.clone(),
            target,
            first_open: tracker
                .open
                .first()
                .map_or(TaskIndex::MAX, |&first| routed.job.index_at(first)),
            is_held: routed.job.progress.held,
            is_cancelled: routed.job.progress.cancelling,
            not_before: tracker.next_sync,
        };
        let client = member.client.clone();
        let synced = async move { (sync.run(&client).await, client) };

        let tracker = self.routed.trackers.get_mut(&key).expect("each part is tracked");
        tracker.is_stale = false;
        tracker.is_syncing = true;
        ctx.spawn(synced.into_actor(self).map(move |(report, client), actor, ctx| {
            actor.routed.take_report(&client, key, report, actor.peers.settings.clock.wall());
            actor.advance(ctx);
        }));
    }

    /// The mailbox waits meanwhile, so that no new part is made from the job as it was.
    fn amend(&mut self, amendment: Amendment, reply: Outcome<()>, ctx: &mut Context<Self>) {
        let now = self.peers.settings.clock.wall();
        let change = match self.routed.change_of_parts(&amendment, &self.peers.members, now) {
            Ok(change) => change,
            Err(refusal) => return reply.send(Err(refusal)),
        };
        ctx.wait(change.make().into_actor(self).map(move |made, actor, ctx| {
            if made.is_err() {
                return reply.send(made);
            }
            actor.routed.amend(amendment, now);
            actor.routed.unsaved.replies.push(reply);
            actor.advance(ctx);
        }));
    }

    fn control(
        &mut self,
        task: Option<TaskIndex>,
        action: Action,
        reply: Outcome<()>,
        ctx: &mut Context<Self>,
    ) {
        let routed = &mut self.routed;
        let position = match routed.job.position_for(task, action) {
            Ok(position) => position,
            Err(refusal) => return reply.send(Err(refusal)),
        };
        let now = self.peers.settings.clock.wall();
        let one_of_many = position.filter(|_| !routed.job.record.is_one_unit());
        match (action, one_of_many) {
            (Action::Cancel, None) => routed.job.progress.cancelling = true,
            (Action::Cancel, Some(position)) if !routed.is_at_a_member(position) => {
                routed.cancel_unassigned(position);
            }
            (Action::Hold, _) => routed.job.set_held(true, now),
            (Action::Release, _) => routed.job.set_held(false, now),
            _ => return self.pass_on(task, position, action, reply, ctx),
        }
        for tracker in routed.trackers.values_mut() {
            tracker.is_stale = true;
        }
        routed.unsaved.replies.push(reply);
    }

    /// Has the members do an action: the one with the task at `position`, or all that run something.
    fn pass_on(
        &self,
        task: Option<TaskIndex>,
        position: Option<u32>,
        action: Action,
        reply: Outcome<()>,
        ctx: &mut Context<Self>,
    ) {
        let routed = &self.routed;
        let mut calls = Vec::new();
        for (key, part) in &routed.spread.parts {
            let open = &routed.trackers[key].open;
            let is_meant = match position {
                Some(position) => open.contains(&position),
                None => !open.is_disjoint(&routed.running),
            };
            if let (true, Some(job), Ok(member)) =
                (is_meant, part.job, self.peers.members.get(&part.member))
            {
                let client = member.client.clone();
                let user = routed.job.record.user.clone();
                calls.push(
                    async move { client.call(Some(&user), Control { job, task, action }).await },
                );
            }
        }
        if calls.is_empty() {
            return reply.send(Err(not_running(routed.job.id, task)));
        }
        let done = async { reply.send(try_join_all(calls).await.map(drop)) };
        ctx.spawn(done.into_actor(self));
    }
}
