//! StoreActor: one ordered stream of commits, with many writes to each sync.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::prelude::*;
use prometheus_client::metrics::histogram::Histogram;
use rota_protocol::{Failure, failure};
use rota_store::{Batch, Change, Record, StoreError};

use super::disk::Disk;
use crate::actor_messages;
use crate::request::{Outcome, reply_channel};

/// Between tries at a commit that has failed.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Owns the disk. The writes that arrive during one commit share the next.
pub(super) struct StoreActor {
    disk: Disk,
    commit_seconds: Histogram,
    waiting: VecDeque<QueuedWrite>,
    /// A commit is under way, or is waiting to be tried again.
    is_busy: bool,
    /// Why the last commit failed, if it did.
    trouble: Option<StoreError>,
    /// What the store last said of its room.
    is_crowded: Arc<AtomicBool>,
}

/// Changes that are stored all or none.
pub(super) struct QueuedWrite {
    pub(super) changes: Vec<Change>,
    /// If the commit fails, it is answered with that. Otherwise it is tried until it succeeds.
    pub(super) is_refusable: bool,
    pub(super) reply: Outcome<()>,
}

/// What the store can be asked.
pub(super) enum ToStore {
    Write(QueuedWrite),
    Scan { prefix: Vec<u8>, from: Vec<u8>, limit: usize, reply: Outcome<Vec<Record>> },
}

actor_messages!(ToStore);

impl Actor for StoreActor {
    type Context = Context<Self>;
}

impl Handler<ToStore> for StoreActor {
    type Result = ();

    fn handle(&mut self, message: ToStore, ctx: &mut Context<Self>) {
        match message {
            ToStore::Write(write) => {
                self.waiting.push_back(write);
                if !self.is_busy {
                    self.is_busy = true;
                    // This runs once the mailbox is empty, so that all that is in it shares the sync.
                    ctx.spawn(fut::ready(()).map(|(), store: &mut Self, ctx| store.commit(ctx)));
                }
            }
            ToStore::Scan { prefix, from, limit, reply } => self.disk.run(move |store| {
                match store.scan(&prefix, &from, limit) {
                    // The process is about to end. Until then, whoever asked must conclude nothing.
                    Err(StoreError::Fenced { .. }) => std::mem::forget(reply),
                    found => reply.send(found.map_err(|error| unavailable(&error))),
                }
            }),
        }
    }
}

impl StoreActor {
    pub(super) fn new(disk: Disk, commit_seconds: Histogram, is_crowded: Arc<AtomicBool>) -> Self {
        let waiting = VecDeque::new();
        Self { disk, commit_seconds, waiting, is_busy: false, trouble: None, is_crowded }
    }

    fn commit(&mut self, ctx: &mut Context<Self>) {
        if self.waiting.is_empty() {
            self.is_busy = false;
            return;
        }
        let writes = std::mem::take(&mut self.waiting);
        let changes = writes.iter().flat_map(|write| write.changes.iter().cloned()).collect();
        let is_crowded = self.is_crowded.clone();
        let (reply, committed) = reply_channel();
        self.disk.run(move |store| {
            is_crowded.store(store.is_crowded(), Ordering::Relaxed);
            reply.send(store.commit(&Batch { changes }));
        });

        let began = tokio::time::Instant::now();
        ctx.spawn(committed.into_actor(self).map(move |result, store, ctx| {
            store.commit_seconds.observe(began.elapsed().as_secs_f64());
            match result.expect("the store's thread outlives its actor") {
                Ok(()) => store.acknowledge(writes, ctx),
                // These may or may not be stored, so nobody is answered. The next leader will know.
                Err(StoreError::Fenced { .. }) => store.waiting.extend(writes),
                Err(error) => store.retry(writes, error, ctx),
            }
        }));
    }

    fn acknowledge(&mut self, writes: VecDeque<QueuedWrite>, ctx: &mut Context<Self>) {
        if self.trouble.is_some() {
            self.trouble = None;
            tracing::info!("the store takes writes again");
        }
        for write in writes {
            write.reply.send(Ok(()));
        }
        self.commit(ctx);
    }

    fn retry(&mut self, writes: VecDeque<QueuedWrite>, error: StoreError, ctx: &mut Context<Self>) {
        if self.trouble.as_ref() != Some(&error) {
            tracing::error!("{error}");
        }
        if error.is_fatal() {
            std::process::exit(1);
        }
        for write in writes.into_iter().rev() {
            if write.is_refusable {
                write.reply.send(Err(unavailable(&error)));
            } else {
                self.waiting.push_front(write);
            }
        }
        self.trouble = Some(error);
        ctx.run_later(RETRY_PAUSE, Self::commit);
    }
}

fn unavailable(error: &StoreError) -> Failure {
    failure!(Unavailable, "{error}")
}
