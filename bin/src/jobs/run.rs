//! `rota run`: submit a job, stream its output, and exit as it did.

use std::io;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::signal::Signal;
use rota_client::Client;
use rota_client::attach::PATIENCE;
use rota_model::view::{JobView, Reason, State};
use rota_protocol::calls::Events;
use tokio::signal::unix::{self, SignalKind};

use super::arguments::JobArguments;
use super::follow::Follower;
use super::printer::{Printer, Streams};
use super::progress::Progress;
use super::summary::{describe_end, describe_failures};
use super::terminal::{self, Hangup, Reader};
use crate::{exit, output};

/// How often a terminal's output is read, so that what is typed shows at once.
const ECHO_PERIOD: Duration = Duration::from_millis(15);

// The arguments of `rota run`.
#[derive(clap::Args)]
pub(crate) struct Run {
    /// Begin each line with its task's index
    #[arg(long)]
    tag: bool,
    /// Give the command a terminal, as an interactive shell needs
    #[arg(long, conflicts_with_all = ["tag", "output", "array", "each_line", "each_row", "gang"])]
    pty: bool,
    #[command(flatten)]
    job: JobArguments,
}

impl Run {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let (mut job, mut client) = self.job.prepare().await?;
        let indexes = job.validate()?;
        let has_many_tasks = indexes.count() > 1 || job.spec.list_at_start.is_some();
        if !has_many_tasks {
            terminal::attach(&mut job.command, self.pty)?;
        } else if self.pty {
            output::note(
                "--pty is ignored, since the job has several tasks; \
                 use `rota exec --pty ID.INDEX` for a terminal beside one",
            );
        }
        let command = job.command.clone();
        let before_submission = client.call(Events::default()).await?.cursor;
        // With a key the job may be an old one, whose events are gone.
        let cursor = job.spec.key.is_none().then_some(before_submission);
        let mut interruptions = Interruptions::listen()?;
        let id = client.submit(job).await?;
        client.set_patience(PATIENCE);

        let progress = if has_many_tasks { Progress::new() } else { Progress::hidden() };
        let mut printer = Printer::new(id, Streams::Both, progress.clone());
        printer.whole_lines = has_many_tasks;
        printer.tags_lines = self.tag;
        let mut follower = Follower::new(id, None, printer, progress.clone());
        follower.explains_wait = true;
        follower.tells_messages = true;
        if command.terminal.is_some() {
            follower.poll_period = ECHO_PERIOD;
        }

        let reader = Reader { job: id, task: indexes.index_at(0).unwrap_or(0), rank: 0, step: 0 };
        let mut cancelled_by = None;
        let ended = {
            let mut feeding = pin!(terminal::feed(reader, &command));
            let mut following = pin!(follower.follow(&mut client, cursor));
            loop {
                let signal = tokio::select! {
                    ended = &mut following => break ended,
                    Err(error) = &mut feeding => break Err(error),
                    signal = interruptions.next() => signal,
                };
                if cancelled_by.is_some() {
                    return Ok(exit::for_signal(signal));
                }
                cancelled_by = Some(signal);
                output::note(format_args!("cancelling job {id}; interrupt again to leave at once"));
                Client::from_env()?.cancel(id).await?;
            }
        };
        progress.clear();
        let has_lost_reader =
            |error| output::is_closed_pipe(error) || interruptions.hangup.explains(error);
        if ended.as_ref().is_err_and(has_lost_reader) {
            client.cancel(id).await?;
        }

        let job = ended?;
        let speaks_for_itself = job.reason == Some(Reason::ExitCode) && job.message.is_none();
        if has_many_tasks && job.tasks.failed > 0 {
            output::note(describe_failures(&mut client, &job).await?);
        } else if job.state != State::Succeeded && !speaks_for_itself {
            output::note(describe_end(&job));
        }
        Ok(exit_code(&job, has_many_tasks, cancelled_by))
    }
}

fn exit_code(job: &JobView, has_many_tasks: bool, cancelled_by: Option<Signal>) -> ExitCode {
    if job.state == State::Succeeded {
        return ExitCode::SUCCESS;
    }
    if let Some(signal) = cancelled_by {
        return exit::for_signal(signal);
    }
    match job.exit_code {
        Some(code @ 1..=255) if !has_many_tasks => ExitCode::from(code as u8),
        _ => ExitCode::FAILURE,
    }
}

/// The signals that cancel the job. They no longer end this process once it listens for them.
struct Interruptions {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    hangup: Hangup,
}

impl Interruptions {
    fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hangup: Hangup::listen()?,
        })
    }

    async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::SIGINT,
            _ = self.terminate.recv() => Signal::SIGTERM,
            () = self.hangup.wait() => Signal::SIGHUP,
        }
    }
}
