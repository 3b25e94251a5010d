//! All that the agent holds.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use rota_model::node::NodeSpec;
use rota_model::{JobId, Name, ProcessId};
use rota_protocol::agent::{FromAgent, Launch, Order, Runs, Settings};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::{Document, Login};
use tokio::time::{Instant, Interval, MissedTickBehavior};
use uuid::Uuid;

use crate::allocation_sockets::AllocationSockets;
use crate::equipment::Equipment;
use crate::gauge::Gauge;
use crate::keeper_link::{Greeting, ToKeeper};
use crate::logs::Logs;
use crate::mpi::Worlds;
use crate::node_scripts::{Health, NodeScripts, PrologEpilog};
use crate::outbox::Outbox;
use crate::queries::Answerer;
use crate::snapshots::{Folders, Snapshots};
use crate::stay::{Stay, Terms};

/// The heartbeat until a manager has given one, and the shortest that is taken from it.
pub(super) const FIRST_HEARTBEAT: Duration = Duration::from_secs(3);
pub(super) const SHORTEST_HEARTBEAT: Duration = Duration::from_millis(10);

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

/// What the agent keeps from one connection to the next.
pub(super) struct Agent {
    pub(super) options: Options,
    pub(super) id: Uuid,
    pub(super) settings: Settings,
    pub(super) stay: Option<Stay>,
    pub(super) health: Health,
    pub(super) sockets: Option<AllocationSockets>,
    pub(super) worlds: Worlds,
    pub(super) prolog_epilog: Option<PrologEpilog>,
    /// The job of each process that the keeper holds. Their output does not expire.
    pub(super) jobs: HashMap<ProcessId, JobId>,
    /// A keeper has accepted this agent's greeting, so what it holds is this agent's to end.
    pub(super) has_greeted_keeper: bool,
    pub(super) gauge: Gauge,
    /// The labels by which the present keeper has said what it can do.
    pub(super) offers: BTreeMap<Name, Name>,
    pub(super) next_expiry: Instant,
    /// When it lost its last connection. `None` while it has one, and before its first try.
    pub(super) dialling_since: Option<Instant>,
}

/// Why a connection has been ended on purpose.
pub(super) enum Parting {
    KeeperIsOutdated,
    Left,
}

/// What lasts for one connection to the manager and the keeper.
pub(super) struct Connection {
    pub(super) manager: Outbox<FromAgent>,
    pub(super) keeper: Outbox<ToKeeper>,
    pub(super) is_keeper_outdated: bool,
    pub(super) snapshots: Snapshots,
    pub(super) answerer: Answerer,
    pub(super) beats: Interval,
    /// Heartbeats since the manager last said anything.
    pub(super) silent_beats: u32,
}

impl Connection {
    /// Gives a launch to the keeper, as soon as any snapshot that it runs in is here.
    pub(super) fn launch(&mut self, launch: Launch) {
        match launch.snapshot.filter(|_| launch.command.is_some()) {
            Some(snapshot) => self.snapshots.prepare(launch, snapshot),
            None => self.keeper.send(ToKeeper::Order(Order::Launch(Document::new(&launch)))),
        }
    }
}

impl Agent {
    /// Takes a manager's settings, and remembers the other managers that they name.
    pub(super) fn adopt(&mut self, settings: Settings) {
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

    pub(super) fn greeting(&self) -> Document<Greeting> {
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

    pub(super) fn beats(&self) -> Interval {
        let mut beats = tokio::time::interval(self.settings.heartbeat.max(SHORTEST_HEARTBEAT));
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        beats
    }

    pub(super) fn logs(&self) -> Logs {
        Logs::new(&self.options.folder, self.settings.cluster)
    }

    pub(super) fn folders(&self) -> Folders {
        Folders::new(&self.options.folder, self.id, self.settings.cluster)
    }

    /// Removes old output and old snapshots, in the background, if that is due.
    pub(super) fn expire_files(&mut self) {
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
