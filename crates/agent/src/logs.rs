//! Where a node keeps its tasks' output, and how that expires.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rota_model::JobId;
use rota_protocol::agent::LogName;
use uuid::Uuid;

const CHUNK_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct Logs(PathBuf);

impl Logs {
    /// Job ids are unique only within one cluster.
    pub(crate) fn new(folder: &Path, cluster: Uuid) -> Self {
        Self(folder.join("logs").join(cluster.simple().to_string()))
    }

    pub(crate) fn path(&self, log: LogName) -> PathBuf {
        let LogName { job, task, attempt, step, stderr } = log;
        self.0.join(format!("{job}/{task}.{attempt}.{step}.{}", if stderr { "err" } else { "out" }))
    }

    pub(crate) fn input_path(&self, log: LogName) -> PathBuf {
        self.path(log).with_extension("in")
    }

    /// Says how much there was room for, if the process takes input.
    pub(crate) fn write_input(&self, log: LogName, data: &[u8]) -> Option<usize> {
        let fifo =
            File::options().write(true).custom_flags(libc::O_NONBLOCK).open(self.input_path(log));
        Some(fifo.ok()?.write(data).unwrap_or(0))
    }

    /// A task that has printed nothing has no file, which reads as empty.
    pub(crate) fn read(&self, log: LogName, offset: u64) -> io::Result<Bytes> {
        let mut file = match File::open(self.path(log)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Bytes::new()),
            opened => opened?,
        };
        let mut chunk = Vec::new();
        file.seek(SeekFrom::Start(offset))?;
        file.take(CHUNK_BYTES).read_to_end(&mut chunk)?;
        Ok(chunk.into())
    }

    /// Removes the output of jobs that are not `active`: all that is too old, and then the oldest
    /// until the rest fits in `keep_bytes`.
    pub(crate) fn expire(&self, keep_bytes: u64, keep_for: Duration, active: &HashSet<JobId>) {
        let folders = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut jobs: Vec<_> = folders.map(|folder| (measure(&folder.path()), folder)).collect();
        jobs.sort_by_key(|&((written, _), _)| written);
        let mut total: u64 = jobs.iter().map(|((_, bytes), _)| bytes).sum();
        for ((written, bytes), folder) in jobs {
            let job = folder.file_name().to_str().and_then(|name| name.parse().ok());
            let expired = total > keep_bytes || written.elapsed().is_ok_and(|age| age > keep_for);
            if expired && job.is_some_and(|job| !active.contains(&job)) {
                match fs::remove_dir_all(folder.path()) {
                    Ok(()) => total -= bytes,
                    Err(error) => tracing::warn!(?job, %error, "cannot remove old output"),
                }
            }
        }
    }
}

/// When the folder's files were last written, and their size.
fn measure(folder: &Path) -> (SystemTime, u64) {
    let files =
        fs::read_dir(folder).into_iter().flatten().filter_map(|file| file.ok()?.metadata().ok());
    files.fold((SystemTime::UNIX_EPOCH, 0), |(written, bytes), file| {
        (file.modified().map_or(written, |time| time.max(written)), bytes + file.len())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_finished_jobs_go_first() {
        let folder = tempfile::tempdir().unwrap();
        let logs = Logs::new(folder.path(), Uuid::nil());
        let names = [1, 2, 3, 4].map(|job| LogName { job: JobId(job), ..LogName::default() });
        for (name, age) in names.into_iter().zip([40, 30, 20, 10]) {
            fs::create_dir_all(logs.path(name).parent().unwrap()).unwrap();
            fs::write(logs.path(name), [0; 100]).unwrap();
            let written = SystemTime::now() - Duration::from_secs(age);
            File::open(logs.path(name)).unwrap().set_modified(written).unwrap();
        }
        let kept = || names.map(|name| logs.read(name, 0).unwrap().len());
        logs.expire(300, Duration::MAX, &[JobId(1)].into());
        assert_eq!(kept(), [100, 0, 100, 100]);
        logs.expire(300, Duration::from_secs(15), &HashSet::new());
        assert_eq!(kept(), [0, 0, 0, 100]);
    }
}
