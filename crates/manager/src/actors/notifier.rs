//! NotifierActor: makes sure that each event gets to its user's `--notify` command.
//!
//! It stores nothing. Whatever is to be reported is first stored by its own actor, which reports
//! it again at every start. The command's job has a key that turns those repeats into nothing.

use std::rc::Rc;

use actix::prelude::*;

use crate::messages::Notification;
use crate::store::Storage;
use crate::submission::Submitter;

/// Submits a job for each notification, and tries until that is stored.
pub(crate) struct NotifierActor {
    submitter: Rc<Submitter>,
}

impl NotifierActor {
    pub(crate) fn new(submitter: Submitter) -> Self {
        Self { submitter: Rc::new(submitter) }
    }
}

impl Actor for NotifierActor {
    type Context = Context<Self>;
}

impl Handler<Notification> for NotifierActor {
    type Result = ();

    fn handle(&mut self, notification: Notification, _: &mut Context<Self>) {
        let submitter = self.submitter.clone();
        // A task of its own, since an actor polls all of its futures whenever one of them wakes.
        actix_rt::spawn(
            async move { Storage::until_done(|| submitter.notify(&notification)).await },
        );
    }
}
