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

use super::sandbox::{Sandbox, free_address, kill, memory_mib, time};
use crate::output::{Format, or_dash, table};

const CONFIG: &str = "node_timeout = '2s'\nkill_grace = '200ms'\nkeep_jobs = '30s'\nreservations.window = '1m'\n\
                      [pools.a]\npreempt_after = '200ms'\n[pools.b]";
const PIPELINE: &str = "time = '5s'\nnotify = 'cat'\njobs.a.command = 'echo a'\njobs.b = { command = 'echo b', after = 'a' }";
/// Each with the code that it must end with.
const WORK: [(&str, i32); 8] = [
    ("run --pool a --array 1-150 -- echo some output", 0),
    ("run --pool b --array 1-12 -- sleep 0.3", 0),
    ("run --gang 3 -- sh -c 'echo $ROTA_RANK; setsid sleep 99 &'", 0),
    ("run --retries 1 --notify cat -- false", 1),
    ("run --time 200ms -- sleep 99", 143),
    ("run --mem 20M --send folder -- cat pipeline.toml", 0),
    ("submit --file folder/pipeline.toml --deadline +30s", 0),
    ("usage", 0),
];

#[derive(clap::Args)]
pub(crate) struct Soak {
    #[arg(long = "for", value_name = "DURATION", default_value = "20m")]
    length: Span,
    #[command(flatten)]
    format: Format,
}

/// Of the daemons that live on, between rounds of work.
#[derive(Serialize)]
struct Sample {
    memory_mib: f64,
    descriptors: usize,
    processes: usize,
    disk_mib: f64,
}

impl Soak {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (near, far) = (Sandbox::new()?, Sandbox::new()?);
        fs::create_dir(near.path().join("folder"))?;
        fs::write(near.path().join("folder/pipeline.toml"), PIPELINE)?;
        fs::write(near.path().join("rota.toml"), CONFIG)?;
        let address = free_address()?;
        time(&mut near.rota(&format!(
            "up --detach --cpus 4 --name near --listen {address} --http 127.0.0.1:0"
        )))?;
        time(&mut near.rota(
            "schedule add --cron '*/10 * * * * *' --tz UTC --by +30s --file folder/pipeline.toml",
        ))?;
        let ticket = near.ticket("--agent")?;
        let join = || {
            let command =
                far.rota(&format!("agent --cpus 4 --name far --allow-root --join {ticket}"));
            Command::from(command).stderr(Stdio::null()).kill_on_drop(true).spawn()
        };

        let (mut agent, mut quarters, began) =
            (join()?, <[Vec<Sample>; 4]>::default(), Instant::now());
        for round in 0.. {
            let at = (4.0
                * began.elapsed().div_duration_f64(self.length.0.max(Duration::from_millis(1))))
                as usize;
            let Some(quarter) = quarters.get_mut(at) else { break };
            let fault = async {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..800))).await;
                match round % 5 {
                    0 if at == 0 => kill(near.manager().await?, Signal::SIGKILL)?,
                    1 => agent = restart(&mut agent, join).await?,
                    2 => Lock::holder(&far.path().join("agent/keeper.lock"))
                        .into_iter()
                        .try_for_each(|it| kill(it, Signal::SIGKILL))?,
                    3 => pause(&agent).await?,
                    _ => {}
                }
                anyhow::Ok(())
            };
            tokio::try_join!(
                try_join_all(WORK.map(|work| run(&near, work))),
                run_session(&near),
                fault
            )?;
            quarter.push(Sample::of(&near)?);
        }
        time(&mut near.rota("down --kill"))?;
        let row = |(samples, number): (&Vec<Sample>, u8)| {
            let range = |figure: fn(&Sample) -> f64| {
                let all = || samples.iter().map(figure);
                let ends = all().reduce(f64::min).zip(all().reduce(f64::max));
                or_dash(ends.map(|(least, most)| format!("{least:.0} to {most:.0}")))
            };
            [
                number.to_string(),
                samples.len().to_string(),
                range(|it| it.memory_mib),
                range(|it| it.descriptors as f64),
                range(|it| it.processes as f64),
                range(|it| it.disk_mib),
            ]
        };
        let header = ["QUARTER", "ROUNDS", "MEMORY MIB", "DESCRIPTORS", "PROCESSES", "DISK MIB"];
        self.format.print(&quarters, |all| table(Some(header), all.iter().zip(1..).map(row)))
    }
}

impl Sample {
    fn of(home: &Sandbox) -> anyhow::Result<Self> {
        let processes = home.processes();
        let memory_mib = processes
            .iter()
            .filter_map(|it| memory_mib(it.file_name()?.display(), "VmRSS").ok())
            .sum();
        let descriptors =
            processes.iter().flat_map(|it| fs::read_dir(it.join("fd"))).flatten().count();
        let files = ignore::WalkBuilder::new(home.path()).standard_filters(false).build();
        let disk: u64 = files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum();
        ensure!(processes.len() >= 3, "the daemons are gone");
        let disk_mib = disk as f64 / f64::from(1 << 20);
        Ok(Self { memory_mib, descriptors, processes: processes.len(), disk_mib })
    }
}

async fn run(home: &Sandbox, (arguments, code): (&str, i32)) -> anyhow::Result<()> {
    let ran = Command::from(home.rota(arguments)).stdin(Stdio::null()).kill_on_drop(true).output();
    let ran = tokio::time::timeout(Duration::from_secs(60), ran)
        .await
        .with_context(|| format!("`rota {arguments}` hangs"))??;
    let said = String::from_utf8_lossy(&ran.stderr);
    ensure!(
        ran.status.code() == Some(code),
        "`rota {arguments}` ended with {}: {said}",
        ran.status
    );
    Ok(())
}

async fn run_session(home: &Sandbox) -> anyhow::Result<()> {
    let mut session = home.client().start_session(SessionOptions::default()).await?;
    let ask = Ask::new(Shape { resources: Amount::cpus(1).into(), ..Shape::default() });
    let mut left = session.ask(vec![ask.clone(); 10]).count();
    while left > 0 {
        match session.next().await? {
            Event::Granted(grant) => session.launch(grant.ask, &rota_client::command(["true"]))?,
            Event::Exited(exit) => {
                session.release([exit.ask]);
                left -= 1;
            }
            _ => _ = session.ask([ask.clone()]),
        }
    }
    Ok(session.end().await?)
}

async fn restart(
    agent: &mut Child,
    join: impl Fn() -> std::io::Result<Child>,
) -> std::io::Result<Child> {
    agent.kill().await.and_then(|()| join())
}

/// For longer than `node_timeout`.
async fn pause(agent: &Child) -> anyhow::Result<()> {
    let pid = agent.id().context("the agent has ended")?;
    kill(pid, Signal::SIGSTOP)?;
    tokio::time::sleep(Duration::from_millis(3200)).await;
    Ok(kill(pid, Signal::SIGCONT)?)
}
