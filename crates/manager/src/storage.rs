//! StoreActor: one ordered stream of commits, many changes to a sync.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::prelude::*;
use prometheus_client::metrics::histogram::Histogram;
use rota_protocol::{Document, Failure, failure};
use rota_store::{Batch, Change, Record, Store, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::cluster::{Outcome, ask, messages};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
pub(crate) const PAGE: usize = 4096;

type Work = Box<dyn FnOnce(&mut dyn Store) + Send>;

/// Where the store's blocking calls run.
pub struct Disk(Box<dyn FnMut(Work)>);

impl Disk {
    pub fn on_thread(mut store: impl Store + 'static) -> std::io::Result<Self> {
        let (sender, queue) = crossbeam_channel::unbounded::<Work>();
        let thread = std::thread::Builder::new().name("store".to_owned());
        thread.spawn(move || queue.into_iter().for_each(|work| work(&mut store)))?;
        Ok(Self(Box::new(move |work| _ = sender.send(work))))
    }

    /// For a store that never blocks, where a run must repeat exactly.
    pub fn inline(mut store: impl Store + 'static) -> Self {
        Self(Box::new(move |work| work(&mut store)))
    }

    fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut dyn Store) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (reply, result) = oneshot::channel();
        (self.0)(Box::new(move |store| _ = reply.send(work(store))));
        result
    }
}

#[derive(Clone)]
pub(crate) struct Storage(Addr<StoreActor>, Crowding);

/// What the store last said of its room.
type Crowding = Arc<AtomicBool>;

impl Storage {
    pub(crate) fn start(disk: Disk, commit_seconds: Histogram) -> Self {
        let (crowding, waiting) = (Crowding::default(), VecDeque::new());
        let actor = StoreActor {
            disk,
            commit_seconds,
            waiting,
            busy: false,
            trouble: None,
            crowding: crowding.clone(),
        };
        Self(actor.start(), crowding)
    }

    /// See [`Store::is_crowded`]. Each refusal has the store asked again, so the answer cannot stick.
    pub(crate) fn is_crowded(&self) -> bool {
        self.1.load(Ordering::Relaxed) && {
            drop(self.commit(Vec::new()));
            true
        }
    }

    /// For a request that can still be refused. It joins the stream at once, awaited or not.
    pub(crate) fn commit(
        &self,
        changes: Vec<Change>,
    ) -> impl Future<Output = Result<(), Failure>> + use<> {
        let done = ask(&self.0, |reply| ToStore::Write(Write { changes, refusable: true, reply }));
        async { done.await? }
    }

    /// For what has already happened. It is tried again until the store takes it.
    pub(crate) fn persist(&self, changes: Vec<Change>) -> impl Future<Output = ()> + use<> {
        let done = ask(&self.0, |reply| ToStore::Write(Write { changes, refusable: false, reply }));
        async {
            if done.await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Sees every write that has been acknowledged.
    pub(crate) async fn scan(
        &self,
        prefix: Vec<u8>,
        from: Vec<u8>,
        limit: usize,
    ) -> Result<Vec<Record>, Failure> {
        ask(&self.0, |reply| ToStore::Scan { prefix, from, limit, reply }).await?
    }

    pub(crate) async fn get<T: Serialize + DeserializeOwned>(
        &self,
        key: Vec<u8>,
    ) -> Result<Option<T>, Failure> {
        let found = self.scan(key.clone(), key.clone(), 1).await?.pop();
        found.filter(|record| record.0 == key).map(|(_, value)| decode(value)).transpose()
    }

    /// Visits the records under `prefix` in order, from `from` on, a page in memory at a time.
    pub(crate) async fn each<T: Serialize + DeserializeOwned>(
        &self,
        prefix: &[u8],
        from: &[u8],
        mut visit: impl FnMut(&[u8], T),
    ) -> Result<(), Failure> {
        let mut from = from.to_vec();
        loop {
            let page = self.scan(prefix.to_vec(), from, PAGE).await?;
            let next = page.get(PAGE - 1).map(|(key, _)| [key, &[0][..]].concat());
            for (key, value) in page {
                visit(&key[prefix.len()..], decode(value)?);
            }
            let Some(next) = next else { return Ok(()) };
            from = next;
        }
    }
}

pub(crate) fn put<T: Serialize + DeserializeOwned>(key: Vec<u8>, value: &T) -> Change {
    Change::Put(key, Document::new(value).0)
}

pub(crate) fn decode<T: Serialize + DeserializeOwned>(value: bytes::Bytes) -> Result<T, Failure> {
    let record = Document::from_bytes(value).read();
    record
        .map_err(|cause| failure!(Unavailable, "the store is damaged ({cause}); restore a backup"))
}

struct StoreActor {
    disk: Disk,
    commit_seconds: Histogram,
    waiting: VecDeque<Write>,
    /// A commit is under way, or is waiting to be tried again.
    busy: bool,
    trouble: Option<StoreError>,
    crowding: Crowding,
}

struct Write {
    changes: Vec<Change>,
    refusable: bool,
    reply: Outcome<()>,
}

enum ToStore {
    Write(Write),
    Scan { prefix: Vec<u8>, from: Vec<u8>, limit: usize, reply: Outcome<Vec<Record>> },
}

messages!(ToStore);

impl Actor for StoreActor {
    type Context = Context<Self>;
}

impl Handler<ToStore> for StoreActor {
    type Result = ();

    fn handle(&mut self, message: ToStore, ctx: &mut Context<Self>) {
        match message {
            ToStore::Write(write) => {
                self.waiting.push_back(write);
                if !std::mem::replace(&mut self.busy, true) {
                    // This runs once the mailbox is empty, so that what is in it shares the sync.
                    ctx.spawn(fut::ready(()).map(|(), actor: &mut Self, ctx| actor.commit(ctx)));
                }
            }
            ToStore::Scan { prefix, from, limit, reply } => drop(self.disk.run(move |store| {
                match store.scan(&prefix, &from, limit) {
                    // Whoever asked waits for the process to end, and concludes nothing.
                    Err(StoreError::Fenced { .. }) => std::mem::forget(reply),
                    found => reply.send(found.map_err(|error| unavailable(&error))),
                }
            })),
        }
    }
}

impl StoreActor {
    fn commit(&mut self, ctx: &mut Context<Self>) {
        self.busy = !self.waiting.is_empty();
        if !self.busy {
            return;
        }
        let writes = std::mem::take(&mut self.waiting);
        let batch =
            Batch { changes: writes.iter().flat_map(|write| write.changes.clone()).collect() };
        let crowding = self.crowding.clone();
        let committed = self.disk.run(move |store| {
            crowding.store(store.is_crowded(), Ordering::Relaxed);
            store.commit(&batch)
        });
        let began = tokio::time::Instant::now();
        ctx.spawn(committed.into_actor(self).map(move |result, actor, ctx| {
            actor.commit_seconds.observe(began.elapsed().as_secs_f64());
            match result.expect("the store's thread outlives its actor") {
                Ok(()) => {
                    actor
                        .trouble
                        .take()
                        .inspect(|_| tracing::info!("the store takes writes again"));
                    writes.into_iter().for_each(|write| write.reply.send(Ok(())));
                    actor.commit(ctx);
                }
                // These may or may not be stored, so nobody is answered. The next leader will know.
                Err(StoreError::Fenced { .. }) => actor.waiting.extend(writes),
                Err(error) => actor.retry(writes, error, ctx),
            }
        }));
    }

    fn retry(&mut self, writes: VecDeque<Write>, error: StoreError, ctx: &mut Context<Self>) {
        if self.trouble.as_ref() != Some(&error) {
            tracing::error!("{error}");
        }
        if error.is_fatal() {
            std::process::exit(1);
        }
        for write in writes.into_iter().rev() {
            match write.refusable {
                true => write.reply.send(Err(unavailable(&error))),
                false => self.waiting.push_front(write),
            }
        }
        self.trouble = Some(error);
        ctx.run_later(RETRY_PAUSE, Self::commit);
    }
}

fn unavailable(error: &StoreError) -> Failure {
    failure!(Unavailable, "{error}")
}
