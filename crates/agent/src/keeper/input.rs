//! A step's streamed input.
//!
//! The agent writes it into a FIFO, which holds only so much, so a step that does not read slows its
//! sender. The keeper holds the FIFO open, so the agent may restart meanwhile. It copies the FIFO
//! into the step's own pipe or terminal. Given the FIFO itself, a step that opened `/dev/stdin` after
//! the input had ended would wait for a writer for ever.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::pty::Winsize;
use nix::sys::stat::Mode;
use rota_model::job::TerminalSize;
use tokio::io::BufReader;
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;

const COPY_BYTES: usize = 64 << 10;

/// The keeper's ends of a step's input, before anything is copied. None of them blocks.
pub(crate) struct Input {
    fifo: Fifo,
    source: File,
    destination: OwnedFd,
    /// A second descriptor of `destination`, if that is a terminal.
    terminal: Option<OwnedFd>,
}

/// The FIFO's name, and a writer that keeps it from reading as ended. Dropping it ends the input.
struct Fifo {
    path: PathBuf,
    _writer: File,
}

impl Drop for Fifo {
    fn drop(&mut self) {
        // If it is gone already, the agent cannot write to it either.
        _ = fs::remove_file(&self.path);
    }
}

impl Input {
    /// Makes the FIFO at `path`. `destination` is the keeper's end of the step's pipe or terminal.
    pub(super) fn open(path: PathBuf, destination: OwnedFd, is_terminal: bool) -> io::Result<Self> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        // A keeper that was killed may have left one.
        _ = fs::remove_file(&path);
        nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let source = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path)?;
        let fifo = Fifo { _writer: File::options().write(true).open(&path)?, path };
        let terminal = is_terminal.then(|| destination.try_clone()).transpose()?;
        Ok(Self { fifo, source, destination, terminal })
    }
}

/// The copying of a step's input, which goes on in the background until this is dropped.
pub(super) struct Feed {
    /// `None` once the input has ended.
    fifo: Option<Fifo>,
    terminal: Option<OwnedFd>,
    copying: JoinHandle<io::Result<u64>>,
}

impl Feed {
    pub(super) fn start(Input { fifo, source, destination, terminal }: Input) -> Self {
        let copying = tokio::spawn(async move {
            let source = pipe::Receiver::from_file_unchecked(source)?;
            let mut destination = pipe::Sender::from_owned_fd_unchecked(destination)?;
            tokio::io::copy_buf(&mut BufReader::with_capacity(COPY_BYTES, source), &mut destination)
                .await
        });
        Self { fifo: Some(fifo), terminal, copying }
    }

    /// The step reads what is on its way, and then the end.
    pub(super) fn end(&mut self) {
        self.fifo = None;
    }

    pub(super) fn resize(&self, size: TerminalSize) {
        if let Some(terminal) = &self.terminal {
            // SAFETY: the descriptor is open, and this request reads one `winsize`.
            unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &window(size)) };
        }
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.copying.abort();
    }
}

pub(super) fn window(TerminalSize { rows, columns }: TerminalSize) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
