//! `scancel`: cancels jobs, or sends them a signal.

use nix::libc::SIGKILL;
use rota_client::Client;
use rota_model::{Invalid, invalid};
use rota_protocol::calls::{Action, Control};

use crate::listing::Selection;
use crate::options::{Options, Syntax};
use crate::process::own_arguments;
use crate::units::{self, SlurmId};

const SYNTAX: Syntax = Syntax {
    with_value: &["signal/s", "name/n", "user/u", "partition/p", "clusters/M"],
    switches: &["batch/b", "full/f", "quiet/Q"],
};

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse("scancel", own_arguments())?;
    let mut client = Client::from_env()?;
    let ids = targets(&options, &mut client).await?;
    for action in actions(&options)? {
        let outcome = act_on_each(&mut client, &ids, action).await;
        if !options.is_set("quiet") {
            outcome?;
        }
    }
    Ok(())
}

/// The ids that were given and pass the filters, or with none given, those of all jobs that pass.
async fn targets(options: &Options, client: &mut Client) -> anyhow::Result<Vec<String>> {
    let mut ids = options.text_words();
    if !options.has_any(&["name", "user", "partition"]) {
        if ids.is_empty() {
            return Err(invalid!("give a job's id, --name or --user").into());
        }
        return Ok(ids);
    }
    let passing = Selection::new(options, &ids)?.jobs(client).await?;
    if ids.is_empty() {
        return Ok(passing.iter().map(|job| job.id.to_string()).collect());
    }
    let passes = |id: SlurmId| passing.iter().any(|job| job.id == id.job);
    ids.retain(|id| units::job_id(id).is_ok_and(passes));
    Ok(ids)
}

/// A signal goes to a job's steps, or with `--batch` to its script's shell alone, or with `--full` to
/// both and to that shell's descendants, which a negative number stands for.
fn actions(options: &Options) -> Result<Vec<Action>, Invalid> {
    Ok(match options.read("signal", units::signal)? {
        None | Some(SIGKILL) => vec![Action::Cancel],
        Some(signal) if options.is_set("full") => {
            vec![Action::SignalSteps(signal), Action::Signal(signal), Action::Signal(-signal)]
        }
        Some(signal) if options.is_set("batch") => vec![Action::Signal(signal)],
        Some(signal) => vec![Action::SignalSteps(signal)],
    })
}

/// Acts on every id in `words`, each a list with commas. It goes on past a refusal, and returns the
/// first one.
pub(super) async fn act_on_each(
    client: &mut Client,
    words: &[impl AsRef<str>],
    action: Action,
) -> anyhow::Result<()> {
    let mut first_failure = None;
    for id in words.iter().flat_map(|word| word.as_ref().split_terminator(',')) {
        let SlurmId { job, task } = units::job_id(id)?;
        let outcome = client.call(Control { job, task, action }).await;
        first_failure = first_failure.or(outcome.err());
    }
    match first_failure {
        Some(failure) => Err(failure.into()),
        None => Ok(()),
    }
}
