//! What is made from the commands' own help: completions and man pages.

use std::path::Path;

use anyhow::Context;
use clap::CommandFactory;

use crate::cli::Cli;
use crate::output;

pub(crate) fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rota", &mut script);
    output::bytes(&script)
}

pub(crate) fn man_pages(folder: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .with_context(|| format!("cannot write to {}", folder.display()))
}

#[cfg(test)]
mod tests {
    use clap::{Command, Parser};

    use super::*;

    /// Each with its whole name.
    fn commands(name: String, command: &Command) -> Vec<(String, Command)> {
        let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
        let below = shown.flat_map(|it| commands(format!("{name} {}", it.get_name()), it));
        [(name.clone(), command.clone())].into_iter().chain(below).collect()
    }

    #[test]
    fn every_help_has_an_example_that_parses() {
        for (name, command) in commands("rota".to_owned(), &Cli::command()) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let line = help.strip_prefix("Example:\n  ").filter(|line| line.starts_with(&name));
            let words =
                shlex::split(line.unwrap_or_else(|| panic!("{name} has no example"))).unwrap();
            let parsed = Cli::try_parse_from(words.into_iter().take_while(|word| word != ">"));
            assert!(parsed.is_ok(), "{name}: {}", parsed.err().unwrap());
        }
    }

    #[test]
    fn every_command_and_flag_of_the_first_release_is_still_there() {
        let all = commands("rota".to_owned(), &Cli::command());
        for line in include_str!("../../tests/golden/v1/commands.txt").lines() {
            let (name, flags) = line.split_once(':').unwrap();
            let (_, command) =
                all.iter().find(|it| it.0 == name).unwrap_or_else(|| panic!("{name} is gone"));
            for flag in flags.split_whitespace() {
                assert!(
                    command.get_arguments().any(|it| it.get_long() == Some(flag)),
                    "{name} --{flag} is gone"
                );
            }
        }
    }
}
