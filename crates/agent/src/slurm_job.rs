//! What a Slurm job has on this machine, for an agent that runs inside one.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use rota_model::Name;
use tokio::process::Command;

/// How long `squeue` may take to say when the job ends.
const SQUEUE_TIME: Duration = Duration::from_secs(20);

/// This process's part of its Slurm job. What Slurm does not say is `None`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SlurmJob {
    pub id: String,
    /// Which of a step's tasks this process is, under `srun`.
    pub rank: u64,
    pub cpus: Option<u64>,
    pub memory_mib: Option<u64>,
    /// As `CUDA_VISIBLE_DEVICES` names them. The machine's other GPUs are other jobs'.
    pub gpu_ids: Vec<String>,
    /// In seconds since 1970. Slurm sets it from version 23.02 on.
    pub end_time: Option<u64>,
}

impl SlurmJob {
    /// `None` outside a job. The shell of an `salloc` on a login node is outside, and so is a task
    /// to which Rota's own `sbatch` has given Slurm's variables.
    pub fn of_this_process() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let id = variable("SLURM_JOB_ID")?;
        variable("SLURMD_NODENAME")?;
        if variable("ROTA_SLURM").is_some() {
            return None;
        }
        let number = |name| variable(name)?.trim().parse::<u64>().ok().filter(|&number| number > 0);

        // Under `srun`, each of a step's tasks on the node may be an agent.
        let on_node = number("SLURM_CPUS_ON_NODE");
        let by_node = variable("SLURM_STEP_TASKS_PER_NODE").unwrap_or_default();
        let on_first = by_node.split(['(', ',']).next().and_then(|tasks| tasks.parse::<u64>().ok());
        let tasks = on_first.unwrap_or(1).max(1);
        let cpus = on_node.map(|cpus| (cpus / tasks).max(1));

        let listed = ["CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"]
            .into_iter()
            .find_map(&variable);
        let is_device = |id: &&str| !id.is_empty() && !id.starts_with('-') && *id != "NoDevFiles";
        let listed = listed.unwrap_or_default();
        let mut gpu_ids: Vec<_> =
            listed.split(',').map(str::trim).take_while(is_device).map(str::to_owned).collect();
        if gpu_ids.is_empty() {
            let count =
                number("SLURM_GPUS_ON_NODE").unwrap_or(0).min(rota_model::limits::NODE_GPUS);
            gpu_ids = (0..count).map(|id| id.to_string()).collect();
        }

        let per_node = number("SLURM_MEM_PER_NODE").map(|memory| memory / tasks);
        let per_cpu = || Some(number("SLURM_MEM_PER_CPU")?.saturating_mul(cpus?));
        let per_gpu = || Some(number("SLURM_MEM_PER_GPU")?.saturating_mul(gpu_ids.len() as u64));
        let memory_mib = per_node.or_else(per_cpu).or_else(per_gpu);
        let rank = number("SLURM_PROCID").unwrap_or(0);
        Some(Self { id, rank, cpus, memory_mib, gpu_ids, end_time: number("SLURM_JOB_END_TIME") })
    }

    /// A name for its node, which no other agent on the same machine has.
    pub fn node_name(&self, host: &str) -> Name {
        match self.rank {
            0 => format!("{host}-{}", self.id).into(),
            rank => format!("{host}-{}-{rank}", self.id).into(),
        }
    }

    /// How long the job has left. `None` if it has no limit, or Slurm cannot be asked.
    pub async fn time_left(&self) -> Option<Duration> {
        if let Some(end_time) = self.end_time {
            let now = SystemTime::UNIX_EPOCH.elapsed().ok()?;
            return Some(Duration::from_secs(end_time).saturating_sub(now));
        }
        let mut squeue = Command::new("squeue");
        squeue.args(["--noheader", "--format=%A %L", "--jobs", &self.id]);
        let asking = squeue.stdin(Stdio::null()).kill_on_drop(true).output();
        let answer = tokio::time::timeout(SQUEUE_TIME, asking).await.ok().and_then(Result::ok);
        let Some(answer) = answer.filter(|answer| answer.status.success()) else {
            tracing::warn!("squeue did not say when Slurm job {} ends; see --time-limit", self.id);
            return None;
        };
        let listing = String::from_utf8_lossy(&answer.stdout);
        let mut rows = listing.lines().filter_map(|row| row.trim().split_once(' '));
        rows.find(|(id, _)| *id == self.id).and_then(|(_, left)| parse_time_left(left))
    }
}

/// `[DAYS-][HOURS:]MINUTES:SECONDS`. A job that is past its limit shows `INVALID`.
fn parse_time_left(text: &str) -> Option<Duration> {
    if text == "INVALID" {
        return Some(Duration::ZERO);
    }
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let mut seconds = u64::from(days.parse::<u32>().ok()?) * 24 * 60 * 60;
    for (part, unit) in clock.rsplit(':').zip([1, 60, 60 * 60]) {
        seconds += u64::from(part.parse::<u32>().ok()?) * unit;
    }
    Some(Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The CPUs, memory and GPUs of a job with these variables.
    fn size(variables: &str) -> Option<(Option<u64>, Option<u64>, String)> {
        let variables = format!("SLURM_JOB_ID=7 {variables}");
        let find = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|(key, _)| *key == name).map(|(_, value)| value.to_owned())
        };
        SlurmJob::from_variables(find).map(|job| (job.cpus, job.memory_mib, job.gpu_ids.join(",")))
    }

    #[test]
    fn an_agent_takes_its_own_part_of_the_job() {
        let on_node =
            |more| size(&format!("SLURMD_NODENAME=n1 SLURM_CPUS_ON_NODE=8 {more}")).unwrap();
        assert_eq!(on_node("SLURM_MEM_PER_NODE=0"), (Some(8), None, String::new()));
        assert_eq!(
            on_node("SLURM_MEM_PER_CPU=100 SLURM_JOB_GPUS=2,3"),
            (Some(8), Some(800), "2,3".into())
        );
        assert_eq!(
            on_node("SLURM_MEM_PER_GPU=9 CUDA_VISIBLE_DEVICES=0 SLURM_JOB_GPUS=2"),
            (Some(8), Some(9), "0".into())
        );
        assert_eq!(
            on_node("SLURM_STEP_TASKS_PER_NODE=2(x3) SLURM_MEM_PER_NODE=600"),
            (Some(4), Some(300), String::new())
        );
        assert_eq!(
            [size("SLURM_CPUS_ON_NODE=8"), size("SLURMD_NODENAME=n1 ROTA_SLURM=x")],
            [None, None]
        );
    }

    #[test]
    fn the_time_left_is_read_in_each_of_its_forms() {
        let seconds = ["0:59", "1:00:00", "2-00:01:02", "INVALID", "UNLIMITED", "NOT_SET"]
            .map(|text| parse_time_left(text).map(|left| left.as_secs()));
        assert_eq!(seconds, [Some(59), Some(3600), Some(172_862), Some(0), None, None]);
    }
}
