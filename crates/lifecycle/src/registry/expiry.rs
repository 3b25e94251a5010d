//! Forgetting old jobs, a few at a time, so that nothing else waits.

use std::time::Duration;

use rota_model::{JobId, limits};

use super::messages::Effect;
use super::state::{Expiry, Registry, Status};
use crate::machine::World;
use crate::records::Write;

const JOBS_PER_ROUND: usize = 256;
/// Checks for old jobs in one `keep_jobs`, within the two bounds below.
const CHECKS_PER_LIFETIME: u32 = 4;
const SHORTEST_PERIOD: Duration = Duration::from_millis(250);
const LONGEST_PERIOD: Duration = Duration::from_secs(30);
const UNCLAIMED_LIFETIME: Duration = Duration::from_hours(24 * limits::UNCLAIMED_RESULT_DAYS);
/// So many parts are kept for routers, however low `keep_jobs_count` is.
const LEAST_UNCLAIMED: usize = 10_000;

impl Registry {
    pub(super) fn expire_later(&mut self, world: &World) {
        let period = world.config.keep_jobs.0 / CHECKS_PER_LIFETIME;
        let until = world.now + period.clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        self.expiry = Expiry::Waiting { until };
    }

    /// Takes the next step of a round, or begins a round.
    pub(super) fn continue_expiry(&mut self, world: &World, effects: &mut Vec<Effect>) {
        match std::mem::replace(&mut self.expiry, Expiry::DeletingJobs) {
            Expiry::Waiting { .. } | Expiry::DeletingJobs => self.begin_round(world, effects),
            Expiry::DeletingTasks { jobs, blobs } => {
                let mut writes: Vec<Write> = jobs.into_iter().map(Write::DeleteJob).collect();
                for blob in blobs {
                    let was_the_last_use = self.blobs.release(blob);
                    if was_the_last_use {
                        writes.push(Write::DeleteBlob(blob));
                    }
                }
                effects.push(Effect::Delete(writes));
            }
        }
    }

    /// Stops keeping a part for its router.
    pub(super) fn release(&mut self, job: JobId) {
        let Some(entry) = self.jobs.get_mut(&job) else { return };
        entry.is_awaited = false;
        if let Status::Ended { at, .. } = entry.status {
            self.unclaimed.remove(&(at, job));
            self.ended.insert((at, job));
        }
    }

    /// Releases the parts that no router has come for in time.
    fn release_overdue(&mut self, world: &World) {
        let horizon = world.wall.before(UNCLAIMED_LIFETIME);
        while let Some(&(ended_at, job)) = self.unclaimed.first()
            && (ended_at < horizon
                || self.unclaimed.len() > world.config.keep_jobs_count.max(LEAST_UNCLAIMED))
        {
            self.release(job);
        }
    }

    fn begin_round(&mut self, world: &World, effects: &mut Vec<Effect>) {
        self.release_overdue(world);
        let horizon = world.wall.before(world.config.keep_jobs.0);
        let mut jobs = Vec::new();
        let mut blobs = Vec::new();
        while let Some(&(ended_at, job)) = self.ended.first()
            && (ended_at < horizon || self.ended.len() > world.config.keep_jobs_count)
            && jobs.len() < JOBS_PER_ROUND
            && !world.mode.safe
        {
            self.ended.pop_first();
            let entry = self.jobs.remove(&job).expect("an ended job has an entry");
            // After a crash in the middle of an expiry, a newer job may have the same key.
            if let Some(key) = entry.key.filter(|key| self.keys.get(key) == Some(&job)) {
                self.keys.remove(&key);
            }
            effects.push(Effect::Unlist(job));
            blobs.extend(entry.blobs);
            jobs.push(job);
        }
        if jobs.is_empty() {
            return self.expire_later(world);
        }
        effects.push(Effect::DeleteTasks(jobs.clone()));
        self.expiry = Expiry::DeletingTasks { jobs, blobs };
    }
}
