//! The start of one connection: the keeper, the manager, and the report of what the node holds.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use rota_model::node::NodeSpec;
use rota_protocol::agent::{FromAgent, Report, Settings, ToAgent};
use rota_protocol::handshake::Purpose;
use rota_protocol::{Document, Wire};
use tokio::sync::mpsc;

use super::state::{Agent, Connection, Options, Parting};
use crate::keeper_link::{self, FromKeeper, KeeperLink, MEASURE_OFFER, ToKeeper};
use crate::outbox::Outbox;
use crate::queries::Answerer;
use crate::snapshots::Snapshots;
use crate::tunnels::Tunnels;

/// A manager gets a quarter of the time that the agent has been away to answer, within these bounds.
const AWAY_PER_PATIENCE: u32 = 4;
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
const MOST_PATIENCE: Duration = Duration::from_secs(3);

impl Agent {
    /// Runs one connection to its end.
    pub(super) async fn serve(&mut self) -> anyhow::Result<Parting> {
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
        self.has_greeted_keeper = true;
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
}
