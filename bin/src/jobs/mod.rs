//! Submitting jobs, following them, and acting on them.

mod control;
mod exec;
mod files;
mod follow;
mod forward;
mod logs;
mod options;
mod pipeline;
mod run;
mod snapshot;
mod target;
mod terminal;
mod wait;

pub(crate) use control::{Retry, Signal, Targets};
pub(crate) use exec::Exec;
pub(crate) use forward::Forward;
pub(crate) use logs::Logs;
pub(crate) use options::{Flags, key_and_value};
pub(crate) use pipeline::PipelineFile;
pub(crate) use run::Run;
pub(crate) use target::Target;
pub(crate) use wait::Wait;

use rota_protocol::calls::SubmitPipeline;
use serde_json::json;

use crate::daemons::client_or_start;
use crate::output::Format;

#[derive(clap::Args)]
#[command(mut_arg("words", |words| words.required(false).required_unless_present("file")))]
pub(crate) struct Submit {
    /// A pipeline of named jobs, in place of a script or a command; see docs/pipelines.md
    #[arg(long, value_name = "FILE", conflicts_with = "words")]
    file: Option<std::path::PathBuf>,
    #[command(flatten)]
    job: options::JobOptions,
    #[command(flatten)]
    format: Format,
}

impl Submit {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        if let Some(path) = &self.file {
            let PipelineFile { pipeline, deadline, key } =
                PipelineFile::read(path, self.job.flags)?;
            let call =
                SubmitPipeline { pipeline, deadline, key, nonce: Some(uuid::Uuid::new_v4()) };
            let jobs = client_or_start().await?.call(call).await?;
            let named: Vec<_> =
                jobs.iter().map(|(name, id)| json!({ "id": id, "name": name })).collect();
            let ids: Vec<_> = jobs.iter().map(|(_, id)| id.to_string()).collect();
            return self.format.print(&json!({ "jobs": named }), |_| ids.join("\n"));
        }
        let draft = self.job.into_draft()?;
        let mut client = client_or_start().await?;
        let job = draft.resolve(&mut client).await?;
        let id = client.submit(job).await?;
        self.format.print(&json!({ "id": id }), |_| id.to_string())
    }
}
