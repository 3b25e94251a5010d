//! An agent's connection, apart from its bytes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use actix::Addr;
use rota_model::Name;
use rota_protocol::agent::{FromAgent, Report, Settings, ToAgent};
use rota_protocol::{Document, Failure};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::membership::Join;
use super::{Heard, Link, NodeActor};
use crate::Cluster;
use crate::cluster::ask;
use crate::fleet::ToFleet;

/// With standbys, agents give up a silent leader at about the time that its lease ends.
const WATCHFUL_BEAT: Duration = Duration::from_millis(700);

/// Dropping it tells the NodeActor that the connection has ended.
pub struct AgentLink {
    node: Addr<NodeActor>,
    serial: u64,
}

impl AgentLink {
    /// What an agent must be sent before it reports.
    pub fn greeting(cluster: &Cluster) -> ToAgent {
        ToAgent::Settings(settings(cluster))
    }

    /// The report's own name is ignored, since an agent speaks only for the node it signed in as.
    pub async fn join(
        cluster: &Cluster,
        name: Name,
        mut report: Report,
    ) -> Result<(Self, UnboundedReceiver<ToAgent>), Failure> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        if cluster.federation().is_some() {
            return Err(rota_protocol::failure!(
                Refused,
                "this is a router; join one of its members"
            ));
        }
        report.spec.name = name.clone();
        let node = ask(&cluster.fleet, |reply| ToFleet::Enrol(name, reply)).await??;
        let (outbox, orders) = mpsc::unbounded_channel();
        let joined = Self { node, serial: SERIALS.fetch_add(1, Ordering::Relaxed) };
        let link = Link { serial: joined.serial, outbox };
        ask(&joined.node, |reply| Join { report, link, reply }).await??;
        Ok((joined, orders))
    }

    pub fn deliver(&self, message: FromAgent) {
        self.node.do_send(Heard(self.serial, Some(message)));
    }

    /// The same, but waits until the NodeActor has taken it, so that a fast peer fills no mailbox.
    pub(crate) async fn deliver_in_turn(&self, message: FromAgent) {
        _ = self.node.send(Heard(self.serial, Some(message))).await;
    }
}

impl Drop for AgentLink {
    fn drop(&mut self) {
        self.node.do_send(Heard(self.serial, None));
    }
}

pub(super) fn settings(cluster: &Cluster) -> Document<Settings> {
    let config = cluster.config();
    Document::new(&Settings {
        cluster: cluster.id,
        epoch: cluster.epoch,
        heartbeat: super::heartbeat(cluster).min(if cluster.has_standbys {
            WATCHFUL_BEAT
        } else {
            Duration::MAX
        }),
        managers: if cluster.has_standbys { cluster.addresses() } else { Vec::new() },
        kill_grace: config.kill_grace.0,
        keep_logs_mib: config.keep_logs.0,
        keep_logs_for: config.keep_jobs.0,
    })
}
