//! A manager within the benchmark's own process: real actors and a real store, with simulated nodes.

use std::cell::RefCell;
use std::net::TcpListener;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::try_join_all;
use rota_manager::{AgentLink, Disk, FrameworkLink, Serve, Setup, Threads, server};
use rota_model::Timestamp;
use rota_model::config::Config;
use rota_protocol::Failure;
use rota_protocol::agent::{FromAgent, Report, ToAgent};
use rota_protocol::session::{Attach, ToFramework};
use rota_store::SqliteStore;
use tokio::net::UnixListener;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;
use uuid::Uuid;

use crate::nodes;
use crate::samples::Samples;

/// The account that runs the manager, and makes every call.
const OWNER: &str = "bench";
/// How often the heartbeats that have come due are sent.
const HEARTBEAT_TICK: Duration = Duration::from_millis(5);
/// As many as a real agent sends.
const HEARTBEATS_PER_NODE_TIMEOUT: u32 = 10;

/// Samples that a background task adds to.
pub(crate) type SharedSamples = Rc<RefCell<Samples>>;

/// A handle on the manager, which any thread may use.
#[derive(Clone)]
pub(crate) struct Manager(rota_manager::Manager);

/// The agent's end of a node's connection. It runs nothing.
pub(crate) struct SimulatedNode {
    pub(crate) link: AgentLink,
    pub(crate) inbox: UnboundedReceiver<ToAgent>,
}

impl Manager {
    /// Starts the actors on this thread, with their store in `folder`.
    pub(crate) async fn start(folder: &Path, config: Config) -> anyhow::Result<Self> {
        let disk = Disk::on_thread(SqliteStore::open(&folder.join("rota.db"))?)?;
        let setup = Setup { config, threads: Threads::start(), ..Setup::new(disk, OWNER.into()) };
        Ok(Self(rota_manager::start(setup).await?))
    }

    pub(crate) async fn call<C: Serve>(&self, call: C) -> Result<C::Reply, Failure> {
        self.0.call(&self.0.caller(OWNER.into()), call).await
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.0.clock().wall()
    }

    /// Attaches a framework with no socket between it and its session.
    pub(crate) async fn attach(
        &self,
        attach: Attach,
    ) -> Result<(FrameworkLink, UnboundedReceiver<ToFramework>), Failure> {
        self.0.frameworks().attach(&self.0.caller(OWNER.into()), attach).await
    }

    pub(crate) fn serve_unix(&self, listener: UnixListener) {
        actix_rt::spawn(server::serve_unix(self.0.clone(), listener, |_| OWNER.into()));
    }

    pub(crate) fn serve_web(&self, listener: TcpListener) -> std::io::Result<()> {
        rota_web::serve(self.0.clone(), listener, None)
    }

    pub(crate) async fn join_nodes(&self, count: u32) -> Result<Vec<SimulatedNode>, Failure> {
        try_join_all((0..count).map(|node| self.join_node(node))).await
    }

    pub(crate) async fn join_node(&self, node: u32) -> Result<SimulatedNode, Failure> {
        let report = Report {
            spec: nodes::spec(node),
            agent: Uuid::new_v4(),
            keeper: Uuid::new_v4(),
            ..Report::default()
        };
        let (link, inbox) = self.0.join_agent(nodes::name(node), report).await?;
        Ok(SimulatedNode { link, inbox })
    }

    /// Keeps the nodes alive from now on. Each sample runs from when a heartbeat was due to its echo.
    pub(crate) fn start_heartbeats(&self, nodes: Vec<SimulatedNode>) -> SharedSamples {
        let period = self.0.config().node_timeout.0 / HEARTBEATS_PER_NODE_TIMEOUT;
        let samples = SharedSamples::default();
        let heartbeats = send_heartbeats(nodes, period, samples.clone());
        // One task stands in for every node's connection, so it must not be held to one task's budget.
        actix_rt::spawn(tokio::task::coop::unconstrained(heartbeats));
        samples
    }
}

/// Every node sends one heartbeat in each `period`, and they are spread evenly over it.
async fn send_heartbeats(mut nodes: Vec<SimulatedNode>, period: Duration, samples: SharedSamples) {
    let began = Instant::now();
    let count = nodes.len();
    let mut sent = 0;
    loop {
        tokio::time::sleep(HEARTBEAT_TICK).await;
        let due = (began.elapsed().div_duration_f64(period) * count as f64) as usize;
        for heartbeat in sent..due {
            nodes[heartbeat % count].link.deliver(FromAgent::Beat);
        }
        for heartbeat in sent..due {
            nodes[heartbeat % count].await_echo().await;
            let due_at = began + period.mul_f64(heartbeat as f64 / count as f64);
            samples.borrow_mut().add(due_at.elapsed());
        }
        sent = due;
    }
}

impl SimulatedNode {
    /// Drops whatever else the manager has sent.
    async fn await_echo(&mut self) {
        while let Some(message) = self.inbox.recv().await {
            if matches!(message, ToAgent::Beat) {
                return;
            }
        }
    }
}
