//! `rota jobs`, `job`, `tasks` and `why`.

use std::cell::RefCell;

use rota_client::Client;
use rota_model::efficiency::Efficiency;
use rota_model::report::{HistoryEntry, JobReport, name_tasks};
use rota_model::step::StepView;
use rota_model::units::{Mib, Span};
use rota_model::view::{Explanation, JobView, State, TaskCounts, TaskView};
use rota_model::{JobId, Resources};
use rota_protocol::calls::{DescribeJob, ListJobs};
use rota_protocol::{Code, Failure};
use rota_submit::Target;

use super::top::{add_efficiency, efficiency_of};
use crate::jobs::{Picker, TaskPages, describe_causes};
use crate::output::{
    self, Facts, Format, Listing, command_line, elapsed, in_brackets, local_time, or_dash, plain,
    table,
};

/// The rows in a table, unless `--limit` says otherwise.
const JOB_ROWS: usize = 100;
const TASK_ROWS: usize = 10_000;
/// In a table, a job's name is cut after this many letters.
const NAME_WIDTH: usize = 40;

// The arguments of `rota jobs`.
#[derive(clap::Args)]
pub(crate) struct Jobs {
    /// Include jobs that have ended
    #[arg(short, long)]
    all: bool,
    /// Only the latest N [default: 100 in a table, all in JSON]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    picker: Picker,
    #[command(flatten)]
    listing: Listing,
}

impl Jobs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let has_default_limit = self.limit.is_none() && !self.listing.format.json;
        let limit = self.limit.unwrap_or(if has_default_limit { JOB_ROWS } else { usize::MAX });
        let Picker { user, name, state, pool } = self.picker;
        let is_picking = user.is_some() || name.is_some() || pool.is_some() || !state.is_empty();
        let states = if self.all || !state.is_empty() {
            state
        } else {
            vec![State::Pending, State::Running]
        };
        let query = ListJobs { limit, states, user, name, pool, ..ListJobs::default() };
        let as_text = |jobs: &Vec<JobView>| {
            match jobs.len() {
                0 if is_picking => {
                    output::note("no job fits; those that have ended need --all or --state")
                }
                0 if self.all => output::note("there are no jobs; try `rota run -- echo hello`"),
                0 => output::note("none is waiting or running; --all shows those that have ended"),
                JOB_ROWS if has_default_limit => output::note(format_args!(
                    "these are the latest {JOB_ROWS}; --limit N shows more"
                )),
                _ => {}
            }
            let header = ["ID", "NAME", "USER", "POOL", "STATE", "TASKS", "TIME", "REASON"];
            table(header, jobs.iter().map(job_row))
        };
        self.listing.show(async || Ok(client.find_jobs(query.clone()).await?), as_text).await
    }
}

fn job_row(job: &JobView) -> [String; 8] {
    let start = job.estimated_start.map(|start| format!(", starts by {}", local_time(start)));
    [
        job.id.to_string(),
        job.name.chars().take(NAME_WIDTH).collect(),
        job.user.to_string(),
        job.pool.to_string(),
        job.state.to_string(),
        format!("{}/{}", job.tasks.finished(), job.tasks.total()),
        elapsed(job.started_at, job.finished_at),
        or_dash(job.reason) + &start.unwrap_or_default(),
    ]
}

// The arguments of `rota job`.
#[derive(clap::Args)]
pub(crate) struct Job {
    /// A job's id, or `last`
    #[arg(value_name = "ID")]
    target: Target,
    #[command(flatten)]
    listing: Listing,
}

impl Job {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let id = self.target.whole_job(&mut client).await?;
        // JSON has only the job, and does not wait for the sums.
        let efficiency = RefCell::new(None);
        let fetch = async || {
            let report = fetch_report(&mut client, id).await?;
            if !self.listing.format.json {
                efficiency.replace(efficiency_of(&mut client, &report.job).await);
            }
            Ok(report)
        };
        self.listing.show(fetch, |report| describe(report, efficiency.take())).await
    }
}

async fn fetch_report(client: &mut Client, id: JobId) -> Result<JobReport, Failure> {
    match client.call(DescribeJob { job: id }).await {
        // An older manager does not know the call.
        Err(failure) if failure.code == Code::Invalid => {
            Ok(JobReport { job: client.job(id).await?, ..JobReport::default() })
        }
        report => report,
    }
}

fn describe(report: &JobReport, efficiency: Option<Efficiency>) -> String {
    let mut sections = vec![describe_facts(report, efficiency)];
    if let Some(causes) = report.causes.as_ref().filter(|causes| !causes.is_empty()) {
        sections.push(describe_causes(&report.job, causes));
    }
    if !report.steps.is_empty() {
        let header =
            ["STEP", "TASK", "NAME", "STATE", "EXIT", "RANKS", "NODES", "TIME", "PEAK", "CPU"];
        sections.push(table(header, report.steps.iter().map(step_row)));
    }
    if let Some(history) = report.history.as_ref().filter(|history| !history.is_empty()) {
        sections.push(table(["WHEN", "EVENT", "BY", "DETAIL"], history.iter().map(history_row)));
    }
    sections.join("\n\n")
}

fn step_row(step: &StepView) -> [String; 10] {
    [
        step.number.to_string(),
        step.task.to_string(),
        step.name.clone(),
        format!("{}{}", step.state, in_brackets(step.reason)),
        or_dash(step.exit_code),
        step.ranks.to_string(),
        step.nodes.join(","),
        elapsed(step.started_at, step.finished_at),
        or_dash(step.max_rss_mib.map(|mib| format!("{mib} MiB"))),
        or_dash(step.cpu_s.map(|seconds| format!("{seconds:.1} s"))),
    ]
}

fn history_row(entry: &HistoryEntry) -> [String; 4] {
    let named = entry.tasks.len() as u64;
    let tasks = name_tasks(&entry.tasks, named);
    let detail = match named {
        0 => entry.message.clone(),
        _ if named == entry.count => format!("{tasks}: {}", entry.message),
        _ => format!("{} times, first {tasks}: {}", entry.count, entry.message),
    };
    [local_time(entry.at), entry.event.to_string(), or_dash(entry.by.as_ref()), detail]
}

fn describe_facts(report: &JobReport, efficiency: Option<Efficiency>) -> String {
    let job = &report.job;
    let request = Resources { amount: job.request.amount(), named: job.request.named.clone() };
    let time_limit = job.time_limit_s.map(|seconds| Span::secs(seconds.ceil() as u64));
    let mut facts = Facts::default();
    facts.add("job", job.id);
    facts.add("name", &job.name);
    facts.add("user", &job.user);
    facts.add("pool", &job.pool);
    facts.add_if_some("pipeline", job.pipeline.as_ref());
    facts.add("state", job.state);
    facts.add_if_some("reason", job.reason);
    facts.add_if_some("message", job.message.as_ref());
    facts.add_if_some("exit code", job.exit_code);
    facts.add("tasks", describe_counts(job.tasks));
    if report.causes.is_none() && !job.failures.is_empty() {
        let counts = job.failures.iter().map(|(reason, count)| format!("{count} {reason}"));
        facts.add("failures", counts.collect::<Vec<_>>().join(", "));
    }
    if let Some(command) = &report.command {
        facts.add("command", command_line(command));
        facts.add_if_some("folder", report.folder.as_ref());
        let kept = || format!("kept by its nodes; see `rota logs {}`", job.id);
        facts.add("output", report.output.clone().unwrap_or_else(kept));
    }
    facts.add("each needs", request);
    facts.add_if_some("time limit", time_limit);
    facts.add_if_some("deadline", job.deadline.map(local_time));
    facts.add_if_some("reservation", job.reservation);
    facts.add_if_some("at risk", job.at_risk.as_ref());
    facts.add("submitted", local_time(job.submitted_at));
    facts.add_if_some("starts by", job.estimated_start.map(local_time));
    facts.add_if_some("started", job.started_at.map(local_time));
    facts.add_if_some("finished", job.finished_at.map(local_time));
    if let Some(efficiency) = efficiency {
        add_efficiency(&mut facts, &efficiency);
    }
    for sent in &job.notifications {
        let outcome = match &sent.message {
            Some(failure) => format!("failed: {failure}"),
            None if sent.job == job.id => "sent".to_owned(),
            None => format!("job {} {}{}", sent.job, sent.state, in_brackets(sent.reason)),
        };
        facts.add("notify", format!("{}: {outcome}", sent.event));
    }
    facts.into_table()
}

/// Such as "3 running, 7 succeeded". A state with no task is left out.
fn describe_counts(counts: TaskCounts) -> String {
    let by_state = [
        (counts.pending, "pending"),
        (counts.running, "running"),
        (counts.succeeded, "succeeded"),
        (counts.failed, "failed"),
        (counts.cancelled, "cancelled"),
    ];
    let present = by_state.into_iter().filter(|&(count, _)| count > 0);
    let parts: Vec<_> = present.map(|(count, state)| format!("{count} {state}")).collect();
    parts.join(", ")
}

// The arguments of `rota tasks`.
#[derive(clap::Args)]
pub(crate) struct Tasks {
    /// A job's id, ID.INDEX for one task, or `last`
    #[arg(value_name = "ID")]
    target: Target,
    /// Only those that failed
    #[arg(long)]
    failed: bool,
    /// Only the first N [default: 10,000 in a table, all in JSON]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    listing: Listing,
}

impl Tasks {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let job = self.target.job(&mut client).await?;
        let states: &[State] = if self.failed { &[State::Failed] } else { &[] };
        let default_limit = if self.listing.format.json { usize::MAX } else { TASK_ROWS };
        let limit = self.limit.unwrap_or(default_limit);
        let fetch = async || {
            let mut pages = TaskPages::new(job, self.target.task, states).measured();
            let mut tasks = pages.fetch_at_least(&mut client, limit).await?;
            let has_more = keep_first(&mut tasks, limit) || pages.has_more();
            if self.limit.is_none() && has_more {
                output::note("there are more tasks than these; see --limit and --failed");
            }
            Ok(tasks)
        };
        let header = [
            "INDEX", "STATE", "REASON", "ATTEMPT", "NODE", "EXIT", "TIME", "CPU", "MEMORY", "GPU",
            "DETAIL",
        ];
        self.listing.show(fetch, |tasks| table(header, tasks.iter().map(task_row))).await
    }
}

/// Cuts the tasks to the limit, which the last page may have passed. Says whether any were dropped.
fn keep_first(tasks: &mut Vec<TaskView>, limit: usize) -> bool {
    let is_past_limit = tasks.len() > limit;
    tasks.truncate(limit);
    is_past_limit
}

fn task_row(task: &TaskView) -> [String; 11] {
    let details: Vec<_> = task.entry.iter().chain(&task.message).cloned().collect();
    [
        task.index.to_string(),
        task.state.to_string(),
        or_dash(task.reason),
        task.attempt.to_string(),
        or_dash(task.node.as_ref()),
        or_dash(task.exit_code),
        elapsed(task.started_at, task.finished_at),
        or_dash(task.cpu_s.map(|seconds| format!("{seconds:.1}s"))),
        or_dash(task.max_rss_mib.map(Mib)),
        or_dash(task.gpu_percent.map(|percent| format!("{percent}%"))),
        details.join(": "),
    ]
}

// The arguments of `rota why`.
#[derive(clap::Args)]
pub(crate) struct Why {
    /// A job's id, or `last`
    #[arg(value_name = "ID")]
    target: Target,
    #[command(flatten)]
    format: Format,
}

impl Why {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let id = self.target.job(&mut client).await?;
        self.format.print(&client.why(id).await?, |why| explain(id, why))
    }
}

fn explain(id: JobId, why: &Explanation) -> String {
    let mut lines = vec![format!("Job {id}{}: {}.", in_brackets(why.reason), plain(&why.message))];
    if let Some(start) = why.estimated_start {
        lines.push(format!("It should start by {}.", local_time(start)));
    }
    if let Some(advice) = &why.advice {
        lines.push(format!("What you can do: {advice}."));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_past_the_limit_are_known_to_be_dropped() {
        let mut tasks = vec![TaskView::default(); 3];
        assert!(!keep_first(&mut tasks, 3));
        assert!(keep_first(&mut tasks, 2));
        assert_eq!(tasks.len(), 2);
    }
}
