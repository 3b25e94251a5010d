//! The agent: keeps one connection to the manager, and relays between it and the keeper.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use rota_model::node::NodeSpec;
use rota_model::{JobId, Name, ProcessId};
use rota_protocol::agent::{
    Exit, FromAgent, Launch, Order, Report, Runs, ScriptResult, Settings, ToAgent,
};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use rota_protocol::{Code, Document, Failure, Login, Reader, Wire};
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior};
use uuid::Uuid;

use crate::allocation_sockets::AllocationSockets;
use crate::equipment::Equipment;
use crate::gauge::Gauge;
use crate::keeper_link::{self, FromKeeper, Greeting, KeeperLink, MEASURE_OFFER, ToKeeper};
use crate::logs::Logs;
use crate::mpi::Worlds;
use crate::node_scripts::{Health, NodeScripts, Passage, PrologEpilog};
use crate::outbox::Outbox;
use crate::queries::Answerer;
use crate::snapshots::{Folders, Snapshots};
use crate::stay::{Due, Stay, Terms, clear_keeper};
use crate::tunnels::Tunnels;

/// The heartbeat until a manager has given one, and the shortest that is taken from it.
const FIRST_HEARTBEAT: Duration = Duration::from_secs(3);
const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(10);
/// Heartbeats without an echo before the agent dials again.
const SILENT_BEATS: u32 = 3;

/// The pause before dialling again grows from the first to the longest, or to a heartbeat if that
/// is shorter.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_GROWTH: f32 = 1.5;

/// A manager gets a quarter of the time that the agent has been away to answer, within these bounds.
const AWAY_PER_PATIENCE: u32 = 4;
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const MOST_PATIENCE: Duration = Duration::from_secs(3);

/// Old files are looked for this often, or after this many heartbeats if that is sooner.
const EXPIRY_PERIOD: Duration = Duration::from_secs(60);
const EXPIRY_BEATS: u32 = 20;
const BYTES_PER_MIB: u64 = 1 << 20;

/// What an agent is started with.
pub struct Options {
    /// The agent's own state, and its tasks' output. The caller holds its lock.
    pub folder: PathBuf,
    pub manager: Endpoint,
    pub spec: NodeSpec,
    pub equipment: Equipment,
    /// The delegated cgroup below which a new keeper is to run tasks.
    pub cgroup: Option<PathBuf>,
    pub runs: Runs,
    pub scripts: NodeScripts,
    /// Set if the node is transient.
    pub terms: Option<Terms>,
    /// Is given the login whenever it gains the addresses of more managers.
    pub remember: Box<dyn Fn(&Login)>,
    /// Is called once, when a manager has first taken the node.
    pub on_join: Option<Box<dyn FnOnce()>>,
}

/// Returns once a transient node has left. It fails if the manager turns the node away, or the folder
/// cannot be used.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let Options { scripts, folder, spec, equipment, terms, .. } = &options;
    let id = own_id(folder)?;
    let socket = AllocationSockets::name(id);
    let sockets = AllocationSockets::listen(&socket, spec.name.clone(), options.manager.clone())
        .inspect_err(|error| tracing::warn!(%error, "tasks get no socket, so they cannot use MPI"));
    let mut agent = Agent {
        stay: terms.map(|terms| Stay::new(spec.name.clone(), terms)).transpose()?,
        health: Health::start(scripts, &spec.name).await,
        prolog_epilog: PrologEpilog::new(scripts, folder, &spec.name, &equipment.gpus.ids())
            .context("cannot read which epilogs are owed")?,
        sockets: sockets.ok(),
        worlds: Worlds::new(spec.name.clone(), socket),
        id,
        gauge: Gauge::new(options.equipment.gpus.clone()),
        offers: BTreeMap::new(),
        options,
        settings: Settings { heartbeat: FIRST_HEARTBEAT, ..Settings::default() },
        jobs: HashMap::new(),
        next_expiry: Instant::now(),
        dialling_since: None,
    };
    let ended = stay_joined(&mut agent).await;
    let Some(stay) = &agent.stay else { return ended };
    // No later agent will come for what the keeper holds.
    let folder = &agent.options.folder;
    if !agent.jobs.is_empty() {
        clear_keeper(folder, &agent.greeting(), agent.settings.kill_grace).await?;
    }
    keeper_link::wait_until_gone(folder).await;
    match (ended, stay.reason()) {
        (Err(error), None) => return Err(error),
        (_, reason) => {
            tracing::info!("the node has left: {}", reason.unwrap_or("it was given back"))
        }
    }
    Ok(())
}

/// Connects again and again.
async fn stay_joined(agent: &mut Agent) -> anyhow::Result<()> {
    let mut pauses = redial_pauses(FIRST_HEARTBEAT);
    let mut last_complaint = String::new();
    loop {
        let error = match agent.serve().await {
            Ok(Parting::Left) => return Ok(()),
            Ok(Parting::KeeperIsOutdated) => {
                tracing::info!(
                    "the keeper is of another release and holds nothing, so it is replaced"
                );
                keeper_link::wait_until_gone(&agent.options.folder).await;
                continue;
            }
            Err(error) => error,
        };
        let code = error.downcast_ref::<Failure>().map(|failure| failure.code);
        if code.is_some_and(|code| !matches!(code, Code::Unreachable | Code::Unavailable)) {
            return Err(error);
        }
        let complaint = format!("{error:#}");
        if complaint != last_complaint {
            tracing::warn!("{complaint}; trying again");
            last_complaint = complaint;
        }
        if agent.dialling_since.is_none() {
            agent.dialling_since = Some(Instant::now());
            pauses = redial_pauses(agent.settings.heartbeat);
        }
        if agent.wait_alone(pauses.next().expect("the pauses never run out")).await == Due::GiveUp {
            return Err(error.context("the node gives up on its manager"));
        }
    }
}

/// Every agent loses a manager at the same moment. The jitter spreads their return.
pub fn redial_pauses(heartbeat: Duration) -> ExponentialBackoff {
    let longest = heartbeat.clamp(SHORTEST_HEARTBEAT, LONGEST_PAUSE);
    ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_factor(PAUSE_GROWTH)
        // Jitter makes a pause up to twice as long.
        .with_max_delay(longest / 2)
        .with_jitter()
        .without_max_times()
        .build()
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

/// What the agent keeps from one connection to the next.
struct Agent {
    options: Options,
    id: Uuid,
    settings: Settings,
    stay: Option<Stay>,
    health: Health,
    sockets: Option<AllocationSockets>,
    worlds: Worlds,
    prolog_epilog: Option<PrologEpilog>,
    /// The job of each process that the keeper holds. Their output does not expire.
    jobs: HashMap<ProcessId, JobId>,
    gauge: Gauge,
    /// The labels by which the present keeper has said what it can do.
    offers: BTreeMap<Name, Name>,
    next_expiry: Instant,
    /// When it lost its last connection. `None` while it has one, and before its first try.
    dialling_since: Option<Instant>,
}

/// Why a connection has been ended on purpose.
enum Parting {
    KeeperIsOutdated,
    Left,
}

/// What lasts for one connection to the manager and the keeper.
struct Connection {
    manager: Outbox<FromAgent>,
    keeper: Outbox<ToKeeper>,
    is_keeper_outdated: bool,
    snapshots: Snapshots,
    answerer: Answerer,
    beats: Interval,
    /// Heartbeats since the manager last said anything.
    silent_beats: u32,
}

impl Connection {
    /// Gives a launch to the keeper, as soon as any snapshot that it runs in is here.
    fn launch(&mut self, launch: Launch) {
        match launch.snapshot.filter(|_| launch.command.is_some()) {
            Some(snapshot) => self.snapshots.prepare(launch, snapshot),
            None => self.keeper.send(ToKeeper::Order(Order::Launch(Document::new(&launch)))),
        }
    }
}

impl Agent {
    /// Runs one connection to its end.
    async fn serve(&mut self) -> anyhow::Result<Parting> {
        // First, so that what a dead keeper left behind is killed even while the manager is away.
        let link = keeper_link::connect(&self.options.folder, self.options.cgroup.as_deref())
            .await
            .context("no keeper")?;
        let KeeperLink { wire: mut keeper, is_outdated } = link;
        let mut manager = self.join(&mut keeper).await?;

        let (to_manager, mut for_manager) = mpsc::unbounded_channel();
        let (to_keeper, mut for_keeper) = mpsc::unbounded_channel();
        let to_manager = Outbox::new(to_manager);
        let to_keeper = Outbox::new(to_keeper);
        let connection = Connection {
            snapshots: Snapshots::new(self.folders(), to_manager.clone()),
            answerer: Answerer {
                logs: self.logs(),
                address: self.options.spec.address,
                tunnels: Tunnels::default(),
                gauge: self.offers.contains_key(MEASURE_OFFER).then(|| self.gauge.clone()),
                keeper: to_keeper.clone(),
                manager: to_manager.clone(),
            },
            manager: to_manager,
            keeper: to_keeper,
            is_keeper_outdated: is_outdated,
            beats: self.beats(),
            silent_beats: 0,
        };
        tokio::select! {
            biased;
            ended = self.relay(connection, &mut manager.reader, &mut keeper.reader) => ended,
            sent = manager.writer.drain(&mut for_manager) => Err(anyhow!("lost the manager: {sent:?}")),
            sent = keeper.writer.drain(&mut for_keeper) => Err(anyhow!("lost the keeper: {sent:?}")),
        }
    }

    /// The keeper learns the manager's epoch before it says what it holds.
    async fn join(&mut self, keeper: &mut Wire) -> anyhow::Result<Wire> {
        let purpose = Purpose::Agent { node: self.options.spec.name.clone() };
        let patience = self.patience();
        let (mut manager, _) = self.options.manager.connect(purpose, patience).await?;
        let first = tokio::time::timeout(patience, manager.reader.receive()).await??;
        let settings: Settings = match first {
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
        let mut answer = keeper.reader.receive().await.context("lost the keeper")?;
        self.offers.clear();
        if let FromKeeper::Offers(offers) = answer {
            self.offers = offers;
            answer = keeper.reader.receive().await.context("lost the keeper")?;
        }
        let FromKeeper::Holding(keeper_id, held) = answer else {
            bail!("the manager's epoch is older than one that this node has served");
        };
        let mut held = held.read()?;
        if let Some(prolog_epilog) = &mut self.prolog_epilog {
            prolog_epilog.rejoin(&mut held);
        }
        let stay = self.stay.as_mut().filter(|_| self.settings.hears_leaving);
        let stay = stay.map(|stay| stay.report(self.settings.kill_grace, &mut held));
        let health = self.health.latest();
        self.worlds.match_keeper(&held, self.settings.cluster);
        self.jobs = held.iter().map(|held| (held.tag.process, held.tag.job)).collect();
        self.gauge.retain(|process| self.jobs.contains_key(&process));
        for held in &held {
            self.gauge.watch(&held.tag);
        }

        let Options { spec, runs, .. } = &self.options;
        let mut labels = spec.labels.clone();
        labels.extend(self.offers.clone());
        let report = Report {
            spec: NodeSpec { labels, ..spec.clone() },
            runs: *runs,
            agent: self.id,
            keeper: keeper_id,
            health,
            held,
            stay,
            version: Some(env!("CARGO_PKG_VERSION").into()),
        };
        manager.writer.send(&FromAgent::Report(Document::new(&report))).await?;
        tracing::info!(node = %spec.name, resources = %spec.resources, "connected to the manager");
        Ok(manager)
    }

    /// How long a manager may take to answer. That is short at first, to find a new leader soon. It
    /// grows, so that a manager with a long queue does not spend its time on agents that have hung up.
    fn patience(&self) -> Duration {
        let away = self.dialling_since.map_or(Duration::ZERO, |since| since.elapsed());
        (away / AWAY_PER_PATIENCE).clamp(LEAST_PATIENCE, MOST_PATIENCE).max(self.settings.heartbeat)
    }

    async fn relay(
        &mut self,
        mut connection: Connection,
        manager: &mut Reader,
        keeper: &mut Reader,
    ) -> anyhow::Result<Parting> {
        if let Some(stay) = &mut self.stay {
            stay.hand_over_held(&connection.answerer.logs, &connection.manager);
        }
        self.go_on_leaving(&mut connection);
        loop {
            self.release_passages(&mut connection);
            tokio::select! {
                result = self.health.news() => self.report_script(&result, &connection),
                Some(result) = async { Some(self.prolog_epilog.as_mut()?.next_result().await) } => {
                    if result.failure.is_some() {
                        self.report_script(&result, &connection);
                    }
                }
                Some(due) = async { Some(self.stay.as_mut()?.next().await) } => {
                    if due == Due::GiveUp || !self.settings.hears_leaving {
                        return Ok(Parting::Left);
                    }
                    self.go_on_leaving(&mut connection);
                }
                message = manager.receive() => match message.context("lost the manager")? {
                    ToAgent::Left => return Ok(Parting::Left),
                    message => self.hear_manager(message, &mut connection)?,
                },
                message = keeper.receive() => {
                    self.hear_keeper(message.context("lost the keeper")?, &connection);
                }
                launch = connection.snapshots.next_ready() => {
                    connection.keeper.send(ToKeeper::Order(Order::Launch(Document::new(&launch))));
                }
                _ = connection.beats.tick() => {
                    if connection.is_keeper_outdated && self.jobs.is_empty() {
                        return Ok(Parting::KeeperIsOutdated);
                    }
                    connection.silent_beats += 1;
                    ensure!(connection.silent_beats <= SILENT_BEATS, "the manager is silent");
                    connection.manager.send(FromAgent::Beat);
                    self.expire_files();
                    connection.answerer.tunnels.close_idle();
                    if let Some(gauge) = &connection.answerer.gauge {
                        gauge.sample(&connection.keeper);
                    }
                }
            }
        }
    }

    /// Tells the manager and the tasks how far leaving has come, if it has begun.
    fn go_on_leaving(&mut self, connection: &mut Connection) {
        let Some(stay) = &self.stay else { return };
        if let Some(reason) = stay.reason().filter(|_| self.settings.hears_leaving) {
            connection.manager.send(FromAgent::Leaving(reason.to_owned()));
        }
        if let Some(cause) = stay.stop_cause() {
            for process in self.jobs.keys().copied().collect::<Vec<_>>() {
                self.pass_on(Order::Stop(process, cause), connection);
            }
        }
    }

    /// Pauses between two tries to connect. A transient node goes on leaving meanwhile.
    async fn wait_alone(&mut self, pause: Duration) -> Due {
        let greeting = self.greeting();
        match &mut self.stay {
            Some(stay) => stay.wait_alone(pause, &self.options.folder, &greeting).await,
            None => {
                tokio::time::sleep(pause).await;
                Due::NextStep
            }
        }
    }

    fn report_exit(&self, process: ProcessId, exit: Document<Exit>, connection: &Connection) {
        match self.stay.as_ref().filter(|_| self.settings.hears_leaving) {
            Some(stay) => {
                stay.hand_over(process, &exit, &connection.answerer.logs, &connection.manager)
            }
            None => connection.manager.send(FromAgent::Exited(process, exit)),
        }
    }

    fn hear_manager(
        &mut self,
        message: ToAgent,
        connection: &mut Connection,
    ) -> Result<(), Failure> {
        connection.silent_beats = 0;
        match message {
            ToAgent::Refused(failure) => return Err(failure),
            ToAgent::Beat | ToAgent::Left => {}
            ToAgent::Order(order) => self.pass_on(order, connection),
            ToAgent::Chunk(chunk) => connection.snapshots.receive(chunk),
            ToAgent::Query(id, query) => {
                tokio::spawn(connection.answerer.clone().answer(id, query));
            }
            ToAgent::Settings(settings) => {
                let old_heartbeat = self.settings.heartbeat;
                self.adopt(settings.read()?);
                if self.settings.heartbeat != old_heartbeat {
                    connection.beats = self.beats();
                }
                self.next_expiry = Instant::now();
                connection.keeper.send(ToKeeper::Update(self.greeting()));
            }
        }
        // Anything but a refusal shows that the manager has taken the node's report.
        self.dialling_since = None;
        if let Some(stay) = &mut self.stay {
            stay.set_alone(false);
        }
        if let Some(on_join) = self.options.on_join.take() {
            on_join();
        }
        Ok(())
    }

    /// Gives an order to the keeper, unless it is a launch that must wait for its prolog or snapshot.
    fn pass_on(&mut self, order: Order, connection: &mut Connection) {
        match &order {
            Order::Launch(document) => {
                let mut launch: Launch = match document.read() {
                    Ok(launch) => launch,
                    Err(failure) => return tracing::error!(%failure, "cannot read a launch"),
                };
                if let Some(stay) = &mut self.stay {
                    if let Some(exit) = stay.refusal() {
                        return connection
                            .manager
                            .send(FromAgent::Exited(launch.tag.process, exit));
                    }
                    stay.note_launch(&launch.tag);
                }
                self.jobs.insert(launch.tag.process, launch.tag.job);
                self.gauge.watch(&launch.tag);
                self.worlds.enter(&mut launch, self.settings.cluster);
                if let Some(prolog_epilog) = &mut self.prolog_epilog {
                    return prolog_epilog.launch(launch);
                }
                if launch.snapshot.is_some() || launch.tag.mpi.is_some() {
                    return connection.launch(launch);
                }
            }
            Order::Stop(process, cause) => {
                if let Some(prolog_epilog) = &mut self.prolog_epilog {
                    prolog_epilog.stop(*process, *cause);
                }
                if let Some(launch) = connection.snapshots.withdraw(*process) {
                    connection.keeper.send(ToKeeper::Order(Order::Launch(Document::new(&launch))));
                }
            }
            Order::Forget(processes) => {
                for process in processes {
                    self.jobs.remove(process);
                    self.worlds.leave(*process);
                    self.gauge.forget(*process);
                }
                if let Some(stay) = &mut self.stay {
                    stay.forget(processes);
                }
            }
            Order::Retime(document) => {
                if let Ok(retime) = document.read() {
                    connection.snapshots.retime(&retime);
                }
            }
            Order::Signal(..) | Order::Input(_) => {}
        }
        connection.keeper.send(ToKeeper::Order(order));
    }

    fn hear_keeper(&mut self, message: FromKeeper, connection: &Connection) {
        match message {
            FromKeeper::Exited(process, exit) => {
                let exit = self.gauge.complete(process, exit);
                match &mut self.prolog_epilog {
                    Some(prolog_epilog) => prolog_epilog.exited(process, exit),
                    None => self.report_exit(process, exit, connection),
                }
            }
            FromKeeper::Measured(measurement) => {
                self.gauge.receive(measurement.read().unwrap_or_default());
            }
            FromKeeper::Waiting(process, wait) => {
                if let Some((job, wait)) = self.jobs.get(&process).zip(wait.as_ref()) {
                    tracing::warn!(%job, "a task has not started: it is waiting {wait}");
                }
                if self.settings.hears_waits {
                    connection.manager.send(FromAgent::Waiting(process, wait));
                }
            }
            // These answer a greeting, and only `join` greets.
            FromKeeper::Offers(_) | FromKeeper::Holding(..) | FromKeeper::Fenced => {}
        }
    }

    /// Sends on the launches and exits that no longer wait for a prolog or an epilog.
    fn release_passages(&mut self, connection: &mut Connection) {
        let Some(prolog_epilog) = &mut self.prolog_epilog else { return };
        for passage in prolog_epilog.take_passages() {
            match passage {
                Passage::Launch(launch) => connection.launch(*launch),
                Passage::Exit(process, exit) => self.report_exit(process, exit, connection),
            }
        }
    }

    fn report_script(&self, result: &ScriptResult, connection: &Connection) {
        if let Some(failure) = &result.failure {
            tracing::warn!(script = ?result.script, "it failed: {failure:?}");
        }
        if self.settings.hears_scripts {
            connection.manager.send(FromAgent::Script(Document::new(result)));
        }
    }

    /// Takes a manager's settings, and remembers the other managers that they name.
    fn adopt(&mut self, settings: Settings) {
        if let Endpoint::Remote(login) = &mut self.options.manager {
            let known = &mut login.ticket.addresses;
            let unknown = settings.managers.iter().filter(|address| !known.contains(address));
            let unknown: Vec<_> = unknown.cloned().collect();
            if !unknown.is_empty() {
                known.extend(unknown);
                (self.options.remember)(login);
                if let Some(sockets) = &self.sockets {
                    sockets.lead_to(Endpoint::Remote(login.clone()));
                }
            }
        }
        self.settings = settings;
    }

    fn greeting(&self) -> Document<Greeting> {
        Document::new(&Greeting {
            settings: self.settings.clone(),
            node: self.options.spec.name.clone(),
            gpu_ids: self.options.equipment.gpus.ids(),
            allow_root: self.options.runs != Runs::NotRoot,
            hears_waits: true,
            socket: (self.sockets.is_some() && self.settings.serves_tasks)
                .then(|| AllocationSockets::name(self.id)),
            hears_offers: true,
            equipment: self.options.equipment.clone(),
            is_transient: self.stay.is_some(),
        })
    }

    fn beats(&self) -> Interval {
        let mut beats = tokio::time::interval(self.settings.heartbeat.max(SHORTEST_HEARTBEAT));
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        beats
    }

    fn logs(&self) -> Logs {
        Logs::new(&self.options.folder, self.settings.cluster)
    }

    fn folders(&self) -> Folders {
        Folders::new(&self.options.folder, self.id, self.settings.cluster)
    }

    /// Removes old output and old snapshots, in the background, if that is due.
    fn expire_files(&mut self) {
        if Instant::now() < self.next_expiry {
            return;
        }
        let Settings { heartbeat, keep_logs_mib, keep_logs_for, .. } = self.settings;
        self.next_expiry = Instant::now() + EXPIRY_PERIOD.min(EXPIRY_BEATS * heartbeat);
        let active: HashSet<_> = self.jobs.values().copied().collect();
        let logs = self.logs();
        let folders = self.folders();
        tokio::task::spawn_blocking(move || {
            logs.expire(keep_logs_mib.saturating_mul(BYTES_PER_MIB), keep_logs_for, &active);
            folders.expire(keep_logs_for, &active);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agents_dial_again_at_different_times_and_within_a_heartbeat() {
        let heartbeat = Duration::from_millis(200);
        let pauses = || redial_pauses(heartbeat).take(50).collect::<Vec<_>>();
        let first = pauses();
        assert_ne!(first, pauses());
        assert!(first[0] <= 2 * FIRST_PAUSE && first[49] >= heartbeat / 2);
        assert!(first.iter().all(|&pause| pause <= heartbeat));
    }
}
