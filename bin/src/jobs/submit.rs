//! `rota submit`.

use std::path::{Path, PathBuf};

use rota_protocol::calls::{PreviewJob, PreviewPipeline, SubmitPipeline};
use rota_submit::{JobOptions, PipelineFile};
use serde_json::json;

use super::arguments::JobArguments;
use super::preview;
use crate::daemons::client_or_start;
use crate::output::{self, Format};

// The arguments of `rota submit`.
#[derive(clap::Args)]
#[command(mut_arg("words", |words| words.required(false).required_unless_present("file")))]
pub(crate) struct Submit {
    /// A pipeline of named jobs, in place of a script or a command; see docs/pipelines.md
    #[arg(long, value_name = "FILE", conflicts_with = "words")]
    file: Option<PathBuf>,
    /// Make every check, print what would run, and submit nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    job: JobArguments,
    #[command(flatten)]
    format: Format,
}

impl Submit {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        if let Some(path) = &self.file {
            return submit_pipeline(path, self.job.options, self.dry_run, self.format).await;
        }
        let (job, mut client) = self.job.prepare().await?;
        if self.dry_run {
            return self.format.print(&client.call(PreviewJob { job }).await?, preview::describe);
        }
        let id = client.submit(job).await?;
        self.format.print(&json!({ "id": id }), |_| id.to_string())
    }
}

async fn submit_pipeline(
    path: &Path,
    options: JobOptions,
    dry_run: bool,
    format: Format,
) -> anyhow::Result<()> {
    let PipelineFile { pipeline, deadline, key, cautions } = PipelineFile::read(path, options)?;
    output::notes(cautions);
    if dry_run {
        let jobs = client_or_start().await?.call(PreviewPipeline { pipeline, deadline }).await?;
        let texts: Vec<_> = jobs.iter().map(preview::describe).collect();
        return format.print(&json!({ "jobs": jobs }), |_| texts.join("\n\n"));
    }
    let call = SubmitPipeline { pipeline, deadline, key, nonce: Some(uuid::Uuid::new_v4()) };
    let jobs = client_or_start().await?.call(call).await?;
    let named: Vec<_> = jobs.iter().map(|(name, id)| json!({ "id": id, "name": name })).collect();
    let ids: Vec<_> = jobs.iter().map(|(_, id)| id.to_string()).collect();
    format.print(&json!({ "jobs": named }), |_| ids.join("\n"))
}
