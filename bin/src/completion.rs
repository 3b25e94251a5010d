//! Completing the ids and names that only the cluster knows.
//!
//! A shell's script asks `rota complete` first, and falls back on the commands and options that
//! were written into it.

use std::any::TypeId;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Arg, Command};
use clap_complete::Shell;
use rota_client::Client;
use rota_model::view::State;
use rota_model::{Name, ReservationId, ScheduleId};
use rota_protocol::Failure;
use rota_protocol::calls::{ListJobs, ListPools, ListReservations, ListSchedules};
use rota_submit::{Target, TargetList};

use crate::output;

/// A manager that takes longer than this gives no suggestions, so that the shell does not hang.
const PATIENCE: Duration = Duration::from_secs(2);
/// How many of the latest jobs, and of reservations, are looked at.
const MOST_IDS: usize = 1000;
/// The commands that have no use for a job that has ended.
const FOR_LIVE_JOBS: [&str; 9] =
    ["cancel", "hold", "release", "requeue", "signal", "exec", "forward", "update", "top"];

/// The function that the generated scripts of bash and zsh begin with, and its new name.
const GENERATED: [&str; 2] = ["_rota() {", "_rota_options() {"];
const BASH: &str = r#"_rota() {
    local found
    if found=$("${COMP_WORDS[0]}" complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null); then
        COMPREPLY=($found)
    else
        _rota_options "$@"
    fi
}

"#;
const ZSH: &str = r#"_rota() {
    local found
    if found=$("$words[1]" complete -- "${(@)words[2,CURRENT]}" 2>/dev/null); then
        compadd -Q -- ${(f)found}
    else
        _rota_options "$@"
    fi
}

"#;
const FISH: &str = r#"function __rota_from_cluster
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    $words[1] complete -- $words[2..-1] "$current" 2>/dev/null
end
complete -c rota -f -n '__rota_from_cluster >/dev/null' -a '(__rota_from_cluster)'
"#;

/// Prints a shell's script.
pub(crate) fn script(mut rota: Command, shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut rota, "rota", &mut script);
    let script = String::from_utf8(script)?;
    let [function, renamed] = GENERATED;
    let script = match shell {
        Shell::Bash => script.replacen(function, &format!("{BASH}{renamed}"), 1),
        Shell::Zsh => script.replacen(function, &format!("{ZSH}{renamed}"), 1),
        Shell::Fish => script + FISH,
        _ => script,
    };
    output::bytes(script.as_bytes())
}

/// Prints what the last of `words` may become, or fails if the cluster has no say in that.
pub(crate) async fn complete(mut rota: Command, words: &[String]) -> anyhow::Result<ExitCode> {
    rota.build();
    let Some(gap) = Gap::find(&rota, words) else { return Ok(ExitCode::FAILURE) };
    let values = tokio::time::timeout(PATIENCE, gap.kind.values()).await;
    // Names come from users, and the shell would run one that holds its syntax.
    let is_plain = |letter: char| letter.is_alphanumeric() || "._-/+@".contains(letter);
    for value in values.ok().and_then(Result::ok).unwrap_or_default() {
        if value.starts_with(gap.typed) && value.chars().all(is_plain) {
            output::line(format_args!("{}{value}", gap.before))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The value that is being typed.
#[derive(Debug, PartialEq)]
struct Gap<'a> {
    kind: Kind,
    /// The part of its word that stays: `--exclude=a,`.
    before: &'a str,
    typed: &'a str,
}

/// What a value names.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Job,
    LiveJob,
    Node,
    Pool,
    Schedule,
    Reservation,
}

impl<'a> Gap<'a> {
    /// `words` are those after `rota`, up to the cursor.
    fn find(rota: &Command, words: &'a [String]) -> Option<Self> {
        let (last, earlier) = words.split_last()?;
        let mut command = rota;
        let mut group = rota.get_name();
        let mut open_option = None;
        let mut positionals = 0;
        for word in earlier {
            // bash makes three words of `--pool=a`.
            if word == "=" || open_option.take().is_some() {
                continue;
            }
            if word == "--" {
                return None;
            } else if let Some(long) = word.strip_prefix("--") {
                open_option = option_named(command, long);
            } else if let Some(below) = command.find_subcommand(word) {
                group = command.get_name();
                command = below;
            } else if !word.starts_with('-') {
                positionals += 1;
            }
        }

        let last = if last == "=" { "" } else { last };
        let (argument, value) = match (open_option, last.strip_prefix("--")) {
            (Some(option), _) => (option, last),
            (None, Some(option)) => {
                let (long, value) = option.split_once('=')?;
                (option_named(command, long)?, value)
            }
            (None, None) if last.starts_with('-') => return None,
            (None, None) => (positional(command, positionals)?, last),
        };
        let typed = value.rsplit(',').next()?;
        let before = &last[..last.len() - typed.len()];
        Some(Self { kind: Kind::of(argument, command.get_name(), group)?, before, typed })
    }
}

/// An option that takes a value.
fn option_named<'a>(command: &'a Command, long: &str) -> Option<&'a Arg> {
    let option = command.get_arguments().find(|option| option.get_long() == Some(long))?;
    option.get_action().takes_values().then_some(option)
}

/// The argument that takes the word after so many others.
fn positional(command: &Command, earlier: usize) -> Option<&Arg> {
    let is_a_list = |argument: &&Arg| matches!(argument.get_action(), clap::ArgAction::Append);
    let mut arguments = command.get_positionals().filter(|argument| !argument.is_last_set());
    let list = command.get_positionals().take(earlier).find(is_a_list);
    list.or_else(|| arguments.nth(earlier))
}

impl Kind {
    /// `group` is the command above `command`.
    fn of(argument: &Arg, command: &str, group: &str) -> Option<Self> {
        let parsed_as = argument.get_value_parser().type_id();
        if parsed_as == TypeId::of::<Target>() || parsed_as == TypeId::of::<TargetList>() {
            return Some(if FOR_LIVE_JOBS.contains(&command) { Self::LiveJob } else { Self::Job });
        }
        match argument.get_long() {
            Some("pool") => Some(Self::Pool),
            Some("node" | "nodes" | "exclude" | "prefer") => Some(Self::Node),
            Some("reservation") => Some(Self::Reservation),
            Some(_) => None,
            None if parsed_as == TypeId::of::<ScheduleId>() => Some(Self::Schedule),
            None if parsed_as == TypeId::of::<ReservationId>() || group == "reservation" => {
                Some(Self::Reservation)
            }
            None if parsed_as == TypeId::of::<Name>() && group == "node" => Some(Self::Node),
            None => None,
        }
    }

    async fn values(self) -> Result<Vec<String>, Failure> {
        let mut client = Client::from_env()?;
        client.set_patience(Duration::ZERO);
        Ok(match self {
            Self::Job | Self::LiveJob => {
                let live = vec![State::Pending, State::Running];
                let states = if self == Self::LiveJob { live } else { Vec::new() };
                let query = ListJobs { limit: MOST_IDS, states, ..ListJobs::default() };
                let jobs = client.call(query).await?;
                let last = (!jobs.is_empty()).then(|| "last".to_owned());
                jobs.iter().map(|job| job.id.to_string()).chain(last).collect()
            }
            Self::Node => client.nodes().await?.iter().map(|node| node.name.to_string()).collect(),
            Self::Pool => {
                let pools = client.call(ListPools {}).await?;
                pools.iter().map(|pool| pool.name.to_string()).collect()
            }
            Self::Schedule => {
                let schedules = client.call(ListSchedules {}).await?;
                schedules.iter().map(|schedule| schedule.id.to_string()).collect()
            }
            Self::Reservation => {
                let query = ListReservations { limit: MOST_IDS, ..ListReservations::default() };
                let reservations = client.call(query).await?;
                reservations.iter().filter_map(|view| Some(view.id?.to_string())).collect()
            }
        })
    }
}
