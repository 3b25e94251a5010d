//! The body of `POST /api/v1/jobs`.

use std::collections::BTreeMap;

use rota_model::ask::{Gang, Shape};
use rota_model::job::{
    Command, JobSpec, List, ListFormat, ListSource, Mail, MailEvent, Need, Parent, Priority,
    Sandbox, Submission,
};
use rota_model::reservation::IdOrName;
use rota_model::step::Mpi;
use rota_model::units::Milli;
use rota_model::{Amount, Invalid, JobId, Name, Resources, Timestamp, invalid, text};
use schemars::JsonSchema;
use serde::Deserialize;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::input::duration;
use super::schemas::reference;

const ONE_CPU: Milli = Milli(1000);

/// The fields mean what the flags of `rota submit` mean.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NewJob {
    /// The program and its arguments; with a script, the script's arguments.
    command: Vec<String>,
    script: Option<String>,
    name: Option<String>,
    /// The working folder, or else `/`.
    chdir: Option<String>,
    env: BTreeMap<String, String>,
    pool: Option<Name>,
    priority: Priority,
    cpus: Option<Milli>,
    memory_mib: u64,
    gpus: Milli,
    resources: BTreeMap<Name, u64>,
    require: BTreeMap<Name, Name>,
    time_limit_s: Option<f64>,
    /// The time from SIGTERM to SIGKILL, up to the pool's `max_grace`.
    grace_s: Option<f64>,
    scratch: bool,
    image: Option<String>,
    /// Each is `SRC[:DST[:ro]]`.
    mounts: Vec<String>,
    array: Option<String>,
    each_line: Option<Vec<String>>,
    /// The text of a table with a header.
    each_row: Option<String>,
    /// The file that gives the tasks, which a node reads once the job's dependencies are met.
    list_at_start: Option<NewListSource>,
    max_running: Option<u32>,
    gang: Option<u32>,
    per_node: Option<u32>,
    mpi: Mpi,
    after: Vec<JobId>,
    after_any: Vec<JobId>,
    after_fail: Vec<JobId>,
    after_each: Vec<JobId>,
    begin: Option<Timestamp>,
    retries: u32,
    no_requeue: bool,
    hold: bool,
    /// A line of shell.
    notify: Option<String>,
    /// The addresses.
    mail: Vec<String>,
    mail_on: Vec<MailEvent>,
    /// Its id, or its name.
    reservation: Option<IdOrName>,
    deadline: Option<Timestamp>,
}

/// A file on the nodes.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum NewListSource {
    EachLine(String),
    EachRow(String),
}

impl From<NewListSource> for ListSource {
    fn from(source: NewListSource) -> Self {
        let (path, format) = match source {
            NewListSource::EachLine(path) => (path, ListFormat::Lines),
            NewListSource::EachRow(path) => (path, ListFormat::Rows),
        };
        Self { path: path.into(), format, expected_tasks: None }
    }
}

impl PartialSchema for NewJob {
    fn schema() -> RefOr<Schema> {
        reference::<Self>()
    }
}

impl ToSchema for NewJob {}

impl NewJob {
    pub(super) fn into_submission(self, key: Option<String>) -> Result<Submission, Invalid> {
        self.check_separators()?;
        if self.per_node.is_some() && self.gang.is_none() {
            return Err(invalid!("per_node spreads a gang; set gang too"));
        }
        if !self.mpi.is_auto() && self.gang.is_none() {
            return Err(invalid!("mpi is for the ranks of a gang; set gang too"));
        }
        let mut words = self.command;
        if self.script.is_some() {
            // A script has no file here, so this stands for its name.
            words.insert(0, "script".to_owned());
        }
        let amount = Amount {
            cpu_milli: self.cpus.unwrap_or(ONE_CPU).0,
            memory_mib: self.memory_mib,
            gpu_milli: self.gpus.0,
        };
        let shape = Shape {
            resources: Resources { amount, named: self.resources },
            require: self.require,
            time_limit: self.time_limit_s.map(duration).transpose()?,
        };
        let mut spec = JobSpec {
            name: self.name.or(words.first().cloned()).unwrap_or_default(),
            pool: self.pool,
            priority: self.priority,
            shape,
            array: self.array.map(|indexes| indexes.parse()).transpose()?,
            list_at_start: self.list_at_start.map(|source| Box::new(source.into())),
            max_running: self.max_running,
            gang: self.gang.map(|size| Gang { size, per_node: self.per_node }),
            mpi: self.mpi,
            after: self.after,
            after_any: self.after_any,
            retries: self.retries,
            no_requeue: self.no_requeue,
            hold: self.hold,
            notify: self.notify,
            mail: Mail::from_options(self.mail, self.mail_on, None),
            deadline: self.deadline,
            grace: self.grace_s.map(duration).transpose()?,
            key,
            ..JobSpec::default()
        };
        spec.set_begin(self.begin);
        for (need, jobs) in [(Need::Fails, self.after_fail), (Need::EachTask, self.after_each)] {
            for job in jobs {
                spec.add_parent(Parent::whole(job, need));
            }
        }
        let mounts = self.mounts.iter().map(|mount| mount.parse()).collect::<Result<_, _>>()?;
        spec.set_sandbox(Sandbox { scratch: self.scratch, image: self.image, mounts });
        if let Some(reservation) = self.reservation {
            spec.set_reservation(reservation);
        }
        let command = Command {
            argv: words.into_iter().map(Into::into).collect(),
            script: self.script.map(|script| text::normalise(script.as_bytes()).into()),
            cwd: self.chdir.unwrap_or("/".to_owned()).into(),
            env: self.env.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            ..Command::default()
        };
        let list = match (self.each_line, self.each_row) {
            (None, None) => None,
            (Some(lines), None) => Some(List::of(None, lines)),
            (None, Some(table)) => {
                Some(ListFormat::Rows.read(table.as_bytes(), &command.argv, &mut Vec::new())?)
            }
            (Some(_), Some(_)) => {
                return Err(invalid!("each_line and each_row both set the tasks; use only one"));
            }
        };
        Ok(Submission { spec, command, list, snapshot: None })
    }

    /// Variables and entries are stored end to end, so none may hold what separates them.
    fn check_separators(&self) -> Result<(), Invalid> {
        let has_bad_name = self.env.keys().any(|name| name.contains(['=', '\0']));
        let has_bad_value = self.env.values().any(|value| value.contains('\0'));
        let has_bad_entry =
            self.each_line.iter().flatten().any(|entry| entry.contains(['\n', '\0']));
        if has_bad_name || has_bad_value || has_bad_entry {
            return Err(invalid!(
                "a variable holds `=` in its name or a NUL, or an entry holds a line feed or a NUL; remove it"
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn per_node_is_refused_without_a_gang() {
        let job = |gang| NewJob { gang, per_node: Some(2), ..NewJob::default() };
        assert!(job(None).into_submission(None).is_err());
        assert!(job(Some(4)).into_submission(None).is_ok());
    }

    #[test]
    fn mpi_is_refused_without_a_gang() {
        let job = |gang| NewJob { gang, mpi: Mpi::Pmix, ..NewJob::default() };
        assert!(job(None).into_submission(None).is_err());
        assert_eq!(job(Some(4)).into_submission(None).unwrap().spec.mpi, Mpi::Pmix);
    }
}
