//! Steps of a routed job, which the member that has the task runs and remembers.

use std::sync::Arc;

use async_trait::async_trait;
use rota_lifecycle::records::TaskRecord;
use rota_manager::backend::StepBackend;
use rota_manager::store::{Storage, keys};
use rota_model::step::{Distribution, StepView};
use rota_model::view::JobView;
use rota_model::{Name, TaskIndex};
use rota_protocol::Failure;
use rota_protocol::calls::{BeginStep, ControlStep, ListSteps, StartRanks, WatchStep};
use rota_protocol::step::{StepCursor, StepPage, StepPlan, StepProgress};

use crate::members::Members;
use crate::remote_task::RemoteTask;

/// How many tasks' steps one page looks for.
const PAGE_TASKS: usize = 100;

/// Passes the calls about steps on to members.
pub(crate) struct RoutedSteps {
    pub(crate) storage: Storage,
    pub(crate) members: Arc<Members>,
}

impl RoutedSteps {
    async fn task(&self, job: &JobView, task: TaskIndex) -> Result<RemoteTask, Failure> {
        RemoteTask::locate(&self.members, &self.storage, job, task.into(), "").await
    }
}

#[async_trait(?Send)]
impl StepBackend for RoutedSteps {
    async fn begin_step(
        &self,
        job: &JobView,
        mut call: BeginStep,
    ) -> Result<Option<StepPlan>, Failure> {
        let remote = self.task(job, call.task).await?;
        let listed: &mut [Name] = match &mut call.spec.distribution {
            Distribution::Listed(nodes) => nodes,
            _ => &mut [],
        };
        for node in call.spec.include.iter_mut().chain(&mut call.spec.exclude).chain(listed) {
            *node = remote.client.localise(node);
        }
        let mut plan = remote.call(BeginStep { job: remote.origin.job, ..call }).await?;
        if let Some(plan) = &mut plan {
            plan.attempt += remote.origin.earlier_attempts;
            qualify(&remote, &mut plan.layout.nodes);
        }
        Ok(plan)
    }

    async fn start_ranks(&self, job: &JobView, mut call: StartRanks) -> Result<(), Failure> {
        let remote = self.task(job, call.task).await?;
        for command in &mut call.commands {
            command.alias = Some(job.id);
        }
        remote.call(StartRanks { job: remote.origin.job, ..call }).await
    }

    async fn watch_step(&self, job: &JobView, call: WatchStep) -> Result<StepProgress, Failure> {
        let remote = self.task(job, call.task).await?;
        let attempt = call.attempt.saturating_sub(remote.origin.earlier_attempts);
        let mut progress =
            remote.call(WatchStep { job: remote.origin.job, attempt, ..call }).await?;
        if let StepProgress::Ended(outcome) = &mut progress {
            translate(&remote, &mut outcome.view);
        }
        Ok(progress)
    }

    async fn control_step(&self, job: &JobView, call: ControlStep) -> Result<(), Failure> {
        let remote = self.task(job, call.task).await?;
        remote.call(ControlStep { job: remote.origin.job, ..call }).await
    }

    /// A page with the steps of one task. Only the member that ran the task last is asked, and a
    /// task whose member does not answer is left out.
    async fn list_steps(&self, job: &JobView, call: ListSteps) -> Result<StepPage, Failure> {
        let prefix = keys::of_job(keys::TASKS, job.id);
        let stored =
            self.storage.scan(prefix, keys::task(job.id, call.from.task), PAGE_TASKS + 1).await?;
        let mut page = StepPage::default();
        for (place, (_, value)) in stored.into_iter().enumerate() {
            let task =
                rota_protocol::Document::<TaskRecord>::from_bytes(value).read()?.status.index;
            let from = call.from.max(StepCursor { task, ..StepCursor::default() });
            if place == PAGE_TASKS || !page.steps.is_empty() {
                page.next = Some(from);
                break;
            }
            let Ok(remote) = self.task(job, task).await else { continue };
            let earlier = remote.origin.earlier_attempts;
            let from = StepCursor { attempt: from.attempt.saturating_sub(earlier), ..from };
            let Ok(found) = remote.call(ListSteps { job: remote.origin.job, from }).await else {
                continue;
            };
            page.steps = found.steps;
            page.steps.retain(|step| step.task == task);
            for step in &mut page.steps {
                translate(&remote, step);
            }
            if let Some(next) = found.next.filter(|next| next.task == task) {
                page.next = Some(StepCursor { attempt: next.attempt + earlier, ..next });
                break;
            }
        }
        Ok(page)
    }
}

/// Gives a step the attempt number and the node names that it has at the router.
fn translate(remote: &RemoteTask, step: &mut StepView) {
    step.attempt += remote.origin.earlier_attempts;
    qualify(remote, &mut step.nodes);
}

fn qualify(remote: &RemoteTask, nodes: &mut [Name]) {
    for node in nodes {
        *node = remote.client.qualify(node);
    }
}
