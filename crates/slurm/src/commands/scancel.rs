//! `scancel`: cancels jobs or steps, or sends them a signal.

use nix::libc::SIGKILL;
use rota_client::Client;
use rota_model::{Invalid, TaskIndex, invalid};
use rota_protocol::calls::{Action, Control, ControlStep};

use crate::ids::{SlurmId, StepId, indexes_of};
use crate::listing::{Detail, Selection};
use crate::options::{Options, Syntax};
use crate::units;

#[rustfmt::skip]
const SYNTAX: Syntax = Syntax {
    with_value: &[
        "signal/s", "name|jobname/n", "user/u", "partition/p", "account/A", "qos/q",
        "state|states/t", "nodelist/w", "clusters|cluster/M",
    ],
    switches: &["batch/b", "full/f", "me", "quiet/Q", "verbose/v", "hurry/H", "ctld"],
};
const VARIABLES: [(&str, &str); 8] = [
    ("SCANCEL_ACCOUNT", "account"),
    ("SCANCEL_BATCH", "batch"),
    ("SCANCEL_FULL", "full"),
    ("SCANCEL_NAME", "name"),
    ("SCANCEL_PARTITION", "partition"),
    ("SCANCEL_QOS", "qos"),
    ("SCANCEL_STATE", "state"),
    ("SCANCEL_USER", "user"),
];
const FILTERS: [&str; 8] =
    ["name", "user", "me", "partition", "account", "qos", "state", "nodelist"];

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse_own("scancel", &VARIABLES)?;
    let signal = options.read("signal", units::signal)?;
    let mut client = Client::from_env()?;
    let mut first_failure = None;
    for id in targets(&options, &mut client).await? {
        if options.is_set("verbose") {
            eprintln!(
                "scancel: {} job {}",
                if signal.is_some() { "Signalling" } else { "Terminating" },
                id.job
            );
        }
        let outcome = match id.step {
            Some(StepId::Number(step)) => signal_step(&mut client, id, step, signal).await,
            _ => {
                let to_script = options.is_set("batch") || id.step.is_some();
                act_on(&mut client, id, &actions(signal, to_script, options.is_set("full"))).await
            }
        };
        first_failure = first_failure.or(outcome.err());
    }
    match first_failure {
        Some(failure) if !options.is_set("quiet") => Err(failure),
        _ => Ok(()),
    }
}

/// The ids that were given and pass the filters, or with none given, those of all jobs that pass.
async fn targets(options: &Options, client: &mut Client) -> anyhow::Result<Vec<SlurmId>> {
    let mut selection = Selection::new(options, &options.text_words())?;
    if !FILTERS.iter().any(|name| options.is_set(name)) {
        if selection.ids().is_empty() {
            return Err(invalid!("give a job's id, or a filter such as --name or --me").into());
        }
        return Ok(selection.ids().to_vec());
    }
    refuse_empty_filters(options)?;
    let jobs = selection.jobs(client).await?;
    let ids = selection.ids();
    if selection.filters_tasks() {
        if ids.iter().any(|id| id.step.is_some()) {
            return Err(Invalid("--state and --nodelist do not go with a step's id".into()).into());
        }
        let rows = selection.rows(client, jobs, Detail::default()).await?;
        return Ok(rows
            .into_iter()
            .map(|row| SlurmId { job: row.job.id, tasks: row.indexes, step: None })
            .collect());
    }
    Ok(match ids {
        [] => jobs.iter().map(|job| SlurmId { job: job.id, tasks: None, step: None }).collect(),
        _ => ids.iter().filter(|id| jobs.iter().any(|job| job.id == id.job)).cloned().collect(),
    })
}

/// An empty filter or list of ids lets every job through. It most likely comes of a shell variable
/// that was not set.
fn refuse_empty_filters(options: &Options) -> Result<(), Invalid> {
    let is_blank = |text: &str| text.trim_matches(',').is_empty();
    let has_blank_filter = FILTERS.iter().filter_map(|name| options.text(name)).any(is_blank);
    let hosts = options.read("nodelist", units::host_list)?;
    if has_blank_filter || hosts.is_some_and(|hosts| hosts.is_empty()) {
        return Err(invalid!("a filter is empty, and would match every job; give it a value"));
    }
    let words = options.text_words();
    if !words.is_empty() && SlurmId::read_all(&words)?.is_empty() {
        return Err(invalid!("a job's id is empty; give one, or leave it out"));
    }
    Ok(())
}

/// What to do to each job. A signal goes to the job's steps, or with `to_script` to its script's
/// shell alone. With `to_all` it goes to both, and to the shell's descendants too, which a negative
/// number stands for.
fn actions(signal: Option<i32>, to_script: bool, to_all: bool) -> Vec<Action> {
    match signal {
        None | Some(SIGKILL) => vec![Action::Cancel],
        Some(signal) if to_all => {
            vec![Action::SignalSteps(signal), Action::Signal(signal), Action::Signal(-signal)]
        }
        Some(signal) if to_script => vec![Action::Signal(signal)],
        Some(signal) => vec![Action::SignalSteps(signal)],
    }
}

/// Does the actions to all that an id names. It goes on past a refusal, and returns the first one.
pub(super) async fn act_on(
    client: &mut Client,
    mut id: SlurmId,
    actions: &[Action],
) -> anyhow::Result<()> {
    let job = id.find(client).await?;
    let named = id.tasks.filter(|tasks| indexes_of(&job).as_ref() != Some(tasks));
    let tasks: Box<dyn Iterator<Item = Option<TaskIndex>>> = match &named {
        None => Box::new([None].into_iter()),
        Some(tasks) => Box::new(tasks.iter().map(Some)),
    };
    let mut first_failure = None;
    for task in tasks {
        for &action in actions {
            first_failure =
                first_failure.or(client.call(Control { job: job.id, task, action }).await.err());
        }
    }
    first_failure.map_or(Ok(()), |failure| Err(failure.into()))
}

async fn signal_step(
    client: &mut Client,
    mut id: SlurmId,
    step: u32,
    signal: Option<i32>,
) -> anyhow::Result<()> {
    let job = id.find(client).await?;
    let task = match id.tasks.or(indexes_of(&job)) {
        None => 0,
        Some(tasks) if tasks.count() == 1 => tasks.index_at(0).unwrap_or(0),
        Some(_) => {
            return Err(
                invalid!("a step belongs to one member; write {}_INDEX.{step}", job.id).into()
            );
        }
    };
    Ok(client.call(ControlStep { job: job.id, task, step, signal }).await?)
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;

    fn is_refused(words: &[&str]) -> bool {
        let options = SYNTAX.parse("scancel", words.iter().map(OsString::from)).unwrap();
        refuse_empty_filters(&options).is_err()
    }

    #[test]
    fn what_names_nothing_does_not_cancel_everything() {
        assert!(is_refused(&["--name", ""]));
        assert!(is_refused(&["--nodelist", "n[5-1]"]));
        assert!(is_refused(&["--me", ""]));
        assert!(!is_refused(&["--me"]));
        assert!(!is_refused(&["--nodelist", "n[1-5]", "12"]));
    }
}
