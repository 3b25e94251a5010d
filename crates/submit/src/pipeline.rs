//! A pipeline's file. Its keys are the options of `rota submit`, and are read by the same parser.

use std::ffi::OsString;
use std::path::Path;

use clap::ArgAction;
use rota_model::job::Columns;
use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::{Invalid, Timestamp, invalid, limits, text};
use serde::Deserialize;
use toml::{Table, Value};

use crate::draft::{Draft, Program};
use crate::input::read_input;
use crate::options::JobOptions;
use crate::snapshot;

const FILE_BYTES: usize = 4 << 20;
/// The options that a job of a pipeline may not have for itself.
const WHOLE_PIPELINE_KEYS: [&str; 4] = ["name", "deadline", "key", "send"];

/// A pipeline as its file gives it, checked and ready to submit. See `docs/pipelines.md`.
pub struct PipelineFile {
    pub pipeline: Pipeline,
    pub deadline: Option<Timestamp>,
    pub key: Option<String>,
    /// What is allowed and is probably a mistake. The caller shows these to the user.
    pub cautions: Vec<String>,
}

impl PipelineFile {
    /// Reads a file, after which the pipeline is named unless it has a `name`.
    pub fn read(path: &Path, given: JobOptions) -> Result<Self, Invalid> {
        let text = text::decode(&read_input(path, FILE_BYTES)?);
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::parse(&text, &name, given).map_err(|cause| invalid!("{}: {cause}", path.display()))
    }

    /// A job's own keys win over the `given` options, and those over the keys at the top of the file.
    pub fn parse(text: &str, default_name: &str, given: JobOptions) -> Result<Self, Invalid> {
        let mut top = with_option_names(text.parse().map_err(|error| invalid!("{error}"))?);
        let tables = top.remove("jobs");
        let mut shared = given.over(options_in(&top)?);
        let tables = match tables {
            Some(Value::Table(tables)) if tables.len() <= limits::PIPELINE_JOBS => tables,
            _ => {
                let most = limits::PIPELINE_JOBS;
                return Err(invalid!("a pipeline has 1 to {most} jobs, each in a [jobs.NAME]"));
            }
        };
        if !shared.take_parents().is_empty() {
            return Err(invalid!("only a job can wait for others; put `after` in its [jobs.NAME]"));
        }

        let name = shared.name.take().unwrap_or_else(|| default_name.to_owned());
        let snapshot = shared.send.take().as_deref().map(snapshot::pack).transpose()?;
        let mut file = Self {
            pipeline: Pipeline { name, jobs: Vec::new(), snapshot: snapshot.map(Into::into) },
            deadline: shared.deadline.take(),
            key: shared.key.take(),
            cautions: Vec::new(),
        };
        for (name, keys) in tables {
            file.add_job(&name, keys, shared.clone())
                .map_err(|cause| invalid!("[jobs.{name}]: {cause}"))?;
        }
        // This finds unknown parents and cycles.
        file.pipeline.levels()?;
        Ok(file)
    }

    fn add_job(&mut self, name: &str, keys: Value, shared: JobOptions) -> Result<(), Invalid> {
        let Value::Table(keys) = keys else { return Err(invalid!("it must be a table")) };
        let mut keys = with_option_names(keys);
        let command = Words::take(&mut keys, "command")?;
        let script = Words::take(&mut keys, "script")?;
        let mut names_in = |key| {
            Ok::<_, Invalid>(Words::take(&mut keys, key)?.map(Words::into_list).unwrap_or_default())
        };
        let after = names_in("after")?;
        let after_any = names_in("after-any")?;
        let after_fail = names_in("after-fail")?;
        let after_each = names_in("after-each")?;

        let mut options = options_in(&keys)?.over(shared);
        options.name = Some(name.to_owned());
        // `false` has no form as an option, so here it turns off what the job would inherit.
        let is_turned_off = |key: &str| keys.get(key) == Some(&Value::Boolean(false));
        options.hold &= !is_turned_off("hold");
        options.no_requeue &= !is_turned_off("no-requeue");
        options.scratch &= !is_turned_off("scratch");
        options.wait_for_node &= !is_turned_off("wait-for-node");
        // At the top of the file, it is for those jobs that have a list.
        let has_a_list = options.each_line.is_some() || options.each_row.is_some();
        options.list_at_start &= has_a_list || keys.contains_key("list-at-start");
        if is_turned_off("list-at-start") {
            options.list_at_start = false;
            options.prefers_list_at_start = false;
        }

        if let Some(Words::One(line)) = &command {
            check_line_of_shell(line, &options)?;
        }
        let program = program(command, script)?;
        if let Some(key) = WHOLE_PIPELINE_KEYS.into_iter().find(|&key| keys.contains_key(key)) {
            return Err(invalid!(
                "`{key}` is for the whole pipeline; move it to the top of the file"
            ));
        }
        let mut draft = Draft::build(program, options, self.pipeline.snapshot.is_some())?;
        self.cautions.append(&mut draft.cautions);
        let job = draft.into_pipeline_job()?;
        self.pipeline.jobs.push(PipelineJob { job, after, after_any, after_fail, after_each });
        Ok(())
    }
}

/// The value of `command`, `script`, or `after` and its like.
#[derive(Deserialize)]
#[serde(untagged, expecting = "write a string, or a list of strings")]
enum Words {
    One(String),
    Many(Vec<String>),
}

impl Words {
    fn take(keys: &mut Table, key: &str) -> Result<Option<Self>, Invalid> {
        let words = keys.remove(key).map(Self::deserialize).transpose();
        words.map_err(|error| invalid!("{key}: {}", error.message()))
    }

    fn into_list(self) -> Vec<String> {
        match self {
            Self::One(word) => vec![word],
            Self::Many(words) => words,
        }
    }

    fn into_arguments(self) -> Vec<OsString> {
        self.into_list().into_iter().map(OsString::from).collect()
    }
}

/// An entry or a cell that was put into a line of shell would be run as code.
fn check_line_of_shell(line: &str, options: &JobOptions) -> Result<(), Invalid> {
    if options.each_line.is_some() && line.contains("{}") {
        return Err(invalid!(
            "the shell would run whatever {{}} stands for; write \"$ROTA_ENTRY\", or make `command` a list of words"
        ));
    }
    match Columns::first_placeholder(line).filter(|_| options.each_row.is_some()) {
        Some(name) => Err(invalid!(
            "the shell would run whatever {{{name}}} stands for; write \"${}\", or make `command` a list of words",
            Columns::variable_for(name)
        )),
        None => Ok(()),
    }
}

/// A `command` that is one string is a line of shell.
fn program(command: Option<Words>, script: Option<Words>) -> Result<Program, Invalid> {
    match (command, script) {
        (Some(Words::One(line)), None) => {
            Ok(Program::Command(vec!["sh".into(), "-c".into(), line.into()]))
        }
        (Some(command), None) => Ok(Program::Command(command.into_arguments())),
        (None, Some(script)) => Ok(Program::Script(script.into_arguments())),
        _ => Err(invalid!("it needs either a `command` or a `script`")),
    }
}

/// Spells each key as its option is spelt: `Max_Running` becomes `max-running`.
fn with_option_names(table: Table) -> Table {
    table.into_iter().map(|(key, value)| (key.to_lowercase().replace('_', "-"), value)).collect()
}

/// Reads each key as its option. A list repeats the option, and a table repeats it as `NAME=VALUE`.
fn options_in(keys: &Table) -> Result<JobOptions, Invalid> {
    let mut words = Vec::new();
    for (key, value) in keys {
        let Some(action) = JobOptions::action_of(key) else {
            return Err(invalid!(
                "`{key}` is not a key; the top of the file has [jobs.NAME], a job has `command`, `script` and \
                 `after`, and both take the options in `rota submit --help`"
            ));
        };
        match (action, value) {
            (ArgAction::SetTrue, Value::Boolean(true)) => words.push(format!("--{key}")),
            (ArgAction::SetTrue, Value::Boolean(false)) => {}
            (ArgAction::Append, Value::Array(values)) => {
                for value in values {
                    words.push(format!("--{key}={}", unquoted(value)));
                }
            }
            (ArgAction::Append, Value::Table(pairs)) => {
                for (name, value) in pairs {
                    words.push(format!("--{key}={name}={}", unquoted(value)));
                }
            }
            (_, Value::Array(_) | Value::Table(_) | Value::Boolean(_)) => {
                return Err(invalid!("`{key}` takes one string or number, as --{key} does"));
            }
            _ => words.push(format!("--{key}={}", unquoted(value))),
        }
    }
    JobOptions::parse(words)
}

fn unquoted(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Datetime(time) => time.to_string(),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_can_turn_off_a_flag_at_the_top_of_the_file() {
        let spec = |text: &str| {
            let file = PipelineFile::parse(text, "p", JobOptions::default()).unwrap();
            file.pipeline.jobs[0].job.spec.clone()
        };
        let job = "[jobs.a]\ncommand = 'true'";
        for flag in ["hold", "no_requeue", "scratch", "wait_for_node"] {
            assert_ne!(spec(&format!("{flag} = true\n{job}")), spec(job), "{flag}");
            assert_eq!(spec(&format!("{flag} = true\n{job}\n{flag} = false")), spec(job), "{flag}");
        }
    }
}
