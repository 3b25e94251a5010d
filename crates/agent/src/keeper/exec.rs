//! `vfork` and `exec`. The standard library can make a task a subreaper only after a full `fork`,
//! which costs as much again as the whole of a short task.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::account::{Account, set_thread_groups};

const STACK_BYTES: usize = 64 * 1024;

/// All is made ready in advance, since the child shares the keeper's memory and may not allocate.
pub(super) struct Exec {
    /// The paths to try, in order.
    pub(super) programs: Vec<CString>,
    pub(super) arguments: Vec<CString>,
    /// Each `NAME=value` ends with a NUL.
    pub(super) environment: Vec<u8>,
    pub(super) stdio: [OwnedFd; 3],
    /// Its stdin is a terminal, which becomes its controlling one.
    pub(super) has_terminal: bool,
    pub(super) folder: OwnedFd,
    /// Stays open across `exec`.
    pub(super) script: Option<OwnedFd>,
    pub(super) account: Option<Account>,
    pub(super) open_files: libc::rlimit,
}

struct Child<'a> {
    exec: &'a Exec,
    /// After a place for the shell, which runs a file that has no `#!` line.
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
    error: Option<Errno>,
}

impl Exec {
    /// The calling thread must have every signal blocked, so that no handler runs in the child.
    pub(super) fn spawn(&self) -> io::Result<Pid> {
        let arguments = self.arguments.iter().map(|argument| argument.as_ptr());
        let variables =
            self.environment.split_inclusive(|&byte| byte == 0).map(|it| it.as_ptr().cast());
        let mut child = Child {
            exec: self,
            argv: [c"/bin/sh".as_ptr()]
                .into_iter()
                .chain(arguments)
                .chain([std::ptr::null()])
                .collect(),
            envp: variables.chain([std::ptr::null()]).collect(),
            error: None,
        };
        let mut stack = std::mem::MaybeUninit::<[u128; STACK_BYTES / 16]>::uninit();
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: this thread sleeps until the child has called `exec` or has exited, so `child` and
        // the stack, which is aligned and is passed by its top, are the child's alone until then.
        let pid = unsafe {
            libc::clone(run, stack.as_mut_ptr().add(1).cast(), flags, (&raw mut child).cast())
        };
        let pid = Pid::from_raw(Errno::result(pid)?);
        let Some(error) = child.error else { return Ok(pid) };
        _ = nix::sys::wait::waitpid(pid, None);
        Err(error.into())
    }
}

extern "C" fn run(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Child`, and does not touch it until this process is done with it.
    let child = unsafe { &mut *child.cast::<Child>() };
    child.error = Some(child.prepare().map_or_else(|error| error, |()| child.execute()));
    127
}

impl Child<'_> {
    fn prepare(&self) -> Result<(), Errno> {
        let Exec { stdio, folder, script, account, open_files, .. } = self.exec;
        nix::unistd::setsid()?;
        nix::sys::prctl::set_child_subreaper(true)?;
        // SAFETY: these are plain system calls, on descriptors and values that are alive. Ids are set
        // by number, since libc's own calls would set them for the keeper's threads too.
        unsafe {
            for (source, target) in stdio.iter().zip(0..) {
                Errno::result(libc::dup2(source.as_raw_fd(), target))?;
            }
            if self.exec.has_terminal {
                Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0))?;
            }
            if let Some(script) = script {
                Errno::result(libc::fcntl(script.as_raw_fd(), libc::F_SETFD, 0))?;
            }
            Errno::result(libc::setrlimit(libc::RLIMIT_NOFILE, open_files))?;
            if let Some(Account { uid, gid, groups }) = account {
                set_thread_groups(groups)?;
                Errno::result(libc::syscall(libc::SYS_setgid, gid.as_raw()))?;
                Errno::result(libc::syscall(libc::SYS_setuid, uid.as_raw()))?;
            }
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        }
        nix::unistd::fchdir(folder)?;
        nix::sys::signal::SigSet::empty().thread_set_mask()
    }

    /// As `execvp` does. It returns only if every path fails.
    fn execute(&mut self) -> Errno {
        let mut error = Errno::ENOENT;
        for program in &self.exec.programs {
            // SAFETY: both lists end with a null, and point to strings that end with a NUL.
            unsafe { libc::execve(program.as_ptr(), self.argv[1..].as_ptr(), self.envp.as_ptr()) };
            match Errno::last() {
                Errno::ENOENT | Errno::ENOTDIR => {}
                Errno::EACCES => error = Errno::EACCES,
                Errno::ENOEXEC => {
                    self.argv[1] = program.as_ptr();
                    // SAFETY: as above.
                    unsafe { libc::execve(self.argv[0], self.argv.as_ptr(), self.envp.as_ptr()) };
                    return Errno::ENOEXEC;
                }
                other => return other,
            }
        }
        error
    }
}

/// A task must not inherit what the shell that started the agent happened to ignore.
pub(super) fn stop_ignoring_signals() {
    use nix::sys::signal::{SigHandler, Signal, signal};
    for ignorable in [
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTERM,
        Signal::SIGUSR1,
        Signal::SIGUSR2,
        Signal::SIGTSTP,
        Signal::SIGTTIN,
        Signal::SIGTTOU,
    ] {
        // SAFETY: the default disposition runs no code of ours.
        _ = unsafe { signal(ignorable, SigHandler::SigDfl) };
    }
}
