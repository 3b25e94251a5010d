//! DirectoryActor: follows what the sessions publish, and answers every listing from that.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use actix::prelude::*;
use rota_model::view::{JobView, NotificationView, State, TaskCounts, TaskView};
use rota_model::{Epoch, JobId, Name, TaskIndex};
use rota_protocol::calls::{Cursor, Event, EventPage, ListJobs};

use crate::cluster::{Reply, messages};
use crate::notifier::{ABOUT_TAG, EVENT_TAG};
use crate::schedules::SCHEDULE_TAG;

/// Events that are kept for followers who have fallen behind.
const BACKLOG: usize = 1 << 15;

#[derive(Default)]
pub(crate) struct DirectoryActor {
    epoch: Epoch,
    jobs: BTreeMap<JobId, Arc<JobView>>,
    /// The store has every other task.
    running: BTreeMap<(JobId, TaskIndex), TaskView>,
    latest: HashMap<Name, JobId>,
    counts: TaskCounts,
    pending_tasks: u64,
    events: VecDeque<Event>,
    /// The sequence number of the next event.
    head: u64,
    /// Who waits for an event of one job, or of any.
    followers: HashMap<Option<JobId>, Vec<Reply<()>>>,
    /// Who waits for a job to end.
    mourners: HashMap<JobId, Vec<Reply<()>>>,
}

pub(crate) enum ToDirectory {
    /// Everything in it has been stored.
    Publish(Arc<JobView>, Vec<TaskView>),
    Announce(Event),
    Forget(JobId),

    Get(JobId, Reply<Option<Arc<JobView>>>),
    Latest(Name, Reply<Option<JobId>>),
    List(ListJobs, Reply<Vec<Arc<JobView>>>),
    Running(std::ops::RangeInclusive<JobId>, Reply<Vec<(JobId, TaskView)>>),
    /// Jobs by their state.
    Count(Reply<TaskCounts>),
    PendingTasks(Reply<u64>),
    Events(Option<Cursor>, Option<JobId>, Reply<EventPage>),
    /// Answers once there is an event after the cursor.
    AwaitEvent(Cursor, Option<JobId>, Reply<()>),
    AwaitEnd(JobId, Reply<()>),
}

messages!(ToDirectory);

impl Actor for DirectoryActor {
    type Context = Context<Self>;
}

impl Handler<ToDirectory> for DirectoryActor {
    type Result = ();

    fn handle(&mut self, message: ToDirectory, _: &mut Context<Self>) {
        match message {
            ToDirectory::Publish(job, tasks) => self.publish(job, tasks),
            ToDirectory::Announce(event) => {
                self.push(event);
                wake(self.followers.remove(&None));
            }
            ToDirectory::Forget(job) => {
                _ = self.jobs.remove(&job).map(|old| *self.counts.of(old.state) -= 1)
            }
            ToDirectory::Get(job, reply) => reply.send(self.jobs.get(&job).cloned()),
            ToDirectory::Latest(user, reply) => reply.send(self.latest.get(&user).copied()),
            ToDirectory::List(query, reply) => reply.send(self.list(&query)),
            ToDirectory::Running(jobs, reply) => {
                let tasks = self.running.range((*jobs.start(), 0)..=(*jobs.end(), TaskIndex::MAX));
                reply.send(tasks.map(|(&(job, _), task)| (job, task.clone())).collect());
            }
            ToDirectory::Count(reply) => reply.send(self.counts),
            ToDirectory::PendingTasks(reply) => reply.send(self.pending_tasks),
            ToDirectory::Events(after, job, reply) => reply.send(self.events_after(after, job)),
            ToDirectory::AwaitEvent(cursor, job, reply) if cursor.sequence == self.head => {
                enqueue(self.followers.entry(job).or_default(), reply);
            }
            ToDirectory::AwaitEnd(job, reply)
                if self.jobs.get(&job).is_some_and(|it| !it.state.is_finished()) =>
            {
                enqueue(self.mourners.entry(job).or_default(), reply);
            }
            ToDirectory::AwaitEvent(.., reply) | ToDirectory::AwaitEnd(_, reply) => reply.send(()),
        }
    }
}

impl DirectoryActor {
    pub(crate) fn new(epoch: Epoch) -> Self {
        Self { epoch, ..Self::default() }
    }

    /// Shows a job that runs a `--notify` command in the record of the job that it is about.
    fn link_notification(&mut self, job: &JobView) -> Option<()> {
        let (event, about) =
            (job.tags.get(EVENT_TAG)?.clone(), job.tags.get(ABOUT_TAG)?.parse().ok()?);
        let all = &mut Arc::make_mut(self.jobs.get_mut(&about).filter(|it| it.user == job.user)?)
            .notifications;
        all.retain(|it| it.job != job.id);
        all.push(NotificationView { event, job: job.id, state: job.state, reason: job.reason });
        all.sort_by_key(|it| it.job);
        Some(())
    }

    fn publish(&mut self, mut job: Arc<JobView>, tasks: Vec<TaskView>) {
        let id = job.id;
        self.link_notification(&job);
        if let Some(old) = self.jobs.get(&id) {
            Arc::make_mut(&mut job).notifications.clone_from(&old.notifications);
        }
        for task in tasks {
            match task.state {
                State::Running => self.running.insert((id, task.index), task.clone()),
                _ => self.running.remove(&(id, task.index)),
            };
            self.push(Event::Task { job: id, task });
        }
        *self.counts.of(job.state) += 1;
        self.pending_tasks += job.tasks.pending;
        match self.jobs.insert(id, job.clone()) {
            Some(old) => {
                *self.counts.of(old.state) -= 1;
                self.pending_tasks -= old.tasks.pending;
            }
            // `last` is a job that its user submitted in person.
            None if job.tags.contains_key(EVENT_TAG) || job.tags.contains_key(SCHEDULE_TAG) => {}
            None => {
                _ = self
                    .latest
                    .entry(job.user.clone())
                    .and_modify(|it| *it = id.max(*it))
                    .or_insert(id)
            }
        }
        if job.state.is_finished() {
            wake(self.mourners.remove(&id));
        }
        self.push(Event::Job { job });
        wake(self.followers.remove(&Some(id)));
        wake(self.followers.remove(&None));
    }

    fn push(&mut self, event: Event) {
        if self.events.len() == BACKLOG {
            self.events.pop_front();
        }
        self.events.push_back(event);
        self.head += 1;
    }

    fn list(&self, query: &ListJobs) -> Vec<Arc<JobView>> {
        let newest_first = self.jobs.range(..query.before.unwrap_or(JobId(u64::MAX))).rev();
        let matches = newest_first.map(|(_, job)| job).filter(|job| {
            (query.states.is_empty() || query.states.contains(&job.state))
                && query.user.as_ref().is_none_or(|user| *user == job.user)
                && query.pool.as_ref().is_none_or(|pool| *pool == job.pool)
                && query.tag.as_ref().is_none_or(|(name, text)| job.tags.get(name) == Some(text))
                && query.search.as_ref().is_none_or(|text| job.name.contains(text))
        });
        matches.take(query.limit).cloned().collect()
    }

    fn events_after(&self, after: Option<Cursor>, of: Option<JobId>) -> EventPage {
        let cursor = Cursor { epoch: self.epoch, sequence: self.head };
        let behind = after.map_or(0, |after| match after.epoch == self.epoch {
            true => self.head.wrapping_sub(after.sequence),
            false => u64::MAX,
        });
        let Some(first) = (self.events.len() as u64).checked_sub(behind) else {
            return EventPage { events: Vec::new(), cursor, missed: true };
        };
        let events = self.events.range(first as usize..).filter(|event| match event {
            _ if of.is_none() => true,
            Event::Job { job } => Some(job.id) == of,
            Event::Task { job, .. } => Some(*job) == of,
            _ => false,
        });
        EventPage { events: events.cloned().collect(), cursor, missed: false }
    }
}

/// Drops those who have stopped waiting whenever the list would have to grow.
fn enqueue(waiting: &mut Vec<Reply<()>>, reply: Reply<()>) {
    if waiting.len() == waiting.capacity() {
        waiting.retain(|reply| !reply.is_closed());
    }
    waiting.push(reply);
}

fn wake(waiting: Option<Vec<Reply<()>>>) {
    waiting.into_iter().flatten().for_each(|reply| reply.send(()));
}
