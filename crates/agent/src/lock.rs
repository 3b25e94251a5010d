//! A lock that says which process holds it, and that dies with that process.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

/// A lock on a file, which is held until this is dropped.
pub struct Lock {
    _file: File,
}

impl Lock {
    /// `None` if another process has it.
    pub fn take(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().create(true).append(true).open(path)?;
        match fcntl(&file, FcntlArg::F_SETLK(&whole_file())) {
            Ok(_) => Ok(Some(Self { _file: file })),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Whether any process has the lock, on any machine. The holder itself must not call this,
    /// since closing any descriptor of the file would drop its lock.
    pub fn is_held(path: &Path) -> bool {
        reported_pid(path).is_some()
    }

    /// The pid of the process that has the lock, if that is one of this machine's which the caller
    /// can see. The holder itself must not call this either.
    ///
    /// For a holder elsewhere, a file system may report 0, a negative number, or its pid over there.
    /// So the process must be seen to have the file open.
    pub fn holder(path: &Path) -> Option<u32> {
        let pid = u32::try_from(reported_pid(path)?).ok()?;
        has_open(pid, path).then_some(pid)
    }
}

fn reported_pid(path: &Path) -> Option<i32> {
    let mut lock = whole_file();
    fcntl(File::open(path).ok()?, FcntlArg::F_GETLK(&mut lock)).ok()?;
    (i32::from(lock.l_type) != libc::F_UNLCK).then_some(lock.l_pid)
}

fn has_open(pid: u32, path: &Path) -> bool {
    let identify = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let Some(wanted) = identify(path) else { return false };
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|descriptor| identify(&descriptor.path()) == Some(wanted))
}

fn whole_file() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_counts_only_if_that_process_has_the_file_open() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(has_open(std::process::id(), file.path()));
        assert!(!has_open(std::os::unix::process::parent_id(), file.path()));
        assert!(!has_open(0, file.path()));
    }
}
