//! What a session has to store, and what must wait until it has. One commit is under way at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use actix::prelude::*;
use rota_model::view::TaskView;
use rota_model::{JobId, Name, ProcessId};
use rota_store::Change;

use super::Session;
use crate::cluster::Outcome;
use crate::node::ToNode;
use crate::records::{Progress, TaskRecord, keys};
use crate::storage::put;

/// How long results that nothing waits for may gather, to share one commit.
const GATHER: Duration = Duration::from_millis(40);

pub(super) struct Journal {
    page: Option<Box<Page>>,
    stored: Progress,
    committing: bool,
    timer: Option<SpawnHandle>,
}

#[derive(Default)]
struct Page {
    urgent: bool,
    changes: Vec<Change>,
    shown: Vec<TaskView>,
    forget: BTreeMap<Name, Vec<ProcessId>>,
    requeue: Vec<u32>,
    launch: Vec<(u32, u32)>,
    replies: Vec<Outcome<()>>,
}

impl Journal {
    pub(super) fn new(stored: &Progress) -> Self {
        Self { page: None, stored: stored.clone(), committing: false, timer: None }
    }

    fn page(&mut self) -> &mut Page {
        self.page.get_or_insert_default()
    }

    /// The job looks different, and should be published before long.
    pub(super) fn touch(&mut self) {
        self.page();
    }

    pub(super) fn hurry(&mut self) {
        self.page().urgent = true;
    }

    pub(super) fn store(&mut self, job: JobId, task: &TaskRecord) {
        self.page().changes.push(put(keys::task(job, task.view.index), task));
    }

    pub(super) fn show(&mut self, task: TaskView) {
        self.page().shown.push(task);
    }

    pub(super) fn then_forget(&mut self, node: &Name, process: ProcessId) {
        self.page().forget.entry(node.clone()).or_default().push(process);
    }

    pub(super) fn then_requeue(&mut self, position: u32) {
        self.page().requeue.push(position);
        self.hurry();
    }

    pub(super) fn then_launch(&mut self, position: u32, attempt: u32) {
        self.page().launch.push((position, attempt));
        self.hurry();
    }

    pub(super) fn then_reply(&mut self, reply: Outcome<()>) {
        self.page().replies.push(reply);
        self.hurry();
    }
}

impl Session {
    pub(super) fn flush_when_due(&mut self, ctx: &mut Context<Self>) {
        let journal = &mut self.driver.journal;
        match &journal.page {
            _ if journal.committing => {}
            Some(page) if page.urgent => self.flush(ctx),
            Some(_) if journal.timer.is_none() => {
                journal.timer = Some(ctx.run_later(GATHER, Self::flush))
            }
            _ => {}
        }
    }

    fn flush(&mut self, ctx: &mut Context<Self>) {
        let view = self.view();
        let (job, journal) = (&mut self.job, &mut self.driver.journal);
        journal.timer.take().map(|timer| ctx.cancel_future(timer));
        let Some(mut page) = journal.page.take() else { return };
        job.progress.settled_below = self.driver.backlog.settled_below().min(job.progress.mark);
        if self.driver.backlog.unknown.is_empty() && job.progress.mark > 0 {
            job.progress.epoch = job.cluster.epoch;
        }
        if journal.stored != job.progress {
            journal.stored = job.progress.clone();
            page.changes.push(put(keys::of_job(keys::PROGRESS, job.id), &job.progress));
        }
        journal.committing = true;
        let changes = std::mem::take(&mut page.changes);
        let stored = (!changes.is_empty()).then(|| job.cluster.storage.persist(changes));
        ctx.spawn(futures_util::future::join_all(stored).into_actor(self).map(
            |_, session, ctx| {
                let has_ended = view.state.is_finished();
                session.job.publish(view, std::mem::take(&mut page.shown));
                session.follow_up(*page, ctx);
                if has_ended { ctx.stop() } else { session.advance(ctx) }
            },
        ));
    }

    fn follow_up(&mut self, page: Page, ctx: &mut Context<Self>) {
        let batch = &mut self.driver;
        (batch.journal.committing, batch.stored_mark) = (false, batch.journal.stored.mark);
        let still_open = page.requeue.into_iter().filter(|it| batch.backlog.open.contains_key(it));
        batch.backlog.ready.extend(still_open);
        for (node, processes) in page.forget {
            self.job.tell_node(&node, ToNode::Forget(processes));
        }
        page.launch.into_iter().for_each(|(position, attempt)| self.launch(position, attempt, ctx));
        page.replies.into_iter().for_each(|reply| reply.send(Ok(())));
    }
}
