//! The agent: keeps one connection to the manager, and relays between it and the keeper.

use std::collections::{HashMap, HashSet};
use std::fs;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use rota_model::node::NodeSpec;
use rota_model::{JobId, ProcessId};
use rota_protocol::agent::{FromAgent, Order, Report, Runs, Settings, ToAgent};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use rota_protocol::{Code, Document, Failure, Login, Wire};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};
use uuid::Uuid;

use crate::keeper_link::{self, FromKeeper, Greeting, ToKeeper};
use crate::logs::Logs;
use crate::queries::Answerer;
use crate::snapshots::{Folders, Snapshots};
use crate::tunnels::Tunnels;

/// Heartbeats without an echo before the agent dials again.
const SILENT_BEATS: u32 = 3;
const EXPIRY_PERIOD: Duration = Duration::from_secs(60);

pub struct Options {
    /// The agent's own state, and its tasks' output. The caller holds its lock.
    pub folder: PathBuf,
    pub manager: Endpoint,
    pub spec: NodeSpec,
    pub gpu_ids: Vec<String>,
    pub runs: Runs,
    /// Is given the login whenever it gains the addresses of more managers.
    pub remember: Box<dyn Fn(&Login)>,
}

/// Returns only if the manager turns the node away, or the folder cannot be used.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let folder = &options.folder;

    let mut agent = Agent {
        id: own_id(folder)?,
        options,
        settings: Settings { heartbeat: Duration::from_secs(3), ..Settings::default() },
        jobs: HashMap::new(),
        next_expiry: Instant::now(),
        dialling_since: None,
    };
    let (mut pause, mut last_complaint) = (Duration::ZERO, String::new());
    loop {
        let began = Instant::now();
        let Err(error) = agent.serve().await;
        let code = error.downcast_ref::<Failure>().map(|failure| failure.code);
        if code.is_some_and(|code| !matches!(code, Code::Unreachable | Code::Unavailable)) {
            return Err(error);
        }
        let complaint = format!("{error:#}");
        if std::mem::replace(&mut last_complaint, complaint) != last_complaint {
            tracing::warn!("{last_complaint}; trying again");
        }
        let longest = agent.settings.heartbeat.min(Duration::from_secs(1));
        pause = if began.elapsed() > longest { Duration::ZERO } else { pause };
        pause = (pause * 3 / 2 + Duration::from_millis(5)).min(longest);
        tokio::time::sleep(pause).await;
    }
}

fn own_id(folder: &Path) -> anyhow::Result<Uuid> {
    let path = folder.join("agent.id");
    if let Some(id) = fs::read_to_string(&path).ok().and_then(|text| text.parse().ok()) {
        return Ok(id);
    }
    let id = Uuid::new_v4();
    fs::write(&path, id.to_string()).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(id)
}

struct Agent {
    options: Options,
    id: Uuid,
    settings: Settings,
    /// The job of each process that the keeper holds. Their output does not expire.
    jobs: HashMap<ProcessId, JobId>,
    next_expiry: Instant,
    dialling_since: Option<Instant>,
}

impl Agent {
    /// Runs one connection to its end.
    async fn serve(&mut self) -> anyhow::Result<std::convert::Infallible> {
        // First, so that what a dead keeper left behind is killed even while the manager is away.
        let mut keeper = keeper_link::connect(&self.options.folder).await.context("no keeper")?;
        let mut manager = self.join(&mut keeper).await?;
        let (to_manager, mut manager_outbox) = mpsc::unbounded_channel();
        let (to_keeper, mut keeper_outbox) = mpsc::unbounded_channel();
        let mut snapshots = Snapshots::new(self.folders(), to_manager.clone());
        let (address, tunnels) = (self.options.spec.address, Tunnels::default());
        let answerer = Answerer {
            logs: self.logs(),
            address,
            tunnels,
            keeper: to_keeper.clone(),
            manager: to_manager.clone(),
        };
        let relay = async {
            let (mut beats, mut silent) = (self.beats(), 0);
            loop {
                tokio::select! {
                    message = manager.reader.receive() => {
                        silent = 0;
                        let heartbeat = self.settings.heartbeat;
                        self.obey(message.context("lost the manager")?, &answerer, &mut snapshots)?;
                        if heartbeat != self.settings.heartbeat {
                            beats = self.beats();
                        }
                    }
                    message = keeper.reader.receive() => {
                        if let FromKeeper::Exited(process, exit) = message.context("lost the keeper")? {
                            _ = to_manager.send(FromAgent::Exited(process, exit));
                        }
                    }
                    launch = snapshots.next_ready() => {
                        _ = to_keeper.send(ToKeeper::Order(Order::Launch(Document::new(&launch))));
                    }
                    _ = beats.tick() => {
                        silent += 1;
                        anyhow::ensure!(silent <= SILENT_BEATS, "the manager is silent");
                        _ = to_manager.send(FromAgent::Beat);
                        self.expire_files();
                        answerer.tunnels.close_idle().await;
                    }
                }
            }
        };
        tokio::select! {
            biased;
            ended = relay => ended,
            sent = manager.writer.drain(&mut manager_outbox) => Err(anyhow!("lost the manager: {sent:?}")),
            sent = keeper.writer.drain(&mut keeper_outbox) => Err(anyhow!("lost the keeper: {sent:?}")),
        }
    }

    fn beats(&self) -> tokio::time::Interval {
        let mut beats =
            tokio::time::interval(self.settings.heartbeat.max(Duration::from_millis(10)));
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        beats
    }

    /// Short at first, to find a new leader soon. It grows, so that a manager with a long queue
    /// does not spend its time on agents that have hung up.
    fn patience(&mut self) -> Duration {
        let away = self.dialling_since.get_or_insert_with(Instant::now).elapsed();
        (away / 4)
            .clamp(Duration::from_secs(1), Duration::from_secs(3))
            .max(self.settings.heartbeat)
    }

    /// The keeper learns the manager's epoch before it says what it holds.
    async fn join(&mut self, keeper: &mut Wire) -> anyhow::Result<Wire> {
        let purpose = Purpose::Agent { node: self.options.spec.name.clone() };
        let patience = self.patience();
        let (mut manager, _) = self.options.manager.connect(purpose, patience).await?;
        let settings: Settings =
            match tokio::time::timeout(patience, manager.reader.receive()).await?? {
                ToAgent::Settings(settings) => settings.read()?,
                ToAgent::Refused(failure) => return Err(failure.into()),
                other => bail!("the manager began with {other:?}"),
            };
        let is_older =
            settings.cluster == self.settings.cluster && settings.epoch < self.settings.epoch;
        if is_older && !settings.managers.is_empty() {
            bail!("that manager has been deposed; if etcd was restored, restart this agent");
        }
        self.adopt(settings);
        keeper.writer.send(&ToKeeper::Greet(self.greeting())).await?;
        let (keeper, held) = match keeper.reader.receive().await.context("lost the keeper")? {
            FromKeeper::Holding(keeper, held) => (keeper, held.read()?),
            _ => bail!("the manager's epoch is older than one that this node has served"),
        };
        self.jobs = held.iter().map(|held| (held.tag.process, held.tag.job)).collect();
        let Options { spec, runs, .. } = &self.options;
        let report = Report { spec: spec.clone(), runs: *runs, agent: self.id, keeper, held };
        manager.writer.send(&FromAgent::Report(Document::new(&report))).await?;
        tracing::info!(node = %spec.name, resources = %spec.resources, "connected to the manager");
        self.dialling_since = None;
        Ok(manager)
    }

    fn adopt(&mut self, settings: Settings) {
        if let Endpoint::Remote(login) = &mut self.options.manager {
            let known = &mut login.ticket.addresses;
            let new: Vec<_> =
                settings.managers.iter().filter(|it| !known.contains(it)).cloned().collect();
            if !new.is_empty() {
                known.extend(new);
                (self.options.remember)(login);
            }
        }
        self.settings = settings;
    }

    fn greeting(&self) -> Document<Greeting> {
        Document::new(&Greeting {
            settings: self.settings.clone(),
            node: self.options.spec.name.clone(),
            gpu_ids: self.options.gpu_ids.clone(),
            allow_root: self.options.runs != Runs::NotRoot,
        })
    }

    fn obey(
        &mut self,
        message: ToAgent,
        answerer: &Answerer,
        snapshots: &mut Snapshots,
    ) -> Result<(), Failure> {
        let keeper = &answerer.keeper;
        match message {
            ToAgent::Chunk(chunk) => snapshots.receive(chunk),
            ToAgent::Beat => {}
            ToAgent::Refused(failure) => return Err(failure),
            ToAgent::Settings(settings) => {
                self.adopt(settings.read()?);
                self.next_expiry = Instant::now();
                _ = keeper.send(ToKeeper::Update(self.greeting()));
            }
            ToAgent::Order(order) => {
                match &order {
                    Order::Launch(launch) => {
                        let Ok(launch) = launch.read() else { return Ok(()) };
                        self.jobs.insert(launch.tag.process, launch.tag.job);
                        if let Some(snapshot) = launch.snapshot.filter(|_| launch.command.is_some())
                        {
                            snapshots.prepare(launch, snapshot);
                            return Ok(());
                        }
                    }
                    Order::Stop(process, _) => {
                        let hollow = snapshots
                            .withdraw(*process)
                            .map(|it| Order::Launch(Document::new(&it)));
                        hollow.into_iter().for_each(|it| _ = keeper.send(ToKeeper::Order(it)));
                    }
                    Order::Forget(processes) => {
                        processes.iter().for_each(|it| _ = self.jobs.remove(it))
                    }
                    Order::Signal(..) | Order::Input(_) => {}
                }
                _ = keeper.send(ToKeeper::Order(order));
            }
            ToAgent::Query(id, query) => _ = tokio::spawn(answerer.clone().answer(id, query)),
        }
        Ok(())
    }

    fn logs(&self) -> Logs {
        Logs::new(&self.options.folder, self.settings.cluster)
    }

    fn folders(&self) -> Folders {
        Folders::new(&self.options.folder, self.id, self.settings.cluster)
    }

    fn expire_files(&mut self) {
        if Instant::now() < self.next_expiry {
            return;
        }
        self.next_expiry = Instant::now() + EXPIRY_PERIOD.min(20 * self.settings.heartbeat);
        let (logs, active): (_, HashSet<_>) = (self.logs(), self.jobs.values().copied().collect());
        let Settings { keep_logs_mib, keep_logs_for, .. } = self.settings;
        let keep_bytes = keep_logs_mib.saturating_mul(1 << 20);
        let folders = self.folders();
        tokio::task::spawn_blocking(move || {
            logs.expire(keep_bytes, keep_logs_for, &active);
            folders.expire(keep_logs_for, &active);
        });
    }
}
