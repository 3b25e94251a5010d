//! A job's name, constraints, dependencies and command.

use std::ffi::OsString;
use std::path::Path;

use rota_model::config::DEFAULT_POOL;
use rota_model::job::{Command, JobSpec, Submission};
use rota_model::node::NAME_LABEL;
use rota_model::{ByteString, Invalid, Name, TaskSet, invalid};

use super::size::size_job;
use crate::options::Options;
use crate::settings::Settings;
use crate::units;

/// Where a script's stdout goes.
#[derive(Clone, Copy)]
pub(crate) enum ScriptOutput {
    /// To the file that `--output` names, or else to `slurm-ID.out`.
    SlurmFile,
    /// To the file that `--output` names, or else to the agent, as for any job of Rota's own.
    KeptByAgent,
    /// To the agent, since `--output` is meant for the step that the script starts.
    AlwaysKeptByAgent,
}

/// The job that runs `script` under these options. `words` are the script's name and arguments.
pub(crate) fn submission(
    options: &Options,
    script: &[u8],
    mut words: Vec<OsString>,
    output: ScriptOutput,
) -> Result<Submission, Invalid> {
    if words.is_empty() {
        let name = if options.text("wrap").is_some() { "wrap" } else { "sbatch" };
        words.push(name.into());
    }
    let program = Path::new(&words[0]).file_name().unwrap_or_default().to_string_lossy();
    let mut spec = read_spec(options, &program)?;
    let layout = size_job(options, &mut spec)?;

    let mut command = rota_client::command(words);
    let submit_dir = command.cwd.to_string();
    if let Some(folder) = options.text("chdir") {
        command.cwd = command.cwd.as_path().join(folder).into();
    }
    export(options, &mut command);
    let slurm_file = if spec.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    let output = match output {
        ScriptOutput::SlurmFile => options.text("output").or(Some(slurm_file)),
        ScriptOutput::KeptByAgent => options.text("output"),
        ScriptOutput::AlwaysKeptByAgent => None,
    };
    let settings = Settings {
        name: spec.name.clone(),
        partition: spec.pool.as_deref().unwrap_or(DEFAULT_POOL).to_owned(),
        submit_dir,
        submit_host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
        layout,
        array: spec.array.as_ref().and_then(bounds_and_count),
        output: output.map(str::to_owned),
        error: options.text("error").map(str::to_owned),
        append: options.text("open-mode") == Some("append"),
    };
    settings.wrap_script(&mut command, script);
    Ok(Submission { spec, command, ..Submission::default() })
}

fn bounds_and_count(tasks: &TaskSet) -> Option<[u32; 3]> {
    let count = tasks.count();
    Some([tasks.index_at(0)?, tasks.index_at(count - 1)?, count])
}

/// All of a job's spec but its size.
fn read_spec(options: &Options, default_name: &str) -> Result<JobSpec, Invalid> {
    let mut spec = JobSpec {
        name: options.text("job-name").unwrap_or(default_name).to_owned(),
        pool: options.text("partition").map(Name::from),
        no_requeue: options.is_set("no-requeue"),
        hold: options.is_set("hold"),
        warning: options.read("signal", units::warning)?,
        ..JobSpec::default()
    };
    if let Some(reservation) = options.read("reservation", str::parse)? {
        spec.set_reservation(reservation);
    }
    if let Some(hosts) = options.read("exclude", units::host_list)? {
        spec.exclude = hosts.into_iter().map(Name::from).collect();
    }
    for tag in ["comment", "account"] {
        if let Some(text) = options.text(tag) {
            spec.tags.insert(tag.into(), text.to_owned());
        }
    }
    spec.shape.time_limit = options.read("time", units::time)?.flatten();
    options.read("array", |text| read_array(text, &mut spec))?;
    options.read("dependency", |text| read_dependencies(text, &mut spec))?;
    if let Some(features) = options.text("constraint") {
        read_constraint(features, &mut spec)?;
    }
    if let Some(hosts) = options.read("nodelist", units::host_list)? {
        if hosts.is_empty() {
            return Err(invalid!("--nodelist names no host; name one, or leave it out"));
        }
        spec.shape.require.insert(NAME_LABEL.into(), hosts.join("|").into());
    }
    Ok(spec)
}

/// `INDEXES`, or `INDEXES%N` to run no more than N at once.
fn read_array(text: &str, spec: &mut JobSpec) -> Result<(), Invalid> {
    match text.split_once('%') {
        Some((indexes, most)) => {
            spec.array = Some(indexes.parse()?);
            spec.max_running = Some(units::count(most)?);
        }
        None => spec.array = Some(text.parse()?),
    }
    Ok(())
}

/// `KIND:ID:ID,KIND:ID`. A bare id is `afterany`.
fn read_dependencies(text: &str, spec: &mut JobSpec) -> Result<(), Invalid> {
    for condition in text.split_terminator(',') {
        let (kind, ids) = condition.split_once(':').unwrap_or(("afterany", condition));
        let parents = match kind {
            "afterok" => &mut spec.after,
            "afterany" => &mut spec.after_any,
            _ => return Err(invalid!("{kind} is not supported; use afterok or afterany")),
        };
        for id in ids.split(':') {
            let not_a_job = |_| invalid!("{id:?} is not supported; give whole jobs' ids");
            parents.push(id.parse().map_err(not_a_job)?);
        }
    }
    Ok(())
}

/// Each feature is a label: `K=V`, or `K` for `K=true`.
fn read_constraint(features: &str, spec: &mut JobSpec) -> Result<(), Invalid> {
    for feature in features.split(['&', ',']) {
        let (key, value) = feature.split_once('=').unwrap_or((feature, "true"));
        if key.contains(['|', '[', '*', '(']) {
            return Err(invalid!("--constraint {feature} is not supported; write LABEL=A|B"));
        }
        spec.shape.require.insert(key.into(), value.into());
    }
    Ok(())
}

/// Applies `--export`, which is `ALL`, `NONE`, or the names to pass on, each perhaps with a new
/// value. Rota's and Slurm's own variables always pass.
pub(crate) fn export(options: &Options, command: &mut Command) {
    let items = options.list("export");
    let exports_all = items.is_empty() || items.iter().any(|item| item.eq_ignore_ascii_case("all"));
    let mut variables = Vec::<(ByteString, ByteString)>::new();
    for (name, value) in command.env.iter() {
        let is_own = name.starts_with(b"ROTA_") || name.starts_with(b"SLURM_");
        if exports_all || is_own || items.iter().any(|item| item.as_bytes() == name) {
            variables.push((name.to_vec().into(), value.to_vec().into()));
        }
    }
    for (name, value) in items.iter().filter_map(|item| item.split_once('=')) {
        variables.push((name.into(), value.into()));
    }
    command.env = variables.into_iter().collect();
}
