//! Reading Slurm's command lines. An option that is not listed is refused by name.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use rota_model::{Invalid, invalid};

use crate::units;

/// The argument that collects every word which is not an option.
const WORDS: &str = "words";
const VERSION: &str = concat!("23.11.0 (as Rota ", env!("CARGO_PKG_VERSION"), " speaks it)");

/// The options that a command takes. Each is written `long`, or `long/s` with its short form.
pub(crate) struct Syntax {
    pub(crate) with_value: &'static [&'static str],
    pub(crate) switches: &'static [&'static str],
}

/// What `sbatch` and `srun` share.
#[rustfmt::skip]
const JOB_SYNTAX: Syntax = Syntax {
    with_value: &[
        "job-name/J", "partition/p", "time/t",
        "nodes/N", "ntasks/n", "ntasks-per-node", "cpus-per-task/c", "cpus-per-gpu",
        "mem", "mem-per-cpu", "mem-per-gpu",
        "gres", "gpus/G", "gpus-per-node", "gpus-per-task", "licenses/L",
        "output/o", "error/e", "open-mode",
        "array/a", "dependency/d", "constraint/C", "chdir/D", "nodelist/w", "exclude/x",
        "signal", "export", "comment", "account/A", "reservation", "wrap",
    ],
    switches: &[
        "parsable", "requeue", "no-requeue", "hold/H", "wait/W", "exclusive",
        "label/l", "unbuffered/u", "overlap", "exact", "quiet/Q",
    ],
};

/// The options of a job that cannot change its result. Each takes a value.
#[rustfmt::skip]
const IGNORED: &[&str] = &[
    "mail-type", "mail-user", "hint", "qos/q", "wckey", "profile",
    "cpu-bind", "mem-bind", "gpu-bind", "nice", "time-min", "clusters/M",
    "distribution/m", "threads-per-core", "ntasks-per-core", "switches",
];

impl Syntax {
    /// Reads the arguments of the command `name`.
    pub(crate) fn parse(
        &self,
        name: &'static str,
        words: impl IntoIterator<Item = OsString>,
    ) -> Result<Options, Invalid> {
        Options::parse(self.command(name), words)
    }

    fn command(&self, name: &'static str) -> Command {
        let with_value = arguments(self.with_value)
            .map(|option| option.action(ArgAction::Append).allow_hyphen_values(true));
        let switches = arguments(self.switches).map(|switch| switch.action(ArgAction::SetTrue));
        Command::new(name)
            .about("Slurm's command of this name, on Rota; see docs/slurm-and-yarn.md")
            .no_binary_name(true)
            .args_override_self(true)
            .disable_help_flag(true)
            .version(VERSION)
            .display_name("slurm")
            .arg(Arg::new("help").long("help").action(ArgAction::Help))
            .args(with_value)
            .args(switches)
            .arg(Arg::new(WORDS).num_args(0..).value_parser(clap::value_parser!(OsString)))
    }
}

fn arguments(list: &[&'static str]) -> impl Iterator<Item = Arg> {
    list.iter().map(|&entry| {
        let (long, short) = entry.split_once('/').unwrap_or((entry, ""));
        Arg::new(long).long(long).short(short.chars().next())
    })
}

/// A command line that has been read. Its options are looked up by their long names.
pub(crate) struct Options(ArgMatches);

impl Options {
    /// Reads the arguments of `sbatch` or `srun`, whose options end at the first other word.
    pub(crate) fn for_job(
        name: &'static str,
        words: impl IntoIterator<Item = OsString>,
    ) -> Result<Self, Invalid> {
        let command = JOB_SYNTAX
            .command(name)
            .args(arguments(IGNORED))
            .mut_arg(WORDS, |words| words.trailing_var_arg(true));
        Self::parse(command, words)
    }

    /// With `--help` or `--version`, this prints that and ends the process.
    fn parse(command: Command, words: impl IntoIterator<Item = OsString>) -> Result<Self, Invalid> {
        let name = command.get_name().to_owned();
        let error = match command.try_get_matches_from(words) {
            Ok(matches) => return Ok(Self(matches)),
            Err(help) if !help.use_stderr() => help.exit(),
            Err(error) => error,
        };
        if error.kind() == ErrorKind::UnknownArgument
            && let Some(option) = error.get(ContextKind::InvalidArg)
        {
            return Err(invalid!("{name} {option} is not supported; see `{name} --help`"));
        }
        Err(invalid!("{name}: {}", error.to_string().lines().next().unwrap_or("")))
    }

    /// Those of `list` that were given, each as `--long`.
    fn given(&self, list: &[&'static str]) -> Vec<String> {
        let is_given = |option: &Arg| {
            self.0.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        arguments(list).filter(is_given).map(|option| format!("--{}", option.get_id())).collect()
    }

    /// Fails if any of `list` was given. `place` ends the message.
    pub(crate) fn refuse(&self, list: &[&'static str], place: &str) -> Result<(), Invalid> {
        match self.given(list).first() {
            Some(option) => Err(invalid!("{option} is not supported {place}")),
            None => Ok(()),
        }
    }

    /// Names, in one line, the options of a job that were given and are always ignored, and those
    /// of `also`.
    pub(crate) fn warn_of_ignored(&self, also: &[&'static str]) {
        let given = [self.given(IGNORED), self.given(also)].concat();
        if !given.is_empty() {
            eprintln!("rota: ignoring {}; see docs/slurm-and-yarn.md", given.join(", "));
        }
    }

    /// An option's value. The last one given wins.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.0.get_many::<String>(name)?.next_back().map(String::as_str)
    }

    /// Whether any of these options was given a value.
    pub(crate) fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.text(name).is_some())
    }

    /// Every value given, split at commas. It is empty if the command has no such option.
    pub(crate) fn list(&self, name: &str) -> Vec<&str> {
        match self.0.try_get_many::<String>(name) {
            Ok(Some(values)) => values.flat_map(|value| value.split_terminator(',')).collect(),
            _ => Vec::new(),
        }
    }

    /// An option's value, as `read` makes it out. An error names the option.
    pub(crate) fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(&str) -> Result<T, Invalid>,
    ) -> Result<Option<T>, Invalid> {
        self.text(name).map(read).transpose().map_err(|cause| invalid!("--{name}: {cause}"))
    }

    pub(crate) fn count(&self, name: &str) -> Result<Option<u32>, Invalid> {
        self.read(name, units::count)
    }

    /// Whether a switch was given.
    pub(crate) fn is_set(&self, name: &str) -> bool {
        self.0.get_flag(name)
    }

    /// The arguments that are not options.
    pub(crate) fn words(&self) -> Vec<OsString> {
        self.0.get_many(WORDS).into_iter().flatten().cloned().collect()
    }

    /// The same, as text.
    pub(crate) fn text_words(&self) -> Vec<String> {
        self.words().iter().map(|word| word.to_string_lossy().into_owned()).collect()
    }
}
