//! What `rota run` and `rota submit` both take. The options themselves are in `rota-submit`.

use std::ffi::OsString;

use rota_client::Client;
use rota_model::job::Submission;
use rota_submit::{Draft, JobOptions, Program};

use crate::daemons::client_or_start;
use crate::output;

// A job's options, and what it runs.
#[derive(clap::Args)]
pub(super) struct JobArguments {
    #[command(flatten)]
    pub(super) options: JobOptions,
    /// A script and its arguments, or `--` and then a command
    #[arg(required = true, trailing_var_arg = true, value_name = "SCRIPT | -- COMMAND")]
    words: Vec<OsString>,
}

impl JobArguments {
    /// Makes the job, and a client to submit it with. No cluster is started for a job that is invalid.
    pub(super) async fn prepare(self) -> anyhow::Result<(Submission, Client)> {
        // clap does not say whether it saw `--`.
        let before_words = std::env::args_os().rev().nth(self.words.len());
        let program = match before_words {
            Some(word) if word == "--" => Program::Command(self.words),
            _ => Program::Script(self.words),
        };
        let draft = Draft::new(program, self.options)?;
        output::notes(&draft.cautions);
        let mut client = client_or_start().await?;
        let job = draft.resolve(&mut client).await?;
        Ok((job, client))
    }
}
