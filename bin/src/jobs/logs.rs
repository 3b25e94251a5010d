use rota_client::Client;
use rota_model::view::{State, TaskView};
use rota_model::{JobId, invalid};
use rota_protocol::calls::ListTasks;
use rota_protocol::failure;

use super::follow::{Follower, Streams};
use super::target::Target;
use super::wait::Progress;
use crate::output;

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
    /// Print an earlier attempt, if that ran on the same node
    #[arg(long, value_name = "N", conflicts_with = "follow")]
    attempt: Option<u32>,
}

impl Logs {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let (id, index) = (self.target.job(&mut client).await?, self.target.task);
        let mut job = client.job(id).await?;
        if let Some(index) = index {
            let page = client
                .call(ListTasks { job: id, from: index, limit: 1, states: Vec::new() })
                .await?;
            if page.tasks.first().is_none_or(|task| task.index != index) {
                return Err(failure!(NotFound, "job {id} has no task {index}").into());
            }
        }
        let streams = if self.stderr { Streams::Stderr } else { Streams::Stdout };
        let mut follower = Follower::new(id, index, streams, Progress::hidden());
        follower.whole_lines = self.follow && index.is_none() && job.tasks.total() > 1;
        if self.attempt == Some(0) {
            return Err(invalid!("attempts count from 1").into());
        }
        if self.follow {
            client.set_patience(super::wait::LONG_PATIENCE);
            job = follower.follow(&mut client, None).await?;
        } else {
            self.print_so_far(&mut client, id, &mut follower).await?;
        }
        match job.state {
            _ if follower.has_printed() => {}
            State::Pending => {
                output::note(format_args!("job {id} is waiting; see `rota why {id}`, or add -f"))
            }
            State::Failed => output::note(super::wait::describe_end(&job)),
            _ => output::note(
                "no output is kept here; it may be in --stderr, or in the job's --output file",
            ),
        }
        Ok(())
    }

    async fn print_so_far(
        &self,
        client: &mut Client,
        job: JobId,
        follower: &mut Follower,
    ) -> anyhow::Result<()> {
        let index = self.target.task;
        let mut next = Some(index.unwrap_or(0));
        while let Some(from) = next {
            let limit = if index.is_some() { 1 } else { usize::MAX };
            let page = client.call(ListTasks { job, from, limit, states: Vec::new() }).await?;
            for task in page.tasks {
                // An earlier attempt's sizes are not known, so it is read as if it were running.
                let earlier = self.attempt.map(|attempt| TaskView {
                    attempt,
                    state: State::Running,
                    ..task.clone()
                });
                follower.print_once(client, earlier.unwrap_or(task)).await?;
            }
            next = page.next.filter(|_| index.is_none());
        }
        Ok(())
    }
}
