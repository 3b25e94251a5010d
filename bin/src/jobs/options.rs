//! What `run` and `submit` take, on the command line and in a script's `#ROTA` lines.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};
use rota_client::Client;
use rota_model::ask::Gang;
use rota_model::job::{Command, Environment, JobSpec, Output, Priority, Submission, Warning};
use rota_model::units::{Mib, Milli, Span};
use rota_model::{Invalid, Name, ReservationId, TaskSet, Timestamp, invalid};

use super::files::{directives, read_list, read_script};
use super::target::{TargetList, whole_jobs};
use crate::output::{note, parse_time};

#[derive(clap::Args)]
pub(crate) struct JobOptions {
    #[command(flatten)]
    pub(super) flags: Flags,
    /// A script and its arguments, or `--` and then a command
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT | -- COMMAND")]
    words: Vec<OsString>,
}

/// One `#ROTA` line.
#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
struct Directive {
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args, Clone, Default)]
pub(crate) struct Flags {
    /// [default: the program's name]
    #[arg(long)]
    pub(super) name: Option<String>,
    #[arg(long)]
    pool: Option<Name>,
    /// very-low, low, normal, high or very-high
    #[arg(long)]
    priority: Option<Priority>,
    /// CPUs for each task [default: 1]
    #[arg(long, value_name = "N")]
    cpus: Option<Milli>,
    /// Memory for each task, such as 4G; a task that uses more is killed
    #[arg(long, value_name = "SIZE")]
    mem: Option<Mib>,
    /// GPUs for each task: whole devices, or a share of one such as 0.5
    #[arg(long, value_name = "N")]
    gpus: Option<Milli>,
    /// A named resource for each task
    #[arg(long, value_name = "NAME=N", value_parser = key_and_value::<u64>)]
    resource: Vec<(Name, u64)>,
    /// Each task's limit: SIGTERM then, and SIGKILL after the grace period
    #[arg(long, value_name = "DURATION")]
    time: Option<Span>,
    /// Send a signal this long before the time limit, such as USR1@120
    #[arg(long, value_name = "SIG@SECONDS", value_parser = rota_slurm::warning)]
    signal: Option<Warning>,
    /// One task for each index, such as 1-1000,2000-3000:10
    #[arg(long, value_name = "INDEXES")]
    array: Option<TaskSet>,
    /// One task for each line, given in ROTA_ENTRY and in place of {} (`-` is stdin)
    #[arg(long, value_name = "FILE")]
    each_line: Option<PathBuf>,
    /// The most tasks that run at once
    #[arg(long, value_name = "N")]
    max_running: Option<u32>,
    /// N tasks that start together or not at all
    #[arg(long, value_name = "N")]
    gang: Option<u32>,
    /// How many of the gang share a node
    #[arg(long, value_name = "N")]
    per_node: Option<u32>,
    /// Start after these jobs succeed
    #[arg(long, value_name = "IDS")]
    pub(super) after: Vec<TargetList>,
    /// Start after these jobs end, in any way
    #[arg(long, value_name = "IDS")]
    pub(super) after_any: Vec<TargetList>,
    /// Run a failed task again, up to N times
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Run a task that ran out of memory again, with this many times as much; needs --mem
    #[arg(long, value_name = "FACTOR")]
    retry_mem: Option<Milli>,
    /// Cancel the rest once N tasks have failed
    #[arg(long, value_name = "N")]
    max_fails: Option<u32>,
    /// Never start a task a second time
    #[arg(long)]
    no_requeue: bool,
    /// Try these first
    #[arg(long, value_name = "NODE_OR_RACK", value_delimiter = ',')]
    prefer: Vec<Name>,
    /// A label that the node must have; `A|B` allows either value
    #[arg(long, value_name = "K=V", value_parser = key_and_value::<Name>)]
    require: Vec<(Name, Name)>,
    /// Never use these
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    exclude: Vec<Name>,
    /// Wait, and do not be refused, if no known node could hold a task
    #[arg(long)]
    wait_for_node: bool,
    /// A file for stdout and stderr, where %j is the job and %a the index; or `none`
    #[arg(long, value_name = "PATTERN")]
    output: Option<OsString>,
    /// The tasks' working folder [default: this one]
    #[arg(long, value_name = "DIR")]
    chdir: Option<PathBuf>,
    /// Copy this folder now, less what .gitignore lists, and run the tasks in that copy
    #[arg(long, value_name = "DIR")]
    pub(super) send: Option<PathBuf>,
    /// A line of shell to run, with the event as JSON on stdin, when the job ends or is at risk
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,
    /// Set a variable
    #[arg(long, value_name = "K=V")]
    env: Vec<OsString>,
    /// The same key from the same user returns the first job's id
    #[arg(long, value_name = "TEXT")]
    pub(super) key: Option<String>,
    /// Start out held, until `rota release`
    #[arg(long)]
    hold: bool,
    /// Run inside this reservation
    #[arg(long, value_name = "ID")]
    reservation: Option<ReservationId>,
    /// Reserve for this job so that it ends by then, or refuse it; needs --time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub(super) deadline: Option<Timestamp>,
}

pub(crate) fn key_and_value<T: std::str::FromStr<Err: std::fmt::Display>>(
    text: &str,
) -> Result<(Name, T), Invalid> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = pair.ok_or_else(|| invalid!("write it as NAME=VALUE"))?;
    Ok((key.into(), value.parse().map_err(|error| invalid!("{value:?}: {error}"))?))
}

/// A job whose parents may still be named `last`.
pub(crate) struct Draft {
    job: Submission,
    after: Vec<TargetList>,
    after_any: Vec<TargetList>,
}

impl Draft {
    pub(crate) async fn resolve(mut self, client: &mut Client) -> anyhow::Result<Submission> {
        self.job.spec.after.extend(whole_jobs(&self.after, client).await?);
        self.job.spec.after_any.extend(whole_jobs(&self.after_any, client).await?);
        Ok(self.job)
    }
}

impl JobOptions {
    /// Reads the files that the options name, and checks all that needs no cluster.
    pub(crate) fn into_draft(self) -> Result<Draft, Invalid> {
        let before_words = std::env::args_os().rev().nth(self.words.len());
        self.flags.into_draft(&self.words, before_words.is_none_or(|it| it != "--"), false)
    }
}

impl Flags {
    pub(super) fn parse(words: impl IntoIterator<Item = String>) -> Result<Self, String> {
        let describe = |error: clap::Error| {
            let cause = error.to_string().lines().next().unwrap_or("").replacen("error: ", "", 1);
            let similar = error.get(clap::error::ContextKind::SuggestedArg);
            cause + &similar.map(|it| format!(" (did you mean {it}?)")).unwrap_or_default()
        };
        Directive::try_parse_from(words).map(|parsed| parsed.flags).map_err(describe)
    }

    /// How the option of this name takes its values, if there is one.
    pub(super) fn action_of(name: &str) -> Option<clap::ArgAction> {
        static PARSER: std::sync::LazyLock<clap::Command> =
            std::sync::LazyLock::new(Directive::command);
        let option = PARSER.get_arguments().find(|it| it.get_long() == Some(name));
        option.map(|it| it.get_action().clone())
    }

    /// Turns off each flag for which `is_false` holds.
    pub(super) fn without(mut self, is_false: impl Fn(&str) -> bool) -> Self {
        self.hold &= !is_false("hold");
        self.no_requeue &= !is_false("no-requeue");
        self.wait_for_node &= !is_false("wait-for-node");
        self
    }

    /// For a job of a pipeline, whose folder `is_sent` with the whole.
    pub(super) fn into_job(
        self,
        words: &[OsString],
        is_script: bool,
        is_sent: bool,
    ) -> Result<Submission, Invalid> {
        match self.into_draft(words, is_script, is_sent)? {
            Draft { job, after, after_any } if after.is_empty() && after_any.is_empty() => Ok(job),
            _ => Err(invalid!("its script waits for jobs by id; name them in `after`")),
        }
    }

    fn into_draft(
        mut self,
        words: &[OsString],
        is_script: bool,
        is_sent: bool,
    ) -> Result<Draft, Invalid> {
        let program = Path::new(words.first().ok_or_else(|| {
            invalid!("there is no command; give a script, or a program after `--`")
        })?);
        let script = if is_script { read_script(program)? } else { None };
        if let Some(script) = &script {
            self = self.over(directives(script, program)?);
        }
        let from_slurm = script
            .as_ref()
            .map(|script| rota_slurm::from_script(script, words))
            .transpose()?
            .flatten();
        let Submission { spec, mut command, .. } = from_slurm.unwrap_or_else(|| {
            let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let command = Command { script: script.map(Into::into), ..rota_client::command(words) };
            Submission {
                spec: JobSpec { name, ..JobSpec::default() },
                command,
                ..Submission::default()
            }
        });
        command.stdout = match self.output.take() {
            None => Output::Keep,
            Some(pattern) if pattern == "none" => Output::Discard,
            Some(pattern) => {
                if (is_sent || self.send.is_some()) && Path::new(&pattern).is_relative() {
                    note(
                        "--output is within the node's copy, which is scratch; give an absolute path to keep it",
                    );
                }
                Output::File(pattern.into())
            }
        };
        match self.chdir.take() {
            None => {}
            Some(folder) if !is_sent && self.send.is_none() => {
                command.cwd = command.cwd.as_path().join(folder).into()
            }
            Some(folder) if folder.is_relative() => command.cwd = folder.into(),
            Some(_) => {
                return Err(invalid!(
                    "with --send, --chdir names a folder within the one that is sent"
                ));
            }
        }
        command.env = with_variables(&command.env, &self.env)?;
        let list = self.each_line.as_deref().map(read_list).transpose()?;
        let snapshot = self.send.as_deref().map(super::snapshot::pack).transpose()?.map(Into::into);
        let (after, after_any) =
            (std::mem::take(&mut self.after), std::mem::take(&mut self.after_any));
        let job = Submission { spec: self.apply_to(spec)?, command, list, snapshot };
        job.validate()?;
        Ok(Draft { job, after, after_any })
    }

    /// The command line wins over the script.
    pub(super) fn over(self, script: Self) -> Self {
        macro_rules! merge {
            (one: $($one:ident)*; many: $($many:ident)*; either: $($either:ident)*) => {
                Self {
                    $($one: self.$one.or(script.$one),)*
                    $($many: script.$many.into_iter().chain(self.$many).collect(),)*
                    $($either: self.$either || script.$either,)*
                }
            };
        }
        merge! {
            one: name pool priority cpus mem gpus time signal array each_line max_running gang per_node retries retry_mem max_fails output chdir send notify key reservation deadline;
            many: resource after after_any prefer require exclude env;
            either: no_requeue wait_for_node hold
        }
    }

    fn apply_to(self, mut spec: JobSpec) -> Result<JobSpec, Invalid> {
        if self.per_node.is_some() && self.gang.is_none() {
            return Err(invalid!("--per-node spreads a gang; add --gang N"));
        }
        let (shape, gang) =
            (&mut spec.shape, self.gang.map(|size| Gang { size, per_node: self.per_node }));
        let amount = &mut shape.resources.amount;
        amount.cpu_milli = self.cpus.map_or(amount.cpu_milli, |cpus| cpus.0);
        amount.memory_mib = self.mem.map_or(amount.memory_mib, |memory| memory.0);
        amount.gpu_milli = self.gpus.map_or(amount.gpu_milli, |gpus| gpus.0);
        shape.resources.named.extend(self.resource);
        shape.require.extend(self.require);
        shape.time_limit = self.time.map(|time| time.0).or(shape.time_limit);
        spec.exclude.extend(self.exclude);
        Ok(JobSpec {
            name: self.name.unwrap_or(spec.name),
            pool: self.pool.or(spec.pool),
            priority: self.priority.unwrap_or_default(),
            array: self.array.or(spec.array),
            max_running: self.max_running.or(spec.max_running),
            gang: gang.or(spec.gang),
            retries: self.retries.unwrap_or(0),
            retry_mem: self.retry_mem,
            max_fails: self.max_fails,
            notify: self.notify,
            no_requeue: self.no_requeue || spec.no_requeue,
            prefer: self.prefer,
            wait_for_node: self.wait_for_node,
            hold: self.hold || spec.hold,
            key: self.key,
            reservation: self.reservation.or(spec.reservation),
            deadline: self.deadline,
            warning: self.signal.map(|it| Warning { to_steps: false, ..it }).or(spec.warning),
            ..spec
        })
    }
}

fn with_variables(inherited: &Environment, variables: &[OsString]) -> Result<Environment, Invalid> {
    let mut block = inherited.0.to_vec();
    for variable in variables {
        if variable.as_bytes().iter().position(|&byte| byte == b'=').is_none_or(|at| at == 0) {
            return Err(invalid!("--env {}: write it as NAME=VALUE", variable.display()));
        }
        block.extend(variable.as_bytes().iter().chain(&[0]));
    }
    Ok(Environment(block.into()))
}
