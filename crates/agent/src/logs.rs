//! Where a node keeps its tasks' output, and how that expires.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rota_model::JobId;
use rota_protocol::agent::{LogName, Tag};
use uuid::Uuid;

/// The most that one read gives.
const CHUNK_BYTES: u64 = 1 << 20;

/// The folder of one cluster's output on this node. It has a folder for each job.
#[derive(Clone)]
pub(crate) struct Logs(Arc<Path>);

/// The name of one stream of a process's output.
pub(crate) fn log_name(tag: &Tag, stderr: bool) -> LogName {
    let task = task_number(tag);
    LogName { job: tag.job, task, attempt: tag.attempt, step: tag.process.step, stderr }
}

/// A batch task's index, or the id of a framework's ask.
pub(crate) fn task_number(tag: &Tag) -> u64 {
    tag.ask.as_ref().map_or(tag.index.into(), |(ask, _)| *ask)
}

impl Logs {
    /// Job ids are unique only within one cluster.
    pub(crate) fn new(folder: &Path, cluster: Uuid) -> Self {
        Self(folder.join("logs").join(cluster.simple().to_string()).into())
    }

    pub(crate) fn folder_of(&self, job: JobId) -> PathBuf {
        self.0.join(job.to_string())
    }

    pub(crate) fn path(&self, log: LogName) -> PathBuf {
        let LogName { job, task, attempt, step, stderr } = log;
        let stream = if stderr { "err" } else { "out" };
        self.folder_of(job).join(format!("{task}.{attempt}.{step}.{stream}"))
    }

    /// Where the FIFO of a process's streamed input is.
    pub(crate) fn input_path(&self, log: LogName) -> PathBuf {
        self.path(log).with_extension("in")
    }

    /// Writes as much as there is room for, and says how much. `None` if the process takes no input.
    pub(crate) fn write_input(&self, log: LogName, data: &[u8]) -> Option<usize> {
        let path = self.input_path(log);
        let mut fifo =
            File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        Some(fifo.write(data).unwrap_or(0))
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
        let mut jobs: Vec<_> = folders.map(|folder| JobOutput::measure(folder.path())).collect();
        jobs.sort_by_key(|output| output.last_written);
        let mut total_bytes: u64 = jobs.iter().map(|output| output.bytes).sum();
        for output in jobs {
            let Some(job) = output.job().filter(|job| !active.contains(job)) else { continue };
            let is_old = output.last_written.elapsed().is_ok_and(|age| age > keep_for);
            if is_old || total_bytes > keep_bytes {
                match fs::remove_dir_all(&output.folder) {
                    Ok(()) => total_bytes -= output.bytes,
                    Err(error) => tracing::warn!(%job, %error, "cannot remove old output"),
                }
            }
        }
    }
}

/// One job's folder of output.
struct JobOutput {
    folder: PathBuf,
    last_written: SystemTime,
    bytes: u64,
}

impl JobOutput {
    fn measure(folder: PathBuf) -> Self {
        let mut output = Self { folder, last_written: SystemTime::UNIX_EPOCH, bytes: 0 };
        for entry in fs::read_dir(&output.folder).into_iter().flatten().flatten() {
            let Ok(file) = entry.metadata() else { continue };
            let written = file.modified().unwrap_or(SystemTime::UNIX_EPOCH);
            output.last_written = output.last_written.max(written);
            output.bytes += file.len();
        }
        output
    }

    fn job(&self) -> Option<JobId> {
        self.folder.file_name()?.to_str()?.parse().ok()
    }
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
