//! How far a launch has come, as the keeper's loop sees it while a launching thread has it.

use std::ffi::{CStr, CString};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use nix::unistd::Pid;

use crate::keeper::processes::{Process, RunState};

/// Shared by the loop, the launching thread and the new process, which may take no lock.
#[derive(Default)]
pub(crate) struct Progress {
    /// The kernel writes this before the new process runs. Until then it is 0.
    pid: AtomicI32,
    is_abandoned: AtomicBool,
    /// Set just before the new process is made.
    paths: OnceLock<JobPaths>,
    /// One more than the position of the path that it touched last, or 0.
    current: AtomicUsize,
}

/// Every path of the job's own choosing that the new process may touch.
#[derive(Default)]
pub(super) struct JobPaths(Vec<(Purpose, CString)>);

/// One of the [`JobPaths`]. Only [`Progress::visit`] gives its text, so no visit goes unrecorded.
#[derive(Clone, Copy)]
pub(super) struct PathId(usize);

/// Why a path is touched.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    WorkingFolder,
    Output,
    /// The folder that this variable names.
    Variable(&'static str),
    Program,
}

impl JobPaths {
    /// A path that holds a NUL becomes the empty one, which names nothing.
    pub(super) fn add(&mut self, purpose: Purpose, path: impl Into<Vec<u8>>) -> PathId {
        self.0.push((purpose, CString::new(path).unwrap_or_default()));
        PathId(self.0.len() - 1)
    }
}

impl Progress {
    /// The new process, once there is one.
    pub(crate) fn pid(&self) -> Option<Pid> {
        let pid = self.pid.load(SeqCst);
        (pid != 0).then(|| Pid::from_raw(pid))
    }

    /// Calls the launch off. If there is no process yet, the program will never run, since a new
    /// process looks at this flag first. Otherwise the caller must end the one that this returns.
    pub(crate) fn abandon(&self) -> Option<Pid> {
        self.is_abandoned.store(true, SeqCst);
        self.pid()
    }

    /// Completes the words "it is waiting".
    pub(crate) fn describe_wait(&self) -> String {
        let process = self.pid().and_then(Process::read);
        if let Some(stopped) = process.filter(|process| process.state == RunState::Stopped) {
            return format!("for SIGCONT: process {} was stopped before its start", stopped.pid);
        }
        let Some((purpose, path)) = self.current_path() else {
            return "for the node to look up its account and set it up".to_owned();
        };
        let path = path.to_string_lossy();
        match purpose {
            Purpose::WorkingFolder => format!("to enter the working folder {path}"),
            Purpose::Output => format!("to open {path} for its output"),
            Purpose::Variable(name) => format!("to look at {path}, its {name}"),
            Purpose::Program => format!("to load the program {path}"),
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(SeqCst)
    }

    /// Where the kernel is to write the pid.
    pub(super) fn pid_location(&self) -> *mut libc::pid_t {
        self.pid.as_ptr()
    }

    pub(super) fn set_paths(&self, paths: JobPaths) {
        assert!(self.paths.set(paths).is_ok(), "a launch is prepared once");
    }

    /// Records that the new process is about to touch this path.
    pub(super) fn visit(&self, PathId(position): PathId) -> &CStr {
        self.current.store(position + 1, SeqCst);
        self.paths.get().map_or(c"", |paths| &paths.0[position].1)
    }

    /// The path that was visited last.
    pub(super) fn current_path(&self) -> Option<(Purpose, &CStr)> {
        let position = self.current.load(SeqCst).checked_sub(1)?;
        let (purpose, path) = &self.paths.get()?.0[position];
        Some((*purpose, path))
    }
}
