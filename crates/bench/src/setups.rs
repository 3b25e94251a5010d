//! Clusters that are set up in other ways than by `rota up`.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Context;
use backon::{BlockingRetryable, ConstantBuilder};
use tokio::process::Child;

use crate::process::free_address;
use crate::sandbox::Sandbox;

const START_TIME: Duration = Duration::from_secs(20);
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// A running cluster, whose daemons end when it is dropped.
pub(crate) struct Setup {
    /// The home in which a user's commands run.
    pub(crate) front: Sandbox,
    pub(crate) members: Vec<Sandbox>,
    router_home: Option<Sandbox>,
    /// The manager or the router that `front` talks to.
    server: Child,
    _agent: Option<Child>,
}

impl Setup {
    pub(crate) fn on_etcd(urls: &str) -> anyhow::Result<Self> {
        let front = Sandbox::new()?;
        let prefix = format!("/bench-{}", uuid::Uuid::new_v4());
        let server = front
            .spawn(&format!("manager --listen 127.0.0.1:0 --etcd {urls} --etcd-prefix {prefix}"))?;
        let agent = front.spawn("agent --cpus 2 --allow-root")?;
        await_answer(&front)
            .with_context(|| format!("no manager came to lead in etcd at {urls}"))?;
        Ok(Self { front, members: Vec::new(), router_home: None, server, _agent: Some(agent) })
    }

    /// A router whose members each have one node, of this name and these CPUs. The user is `daemon`,
    /// since a router never acts for root.
    pub(crate) fn behind_router(nodes: &[(&str, u32)]) -> anyhow::Result<Self> {
        let mut members = Vec::new();
        let mut config = String::new();
        for (name, cpus) in nodes {
            let member = Sandbox::new()?;
            fs::write(member.path().join("rota.toml"), "admins = ['daemon']")?;
            let address = free_address()?;
            member.run(&format!("up --detach --name {name} --cpus {cpus} --listen {address}"))?;
            let ticket = member.ticket("--router-for daemon")?;
            config += &format!("members.{name}.ticket = '{ticket}'\n");
            members.push(member);
        }
        let router = Sandbox::new()?;
        fs::write(router.path().join("rota.toml"), config)?;
        let server = router.spawn(&format!("router --listen {}", free_address()?))?;
        await_answer(&router).context("the router did not start")?;

        let front = Sandbox::new()?;
        front.run(&format!("login {}", router.ticket("--user daemon")?))?;
        Ok(Self { front, members, router_home: Some(router), server, _agent: None })
    }

    /// The home of the manager or the router that `front` talks to.
    pub(crate) fn server_home(&self) -> &Sandbox {
        self.router_home.as_ref().unwrap_or(&self.front)
    }

    pub(crate) fn server_pid(&self) -> u32 {
        self.server.id().unwrap_or_default()
    }
}

fn await_answer(home: &Sandbox) -> anyhow::Result<()> {
    let began = Instant::now();
    let status = || home.run("status");
    let steadily = ConstantBuilder::new().with_delay(POLL_PERIOD).without_max_times();
    status.retry(steadily).when(|_| began.elapsed() < START_TIME).call()?;
    Ok(())
}
