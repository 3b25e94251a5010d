//! Mixed work with faults, for long enough to show whether anything keeps growing.
//!
//! One agent and its keeper are killed and paused throughout. The manager is killed only in the
//! first quarter, and the other agent never, since a restart would hide a leak.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use nix::sys::signal::Signal;
use rota_agent::lock::Lock;
use rota_client::{Amount, Ask, Event, SessionOptions, Shape};
use rota_model::units::Span;
use serde::Serialize;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::process::{free_address, kill, open_descriptors, rss_mib};
use crate::sandbox::Sandbox;

const CONFIG: &str = "
node_timeout = '2s'
kill_grace = '200ms'
keep_jobs = '30s'
reservations.window = '1m'
[pools.a]
preempt_after = '200ms'
[pools.b]
[providers.spare]
kind = 'command'
start = ['env']
labels = { spare = 'true' }
start_time = '1s'
idle_exit = '300ms'
max_nodes = 1";

const PIPELINE: &str = "
time = '5s'
notify = 'cat'
jobs.a.command = 'echo a'
jobs.b = { command = 'echo b', after = 'a' }";

/// The commands of one round, each with the code that it must end with.
const WORK: [(&str, i32); 9] = [
    ("run --pool a --array 1-150 -- echo some output", 0),
    ("run --pool b --array 1-12 -- sleep 0.3", 0),
    ("run --gang 3 -- sh -c 'echo $ROTA_RANK; setsid sleep 99 &'", 0),
    ("run --retries 1 --notify cat -- false", 1),
    ("run --time 200ms -- sleep 99", 143),
    ("run --mem 20M --send folder -- cat pipeline.toml", 0),
    ("submit --file folder/pipeline.toml --deadline +30s", 0),
    ("run --require spare=true -- echo on demand", 0),
    ("usage", 0),
];
/// Lines of shell that are run in each round too, and must succeed.
const SCRIPTS: [&str; 2] = [
    "job=$(rota submit --time 20s -- sleep 0.5) && rota update $job --time +1m; rota wait $job",
    "sbatch --wait -o /dev/null -N2 -n2 --wrap 'srun true && srun -n1 true'",
];
const COMMAND_TIME: Duration = Duration::from_secs(60);
const ASKS_PER_SESSION: usize = 10;

/// Each round has the next of these.
const FAULTS: [Fault; 5] =
    [Fault::KillManager, Fault::KillAgent, Fault::KillKeeper, Fault::PauseAgent, Fault::None];
/// A fault comes at a random time up to this far into its round.
const LATEST_FAULT_MS: u64 = 800;
/// Longer than `node_timeout`.
const PAUSE_TIME: Duration = Duration::from_millis(3200);
/// The supervisor, the manager and the agent.
const LASTING_DAEMONS: usize = 3;

/// The options of `rota bench soak`.
#[derive(clap::Args)]
pub struct Options {
    /// How long the run lasts
    #[arg(long = "for", value_name = "DURATION", default_value = "20m")]
    length: Span,
    /// A line of shell that each round runs too, such as an MPI program or a Python executor
    #[arg(long, value_name = "LINE")]
    also: Vec<String>,
}

/// What the daemons that live on are using, between two rounds of work.
#[derive(Serialize)]
pub struct Sample {
    pub memory_mib: f64,
    pub descriptors: usize,
    pub processes: usize,
    pub disk_mib: f64,
}

#[derive(Clone, Copy)]
enum Fault {
    KillManager,
    KillAgent,
    KillKeeper,
    PauseAgent,
    None,
}

/// Returns the samples of each quarter of the run. Fails if any work ends as it should not.
pub async fn run(options: Options) -> anyhow::Result<[Vec<Sample>; 4]> {
    let home = start_cluster()?;
    let mut faulty = FaultyNode::join(&home)?;
    let mut quarters: [Vec<Sample>; 4] = Default::default();
    let length = options.length.0.max(Duration::from_millis(1));
    let began = Instant::now();
    for fault in FAULTS.into_iter().cycle() {
        let quarter = (4.0 * began.elapsed().div_duration_f64(length)) as usize;
        let Some(samples) = quarters.get_mut(quarter) else { break };
        let fault = match fault {
            Fault::KillManager if quarter > 0 => Fault::None,
            fault => fault,
        };
        let commands = WORK.map(|(arguments, code)| run_to_end(home.command(arguments), code));
        let lines = SCRIPTS.into_iter().chain(options.also.iter().map(String::as_str));
        tokio::try_join!(
            try_join_all(commands),
            try_join_all(lines.map(|line| run_to_end(home.shell(line), 0))),
            run_session(&home),
            inject(fault, &home, &mut faulty)
        )?;
        samples.push(Sample::of(&home)?);
    }
    home.run("down --kill")?;
    faulty.home.run("down")?;
    let stopped = Instant::now();
    while let Some(pid) = home.processes().into_iter().chain(faulty.home.processes()).next() {
        ensure!(stopped.elapsed() < COMMAND_TIME, "process {pid} was left behind");
        sleep(Duration::from_millis(100)).await;
    }
    Ok(quarters)
}

fn start_cluster() -> anyhow::Result<Sandbox> {
    let home = Sandbox::new()?;
    fs::create_dir(home.path().join("folder"))?;
    fs::write(home.path().join("folder/pipeline.toml"), PIPELINE)?;
    fs::write(home.path().join("rota.toml"), CONFIG)?;
    home.install_links()?;
    let address = free_address()?;
    home.run(&format!("up --detach --cpus 4 --name near --listen {address} --http 127.0.0.1:0"))?;
    home.run(
        "schedule add --cron '*/10 * * * * *' --tz UTC --by +30s --file folder/pipeline.toml",
    )?;
    Ok(home)
}

/// The second node, whose agent and keeper suffer the faults.
struct FaultyNode {
    agent: Child,
    /// What the agent is started with.
    arguments: String,
    home: Sandbox,
}

impl FaultyNode {
    fn join(cluster: &Sandbox) -> anyhow::Result<Self> {
        let ticket = cluster.ticket("--agent")?;
        let arguments = format!("agent --cpus 4 --name far --allow-root --join {ticket}");
        let home = Sandbox::new()?;
        Ok(Self { agent: home.spawn(&arguments)?, arguments, home })
    }
}

async fn inject(fault: Fault, home: &Sandbox, node: &mut FaultyNode) -> anyhow::Result<()> {
    sleep(Duration::from_millis(fastrand::u64(..LATEST_FAULT_MS))).await;
    match fault {
        Fault::KillManager => kill(home.manager_pid().await?, Signal::SIGKILL)?,
        Fault::KillAgent => {
            node.agent.kill().await?;
            node.agent = node.home.spawn(&node.arguments)?;
        }
        Fault::KillKeeper => {
            if let Some(keeper) = Lock::holder(&node.home.path().join("agent/keeper.lock")) {
                kill(keeper, Signal::SIGKILL)?;
            }
        }
        Fault::PauseAgent => {
            let agent = node.agent.id().context("the agent has ended")?;
            kill(agent, Signal::SIGSTOP)?;
            sleep(PAUSE_TIME).await;
            kill(agent, Signal::SIGCONT)?;
        }
        Fault::None => {}
    }
    Ok(())
}

async fn run_to_end(command: std::process::Command, expected_code: i32) -> anyhow::Result<()> {
    let arguments: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
    let arguments = arguments.join(" ");
    let mut command = Command::from(command);
    command.stdin(Stdio::null()).kill_on_drop(true);
    let ran = timeout(COMMAND_TIME, command.output())
        .await
        .with_context(|| format!("`{arguments}` hangs"))??;
    ensure!(
        ran.status.code() == Some(expected_code),
        "`{arguments}` ended with {}: {}",
        ran.status,
        String::from_utf8_lossy(&ran.stderr)
    );
    Ok(())
}

/// A framework that runs one command in each of its grants.
async fn run_session(home: &Sandbox) -> anyhow::Result<()> {
    let mut session = home.client().start_session(SessionOptions::default()).await?;
    let ask = Ask::new(Shape { resources: Amount::cpus(1).into(), ..Shape::default() });
    session.ask(vec![ask.clone(); ASKS_PER_SESSION]);
    let mut exits = 0;
    while exits < ASKS_PER_SESSION {
        match session.next().await? {
            Event::Granted(grant) => session.launch(grant.ask, &rota_client::command(["true"]))?,
            Event::Exited(exit) => {
                session.release([exit.ask]);
                exits += 1;
            }
            // A grant was revoked, so another takes its place.
            _ => {
                session.ask([ask.clone()]);
            }
        }
    }
    Ok(session.end().await?)
}

impl Sample {
    fn of(home: &Sandbox) -> anyhow::Result<Self> {
        let pids = home.processes();
        ensure!(pids.len() >= LASTING_DAEMONS, "the daemons are gone");
        // A process or a file that goes while it is being counted counts as nothing.
        let files = walkdir::WalkDir::new(home.path()).into_iter().flatten();
        let disk_bytes: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        Ok(Self {
            memory_mib: pids.iter().filter_map(|&pid| rss_mib(pid).ok()).sum(),
            descriptors: pids.iter().copied().map(open_descriptors).sum(),
            processes: pids.len(),
            disk_mib: disk_bytes as f64 / f64::from(1 << 20),
        })
    }
}
