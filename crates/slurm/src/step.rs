//! A step: the ranks that one `srun` starts within a running task's allocation.

use std::collections::HashMap;
use std::future::pending;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::ensure;
use futures_util::future::try_join_all;
use rota_client::attach::{Relay, feed_stdin, patient_client};
use rota_model::job::Command;
use rota_model::{JobId, Name, TaskIndex};
use rota_protocol::agent::LogName;
use rota_protocol::calls::GetAllocation;

use crate::job::export;
use crate::options::Options;
use crate::settings::{Layout, Settings, set_variables};
use crate::units;

/// A step's id is drawn from here, so that two `srun`s in one job are unlikely to share any.
/// Its ranks run as Rota's steps with the numbers from that one up.
const STEP_IDS: Range<u32> = 1..1 << 31;

/// The running task of a Slurm job, as a process within it sees it.
pub(crate) struct Task {
    job: JobId,
    index: TaskIndex,
    settings: Settings,
}

impl Task {
    /// The task that this process is part of, if it is part of a Slurm job.
    pub(crate) fn enclosing() -> Option<Self> {
        Some(Self {
            job: std::env::var("ROTA_JOB_ID").ok()?.parse().ok()?,
            index: std::env::var("ROTA_TASK_ID").ok()?.parse().ok()?,
            settings: Settings::inherited()?,
        })
    }

    /// Runs the command of an `srun` on this task's nodes, joined to this process's stdin and
    /// stdout. Returns the highest exit code among its ranks.
    pub(crate) async fn run_step(&self, options: &Options) -> anyhow::Result<u8> {
        let allocation = GetAllocation { job: self.job, task: self.index };
        let (attempt, member_nodes) = patient_client()?.call(allocation).await?;
        let ranks = place_ranks(options, &member_nodes, self.settings.layout)?;
        let step_id = fastrand::u32(STEP_IDS);
        let command = self.step_command(options, step_id, ranks.len());

        let mut runs = Vec::new();
        let mut processes = Vec::new();
        for rank in &ranks {
            let step = step_id + rank.number;
            let task = self.index.into();
            let log = LogName { job: self.job, task, attempt, step, stderr: false };
            let label =
                if options.is_set("label") { format!("{}: ", rank.number) } else { String::new() };
            let relay = Relay::new(log, rank.node.clone(), Some(label));
            runs.push(relay.run_step(rank.member as u32, rank.own_copy(&command)));
            processes.push((rank.member, step));
        }
        let exits = tokio::select! {
            exits = try_join_all(runs) => exits?,
            Err(failure) = feed_stdin(self.job, self.index, &processes, pending) => {
                return Err(failure.into());
            }
        };

        let mut highest_code = 0;
        for exit in exits {
            highest_code = highest_code.max(exit.code.map_or(1, |code| code as u8));
            if let Some(message) = exit.message {
                eprintln!("srun: {message}");
            }
        }
        Ok(highest_code)
    }

    /// The command, with all that is the same for every rank.
    fn step_command(&self, options: &Options, step_id: u32, rank_count: usize) -> Command {
        let mut command = rota_client::command(options.words());
        let folder = command.cwd.as_path().join(options.text("chdir").unwrap_or(""));
        command.cwd = PathBuf::from_iter(folder.components()).into();
        command.streams_input = true;
        export(options, &mut command);
        let settings = Settings {
            output: options.text("output").map(str::to_owned),
            error: options.text("error").map(str::to_owned),
            ..self.settings.clone()
        };
        settings.wrap_step(&mut command);
        let variables = [
            ("SLURM_NTASKS", rank_count.to_string()),
            ("SLURM_NPROCS", rank_count.to_string()),
            ("SLURM_STEP_ID", step_id.to_string()),
        ];
        set_variables(&mut command, &variables);
        command
    }
}

/// One process of a step, which Slurm calls a task, and where it runs.
struct Rank {
    /// Its number within the step, from 0.
    number: u32,
    /// Its number among the step's ranks on its node.
    number_on_node: u32,
    /// The member of the gang whose grant it runs on.
    member: usize,
    node: Name,
    /// The number of its node among the job's.
    node_number: usize,
}

impl Rank {
    /// The step's command, with the variables that tell this rank which it is.
    fn own_copy(&self, command: &Command) -> Command {
        let mut command = command.clone();
        let variables = [
            ("SLURM_PROCID", self.number.to_string()),
            ("SLURM_LOCALID", self.number_on_node.to_string()),
            ("SLURM_NODEID", self.node_number.to_string()),
            ("SLURMD_NODENAME", self.node.to_string()),
        ];
        set_variables(&mut command, &variables);
        command
    }
}

/// Decides how many ranks a step has, and deals them in blocks to the members on the nodes that it
/// uses. `member_nodes` has the node of each member of the gang.
fn place_ranks(options: &Options, member_nodes: &[Name], job: Layout) -> anyhow::Result<Vec<Rank>> {
    let mut job_nodes = member_nodes.to_vec();
    job_nodes.dedup();
    let step_nodes = choose_nodes(options, &job_nodes)?;
    let rank_count = count_ranks(options, step_nodes.len() as u32, job)?;
    let mut members: Vec<_> = member_nodes.iter().enumerate().collect();
    members.retain(|(_, node)| step_nodes.contains(node));

    let per_member = (rank_count as usize).div_ceil(members.len());
    let mut ranks_on_node = HashMap::new();
    let mut ranks = Vec::new();
    for number in 0..rank_count {
        let (member, node) = members[number as usize / per_member];
        let earlier_on_node = ranks_on_node.entry(node).or_insert(0);
        ranks.push(Rank {
            number,
            number_on_node: *earlier_on_node,
            member,
            node: node.clone(),
            node_number: job_nodes.iter().take_while(|&other| other != node).count(),
        });
        *earlier_on_node += 1;
    }
    Ok(ranks)
}

/// Those of the job's nodes that `--nodelist` and `--nodes` leave. There is at least one.
fn choose_nodes(options: &Options, job_nodes: &[Name]) -> anyhow::Result<Vec<Name>> {
    let mut nodes = job_nodes.to_vec();
    if let Some(listed) = options.read("nodelist", units::host_list)? {
        nodes.retain(|node| listed.iter().any(|name| name == node));
    }
    let wanted = options.count("nodes")?.map_or(nodes.len().max(1), |count| count as usize);
    ensure!(nodes.len() >= wanted, "the job does not have those nodes");
    nodes.truncate(wanted);
    Ok(nodes)
}

/// As many ranks as the options say or imply, or else as many as the job has tasks. There may be
/// one for each of the job's CPUs.
fn count_ranks(options: &Options, node_count: u32, job: Layout) -> anyhow::Result<u32> {
    let per_node = options.count("ntasks-per-node")?;
    let count = options
        .count("ntasks")?
        .or(per_node.map(|per_node| per_node.saturating_mul(node_count)))
        .or(options.count("nodes")?)
        .unwrap_or(job.tasks);
    let job_cpus = u64::from(job.tasks) * u64::from(job.cpus_per_task.unwrap_or(1));
    ensure!(u64::from(count) <= job_cpus, "the job has no room for {count} tasks");
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each rank as `MEMBER@NODE_NUMBER.NUMBER_ON_NODE`, in a job of four tasks on `a a b b`.
    fn placed(arguments: &str) -> String {
        let shared = crate::options::Syntax { with_value: &[], switches: &[] };
        let options =
            Options::for_job("srun", &shared, arguments.split_whitespace().map(Into::into));
        let member_nodes = ["a", "a", "b", "b"].map(Name::from);
        let job = Layout { tasks: 4, cpus_per_task: Some(2), ..Layout::default() };
        let describe =
            |rank: &Rank| format!("{}@{}.{}", rank.member, rank.node_number, rank.number_on_node);
        match place_ranks(&options.unwrap(), &member_nodes, job) {
            Ok(ranks) => ranks.iter().map(describe).collect::<Vec<_>>().join(" "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn ranks_go_in_blocks_to_the_members_on_the_chosen_nodes() {
        assert_eq!(placed(""), "0@0.0 1@0.1 2@1.0 3@1.1");
        assert_eq!(placed("-N1"), "0@0.0");
        assert_eq!(placed("-w b -n3"), "2@1.0 2@1.1 3@1.2");
        assert_eq!(placed("-N3"), "the job does not have those nodes");
        assert_eq!(placed("-w c"), "the job does not have those nodes");
        assert_eq!(placed("-n9"), "the job has no room for 9 tasks");
    }
}
