use rota_client::Client;
use rota_model::units::{Mib, Span};
use rota_model::view::{JobView, State, TaskCounts, TaskView};
use rota_model::{Name, Resources};
use rota_protocol::calls::{ListJobs, ListTasks};

use crate::jobs::Target;
use crate::output::{self, Format, Listing, elapsed, local_time, or_dash, plain, table};

/// Rows in a table, unless `--limit` says otherwise.
const TABLE_ROWS: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Jobs {
    /// Include jobs that have ended
    #[arg(short, long)]
    all: bool,
    /// Only the latest N [default: 100 in a table, all in JSON]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Only this user's
    #[arg(long)]
    user: Option<Name>,
    /// Only this pool's
    #[arg(long)]
    pool: Option<Name>,
    /// Only those in these states
    #[arg(long, value_delimiter = ',')]
    state: Vec<State>,
    #[command(flatten)]
    listing: Listing,
}

impl Jobs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let is_cut = self.limit.is_none() && !self.listing.format.json;
        let limit = self.limit.unwrap_or(if is_cut { TABLE_ROWS } else { usize::MAX });
        let states = if self.all || !self.state.is_empty() {
            self.state
        } else {
            vec![State::Pending, State::Running]
        };
        let query =
            ListJobs { limit, states, user: self.user, pool: self.pool, ..ListJobs::default() };
        let as_text = |jobs: &Vec<JobView>| {
            match jobs.len() {
                0 if self.all => output::note("there are no jobs; try `rota run -- echo hello`"),
                0 => output::note("none is waiting or running; --all shows those that have ended"),
                TABLE_ROWS if is_cut => {
                    output::note("these are the latest 100; --limit N shows more")
                }
                _ => {}
            }
            let header = ["ID", "NAME", "USER", "POOL", "STATE", "TASKS", "TIME", "REASON"];
            table(Some(header), jobs.iter().map(job_row))
        };
        self.listing.show(async || Ok(client.find_jobs(query.clone()).await?), as_text).await
    }
}

fn job_row(job: &JobView) -> [String; 8] {
    let start = job.estimated_start.map(|start| format!(", starts by {}", local_time(start)));
    [
        job.id.to_string(),
        job.name.chars().take(40).collect(),
        job.user.to_string(),
        job.pool.to_string(),
        job.state.to_string(),
        format!("{}/{}", job.tasks.finished(), job.tasks.total()),
        elapsed(job.started_at, job.finished_at),
        or_dash(job.reason) + &start.unwrap_or_default(),
    ]
}

#[derive(clap::Args)]
pub(crate) struct Job {
    #[arg(value_name = "ID")]
    target: Target,
    #[command(flatten)]
    listing: Listing,
}

impl Job {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let id = self.target.whole_job(&mut client).await?;
        self.listing.show(async || Ok(client.job(id).await?), describe).await
    }
}

fn describe(job: &JobView) -> String {
    let TaskCounts { pending, running, succeeded, failed, cancelled } = job.tasks;
    let counts = [
        (pending, "pending"),
        (running, "running"),
        (succeeded, "succeeded"),
        (failed, "failed"),
        (cancelled, "cancelled"),
    ];
    let counts: Vec<_> = counts
        .iter()
        .filter(|it| it.0 > 0)
        .map(|(count, state)| format!("{count} {state}"))
        .collect();
    let request = Resources { amount: job.request.amount(), named: job.request.named.clone() };
    let facts = [
        ("job", Some(job.id.to_string())),
        ("name", Some(job.name.clone())),
        ("user", Some(job.user.to_string())),
        ("pool", Some(job.pool.to_string())),
        ("state", Some(job.state.to_string())),
        ("reason", job.reason.map(|reason| reason.to_string())),
        ("message", job.message.clone()),
        ("exit code", job.exit_code.map(|code| code.to_string())),
        ("tasks", Some(counts.join(", "))),
        ("each needs", Some(request.to_string())),
        (
            "time limit",
            job.time_limit_s.map(|seconds| Span::secs(seconds.ceil() as u64).to_string()),
        ),
        ("deadline", job.deadline.map(local_time)),
        ("reservation", job.reservation.map(|id| id.to_string())),
        ("at risk", job.at_risk.clone()),
        ("submitted", Some(local_time(job.submitted_at))),
        ("starts by", job.estimated_start.map(local_time)),
        ("started", job.started_at.map(local_time)),
        ("finished", job.finished_at.map(local_time)),
    ];
    let notified = job.notifications.iter().map(|it| {
        let reason = it.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        ("notify", Some(format!("{}: job {} {}{reason}", it.event, it.job, it.state)))
    });
    table(
        None,
        facts
            .into_iter()
            .chain(notified)
            .filter_map(|(label, value)| Some([label.to_owned(), value?])),
    )
}

#[derive(clap::Args)]
pub(crate) struct Tasks {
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
        let (job, only) = (self.target.job(&mut client).await?, self.target.task);
        let states = Vec::from_iter(self.failed.then_some(State::Failed));
        let limit = self.limit.unwrap_or(if self.listing.format.json {
            usize::MAX
        } else {
            100 * TABLE_ROWS
        });
        let fetch = async || {
            let (mut tasks, mut next) = (Vec::new(), Some(only.unwrap_or(0)));
            while let Some(from) =
                next.filter(|&from| tasks.len() < limit && only.is_none_or(|it| it == from))
            {
                let page = client
                    .call(ListTasks { job, from, limit: usize::MAX, states: states.clone() })
                    .await?;
                tasks.extend(
                    page.tasks.into_iter().filter(|task| only.is_none_or(|it| it == task.index)),
                );
                next = page.next;
            }
            if self.limit.is_none() && only.is_none() && next.is_some() {
                output::note("there are more tasks than these; see --limit and --failed");
            }
            tasks.truncate(limit);
            Ok(tasks)
        };
        let header =
            ["INDEX", "STATE", "REASON", "ATTEMPT", "NODE", "EXIT", "TIME", "MEMORY", "DETAIL"];
        self.listing.show(fetch, |tasks| table(Some(header), tasks.iter().map(task_row))).await
    }
}

fn task_row(task: &TaskView) -> [String; 9] {
    [
        task.index.to_string(),
        task.state.to_string(),
        or_dash(task.reason),
        task.attempt.to_string(),
        or_dash(task.node.as_ref()),
        or_dash(task.exit_code),
        elapsed(task.started_at, task.finished_at),
        or_dash(task.max_rss_mib.map(Mib)),
        task.entry.iter().chain(&task.message).cloned().collect::<Vec<_>>().join(": "),
    ]
}

#[derive(clap::Args)]
pub(crate) struct Why {
    #[arg(value_name = "ID")]
    target: Target,
    #[command(flatten)]
    format: Format,
}

impl Why {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let id = self.target.job(&mut client).await?;
        self.format.print(&client.why(id).await?, |why| {
            let reason = why.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            let lines = [
                Some(format!("Job {id}{reason}: {}.", plain(&why.message))),
                why.estimated_start
                    .map(|start| format!("It should start by {}.", local_time(start))),
                why.advice.as_ref().map(|advice| format!("What you can do: {advice}.")),
            ];
            lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
        })
    }
}
