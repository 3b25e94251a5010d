//! NotifierActor: makes sure that each event gets to its user's `--notify` command.
//!
//! It stores nothing. Whatever is to be reported is first stored by its own actor, which reports
//! it again at every start. The command's job has a key that turns those repeats into nothing.

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use actix::prelude::*;
use rota_lifecycle::notices::{Turn, Turns};
use rota_model::Name;
use rota_model::view::NotificationView;
use rota_protocol::Code;
use rota_protocol::calls::Action;

use crate::actor_messages;
use crate::messages::{Notification, Subject, ToDirectory, ToJobs, ToNotifier};
use crate::request::{Reply, request};
use crate::store::Storage;
use crate::submission::Submitter;

/// Stores a held job for each event, and releases those of each user in turn.
pub(crate) struct NotifierActor {
    submitter: Rc<Submitter>,
    directory: Recipient<ToDirectory>,
    users: HashMap<Name, User>,
}

/// A user's events are stored one at a time, so that each is counted against those before it.
#[derive(Default)]
struct User {
    events: VecDeque<(Box<Notification>, Option<Reply<()>>)>,
    is_storing: bool,
    /// The last event was refused, and the log has said why.
    is_refused: bool,
    commands: Turns,
    /// They have turns of their own, since one may wait for ever for a node that its job can use.
    list_readers: Turns,
}

/// An event of this user has been dealt with. The text says why it was refused, if it was.
struct Stored(Name, Option<String>);

actor_messages!(Stored);

impl Actor for NotifierActor {
    type Context = Context<Self>;
}

impl Handler<ToNotifier> for NotifierActor {
    type Result = ();

    fn handle(&mut self, message: ToNotifier, ctx: &mut Context<Self>) {
        match message {
            ToNotifier::Event(notification, reply) => {
                let name = notification.owner.user.clone();
                let events = &mut self.users.entry(name.clone()).or_default().events;
                // A schedule's event goes first, since all schedules stand still until its reply.
                if reply.is_some() {
                    events.push_front((notification, reply));
                } else {
                    events.push_back((notification, reply));
                }
                self.store_next(name, ctx);
            }
            ToNotifier::Command(name, job, state) => {
                let user = self.users.entry(name.clone()).or_default();
                if let Some(turn) = user.commands.hear(job, state) {
                    self.carry_out(turn);
                }
                self.store_next(name, ctx);
            }
            ToNotifier::ListReader(name, job, state) => {
                let user = self.users.entry(name.clone()).or_default();
                if let Some(turn) = user.list_readers.hear(job, state) {
                    self.carry_out(turn);
                }
                self.store_next(name, ctx);
            }
        }
    }
}

impl Handler<Stored> for NotifierActor {
    type Result = ();

    fn handle(&mut self, Stored(name, refusal): Stored, ctx: &mut Context<Self>) {
        let user = self.users.get_mut(&name).expect("a user is kept while an event is stored");
        if let Some(refusal) = refusal.as_ref().filter(|_| !user.is_refused) {
            tracing::warn!(user = %name, "--notify commands are not run: {refusal}");
        }
        user.is_refused = refusal.is_some();
        user.is_storing = false;
        self.store_next(name, ctx);
    }
}

impl NotifierActor {
    pub(crate) fn new(submitter: Submitter, directory: Recipient<ToDirectory>) -> Self {
        Self { submitter: Rc::new(submitter), directory, users: HashMap::new() }
    }

    fn store_next(&mut self, name: Name, ctx: &mut Context<Self>) {
        let Some(user) = self.users.get_mut(&name).filter(|user| !user.is_storing) else { return };
        let Some((notification, reply)) = user.events.pop_front() else {
            if user.commands.is_empty() && user.list_readers.is_empty() {
                self.users.remove(&name);
            }
            return;
        };
        user.is_storing = true;
        let has_room = user.commands.has_room();
        let submitter = self.submitter.clone();
        let directory = self.directory.clone();
        let notifier = ctx.address();
        // A task of its own, since an actor polls all of its futures whenever one of them wakes.
        actix_rt::spawn(async move {
            let store = || async {
                match submitter.notify(&notification, has_room).await {
                    Err(failure) if failure.code == Code::Unavailable => Err(failure),
                    outcome => Ok(outcome.err()),
                }
            };
            let refusal = Storage::until_done(store).await.map(|refusal| refusal.message);
            if refusal.is_some()
                && let Subject::Job(job) = &notification.subject
            {
                let view =
                    NotificationView::without_job(notification.event, job.id, refusal.clone());
                directory.do_send(ToDirectory::NoteOnJob(job.id, view));
            }
            if let Some(reply) = reply {
                reply.send(());
            }
            notifier.do_send(Stored(name, refusal));
        });
    }

    fn carry_out(&self, turn: Turn) {
        let (job, action) = match turn {
            Turn::Release(job) => (job, Action::Release),
            Turn::Cancel(job) => (job, Action::Cancel),
        };
        // It is refused only if the job has ended, of which the notifier hears in any case.
        drop(request(&self.submitter.jobs, |reply| ToJobs::control(job, action, reply)));
    }
}
