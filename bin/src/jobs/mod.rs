//! Submitting jobs, following them, and acting on them.

mod control;
mod exec;
mod follow;
mod logs;
mod options;
mod run;
mod target;
mod terminal;
mod wait;

pub(crate) use control::{Retry, Signal, Targets};
pub(crate) use exec::Exec;
pub(crate) use logs::Logs;
pub(crate) use options::key_and_value;
pub(crate) use run::Run;
pub(crate) use target::Target;
pub(crate) use wait::Wait;

use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct Submit {
    #[command(flatten)]
    job: options::JobOptions,
    #[command(flatten)]
    format: Format,
}

impl Submit {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let draft = self.job.into_draft()?;
        let mut client = crate::daemons::client_or_start().await?;
        let job = draft.resolve(&mut client).await?;
        let id = client.submit(job).await?;
        self.format.print(&serde_json::json!({ "id": id }), |_| id.to_string())
    }
}
