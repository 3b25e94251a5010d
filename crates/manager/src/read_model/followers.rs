//! Those who are sent each publication of a job, on behalf of the jobs that wait for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_model::view::{JobView, TaskView};
use rota_model::{JobId, TaskIndex};

use crate::messages::Follower;

/// The followers of each job, by the task that they care about. `None` stands for every task.
#[derive(Default)]
pub(super) struct Followers(BTreeMap<JobId, BTreeMap<Option<TaskIndex>, Vec<Follower>>>);

impl Followers {
    /// Tells a new follower how the job stands, and keeps it unless the job has ended.
    pub(super) fn add(
        &mut self,
        job: Arc<JobView>,
        task: Option<TaskIndex>,
        running: Vec<TaskView>,
        follower: Follower,
    ) {
        let id = job.id;
        let has_ended = job.state.is_finished();
        if follower.send((job, running.into())).is_ok() && !has_ended {
            self.0.entry(id).or_default().entry(task).or_default().push(follower);
        }
    }

    /// A copy of a publication's tasks, if anyone follows its job.
    pub(super) fn wanted(&self, job: JobId, tasks: &[TaskView]) -> Option<Arc<[TaskView]>> {
        self.0.contains_key(&job).then(|| tasks.into())
    }

    /// The followers of one task hear only of that task, and of the job's end.
    pub(super) fn tell(&mut self, job: &Arc<JobView>, tasks: &Arc<[TaskView]>) {
        let Some(by_task) = self.0.get_mut(&job.id) else { return };
        let send = |followers: &mut Vec<Follower>| {
            followers.retain(|follower| follower.send((job.clone(), tasks.clone())).is_ok());
        };
        if job.state.is_finished() {
            for followers in by_task.values_mut() {
                send(followers);
            }
            self.0.remove(&job.id);
            return;
        }
        for task in tasks.iter().map(|task| Some(task.index)).chain([None]) {
            if let Some(followers) = by_task.get_mut(&task) {
                send(followers);
            }
        }
    }
}
