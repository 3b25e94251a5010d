//! The form that submits a job.

use maud::html;
use rota_model::job::{Command, JobSpec, List, Submission};
use rota_model::units::{Mib, Milli, Span};
use rota_model::{Invalid, invalid, text};
use rota_protocol::Failure;
use rota_protocol::calls::Submit;
use serde::Deserialize;

use super::shared::{open_pools, priority_field};
use crate::pages::kit::form::{empty_or, field, filled, key, optional, pairs, select, words};
use crate::pages::kit::{Answer, Page, Request, Viewer, job_path};

/// The lines that give a script options when it is submitted from a shell.
const DIRECTIVES: [&str; 2] = ["#ROTA", "#SBATCH"];

/// The form as it was typed, so that it can be shown again.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Form {
    script: String,
    name: String,
    pool: String,
    priority: String,
    cpus: String,
    memory: String,
    gpus: String,
    time: String,
    array: String,
    max_running: String,
    retries: String,
    after: String,
    require: String,
    reservation: String,
    deadline: String,
    folder: String,
    list: String,
    variables: String,
    hold: bool,
}

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    // Nothing is read from the address, so that a link cannot put a command before someone to run.
    page(&request.viewer, &Form::default(), None).await
}

pub(crate) async fn submit(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let form: Form = request.read()?;
    let submitted = match form.to_submission(viewer) {
        Ok(job) => viewer.call(Submit { job, nonce: request.nonce() }).await,
        Err(invalid) => Err(invalid.into()),
    };
    match submitted {
        Ok(job) => Ok(Answer::Redirect(job_path(job))),
        Err(failure) => page(viewer, &form, Some(&failure)).await,
    }
}

async fn page(viewer: &Viewer, form: &Form, failure: Option<&Failure>) -> Result<Answer, Failure> {
    let pools = empty_or("my usual one", open_pools(viewer).await?);
    let body = html! {
        (viewer.alert(failure))
        form.card.fields method="post" {
            (field("Commands", "script", &form.script).rows(6).required()
                .hint("They run under /bin/sh, unless the first line is a #! line."))
            (field("Name", "name", &form.name).hint("If empty, the first word"))
            (select("Pool", "pool", &form.pool, pools))
            (field("CPUs", "cpus", &form.cpus).hint("For each task; 1 if empty"))
            (field("Memory", "memory", &form.memory).hint("Such as 4G"))
            (field("GPUs", "gpus", &form.gpus).hint("Such as 2, or 0.5"))
            (field("Time limit", "time", &form.time).hint("Such as 1h30m"))
            (field("Array", "array", &form.array).hint("A task for each index, such as 1-100"))
            (field("Folder", "folder", &form.folder).hint("On the node; / if empty"))
            details.whole open[failure.is_some()] {
                summary { "More options" }
                .fields {
                    (priority_field(filled(&form.priority).unwrap_or("normal")))
                    (field("Most at once", "max_running", &form.max_running).hint("Of its tasks"))
                    (field("Retries", "retries", &form.retries).hint("For each task that fails"))
                    (field("After jobs", "after", &form.after).hint("Ids that must succeed first"))
                    (field("Node labels", "require", &form.require).hint("Such as gpu=a100"))
                    (field("Reservation", "reservation", &form.reservation).hint("Its id or name"))
                    (field("Deadline", "deadline", &form.deadline).hint("Such as 06:00, or +8h"))
                    (field("List", "list", &form.list).rows(3)
                        .hint("A task for each line, which it gets in $ROTA_ENTRY."))
                    (field("Variables", "variables", &form.variables).rows(3)
                        .hint("NAME=VALUE, one on each line."))
                }
            }
            .whole.actions {
                (key())
                button.primary { "Submit" }
                label { input type="checkbox" name="hold" value="true" checked[form.hold]; " Hold it until I release it" }
            }
        }
    };
    Ok(Page::still("Submit a job", body).showing(failure).into())
}

impl Form {
    fn to_submission(&self, viewer: &Viewer) -> Result<Submission, Invalid> {
        let command = self.to_command()?;
        let entries = self.list.lines().filter(|line| !line.trim().is_empty());
        let list: String = entries.flat_map(|entry| [entry, "\n"]).collect();
        let list = (!list.is_empty()).then(|| List(list.into()));
        Ok(Submission { spec: self.to_spec(viewer)?, command, list, ..Submission::default() })
    }

    fn to_command(&self) -> Result<Command, Invalid> {
        if filled(&self.script).is_none() {
            return Err(invalid!("Commands: there are none; type what the job is to run"));
        }
        let mut markers = self.script.lines().filter_map(|line| line.split_whitespace().next());
        let is_directive =
            |word: &&str| DIRECTIVES.iter().any(|one| word.eq_ignore_ascii_case(one));
        if let Some(marker) = markers.find(is_directive) {
            return Err(invalid!(
                "Commands: {marker} lines are not read here; put their options in the fields, or \
                 use `rota submit`"
            ));
        }
        let folder = filled(&self.folder).unwrap_or("/");
        if !folder.starts_with('/') {
            return Err(invalid!("Folder: give its whole path, from /"));
        }
        let variables = pairs("Variables", self.variables.lines())?;
        Ok(Command {
            // A script has no file here, so this stands for its name.
            argv: vec!["script".into()],
            // A browser ends each line with a carriage return too.
            script: Some(text::normalise(self.script.trim_start().as_bytes()).into()),
            cwd: folder.into(),
            env: variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            ..Command::default()
        })
    }

    fn to_spec(&self, viewer: &Viewer) -> Result<JobSpec, Invalid> {
        let parents = words(&self.after).filter_map(|id| optional("After jobs", id).transpose());
        let mut spec = JobSpec {
            name: filled(&self.name).unwrap_or(self.first_word()).to_owned(),
            pool: filled(&self.pool).map(Into::into),
            priority: optional("Priority", &self.priority)?.unwrap_or_default(),
            array: optional("Array", &self.array)?,
            max_running: optional("Most at once", &self.max_running)?,
            retries: optional("Retries", &self.retries)?.unwrap_or(0),
            after: parents.collect::<Result<_, _>>()?,
            deadline: filled(&self.deadline).map(|time| viewer.parse_time(time)).transpose()?,
            hold: self.hold,
            ..JobSpec::default()
        };
        if let Some(reservation) = optional("Reservation", &self.reservation)? {
            spec.set_reservation(reservation);
        }
        let shape = &mut spec.shape;
        shape.time_limit = optional::<Span>("Time limit", &self.time)?.map(|limit| limit.0);
        for (label, value) in pairs("Node labels", words(&self.require))? {
            shape.require.insert(label.into(), value.into());
        }
        let amount = &mut shape.resources.amount;
        amount.cpu_milli = optional("CPUs", &self.cpus)?.unwrap_or(Milli(amount.cpu_milli)).0;
        amount.memory_mib = optional("Memory", &self.memory)?.unwrap_or(Mib(0)).0;
        amount.gpu_milli = optional("GPUs", &self.gpus)?.unwrap_or(Milli(0)).0;
        Ok(spec)
    }

    fn first_word(&self) -> &str {
        let commands = self.script.lines().filter(|line| !line.trim_start().starts_with('#'));
        commands.flat_map(str::split_whitespace).next().unwrap_or("script")
    }
}
