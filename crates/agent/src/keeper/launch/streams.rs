//! A step's stdin, stdout and stderr.

use std::fs::File;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, fchown};
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use rota_model::job::{Command, Output, TerminalSize};

use super::account::Account;
use super::output_files::OutputFile;
use crate::keeper::input::{Input, window};

/// The new process's side of its streams.
pub(super) struct Streams {
    pub(super) stdin: OwnedFd,
    stdout: Destination,
    stderr: Destination,
    /// Its stdin is a terminal, which becomes its controlling one.
    pub(super) has_terminal: bool,
}

/// Where a new process's stdout or stderr leads.
pub(super) enum Destination {
    Descriptor(OwnedFd),
    /// A file that the job names, which the process opens for itself.
    File(OutputFile),
    /// Wherever its stdout does.
    Stdout,
}

/// The keeper's side of a step's streams. None of these blocks.
pub(super) struct KeeperEnds {
    pub(super) input: Option<Input>,
    pub(super) stdout: Option<OwnedFd>,
    pub(super) stderr: Option<OwnedFd>,
}

impl Streams {
    /// `input_path` gives the place for the FIFO of a streamed input, and `name_file` expands a
    /// pattern of `--output`.
    pub(super) fn open(
        command: &Command,
        account: Option<&Account>,
        input_path: impl FnOnce() -> PathBuf,
        mut name_file: impl FnMut(&[u8]) -> OutputFile,
    ) -> io::Result<(Self, KeeperEnds)> {
        if let Some(size) = command.terminal.filter(|_| command.streams_input) {
            return Self::open_terminal(size, account, input_path());
        }
        let (stdin, input) = if command.streams_input {
            let (reader, writer) = pipe(account)?;
            (reader, Some(Input::open(input_path(), without_blocking(writer)?, false)?))
        } else {
            (command.input.as_deref().map_or_else(null_device, memory_file)?, None)
        };

        let mut connect = |output: &Output| -> io::Result<(Destination, Option<OwnedFd>)> {
            match output {
                Output::Discard => Ok((Destination::Descriptor(null_device()?), None)),
                Output::File(pattern) => Ok((Destination::File(name_file(pattern)), None)),
                Output::Keep => {
                    let (reader, writer) = pipe(account)?;
                    Ok((Destination::Descriptor(writer), Some(without_blocking(reader)?)))
                }
            }
        };
        let (stdout, kept_stdout) = connect(&command.stdout)?;
        let (stderr, kept_stderr) = match command.stderr.as_ref().unwrap_or(&command.stdout) {
            Output::Keep => connect(&Output::Keep)?,
            same if *same == command.stdout => (Destination::Stdout, None),
            other => connect(other)?,
        };
        let ends = KeeperEnds { input, stdout: kept_stdout, stderr: kept_stderr };
        Ok((Self { stdin, stdout, stderr, has_terminal: false }, ends))
    }

    /// All that the step writes to a terminal is kept as its stdout.
    fn open_terminal(
        size: TerminalSize,
        account: Option<&Account>,
        input_path: PathBuf,
    ) -> io::Result<(Self, KeeperEnds)> {
        let terminal = nix::pty::openpty(&window(size), None)?;
        give_to(account, &terminal.slave)?;
        let screen = without_blocking(terminal.master)?;
        let input = Input::open(input_path, screen.try_clone()?, true)?;
        let streams = Self {
            stdout: Destination::Descriptor(terminal.slave.try_clone()?),
            stderr: Destination::Stdout,
            stdin: terminal.slave,
            has_terminal: true,
        };
        Ok((streams, KeeperEnds { input: Some(input), stdout: Some(screen), stderr: None }))
    }

    /// Stdout and then stderr, each with its number.
    pub(super) fn outputs(&self) -> [(&Destination, RawFd); 2] {
        [(&self.stdout, libc::STDOUT_FILENO), (&self.stderr, libc::STDERR_FILENO)]
    }
}

/// Its reading end and its writing end.
fn pipe(account: Option<&Account>) -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
    give_to(account, &reader)?;
    Ok((reader, writer))
}

/// Opening `/dev/stdout` or `/dev/pts/N` checks the owner of the stream, even in a process that has
/// it open already.
fn give_to(account: Option<&Account>, stream: &OwnedFd) -> io::Result<()> {
    account.map_or(Ok(()), |account| fchown(stream, Some(account.uid.as_raw()), None))
}

fn without_blocking(stream: OwnedFd) -> io::Result<OwnedFd> {
    fcntl(&stream, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(stream)
}

fn null_device() -> io::Result<OwnedFd> {
    File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from)
}

fn memory_file(content: &[u8]) -> io::Result<OwnedFd> {
    let file = File::from(memfd_create("input", MFdFlags::MFD_CLOEXEC)?);
    file.write_all_at(content, 0)?;
    Ok(file.into())
}
