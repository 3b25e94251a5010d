//! Waiting for the keeper's children.
//!
//! A step's main process is a child of the launching thread that started it, and those threads
//! never end. The kernel gives orphans to the main thread. So the main thread can ask in one call
//! whether there are any orphans, and seldom needs to read all of `/proc`.

use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

/// Looks for an exit, and neither waits for one nor consumes it.
const PEEK: WaitPidFlag =
    WaitPidFlag::WEXITED.union(WaitPidFlag::WNOHANG).union(WaitPidFlag::WNOWAIT);
const PEEK_IN_THIS_THREAD: WaitPidFlag = PEEK.union(WaitPidFlag::__WNOTHREAD);

/// A child that has ended, with what it and the descendants that it waited for used.
pub(crate) struct Reaped {
    pub(super) pid: Pid,
    pub(super) status: ExitStatus,
    pub(super) cpu_s: f64,
    pub(super) max_rss_kib: u64,
}

/// Takes the exit of any child that has ended.
pub(super) fn reap() -> Option<Reaped> {
    let mut status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: both pointers are to live values of the right types.
    let pid = unsafe { libc::wait4(-1, &mut status, libc::WNOHANG, usage.as_mut_ptr()) };
    // SAFETY: all zeros is a valid `rusage`, and so is whatever the kernel wrote.
    let usage = unsafe { usage.assume_init() };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    (pid > 0).then(|| Reaped {
        pid: Pid::from_raw(pid),
        status: ExitStatus::from_raw(status),
        cpu_s: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        max_rss_kib: usage.ru_maxrss as u64,
    })
}

/// Whether some child has ended and is not reaped yet.
pub(super) fn any_has_ended() -> bool {
    !matches!(waitid(Id::All, PEEK), Ok(WaitStatus::StillAlive) | Err(Errno::ECHILD))
}

/// Whether the keeper has inherited any process. Only the main thread may ask.
pub(super) fn has_orphans() -> bool {
    waitid(Id::All, PEEK_IN_THIS_THREAD) != Err(Errno::ECHILD)
}

/// Whether this process is a child that the keeper inherited. Only the main thread may ask.
pub(super) fn is_orphan(pid: Pid) -> bool {
    waitid(Id::Pid(pid), PEEK_IN_THIS_THREAD) != Err(Errno::ECHILD)
}
