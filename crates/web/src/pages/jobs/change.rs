//! The form that changes a job which has not ended, as `rota update` does.

use std::time::Duration;

use maud::html;
use rota_model::Invalid;
use rota_model::job::JobChange;
use rota_model::units::{Mib, Span};
use rota_model::view::JobView;
use rota_protocol::Failure;
use rota_protocol::calls::UpdateJob;
use serde::Deserialize;

use super::shared::{name_of, open_pools, own_job, priority_field};
use crate::pages::kit::form::{field, filled, optional, select, typed};
use crate::pages::kit::{Answer, Page, Request, Viewer, job_path};

/// The form's text. What is empty, or as the job has it, is left alone.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Form {
    name: String,
    pool: String,
    priority: String,
    cpus: String,
    memory: String,
    gpus: String,
    time: String,
    max_running: String,
    begin: String,
}

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    let job = own_job(request).await?;
    page(&request.viewer, &job, &Form::of(&job), None).await
}

pub(crate) async fn change(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let job = own_job(request).await?;
    let form: Form = request.read()?;
    let changed = match form.change_from(&Form::of(&job), viewer) {
        Ok(change) if change.is_empty() => Ok(()),
        Ok(change) => viewer.call(UpdateJob { job: job.id, change, ..UpdateJob::default() }).await,
        Err(invalid) => Err(invalid.into()),
    };
    match changed {
        Ok(()) => Ok(Answer::Redirect(job_path(job.id))),
        Err(failure) => page(viewer, &job, &form, Some(&failure)).await,
    }
}

async fn page(
    viewer: &Viewer,
    job: &JobView,
    form: &Form,
    failure: Option<&Failure>,
) -> Result<Answer, Failure> {
    let mut pools = open_pools(viewer).await?;
    if !pools.iter().any(|pool| *pool == job.pool) {
        pools.push(job.pool.to_string());
    }
    let later_tasks = "For tasks that start from now on";
    let body = html! {
        (viewer.alert(failure))
        form.card.fields method="post" {
            (field("Name", "name", &form.name))
            (select("Pool", "pool", &form.pool, pools.iter().map(|pool| (pool, pool))))
            (priority_field(&form.priority))
            (field("Time limit", "time", &form.time).hint("Tasks that run get it too"))
            (field("CPUs", "cpus", &form.cpus).hint(later_tasks))
            (field("Memory", "memory", &form.memory).hint(later_tasks))
            (field("GPUs", "gpus", &form.gpus).hint(later_tasks))
            (field("Most at once", "max_running", &form.max_running).hint("As before, if empty"))
            (field("Not before", "begin", &form.begin).hint("Such as 18:00, or now"))
            .whole.actions {
                button.primary { "Save" }
                a href=(job_path(job.id)) { "Back to the job" }
            }
        }
    };
    let title = format!("Change job {}: {}", job.id, name_of(job));
    Ok(Page::still(title, body).showing(failure).into())
}

impl Form {
    fn of(job: &JobView) -> Self {
        let time_limit = job.time_limit_s.and_then(|limit| Duration::try_from_secs_f64(limit).ok());
        Self {
            name: job.name.clone(),
            pool: job.pool.to_string(),
            priority: job.priority.to_string(),
            cpus: job.request.cpus.to_string(),
            memory: typed(Some(Mib(job.request.memory_mib)).filter(|memory| memory.0 > 0)),
            gpus: job.request.gpus.to_string(),
            time: typed(time_limit.map(Span)),
            ..Self::default()
        }
    }

    fn change_from(&self, old: &Self, viewer: &Viewer) -> Result<JobChange, Invalid> {
        let edited =
            |text: fn(&Self) -> &str| if text(self) == text(old) { "" } else { text(self) };
        let memory = optional::<Mib>("Memory", edited(|form| &form.memory))?;
        let time_limit = optional::<Span>("Time limit", edited(|form| &form.time))?;
        Ok(JobChange {
            name: optional("Name", edited(|form| &form.name))?,
            pool: optional("Pool", edited(|form| &form.pool))?,
            priority: optional("Priority", edited(|form| &form.priority))?,
            cpus: optional("CPUs", edited(|form| &form.cpus))?,
            memory_mib: memory.map(|memory| memory.0),
            gpus: optional("GPUs", edited(|form| &form.gpus))?,
            time_limit: time_limit.map(|limit| limit.0),
            max_running: optional("Most at once", &self.max_running)?,
            begin: filled(&self.begin).map(|time| viewer.parse_time(time)).transpose()?,
        })
    }
}
