//! Which of `scontrol`'s commands is meant, and those that act on jobs.

use anyhow::{Context, bail};
use nix::sys::signal::Signal;
use rota_client::Client;
use rota_model::invalid;
use rota_protocol::calls::{Action, GetCommand, GetStatus};

use super::{show, update};
use crate::commands::scancel::act_on;
use crate::ids::SlurmId;
use crate::listing::Selection;
use crate::options::{Options, Syntax};
use crate::process::{own_user, print};
use crate::settings::Settings;
use crate::signals::Signals;

const SYNTAX: Syntax = Syntax {
    with_value: &["clusters|cluster/M"],
    switches: &["oneliner/o", "details/d", "all/a", "quiet/Q", "local"],
};

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse_own("scontrol", &[])?;
    let words = options.text_words();
    let Some((verb, rest)) = words.split_first() else {
        bail!(invalid!("scontrol needs a command, such as `show job`"));
    };
    match (verb.to_lowercase().as_str(), rest) {
        ("show", [subject, names @ ..]) => show::run(&options, subject, names).await,
        ("hold" | "uhold", [_, ..]) => act_on_each(&options, rest, &[Action::Hold]).await,
        ("release", [_, ..]) => act_on_each(&options, rest, &[Action::Release]).await,
        ("update", [_, ..]) => update::run(rest).await,
        ("requeue", [_, ..]) => requeue(&options, rest, &[Action::Requeue]).await,
        ("requeuehold", [_, ..]) => requeue(&options, rest, &[Action::Hold, Action::Requeue]).await,
        ("write", [what, id, file @ ..]) if what == "batch_script" => {
            write_script(id, file.first()).await
        }
        ("ping", []) => {
            Client::from_env()?.call(GetStatus {}).await?;
            print("Slurmctld(primary) at rota is UP")
        }
        _ => bail!(invalid!(
            "scontrol {} is not supported; use show, update, hold, release, requeue, requeuehold, \
             write batch_script or ping",
            words.join(" ")
        )),
    }
}

/// A job that requeues itself is signalled before the answer comes. This process lives on to hear
/// that, since a program such as submitit takes its death for a failure of the job.
async fn requeue(options: &Options, words: &[String], actions: &[Action]) -> anyhow::Result<()> {
    let _unheeded = Signals::listen(&[Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2])?;
    act_on_each(options, words, actions).await
}

/// Each word is a list of ids, `JobId=IDS`, or `JobName=NAME` for the caller's jobs of that name.
/// It goes on past a refusal, and returns the first one.
async fn act_on_each(
    options: &Options,
    words: &[String],
    actions: &[Action],
) -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    let mut ids = Vec::new();
    for word in words {
        match word.split_once('=') {
            Some((key, name)) if key.to_lowercase().ends_with("name") => {
                let mut selection = Selection::new(options, &[""])?;
                selection.users.push(own_user());
                let jobs =
                    selection.jobs(&mut client).await?.into_iter().filter(|job| job.name == name);
                ids.extend(jobs.map(|job| SlurmId { job: job.id, tasks: None, step: None }));
            }
            Some((_, list)) => ids.extend(SlurmId::read_all(&[list])?),
            None => ids.extend(SlurmId::read_all(&[word])?),
        }
    }
    let mut first_failure = None;
    for id in ids {
        first_failure = first_failure.or(act_on(&mut client, id, actions).await.err());
    }
    first_failure.map_or(Ok(()), Err)
}

/// Writes a job's script to `file`, to stdout for `-`, or else to `slurm-ID.sh`.
async fn write_script(id: &str, file: Option<&String>) -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    let job = SlurmId::read(id)?.find(&mut client).await?.id;
    let stored = client.call(GetCommand { job }).await?.script;
    let script = Settings::unwrap_script(
        stored.as_deref().with_context(|| format!("job {job} has no script"))?,
    );
    let path = file.cloned().unwrap_or(format!("slurm-{id}.sh"));
    if path == "-" {
        return Ok(std::io::Write::write_all(&mut std::io::stdout(), script)?);
    }
    std::fs::write(&path, script).with_context(|| format!("cannot write {path}"))?;
    print(format!("batch script for job {id} written to {path}"))
}
