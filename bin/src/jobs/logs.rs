//! `rota logs`.

use rota_client::Client;
use rota_client::attach::PATIENCE;
use rota_model::view::{JobView, State};
use rota_model::{JobId, invalid};
use rota_protocol::failure;
use rota_submit::Target;

use super::follow::Follower;
use super::printer::{Printer, Streams, TaskOutput};
use super::progress::Progress;
use super::summary::describe_end;
use super::tasks::TaskPages;
use crate::output;

// The arguments of `rota logs`.
#[derive(clap::Args)]
pub(crate) struct Logs {
    /// A job, or ID.INDEX for one task
    #[arg(value_name = "ID")]
    target: Target,
    /// Go on printing until it ends
    #[arg(short, long)]
    follow: bool,
    /// Print its stderr, and not its stdout
    #[arg(long)]
    stderr: bool,
    /// Only the tasks that have failed
    #[arg(long, conflicts_with = "follow")]
    failed: bool,
    /// Begin each line with its task's index
    #[arg(long)]
    tag: bool,
    /// Only the last N lines that each task has written so far
    #[arg(long, value_name = "N")]
    tail: Option<usize>,
    /// Print an earlier attempt, if that ran on the same node
    #[arg(long, value_name = "N", conflicts_with = "follow")]
    attempt: Option<u32>,
}

impl Logs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let id = self.target.job(&mut client).await?;
        let only = self.target.task;
        let mut job = client.job(id).await?;
        if let Some(index) = only {
            let found = TaskPages::new(id, only, &[]).fetch(&mut client).await?;
            if found.is_empty() {
                return Err(failure!(NotFound, "job {id} has no task {index}").into());
            }
        }
        if self.attempt == Some(0) {
            return Err(invalid!("attempts count from 1").into());
        }

        let streams = if self.stderr { Streams::Stderr } else { Streams::Stdout };
        let mut printer = Printer::new(id, streams, Progress::hidden());
        printer.tags_lines = self.tag;
        printer.whole_lines = self.failed || self.tail.is_some();
        printer.tail_lines = self.tail;
        if self.follow {
            printer.whole_lines = only.is_none() && (job.tasks.total() > 1 || job.array.is_some());
            client.set_patience(PATIENCE);
            let mut follower = Follower::new(id, only, printer, Progress::hidden());
            job = follower.follow(&mut client, None).await?;
            printer = follower.into_printer();
        } else {
            self.print_so_far(&mut client, id, &mut printer).await?;
        }
        if self.failed && job.tasks.failed == 0 {
            output::note(format_args!("no task of job {id} has failed"));
        } else if self.failed && !self.stderr && !printer.has_printed() {
            output::note("the failed tasks wrote nothing to stdout; add --stderr");
        } else if !printer.has_printed() {
            output::note(why_no_output(&job));
        }
        Ok(())
    }

    async fn print_so_far(
        &self,
        client: &mut Client,
        job: JobId,
        printer: &mut Printer,
    ) -> anyhow::Result<()> {
        let states: &[State] = if self.failed { &[State::Failed] } else { &[] };
        let mut pages = TaskPages::new(job, self.target.task, states);
        while pages.has_more() {
            for mut task in pages.fetch(client).await? {
                if let Some(attempt) = self.attempt {
                    task.attempt = attempt;
                    // An earlier attempt's sizes are not known, so it is read as if it were running.
                    task.state = State::Running;
                }
                printer.print_rest(client, &mut TaskOutput::new(task)).await?;
            }
        }
        Ok(())
    }
}

fn why_no_output(job: &JobView) -> String {
    let id = job.id;
    match job.state {
        State::Pending => format!("job {id} is waiting; see `rota why {id}`, or add -f"),
        State::Failed => describe_end(job),
        _ => "no output is kept here; it may be in --stderr, or in the job's --output file".into(),
    }
}
