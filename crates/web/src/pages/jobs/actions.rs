//! The buttons on a job's page. Pressing one twice does what pressing it once does.

use maud::{Markup, html};
use rota_model::view::{JobKind, JobView, Reason, State};
use rota_model::{JobId, TaskIndex};
use rota_protocol::Failure;
use rota_protocol::calls::{Action, Control, GetJob};
use serde::{Deserialize, Serialize};

use super::retry::retry_button;
use crate::pages::kit::form::button;
use crate::pages::kit::{Answer, Request, Viewer, address, job_path};

/// The button that was pressed, and the task that it is for.
#[derive(Serialize, Deserialize)]
struct Press {
    action: Button,
    task: Option<TaskIndex>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Button {
    Cancel,
    Hold,
    Release,
}

#[derive(Deserialize)]
struct InPath {
    id: JobId,
}

pub(crate) async fn act(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let InPath { id } = request.read()?;
    let Press { action, task } = request.read()?;
    let action = match action {
        Button::Cancel => Action::Cancel,
        Button::Hold => Action::Hold,
        Button::Release => Action::Release,
    };
    if let Err(failure) = viewer.call(Control { job: id, task, action }).await {
        // A job that has ended meanwhile needs nothing done to it, and its page will say so.
        let job = viewer.call(GetJob { job: id }).await?;
        if !job.state.is_finished() || !viewer.may_act_for(&job.user) {
            return Err(failure);
        }
    }
    Ok(Answer::Redirect(address(&job_path(id), [("task", task)])))
}

/// What the viewer may do to the job as it stands.
pub(super) fn buttons(viewer: &Viewer, job: &JobView) -> Markup {
    let path = job_path(job.id);
    let press = |id, text, action| button(id, text, &path, Press { action, task: None });
    let is_batch = job.kind == JobKind::Batch;
    html! {
        .actions #actions {
            @if !viewer.may_act_for(&job.user) || job.cancelling {
            } @else if !job.state.is_finished() {
                (press("cancel", "Cancel", Button::Cancel))
                @if is_batch && job.reason == Some(Reason::Held) {
                    (press("release", "Release", Button::Release))
                } @else if is_batch && job.tasks.pending > 0 {
                    (press("hold", "Hold", Button::Hold))
                }
                @if is_batch && !job.is_notification {
                    a #change.button href={ (path) "/change" } { "Change" }
                }
            } @else if is_batch && job.state != State::Succeeded {
                a #retry-with.button href={ (path) "/retry" } { "Retry with changes" }
                (retry_button(job))
            }
        }
    }
}

pub(super) fn cancel_task_button(job: JobId, task: TaskIndex) -> Markup {
    let text = html! { "Cancel" span.unseen { " task " (task) } };
    let press = Press { action: Button::Cancel, task: Some(task) };
    button(&format!("cancel-{task}"), text, &job_path(job), press)
}
