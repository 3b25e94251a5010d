//! `rota up`: a manager and an agent, each restarted when it dies.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use nix::sys::signal::Signal;
use rota_agent::lock::Lock;
use rota_agent::{inheritance, machine};
use rota_client::Client;
use rota_client::home::Home;
use rota_model::Name;
use rota_model::view::NodeState;
use rota_protocol::calls::GetStatus;
use rota_protocol::endpoint::Endpoint;
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::agent_folder::AgentFolder;
use super::agent_settings::AgentSettings;
use super::logging::start_logging;
use super::options::{ManagerOptions, NodeOptions};
use super::{files, listeners, seat};
use crate::output;

const FIRST_RESTART_PAUSE: Duration = Duration::from_millis(10);
/// The pause doubles up to this. A daemon that lives for longer gets the first pause again.
pub(super) const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(2);
/// How long a cluster may take to start, which includes loading its store.
pub(super) const START_TIME: Duration = Duration::from_secs(120);
const POLL_PERIOD: Duration = Duration::from_millis(5);

// The arguments of `rota up`.
#[derive(clap::Args, Default)]
pub(crate) struct Up {
    /// Return once the manager and the agent are ready, and leave them running
    #[arg(short, long)]
    detach: bool,
    #[command(flatten)]
    pub(super) manager: ManagerOptions,
    #[command(flatten)]
    node: NodeOptions,
    /// Set when a command such as `rota run` starts the cluster. The daemons then shed that command's
    /// restrictions, which were not meant for them.
    #[arg(skip)]
    pub(super) is_automatic: bool,
}

impl Up {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let home = Home::from_env()?;
        // A fault in the file is reported here, and not in the log of a daemon.
        self.manager.read_config(&home)?;
        home.create("")?;
        seat::check_is_here(&home)?;
        seat::check_disk(&home)?;
        if files::is_supervised(&home) {
            let pid =
                output::in_brackets(files::supervisor_pid(&home).map(|pid| format!("pid {pid}")));
            bail!("the cluster is already up{pid}; run `rota down` first");
        }
        if self.detach { self.start_detached(&home).await } else { self.supervise(&home).await }
    }

    /// Returns when one of the daemons stops on purpose, or on a signal.
    async fn supervise(self, home: &Home) -> anyhow::Result<()> {
        start_logging();
        // Before the lock, which would look like a manager of whichever machine has the seat.
        seat::take(home)?;
        let _lock =
            Lock::take(&files::supervisor_lock(home))?.context("the cluster is already up")?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;

        // A manager that cannot start even once has said why, and would only say it again.
        let mut manager = Daemon::start(home, "manager", self.manager.to_arguments(home)?)?;
        while answering_manager(home).await != manager.process.id() {
            if manager.process.try_wait()?.is_some() {
                seat::release_unless_used(home);
                bail!("the manager could not start");
            }
            sleep(POLL_PERIOD).await;
        }
        let mut agent = Daemon::start(home, "agent", self.agent_arguments()?)?;

        let stopped = tokio::select! {
            stopped = manager.keep_running() => stopped,
            stopped = agent.keep_running() => stopped,
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        };
        // Killing a daemon is a safe way to stop it, and the keeper stays for as long as it has
        // tasks. A daemon that stopped on purpose is gone already, and so is its socket.
        _ = tokio::join!(manager.process.kill(), agent.process.kill());
        _ = fs::remove_file(home.socket());
        seat::release_unless_used(home);
        stopped
    }

    fn agent_arguments(&self) -> io::Result<Vec<OsString>> {
        let mut arguments = vec!["--allow-root".into()];
        arguments.extend(self.node.to_arguments()?);
        // A gang's members on other nodes reach this one where they reach its manager.
        if let Some(bound) = self.manager.listen
            && let Some(first) = listeners::addresses(&self.manager.advertise, bound).first()
            && let Ok(address) = first.parse::<SocketAddr>()
        {
            arguments.push(format!("--address={}", address.ip()).into());
        }
        Ok(arguments)
    }

    /// The name that the agent has taken, or will.
    fn node_name(&self, home: &Home) -> anyhow::Result<Name> {
        let kept =
            AgentFolder::find(home).map(|folder| AgentSettings::read(&folder)).transpose()?;
        let kept_name = kept.and_then(|settings| settings.name);
        Ok(self.node.name.clone().or(kept_name).unwrap_or_else(machine::host_name))
    }

    /// Runs `rota up` in a session of its own, and returns once its node takes work.
    pub(super) async fn start_detached(self, home: &Home) -> anyhow::Result<()> {
        let log = File::options().create(true).append(true).open(files::log(home))?;
        let old_log_bytes = log.metadata()?.len() as usize;
        let mut command = own_program(home);
        command.arg("up").args(self.manager.to_arguments(home)?).args(self.node.to_arguments()?);
        command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
        let is_automatic = self.is_automatic;
        let leave_starter = move || {
            nix::unistd::setsid()?;
            if is_automatic {
                inheritance::lift_restrictions();
            }
            inheritance::detach()
        };
        // SAFETY: that makes system calls, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(leave_starter) };
        let mut supervisor = command.spawn()?;

        let began = Instant::now();
        while !has_joined(home, &self.node_name(home)?).await {
            let has_exited = supervisor.try_wait()?.is_some();
            // Another command may have started the cluster at the same moment.
            let has_failed = has_exited && !files::is_supervised(home);
            if has_failed || began.elapsed() > START_TIME {
                let log = fs::read(files::log(home))?;
                let new_lines = String::from_utf8_lossy(log.get(old_log_bytes..).unwrap_or(&log));
                bail!("the cluster did not start:\n{new_lines}");
            }
            sleep(POLL_PERIOD).await;
        }
        Ok(())
    }
}

/// A child that is started again when it dies, and that dies with the supervisor.
struct Daemon<'a> {
    home: &'a Home,
    subcommand: &'static str,
    arguments: Vec<OsString>,
    process: Child,
}

impl<'a> Daemon<'a> {
    fn start(
        home: &'a Home,
        subcommand: &'static str,
        arguments: Vec<OsString>,
    ) -> io::Result<Self> {
        let process = spawn(home, subcommand, &arguments)?;
        Ok(Self { home, subcommand, arguments, process })
    }

    /// Returns when the daemon stops on purpose.
    async fn keep_running(&mut self) -> anyhow::Result<()> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(FIRST_RESTART_PAUSE)
            .with_max_delay(LONGEST_RESTART_PAUSE)
            .without_max_times();
        let mut pauses = backoff.build();
        loop {
            let began = Instant::now();
            let status = self.process.wait().await?;
            if status.success() {
                return Ok(());
            }
            tracing::warn!("the {} ended ({status}), and is restarted", self.subcommand);
            if began.elapsed() > LONGEST_RESTART_PAUSE {
                pauses = backoff.build();
            }
            sleep(pauses.next().unwrap_or(LONGEST_RESTART_PAUSE)).await;
            self.process = spawn(self.home, self.subcommand, &self.arguments)?;
        }
    }
}

fn spawn(home: &Home, subcommand: &str, arguments: &[OsString]) -> io::Result<Child> {
    let mut command = own_program(home);
    command.arg(subcommand).args(arguments).process_group(0).kill_on_drop(true);
    // SAFETY: `prctl` is one system call.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    command.spawn()
}

fn own_program(home: &Home) -> Command {
    // By its path, so that a restart after an upgrade runs the new binary.
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| std::env::current_exe().unwrap_or_else(|_| "/proc/self/exe".into()));
    let mut command = Command::new(&*PATH);
    command.env("ROTA_HOME", &home.0).env_remove("ROTA_JOIN");
    command
}

/// The pid of the manager that answers on this home's socket now.
pub(super) async fn answering_manager(home: &Home) -> Option<u32> {
    let status = impatient_client(home).call(GetStatus {}).await.ok()?;
    Some(status.manager.pid)
}

/// Whether the node takes work, or would if it were not drained.
async fn has_joined(home: &Home, name: &str) -> bool {
    let nodes = impatient_client(home).nodes().await.unwrap_or_default();
    let node = nodes.iter().find(|node| node.name == name);
    node.is_some_and(|node| node.reason.is_none() || node.state == NodeState::Draining)
}

/// A client of this home's own manager, which tries each call once.
fn impatient_client(home: &Home) -> Client {
    let mut client = Client::at(Endpoint::Local(home.socket()));
    client.set_patience(Duration::ZERO);
    client
}
