//! `sbatch`. An allocation of several nodes is a gang whose first member alone runs the script.

use std::ffi::OsString;
use std::io::Read;

use anyhow::ensure;
use rota_client::{Client, State};
use rota_model::ask::Gang;
use rota_model::job::{Command, JobSpec, Submission};
use rota_model::node::GPU_MODEL_LABEL;
use rota_model::{Amount, ByteString, Invalid, Name, invalid, limits, text};

use crate::options::{Options, count, own_arguments};
use crate::shim::{self, Layout, Settings};
use crate::units;

pub(crate) async fn run() -> anyhow::Result<()> {
    let given = Options::for_job("sbatch", own_arguments())?;
    let script = match given.text("wrap") {
        Some(line) => format!("#!/bin/sh\n{line}\n").into_bytes(),
        None => read_script(given.words().first())?,
    };
    let options =
        Options::for_job("sbatch", directives(&script)?.into_iter().chain(own_arguments()))?;
    options.refuse("label unbuffered overlap exact", "by sbatch; give it to srun")?;
    options.warn_of_ignored("");
    let mut client = Client::from_env()?;
    let mut job = submission(&options, &script, options.words())?;
    take_whole_nodes(&options, &mut job.spec, &mut client).await?;
    let id = client.submit(job).await?;
    crate::print(if options.is_set("parsable") {
        id.to_string()
    } else {
        format!("Submitted batch job {id}")
    })?;
    if options.is_set("wait") {
        client.set_patience(std::time::Duration::from_secs(600));
        let state = client.wait(id).await?.state;
        ensure!(state == State::Succeeded, "job {id} has ended as {state}");
    }
    Ok(())
}

/// For `rota submit`: the job that the script's `#SBATCH` lines describe, if it has any.
pub fn from_script(script: &[u8], words: &[OsString]) -> Result<Option<Submission>, Invalid> {
    let directives = directives(script)?;
    if directives.is_empty() {
        return Ok(None);
    }
    let options = Options::for_job("sbatch", directives)?;
    options.warn_of_ignored("wait parsable label");
    if options.is_set("exclusive") || options.read("mem", units::memory_mib)? == Some(0) {
        return Err(invalid!(
            "#SBATCH --exclusive and --mem=0 need sbatch; see `rota slurm install`"
        ));
    }
    let mut job = submission(&options, script, words.to_vec())?;
    // Where the script names no file, the agent keeps the output, as for any job of Rota's own.
    if options.text("output").is_none() {
        shim::keep_output(&mut job.command);
    }
    Ok(Some(job))
}

fn read_script(path: Option<&OsString>) -> Result<Vec<u8>, Invalid> {
    let (path, mut script) = (path.map_or("/dev/stdin".as_ref(), OsString::as_os_str), Vec::new());
    let limit = limits::SCRIPT_BYTES as u64 + 1;
    let read = match path == "/dev/stdin" {
        true => std::io::stdin().take(limit).read_to_end(&mut script),
        false => {
            std::fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut script))
        }
    };
    read.map_err(|error| invalid!("cannot read {}: {error}", path.display()))?;
    Ok(text::script(script))
}

/// Those before the script's first command.
fn directives(script: &[u8]) -> Result<Vec<OsString>, Invalid> {
    let (script, mut words) = (String::from_utf8_lossy(script), Vec::new());
    for (line, number) in script
        .lines()
        .zip(1..)
        .take_while(|(line, _)| line.trim().is_empty() || line.trim_start().starts_with('#'))
    {
        if let Some(options) =
            line.strip_prefix("#SBATCH").filter(|rest| rest.starts_with(char::is_whitespace))
        {
            words.extend(
                shlex::split(options)
                    .ok_or_else(|| invalid!("line {number}: a quote is not closed"))?,
            );
        }
    }
    let words: Vec<OsString> = words.into_iter().map(Into::into).collect();
    match Options::for_job("sbatch", words.clone())?.words().first() {
        Some(stray) => {
            Err(invalid!("{stray:?} in an #SBATCH line is no option; put `#` before a comment"))
        }
        None => Ok(words),
    }
}

pub(crate) fn submission(
    options: &Options,
    script: &[u8],
    mut words: Vec<OsString>,
) -> Result<Submission, Invalid> {
    if words.is_empty() {
        words.push(if options.text("wrap").is_some() { "wrap" } else { "sbatch" }.into());
    }
    let program = std::path::Path::new(&words[0])
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let mut spec = JobSpec {
        name: options.text("job-name").map_or(program, str::to_owned),
        pool: options.text("partition").map(Name::from),
        no_requeue: options.is_set("no-requeue"),
        hold: options.is_set("hold"),
        warning: options.read("signal", units::warning)?,
        reservation: options.read("reservation", |id| {
            id.parse().map_err(|_| invalid!("give a reservation's id"))
        })?,
        exclude: options
            .read("exclude", units::host_list)?
            .into_iter()
            .flatten()
            .map(Name::from)
            .collect(),
        tags: ["comment", "account"]
            .into_iter()
            .filter_map(|tag| Some((tag.into(), options.text(tag)?.to_owned())))
            .collect(),
        ..JobSpec::default()
    };
    spec.shape.time_limit = options.read("time", units::time)?.flatten();
    options.read("array", |text| read_array(text, &mut spec))?;
    options.read("dependency", |text| read_dependencies(text, &mut spec))?;
    read_constraints(options, &mut spec)?;
    let layout = allocate(options, &mut spec)?;

    let mut command = rota_client::command(words);
    let submit_dir = command.cwd.to_string();
    if let Some(folder) = options.text("chdir") {
        command.cwd = command.cwd.as_path().join(folder).into();
    }
    export(options, &mut command);
    let indexes = spec.array.as_ref().map(|tasks| {
        [tasks.index_at(0), tasks.index_at(tasks.count() - 1), Some(tasks.count())]
            .map(Option::unwrap_or_default)
    });
    let usual = if indexes.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    let settings = Settings {
        name: spec.name.clone(),
        partition: spec.pool.as_deref().unwrap_or("default").to_owned(),
        submit_dir,
        submit_host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
        layout,
        array: indexes,
        output: Some(options.text("output").unwrap_or(usual).to_owned()),
        error: options.text("error").map(str::to_owned),
        append: options.text("open-mode") == Some("append"),
    };
    shim::wrap(&mut command, script, &settings);
    Ok(Submission { spec, command, ..Submission::default() })
}

fn read_array(text: &str, spec: &mut JobSpec) -> Result<(), Invalid> {
    let (indexes, most) =
        text.split_once('%').map_or((text, None), |(indexes, most)| (indexes, Some(most)));
    (spec.array, spec.max_running) = (Some(indexes.parse()?), most.map(count).transpose()?);
    Ok(())
}

fn read_dependencies(text: &str, spec: &mut JobSpec) -> Result<(), Invalid> {
    for condition in text.split_terminator(',') {
        let (kind, ids) = condition.split_once(':').unwrap_or(("afterany", condition));
        let parents = match kind {
            "afterok" => &mut spec.after,
            "afterany" => &mut spec.after_any,
            _ => return Err(invalid!("{kind} is not supported; use afterok or afterany")),
        };
        for id in ids.split(':') {
            parents.push(
                id.parse()
                    .map_err(|_| invalid!("{id:?} is not supported; give whole jobs' ids"))?,
            );
        }
    }
    Ok(())
}

/// A feature is a label: `K=V`, or `K` for `K=true`.
fn read_constraints(options: &Options, spec: &mut JobSpec) -> Result<(), Invalid> {
    for feature in options.text("constraint").into_iter().flat_map(|it| it.split(['&', ','])) {
        let (key, value) = feature.split_once('=').unwrap_or((feature, "true"));
        if key.contains(['|', '[', '*', '(']) {
            return Err(invalid!("--constraint {feature} is not supported; write LABEL=A|B"));
        }
        spec.shape.require.insert(key.into(), value.into());
    }
    if let Some(hosts) = options.read("nodelist", units::host_list)? {
        spec.shape.require.insert(rota_model::node::NAME_LABEL.into(), hosts.join("|").into());
    }
    Ok(())
}

/// Sizes the gang. Each member is a node, unless only a number of tasks was given.
fn allocate(options: &Options, spec: &mut JobSpec) -> Result<Layout, Invalid> {
    let (ntasks, per_node) = (options.count("ntasks")?, options.count("ntasks-per-node")?);
    let listed = options.read("nodelist", units::host_list)?.map(|hosts| hosts.len() as u32);
    let nodes =
        options.read("nodes", |range| count(range.split('-').next().unwrap_or(range)))?.or(listed);
    let by_node =
        ["mem", "gres", "gpus", "gpus-per-node"].iter().any(|it| options.text(it).is_some())
            || options.is_set("exclusive");
    let nodes =
        nodes.or(per_node.map(|each| ntasks.unwrap_or(1).div_ceil(each))).or(by_node.then_some(1));
    let tasks = ntasks.unwrap_or_else(|| nodes.unwrap_or(1).saturating_mul(per_node.unwrap_or(1)));
    let members = nodes.unwrap_or(tasks).clamp(1, tasks);
    let tasks_each = u64::from(tasks.div_ceil(members));

    let mut gpus = 0;
    let generic = options.list("gres").into_iter().map(|it| (it.to_owned(), 1, 1));
    let of_gpus = [("gpus-per-node", 1, 1), ("gpus-per-task", tasks_each, 1), ("gpus", 1, members)];
    let of_gpus = of_gpus.into_iter().filter_map(|(name, times, among)| {
        Some((format!("gpu:{}", options.text(name)?), times, among))
    });
    for (resource, times, among) in generic
        .chain(of_gpus)
        .chain(options.list("licenses").into_iter().map(|it| (it.to_owned(), 1, 1)))
    {
        let mut parts: Vec<_> = resource.trim_start_matches("gres/").split(':').collect();
        let number = parts
            .last()
            .and_then(|it| it.parse::<u32>().ok())
            .filter(|_| parts.len() > 1)
            .inspect(|_| _ = parts.pop());
        let number = times * u64::from(number.unwrap_or(1).div_ceil(among));
        match parts[..] {
            ["gpu"] => gpus = number,
            ["gpu", model] => {
                (gpus, _) =
                    (number, spec.shape.require.insert(GPU_MODEL_LABEL.into(), model.into()))
            }
            [name] => _ = spec.shape.resources.named.insert(name.into(), number),
            _ => {
                return Err(invalid!(
                    "the resource {resource:?} is not supported; write NAME:COUNT"
                ));
            }
        }
    }
    let cpus_per_task = options.count("cpus-per-task")?;
    let cpus = options
        .count("cpus-per-gpu")?
        .map_or(0, |each| gpus.saturating_mul(each.into()))
        .max(tasks_each * u64::from(cpus_per_task.unwrap_or(1)));
    let memory = |name, times: u64| {
        Ok::<_, Invalid>(
            options.read(name, units::memory_mib)?.map(|size| size.saturating_mul(times)),
        )
    };
    let memory_mib = memory("mem", 1)?
        .or(memory("mem-per-cpu", cpus)?)
        .or(memory("mem-per-gpu", gpus)?)
        .unwrap_or(0);
    spec.shape.resources.amount = Amount {
        gpu_milli: gpus.saturating_mul(1000),
        ..Amount::cpus(cpus).with_memory_mib(memory_mib)
    };
    spec.gang = (members > 1).then_some(Gang { size: members, per_node: nodes.map(|_| 1) });
    spec.leader_only = spec.gang.is_some();
    spec.tags.extend(spec.gang.map(|_| ("slurm.members".into(), members.to_string())));
    Ok(Layout { tasks, cpus_per_task, memory_mib, gpus: gpus.saturating_mul(members.into()) })
}

/// `--exclusive` takes all the CPUs of the largest node, and `--mem=0` all its memory.
pub(crate) async fn take_whole_nodes(
    options: &Options,
    spec: &mut JobSpec,
    client: &mut Client,
) -> anyhow::Result<()> {
    let (cpus, memory) =
        (options.is_set("exclusive"), options.read("mem", units::memory_mib)? == Some(0));
    if cpus || memory {
        let largest = client
            .nodes()
            .await?
            .into_iter()
            .map(|node| node.total.amount())
            .max_by_key(|it| it.to_array())
            .unwrap_or_default();
        let amount = &mut spec.shape.resources.amount;
        *amount = amount.zip(
            Amount {
                cpu_milli: largest.cpu_milli * u64::from(cpus),
                memory_mib: largest.memory_mib * u64::from(memory),
                gpu_milli: 0,
            },
            u64::max,
        );
    }
    Ok(())
}

/// `ALL`, `NONE`, or the names to pass on, each perhaps with a new value. Rota's own always pass.
pub(crate) fn export(options: &Options, command: &mut Command) {
    let items = options.list("export");
    let is_all = items.is_empty() || items.iter().any(|it| it.eq_ignore_ascii_case("all"));
    let is_kept = |name: &[u8]| {
        is_all
            || name.starts_with(b"ROTA_")
            || name.starts_with(b"SLURM_")
            || items.iter().any(|it| it.as_bytes() == name)
    };
    let kept = command
        .env
        .iter()
        .filter(|(name, _)| is_kept(name))
        .map(|(name, value)| (ByteString::from(name.to_vec()), value.to_vec().into()));
    command.env = kept
        .chain(
            items
                .iter()
                .filter_map(|it| it.split_once('='))
                .map(|(name, value)| (name.into(), value.into())),
        )
        .collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(directives: &str) -> Result<JobSpec, Invalid> {
        Ok(from_script(
            format!("#!/bin/sh\n\n#SBATCH {directives}\ntrue\n#SBATCH --late").as_bytes(),
            &[],
        )?
        .unwrap()
        .spec)
    }

    #[test]
    fn each_way_to_size_a_job_gives_its_gang() {
        let size = |directives| {
            spec(directives)
                .map(|it| {
                    (
                        it.gang.map(|gang| (gang.size, gang.per_node)),
                        it.shape.resources.amount.to_array(),
                    )
                })
                .unwrap()
        };
        assert_eq!(size("-c4 --mem 300 # a comment"), (None, [4000, 300, 0]));
        assert_eq!(size("-n 3 --mem-per-cpu=1G"), (Some((3, None)), [1000, 1024, 0]));
        assert_eq!(size("--ntasks=2 --mem=1G"), (None, [2000, 1024, 0]));
        assert_eq!(
            size("-N2 --ntasks-per-node=2 -c 3 --gres=gpu:a100:2"),
            (Some((2, Some(1))), [6000, 0, 2000])
        );
    }

    #[test]
    fn what_would_change_the_result_is_refused_by_name() {
        for (directives, name) in [
            ("--begin=now+1hour", "--begin"),
            ("-d afternotok:3", "afternotok"),
            ("--mem=2.5G", "2.5G"),
            ("-J a b", "\"b\""),
        ] {
            assert!(spec(directives).unwrap_err().0.contains(name), "{directives}");
        }
    }
}
