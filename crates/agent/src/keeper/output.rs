//! A task's output: into a file that the job names, or through a pipe into one that the agent keeps.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rota_model::{ByteString, JobId};
use rota_protocol::agent::{LogName, Tag};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch;

/// Expands `%j`, `%a` and `%%`, and says whether there was a `%a`.
pub(super) fn expand(pattern: &[u8], job: JobId, tag: &Tag) -> (PathBuf, bool) {
    let (mut path, mut by_task, mut rest) = (Vec::new(), false, pattern);
    while let [byte, after @ ..] = rest {
        let (text, after) = match (byte, after) {
            (b'%', [b'j', after @ ..]) => (job.to_string().into_bytes(), after),
            (b'%', [b'a', after @ ..]) => {
                by_task = true;
                (task_number(tag).to_string().into_bytes(), after)
            }
            (b'%', [b'%', after @ ..]) => (vec![b'%'], after),
            _ => (vec![*byte], after),
        };
        path.extend(text);
        rest = after;
    }
    (ByteString::from(path).as_path().to_owned(), by_task)
}

pub(super) fn log_name(tag: &Tag, stderr: bool) -> LogName {
    LogName {
        job: tag.job,
        task: task_number(tag),
        attempt: tag.attempt,
        step: tag.process.step,
        stderr,
    }
}

pub(super) fn task_number(tag: &Tag) -> u64 {
    tag.ask.as_ref().map_or(tag.index.into(), |(ask, _)| *ask)
}

/// Opens a file that the job names, with its folder. Says whether it is new.
pub(super) fn open_named(path: &Path, truncate: bool) -> io::Result<(File, bool)> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let is_new = !path.exists();
    // A FIFO with no reader must fail, not stall every other task.
    let file =
        File::options().create(true).append(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
    if truncate && file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok((file, is_new))
}

#[derive(Default)]
pub(super) struct Kept {
    pub(super) bytes: u64,
    pub(super) error: Option<String>,
}

/// Copies the pipe into `path`, which is made only if a byte comes. Once the task is `gone` it
/// takes what is left and stops, since the pipe may have been passed to some other process.
pub(super) async fn keep(pipe: OwnedFd, path: PathBuf, mut gone: watch::Receiver<bool>) -> Kept {
    let mut sink = Sink { path, file: None, kept: Kept::default() };
    // It may be a terminal, which reads as a pipe does.
    let nonblocking = fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map_err(io::Error::from);
    let pipe = match nonblocking.and_then(|_| Receiver::from_owned_fd_unchecked(pipe)) {
        Ok(pipe) => pipe,
        Err(error) => {
            return Kept { bytes: 0, error: Some(format!("cannot read its output: {error}")) };
        }
    };
    loop {
        tokio::select! {
            biased;
            _ = gone.wait_for(|&gone| gone) => break,
            _ = pipe.readable() => match pipe.try_io(|| sink.copy(&pipe)) {
                Ok(1..) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => return sink.kept,
            }
        }
        tokio::task::yield_now().await;
    }
    // A pipe holds 1 MiB at most.
    for _ in 0..32 {
        if !matches!(sink.copy(&pipe), Ok(1..)) {
            break;
        }
    }
    sink.kept
}

struct Sink {
    path: PathBuf,
    file: Option<File>,
    kept: Kept,
}

impl Sink {
    /// If the disk is full the output is dropped, and the task runs on.
    fn copy(&mut self, pipe: &Receiver) -> io::Result<usize> {
        let mut buffer = [0; 1 << 16];
        let count = nix::unistd::read(pipe, &mut buffer)?;
        if count > 0 && self.kept.error.is_none() {
            match self.write(&buffer[..count]) {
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
                self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
                self.file.insert(File::create(&self.path)?)
            }
        };
        file.write_all(bytes)
    }
}
