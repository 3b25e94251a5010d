//! The options of a job, on the command line, in `#ROTA` lines and in pipeline files.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::LazyLock;

use clap::{CommandFactory, Parser};
use rota_model::ask::Gang;
use rota_model::job::{JobSpec, Mail, MailEvent, Mount, Need, Priority, Sandbox, Warning};
use rota_model::reservation::IdOrName;
use rota_model::step::Mpi;
use rota_model::units::{Mib, Milli, Span};
use rota_model::{Invalid, Name, TaskSet, Timestamp, invalid};

use crate::input::{key_and_value, parse_time};
use crate::target::TargetList;

// The options that one source gives a job. Several sources are merged with `JobOptions::over`.
#[derive(clap::Args, Clone, Default)]
pub struct JobOptions {
    /// The job's name [default: the program's name]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// The pool that it runs in [default: the one named after you, or else `default`]
    #[arg(long)]
    pool: Option<Name>,
    /// Its rank among your own jobs: very-low, low, normal, high or very-high [default: normal]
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
    /// A named resource for each task, such as licence=1
    #[arg(long, value_name = "NAME=N", value_parser = key_and_value::<u64>)]
    resource: Vec<(Name, u64)>,
    /// Each task's time limit, such as 2h; it then gets SIGTERM, and SIGKILL after --grace
    #[arg(long, value_name = "DURATION")]
    time: Option<Span>,
    /// Send a signal this long before the time limit, and before a preemption, such as USR1@120
    #[arg(long, value_name = "SIG@SECONDS", value_parser = rota_slurm::warning)]
    pub(crate) signal: Option<Warning>,
    /// The time from SIGTERM to SIGKILL, up to the pool's max_grace [default: the cluster's kill_grace]
    #[arg(long, value_name = "DURATION")]
    grace: Option<Span>,
    /// One task for each index, given in ROTA_TASK_ID, such as 1-1000,2000-3000:10
    #[arg(long, value_name = "INDEXES")]
    array: Option<TaskSet>,
    /// One task for each line, given in ROTA_ENTRY and in place of {} (`-` is stdin)
    #[arg(long, value_name = "FILE")]
    pub(crate) each_line: Option<PathBuf>,
    /// One task for each row of a table with a header; {column} in an argument is its cell
    #[arg(long, value_name = "FILE")]
    pub(crate) each_row: Option<PathBuf>,
    /// Read the file of --each-line or --each-row on a node, after the jobs that this one waits for
    #[arg(long)]
    pub(crate) list_at_start: bool,
    /// As `list_at_start`, but only for a list that allows it.
    #[arg(skip)]
    pub(crate) prefers_list_at_start: bool,
    /// The most tasks that run at once
    #[arg(long, value_name = "N")]
    max_running: Option<u32>,
    /// N tasks that start together or not at all
    #[arg(long, value_name = "N")]
    gang: Option<u32>,
    /// How many of the gang share a node
    #[arg(long, value_name = "N")]
    per_node: Option<u32>,
    /// How the gang's MPI ranks find each other: auto, pmi, pmix or none [default: auto]
    #[arg(long, value_name = "PROTOCOL")]
    mpi: Option<Mpi>,
    /// Start after these jobs succeed
    #[arg(long, value_name = "IDS")]
    after: Vec<TargetList>,
    /// Start after these jobs end, in any way
    #[arg(long, value_name = "IDS")]
    after_any: Vec<TargetList>,
    /// Start after these jobs fail or are cancelled
    #[arg(long, value_name = "IDS")]
    after_fail: Vec<TargetList>,
    /// Start each task after the task with the same index in job ID has succeeded
    #[arg(long, value_name = "ID")]
    after_each: Vec<TargetList>,
    /// Do not start before this time, such as +2h or 22:00
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    begin: Option<Timestamp>,
    /// Run a failed task again, up to N times
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Run a task that ran out of memory again, with this many times as much; needs --mem
    #[arg(long, value_name = "FACTOR")]
    retry_mem: Option<Milli>,
    /// Cancel the rest once N tasks have failed
    #[arg(long, value_name = "N")]
    max_fails: Option<u32>,
    /// Never start a task a second time, even after a preemption or a lost node
    #[arg(long)]
    pub(crate) no_requeue: bool,
    /// Try these nodes or racks first
    #[arg(long, value_name = "NODE_OR_RACK", value_delimiter = ',')]
    prefer: Vec<Name>,
    /// A label that the node must have; `A|B` allows either value
    #[arg(long, value_name = "K=V", value_parser = key_and_value::<Name>)]
    require: Vec<(Name, Name)>,
    /// Never use these nodes or racks
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    exclude: Vec<Name>,
    /// If no known node could hold a task, wait for one instead of being refused
    #[arg(long)]
    pub(crate) wait_for_node: bool,
    /// A file for stdout and stderr, where %j is the job and %a the index; `none` discards them
    #[arg(long, value_name = "PATTERN")]
    pub(crate) output: Option<OsString>,
    /// The tasks' working folder [default: this one]
    #[arg(long, value_name = "DIR")]
    pub(crate) chdir: Option<PathBuf>,
    /// Copy this folder now, less what .gitignore lists, and run the tasks in that copy
    #[arg(long, value_name = "DIR")]
    pub(crate) send: Option<PathBuf>,
    /// A private folder on each node, in TMPDIR and ROTA_SCRATCH, removed when the attempt ends
    #[arg(long)]
    pub(crate) scratch: bool,
    /// Run in a container: an unpacked folder, or for Apptainer a file or an address
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// Show a path of the node's inside the container
    #[arg(long, value_name = "SRC[:DST[:ro]]")]
    mount: Vec<Mount>,
    /// A line of shell to run, with the event as JSON on stdin, when the job ends or is at risk
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,
    /// Send mail to these addresses when the job fails, or as --mail-on says
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',')]
    mail: Vec<String>,
    /// When to send mail: any of begin, end and fail [default: fail]
    #[arg(long, value_name = "EVENTS", value_delimiter = ',')]
    mail_on: Vec<MailEvent>,
    /// Set an environment variable for the tasks
    #[arg(long, value_name = "K=V")]
    pub(crate) env: Vec<OsString>,
    /// Submit only once: if you have used this key before, you get that job's id and no new job
    #[arg(long, value_name = "TEXT")]
    pub(crate) key: Option<String>,
    /// Start out held, until `rota release`
    #[arg(long)]
    pub(crate) hold: bool,
    /// Run inside this reservation, given by its id or its name
    #[arg(long, value_name = "ID")]
    reservation: Option<IdOrName>,
    /// Reserve room so that the job ends by this time, or else refuse it; needs --time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub(crate) deadline: Option<Timestamp>,
}

/// Options that stand alone, with no program's name before them and no command after.
#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
struct OptionsParser {
    #[command(flatten)]
    options: JobOptions,
}

impl JobOptions {
    /// Parses words such as `--cpus`, `2` and `--mem=4G`.
    pub fn parse(words: impl IntoIterator<Item = String>) -> Result<Self, Invalid> {
        match OptionsParser::try_parse_from(words) {
            Ok(parsed) => Ok(parsed.options),
            Err(error) => Err(in_one_line(&error)),
        }
    }

    /// How the option of this name takes its values, if there is such an option.
    pub(crate) fn action_of(name: &str) -> Option<clap::ArgAction> {
        static PARSER: LazyLock<clap::Command> = LazyLock::new(OptionsParser::command);
        let option = PARSER.get_arguments().find(|option| option.get_long() == Some(name))?;
        Some(option.get_action().clone())
    }

    /// Has every list read when its job starts, unless it comes from a pipe or is sent with the job.
    pub fn read_lists_at_start(&mut self) {
        self.prefers_list_at_start = true;
    }

    /// Merges two sources. A single value of these wins, and a list is added to that of `defaults`.
    pub fn over(self, defaults: Self) -> Self {
        Self {
            name: self.name.or(defaults.name),
            pool: self.pool.or(defaults.pool),
            priority: self.priority.or(defaults.priority),
            cpus: self.cpus.or(defaults.cpus),
            mem: self.mem.or(defaults.mem),
            gpus: self.gpus.or(defaults.gpus),
            resource: joined(defaults.resource, self.resource),
            time: self.time.or(defaults.time),
            signal: self.signal.or(defaults.signal),
            grace: self.grace.or(defaults.grace),
            array: self.array.or(defaults.array),
            each_line: self.each_line.or(defaults.each_line),
            each_row: self.each_row.or(defaults.each_row),
            list_at_start: self.list_at_start || defaults.list_at_start,
            prefers_list_at_start: self.prefers_list_at_start || defaults.prefers_list_at_start,
            max_running: self.max_running.or(defaults.max_running),
            gang: self.gang.or(defaults.gang),
            per_node: self.per_node.or(defaults.per_node),
            mpi: self.mpi.or(defaults.mpi),
            after: joined(defaults.after, self.after),
            after_any: joined(defaults.after_any, self.after_any),
            after_fail: joined(defaults.after_fail, self.after_fail),
            after_each: joined(defaults.after_each, self.after_each),
            begin: self.begin.or(defaults.begin),
            retries: self.retries.or(defaults.retries),
            retry_mem: self.retry_mem.or(defaults.retry_mem),
            max_fails: self.max_fails.or(defaults.max_fails),
            no_requeue: self.no_requeue || defaults.no_requeue,
            prefer: joined(defaults.prefer, self.prefer),
            require: joined(defaults.require, self.require),
            exclude: joined(defaults.exclude, self.exclude),
            wait_for_node: self.wait_for_node || defaults.wait_for_node,
            output: self.output.or(defaults.output),
            chdir: self.chdir.or(defaults.chdir),
            send: self.send.or(defaults.send),
            scratch: self.scratch || defaults.scratch,
            image: self.image.or(defaults.image),
            mount: joined(defaults.mount, self.mount),
            notify: self.notify.or(defaults.notify),
            mail: if self.mail.is_empty() { defaults.mail } else { self.mail },
            mail_on: if self.mail_on.is_empty() { defaults.mail_on } else { self.mail_on },
            env: joined(defaults.env, self.env),
            key: self.key.or(defaults.key),
            hold: self.hold || defaults.hold,
            reservation: self.reservation.or(defaults.reservation),
            deadline: self.deadline.or(defaults.deadline),
        }
    }

    /// Takes out the jobs that it waits for, each list with what those must do.
    pub(crate) fn take_parents(&mut self) -> Vec<(Need, Vec<TargetList>)> {
        let lists = [
            (Need::Succeeds, &mut self.after),
            (Need::Ends, &mut self.after_any),
            (Need::Fails, &mut self.after_fail),
            (Need::EachTask, &mut self.after_each),
        ];
        let given = lists.into_iter().filter(|(_, targets)| !targets.is_empty());
        given.map(|(need, targets)| (need, std::mem::take(targets))).collect()
    }

    /// Sets in `spec` what these options give. It may hold a script's `#SBATCH` options already.
    pub(crate) fn apply_to(self, mut spec: JobSpec) -> Result<JobSpec, Invalid> {
        if self.per_node.is_some() && self.gang.is_none() {
            return Err(invalid!("--per-node spreads a gang; add --gang N"));
        }
        if self.mpi.is_some() && self.gang.is_none() {
            return Err(invalid!("--mpi is for the ranks of a gang; add --gang N"));
        }
        let gang = self.gang.map(|size| Gang { size, per_node: self.per_node });
        let warning = self.signal.map(|warning| Warning { to_steps: false, ..warning });

        let shape = &mut spec.shape;
        let amount = &mut shape.resources.amount;
        amount.cpu_milli = self.cpus.map_or(amount.cpu_milli, |cpus| cpus.0);
        amount.memory_mib = self.mem.map_or(amount.memory_mib, |memory| memory.0);
        amount.gpu_milli = self.gpus.map_or(amount.gpu_milli, |gpus| gpus.0);
        shape.resources.named.extend(self.resource);
        shape.require.extend(self.require);
        shape.time_limit = self.time.map(|time| time.0).or(shape.time_limit);
        spec.exclude.extend(self.exclude);
        spec.set_sandbox(Sandbox { scratch: self.scratch, image: self.image, mounts: self.mount });
        spec.set_begin(self.begin.or(spec.begin()));
        if let Some(reservation) = self.reservation {
            spec.set_reservation(reservation);
        }
        Ok(JobSpec {
            name: self.name.unwrap_or(spec.name),
            pool: self.pool.or(spec.pool),
            priority: self.priority.unwrap_or(spec.priority),
            array: self.array.or(spec.array),
            max_running: self.max_running.or(spec.max_running),
            gang: gang.or(spec.gang),
            mpi: self.mpi.unwrap_or(spec.mpi),
            retries: self.retries.unwrap_or(0),
            retry_mem: self.retry_mem,
            max_fails: self.max_fails,
            notify: self.notify,
            mail: Mail::from_options(self.mail, self.mail_on, spec.mail),
            no_requeue: self.no_requeue || spec.no_requeue,
            prefer: self.prefer,
            wait_for_node: self.wait_for_node,
            hold: self.hold || spec.hold,
            key: self.key,
            deadline: self.deadline.or(spec.deadline),
            warning: warning.or(spec.warning),
            grace: self.grace.map(|grace| grace.0),
            ..spec
        })
    }
}

fn joined<T>(mut first: Vec<T>, second: Vec<T>) -> Vec<T> {
    first.extend(second);
    first
}

/// The cause and the suggestion, without the usage that clap adds for a command line.
fn in_one_line(error: &clap::Error) -> Invalid {
    let message = error.to_string();
    let cause = message.lines().next().unwrap_or_default().replacen("error: ", "", 1);
    match error.get(clap::error::ContextKind::SuggestedArg) {
        Some(similar) => invalid!("{cause} (did you mean {similar}?)"),
        None => Invalid(cause),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_sbatch_lines_set_stays_unless_an_option_replaces_it() {
        let deadline = Some(Timestamp(1000));
        let of_script = JobSpec { priority: Priority::Low, deadline, ..JobSpec::default() };
        assert_eq!(JobOptions::default().apply_to(of_script.clone()).unwrap(), of_script);

        let options = JobOptions::parse(["--priority=high".to_owned()]).unwrap();
        assert_eq!(options.apply_to(of_script).unwrap().priority, Priority::High);
    }
}
