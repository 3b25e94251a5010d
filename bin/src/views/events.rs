//! `rota events`.

use std::time::Duration;

use rota_client::Client;
use rota_protocol::calls::{self, Event};

use crate::output::{self, local_time, or_dash, plain};

/// How long one call waits for events.
const LONG_POLL: Duration = Duration::from_secs(30);

// The arguments of `rota events`.
#[derive(clap::Args)]
pub(crate) struct Events {
    /// Go on until interrupted; without this, it exits after the first events
    #[arg(short, long)]
    follow: bool,
    /// Print one JSON document a line
    #[arg(long)]
    json: bool,
}

impl Events {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let mut after = None;
        loop {
            let page = client.call(calls::Events { after, job: None, timeout: LONG_POLL }).await?;
            if page.missed {
                output::note("some events were missed");
            }
            for event in &page.events {
                let line = if self.json { serde_json::to_string(event)? } else { describe(event) };
                output::line(line)?;
            }
            if !self.follow && !page.events.is_empty() {
                return Ok(());
            }
            after = Some(page.cursor);
        }
    }
}

fn describe(event: &Event) -> String {
    let what = match event {
        Event::Job { job } => {
            format!("job {} {} {}/{}", job.id, job.state, job.tasks.finished(), job.tasks.total())
        }
        Event::Task { job, task } => {
            format!("task {job}.{} {} on {}", task.index, task.state, or_dash(task.node.as_ref()))
        }
        Event::Node { node, state } => format!("node {node} {state}"),
        _ => "something that this version does not know".to_owned(),
    };
    format!("{} {}", local_time(output::now()), plain(&what))
}
