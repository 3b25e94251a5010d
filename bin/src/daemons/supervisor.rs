//! `rota up`: a manager and an agent, each restarted when it dies.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::signal::Signal;
use rota_agent::lock::Lock;
use rota_agent::machine;
use rota_client::Client;
use rota_client::home::Home;
use rota_model::units::Span;
use rota_model::view::NodeState;
use rota_protocol::Code;
use rota_protocol::calls::GetStatus;
use rota_protocol::endpoint::Endpoint;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::agent::NodeOptions;
use super::manager::ManagerOptions;
use super::{POLL_PERIOD, listeners, supervisor_lock};
use crate::output;

const LONGEST_BACK_OFF: Duration = Duration::from_secs(2);
const START_TIME: Duration = Duration::from_secs(120);

#[derive(clap::Args, Default)]
pub(crate) struct Up {
    /// Return when they are ready, and leave them running
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    manager: ManagerOptions,
    #[command(flatten)]
    node: NodeOptions,
}

impl Up {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let home = Home::from_env()?;
        self.manager.config_file(&home)?.as_deref().map(crate::admin::read_config).transpose()?;
        home.create("")?;
        if let Some(pid) = Lock::holder(&supervisor_lock(&home)) {
            bail!("the cluster is already up (pid {pid}); run `rota down` first");
        }
        if self.detach { self.start_detached(&home).await } else { self.supervise(&home).await }
    }

    async fn supervise(self, home: &Home) -> anyhow::Result<()> {
        super::start_logging();
        let _lock = Lock::take(&supervisor_lock(home))?.context("the cluster is already up")?;
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let manager = [vec!["manager".into()], self.manager_arguments(home)?].concat();
        let agent = ["agent", "--allow-root"]
            .map(str::to_owned)
            .into_iter()
            .chain(self.node.to_arguments());
        let address = self.manager.listen.and_then(|bound| {
            listeners::addresses(&self.manager.advertise, bound).first()?.parse().ok()
        });
        let address = address.map(|it: std::net::SocketAddr| format!("--address={}", it.ip()));
        let agent: Vec<_> = agent.chain(address).map(OsString::from).collect();

        // A manager that cannot start even once has said why, and would only say it again.
        let mut first = spawn(home, &manager)?;
        while own_client(home).call(GetStatus {}).await.ok().map(|it| it.manager.pid) != first.id()
        {
            if first.try_wait()?.is_some() {
                bail!("the manager could not start");
            }
            sleep(POLL_PERIOD).await;
        }
        let mut second = spawn(home, &agent)?;
        let stopped = tokio::select! {
            stopped = keep_running(home, &manager, &mut first) => stopped,
            stopped = keep_running(home, &agent, &mut second) => stopped,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        };
        // Killing a daemon is a safe way to stop it. The keeper stays for as long as it has tasks.
        _ = tokio::join!(first.kill(), second.kill());
        _ = fs::remove_file(home.socket());
        stopped
    }

    fn manager_arguments(&self, home: &Home) -> anyhow::Result<Vec<OsString>> {
        let ManagerOptions { listen, advertise, idle_exit, http, http_cert, .. } = &self.manager;
        let flags = (listen.iter().map(|address| format!("--listen={address}")))
            .chain(advertise.iter().map(|address| format!("--advertise={address}")))
            .chain(http.iter().map(|address| format!("--http={address}")))
            .chain(idle_exit.iter().map(|span| format!("--idle-exit={span}")));
        let files = [
            ("--config", self.manager.config_file(home)?),
            ("--http-cert", http_cert.as_ref().map(std::path::absolute).transpose()?),
        ];
        let files = files.into_iter().filter_map(|(flag, path)| Some([flag.into(), path?.into()]));
        Ok(flags.map(OsString::from).chain(files.flatten()).collect())
    }

    async fn start_detached(self, home: &Home) -> anyhow::Result<()> {
        let log_path = home.0.join("rota.log");
        let log = File::options().create(true).append(true).open(&log_path)?;
        let log_start = log.metadata()?.len() as usize;
        let mut command = own_program(home);
        command.arg("up").args(self.manager_arguments(home)?).args(self.node.to_arguments());
        command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        // SAFETY: `setsid` is one system call.
        let mut supervisor =
            unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) }.spawn()?;

        let (name, began) = (self.node.name.unwrap_or_else(machine::host_name), Instant::now());
        while !is_ready(home, &name).await {
            // Another command may have started the cluster at the same moment.
            let has_failed =
                supervisor.try_wait()?.is_some() && Lock::holder(&supervisor_lock(home)).is_none();
            if has_failed || began.elapsed() > START_TIME {
                let log = fs::read(&log_path)?;
                bail!(
                    "the cluster did not start:\n{}",
                    String::from_utf8_lossy(log.get(log_start..).unwrap_or(&log))
                );
            }
            sleep(POLL_PERIOD).await;
        }
        Ok(())
    }
}

/// For this home's own manager, and with no patience.
fn own_client(home: &Home) -> Client {
    let mut client = Client::at(Endpoint::Local(home.socket()));
    client.set_patience(Duration::ZERO);
    client
}

async fn is_ready(home: &Home, name: &str) -> bool {
    let nodes = own_client(home).nodes().await.unwrap_or_default();
    nodes.iter().any(|node| {
        node.name == name && (node.reason.is_none() || node.state == NodeState::Draining)
    })
}

fn own_program(home: &Home) -> Command {
    // By its path, so that a restart after an upgrade runs the new binary.
    static PATH: std::sync::LazyLock<PathBuf> = std::sync::LazyLock::new(|| {
        std::env::current_exe().unwrap_or_else(|_| "/proc/self/exe".into())
    });
    let mut command = Command::new(&*PATH);
    command.env("ROTA_HOME", &home.0).env_remove("ROTA_JOIN");
    command
}

fn spawn(home: &Home, arguments: &[OsString]) -> std::io::Result<Child> {
    let mut command = own_program(home);
    command.args(arguments).process_group(0).kill_on_drop(true);
    // SAFETY: `prctl` is one system call.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) }.spawn()
}

/// Returns when the daemon stops on purpose.
async fn keep_running(
    home: &Home,
    arguments: &[OsString],
    child: &mut Child,
) -> anyhow::Result<()> {
    let mut back_off = Duration::ZERO;
    loop {
        let began = Instant::now();
        let status = child.wait().await?;
        if status.success() {
            return Ok(());
        }
        tracing::warn!("the {} ended ({status}), and is restarted", arguments[0].display());
        back_off = if began.elapsed() > LONGEST_BACK_OFF { Duration::ZERO } else { back_off };
        back_off = (2 * back_off).clamp(Duration::from_millis(10), LONGEST_BACK_OFF);
        sleep(back_off).await;
        *child = spawn(home, arguments)?;
    }
}

/// Starts the local cluster, if this home has no manager and belongs to no other cluster.
pub(crate) async fn client_or_start() -> anyhow::Result<Client> {
    let home = Home::from_env()?;
    let endpoint = home.endpoint()?;
    let is_own = matches!(&endpoint, Endpoint::Local(socket) if *socket == home.socket());
    if !is_own || super::etcd_mark(&home).exists() {
        return Ok(Client::at(endpoint));
    }
    if super::membership_path(&home).exists() && !super::store_path(&home).exists() {
        bail!(
            "this home's agent belongs to a cluster elsewhere; use `rota login TICKET`, with a ticket from `rota invite --user NAME`"
        );
    }
    let mut client = Client::at(endpoint);
    // A socket with nobody behind it may be a manager's that is about to be started again by hand.
    client.set_patience(LONGEST_BACK_OFF);
    let answer = client.call(GetStatus {}).await;
    let is_starting = || Lock::holder(&supervisor_lock(&home)).is_some();
    if answer.is_err_and(|failure| failure.code == Code::Unreachable) {
        if !is_starting() {
            output::note(
                "starting a cluster on this machine; it stops after ten idle minutes, or with `rota down`",
            );
        }
        home.create("")?;
        let manager =
            ManagerOptions { idle_exit: Some(Span::secs(600)), ..ManagerOptions::default() };
        let up = Up { manager, ..Up::default() };
        up.manager.config_file(&home)?.as_deref().map(crate::admin::read_config).transpose()?;
        let began = Instant::now();
        while is_starting()
            && own_client(&home).call(GetStatus {}).await.is_err()
            && began.elapsed() < START_TIME
        {
            sleep(10 * POLL_PERIOD).await;
        }
        if !is_starting() {
            up.start_detached(&home).await?;
        }
    }
    client.set_patience(rota_client::DEFAULT_PATIENCE);
    Ok(client)
}
