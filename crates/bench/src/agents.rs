//! Many simulated agents, each on a TLS connection of its own to a real manager on loopback.
//!
//! They answer each launch with an exit, so a task takes its whole path but for the process.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rota_agent::redial_pauses;
use rota_client::{Client, Submission};
use rota_model::node::NodeSpec;
use rota_model::units::Span;
use rota_model::{Amount, TaskSet};
use rota_protocol::agent::{Exit, FromAgent, Order, Report, ToAgent};
use rota_protocol::calls::{GetStatus, Invite};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use rota_protocol::{Document, Login};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::sleep;
use uuid::Uuid;

use crate::manager_process::ManagerProcess;
use crate::process::{cpu_percent, cpu_time, rss_mib};

const POLL_PERIOD: Duration = Duration::from_millis(20);
/// How long all the agents may take to become ready.
const JOIN_TIME: Duration = Duration::from_secs(120);
const CONNECT_TIME: Duration = Duration::from_secs(3);
/// What the pauses between dials go by, until a manager has named its own.
const FIRST_HEARTBEAT: Duration = Duration::from_secs(1);
const TICKET_LIFE: Duration = Duration::from_secs(3600);

/// The options of `rota bench agents`.
#[derive(clap::Args)]
pub struct Options {
    /// How many agents join
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    agents: u32,
    /// How long they must all stay up, before the restart
    #[arg(long, value_name = "DURATION", default_value = "45s")]
    stay: Span,
    /// The size of the array that then runs on them
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    tasks: u32,
}

/// How long the agents took to join, and to rejoin after the manager was killed.
#[derive(Serialize)]
pub struct Figures {
    pub agents: u32,
    pub join_s: f64,
    pub rejoin_s: f64,
    /// The manager's, while the agents stay up.
    pub memory_mib: f64,
    /// The manager's, while the agents stay up.
    pub cpu_percent: f64,
    /// From the array's submission until its last result is stored.
    pub tasks_per_s: f64,
    /// The manager's.
    pub cpu_us_per_task: f64,
}

/// Fails if any connection breaks while the agents are to stay up.
pub async fn run(options: Options) -> anyhow::Result<Figures> {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;

    let mut manager = ManagerProcess::start().await?;
    let invite = Invite { uses: options.agents, expires: TICKET_LIFE, ..Invite::default() };
    let ticket = manager.client.call(invite).await?;
    let breaks = Rc::new(Cell::new(0));
    let mut agents = JoinSet::new();
    for number in 0..options.agents {
        agents.spawn_local(simulate_agent(ticket.clone().into(), number, breaks.clone()));
    }
    tokio::select! {
        figures = measure(&options, &mut manager, &breaks) => figures,
        _ = agents.join_next() => bail!("an agent stopped"),
    }
}

async fn measure(
    options: &Options,
    manager: &mut ManagerProcess,
    breaks: &Cell<u32>,
) -> anyhow::Result<Figures> {
    let join_s = seconds_until_ready(&mut manager.client, options.agents).await?;

    breaks.set(0);
    let pid = manager.pid();
    let cpu_percent = cpu_percent(&[pid], options.stay.0).await;
    let memory_mib = rss_mib(pid)?;

    let cpu_before = cpu_time(pid);
    let tasks = f64::from(options.tasks);
    let tasks_per_s = tasks / run_array(&mut manager.client, options.tasks).await?.as_secs_f64();
    let cpu_us_per_task = cpu_time(pid).saturating_sub(cpu_before).as_secs_f64() * 1e6 / tasks;
    ensure!(breaks.get() == 0, "{} connections broke", breaks.get());

    manager.restart().await?;
    let rejoin_s = seconds_until_ready(&mut manager.client, options.agents).await?;
    let agents = options.agents;
    Ok(Figures { agents, join_s, rejoin_s, memory_mib, cpu_percent, tasks_per_s, cpu_us_per_task })
}

/// Times an array of so many tasks. Fails unless every task succeeds.
async fn run_array(client: &mut Client, tasks: u32) -> anyhow::Result<Duration> {
    let command = rota_client::command(["/bin/true"]);
    let mut array = Submission { command, ..Submission::default() };
    array.spec.array = Some(TaskSet::counted(tasks));
    let began = Instant::now();
    let job = client.submit(array).await?;
    let succeeded = client.wait(job).await?.tasks.succeeded;
    ensure!(succeeded == u64::from(tasks), "only {succeeded} tasks succeeded");
    Ok(began.elapsed())
}

async fn seconds_until_ready(client: &mut Client, agents: u32) -> anyhow::Result<f64> {
    let began = Instant::now();
    loop {
        let ready = client.call(GetStatus {}).await?.nodes.ready;
        if ready == u64::from(agents) {
            return Ok(began.elapsed().as_secs_f64());
        }
        ensure!(began.elapsed() < JOIN_TIME, "only {ready} agents are ready");
        sleep(POLL_PERIOD).await;
    }
}

/// Stays joined for ever, and counts in `breaks` each connection that fails or ends.
async fn simulate_agent(login: Login, number: u32, breaks: Rc<Cell<u32>>) {
    let spec = NodeSpec {
        name: format!("node{number}").into(),
        resources: Amount::cpus(8).into(),
        ..NodeSpec::default()
    };
    let report =
        Report { spec, agent: Uuid::new_v4(), keeper: Uuid::new_v4(), ..Report::default() };
    let manager = Endpoint::Remote(login);
    let mut pauses = redial_pauses(FIRST_HEARTBEAT);
    loop {
        let mut heartbeat = None;
        let Err(_) = stay_connected(&manager, &report, &mut heartbeat).await;
        breaks.set(breaks.get() + 1);
        if let Some(heartbeat) = heartbeat {
            pauses = redial_pauses(heartbeat);
        }
        sleep(pauses.next().expect("the pauses never run out")).await;
    }
}

/// Sets `heartbeat` once the manager has taken it.
async fn stay_connected(
    manager: &Endpoint,
    report: &Report,
    heartbeat: &mut Option<Duration>,
) -> anyhow::Result<Infallible> {
    let purpose = Purpose::Agent { node: report.spec.name.clone() };
    let (mut wire, _) = manager.connect(purpose, CONNECT_TIME).await?;
    let ToAgent::Settings(settings) = wire.reader.receive().await? else { bail!("turned away") };
    wire.writer.send(&FromAgent::Report(Document::new(report))).await?;
    let mut heartbeats = tokio::time::interval(*heartbeat.insert(settings.read()?.heartbeat));
    let success = Document::new(&Exit { code: Some(0), cpu_s: Some(0.0), ..Exit::default() });
    loop {
        tokio::select! {
            _ = heartbeats.tick() => wire.writer.send(&FromAgent::Beat).await?,
            message = wire.reader.receive() => {
                if let ToAgent::Order(Order::Launch(launch)) = message? {
                    let exited = FromAgent::Exited(launch.read()?.tag.process, success.clone());
                    wire.writer.send(&exited).await?;
                }
            }
        }
    }
}
