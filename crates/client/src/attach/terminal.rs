//! The terminal on this process's stdin, and the signals that it was started without.

use std::io;
use std::mem::MaybeUninit;

use libc::{STDIN_FILENO, c_int};
use rota_model::job::TerminalSize;

/// Whether stdin is a file, a pipe, or a terminal that has this process in its foreground. Reading a
/// terminal from the background would stop this process, and /dev/null has nothing.
pub fn can_read_stdin() -> bool {
    let mut status = MaybeUninit::<libc::stat>::zeroed();
    // SAFETY: `fstat` only writes one `stat`, of which all zeros is a valid one. The others take no pointer.
    unsafe {
        let is_open = libc::fstat(STDIN_FILENO, status.as_mut_ptr()) == 0;
        let is_file_or_pipe =
            is_open && status.assume_init().st_mode & libc::S_IFMT != libc::S_IFCHR;
        is_file_or_pipe || libc::tcgetpgrp(STDIN_FILENO) == libc::getpgrp()
    }
}

/// The size of the terminal on stdin, or else 24 rows of 80.
pub fn terminal_size() -> TerminalSize {
    let mut window = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: this request writes one `winsize`, or else fails and writes nothing.
    unsafe { libc::ioctl(STDIN_FILENO, libc::TIOCGWINSZ, &raw mut window) };
    TerminalSize { rows: window.ws_row, columns: window.ws_col }
}

/// Whether this process ignores the signal, as it does SIGHUP under `nohup`.
pub fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: the call only writes one `sigaction`, and all zeros is a valid one.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Keeps the terminal on stdin in raw mode, until it is dropped.
pub struct RawMode {
    before: libc::termios,
}

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let succeeded = |result| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
        let mut before = MaybeUninit::<libc::termios>::zeroed();
        // SAFETY: each call reads or writes one `termios`, and all zeros is a valid one.
        unsafe {
            succeeded(libc::tcgetattr(STDIN_FILENO, before.as_mut_ptr()))?;
            let before = before.assume_init();
            let mut raw = before;
            libc::cfmakeraw(&mut raw);
            succeeded(libc::tcsetattr(STDIN_FILENO, libc::TCSANOW, &raw))?;
            Ok(Self { before })
        }
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // SAFETY: the call reads one `termios`. If it fails, the terminal is gone.
        unsafe { libc::tcsetattr(STDIN_FILENO, libc::TCSADRAIN, &self.before) };
    }
}
