//! Listing tasks. They are read from the store, since there may be far too many to keep in memory.

use std::collections::BTreeMap;

use rota_lifecycle::records::{JobRecord, TaskRecord};
use rota_model::job::List;
use rota_model::view::{JobKind, State, TaskView};
use rota_model::{JobId, TaskIndex};
use rota_protocol::calls::{ListTasks, TaskPage};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, PAGE_ROWS, Pages};

use super::live::add_use;
use crate::manager::{CallKind, Serve, Services};
use crate::messages::ToDirectory;
use crate::request::request;
use crate::store::{decode, keys};

impl Serve for ListTasks {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<TaskPage, Failure> {
        let limit = self.limit.clamp(1, PAGE_ROWS);
        let job = services.job(self.job).await?;
        let record = services.storage.job_record(job.id).await?;
        let Some(record) = record.filter(|record| record.kind == JobKind::Batch) else {
            return Ok(TaskPage::default());
        };
        let is_wanted = |state| self.states.is_empty() || self.states.contains(&state);
        // What had not ended when its job did was cancelled.
        let unstarted_state =
            if job.state.is_finished() { State::Cancelled } else { State::Pending };

        let mut page = Page::read(services, job.id, self.from, limit).await?;
        if is_wanted(unstarted_state) {
            page.add_unstarted(&record, self.from, limit as u32);
        }
        let mut tasks = Vec::new();
        for mut task in page.tasks.into_values() {
            if job.state.is_finished() && !task.state.is_finished() {
                task.state = unstarted_state;
            }
            task.cancelling = (task.cancelling || job.cancelling) && task.state == State::Running;
            if is_wanted(task.state) && page.next.is_none_or(|next| task.index < next) {
                tasks.push(task);
            }
        }

        if self.measured {
            add_use(services, &job, &record, &mut tasks).await;
        }
        if job.user == caller.user || caller.is_admin() {
            add_entries(services, &record, &mut tasks).await?;
        } else {
            // A task's message may name its owner's paths.
            for task in &mut tasks {
                task.message = None;
            }
        }
        let next = Pages::cut(&mut tasks).map(|task| task.index).or(page.next);
        Ok(TaskPage { tasks, next })
    }
}

/// Tasks by index, and the index at which the next page starts.
struct Page {
    tasks: BTreeMap<TaskIndex, TaskView>,
    next: Option<TaskIndex>,
}

impl Page {
    /// The running tasks, and the first `limit` stored ones.
    async fn read(
        services: &Services,
        job: JobId,
        from: TaskIndex,
        limit: usize,
    ) -> Result<Self, Failure> {
        // In this order, a task that ends meanwhile is seen at least once.
        let running =
            request(&services.directory, |reply| ToDirectory::RunningTasks(job..=job, reply))
                .await?;
        let prefix = keys::of_job(keys::TASKS, job);
        let stored = services.storage.scan(prefix, keys::task(job, from), limit + 1).await?;

        let mut page = Self { tasks: BTreeMap::new(), next: None };
        for (_, task) in running {
            if task.index >= from {
                page.tasks.insert(task.index, task);
            }
        }
        for (place, (_, value)) in stored.into_iter().enumerate() {
            let TaskRecord { status, cancelling, .. } = decode(value)?;
            // While an attempt runs, the directory knows more of it than a record of its launch does.
            let is_newer = page.tasks.get(&status.index).is_none_or(|running| {
                let has_ended = status.state != State::Running;
                running.attempt < status.attempt || running.attempt == status.attempt && has_ended
            });
            if place == limit {
                page.next = Some(status.index);
            } else if is_newer {
                page.tasks.insert(status.index, TaskView { cancelling, ..status.into() });
            } else if let Some(running) = page.tasks.get_mut(&status.index) {
                running.cancelling = cancelling;
            }
        }
        Ok(page)
    }

    /// A task that is neither running nor stored has never started.
    fn add_unstarted(&mut self, job: &JobRecord, from: TaskIndex, limit: u32) {
        let first = job.tasks.count_below(from);
        let end = first.saturating_add(limit);
        for index in (first..end).map_while(|position| job.tasks.index_at(position)) {
            self.tasks.entry(index).or_insert_with(|| TaskView { index, ..TaskView::default() });
        }
        self.next = job.tasks.index_at(end);
    }
}

/// Gives each task its line of the job's list, or its row. They must be in the order of their indexes.
pub(super) async fn add_entries(
    services: &Services,
    job: &JobRecord,
    tasks: &mut [TaskView],
) -> Result<(), Failure> {
    let Some(list) = job.list.filter(|_| !tasks.is_empty()) else { return Ok(()) };
    let list = List(services.storage.blob(list).await??);
    let columns = list.columns();
    let mut entries = list.entries().zip(job.tasks.iter());
    for task in tasks {
        let entry = entries.find(|&(_, index)| index == task.index);
        task.entry = entry.map(|(entry, _)| match &columns {
            Some(columns) => columns.describe(entry),
            None => String::from_utf8_lossy(entry).into_owned(),
        });
    }
    Ok(())
}
