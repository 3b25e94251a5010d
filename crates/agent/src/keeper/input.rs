//! A task's input. The agent writes it into a FIFO, which holds only so much, so a task that does
//! not read slows its sender. The keeper holds the FIFO open, so the agent may restart meanwhile.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::stat::Mode;
use rota_model::job::TerminalSize;
use tokio::net::unix::pipe;

/// Dropping it ends the input.
pub(super) struct Feed {
    path: PathBuf,
    fifo: File,
    /// The near end of the task's terminal, if it has one.
    terminal: Option<OwnedFd>,
    copying: Option<tokio::task::JoinHandle<()>>,
}

impl Feed {
    /// Also gives the task's own end.
    pub(super) fn open(
        path: PathBuf,
        terminal: Option<TerminalSize>,
    ) -> io::Result<(Self, OwnedFd)> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        _ = fs::remove_file(&path);
        nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let mut feed = Self {
            fifo: File::options().read(true).write(true).open(&path)?,
            path,
            terminal: None,
            copying: None,
        };
        let Some(size) = terminal else {
            return File::open(&feed.path).map(|reader| (feed, reader.into()));
        };
        let ends = openpty(&window(size), None)?;
        for end in [&ends.master, &ends.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        feed.terminal = Some(ends.master);
        Ok((feed, ends.slave))
    }

    /// What the task writes to its terminal.
    pub(super) fn screen(&self) -> Option<OwnedFd> {
        self.terminal.as_ref()?.try_clone().ok()
    }

    /// Types what arrives into the terminal, if there is one.
    pub(super) fn start(&mut self) -> io::Result<()> {
        let Some(terminal) = self.screen() else { return Ok(()) };
        fcntl(&terminal, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let (mut from, mut to) = (
            pipe::Receiver::from_file(self.fifo.try_clone()?)?,
            pipe::Sender::from_owned_fd_unchecked(terminal)?,
        );
        self.copying =
            Some(tokio::spawn(async move { _ = tokio::io::copy(&mut from, &mut to).await }));
        Ok(())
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
        self.copying.iter().for_each(|copying| copying.abort());
        _ = fs::remove_file(&self.path);
    }
}

fn window(TerminalSize { rows, columns }: TerminalSize) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
