//! Reporting an exit from a node that will leave: its output goes first, and a process that the
//! leaving has cut short is reported as preempted, so that it runs again at no cost.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use rota_model::{ProcessId, limits};
use rota_protocol::Document;
use rota_protocol::agent::{Exit, FromAgent, KeptOutput, LogName, StopCause};
use tokio::sync::watch;

use crate::logs::Logs;
use crate::outbox::Outbox;

/// Slurm signals all of a job's processes, in no order. So a task may die of that a moment before
/// the agent hears of it, and each failure waits this long to see whether it did.
const SIGNAL_LAG: Duration = Duration::from_millis(300);
/// Of a stream that is too long, this much of the start is kept, and the rest is its end.
const HEAD_BYTES: usize = limits::KEPT_STREAM_BYTES / 4;
const NOTICE_BYTES: usize = 128;

/// The node has begun to stop its tasks.
#[derive(Clone)]
pub(super) struct Cut {
    pub(super) message: String,
    /// The outer system began it, and may have signalled the tasks itself.
    pub(super) is_signalled: bool,
}

/// One process whose exit is on its way to the manager.
pub(super) struct Handover {
    pub(super) process: ProcessId,
    pub(super) stdout: LogName,
    pub(super) logs: Logs,
    pub(super) manager: Outbox<FromAgent>,
}

impl Handover {
    /// A success that came before the leaving stands, however long its output takes to read.
    pub(super) fn begin(self, mut exit: Exit, mut cut: watch::Receiver<Option<Cut>>) {
        let cut_before = cut.borrow().clone();
        tokio::spawn(async move {
            let has_failed = exit.stopped.is_none() && exit.code.is_some_and(|code| code != 0);
            let mut known_cut = cut_before;
            if has_failed && known_cut.is_none() {
                let waited = tokio::time::timeout(SIGNAL_LAG, cut.wait_for(Option::is_some)).await;
                known_cut = waited.ok().and_then(Result::ok).and_then(|cut| cut.clone());
            }
            if let Some(cut) = known_cut {
                cut.apply_to(&mut exit);
            }
            for (stderr, bytes) in [(false, exit.stdout_bytes), (true, exit.stderr_bytes)] {
                if bytes > 0 {
                    self.send_output(LogName { stderr, ..self.stdout }).await;
                }
            }
            self.manager.send(FromAgent::Exited(self.process, Document::new(&exit)));
        });
    }

    async fn send_output(&self, log: LogName) {
        let path = self.logs.path(log);
        let read = tokio::task::spawn_blocking(move || read_within_limit(&path)).await;
        match read.unwrap_or_else(|error| Err(error.into())) {
            Ok(data) => {
                let output = Document::new(&KeptOutput { log, data });
                self.manager.send(FromAgent::Output(self.process, output));
            }
            Err(error) => {
                tracing::warn!(job = %log.job, %error, "cannot hand over a task's output")
            }
        }
    }
}

impl Cut {
    /// Even a success counts as cut short, since a program may save its state on SIGTERM and exit with 0.
    fn apply_to(&self, exit: &mut Exit) {
        if self.is_signalled && exit.code.is_some() {
            exit.stopped.get_or_insert(StopCause::Preempted);
        }
        if exit.stopped == Some(StopCause::Preempted) {
            exit.message = Some(self.message.clone());
        }
    }
}

/// All of a file, or if that is too long its start and its end, with a line that says so between them.
fn read_within_limit(path: &Path) -> io::Result<Bytes> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut data = Vec::new();
    if length <= limits::KEPT_STREAM_BYTES as u64 {
        (&file).take(length).read_to_end(&mut data)?;
        return Ok(data.into());
    }
    let tail_bytes = limits::KEPT_STREAM_BYTES - HEAD_BYTES - NOTICE_BYTES;
    let left_out = length - (HEAD_BYTES + tail_bytes) as u64;
    (&file).take(HEAD_BYTES as u64).read_to_end(&mut data)?;
    data.extend(format!("\n[rota: {left_out} bytes were not kept when the node left]\n").bytes());
    let tail_start = data.len();
    data.resize(tail_start + tail_bytes, 0);
    file.read_exact_at(&mut data[tail_start..], length - tail_bytes as u64)?;
    Ok(data.into())
}
