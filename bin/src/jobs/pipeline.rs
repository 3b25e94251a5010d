//! A pipeline's file. Its keys are the options of `rota submit`, and are read by the same parser.

use std::ffi::OsString;
use std::path::Path;

use clap::ArgAction;
use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::{Invalid, Timestamp, invalid, limits, text};
use serde::Deserialize;
use toml::{Table, Value};

use super::options::Flags;
use crate::output::read_input;

const FILE_BYTES: usize = 4 << 20;

pub(crate) struct PipelineFile {
    pub(crate) pipeline: Pipeline,
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) key: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "write a string, or a list of strings")]
enum Words {
    One(String),
    Many(Vec<String>),
}

impl PipelineFile {
    /// A job's own keys win over the command line, and that over the keys at the top of the file.
    pub(crate) fn read(path: &Path, given: Flags) -> Result<Self, Invalid> {
        let file = text::decode(&read_input(path, FILE_BYTES)?);
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Self::parse(&file, name, given).map_err(|cause| invalid!("{}: {cause}", path.display()))
    }

    fn parse(file: &str, name: String, given: Flags) -> Result<Self, Invalid> {
        let mut top = lower_case(file.parse().map_err(|error| invalid!("{error}"))?);
        let jobs = top.remove("jobs");
        let mut shared = given.over(flags(&top)?);
        let Some(Value::Table(jobs)) =
            jobs.filter(|it| it.as_table().is_some_and(|it| it.len() <= limits::PIPELINE_JOBS))
        else {
            return Err(invalid!(
                "a pipeline has 1 to {} jobs, each in a [jobs.NAME]",
                limits::PIPELINE_JOBS
            ));
        };
        if !shared.after.is_empty() || !shared.after_any.is_empty() {
            return Err(invalid!("only a job can wait for others; put `after` in its [jobs.NAME]"));
        }
        let (name, deadline, key) =
            (shared.name.take().unwrap_or(name), shared.deadline.take(), shared.key.take());
        let snapshot =
            shared.send.take().as_deref().map(super::snapshot::pack).transpose()?.map(Into::into);
        let job = |(name, keys): (String, Value)| {
            job(&name, keys, shared.clone(), snapshot.is_some())
                .map_err(|cause| invalid!("[jobs.{name}]: {cause}"))
        };
        let pipeline =
            Pipeline { name, jobs: jobs.into_iter().map(job).collect::<Result<_, _>>()?, snapshot };
        pipeline.levels()?;
        Ok(Self { pipeline, deadline, key })
    }
}

fn job(name: &str, keys: Value, shared: Flags, is_sent: bool) -> Result<PipelineJob, Invalid> {
    let Value::Table(keys) = keys else { return Err(invalid!("it must be a table")) };
    let mut keys = lower_case(keys);
    let mut take = |key| {
        keys.remove(key)
            .map(Words::deserialize)
            .transpose()
            .map_err(|it| invalid!("{key}: {}", it.message()))
    };
    let (command, script, after, after_any) =
        (take("command")?, take("script")?, take("after")?, take("after-any")?);
    let list = |words| match words {
        None => Vec::new(),
        Some(Words::One(word)) => vec![word],
        Some(Words::Many(words)) => words,
    };
    let is_false = |key: &str| keys.get(key) == Some(&Value::Boolean(false));
    let mut own = flags(&keys)?.over(shared).without(is_false);
    let has_braces = matches!(&command, Some(Words::One(line)) if line.contains("{}"));
    let (is_script, words) = match (command, script) {
        (Some(Words::One(line)), None) => (false, vec!["sh".to_owned(), "-c".to_owned(), line]),
        (command @ Some(_), None) => (false, list(command)),
        (None, script @ Some(_)) => (true, list(script)),
        _ => return Err(invalid!("it needs either a `command` or a `script`")),
    };
    if let Some(key) =
        ["name", "deadline", "key", "send"].into_iter().find(|&key| keys.contains_key(key))
    {
        return Err(invalid!("`{key}` is for the whole pipeline; move it to the top of the file"));
    }
    own.name = Some(name.to_owned());
    let job = own.into_job(
        &words.into_iter().map(OsString::from).collect::<Vec<_>>(),
        is_script,
        is_sent,
    )?;
    if has_braces && job.list.is_some() {
        return Err(invalid!(
            "the shell would run whatever {{}} stands for; write \"$ROTA_ENTRY\", or make `command` a list of words"
        ));
    }
    Ok(PipelineJob { job, after: list(after), after_any: list(after_any) })
}

fn lower_case(table: Table) -> Table {
    table.into_iter().map(|(key, value)| (key.to_lowercase().replace('_', "-"), value)).collect()
}

/// A list repeats its option, and a table repeats it with each `NAME=VALUE`.
fn flags(keys: &Table) -> Result<Flags, Invalid> {
    let plain = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Datetime(time) => time.to_string(),
        _ => value.to_string(),
    };
    let mut words = Vec::new();
    for (key, value) in keys {
        match (Flags::action_of(key), value) {
            (None, _) => {
                return Err(invalid!(
                    "`{key}` is not a key; the top of the file has [jobs.NAME], a job has `command`, `script` and \
                     `after`, and both take the options in `rota submit --help`"
                ));
            }
            (Some(ArgAction::SetTrue), Value::Boolean(is_set)) => {
                words.extend(is_set.then(|| format!("--{key}")))
            }
            (Some(ArgAction::Append), Value::Array(values)) => {
                words.extend(values.iter().map(|it| format!("--{key}={}", plain(it))))
            }
            (Some(ArgAction::Append), Value::Table(pairs)) => {
                words.extend(pairs.iter().map(|(name, it)| format!("--{key}={name}={}", plain(it))))
            }
            (_, Value::Array(_) | Value::Table(_) | Value::Boolean(_)) => {
                return Err(invalid!("`{key}` takes one string or number, as --{key} does"));
            }
            _ => words.push(format!("--{key}={}", plain(value))),
        }
    }
    Flags::parse(words).map_err(Invalid)
}
