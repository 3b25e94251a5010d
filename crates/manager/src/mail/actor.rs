//! MailerActor: sends one message at a time, and remembers for a day what it has sent.
//!
//! Each job is published again at every start. So what a crash has kept from being sent is sent
//! then, and the records keep the rest from being sent twice.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use actix::prelude::*;
use rota_lifecycle::notices::{Letter, Occasion, Outbox};
use rota_model::job::MailEvent;
use rota_model::view::NotificationView;
use rota_model::{JobId, Timestamp, limits};
use rota_store::Change;
use serde::{Deserialize, Serialize};

use super::{sending, watching};
use crate::actor_messages;
use crate::manager::Manager;
use crate::messages::{ToDirectory, ToMailer};
use crate::store::{keys, put};

/// Nothing is sent about what happened longer ago than this, so no record need be older.
const LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// A letter that has been sent, or given up.
#[derive(Serialize, Deserialize)]
pub(crate) struct SentRecord {
    occasion: Occasion,
    /// Why it was given up.
    failure: Option<String>,
}

/// Owns the outbox, and the list of what needs no more mail.
pub(crate) struct MailerActor {
    manager: Manager,
    outbox: Outbox,
    /// What has been sent, or is on its way.
    known: BTreeSet<Occasion>,
    /// The pipelines whose end is awaited, each by the first of its jobs that asks for the mail.
    watched: HashSet<JobId>,
    is_sending: bool,
    timer: Option<SpawnHandle>,
}

/// All of a watched pipeline has ended. There is no letter if that is not worth one.
struct PipelineEnded(JobId, Option<Letter>);

actor_messages!(PipelineEnded);

impl Actor for MailerActor {
    type Context = Context<Self>;
}

impl Handler<ToMailer> for MailerActor {
    type Result = ();

    fn handle(&mut self, news: ToMailer, ctx: &mut Context<Self>) {
        if let Some(letter) = watching::letter_of_start(&news) {
            self.post(letter, ctx);
        }
        let wants_end = news.mail.on.iter().any(|&event| event != MailEvent::Begin);
        if !news.job.state.is_finished() || !wants_end {
            return;
        }
        if news.mail.pipeline.is_none() {
            if let Some(letter) = watching::letter_of_end(&news, vec![(*news.job).clone().into()]) {
                self.post(letter, ctx);
            }
            return;
        }
        let asker = watching::first_asker(&news);
        if self.watched.insert(asker) {
            let directory = self.manager.0.directory.clone();
            let mailer = ctx.address();
            // A task of its own, since an actor polls all of its futures whenever one of them wakes.
            actix_rt::spawn(async move {
                // It fails only as the manager stops.
                if let Ok(jobs) = watching::pipeline_at_end(&news, &directory).await {
                    mailer.do_send(PipelineEnded(asker, watching::letter_of_end(&news, jobs)));
                }
            });
        }
    }
}

impl Handler<PipelineEnded> for MailerActor {
    type Result = ();

    fn handle(&mut self, PipelineEnded(asker, letter): PipelineEnded, ctx: &mut Context<Self>) {
        self.watched.remove(&asker);
        if let Some(letter) = letter {
            self.post(letter, ctx);
        }
    }
}

impl MailerActor {
    /// The stored jobs must have been listed.
    pub(crate) fn new(manager: Manager, sent: Vec<SentRecord>) -> Self {
        let mailer = Self {
            manager,
            outbox: Outbox::default(),
            known: sent.iter().map(|record| record.occasion).collect(),
            watched: HashSet::new(),
            is_sending: false,
            timer: None,
        };
        for SentRecord { occasion, failure } in sent {
            mailer.show(occasion, failure);
        }
        mailer
    }

    fn horizon(&self) -> Timestamp {
        self.manager.clock().wall().before(LIFETIME)
    }

    fn post(&mut self, letter: Letter, ctx: &mut Context<Self>) {
        if letter.occasion.at < self.horizon() || !self.known.insert(letter.occasion) {
            return;
        }
        if let Err(letter) = self.outbox.add(letter) {
            let refusal =
                format!("{} letters of {} wait already", limits::WAITING_MAILS, letter.user());
            self.record(&[letter], Some(refusal));
        }
        self.send_next(ctx);
    }

    fn send_next(&mut self, ctx: &mut Context<Self>) {
        if self.is_sending {
            return;
        }
        if let Some(timer) = self.timer.take() {
            ctx.cancel_future(timer);
        }
        let now = self.manager.clock().now();
        let Some(letters) = self.outbox.take(now) else {
            let deadline = self.outbox.next_deadline();
            self.timer =
                deadline.map(|deadline| ctx.run_later(deadline.since(now), Self::send_next));
            return;
        };
        self.is_sending = true;
        let manager = self.manager.clone();
        let sent = async move {
            let outcome = sending::send(&manager, &letters).await;
            (letters, outcome)
        };
        ctx.spawn(sent.into_actor(self).map(|(letters, outcome), mailer, ctx| {
            match outcome {
                Ok(()) => mailer.record(&letters, None),
                Err(cause) => mailer.failed(letters, cause),
            }
            mailer.is_sending = false;
            mailer.send_next(ctx);
        }));
    }

    fn failed(&mut self, letters: Vec<Letter>, cause: String) {
        tracing::warn!(job = %letters[0].occasion.job, "mail was not sent: {cause}");
        for letter in &letters {
            self.show(letter.occasion, Some(cause.clone()));
        }
        let given_up = self.outbox.failed(self.manager.clock().now(), letters);
        self.record(&given_up, Some(cause));
    }

    /// Stores that these letters need no more tries, and forgets those of more than a day ago.
    fn record(&mut self, letters: &[Letter], failure: Option<String>) {
        let key = |occasion: Occasion| keys::mail(occasion.at, occasion.job, occasion.is_end);
        let mut changes = Vec::new();
        for &Letter { occasion, .. } in letters {
            changes.push(put(key(occasion), &SentRecord { occasion, failure: failure.clone() }));
            // It may have waited for so long that it has been forgotten, and its record must go too.
            self.known.insert(occasion);
            self.show(occasion, failure.clone());
        }
        let recent = self.known.split_off(&Occasion { at: self.horizon(), ..Occasion::default() });
        let old = std::mem::replace(&mut self.known, recent);
        changes.extend(old.into_iter().map(|occasion| Change::Delete(key(occasion))));
        // The write is queued by the call, whether or not anything waits for it.
        drop(self.manager.0.storage.persist(changes));
    }

    /// Has `rota job` say how it went.
    fn show(&self, occasion: Occasion, failure: Option<String>) {
        let event = if occasion.is_end { "mail-at-end" } else { "mail-at-begin" };
        let view = NotificationView::without_job(event, occasion.job, failure);
        self.manager.0.directory.do_send(ToDirectory::NoteOnJob(occasion.job, view));
    }
}
