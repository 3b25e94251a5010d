//! `rota container`: the process that becomes the runtime.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, bail};
use rota_model::job::{Mount, Sandbox};

use super::plan::{Bind, Plan};
use super::runtimes::Runtimes;
use super::{apptainer, bubblewrap};
use crate::keeper_link::OWN_PROGRAM;

/// Where Rota's own binary is inside, for a Slurm script, which that binary starts.
const OWN_PROGRAM_INSIDE: &str = "/.rota/rota";

/// A command, and the container that it is to run in.
pub struct Entry {
    pub image: String,
    pub mounts: Vec<Mount>,
    pub runtimes: Runtimes,
    /// The job's script, which is seen inside where it is outside.
    pub script: Option<PathBuf>,
    pub command: Vec<OsString>,
}

impl Entry {
    /// The words that run this, from the program on.
    pub(crate) fn into_words(self) -> Vec<OsString> {
        let mut words = vec![OWN_PROGRAM.into(), "container".into()];
        words.push(format!("--image={}", self.image).into());
        words.extend(self.mounts.iter().map(|mount| format!("--mount={mount}").into()));
        let Runtimes { apptainer, bubblewrap } = self.runtimes;
        let paths =
            [("--apptainer", apptainer), ("--bubblewrap", bubblewrap), ("--script", self.script)];
        for (option, path) in paths {
            words.extend(path.into_iter().flat_map(|path| [option.into(), path.into()]));
        }
        words.push("--".into());
        words.extend(self.command);
        words
    }

    /// Replaces this process with the runtime. Apptainer is taken where there is one.
    pub fn run(self) -> anyhow::Result<Infallible> {
        let plan = self.plan()?;
        let mut runtime = match &self.runtimes {
            Runtimes { apptainer: Some(program), .. } => apptainer::command(program, plan),
            Runtimes { bubblewrap: Some(program), .. } if plan.image.is_dir() => {
                bubblewrap::command(program, plan)?
            }
            _ => bail!(
                "{} needs Apptainer, which this node lacks; give an unpacked folder",
                self.image
            ),
        };
        let error = runtime.exec();
        Err(error).with_context(|| format!("cannot run {}", runtime.get_program().display()))
    }

    fn plan(&self) -> anyhow::Result<Plan> {
        let image = if Sandbox::is_address(&self.image) {
            PathBuf::from(&self.image)
        } else {
            fs::canonicalize(&self.image)
                .with_context(|| format!("cannot use --image {} on this node", self.image))?
        };
        let folder = working_folder()?;
        let mut binds = Vec::new();
        if folder != Path::new("/") {
            binds.push(Bind::in_place(&folder, false));
        }
        binds.extend(env::var_os("ROTA_SCRATCH").map(|scratch| Bind::in_place(scratch, false)));
        binds.extend(self.script.iter().map(|script| Bind::in_place(script, true)));

        let mut command = self.command.clone();
        if let Some(program) = command.first_mut().filter(|program| *program == OWN_PROGRAM) {
            *program = OWN_PROGRAM_INSIDE.into();
            let source = env::current_exe().context("cannot find Rota's own binary")?;
            binds.push(Bind { source, destination: OWN_PROGRAM_INSIDE.into(), read_only: true });
        }
        for mount in &self.mounts {
            let bind = resolve(mount)?;
            binds.retain(|earlier| earlier.destination != bind.destination);
            binds.push(bind);
        }
        binds.sort_by_key(|bind| bind.destination.components().count());
        let has_gpus = env::var_os("CUDA_VISIBLE_DEVICES").is_some_and(|ids| !ids.is_empty());
        Ok(Plan { image, binds, folder, has_gpus, command })
    }
}

/// By the name that its submitter knew it by, if that is still right.
fn working_folder() -> anyhow::Result<PathBuf> {
    let real = env::current_dir().context("cannot find the working folder")?;
    let is_good = |named: &PathBuf| {
        is_plain(named) && fs::canonicalize(named).is_ok_and(|found| found == real)
    };
    Ok(env::var_os("PWD").map(PathBuf::from).filter(is_good).unwrap_or(real))
}

fn resolve(mount: &Mount) -> anyhow::Result<Bind> {
    let source = fs::canonicalize(&mount.source)
        .with_context(|| format!("cannot use --mount {} on this node", mount.source))?;
    let named = Path::new(mount.destination.as_ref().unwrap_or(&mount.source));
    let destination = if is_plain(named) { named.components().collect() } else { source.clone() };
    if destination == Path::new("/") {
        bail!("--mount {} would hide the whole image; give it a destination", mount.source);
    }
    Ok(Bind { source, destination, read_only: mount.read_only })
}

/// Absolute, and with no `..`.
fn is_plain(path: &Path) -> bool {
    path.is_absolute() && !path.components().any(|part| part == std::path::Component::ParentDir)
}
