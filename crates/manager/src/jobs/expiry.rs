//! Forgetting old jobs, a page of records at a time, so that nothing else waits.

use std::time::Duration;

use actix::prelude::*;
use rota_model::JobId;
use rota_store::Change;

use super::JobsActor;
use crate::directory::ToDirectory;
use crate::records::keys;
use crate::storage::{PAGE, Storage};

const JOBS_AT_ONCE: usize = 256;

impl JobsActor {
    pub(super) fn expire_later(&self, ctx: &mut Context<Self>) {
        let period = self.cluster.config().keep_jobs.0 / 4;
        ctx.run_later(
            period.clamp(Duration::from_millis(250), Duration::from_secs(30)),
            Self::expire,
        );
    }

    fn expire(&mut self, ctx: &mut Context<Self>) {
        let config = self.cluster.config();
        let horizon = self.cluster.clock.wall().before(config.keep_jobs.0);
        let (mut expired, mut blobs) = (Vec::new(), Vec::new());
        while let Some(&(at, job)) = self.finished.first()
            && (at < horizon || self.finished.len() > config.keep_jobs_count)
            && expired.len() < JOBS_AT_ONCE
            && !self.cluster.mode().safe
        {
            self.finished.pop_first();
            let Some(entry) = self.jobs.remove(&job) else { continue };
            entry.key.map(|key| self.keys.remove(&key));
            self.cluster.directory.do_send(ToDirectory::Forget(job));
            blobs.extend(entry.blobs);
            expired.push(job);
        }
        if expired.is_empty() {
            return self.expire_later(ctx);
        }
        // The job's own records go last, so that a crash leaves it to expire again.
        let emptied = delete_tasks(self.cluster.storage.clone(), expired.clone());
        ctx.spawn(emptied.into_actor(self).map(move |(), jobs, ctx| {
            let tables = [keys::JOBS, keys::PROGRESS, keys::COMMANDS, keys::SPREADS];
            let records = expired
                .iter()
                .flat_map(|&job| tables.map(|it| Change::Delete(keys::of_job(it, job))));
            let changes = records
                .chain(blobs.into_iter().flat_map(|blob| jobs.blobs.release(blob)))
                .collect();
            let deleted = jobs.cluster.storage.persist(changes);
            ctx.spawn(deleted.into_actor(jobs).map(|(), jobs, ctx| jobs.expire(ctx)));
        }));
    }
}

async fn delete_tasks(storage: Storage, jobs: Vec<JobId>) {
    let mut changes = Vec::new();
    for job in jobs {
        while let Ok(page) = storage.scan(keys::of_job(keys::TASKS, job), Vec::new(), PAGE).await {
            let is_last = page.len() < PAGE;
            changes.extend(page.into_iter().map(|(key, _)| Change::Delete(key)));
            if changes.len() >= PAGE {
                storage.persist(std::mem::take(&mut changes)).await;
            }
            if is_last {
                break;
            }
        }
    }
    storage.persist(changes).await;
}
