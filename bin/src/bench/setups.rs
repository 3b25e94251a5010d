//! Clusters of two CPUs that are set up in other ways than by `rota up`.

use std::fs;
use std::process::Stdio;
use std::time::Instant;

use anyhow::ensure;
use tokio::process::{Child, Command};

use super::sandbox::{Sandbox, free_address, time};

/// Its daemons end with it.
pub(super) struct Setup {
    /// Commands go here.
    pub(super) front: Sandbox,
    _others: Vec<Sandbox>,
    daemons: Vec<Child>,
}

impl Setup {
    pub(super) fn on_etcd(urls: &str) -> anyhow::Result<Self> {
        let (front, prefix) = (Sandbox::new()?, uuid::Uuid::new_v4());
        let manager =
            format!("manager --listen 127.0.0.1:0 --etcd {urls} --etcd-prefix /bench-{prefix}");
        let daemons = vec![start(&front, &manager)?, start(&front, "agent --cpus 2 --allow-root")?];
        await_answer(&front, &format!("no manager came to lead in etcd at {urls}"))?;
        Ok(Self { front, _others: Vec::new(), daemons })
    }

    /// The user is `daemon`, since a router never acts for root.
    pub(super) fn behind_router() -> anyhow::Result<Self> {
        let (front, router, member) = (Sandbox::new()?, Sandbox::new()?, Sandbox::new()?);
        fs::write(member.path().join("rota.toml"), "admins = ['daemon']")?;
        time(&mut member.rota(&format!("up --detach --cpus 2 --listen {}", free_address()?)))?;
        let ticket = member.ticket("--router-for daemon")?;
        fs::write(router.path().join("rota.toml"), format!("members.only.ticket = '{ticket}'"))?;
        let daemons = vec![start(&router, &format!("router --listen {}", free_address()?))?];
        await_answer(&router, "the router did not start")?;
        time(&mut front.rota(&format!("login {}", router.ticket("--user daemon")?)))?;
        Ok(Self { front, _others: vec![router, member], daemons })
    }

    /// The manager or the router.
    pub(super) fn pid(&self) -> u32 {
        self.daemons[0].id().unwrap_or_default()
    }
}

fn start(home: &Sandbox, arguments: &str) -> std::io::Result<Child> {
    Command::from(home.rota(arguments)).stderr(Stdio::null()).kill_on_drop(true).spawn()
}

fn await_answer(home: &Sandbox, or_else: &str) -> anyhow::Result<()> {
    let began = Instant::now();
    while time(&mut home.rota("status")).is_err() {
        ensure!(began.elapsed().as_secs() < 20, "{or_else}");
    }
    Ok(())
}
