//! Many agents that run nothing, each on a TLS connection of its own to a real manager on loopback.

use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rota_client::Client;
use rota_model::Amount;
use rota_model::node::NodeSpec;
use rota_protocol::agent::{FromAgent, Report, ToAgent};
use rota_protocol::calls::{GetStatus, Invite};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use rota_protocol::{Document, Login};
use serde::Serialize;
use tokio::task::JoinSet;
use tokio::time::sleep;
use uuid::Uuid;

use super::sandbox::{cpu_time, free_address, memory_mib};
use crate::output::Format;

#[derive(clap::Args)]
pub(crate) struct Agents {
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    agents: u32,
    /// How long they must all stay up, before the restart
    #[arg(long, value_name = "DURATION", default_value = "45s")]
    stay: rota_model::units::Span,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Figures {
    agents: u32,
    join_s: f64,
    rejoin_s: f64,
    /// These two are the manager's, while they stay up.
    memory_mib: f64,
    cpu_percent: f64,
}

impl Agents {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let most_files = getrlimit(Resource::RLIMIT_NOFILE)?.1;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let (home, address) = (tempfile::tempdir()?, free_address()?);
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command
            .arg("manager")
            .arg(format!("--listen={address}"))
            .env("ROTA_HOME", home.path())
            .env("ROTA_LOG", "warn");
        let mut manager = command.kill_on_drop(true).spawn()?;
        let socket = home.path().join("manager.sock");
        while !socket.exists() {
            ensure!(manager.try_wait()?.is_none(), "the manager could not start");
            sleep(Duration::from_millis(10)).await;
        }
        let mut client = Client::at(Endpoint::Local(socket));
        let ticket = client
            .call(Invite {
                uses: self.agents,
                expires: Duration::from_secs(3600),
                ..Invite::default()
            })
            .await?;

        let (breaks, mut agents) = (Rc::new(Cell::new(0)), JoinSet::new());
        for number in 0..self.agents {
            agents.spawn_local(be_agent(ticket.clone().into(), number, breaks.clone()));
        }
        let measure = async {
            let join_s = self.all_ready(&mut client).await?;
            breaks.set(0);
            let pid = manager.id().unwrap_or_default();
            let before = cpu_time(pid);
            sleep(self.stay.0).await;
            let cpu_percent =
                100.0 * cpu_time(pid).saturating_sub(before).div_duration_f64(self.stay.0);
            let memory_mib = memory_mib(pid, "VmRSS")?;
            ensure!(breaks.get() == 0, "{} connections broke", breaks.get());
            manager.kill().await?;
            manager = command.spawn()?;
            anyhow::Ok(Figures {
                agents: self.agents,
                join_s,
                memory_mib,
                cpu_percent,
                rejoin_s: self.all_ready(&mut client).await?,
            })
        };
        let figures = tokio::select! {
            figures = measure => figures?,
            _ = agents.join_next() => bail!("an agent stopped"),
        };
        self.format.print(&figures, |it| {
            format!(
                "{} agents joined in {:.1} s, stayed up on {:.0} MiB and {:.1}% of a CPU, and rejoined in {:.1} s",
                it.agents, it.join_s, it.memory_mib, it.cpu_percent, it.rejoin_s
            )
        })
    }

    async fn all_ready(&self, client: &mut Client) -> anyhow::Result<f64> {
        let began = Instant::now();
        loop {
            let nodes = client.call(GetStatus {}).await?.nodes;
            if nodes.ready == u64::from(self.agents) {
                return Ok(began.elapsed().as_secs_f64());
            }
            ensure!(began.elapsed().as_secs() < 120, "only {} agents are ready", nodes.ready);
            sleep(Duration::from_millis(20)).await;
        }
    }
}

async fn be_agent(login: Login, number: u32, breaks: Rc<Cell<u32>>) {
    let spec = NodeSpec {
        name: format!("node{number}").into(),
        resources: Amount::cpus(8).into(),
        ..NodeSpec::default()
    };
    let report =
        Report { spec, agent: Uuid::new_v4(), keeper: Uuid::new_v4(), ..Report::default() };
    loop {
        _ = stay_connected(Endpoint::Remote(login.clone()), &report).await;
        breaks.set(breaks.get() + 1);
        sleep(Duration::from_millis(fastrand::u64(..1000))).await;
    }
}

async fn stay_connected(manager: Endpoint, report: &Report) -> anyhow::Result<Infallible> {
    let (mut wire, _) = manager
        .connect(Purpose::Agent { node: report.spec.name.clone() }, Duration::from_secs(3))
        .await?;
    let ToAgent::Settings(settings) = wire.reader.receive().await? else { bail!("turned away") };
    wire.writer.send(&FromAgent::Report(Document::new(report))).await?;
    let mut beats = tokio::time::interval(settings.read()?.heartbeat);
    loop {
        tokio::select! {
            _ = beats.tick() => wire.writer.send(&FromAgent::Beat).await?,
            message = wire.reader.receive::<ToAgent>() => drop(message?),
        }
    }
}
