//! What an agent remembers of how it was started.
//!
//! Options are kept as the words that were typed, so that one which is added to the command needs
//! nothing here.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Context;
use clap::parser::ValueSource;
use clap::{Args, Command, FromArgMatches};
use rota_agent::membership::Membership;
use rota_client::home::{read_secret, write_secret};
use rota_model::Name;
use serde::{Deserialize, Serialize};

use super::agent_folder::AgentFolder;

/// The options that are about one start, and not about the node.
const FOR_ONE_START: [&str; 4] = ["join", "detach", "reset", "announce"];

/// How this machine's agent was last started.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct AgentSettings {
    /// It stays when the machine's own name changes.
    pub(super) name: Option<Name>,
    /// One word for each: `--cpus=4`.
    pub(super) options: Vec<OsString>,
    /// Where they were typed. Paths in them start there.
    pub(super) typed_in: PathBuf,
}

impl AgentSettings {
    pub(super) fn read(folder: &AgentFolder) -> anyhow::Result<Self> {
        let mut settings: Self = read_secret(&folder.settings())?.unwrap_or_default();
        if let Some(membership) = read_secret::<Membership>(&folder.membership())? {
            settings.name = Some(membership.name);
        }
        Ok(settings)
    }

    pub(super) fn write(&self, folder: &AgentFolder) -> anyhow::Result<()> {
        let file = folder.settings();
        write_secret(&file, self).with_context(|| format!("cannot write {}", file.display()))
    }

    /// Those of the options that are not among `newer`, with whatever value.
    pub(super) fn left_out_of(&self, newer: &[OsString]) -> Vec<OsString> {
        let name = |word: &OsString| {
            word.to_string_lossy().split('=').next().unwrap_or_default().to_owned()
        };
        // A node keeps its name in any case.
        let kept: Vec<_> = newer.iter().map(name).chain(["--name".to_owned()]).collect();
        self.options.iter().filter(|word| !kept.contains(&name(word))).cloned().collect()
    }
}

/// The options of `A` that are worth keeping, among the words after the subcommand's name.
pub(super) fn lasting_options<A: Args>(
    words: impl IntoIterator<Item = OsString>,
) -> Result<Vec<OsString>, clap::Error> {
    let matches = parser::<A>().try_get_matches_from(words)?;
    let mut options = Vec::new();
    for option in parser::<A>().get_arguments() {
        let id = option.get_id().as_str();
        let Some(long) = option.get_long().filter(|long| !FOR_ONE_START.contains(long)) else {
            continue;
        };
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        if !option.get_action().takes_values() {
            options.push(format!("--{long}").into());
            continue;
        }
        for value in matches.get_raw(id).into_iter().flatten() {
            let mut word = OsString::from(format!("--{long}="));
            word.push(value);
            options.push(word);
        }
    }
    Ok(options)
}

/// Reads back what [`lasting_options`] gave.
pub(super) fn parse<A: Args + FromArgMatches>(options: &[OsString]) -> Result<A, clap::Error> {
    A::from_arg_matches(&parser::<A>().try_get_matches_from(options)?)
}

/// Options as a user would type them.
pub(super) fn as_typed(options: &[OsString]) -> String {
    options.join(" ".as_ref()).display().to_string()
}

fn parser<A: Args>() -> Command {
    A::augment_args(Command::new("rota").no_binary_name(true).args_override_self(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Args, Debug, PartialEq)]
    struct Options {
        #[arg(long)]
        join: Option<String>,
        #[arg(short, long)]
        flag: bool,
        #[arg(long, default_value = "1")]
        number: i32,
        #[arg(long, value_delimiter = ',')]
        list: Vec<String>,
    }

    #[test]
    fn options_of_every_kind_come_back_but_a_ticket_does_not() {
        let typed = ["--join", "secret", "-f", "--list", "a=1,b c", "--list=-d", "--number=-4"];
        let kept = lasting_options::<Options>(typed.map(OsString::from)).unwrap();
        let list = ["a=1", "b c", "-d"].map(str::to_owned).into();
        assert_eq!(
            parse::<Options>(&kept).unwrap(),
            Options { join: None, flag: true, number: -4, list }
        );
        assert!(lasting_options::<Options>(["--join=secret".into()]).unwrap().is_empty());
    }
}
