//! This process's stdin and terminal, as a task should have them.

use std::convert::Infallible;
use std::io::{IsTerminal, stdin};
use std::os::fd::AsRawFd;

use nix::sys::stat::{SFlag, fstat};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use rota_model::job::{Command, TerminalSize};
use rota_model::{Invalid, JobId, TaskIndex, invalid};
use rota_protocol::agent::InputChange;
use tokio::signal::unix::{SignalKind, signal};

pub(super) fn attach(command: &mut Command, pty: bool) -> Result<(), Invalid> {
    if pty && !stdin().is_terminal() {
        return Err(invalid!("--pty needs a terminal on stdin; leave it out"));
    }
    // Reading a terminal from the background would stop this process, and /dev/null has nothing.
    let is_device = fstat(stdin())
        .map_or(true, |it| it.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFCHR.bits());
    let is_in_foreground = nix::unistd::tcgetpgrp(stdin()) == Ok(nix::unistd::getpgrp());
    (command.streams_input, command.terminal) =
        (pty || !is_device || is_in_foreground, pty.then(size));
    Ok(())
}

/// Never ends, unless it fails. With a terminal, every key goes to the task until this is dropped.
pub(super) async fn feed(
    job: JobId,
    task: TaskIndex,
    process: (usize, u32),
    command: &Command,
) -> anyhow::Result<Infallible> {
    if !command.streams_input {
        return std::future::pending().await;
    }
    let mut window_changes = signal(SignalKind::window_change())?;
    let _raw = match command.terminal {
        Some(_) => {
            // Until the task runs, Ctrl-C must still cancel it.
            let mut client = rota_client::attach::patient_client()?;
            while client.call(rota_protocol::calls::GetAllocation { job, task }).await.is_err() {
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
            Some(RawMode::enter()?)
        }
        None => None,
    };
    let resizes = async || {
        window_changes.recv().await;
        InputChange::Resize(size())
    };
    Ok(rota_client::attach::feed_stdin(job, task, &[process], resizes).await?)
}

fn size() -> TerminalSize {
    let mut window = nix::pty::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes one `winsize`, or else fails and writes nothing.
    unsafe { nix::libc::ioctl(stdin().as_raw_fd(), nix::libc::TIOCGWINSZ, &raw mut window) };
    TerminalSize { rows: window.ws_row, columns: window.ws_col }
}

struct RawMode(Termios);

impl RawMode {
    fn enter() -> nix::Result<Self> {
        let (before, mut raw) = (tcgetattr(stdin())?, tcgetattr(stdin())?);
        cfmakeraw(&mut raw);
        tcsetattr(stdin(), SetArg::TCSANOW, &raw).map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        _ = tcsetattr(stdin(), SetArg::TCSADRAIN, &self.0);
    }
}
