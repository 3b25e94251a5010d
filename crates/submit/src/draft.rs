//! From a program and its options to a submission.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rota_client::Client;
use rota_model::job::{Command, Environment, JobSpec, Need, Output, Parent, Submission};
use rota_model::{Invalid, invalid};
use rota_protocol::Failure;

use crate::files::{directives, read_script};
use crate::lists::ListFile;
use crate::options::JobOptions;
use crate::snapshot;
use crate::target::{TargetList, whole_jobs};

const OUTPUT_IN_COPY: &str =
    "--output is within the node's copy, which is scratch; give an absolute path to keep it";

/// What a job runs, with its arguments.
pub enum Program {
    /// The first word is a file, which is read now and travels with the job.
    Script(Vec<OsString>),
    /// The first word is looked up on the node.
    Command(Vec<OsString>),
}

/// A job that has passed every check that needs no cluster. Its parents may still be named `last`.
pub struct Draft {
    job: Submission,
    parents: Vec<(Need, Vec<TargetList>)>,
    /// What is allowed and is probably a mistake. The caller shows these to the user.
    pub cautions: Vec<String>,
}

impl Draft {
    /// Reads the files that the program and the options name. `options` win over a script's own.
    pub fn new(program: Program, options: JobOptions) -> Result<Self, Invalid> {
        Self::build(program, options, false)
    }

    /// Asks the manager which jobs `last` stands for.
    pub async fn resolve(mut self, client: &mut Client) -> Result<Submission, Failure> {
        for (need, targets) in &self.parents {
            for job in whole_jobs(targets, client).await? {
                self.job.spec.add_parent(Parent::whole(job, *need));
            }
        }
        Ok(self.job)
    }

    /// The submission, for a job of a pipeline. Such a job waits for others only by name.
    pub(crate) fn into_pipeline_job(self) -> Result<Submission, Invalid> {
        if !self.parents.is_empty() {
            return Err(invalid!("its script waits for jobs by id; name them in `after`"));
        }
        Ok(self.job)
    }

    /// With `pipeline_sends_folder`, the job runs in a copy of a folder that it does not send itself.
    pub(crate) fn build(
        program: Program,
        mut options: JobOptions,
        pipeline_sends_folder: bool,
    ) -> Result<Self, Invalid> {
        let (Program::Script(words) | Program::Command(words)) = &program;
        let Some(path) = words.first().map(Path::new) else {
            return Err(invalid!("there is no command; give a script, or a program after `--`"));
        };
        let script = match program {
            Program::Script(_) => read_script(path)?,
            Program::Command(_) => None,
        };
        if let Some(script) = &script {
            options = options.over(directives(script, path)?);
        }
        let Submission { spec, mut command, .. } = without_options(path, words, script)?;

        let runs_in_copy = pipeline_sends_folder || options.send.is_some();
        let mut cautions = Vec::new();
        command.stdout = match options.output.take() {
            None => Output::Keep,
            Some(pattern) if pattern == "none" => Output::Discard,
            Some(pattern) => {
                if runs_in_copy && Path::new(&pattern).is_relative() {
                    cautions.push(OUTPUT_IN_COPY.to_owned());
                }
                Output::File(pattern.into())
            }
        };
        if let Some(folder) = options.chdir.take() {
            command.cwd = working_folder(command.cwd.as_path(), folder, runs_in_copy)?.into();
        }
        // Rota's own `--signal` is for whichever process handles it, even in a script for Slurm.
        command.signals_main_only &= options.signal.is_none();
        command.env = with_variables(&command.env, &options.env)?;

        let list_file = ListFile::of(&options, runs_in_copy)?;
        let snapshot = options.send.as_deref().map(snapshot::pack).transpose()?.map(Into::into);
        let parents = options.take_parents();
        let mut job = Submission { spec: options.apply_to(spec)?, command, list: None, snapshot };
        if let Some(file) = list_file {
            file.add_to(&mut job, &mut cautions)?;
        }
        job.validate()?;
        Ok(Self { job, parents, cautions })
    }
}

/// The job before Rota's own options: what a script's `#SBATCH` lines say, or else the defaults.
fn without_options(
    path: &Path,
    words: &[OsString],
    script: Option<Vec<u8>>,
) -> Result<Submission, Invalid> {
    if let Some(script) = &script
        && let Some(job) = rota_slurm::from_script(script, words)?
    {
        return Ok(job);
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Submission {
        spec: JobSpec { name, ..JobSpec::default() },
        command: Command { script: script.map(Into::into), ..rota_client::command(words) },
        ..Submission::default()
    })
}

/// Where `--chdir` leads. Within a copy the path stays relative, since only the node knows its root.
fn working_folder(current: &Path, chdir: PathBuf, runs_in_copy: bool) -> Result<PathBuf, Invalid> {
    if !runs_in_copy {
        return Ok(current.join(chdir));
    }
    if chdir.is_absolute() {
        return Err(invalid!("with --send, --chdir names a folder within the one that is sent"));
    }
    Ok(chdir)
}

fn with_variables(inherited: &Environment, variables: &[OsString]) -> Result<Environment, Invalid> {
    let mut block = inherited.0.to_vec();
    for variable in variables {
        let name_length = variable.as_bytes().iter().position(|&byte| byte == b'=');
        if matches!(name_length, None | Some(0)) {
            return Err(invalid!("--env {}: write it as NAME=VALUE", variable.display()));
        }
        block.extend(variable.as_bytes());
        block.push(0);
    }
    Ok(Environment(block.into()))
}
