//! The options of `rota update` and `rota retry`.

use std::str::FromStr;
use std::time::Duration;

use rota_client::Client;
use rota_model::job::{JobChange, Priority};
use rota_model::units::{Mib, Milli, Span};
use rota_model::view::Reason;
use rota_model::{Invalid, JobId, Name, TaskSet, Timestamp};
use rota_protocol::calls::{RetryTasks, UpdateJob};
use rota_protocol::{Failure, failure};

use crate::input::parse_time;

// What `rota update` changes.
#[derive(clap::Args, Clone, Default)]
#[group(required = true, multiple = true)]
pub struct UpdateOptions {
    /// Each task's time limit, also for those that run; +30m adds to the present one
    #[arg(long, value_name = "DURATION")]
    time: Option<NewLimit>,
    /// CPUs for each task that starts from now on
    #[arg(long, value_name = "N")]
    cpus: Option<Milli>,
    /// Memory for each task that starts from now on
    #[arg(long, value_name = "SIZE")]
    mem: Option<Mib>,
    /// GPUs for each task that starts from now on
    #[arg(long, value_name = "N")]
    gpus: Option<Milli>,
    /// Its rank among your own jobs: very-low, low, normal, high or very-high
    #[arg(long)]
    priority: Option<Priority>,
    /// Another pool, while none of its tasks runs
    #[arg(long)]
    pool: Option<Name>,
    /// A new name
    #[arg(long)]
    name: Option<String>,
    /// The most tasks that run at once; none is stopped for it
    #[arg(long, value_name = "N")]
    max_running: Option<u32>,
    /// Start no task before this time, such as +2h or 22:00
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    begin: Option<Timestamp>,
}

/// The value of `rota update --time`.
#[derive(Clone, Copy)]
enum NewLimit {
    Exactly(Duration),
    LongerBy(Duration),
}

impl FromStr for NewLimit {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.strip_prefix('+') {
            Some(more) => Ok(Self::LongerBy(more.parse::<Span>()?.0)),
            None => Ok(Self::Exactly(text.parse::<Span>()?.0)),
        }
    }
}

impl UpdateOptions {
    /// The call that changes one job. It names the whole limit, so it may be sent twice.
    pub async fn call(&self, job: JobId, client: &mut Client) -> Result<UpdateJob, Failure> {
        let time_limit = match self.time {
            None => None,
            Some(NewLimit::Exactly(limit)) => Some(limit),
            Some(NewLimit::LongerBy(more)) => {
                let seconds = client.job(job).await?.time_limit_s;
                let present = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                let none = || failure!(Refused, "job {job} has no time limit to add to");
                Some(present.ok_or_else(none)?.saturating_add(more))
            }
        };
        let change = JobChange {
            time_limit,
            cpus: self.cpus,
            memory_mib: self.mem.map(|memory| memory.0),
            gpus: self.gpus,
            priority: self.priority,
            pool: self.pool.clone(),
            name: self.name.clone(),
            max_running: self.max_running,
            begin: self.begin,
        };
        Ok(UpdateJob { job, change, dry_run: false })
    }
}

// Which failures `rota retry` picks, and the limits that it gives them.
#[derive(clap::Args, Clone, Default)]
pub struct RetryOptions {
    /// Only the tasks that failed for these reasons, such as out-of-memory, time-limit or exit-code
    #[arg(long, value_delimiter = ',')]
    reason: Vec<Reason>,
    /// Only the tasks that failed with this exit code
    #[arg(long, value_name = "N")]
    exit_code: Option<i32>,
    /// A new memory limit
    #[arg(long, value_name = "SIZE")]
    mem: Option<Mib>,
    /// A new time limit
    #[arg(long, value_name = "DURATION")]
    time: Option<Span>,
}

impl RetryOptions {
    /// The call that retries these tasks of a job, or with `None`, any of them.
    pub fn call(&self, job: JobId, tasks: Option<TaskSet>) -> RetryTasks {
        RetryTasks {
            job,
            tasks,
            reasons: self.reason.clone(),
            exit_code: self.exit_code,
            memory_mib: self.mem.map(|memory| memory.0),
            time_limit: self.time.map(|time| time.0),
        }
    }
}
