//! All that the registry holds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rota_model::view::State;
use rota_model::{JobId, Moment, ReservationId, Timestamp};
use rota_protocol::agent::BlobId;

use super::blobs::Blobs;
use crate::job::{Backlog, Job, Request};
use crate::reply::Outcome;

/// The state machine that knows every stored job. It gives out ids, starts a session for each
/// job, and routes messages to it. See [`crate::Machine`] for how to drive it.
pub struct Registry {
    pub(super) last_id: JobId,
    pub(super) jobs: BTreeMap<JobId, Entry>,
    /// The job that has each key, stored or on its way to the store.
    pub(super) keys: HashMap<blake3::Hash, JobId>,
    /// Submissions on their way to the store, by the id of their first job.
    pub(super) storing: HashMap<JobId, Storing>,
    /// The jobs to tell when each job ends.
    pub(super) dependants: HashMap<JobId, Vec<JobId>>,
    /// The jobs that have ended, by when.
    pub(super) ended: BTreeSet<(Timestamp, JobId)>,
    /// In place of that, the parts that have ended and whose results a router still needs.
    pub(super) unclaimed: BTreeSet<(Timestamp, JobId)>,
    pub(super) blobs: Blobs,
    /// How many live jobs need each reservation that was made for a deadline.
    pub(super) reservations: HashMap<ReservationId, usize>,
    pub(super) expiry: Expiry,
}

/// One stored job.
pub(super) struct Entry {
    pub(super) status: Status,
    pub(super) key: Option<blake3::Hash>,
    pub(super) blobs: Box<[BlobId]>,
    /// It is a part, and its router has not released it since this manager started.
    pub(super) is_awaited: bool,
}

/// Where a stored job is in its life.
pub(super) enum Status {
    /// It has a session.
    Live {
        own_reservation: Option<ReservationId>,
    },
    Ended {
        state: State,
        at: Timestamp,
    },
    /// It has ended, and `rota retry` is bringing it back.
    Reviving(Box<Reviving>),
}

/// A `rota retry` that is under way.
pub(super) struct Reviving {
    /// How the job had ended, which stands if the retry fails.
    pub(super) state: State,
    pub(super) at: Timestamp,
    /// Unset once the store has refused the retry, which is then in doubt.
    pub(super) reply: Option<Outcome<u64>>,
    /// Further retries that came meanwhile. They are refused only once this one is answered, so
    /// that whoever sent one can see what this one has done.
    pub(super) repeats: Vec<Outcome<u64>>,
    /// Requests that came meanwhile. They go to the new session, so that a cancel is not lost.
    pub(super) requests: Vec<Request>,
    /// The job as it will be, once its records are on their way to the store.
    pub(super) revived: Option<(Job, Backlog)>,
}

/// A submission on its way to the store.
pub(super) struct Storing {
    pub(super) jobs: Vec<Job>,
    /// Whoever made it, and whoever has repeated it since.
    pub(super) replies: Vec<Outcome<JobId>>,
}

/// How far the present round of forgetting old jobs has come.
pub(super) enum Expiry {
    Waiting {
        until: Moment,
    },
    /// A job's own records go last, so that a crash leaves it to expire again.
    DeletingTasks {
        jobs: Vec<JobId>,
        blobs: Vec<BlobId>,
    },
    DeletingJobs,
}

impl Registry {
    /// `last_id` is the highest id that has ever been stored.
    pub fn new(last_id: JobId) -> Self {
        Self {
            last_id,
            jobs: BTreeMap::new(),
            keys: HashMap::new(),
            storing: HashMap::new(),
            dependants: HashMap::new(),
            ended: BTreeSet::new(),
            unclaimed: BTreeSet::new(),
            blobs: Blobs::default(),
            reservations: HashMap::new(),
            expiry: Expiry::Waiting { until: Moment::NEVER },
        }
    }

    /// The list that a job is in once it has ended.
    pub(super) fn ends_of(&mut self, job: JobId) -> &mut BTreeSet<(Timestamp, JobId)> {
        if self.jobs[&job].is_awaited { &mut self.unclaimed } else { &mut self.ended }
    }

    pub(super) fn status(&self, job: JobId) -> Option<&Status> {
        self.jobs.get(&job).map(|entry| &entry.status)
    }
}
