//! Reading Slurm's command lines. An option that is not listed is refused by name.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use rota_model::{Invalid, invalid};

use crate::process::own_arguments;
use crate::units;

/// The argument that collects every word which is not an option.
const WORDS: &str = "words";
const VERSION: &str = concat!("23.11.0 (as Rota ", env!("CARGO_PKG_VERSION"), " speaks it)");

/// The options that a command takes.
///
/// Each is written `long`, or `long/s` with its short form. `long|other` has a second name. In
/// `long=` the value may be left out, and is then empty. As with Slurm's own commands, any start of
/// a long name will do if no other has it.
pub(crate) struct Syntax {
    pub(crate) with_value: &'static [&'static str],
    pub(crate) switches: &'static [&'static str],
}

/// What `sbatch`, `salloc` and `srun` share.
#[rustfmt::skip]
const JOB_SYNTAX: Syntax = Syntax {
    with_value: &[
        "job-name/J", "partition/p", "time/t", "begin/b", "deadline",
        "nodes/N", "ntasks/n", "ntasks-per-node|tasks-per-node", "ntasks-per-gpu",
        "cpus-per-task/c", "cpus-per-gpu", "mincpus",
        "mem", "mem-per-cpu", "mem-per-gpu", "exclusive=",
        "gres", "gpus/G", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "tres-per-task",
        "licenses/L", "ntasks-per-socket", "sockets-per-node",
        "output/o", "error/e", "open-mode", "chdir/D", "export",
        "dependency/d", "constraint/C", "nodelist/w", "nodefile/F", "exclude/x", "reservation",
        "signal", "comment", "account/A", "nice=", "mail-type", "mail-user",
    ],
    switches: &["requeue", "no-requeue", "hold/H", "overcommit/O", "quiet/Q"],
};

/// The options of a job that cannot change its result.
#[rustfmt::skip]
const IGNORED: Syntax = Syntax {
    with_value: &[
        "qos/q", "wckey", "priority", "time-min", "clusters|cluster/M", "cluster-constraint",
        "profile", "acctg-freq", "mcs-label", "extra", "prefer", "tmp", "wait-all-nodes",
        "hint", "cpu-bind|cpu_bind", "mem-bind|mem_bind", "gpu-bind", "tres-bind", "gres-flags",
        "distribution/m", "threads-per-core", "ntasks-per-core", "cores-per-socket",
        "extra-node-info/B", "core-spec/S", "thread-spec", "switches", "network", "segment",
        "cpu-freq", "gpu-freq", "power", "delay-boot", "no-kill=/k", "propagate=",
        "oom-kill-step=",
    ],
    switches: &[
        "oversubscribe|share/s", "contiguous", "spread-job", "use-min-nodes", "reboot", "stepmgr",
        "consolidate-segments", "spread-segments", "verbose/v",
    ],
};

/// Options that are ignored only with these values.
const IGNORED_VALUES: [(&str, &[&str]); 2] =
    [("exclusive", &["user", "mcs", "topo"]), ("kill-on-invalid-dep", &["no"])];

/// Within each of these groups, the option that is given last undoes the others.
const RIVALS: [&[&str]; 2] = [&["mem", "mem-per-cpu", "mem-per-gpu"], &["requeue", "no-requeue"]];

impl Syntax {
    /// Reads the arguments of the command `name`.
    pub(crate) fn parse(
        &self,
        name: &'static str,
        words: impl IntoIterator<Item = OsString>,
    ) -> Result<Options, Invalid> {
        let matches = parse(command(name, self.arguments()), words)?;
        Ok(Options { matches, ignored: Vec::new() })
    }

    /// Reads this process's arguments, after those that its variables stand for. Each entry of
    /// `variables` is a variable's name and its option's.
    pub(crate) fn parse_own(
        &self,
        name: &'static str,
        variables: &[(&str, &str)],
    ) -> Result<Options, Invalid> {
        self.parse(name, self.words_from(variables).into_iter().chain(own_arguments()))
    }

    /// The options that these variables stand for. Each entry is a variable's name and its option's.
    pub(crate) fn words_from(&self, variables: &[(&str, &str)]) -> Vec<OsString> {
        let mut words = Vec::new();
        for &(variable, option) in variables {
            let Ok(value) = std::env::var(variable) else { continue };
            words.extend(self.word_for(option, &value).map(OsString::from));
        }
        words
    }

    /// What a variable's value stands for. A value that is empty, `yes`, or a number other than 0
    /// turns a switch on. It does the same for an option whose value may be left out.
    fn word_for(&self, option: &str, value: &str) -> Option<String> {
        let is_named = |entry: &&str| entry.split(['/', '|', '=']).next() == Some(option);
        let syntaxes = [self, &JOB_SYNTAX, &IGNORED];
        let is_switch = syntaxes.iter().any(|syntax| syntax.switches.iter().any(is_named));
        let may_be_bare = |entry: &&str| is_named(entry) && entry.contains('=');
        let is_flag =
            is_switch || syntaxes.iter().any(|syntax| syntax.with_value.iter().any(may_be_bare));
        // The number of `--immediate` is how many seconds to wait, so it must be kept.
        let is_on_by_number =
            option != "immediate" && value.parse::<i64>().is_ok_and(|number| number != 0);
        let is_on = value.is_empty() || value == "yes" || is_on_by_number;
        let is_off = is_flag && value == "0";
        if is_flag && is_on {
            Some(format!("--{option}"))
        } else if is_switch || value.is_empty() || is_off {
            None
        } else {
            Some(format!("--{option}={value}"))
        }
    }

    fn arguments(&self) -> Vec<Arg> {
        let with_value = self.with_value.iter().map(|entry| {
            let option = argument(entry).action(ArgAction::Append);
            if entry.contains('=') {
                option.num_args(0..=1).require_equals(true).default_missing_value("")
            } else {
                option.allow_hyphen_values(true)
            }
        });
        let switches = self.switches.iter().map(|entry| argument(entry).action(ArgAction::SetTrue));
        with_value.chain(switches).collect()
    }
}

/// Slurm writes the optional value of a short option with nothing between, as in `-I60` and `-K1`.
/// clap needs `-I=60`.
fn with_equals_sign(word: &OsString) -> OsString {
    match word.to_str().and_then(|text| text.split_at_checked(2)) {
        Some((option @ ("-I" | "-K"), value)) if value.parse::<u32>().is_ok() => {
            format!("{option}={value}").into()
        }
        _ => word.clone(),
    }
}

fn argument(entry: &'static str) -> Arg {
    let (names, short) = entry.split_once('/').unwrap_or((entry, ""));
    let mut names = names.trim_end_matches('=').split('|');
    let long = names.next().expect("a split has a first part");
    Arg::new(long).long(long).aliases(names).short(short.chars().next())
}

fn command(name: &'static str, arguments: Vec<Arg>) -> Command {
    Command::new(name)
        .about("Slurm's command of this name, on Rota; see docs/slurm.md")
        .no_binary_name(true)
        .args_override_self(true)
        .infer_long_args(true)
        .disable_help_flag(true)
        .version(VERSION)
        .display_name("slurm")
        .arg(Arg::new("help").long("help").alias("usage").action(ArgAction::Help))
        .args(arguments)
        .arg(Arg::new(WORDS).num_args(0..).value_parser(clap::value_parser!(OsString)))
}

/// With `--help` or `--version`, this prints that and ends the process.
fn parse(
    command: Command,
    words: impl IntoIterator<Item = OsString>,
) -> Result<ArgMatches, Invalid> {
    let name = command.get_name().to_owned();
    let error = match command.try_get_matches_from(words) {
        Ok(matches) => return Ok(matches),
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

/// A command line that has been read. Its options are looked up by their long names, and one that
/// the command does not have counts as not given.
pub(crate) struct Options {
    matches: ArgMatches,
    /// The options that the command takes and does nothing with.
    ignored: Vec<String>,
}

impl Options {
    /// Reads the arguments of a command that makes a job. Its options end at the first other word.
    /// An entry of its `own` replaces the shared one of that name, be that used or ignored.
    pub(crate) fn for_job(
        name: &'static str,
        own: &Syntax,
        words: impl IntoIterator<Item = OsString>,
    ) -> Result<Self, Invalid> {
        let mut arguments = own.arguments();
        let mut add_shared = |shared: &Syntax| {
            let mut added = shared.arguments();
            added.retain(|new| arguments.iter().all(|old| old.get_id() != new.get_id()));
            let names: Vec<_> = added.iter().map(|option| option.get_id().to_string()).collect();
            arguments.extend(added);
            names
        };
        add_shared(&JOB_SYNTAX);
        let ignored = add_shared(&IGNORED);

        let mut command =
            command(name, arguments).mut_arg(WORDS, |words| words.trailing_var_arg(true));
        for group in RIVALS {
            for &member in group {
                command = command.mut_arg(member, |option| option.overrides_with_all(group));
            }
        }
        Ok(Self { matches: parse(command, words)?, ignored })
    }

    /// Reads the arguments of `srun` or `salloc`, which end in the user's own command. That command
    /// is kept as it was typed, even where a word of it looks like `-K1`.
    pub(crate) fn for_job_with_command(
        name: &'static str,
        own: &Syntax,
        words: &[OsString],
    ) -> Result<Self, Invalid> {
        let mut rewritten: Vec<_> = words.iter().map(with_equals_sign).collect();
        // Only the parser knows which options take a value, and so where the command begins.
        let command_length = Self::for_job(name, own, rewritten.clone())?.words().len();
        let command_start = words.len() - command_length;
        rewritten[command_start..].clone_from_slice(&words[command_start..]);
        Self::for_job(name, own, rewritten)
    }

    /// Whether an option was given, with a value or without.
    pub(crate) fn is_set(&self, name: &str) -> bool {
        self.matches.ids().any(|id| id == name)
            && self.matches.value_source(name) == Some(ValueSource::CommandLine)
    }

    /// Those of `names` that were given, each as `--long`.
    fn given(&self, names: &[impl AsRef<str>]) -> Vec<String> {
        let names = names.iter().map(AsRef::as_ref);
        names.filter(|name| self.is_set(name)).map(|name| format!("--{name}")).collect()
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
        let given = self.ignored_options(also);
        if !given.is_empty() {
            eprintln!("rota: ignoring {}; see docs/slurm.md", given.join(", "));
        }
    }

    /// The options that `warn_of_ignored` names.
    pub(crate) fn ignored_options(&self, also: &[&'static str]) -> Vec<String> {
        let mut given = [self.given(&self.ignored), self.given(also)].concat();
        for (name, ignored_values) in IGNORED_VALUES {
            let value = self.text(name).filter(|value| ignored_values.contains(value));
            given.extend(value.map(|value| format!("--{name}={value}")));
        }
        given
    }

    /// An option's value. The last one given wins.
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.matches.try_get_many::<String>(name).ok()??.next_back().map(String::as_str)
    }

    /// Every value given, split at commas. It is empty if the command has no such option.
    pub(crate) fn list(&self, name: &str) -> Vec<&str> {
        self.texts(name).into_iter().flat_map(|value| value.split_terminator(',')).collect()
    }

    /// The last value given, split at commas.
    pub(crate) fn items(&self, name: &str) -> Vec<&str> {
        self.text(name).unwrap_or("").split(',').filter(|item| !item.is_empty()).collect()
    }

    /// Every value given, whole.
    pub(crate) fn texts(&self, name: &str) -> Vec<&str> {
        let values = self.matches.try_get_many::<String>(name).ok().flatten();
        values.into_iter().flatten().map(String::as_str).collect()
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

    /// The arguments that are not options.
    pub(crate) fn words(&self) -> Vec<OsString> {
        self.matches.get_many(WORDS).into_iter().flatten().cloned().collect()
    }

    /// The same, as text.
    pub(crate) fn text_words(&self) -> Vec<String> {
        self.words().iter().map(|word| word.to_string_lossy().into_owned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYNTAX: Syntax =
        Syntax { with_value: &["immediate=/I", "kill-on-bad-exit=/K"], switches: &["label/l"] };

    #[test]
    fn a_command_keeps_the_arguments_that_look_like_short_options() {
        let words = ["-I60", "--label", "kmeans", "-K10"].map(OsString::from);
        let options = Options::for_job_with_command("srun", &SYNTAX, &words).unwrap();
        assert_eq!(options.text("immediate"), Some("60"));
        assert_eq!(options.text_words(), ["kmeans", "-K10"]);
    }

    #[test]
    fn a_number_in_a_variable_turns_an_option_on_unless_it_is_a_time() {
        for (option, value, word) in [
            ("label", "1", Some("--label")),
            ("label", "0", None),
            ("exclusive", "1", Some("--exclusive")),
            ("exclusive", "user", Some("--exclusive=user")),
            ("immediate", "60", Some("--immediate=60")),
            ("immediate", "0", None),
            ("partition", "", None),
        ] {
            assert_eq!(SYNTAX.word_for(option, value).as_deref(), word, "{option}={value}");
        }
    }
}
