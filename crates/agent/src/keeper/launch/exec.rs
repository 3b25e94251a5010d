//! `vfork` and `exec`, and all that the new process does in between.
//!
//! The standard library can run code in a new process only after a full `fork`, which costs as much
//! again as the whole of a short task. Here the child shares the keeper's memory until `exec`, so it
//! may not allocate, take a lock or panic. All is made ready in advance.

use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use super::account::{Account, set_thread_groups};
use super::environment::{Environment, FolderVariable};
use super::output_files::OutputFile;
use super::progress::{PathId, Progress};
use super::settings::TaskSettings;
use super::streams::{Destination, Streams};
use crate::keeper::holdings::Confinement;

const STACK_BYTES: usize = 64 * 1024;
/// The code of a child that could not run its program. Nobody reads it.
const NOT_RUN: c_int = 127;
const FIRST_OTHER_DESCRIPTOR: RawFd = 3;
/// What a shell asks for. The task's umask takes from these.
const FILE_MODE: libc::mode_t = 0o666;
const FOLDER_MODE: libc::mode_t = 0o777;
const PRIVATE_FOLDER_MODE: libc::mode_t = 0o700;

/// All that the new process needs, in the order that it uses it.
pub(super) struct Exec<'a> {
    pub(super) confinement: &'a Confinement,
    pub(super) streams: Streams,
    pub(super) account: Option<Account>,
    pub(super) settings: TaskSettings,
    pub(super) folder: PathId,
    pub(super) environment: Environment,
    /// The paths to try, in order.
    pub(super) programs: Vec<PathId>,
    pub(super) arguments: Vec<CString>,
}

/// A process that runs its program, or that a signal ended while that was being loaded.
pub(super) struct Spawned<'a> {
    pub(super) pid: Pid,
    /// A variable whose folder could not be used, and which got its fallback.
    pub(super) replaced: Option<&'a FolderVariable>,
}

/// Why the program did not run. The keeper's loop reaps the process, if there was one.
pub(super) enum Failure {
    Call(Errno),
    /// The program is there, and what its first line or its header names is not.
    NoInterpreter,
    /// It was abandoned or killed on the way.
    Interrupted,
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::Call(errno)
    }
}

/// The new process's own data, which the launching thread reads afterwards.
struct Child<'a> {
    exec: &'a Exec<'a>,
    progress: &'a Progress,
    /// It begins with a place for the shell, which runs a file that has no `#!` line.
    argv: Vec<*const c_char>,
    /// It ends with nulls: a place for each folder variable, and one that stays.
    envp: Vec<*const c_char>,
    replaced: Option<&'a FolderVariable>,
    /// What to report if the process goes no further.
    failure: Option<Failure>,
}

impl Exec<'_> {
    /// Returns when the program runs, which may be never. The calling thread must have every signal
    /// blocked, so that none of the keeper's handlers runs in the child.
    pub(super) fn spawn<'a>(&'a self, progress: &'a Progress) -> Result<Spawned<'a>, Failure> {
        let mut argv = vec![c"/bin/sh".as_ptr()];
        argv.extend(self.arguments.iter().map(|argument| argument.as_ptr()));
        argv.push(std::ptr::null());
        let mut envp: Vec<_> = self.environment.pointers().collect();
        envp.resize(envp.len() + self.environment.folders.len() + 1, std::ptr::null());
        let failure = Some(Failure::Interrupted);
        let mut child = Child { exec: self, progress, argv, envp, replaced: None, failure };

        let mut stack = MaybeUninit::<[u128; STACK_BYTES / size_of::<u128>()]>::uninit();
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID | libc::SIGCHLD;
        // SAFETY: this thread sleeps until the child has called `exec` or has exited, so `child` and
        // the stack, which is aligned and is passed by its top, are the child's alone until then.
        let pid = unsafe {
            let stack_top = stack.as_mut_ptr().add(1).cast();
            libc::clone(run, stack_top, flags, (&raw mut child).cast(), progress.pid_location())
        };
        let pid = Pid::from_raw(Errno::result(pid)?);
        match child.failure {
            None => Ok(Spawned { pid, replaced: child.replaced }),
            Some(failure) => Err(failure),
        }
    }
}

extern "C" fn run(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Child`, and does not touch it until this process is done with it.
    let child = unsafe { &mut *child.cast::<Child>() };
    if !child.progress.is_abandoned() {
        let failure = match child.prepare() {
            Ok(()) => child.execute(),
            Err(errno) => errno.into(),
        };
        child.failure = Some(failure);
    }
    NOT_RUN
}

impl Child<'_> {
    fn prepare(&mut self) -> Result<(), Errno> {
        let Exec { confinement, streams, account, settings, folder, .. } = self.exec;
        confine(confinement)?;
        nix::unistd::setsid()?;
        nix::sys::prctl::set_child_subreaper(true)?;
        connect(streams)?;
        restore_signals()?;
        settings.apply_umask_and_niceness();
        if let Some(account) = account {
            become_account(account)?;
        }

        // From here on any call may hang. The process holds nothing of the keeper's, and can be killed.
        nix::unistd::chdir(self.progress.visit(*folder))?;
        for (destination, target) in streams.outputs() {
            match destination {
                Destination::Descriptor(_) => {}
                Destination::File(file) => move_to(self.open_output(file)?, target)?,
                Destination::Stdout => duplicate(libc::STDOUT_FILENO, target)?,
            }
        }
        self.add_folder_variables();
        settings.apply_limits()
    }

    /// Opens a file that the job names, and makes its folder if need be.
    fn open_output(&self, file: &OutputFile) -> Result<RawFd, Errno> {
        let truncate = if file.truncate { libc::O_TRUNC } else { 0 };
        let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND | libc::O_NOCTTY | truncate;
        let open = || {
            let path = self.progress.visit(file.path);
            // SAFETY: the path ends with a NUL.
            Errno::result(unsafe { libc::open(path.as_ptr(), flags, FILE_MODE) })
        };
        match open() {
            Err(Errno::ENOENT) => {}
            opened => return opened,
        }
        for &folder in &file.folders {
            match self.make_folder(folder, FOLDER_MODE) {
                Ok(()) | Err(Errno::EEXIST) => {}
                Err(errno) => {
                    self.progress.visit(file.path);
                    return Err(errno);
                }
            }
        }
        open()
    }

    fn make_folder(&self, folder: PathId, mode: libc::mode_t) -> Result<(), Errno> {
        let path = self.progress.visit(folder);
        // SAFETY: the path ends with a NUL.
        Errno::result(unsafe { libc::mkdir(path.as_ptr(), mode) }).map(drop)
    }

    fn is_accessible(&self, path: PathId, mode: c_int) -> bool {
        let path = self.progress.visit(path);
        // SAFETY: the path ends with a NUL.
        unsafe { libc::access(path.as_ptr(), mode) == 0 }
    }

    /// Passes on each variable that names a folder, if that folder can be used here.
    fn add_folder_variables(&mut self) {
        let variables = &self.exec.environment.folders;
        let mut next = self.envp.len() - variables.len() - 1;
        for variable in variables {
            let is_usable = || self.is_accessible(variable.folder, libc::W_OK | libc::X_OK);
            let entry = match variable.fallback {
                _ if is_usable() => variable.entry.as_c_str(),
                None => continue,
                Some(fallback) => {
                    // Another task of the job may make it first, so only the second look counts.
                    _ = self.make_folder(variable.folder, PRIVATE_FOLDER_MODE);
                    if is_usable() {
                        variable.entry.as_c_str()
                    } else {
                        self.replaced = Some(variable);
                        fallback
                    }
                }
            };
            self.envp[next] = entry.as_ptr();
            next += 1;
        }
    }

    /// As `execvp` does. It returns only if every path fails.
    fn execute(&mut self) -> Failure {
        let programs = &self.exec.programs;
        let mut is_denied = false;
        for &program in programs {
            let path = self.progress.visit(program).as_ptr();
            match self.try_program(path, 1) {
                Errno::ENOENT | Errno::ENOTDIR => {}
                Errno::ESTALE | Errno::ENODEV | Errno::ETIMEDOUT if programs.len() > 1 => {}
                Errno::EACCES => is_denied = true,
                Errno::ENOEXEC => {
                    self.argv[1] = path;
                    self.try_program(self.argv[0], 0);
                    return Errno::ENOEXEC.into();
                }
                other => return other.into(),
            }
        }
        if is_denied {
            Errno::EACCES.into()
        } else if programs.iter().any(|&program| self.is_accessible(program, libc::F_OK)) {
            Failure::NoInterpreter
        } else {
            Errno::ENOENT.into()
        }
    }

    /// Runs `path` with the arguments from `first` on. It returns only if that fails.
    fn try_program(&mut self, path: *const c_char, first: usize) -> Errno {
        // SAFETY: the first write is to a field of this value. It is volatile, since the launching
        // thread reads it if `execve` never returns. Both lists end with a null, and they and `path`
        // point to strings that end with a NUL.
        unsafe {
            (&raw mut self.failure).write_volatile(None);
            libc::execve(path, self.argv[first..].as_ptr(), self.envp.as_ptr());
        }
        self.failure = Some(Failure::Interrupted);
        Errno::last()
    }
}

/// Enters its allocation's cgroup, and keeps to its CPUs.
fn confine(confinement: &Confinement) -> Result<(), Errno> {
    if let Some(path) = &confinement.entrance.0 {
        let entrance = nix::fcntl::open(path.as_c_str(), OFlag::O_WRONLY, Mode::empty())?;
        nix::unistd::write(entrance, b"0")?;
    }
    if let Some(cpus) = &confinement.cpus {
        // This fails if the CPUs have been taken away from the keeper. The task then has the keeper's.
        _ = nix::sched::sched_setaffinity(Pid::from_raw(0), cpus);
    }
    Ok(())
}

/// Takes its own streams, and closes all else. While it held another task's pipe, that task would
/// not see the end of its input.
fn connect(streams: &Streams) -> Result<(), Errno> {
    duplicate(streams.stdin.as_raw_fd(), libc::STDIN_FILENO)?;
    for (destination, target) in streams.outputs() {
        if let Destination::Descriptor(source) = destination {
            duplicate(source.as_raw_fd(), target)?;
        }
    }
    // SAFETY: this process has its own table of descriptors, and no other thread.
    unsafe { close_fds::close_open_fds(FIRST_OTHER_DESCRIPTOR, &[]) };
    if streams.has_terminal {
        // SAFETY: this request takes no pointer.
        Errno::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) })?;
    }
    Ok(())
}

fn duplicate(source: RawFd, target: RawFd) -> Result<(), Errno> {
    // SAFETY: no value in this process owns `target`.
    Errno::result(unsafe { libc::dup2(source, target) }).map(drop)
}

fn move_to(source: RawFd, target: RawFd) -> Result<(), Errno> {
    duplicate(source, target)?;
    // SAFETY: the caller has just opened `source`, and does not use it again.
    Errno::result(unsafe { libc::close(source) }).map(drop)
}

/// The keeper ignores SIGPIPE, and handles SIGCHLD and on a transient node SIGTERM. Every other signal
/// has its default action.
fn restore_signals() -> Result<(), Errno> {
    for signal in [libc::SIGPIPE, libc::SIGCHLD, libc::SIGTERM] {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    SigSet::empty().thread_set_mask()
}

/// Ids are set by number, since libc's own calls would set them for the keeper's threads too.
fn become_account(Account { uid, gid, groups }: &Account) -> Result<(), Errno> {
    set_thread_groups(groups)?;
    // SAFETY: neither call takes a pointer.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_setgid, gid.as_raw()))?;
        Errno::result(libc::syscall(libc::SYS_setuid, uid.as_raw())).map(drop)
    }
}
