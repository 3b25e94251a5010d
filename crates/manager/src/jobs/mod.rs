//! JobsActor: gives out ids, keeps keys and dependencies, and starts a SessionActor for each job.

mod expiry;
mod retry;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use actix::prelude::*;
use bytes::Bytes;
use rota_model::view::State;
use rota_model::{JobId, Name, ReservationId, Timestamp};
use rota_protocol::agent::Held;
use rota_protocol::calls::Retry;
use rota_protocol::failure;

use crate::Cluster;
use crate::blobs::{BlobId, Blobs};
use crate::cluster::{Outcome, Reply, messages};
use crate::directory::ToDirectory;
use crate::fleet::Losses;
use crate::records::{CommandRecord, JobRecord, Progress, keys};
use crate::session::{self, Backlog, Job, Notice};
use crate::storage::put;

pub(crate) struct JobsActor {
    cluster: Arc<Cluster>,
    last_id: JobId,
    jobs: BTreeMap<JobId, Entry>,
    keys: HashMap<blake3::Hash, JobId>,
    /// Jobs on their way to the store, and who waits to hear of each.
    storing: HashMap<JobId, Vec<Outcome<JobId>>>,
    /// For each parent, the jobs that wait for it, and whether each needs it to succeed.
    dependants: HashMap<JobId, Vec<(JobId, bool)>>,
    finished: BTreeSet<(Timestamp, JobId)>,
    blobs: Blobs,
    /// How many jobs still need each reservation that was made for them.
    reservations: HashMap<ReservationId, usize>,
}

struct Entry {
    status: Status,
    key: Option<blake3::Hash>,
    blobs: Box<[BlobId]>,
}

enum Status {
    Live {
        session: Recipient<Notice>,
        parents_left: usize,
        reservation: Option<ReservationId>,
    },
    Ended(State, Timestamp),
    /// `rota retry` is storing it as unfinished.
    Reviving,
}

pub(crate) struct NewJob {
    pub(crate) record: JobRecord,
    pub(crate) command: CommandRecord,
    pub(crate) blobs: Vec<(BlobId, Bytes)>,
    /// The jobs of its submission that it waits for, by position, and whether each must succeed.
    pub(crate) siblings: Vec<(usize, bool)>,
}

pub(crate) enum ToJobs {
    /// All or none. The first has the key, and the others' ids follow its own.
    Submit(Vec<NewJob>, Outcome<JobId>),
    FindKey(blake3::Hash, Reply<Option<JobId>>),
    /// Dropped, with any reply in it, if the job has ended.
    Forward(JobId, Notice),
    /// A node holds a process from before. The reply is dropped unless its session wants it.
    Found {
        node: Name,
        held: Box<Held>,
        reply: Reply<Recipient<Notice>>,
    },
    Recovered(Arc<Losses>),
    Ended(JobId, State, Timestamp),
    Retry(Retry, Outcome<u64>),
}

messages!(ToJobs);

impl Actor for JobsActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.expire_later(ctx);
    }
}

impl Handler<ToJobs> for JobsActor {
    type Result = ();

    fn handle(&mut self, message: ToJobs, ctx: &mut Context<Self>) {
        match message {
            ToJobs::Submit(job, reply) => self.submit(job, reply, ctx),
            ToJobs::FindKey(key, reply) => {
                reply.send(self.keys.get(&key).copied().filter(|id| self.jobs.contains_key(id)));
            }
            ToJobs::Forward(job, notice) => self.forward(job, notice),
            ToJobs::Found { node, held, reply } => {
                self.forward(held.tag.job, Notice::Found { node, held, reply });
            }
            ToJobs::Recovered(losses) => {
                self.jobs
                    .keys()
                    .for_each(|&job| self.forward(job, Notice::Recovered(losses.clone())));
            }
            ToJobs::Ended(job, state, at) => self.ended(job, state, at),
            ToJobs::Retry(retry, reply) => self.retry(retry, reply, ctx),
        }
    }
}

impl JobsActor {
    pub(crate) fn new(cluster: Arc<Cluster>, last_id: JobId) -> Self {
        Self {
            cluster,
            last_id,
            jobs: BTreeMap::new(),
            keys: HashMap::new(),
            storing: HashMap::new(),
            dependants: HashMap::new(),
            finished: BTreeSet::new(),
            blobs: Blobs::default(),
            reservations: HashMap::new(),
        }
    }

    /// Takes in a stored job. Parents must come before their dependants.
    pub(crate) fn load(
        &mut self,
        id: JobId,
        record: JobRecord,
        progress: Progress,
        backlog: Backlog,
    ) {
        for blob in record.blobs() {
            self.blobs.acquire(blob, &Bytes::new());
            self.blobs.mark_stored(blob);
        }
        self.keys.extend(record.key.map(|key| (key, id)));
        self.enter(id, record, progress, backlog);
    }

    fn submit(&mut self, mut jobs: Vec<NewJob>, reply: Outcome<JobId>, ctx: &mut Context<Self>) {
        let (key, first) = (jobs[0].record.key, JobId(self.last_id.0 + 1));
        if let Some(&earlier) = key.and_then(|key| self.keys.get(&key)) {
            return match self.storing.get_mut(&earlier) {
                Some(waiting) => waiting.push(reply),
                None => reply.send(Ok(earlier)),
            };
        }
        let mut parents = jobs
            .iter()
            .flat_map(|job| job.record.spec.after.iter().chain(&job.record.spec.after_any));
        if let Some(parent) = parents.find(|parent| !self.jobs.contains_key(parent)) {
            return reply.send(Err(failure!(NotFound, "there is no job {parent} to wait for")));
        }

        let begun = |record: &JobRecord| Progress { held: record.spec.hold, ..Progress::default() };
        let (mut changes, mut written) = (Vec::new(), HashSet::new());
        for NewJob { record, command, blobs, siblings } in &mut jobs {
            self.last_id.0 += 1;
            for &(sibling, strict) in siblings.iter() {
                let parents =
                    if strict { &mut record.spec.after } else { &mut record.spec.after_any };
                parents.push(JobId(first.0 + sibling as u64));
            }
            for (id, content) in blobs.drain(..) {
                let chunks = self.blobs.acquire(id, &content);
                if written.insert(id) {
                    changes.extend(chunks);
                }
            }
            changes.extend([
                put(keys::of_job(keys::JOBS, self.last_id), record),
                put(keys::of_job(keys::COMMANDS, self.last_id), command),
                put(keys::of_job(keys::PROGRESS, self.last_id), &begun(record)),
            ]);
        }
        changes.push(put(keys::LAST_JOB.to_vec(), &self.last_id));
        self.keys.extend(key.map(|key| (key, first)));
        self.storing.insert(first, vec![reply]);
        ctx.spawn(self.cluster.storage.commit(changes).into_actor(self).map(
            move |stored, actor, _| {
                for (NewJob { record, .. }, id) in jobs.into_iter().zip(first.0..) {
                    if stored.is_ok() {
                        record.blobs().for_each(|blob| actor.blobs.mark_stored(blob));
                        let progress = begun(&record);
                        actor.enter(JobId(id), record, progress, Backlog::default());
                    } else {
                        record.blobs().for_each(|blob| drop(actor.blobs.release(blob)));
                        record.key.map(|key| actor.keys.remove(&key));
                    }
                }
                let waiting = actor.storing.remove(&first).unwrap_or_default();
                waiting.into_iter().for_each(|reply| reply.send(stored.clone().map(|()| first)));
            },
        ));
    }

    /// Lists a job that is stored, and starts its session unless it has ended.
    fn enter(&mut self, id: JobId, mut record: JobRecord, progress: Progress, backlog: Backlog) {
        let (key, blobs) = (record.key, record.blobs().collect());
        if progress.state.is_finished() {
            let at = progress.finished_at.unwrap_or_default();
            self.finished.insert((at, id));
            let view = record.view(id, &progress, 0);
            crate::notifier::report_job(&self.cluster, &record, &view);
            self.cluster.directory.do_send(ToDirectory::Publish(view.into(), Vec::new()));
            self.jobs.insert(id, Entry { status: Status::Ended(progress.state, at), key, blobs });
            return;
        }

        let (mut parents_left, mut failed_parent) = (0, None);
        let spec = &mut record.spec;
        let must_succeed = std::mem::take(&mut spec.after).into_iter().map(|parent| (parent, true));
        let must_end =
            std::mem::take(&mut spec.after_any).into_iter().map(|parent| (parent, false));
        for (parent, strict) in must_succeed.chain(must_end).filter(|_| progress.mark == 0) {
            match self.jobs.get(&parent).map(|entry| &entry.status) {
                Some(Status::Live { .. } | Status::Reviving) => {
                    parents_left += 1;
                    self.dependants.entry(parent).or_default().push((id, strict));
                }
                Some(Status::Ended(State::Failed | State::Cancelled, _)) if strict => {
                    failed_parent = Some(parent)
                }
                _ => {}
            }
        }
        let reservation =
            record.own_reservation().inspect(|&id| *self.reservations.entry(id).or_default() += 1);
        let job = Job::new(self.cluster.clone(), id, record, progress);
        let session = session::start(job, backlog, parents_left > 0 || failed_parent.is_some());
        failed_parent.into_iter().for_each(|parent| session.do_send(Notice::ParentFailed(parent)));
        self.jobs.insert(
            id,
            Entry { status: Status::Live { session, parents_left, reservation }, key, blobs },
        );
    }

    fn forward(&self, job: JobId, notice: Notice) {
        if let Some(Entry { status: Status::Live { session, .. }, .. }) = self.jobs.get(&job) {
            session.do_send(notice);
        }
    }

    fn ended(&mut self, job: JobId, state: State, at: Timestamp) {
        tracing::debug!(%job, %state, "the job has ended");
        self.finished.insert((at, job));
        let old = self
            .jobs
            .get_mut(&job)
            .map(|entry| std::mem::replace(&mut entry.status, Status::Ended(state, at)));
        if let Some(Status::Live { reservation: Some(id), .. }) = old
            && *self.reservations.entry(id).and_modify(|jobs| *jobs -= 1).or_default() == 0
        {
            self.reservations.remove(&id);
            self.cluster.give_back(id);
        }
        for (dependant, strict) in self.dependants.remove(&job).unwrap_or_default() {
            let status = self.jobs.get_mut(&dependant).map(|entry| &mut entry.status);
            let Some(Status::Live { session, parents_left, .. }) = status else { continue };
            if strict && state != State::Succeeded {
                session.do_send(Notice::ParentFailed(job));
            } else {
                *parents_left = parents_left.saturating_sub(1);
                if *parents_left == 0 {
                    session.do_send(Notice::ParentsDone);
                }
            }
        }
    }
}
