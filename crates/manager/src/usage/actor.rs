//! UsageActor: the one writer of the archive, and the one reader of all use.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rota_lifecycle::job::Job;
use rota_lifecycle::records::TaskRecord;
use rota_model::usage::Reading;
use rota_model::{JobId, Moment, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::UsageRow;
use serde::{Deserialize, Serialize};

use super::archive::{self, Additions};
use super::tally::Tally;
use super::tasks::{self, Charge};
use crate::clock::Clock;
use crate::messages::{ToDirectory, ToScheduler, ToUsage};
use crate::request::{Outcome, Reply, request};
use crate::store::{Storage, keys, put};

/// How often frameworks' meters are read. A crash loses what they have held since.
const METER_PERIOD: Duration = Duration::from_secs(10);
/// An answer that may be old is given again for this many times as long as it took to find.
const REUSE_FACTOR: u32 = 20;
const ANSWERS_KEPT: usize = 8;

/// What the actor uses of the rest of the manager.
pub(crate) struct UsagePeers {
    pub(crate) clock: Clock,
    pub(crate) storage: Storage,
    pub(crate) scheduler: Recipient<ToScheduler>,
    pub(crate) directory: Recipient<ToDirectory>,
}

/// What is stored about the archive as a whole.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredUsage {
    /// Set if a release with no archive has dropped jobs: any that ended before this may be missing.
    pub(crate) complete_since: Option<Timestamp>,
    /// Jobs that the archive has, and that may not have been deleted yet.
    archived: HashSet<JobId>,
}

impl StoredUsage {
    /// `stored` is `None` at the first start of a release that has an archive.
    pub(crate) fn resume<'a>(
        stored: Option<Self>,
        jobs: impl ExactSizeIterator<Item = &'a Job>,
        last_job: JobId,
        now: Timestamp,
        storage: &Storage,
    ) -> Self {
        if let Some(mut stored) = stored {
            stored.archived =
                jobs.map(|job| job.id).filter(|id| stored.archived.contains(id)).collect();
            return stored;
        }
        let has_dropped_jobs = (jobs.len() as u64) < last_job.0;
        let first_end = jobs.filter_map(|job| job.progress.finished_at).min();
        let complete_since = has_dropped_jobs.then(|| first_end.unwrap_or(now));
        let fresh = Self { complete_since, archived: HashSet::new() };
        // The write is queued by the call, whether or not anything waits for it.
        drop(storage.persist(vec![put(keys::USAGE_STATE.to_vec(), &fresh)]));
        fresh
    }
}

/// Adds expiring jobs and frameworks' meters to the archive, and answers questions about usage.
///
/// It does one thing at a time, so no job reaches the archive while its tasks are being summed.
pub(crate) struct UsageActor {
    peers: Arc<UsagePeers>,
    stored: StoredUsage,
    /// Those of the archived jobs whose expiry a crash cut short, and that have yet to expire again.
    left_over: HashSet<JobId>,
    /// Readings from a router's relays that are not stored yet.
    readings: Vec<Reading>,
    is_reading_due: bool,
    answers: VecDeque<KeptAnswer>,
}

/// An answer that was costly to find.
struct KeptAnswer {
    edges: Vec<Timestamp>,
    rows: Vec<Vec<UsageRow>>,
    good_until: Moment,
}

impl Actor for UsageActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(METER_PERIOD, Self::read_meters_soon);
    }
}

impl Handler<ToUsage> for UsageActor {
    type Result = ();

    fn handle(&mut self, message: ToUsage, ctx: &mut Context<Self>) {
        match message {
            ToUsage::Archive(jobs, reply) => self.archive(jobs, reply, ctx),
            ToUsage::SessionEnded => self.read_meters_soon(ctx),
            ToUsage::Record(reading) => self.readings.push(reading),
            ToUsage::Sum { edges, may_be_old, reply } => self.sum(edges, may_be_old, reply, ctx),
        }
    }
}

impl UsageActor {
    pub(crate) fn new(peers: UsagePeers, stored: StoredUsage) -> Self {
        Self {
            peers: Arc::new(peers),
            left_over: stored.archived.clone(),
            stored,
            readings: Vec::new(),
            is_reading_due: false,
            answers: VecDeque::new(),
        }
    }

    /// Stores the meters' readings shortly, so that all the requests in the mailbox share one.
    fn read_meters_soon(&mut self, ctx: &mut Context<Self>) {
        if std::mem::replace(&mut self.is_reading_due, true) {
            return;
        }
        ctx.run_later(Duration::ZERO, |actor, ctx| {
            actor.is_reading_due = false;
            let peers = actor.peers.clone();
            let readings = std::mem::take(&mut actor.readings);
            ctx.wait(async move { peers.store_readings(readings).await }.into_actor(actor));
        });
    }

    /// Adds the jobs' use to the archive. The sums and the list of archived jobs are one commit, so
    /// no job is counted twice.
    fn archive(&mut self, jobs: Vec<JobId>, reply: Reply<()>, ctx: &mut Context<Self>) {
        // The last round's jobs have been deleted, or this round would not have begun.
        self.stored.archived = self.left_over.iter().chain(&jobs).copied().collect();
        let new_jobs: Vec<_> = jobs.into_iter().filter(|job| !self.left_over.remove(job)).collect();
        let note = put(keys::USAGE_STATE.to_vec(), &self.stored);
        let peers = self.peers.clone();
        let archived = async move {
            let additions = Storage::until_done(|| peers.additions_for(&new_jobs)).await;
            let mut changes = additions.into_changes(&peers.storage).await;
            changes.push(note);
            peers.storage.persist(changes).await;
            reply.send(());
        };
        ctx.wait(archived.into_actor(self));
    }

    fn sum(
        &mut self,
        edges: Vec<Timestamp>,
        may_be_old: bool,
        reply: Outcome<Vec<Vec<UsageRow>>>,
        ctx: &mut Context<Self>,
    ) {
        if reply.is_abandoned() {
            return reply.send(Ok(Vec::new()));
        }
        let began = self.peers.clock.now();
        self.answers.retain(|answer| answer.good_until > began);
        if may_be_old && let Some(kept) = self.answers.iter().find(|kept| kept.edges == edges) {
            return reply.send(Ok(kept.rows.clone()));
        }

        let peers = self.peers.clone();
        let readings = std::mem::take(&mut self.readings);
        let archived = self.stored.archived.clone();
        let tally = Tally::new(edges.clone());
        let summed = async move { peers.sum(tally, readings, &archived).await };
        ctx.wait(summed.into_actor(self).map(move |summed, actor, _| {
            if may_be_old && let Ok(rows) = &summed {
                let now = actor.peers.clock.now();
                let good_until = now + now.since(began) * REUSE_FACTOR;
                actor.answers.truncate(ANSWERS_KEPT - 1);
                actor.answers.push_front(KeptAnswer { edges, rows: rows.clone(), good_until });
            }
            reply.send(summed);
        }));
    }
}

impl UsagePeers {
    /// Reads the scheduler's meters, and stores those readings with the others.
    async fn store_readings(&self, mut readings: Vec<Reading>) {
        // It fails only as the manager stops.
        readings
            .extend(request(&self.scheduler, ToScheduler::ReadMeters).await.unwrap_or_default());
        if readings.is_empty() {
            return;
        }
        let mut additions = Additions::default();
        for reading in readings {
            let stretch = reading.to_stretch(|moment| self.clock.to_wall(moment));
            additions.add(&reading.user, &reading.pool, stretch);
        }
        self.storage.persist(additions.into_changes(&self.storage).await).await;
    }

    async fn additions_for(&self, jobs: &[JobId]) -> Result<Additions, Failure> {
        let now = self.clock.wall();
        let mut additions = Additions::default();
        for &job in jobs {
            let Some(charge) = self.storage.job_record(job).await?.map(Charge::of) else {
                continue;
            };
            let add = |task: TaskRecord| {
                let stretch = task.status.finished_at.and(charge.stretch_of(&task, now));
                if let Some(stretch) = stretch {
                    additions.add(&charge.user, &charge.pool, stretch);
                }
            };
            self.storage.each_task(job, add).await?;
        }
        Ok(additions)
    }

    async fn sum(
        &self,
        mut tally: Tally,
        readings: Vec<Reading>,
        archived: &HashSet<JobId>,
    ) -> Result<Vec<Vec<UsageRow>>, Failure> {
        self.store_readings(readings).await;
        archive::add_to(&mut tally, &self.storage).await?;
        let now = self.clock.wall();
        tasks::add_to(&mut tally, &self.storage, &self.directory, archived, now).await?;
        Ok(tally.into_rows())
    }
}
