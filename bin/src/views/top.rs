//! `rota top`, and how use is shown wherever else it appears.

use rota_client::Client;
use rota_model::efficiency::Efficiency;
use rota_model::live::{JobUse, TaskUse, Use};
use rota_model::units::{MIB_PER_GIB, Mib, Milli, Span};
use rota_model::view::{JobView, ResourcesView};
use rota_protocol::calls::{GetEfficiency, ListUse};
use rota_submit::Target;

use crate::output::{self, Facts, Listing, or_dash, table};

const PERCENT: f64 = 100.0;

// The arguments of `rota top`.
#[derive(clap::Args)]
pub(crate) struct Top {
    /// Show each running task of this job [default: a row for each running job]
    #[arg(value_name = "ID")]
    target: Option<Target>,
    #[command(flatten)]
    listing: Listing,
}

impl Top {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let job = match self.target {
            Some(target) => Some(target.job(&mut client).await?),
            None => None,
        };
        let only = self.target.and_then(|target| target.task).map(u64::from);
        let fetch = async || {
            let mut jobs = client.call(ListUse { job }).await?;
            for job in &mut jobs {
                job.tasks.retain(|task| only.is_none_or(|only| only == task.task));
            }
            jobs.sort_by_key(|job| std::cmp::Reverse(job.used.cpu_percent));
            Ok(jobs)
        };
        let as_text = |jobs: &Vec<JobUse>| {
            match job {
                _ if !jobs.is_empty() => {}
                Some(id) => output::note(format_args!(
                    "no task of job {id} runs; `rota job {id}` shows what an ended job used"
                )),
                None => output::note("no task runs"),
            }
            match job {
                Some(_) => task_table(jobs.iter().flat_map(|job| &job.tasks)),
                None => job_table(jobs),
            }
        };
        self.listing.show(fetch, as_text).await
    }
}

fn job_table(jobs: &[JobUse]) -> String {
    let row = |job: &JobUse| {
        let [cpus, memory, gpus, gpu_memory] = against(&job.used, &job.asked);
        let name = job.name.clone();
        let tasks = job.running.to_string();
        [job.job.to_string(), name, job.user.to_string(), tasks, cpus, memory, gpus, gpu_memory]
    };
    let header = ["ID", "NAME", "USER", "TASKS", "CPUS", "MEMORY", "GPUS", "GPU MEMORY"];
    table(header, jobs.iter().map(row))
}

pub(super) fn task_table<'a>(tasks: impl Iterator<Item = &'a TaskUse>) -> String {
    let row = |task: &TaskUse| {
        let [cpus, memory, gpus, gpu_memory] = against(&task.used, &task.asked);
        [
            format!("{}.{}", task.job, task.task),
            task.user.to_string(),
            task.node.to_string(),
            cpus,
            or_dash(as_ranges(&task.cpu_ids)),
            memory,
            size(task.used.max_rss_mib),
            gpus,
            gpu_memory,
        ]
    };
    let header = ["TASK", "USER", "NODE", "CPUS", "CORES", "MEMORY", "PEAK", "GPUS", "GPU MEMORY"];
    table(header, tasks.map(row))
}

/// The cells for CPUs, memory, GPUs and GPU memory, such as `1.9 of 4`.
fn against(used: &Use, asked: &ResourcesView) -> [String; 4] {
    let gpus = (asked.gpus.0 > 0).then(|| match used.gpu_percent {
        Some(percent) => format!("{percent}% of {}", asked.gpus),
        None => asked.gpus.to_string(),
    });
    [
        cpus_against(f64::from(used.cpu_percent) / PERCENT, asked.cpus),
        memory_against(used.rss_mib, asked.memory_mib),
        or_dash(gpus),
        or_dash(used.gpu_memory_mib.map(size)),
    ]
}

fn cpus_against(used: f64, asked: Milli) -> String {
    format!("{used:.2} of {asked}")
}

/// Such as `1 GiB of 4 GiB`, or only the first if no memory was asked for, which sets no limit.
pub(super) fn memory_against(used_mib: u64, asked_mib: u64) -> String {
    match asked_mib {
        0 => size(used_mib),
        _ => format!("{} of {}", size(used_mib), size(asked_mib)),
    }
}

/// A measured size is seldom round, and need not be exact.
pub(super) fn size(mib: u64) -> String {
    if mib < 10 * MIB_PER_GIB || mib.is_multiple_of(MIB_PER_GIB) {
        Mib(mib).to_string()
    } else {
        format!("{:.1} GiB", mib as f64 / MIB_PER_GIB as f64)
    }
}

/// Such as `0-3,8`, from ascending numbers.
fn as_ranges(numbers: &[u32]) -> Option<String> {
    let describe = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs = numbers.chunk_by(|&one, &next| one.checked_add(1) == Some(next));
    Some(runs.map(describe).collect::<Vec<_>>().join(",")).filter(|text| !text.is_empty())
}

/// What an ended job used. A manager of an earlier release cannot say.
pub(super) async fn efficiency_of(client: &mut Client, job: &JobView) -> Option<Efficiency> {
    if !job.state.is_finished() {
        return None;
    }
    client.call(GetEfficiency { job: job.id }).await.ok()?
}

/// Adds the lines of `rota job` that set what was used against what was asked for.
pub(super) fn add_efficiency(facts: &mut Facts, used: &Efficiency) {
    let longest = Span::secs(used.longest_s.ceil() as u64);
    let limit = used.time_limit_s.map(|limit| format!(" of {}", Span::secs(limit.ceil() as u64)));
    facts.add("CPUs used", cpus_against(used.mean_cpus, used.asked.cpus));
    facts.add("peak memory", memory_against(used.max_rss_mib, used.asked.memory_mib));
    facts.add("longest task", format!("{longest}{}", limit.unwrap_or_default()));
    let gpus = used.gpu_percent.map(|percent| format!("{percent}% of {}", used.asked.gpus));
    facts.add_if_some("GPUs used", gpus);
    facts.add_if_some("peak GPU memory", used.max_gpu_memory_mib.map(size));
    facts.add_if_some("next time", used.next_time.as_ref());
}
