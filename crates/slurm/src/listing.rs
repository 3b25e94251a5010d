//! Jobs and pools as Slurm's listings show them.

use std::collections::BTreeSet;
use std::rc::Rc;

use rota_client::{Client, Code, Error, JobView, Reason, State, TaskView};
use rota_model::{Invalid, Name};
use rota_protocol::calls::{ListJobs, ListPools};

use crate::format::{self, duration};
use crate::job::MEMBERS_TAG;
use crate::options::Options;
use crate::units::{self, MILLI_PER_UNIT, SlurmId};

/// The exit code of a process that a signal ended is this, plus the signal's number.
const SIGNAL_EXIT_BASE: i32 = 128;

/// Which jobs a command is about. A list that is empty lets every job through.
pub(crate) struct Selection<'a> {
    ids: Vec<SlurmId>,
    users: Vec<&'a str>,
    names: Vec<&'a str>,
    pools: Vec<&'a str>,
    pub(crate) includes_ended: bool,
}

impl<'a> Selection<'a> {
    /// The jobs with these ids that have not ended, and pass whichever filters the command has.
    pub(crate) fn new(options: &'a Options, ids: &[impl AsRef<str>]) -> Result<Self, Invalid> {
        Ok(Self {
            ids: ids.iter().map(|id| units::job_id(id.as_ref())).collect::<Result<_, _>>()?,
            users: options.list("user"),
            names: options.list("name"),
            pools: options.list("partition"),
            includes_ended: false,
        })
    }

    pub(crate) fn has_ids(&self) -> bool {
        !self.ids.is_empty()
    }

    /// The selected jobs, oldest first.
    pub(crate) async fn jobs(&self, client: &mut Client) -> Result<Vec<JobView>, Error> {
        let mut jobs = if self.has_ids() {
            self.jobs_by_id(client).await?
        } else {
            client.find_jobs(self.query()).await?
        };
        let allows = |values: &[&str], value: &str| values.is_empty() || values.contains(&value);
        jobs.retain(|job| {
            allows(&self.users, &job.user)
                && allows(&self.names, &job.name)
                && allows(&self.pools, &job.pool)
                && (self.includes_ended || !job.state.is_finished())
        });
        Ok(jobs)
    }

    async fn jobs_by_id(&self, client: &mut Client) -> Result<Vec<JobView>, Error> {
        let mut jobs = Vec::new();
        for id in BTreeSet::from_iter(self.ids.iter().map(|id| id.job)) {
            match client.job(id).await {
                Ok(job) => jobs.push(job),
                Err(failure) if failure.code == Code::NotFound => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(jobs)
    }

    /// As much of the filtering as the manager can do.
    fn query(&self) -> ListJobs {
        let mut query = ListJobs { limit: usize::MAX, ..ListJobs::default() };
        if !self.includes_ended {
            query.states = vec![State::Pending, State::Running];
        }
        if let [user] = self.users[..] {
            query.user = Some(user.into());
        }
        if let [name] = self.names[..] {
            query.search = Some(name.into());
        }
        query
    }

    /// The rows for these jobs. Neighbouring tasks of an array that wait share one, unless it must
    /// be a `row_per_task`.
    pub(crate) async fn rows(
        &self,
        client: &mut Client,
        jobs: Vec<JobView>,
        row_per_task: bool,
    ) -> Result<Vec<Row>, Error> {
        let share_a_row = |task: &TaskView, next: &TaskView| {
            let both_wait = task.state == State::Pending && next.state == State::Pending;
            !row_per_task && both_wait && task.index + 1 == next.index
        };
        let mut rows = Vec::new();
        for job in jobs.into_iter().map(Rc::new) {
            let mut tasks = client.tasks(job.id, &[]).await?;
            if job.array.is_none() {
                let task =
                    tasks.pop().unwrap_or(TaskView { state: job.state, ..Default::default() });
                rows.push(Row { job, task, indexes: None });
                continue;
            }
            tasks.retain(|task| self.includes_task(&job, task));
            for group in tasks.chunk_by(share_a_row) {
                let indexes = Some((group[0].index, group[group.len() - 1].index));
                rows.push(Row { job: job.clone(), task: group[0].clone(), indexes });
            }
        }
        Ok(rows)
    }

    fn includes_task(&self, job: &JobView, task: &TaskView) -> bool {
        let names_it =
            |id: &SlurmId| id.job == job.id && id.task.is_none_or(|index| index == task.index);
        self.ids.is_empty() || self.ids.iter().any(names_it)
    }
}

/// One line of a listing: a job, one task of an array, or a range of its tasks that all wait.
#[derive(Default)]
pub(crate) struct Row {
    job: Rc<JobView>,
    /// The first of the row's tasks.
    task: TaskView,
    /// In an array, the index of the row's first task and of its last.
    indexes: Option<(u32, u32)>,
}

impl Row {
    /// Whether a row has a field of this name.
    pub(crate) fn has_field(name: &str) -> bool {
        Self::default().field(name).is_some()
    }

    /// A field, by `sacct`'s name for it in lower case. `None` if there is no such field.
    pub(crate) fn field(&self, name: &str) -> Option<String> {
        let Self { job, task, .. } = self;
        let is_pending = task.state == State::Pending;
        // A task that waits to run again still describes its last attempt.
        let started_at = task.started_at.filter(|_| !is_pending);
        let elapsed_s = started_at.map_or(0.0, |start| {
            task.finished_at.unwrap_or_else(format::now).since(start).as_secs_f64()
        });
        Some(match name {
            "jobid" | "jobidraw" => self.id(),
            "arrayjobid" => job.id.to_string(),
            "arraytaskid" => self.array_task_id(),
            "jobname" => job.name.clone(),
            "user" => job.user.to_string(),
            "partition" => job.pool.to_string(),
            "account" | "comment" => job.tags.get(name).cloned().unwrap_or_default(),
            "state" => self.state().long.to_owned(),
            "statecompact" => self.state().short.to_owned(),
            "reason" => self.reason().to_owned(),
            "reasonlist" if is_pending => format!("({})", self.reason()),
            "nodelist" | "reasonlist" => {
                started_at.and(task.node.as_deref()).unwrap_or("None assigned").to_owned()
            }
            "exitcode" => self.exit_code(),
            "submit" => format::time(Some(job.submitted_at)),
            "start" => format::time(started_at.or(job.estimated_start)),
            "end" => format::time(started_at.and(task.finished_at)),
            "elapsed" => duration(elapsed_s),
            "elapsedraw" => (elapsed_s as u64).to_string(),
            "totalcpu" => duration(task.cpu_s.unwrap_or(0.0)),
            "timelimit" => job.time_limit_s.map_or("UNLIMITED".to_owned(), duration),
            "nnodes" => self.members().to_string(),
            "ncpus" | "alloccpus" | "reqcpus" => {
                (self.members() * job.request.cpus.0.div_ceil(MILLI_PER_UNIT)).to_string()
            }
            "reqmem" => format!("{}M", job.request.memory_mib),
            "maxrss" => task.max_rss_mib.map(|mib| format!("{mib}M")).unwrap_or_default(),
            _ => return None,
        })
    }

    /// Whether it is in one of these states, each by its long name or its short one.
    pub(crate) fn is_in(&self, states: &[&str]) -> bool {
        let StateNames { long, short } = self.state();
        let matches = |wanted: &&str| {
            ["all", long, short].iter().any(|name| name.eq_ignore_ascii_case(wanted))
        };
        states.iter().any(matches)
    }

    fn id(&self) -> String {
        let job = self.job.id;
        match self.indexes {
            None => job.to_string(),
            Some((first, last)) if first == last => format!("{job}_{first}"),
            Some((first, last)) => format!("{job}_[{first}-{last}]"),
        }
    }

    fn array_task_id(&self) -> String {
        match self.indexes {
            None => "N/A".to_owned(),
            Some((first, last)) if first == last => first.to_string(),
            Some((first, last)) => format!("{first}-{last}"),
        }
    }

    fn members(&self) -> u64 {
        self.job.tags.get(MEMBERS_TAG).and_then(|count| count.parse().ok()).unwrap_or(1)
    }

    /// `CODE:SIGNAL`, of which one is 0.
    fn exit_code(&self) -> String {
        match self.task.exit_code {
            Some(code) if self.task.reason == Some(Reason::Signal) => {
                format!("0:{}", code - SIGNAL_EXIT_BASE)
            }
            code => format!("{}:0", code.unwrap_or(0)),
        }
    }

    fn state(&self) -> StateNames {
        let (long, short) = match self.task.state {
            State::Pending => ("PENDING", "PD"),
            State::Running => ("RUNNING", "R"),
            State::Succeeded => ("COMPLETED", "CD"),
            State::Cancelled => ("CANCELLED", "CA"),
            State::Failed => match self.task.reason.or(self.job.reason) {
                Some(Reason::TimeLimit) => ("TIMEOUT", "TO"),
                Some(Reason::OutOfMemory) => ("OUT_OF_MEMORY", "OOM"),
                Some(Reason::NodeLost) => ("NODE_FAIL", "NF"),
                Some(Reason::Preempted) => ("PREEMPTED", "PR"),
                _ => ("FAILED", "F"),
            },
        };
        StateNames { long, short }
    }

    /// Slurm's name for why it waits.
    fn reason(&self) -> &'static str {
        if self.task.state != State::Pending {
            return "None";
        }
        match self.job.reason {
            Some(Reason::Resources) => "Resources",
            Some(Reason::Dependency) => "Dependency",
            Some(Reason::Held) => "JobHeldUser",
            Some(Reason::MaxRunning) => "JobArrayTaskLimit",
            Some(Reason::PoolLimit) => "QOSResourceLimit",
            Some(Reason::Reservation) => "Reservation",
            Some(Reason::NoNodeFits) => "ReqNodeNotAvail",
            Some(_) => "Priority",
            None => "None",
        }
    }
}

/// Slurm's two names for a job's state.
struct StateNames {
    long: &'static str,
    short: &'static str,
}

/// Slurm's partitions: the pools that take jobs, which are those with none below them.
pub(crate) async fn partitions(client: &mut Client) -> Result<Vec<Name>, Error> {
    let pools = client.call(ListPools {}).await?;
    let parents: BTreeSet<_> =
        pools.iter().filter_map(|pool| Some(pool.name.rsplit_once('.')?.0)).collect();
    let names = pools.iter().map(|pool| &pool.name);
    Ok(names.filter(|name| !parents.contains(name.as_str())).cloned().collect())
}
