//! Clusters of two CPUs that are set up in other ways than by `rota up`.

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
    _other_homes: Vec<Sandbox>,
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
        Ok(Self { front, _other_homes: Vec::new(), server, _agent: Some(agent) })
    }

    /// A router with one member. The user is `daemon`, since a router never acts for root.
    pub(crate) fn behind_router() -> anyhow::Result<Self> {
        let member = Sandbox::new()?;
        fs::write(member.path().join("rota.toml"), "admins = ['daemon']")?;
        member.run(&format!("up --detach --cpus 2 --listen {}", free_address()?))?;

        let router = Sandbox::new()?;
        let ticket = member.ticket("--router-for daemon")?;
        fs::write(router.path().join("rota.toml"), format!("members.only.ticket = '{ticket}'"))?;
        let server = router.spawn(&format!("router --listen {}", free_address()?))?;
        await_answer(&router).context("the router did not start")?;

        let front = Sandbox::new()?;
        front.run(&format!("login {}", router.ticket("--user daemon")?))?;
        Ok(Self { front, _other_homes: vec![router, member], server, _agent: None })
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
