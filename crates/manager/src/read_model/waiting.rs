//! How many jobs each user has waiting in each pool.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use rota_model::view::{JobKind, JobView, State};

use crate::messages::Queue;

/// The counts that `max_waiting_per_user` is held against. They include jobs on their way to the
/// store, so that submissions which come together cannot pass the limit.
#[derive(Default)]
pub(super) struct WaitingJobs(HashMap<Queue, u64>);

impl WaitingJobs {
    /// Follows a job from the way that it was last published, if it was, to the way that it is now.
    pub(super) fn follow(&mut self, old: Option<&JobView>, new: &JobView) {
        let old_queue = old.and_then(queue_of);
        let new_queue = queue_of(new);
        if old_queue == new_queue {
            return;
        }
        if let Some(queue) = old_queue {
            self.subtract(queue, 1);
        }
        if let Some(queue) = new_queue {
            self.add(queue, 1);
        }
    }

    /// Gives the new count.
    pub(super) fn add(&mut self, queue: Queue, jobs: u64) -> u64 {
        let count = self.0.entry(queue).or_default();
        *count += jobs;
        *count
    }

    pub(super) fn subtract(&mut self, queue: Queue, jobs: u64) {
        let Entry::Occupied(mut count) = self.0.entry(queue) else {
            unreachable!("only what was added is subtracted")
        };
        *count.get_mut() = count.get().strict_sub(jobs);
        if *count.get() == 0 {
            count.remove();
        }
    }
}

/// The queue in which a job counts as waiting, if any. A framework's session counts for as long as
/// it lasts, since it need not hold anything.
fn queue_of(job: &JobView) -> Option<Queue> {
    let is_session = job.kind == JobKind::Session && !job.state.is_finished();
    (job.state == State::Pending || is_session)
        .then(|| Queue { user: job.user.clone(), pool: job.pool.clone() })
}
