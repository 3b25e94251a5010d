//! Output that the agent keeps: from a step's pipe or terminal into a file of the node's logs.

use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::errno::Errno;
use rota_protocol::agent::LogName;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinHandle;

use crate::logs::Logs;

const READ_BYTES: usize = 64 << 10;
/// The most that a pipe holds, unless its owner is root.
const PIPE_BYTES: usize = 1 << 20;
/// A stream is left alone for this long. A task that has ended by then is read once, by `finish`, which
/// costs less than watching it.
const FIRST_WAIT: Duration = Duration::from_millis(2);

/// The copying of one stream, which goes on in the background until `finish`.
pub(super) struct Capture {
    source: Arc<OwnedFd>,
    sink: Arc<Mutex<Sink>>,
    copying: JoinHandle<()>,
}

/// What became of one stream.
#[derive(Default)]
pub(super) struct Kept {
    pub(super) bytes: u64,
    /// Why the rest was lost.
    pub(super) error: Option<String>,
}

impl Capture {
    /// `source` must not block. The log's file is made only if a byte comes.
    pub(super) fn start(source: OwnedFd, logs: Logs, log: LogName) -> Self {
        let source = Arc::new(source);
        let sink = Arc::new(Mutex::new(Sink { logs, log, file: None, kept: Kept::default() }));
        let copying = tokio::spawn(copy(source.clone(), sink.clone()));
        Self { source, sink, copying }
    }

    /// Takes what is in the pipe now, and no more: its other end may have been passed to a process
    /// outside the step.
    pub(super) fn finish(self) -> Kept {
        self.copying.abort();
        let mut sink = self.sink.lock().expect("a panic ends the process");
        let mut taken = 0;
        while taken <= PIPE_BYTES {
            let Ok(count @ 1..) = sink.copy_from(&self.source) else { break };
            taken += count;
        }
        std::mem::take(&mut sink.kept)
    }
}

async fn copy(source: Arc<OwnedFd>, sink: Arc<Mutex<Sink>>) {
    tokio::time::sleep(FIRST_WAIT).await;
    let sink = || sink.lock().expect("a panic ends the process");
    // SAFETY: the `Arc` keeps the descriptor open for as long as it is registered.
    let source = match unsafe { AsyncFd::register_with_interest(source, Interest::READABLE) } {
        Ok(source) => source,
        Err(error) => {
            sink().kept.error = Some(format!("cannot read its output: {error}"));
            return;
        }
    };
    // A terminal gives an error, where a pipe gives no bytes, once its other end is closed.
    while let Ok(1..) = source.async_io(Interest::READABLE, |pipe| sink().copy_from(pipe)).await {
        tokio::task::yield_now().await;
    }
}

struct Sink {
    logs: Logs,
    log: LogName,
    file: Option<File>,
    kept: Kept,
}

impl Sink {
    /// Reads once, and says how much came. If the disk is full that is dropped, and the task runs on.
    fn copy_from(&mut self, source: &OwnedFd) -> io::Result<usize> {
        // Most streams are empty, and clearing a buffer would cost more than reading them.
        let mut buffer = MaybeUninit::<[u8; READ_BYTES]>::uninit();
        // SAFETY: the kernel writes no more than the buffer holds.
        let count =
            unsafe { libc::read(source.as_raw_fd(), buffer.as_mut_ptr().cast(), READ_BYTES) };
        let count = Errno::result(count)? as usize;
        // SAFETY: the kernel has written that many bytes.
        let bytes = unsafe { std::slice::from_raw_parts(buffer.as_ptr().cast::<u8>(), count) };
        if count > 0 && self.kept.error.is_none() {
            match self.write(bytes) {
                Ok(()) => self.kept.bytes += count as u64,
                Err(error) => self.kept.error = Some(format!("some output was lost: {error}")),
            }
        }
        Ok(count)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                fs::create_dir_all(self.logs.folder_of(self.log.job))?;
                self.file.insert(File::create(self.logs.path(self.log))?)
            }
        };
        file.write_all(bytes)
    }
}
