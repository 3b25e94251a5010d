//! Output files that a job names: which are emptied at the start, and which are removed at the end.
//!
//! Tasks may share a file, and so may jobs. Emptying or removing it then loses the others' output.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use rota_model::job::Command;
use rota_model::{ByteString, JobId};
use rota_protocol::agent::Launch;

use super::account::{Account, with_rights};
use super::progress::{JobPaths, PathId, Purpose};
use crate::logs::task_number;

/// A task's end waits this long at most for the removal of its empty files, whose path may hang.
const REMOVAL_TIME: Duration = Duration::from_secs(2);

/// A file as the new process opens it.
pub(super) struct OutputFile {
    pub(super) path: PathId,
    /// The folders that lead to it, outermost first.
    pub(super) folders: Vec<PathId>,
    pub(super) truncate: bool,
}

/// How many of the node's steps write to each path.
#[derive(Clone, Default)]
pub(super) struct Writers(Arc<Mutex<HashMap<PathBuf, usize>>>);

impl Writers {
    fn counts(&self) -> MutexGuard<'_, HashMap<PathBuf, usize>> {
        self.0.lock().expect("a panic ends the process")
    }
}

/// The files that one step writes to. It counts among their writers until this is dropped.
#[derive(Default)]
pub(crate) struct OutputFiles {
    /// `None` if the step has no files.
    writers: Option<Writers>,
    paths: Vec<PathBuf>,
    /// Those whose names no other task, of this job or another, can have.
    private: Vec<PathBuf>,
    account: Option<Account>,
}

impl OutputFiles {
    pub(super) fn new(writers: &Writers, account: Option<Account>) -> Self {
        Self { writers: Some(writers.clone()), paths: Vec::new(), private: Vec::new(), account }
    }

    /// Adds the file that `pattern` names for this launch.
    pub(super) fn add(
        &mut self,
        pattern: &[u8],
        command: &Command,
        launch: &Launch,
        job_paths: &mut JobPaths,
    ) -> OutputFile {
        let tag = &launch.tag;
        let name = expand(pattern, command.alias.unwrap_or(tag.job), task_number(tag));
        let path = command.cwd.as_path().join(name.path.as_path());
        let is_first_writer = self.count_in(&path) == 1;
        let is_alone_in_job = (name.has_task || launch.sole_task) && !command.append_output;
        if is_alone_in_job && name.has_job {
            self.private.push(path.clone());
        }

        let mut add = |path: &Path| job_paths.add(Purpose::Output, path.as_os_str().as_bytes());
        let folders = path.ancestors().skip(1).filter(|folder| folder.file_name().is_some());
        let mut folders: Vec<_> = folders.map(&mut add).collect();
        folders.reverse();
        let is_first_run = tag.attempt == 1 && tag.process.step == 0;
        let truncate = is_alone_in_job && is_first_run && is_first_writer;
        OutputFile { path: add(&path), folders, truncate }
    }

    /// Returns how many steps write to the path now.
    fn count_in(&mut self, path: &Path) -> usize {
        self.paths.push(path.to_owned());
        let mut counts = self.writers.as_ref().expect("`new` was given the writers").counts();
        let count = counts.entry(path.to_owned()).or_default();
        *count += 1;
        *count
    }

    /// For when the step has ended: the removal of its private files that are empty, if it has any.
    pub(crate) fn remove_if_empty(mut self) -> Option<impl Future<Output = ()>> {
        let mut paths = std::mem::take(&mut self.private);
        let writers = self.writers.as_ref()?;
        paths.retain(|path| writers.counts()[path] == 1);
        let account = self.account.take();
        (!paths.is_empty()).then_some(async move {
            let deadline = Instant::now() + REMOVAL_TIME;
            let removal = tokio::task::spawn_blocking(move || {
                with_rights(account.as_ref(), || remove_empty(&paths, deadline))
            });
            // A file that could not be removed stays, and does no harm.
            _ = tokio::time::timeout(REMOVAL_TIME, removal).await;
        })
    }
}

impl Drop for OutputFiles {
    fn drop(&mut self) {
        let Some(writers) = &self.writers else { return };
        for path in &self.paths {
            let mut counts = writers.counts();
            let count = counts.get_mut(path).expect("the step was counted in");
            *count -= 1;
            if *count == 0 {
                counts.remove(path);
            }
        }
    }
}

/// After the deadline the task may be running again, and its new file must stay.
fn remove_empty(paths: &[PathBuf], deadline: Instant) -> io::Result<()> {
    for path in paths {
        let is_empty =
            fs::symlink_metadata(path).is_ok_and(|file| file.is_file() && file.len() == 0);
        if is_empty && Instant::now() < deadline {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// A pattern that has been filled in.
struct Name {
    path: ByteString,
    has_job: bool,
    has_task: bool,
}

/// Expands `%j`, `%a` and `%%`.
fn expand(pattern: &[u8], job: JobId, task: u64) -> Name {
    let mut path = Vec::new();
    let mut has_job = false;
    let mut has_task = false;
    let mut bytes = pattern.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match bytes.next_if(|letter| byte == b'%' && b"ja%".contains(letter)) {
            Some(b'j') => {
                has_job = true;
                path.extend(job.to_string().bytes());
            }
            Some(b'a') => {
                has_task = true;
                path.extend(task.to_string().bytes());
            }
            _ => path.push(byte),
        }
    }
    Name { path: path.into(), has_job, has_task }
}
