//! DirectoryActor: follows what sessions and nodes publish, and answers every listing from that.

use actix::prelude::*;
use rota_model::view::{JobView, NodeView, TaskView};
use rota_model::{Epoch, JobId};
use rota_protocol::calls::Event;
use rota_protocol::failure;

use super::events::EventLog;
use super::followers::Followers;
use super::jobs::JobList;
use super::nodes::NodeList;
use super::waiters::Waiters;
use super::waiting::WaitingJobs;
use crate::messages::ToDirectory;

/// Owns the lists of jobs and nodes and the log of events, and wakes those who wait on them.
pub(crate) struct DirectoryActor {
    jobs: JobList,
    waiting: WaitingJobs,
    nodes: NodeList,
    events: EventLog,
    /// Who waits for an event of one job, or under `None` for any event.
    event_waiters: Waiters<Option<JobId>>,
    /// Who waits for each job to end.
    end_waiters: Waiters<JobId>,
    followers: Followers,
}

impl Actor for DirectoryActor {
    type Context = Context<Self>;
}

impl Handler<ToDirectory> for DirectoryActor {
    type Result = ();

    fn handle(&mut self, message: ToDirectory, _: &mut Context<Self>) {
        match message {
            ToDirectory::PublishJob(job, tasks) => self.publish_job(*job, tasks),
            ToDirectory::NoteOnJob(job, note) => self.jobs.note(job, note),
            ToDirectory::ForgetJob(job) => self.jobs.remove(job),
            ToDirectory::PublishNode(node) => self.publish_node(*node),
            ToDirectory::ForgetNode(name) => self.nodes.remove(&name),
            ToDirectory::TakePlaces(queue, jobs, reply) => {
                reply.send(self.waiting.add(queue, jobs))
            }
            ToDirectory::GiveBackPlaces(queue, jobs) => self.waiting.subtract(queue, jobs),

            ToDirectory::Job(job, reply) => {
                let unknown = || failure!(NotFound, "there is no job {job}; see `rota jobs --all`");
                reply.send(self.jobs.get(job).cloned().ok_or_else(unknown));
            }
            ToDirectory::LastJob(user, reply) => reply.send(self.jobs.last_of(&user)),
            ToDirectory::Jobs(query, reply) => reply.send(self.jobs.list(&query)),
            ToDirectory::RunningTasks(jobs, reply) => reply.send(self.jobs.running_tasks(jobs)),
            ToDirectory::JobCounts(reply) => reply.send(self.jobs.counts()),
            ToDirectory::PendingTasks(reply) => reply.send(self.jobs.pending_tasks()),
            ToDirectory::Nodes(query, reply) => reply.send(self.nodes.list(query)),
            ToDirectory::NodeTotals(reply) => reply.send(self.nodes.totals()),
            ToDirectory::Events(after, job, reply) => reply.send(self.events.after(after, job)),
            ToDirectory::AwaitEvent(cursor, job, reply) => {
                if cursor == self.events.cursor() {
                    self.event_waiters.add(job, reply);
                } else {
                    reply.send(());
                }
            }
            ToDirectory::Follow(job, task, follower) => {
                if let Some(view) = self.jobs.get(job) {
                    let running = self.jobs.running_tasks(job..=job).into_iter();
                    let wanted = running
                        .map(|(_, running)| running)
                        .filter(|running| task.is_none_or(|index| index == running.index));
                    self.followers.add(view.clone(), task, wanted.collect(), follower);
                }
            }
            ToDirectory::AwaitEnd(job, reply) => {
                if self.jobs.get(job).is_some_and(|view| !view.state.is_finished()) {
                    self.end_waiters.add(job, reply);
                } else {
                    reply.send(());
                }
            }
        }
    }
}

impl DirectoryActor {
    pub(crate) fn new(epoch: Epoch) -> Self {
        Self {
            jobs: JobList::default(),
            waiting: WaitingJobs::default(),
            nodes: NodeList::default(),
            events: EventLog::new(epoch),
            event_waiters: Waiters::default(),
            end_waiters: Waiters::default(),
            followers: Followers::default(),
        }
    }

    fn publish_job(&mut self, job: JobView, tasks: Vec<TaskView>) {
        let id = job.id;
        let followed_tasks = self.followers.wanted(id, &tasks);
        for task in tasks {
            self.jobs.put_task(id, &task);
            self.events.push(Event::Task { job: id, task: Box::new(task) });
        }
        self.waiting.follow(self.jobs.get(id).map(|old| &**old), &job);
        let job = self.jobs.put(job);
        if let Some(tasks) = followed_tasks {
            self.followers.tell(&job, &tasks);
        }
        if job.state.is_finished() {
            self.end_waiters.wake(id);
        }
        self.events.push(Event::Job { job });
        self.event_waiters.wake(Some(id));
        self.event_waiters.wake(None);
    }

    fn publish_node(&mut self, view: NodeView) {
        let node = view.name.clone();
        let state = view.state;
        let earlier_state = self.nodes.put(view);
        if earlier_state != Some(state) {
            self.events.push(Event::Node { node, state });
            self.event_waiters.wake(None);
        }
    }
}
