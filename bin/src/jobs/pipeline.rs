//! A pipeline's file. Its keys are the options of `rota submit`, and are read by the same parser.

use std::ffi::OsString;
use std::path::Path;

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
        let Some(Value::Table(jobs)) = top
            .remove("jobs")
            .filter(|it| it.as_table().is_some_and(|it| it.len() <= limits::PIPELINE_JOBS))
        else {
            return Err(invalid!(
                "a pipeline has 1 to {} jobs, each in a [jobs.NAME]",
                limits::PIPELINE_JOBS
            ));
        };
        let mut shared = given.over(flags(top)?);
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
    let mut own = flags(keys)?.over(shared);
    own.name = Some(name.to_owned());
    let job = own.into_job(
        &words.into_iter().map(OsString::from).collect::<Vec<_>>(),
        is_script,
        is_sent,
    )?;
    Ok(PipelineJob { job, after: list(after), after_any: list(after_any) })
}

fn lower_case(table: Table) -> Table {
    table.into_iter().map(|(key, value)| (key.to_lowercase().replace('_', "-"), value)).collect()
}

/// A list repeats its option, and a table repeats it with each `NAME=VALUE`.
fn flags(keys: Table) -> Result<Flags, Invalid> {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let words = keys.iter().flat_map(|(key, value)| match value {
        Value::Boolean(is_set) => Vec::from_iter(is_set.then(|| format!("--{key}"))),
        Value::Array(values) => values.iter().map(|it| format!("--{key}={}", plain(it))).collect(),
        Value::Table(pairs) => {
            pairs.iter().map(|(name, it)| format!("--{key}={name}={}", plain(it))).collect()
        }
        Value::Datetime(time) => vec![format!("--{key}={time}")],
        _ => vec![format!("--{key}={}", plain(value))],
    });
    Flags::parse(words).map_err(|cause| invalid!("{cause}; each key is an option of `rota submit`"))
}
