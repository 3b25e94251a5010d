//! The options that `sbatch` and `srun` share. One that is not listed is refused by name.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use rota_model::{Invalid, invalid};

/// Each is `long`, or `long/s` with its short form.
const WITH_VALUE: &str = "job-name/J partition/p time/t nodes/N ntasks/n ntasks-per-node cpus-per-task/c cpus-per-gpu mem \
    mem-per-cpu mem-per-gpu gres gpus/G gpus-per-node gpus-per-task licenses/L output/o error/e open-mode array/a dependency/d \
    constraint/C chdir/D nodelist/w exclude/x signal export comment account/A reservation wrap";
const SWITCHES: &str = "parsable requeue no-requeue hold/H wait/W exclusive label/l unbuffered/u overlap exact quiet/Q";
/// These cannot change a result.
const IGNORED: &str = "mail-type mail-user hint qos/q wckey profile cpu-bind mem-bind gpu-bind nice time-min clusters/M \
    distribution/m threads-per-core ntasks-per-core switches";

pub(crate) struct Options(ArgMatches);

fn arguments(list: &'static str) -> impl Iterator<Item = Arg> {
    list.split_whitespace().map(|entry| {
        let (long, short) = entry.split_once('/').unwrap_or((entry, ""));
        Arg::new(long).long(long).short(short.chars().next())
    })
}

/// A command with these options, and with any other words kept as `words`.
pub(crate) fn command(
    name: &'static str,
    with_value: &'static str,
    switches: &'static str,
) -> Command {
    Command::new(name)
        .about("Slurm's command of this name, on Rota; see docs/slurm-and-yarn.md")
        .no_binary_name(true)
        .args_override_self(true)
        .disable_help_flag(true)
        .version(concat!("23.11.0 (as Rota ", env!("CARGO_PKG_VERSION"), " speaks it)"))
        .display_name("slurm")
        .arg(Arg::new("help").long("help").action(ArgAction::Help))
        .args(
            arguments(with_value).map(|it| it.action(ArgAction::Append).allow_hyphen_values(true)),
        )
        .args(arguments(switches).map(|it| it.action(ArgAction::SetTrue)))
        .arg(Arg::new("words").num_args(0..).value_parser(clap::value_parser!(OsString)))
}

impl Options {
    pub(crate) fn for_job(
        name: &'static str,
        words: impl IntoIterator<Item = OsString>,
    ) -> Result<Self, Invalid> {
        let command = command(name, WITH_VALUE, SWITCHES)
            .args(arguments(IGNORED))
            .mut_arg("words", |it| it.trailing_var_arg(true));
        Self::parse(command, words)
    }

    pub(crate) fn parse(
        command: Command,
        words: impl IntoIterator<Item = OsString>,
    ) -> Result<Self, Invalid> {
        let name = command.get_name().to_owned();
        command.try_get_matches_from(words).map(Self).map_err(|error| {
            match error.get(clap::error::ContextKind::InvalidArg) {
                _ if !error.use_stderr() => error.exit(),
                Some(option) if error.kind() == clap::error::ErrorKind::UnknownArgument => {
                    invalid!("{name} {option} is not supported; see `{name} --help`")
                }
                _ => invalid!("{name}: {}", error.to_string().lines().next().unwrap_or("")),
            }
        })
    }

    /// Those of `list` that were given.
    fn given(&self, list: &'static str) -> Vec<String> {
        let is_given = |option: &Arg| {
            self.0.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        arguments(list).filter(is_given).map(|option| format!("--{}", option.get_id())).collect()
    }

    pub(crate) fn refuse(&self, list: &'static str, place: &str) -> Result<(), Invalid> {
        self.given(list)
            .first()
            .map_or(Ok(()), |option| Err(invalid!("{option} is not supported {place}")))
    }

    /// One line for all of them, and for those of `also`.
    pub(crate) fn warn_of_ignored(&self, also: &'static str) {
        let given = [self.given(IGNORED), self.given(also)].concat();
        if !given.is_empty() {
            eprintln!("rota: ignoring {}; see docs/slurm-and-yarn.md", given.join(", "));
        }
    }

    /// The last one given wins.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.0.get_many::<String>(name)?.next_back().map(String::as_str)
    }

    /// Every value given, split at commas.
    pub(crate) fn list(&self, name: &str) -> Vec<&str> {
        self.0
            .try_get_many::<String>(name)
            .into_iter()
            .flatten()
            .flatten()
            .flat_map(|it| it.split_terminator(','))
            .collect()
    }

    pub(crate) fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        self.text(name).map(read).transpose().map_err(|cause| invalid!("--{name}: {cause}"))
    }

    pub(crate) fn count(&self, name: &str) -> Result<Option<u32>, Invalid> {
        self.read(name, count)
    }

    pub(crate) fn is_set(&self, name: &str) -> bool {
        self.0.get_flag(name)
    }

    pub(crate) fn words(&self) -> Vec<OsString> {
        self.0.get_many("words").into_iter().flatten().cloned().collect()
    }
}

pub(crate) fn count(text: &str) -> Result<u32, Invalid> {
    text.parse()
        .ok()
        .filter(|count| (1..=1_000_000).contains(count))
        .ok_or_else(|| invalid!("{text:?} is no count from 1 to a million"))
}

pub(crate) fn own_arguments() -> impl Iterator<Item = OsString> {
    std::env::args_os().skip(1)
}
