//! The files of one cgroup of version 2.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use walkdir::WalkDir;

use crate::delegation;
use crate::keeper::processes::send_signal;

/// A cgroup, by its folder. Dropping this leaves the cgroup as it is.
pub(super) struct Cgroup(PathBuf);

impl Cgroup {
    pub(super) fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn set(&self, file: &str, value: impl ToString) -> io::Result<()> {
        let written = fs::File::options()
            .write(true)
            .open(self.0.join(file))
            .and_then(|mut open| io::Write::write_all(&mut open, value.to_string().as_bytes()));
        written.map_err(|error| io::Error::new(error.kind(), format!("{file}: {error}")))
    }

    /// Empty if this kernel has no such file.
    pub(super) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap_or_default()
    }

    /// The file that holds one number. `None` also for `max`.
    pub(super) fn number(&self, file: &str) -> Option<u64> {
        self.read(file).trim().parse().ok()
    }

    /// The file to which a process writes to enter.
    pub(super) fn entrance(&self) -> CString {
        CString::new(self.0.join("cgroup.procs").into_os_string().into_vec()).unwrap_or_default()
    }

    /// Kills all in it and below it. Before Linux 5.14, a process that forks meanwhile may be missed.
    pub(super) fn kill(&self) {
        if self.set("cgroup.kill", 1).is_err() {
            let pids = self.subtree().flat_map(|folder| delegation::members(&folder));
            send_signal(pids.map(Pid::from_raw), Signal::SIGKILL);
        }
    }

    /// Removes it, and any that a task has made below it. Says whether it is gone, which it is not
    /// while a process is in it.
    pub(super) fn remove(&self) -> bool {
        if fs::remove_dir(&self.0).is_ok() {
            return true;
        }
        for folder in self.subtree() {
            // One that stays keeps those above it too, and the caller tries again.
            _ = fs::remove_dir(folder);
        }
        !self.0.exists()
    }

    /// The lowest first, and itself last.
    fn subtree(&self) -> impl Iterator<Item = PathBuf> {
        let entries = WalkDir::new(&self.0).contents_first(true).into_iter().flatten();
        entries.filter(|entry| entry.file_type().is_dir()).map(walkdir::DirEntry::into_path)
    }
}

/// The number after a name, in a file of the kernel's that has a name and a number on each line.
pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let rest = line.strip_prefix(name).filter(|rest| rest.starts_with([' ', '\t']))?;
        rest.split_whitespace().next()?.parse().ok()
    })
}
