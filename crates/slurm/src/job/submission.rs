//! Putting a job together: its spec, its size, its command, and what the shim is told.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use rota_client::NodeView;
use rota_model::config::DEFAULT_POOL;
use rota_model::job::Submission;
use rota_model::{Invalid, Name, TaskSet, invalid};

use super::nodes::Candidates;
use super::size::size_job;
use super::{environment, spec};
use crate::options::Options;
use crate::settings::Settings;

/// The tag of a job that `sbatch` submitted, whose script is listed as the step `batch`.
pub(crate) const BATCH_TAG: &str = "slurm.batch";

/// Where a script's stdout goes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ScriptOutput {
    /// To the file that `--output` names, or else to `slurm-ID.out`.
    SlurmFile,
    /// To the file that `--output` names, or else to the agent, as for any job of Rota's own.
    KeptByAgent,
    /// To the agent, since `--output` is meant for the step that the script starts.
    AlwaysKeptByAgent,
}

/// A script with its options, before it has a partition.
pub(super) struct Draft<'a> {
    pub(super) options: &'a Options,
    pub(super) script: &'a [u8],
    /// The script's name and arguments.
    pub(super) words: Vec<OsString>,
    pub(super) output: ScriptOutput,
}

impl Draft<'_> {
    /// The job, for a pool that has these nodes. Without them, the options that need them are refused.
    pub(super) fn submission(
        &self,
        pool: Option<Name>,
        nodes: Option<&[NodeView]>,
    ) -> Result<Submission, Invalid> {
        let options = self.options;
        let mut words = self.words.clone();
        if words.is_empty() {
            words.push(if options.is_set("wrap") { "wrap" } else { "sbatch" }.into());
        }
        let program = Path::new(&words[0]).file_name().unwrap_or_default().to_string_lossy();
        let mut spec = spec::read(options, &program)?;
        spec.pool = pool;
        if self.output == ScriptOutput::SlurmFile {
            spec.has_task_ids = spec.array.is_some();
            spec.tags.insert(BATCH_TAG.into(), String::new());
        }
        let candidates = Candidates::read(options, nodes, &mut spec)?;
        let layout = size_job(options, candidates, &mut spec)?;

        let mut command = rota_client::command(words);
        let submit_dir = command.cwd.to_string();
        if let Some(folder) = options.text("chdir") {
            command.cwd =
                PathBuf::from_iter(command.cwd.as_path().join(folder).components()).into();
        }
        let mut settings = Settings {
            name: spec.name.clone(),
            partition: spec.pool.as_deref().unwrap_or(DEFAULT_POOL).to_owned(),
            submit_dir,
            submit_host: nix::unistd::gethostname()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            layout,
            time_limit_s: spec.shape.time_limit.map(|limit| limit.as_secs()),
            array: spec.array.as_ref().and_then(bounds_and_count),
            members: spec.array.clone().filter(|_| spec.has_task_ids),
            ..self.file_settings(spec.array.is_some())?
        };
        environment::set_for_job(options, &mut command, &mut settings)?;
        settings.wrap_script(&mut command, self.script);
        Ok(Submission { spec, command, ..Submission::default() })
    }

    /// The settings that are about the script's stdin, stdout and stderr.
    fn file_settings(&self, is_array: bool) -> Result<Settings, Invalid> {
        let pattern = |name| match self.options.text(name)? {
            _ if self.output == ScriptOutput::AlwaysKeptByAgent => None,
            none if none.eq_ignore_ascii_case("none") => Some("/dev/null".to_owned()),
            pattern => Some(pattern.to_owned()),
        };
        let slurm_file = if is_array { "slurm-%A_%a.out" } else { "slurm-%j.out" };
        let default = (self.output == ScriptOutput::SlurmFile).then(|| slurm_file.to_owned());
        let appends =
            self.options.read("open-mode", |mode| match mode.to_lowercase().chars().next() {
                Some('a') => Ok(true),
                Some('t') => Ok(false),
                _ => Err(invalid!("{mode:?} is no mode; write append or truncate")),
            })?;
        Ok(Settings {
            input: pattern("input"),
            output: pattern("output").or(default),
            error: pattern("error"),
            append: appends == Some(true),
            truncates_at_requeue: appends == Some(false),
            ..Settings::default()
        })
    }
}

fn bounds_and_count(tasks: &TaskSet) -> Option<[u32; 3]> {
    let count = tasks.count();
    Some([tasks.index_at(0)?, tasks.index_at(count - 1)?, count])
}
