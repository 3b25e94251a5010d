//! Every job that is kept, as it was last published.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use rota_model::view::{JobView, NotificationView, State, TaskCounts, TaskView};
use rota_model::{JobId, Name, TaskIndex, glob};
use rota_protocol::calls::ListJobs;

use crate::tags;

/// The views of jobs and of their running tasks, and sums over them.
#[derive(Default)]
pub(super) struct JobList {
    jobs: BTreeMap<JobId, Arc<JobView>>,
    /// The store has every other task.
    running_tasks: BTreeMap<(JobId, TaskIndex), TaskView>,
    /// The last job that each user submitted in person.
    last_jobs: HashMap<Name, JobId>,
    /// Of jobs, by their state.
    counts: TaskCounts,
    pending_tasks: u64,
}

impl JobList {
    /// Enters or replaces a job, and gives it as it is now listed.
    pub(super) fn put(&mut self, mut job: JobView) -> Arc<JobView> {
        self.link_notification(&job);
        match self.take(job.id) {
            Some(old) => job.notifications.clone_from(&old.notifications),
            None => self.note_last_job(&job),
        }
        *self.counts.of(job.state) += weight(&job);
        self.pending_tasks += job.tasks.pending;
        let job = Arc::new(job);
        self.jobs.insert(job.id, job.clone());
        job
    }

    pub(super) fn put_task(&mut self, job: JobId, task: &TaskView) {
        if task.state == State::Running {
            self.running_tasks.insert((job, task.index), task.clone());
        } else {
            self.running_tasks.remove(&(job, task.index));
        }
    }

    /// Shows a notification that has no job of its own, in place of any for the same event.
    pub(super) fn note(&mut self, job: JobId, note: NotificationView) {
        let Some(view) = self.jobs.get_mut(&job) else { return };
        let notifications = &mut Arc::make_mut(view).notifications;
        notifications.retain(|old| old.job != job || old.event != note.event);
        notifications.push(note);
    }

    pub(super) fn remove(&mut self, job: JobId) {
        self.take(job);
    }

    pub(super) fn get(&self, job: JobId) -> Option<&Arc<JobView>> {
        self.jobs.get(&job)
    }

    pub(super) fn last_of(&self, user: &Name) -> Option<JobId> {
        self.last_jobs.get(user).copied()
    }

    pub(super) fn counts(&self) -> TaskCounts {
        self.counts
    }

    pub(super) fn pending_tasks(&self) -> u64 {
        self.pending_tasks
    }

    /// Newest first.
    pub(super) fn list(&self, query: &ListJobs) -> Vec<Arc<JobView>> {
        let before = query.before.unwrap_or(JobId(u64::MAX));
        let newest_first = self.jobs.range(..before).rev().map(|(_, job)| job);
        newest_first.filter(|job| matches(query, job)).take(query.limit).cloned().collect()
    }

    pub(super) fn running_tasks(&self, jobs: RangeInclusive<JobId>) -> Vec<(JobId, TaskView)> {
        let tasks = self.running_tasks.range((*jobs.start(), 0)..=(*jobs.end(), TaskIndex::MAX));
        tasks.map(|(&(job, _), task)| (job, task.clone())).collect()
    }

    fn take(&mut self, job: JobId) -> Option<Arc<JobView>> {
        let old = self.jobs.remove(&job)?;
        let count = self.counts.of(old.state);
        *count = count.strict_sub(weight(&old));
        self.pending_tasks = self.pending_tasks.strict_sub(old.tasks.pending);
        Some(old)
    }

    fn note_last_job(&mut self, job: &JobView) {
        let is_automatic = job.is_notification
            || job.tags.contains_key(tags::EVENT)
            || job.tags.contains_key(tags::SCHEDULE);
        if !is_automatic {
            let last = self.last_jobs.entry(job.user.clone()).or_insert(job.id);
            *last = job.id.max(*last);
        }
    }

    /// Shows a job that runs a `--notify` command in the view of the job that it is about.
    fn link_notification(&mut self, job: &JobView) {
        let Some(event) = job.tags.get(tags::EVENT) else { return };
        let about = job.tags.get(tags::ABOUT).and_then(|id| id.parse().ok());
        let subject = about.and_then(|id| self.jobs.get_mut(&id));
        // Anyone can set these tags, so they count only on their own jobs.
        let Some(subject) = subject.filter(|subject| subject.user == job.user) else { return };

        let notifications = &mut Arc::make_mut(subject).notifications;
        notifications.retain(|notification| notification.job != job.id);
        notifications.push(NotificationView {
            event: event.clone(),
            job: job.id,
            state: job.state,
            reason: job.reason,
            message: None,
        });
        notifications.sort_by_key(|notification| notification.job);
    }
}

/// What a job adds to the counts. One that runs a `--notify` command counts only until it ends.
fn weight(job: &JobView) -> u64 {
    u64::from(!(job.is_notification && job.state.is_finished()))
}

fn matches(query: &ListJobs, job: &JobView) -> bool {
    let names_their_tag = |(name, _): &(Name, String)| name == tags::EVENT || name == tags::ABOUT;
    let wants_notifications =
        query.notifications || query.tag.as_ref().is_some_and(names_their_tag);
    (wants_notifications || !job.is_notification)
        && (query.states.is_empty() || query.states.contains(&job.state))
        && query.user.as_ref().is_none_or(|user| *user == job.user)
        && query.pool.as_ref().is_none_or(|pool| *pool == job.pool)
        && query.tag.as_ref().is_none_or(|(name, text)| job.tags.get(name) == Some(text))
        && query.search.as_ref().is_none_or(|text| job.name.contains(text))
        && query.name.as_ref().is_none_or(|pattern| glob::matches(pattern, &job.name))
}
