//! `scontrol update`, of a job or of nodes.

use std::time::Duration;

use anyhow::{Context, bail};
use rota_client::{Client, JobView};
use rota_model::job::JobChange;
use rota_model::{Invalid, invalid};
use rota_protocol::calls::{ChangeNode, NodeChange, UpdateJob};

use crate::ids::SlurmId;
use crate::job::priority;
use crate::times::{self, Tense};
use crate::units;

/// One `Key=value`, with the key in lower case.
struct Setting<'a> {
    key: String,
    value: &'a str,
}

pub(super) async fn run(words: &[String]) -> anyhow::Result<()> {
    let mut settings =
        words.iter().map(|word| read_setting(word)).collect::<Result<Vec<_>, _>>()?;
    let mut client = Client::from_env()?;
    if let Some(ids) = take(&mut settings, &["jobid", "job"]) {
        for mut id in SlurmId::read_all(&[ids])? {
            let job = id.find(&mut client).await?;
            if id.tasks.is_some() && job.tasks.total() > 1 {
                bail!(invalid!("only a whole array can be changed; write JobId={}", job.id));
            }
            let change = read_change(&settings, &job)?;
            client.call(UpdateJob { job: job.id, change, dry_run: false }).await?;
        }
        return Ok(());
    }
    let nodes = take(&mut settings, &["nodename", "node"]);
    let nodes =
        nodes.with_context(|| invalid!("scontrol update needs JobId=ID or NodeName=NAME"))?;
    let change = read_node_change(settings)?;
    for node in units::host_list(nodes)? {
        client.call(ChangeNode { node: node.into(), change: change.clone() }).await?;
    }
    Ok(())
}

fn read_setting(word: &str) -> Result<Setting<'_>, Invalid> {
    let (key, value) = word.split_once('=').ok_or_else(|| invalid!("{word:?} is not Key=value"))?;
    Ok(Setting { key: key.to_lowercase(), value })
}

/// Removes the setting that has one of these keys, and gives its value.
fn take<'a>(settings: &mut Vec<Setting<'a>>, keys: &[&str]) -> Option<&'a str> {
    let position = settings.iter().position(|setting| keys.contains(&setting.key.as_str()))?;
    Some(settings.remove(position).value)
}

fn read_change(settings: &[Setting], job: &JobView) -> Result<JobChange, Invalid> {
    let mut change = JobChange::default();
    for &Setting { ref key, value } in settings {
        match key.as_str() {
            "timelimit" | "timelimit+" | "timelimit-" => {
                let signed = format!("{}{value}", key.trim_start_matches("timelimit"));
                change.time_limit = Some(time_limit(&signed, job)?);
            }
            "jobname" | "name" => change.name = Some(value.to_owned()),
            "partition" => change.pool = Some(value.into()),
            "starttime" | "eligibletime" => change.begin = Some(times::read(value, Tense::Future)?),
            "nice" => change.priority = Some(priority(value)?),
            "arraytaskthrottle" if value == "0" => change.max_running = Some(u32::MAX),
            "arraytaskthrottle" => change.max_running = Some(units::count(value)?),
            _ => {
                return Err(invalid!(
                    "a job's {key} cannot be changed; TimeLimit, JobName, Partition, StartTime, Nice \
                     and ArrayTaskThrottle can, and `rota update` changes sizes"
                ));
            }
        }
    }
    Ok(change)
}

/// A time, or with a sign, how much to add to the job's present limit or take from it.
fn time_limit(text: &str, job: &JobView) -> Result<Duration, Invalid> {
    let Some(amount) = units::time(text.trim_start_matches(['+', '-']))? else {
        return Err(invalid!("a time limit cannot be taken away; give a long one"));
    };
    let present = || {
        let limit = job.time_limit_s.map(Duration::from_secs_f64);
        limit.ok_or_else(|| invalid!("job {} has no time limit to add to or take from", job.id))
    };
    match text.chars().next() {
        Some('+') => Ok(present()?.saturating_add(amount)),
        Some('-') => Ok(present()?.saturating_sub(amount)),
        _ => Ok(amount),
    }
}

fn read_node_change(mut settings: Vec<Setting>) -> Result<NodeChange, Invalid> {
    let reason = take(&mut settings, &["reason"]).map(str::to_owned);
    let state = take(&mut settings, &["state"]).unwrap_or_default();
    if let Some(Setting { key, .. }) = settings.first() {
        return Err(invalid!("a node's {key} cannot be changed; State and Reason can"));
    }
    match state.to_lowercase().as_str() {
        "drain" => Ok(NodeChange::Drain { reason }),
        "down" => Ok(NodeChange::Ban { reason }),
        "resume" | "undrain" | "idle" => Ok(NodeChange::Resume),
        _ => Err(invalid!("a node's State must be DRAIN, DOWN or RESUME")),
    }
}
