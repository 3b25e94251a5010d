//! How a node joins, comes back, is given up, and is drained or banned.

use std::collections::BTreeSet;

use actix::prelude::*;
use futures_util::future::join_all;
use rota_model::limits;
use rota_protocol::agent::{Exit, Held, Order, Report, StopCause, ToAgent};
use rota_protocol::calls::NodeChange;
use rota_protocol::{Failure, failure};
use rota_store::Change;

use super::{Link, NodeActor, Process};
use crate::cluster::{Outcome, ask, messages};
use crate::fleet::ToFleet;
use crate::jobs::ToJobs;
use crate::records::{NodeRecord, keys};
use crate::session::Notice;
use crate::storage::put;

pub(super) struct Join {
    pub(super) report: Report,
    pub(super) link: Link,
    pub(super) reply: Outcome<()>,
}

messages!(Join);

impl Handler<Join> for NodeActor {
    type Result = ();

    fn handle(&mut self, Join { report, link, reply }: Join, ctx: &mut Context<Self>) {
        if let Err(refusal) = self.check(&report) {
            return reply.send(Err(refusal));
        }
        let Report { spec, runs, agent, keeper, held } = report;
        let old = self.record.clone();
        self.record = NodeRecord { spec, runs, agent, keeper, lost: false, ..old.clone() };
        if old.keeper != keeper && !old.keeper.is_nil() {
            self.record.lost_work_in = self.cluster.epoch;
        }
        self.disconnect();
        self.silent_ticks = 0;
        if self.is_open {
            self.publish();
        }
        self.describe_to_scheduler();

        // The node is stored before its first grant. Its mailbox waits meanwhile.
        let saved = (self.record != old).then(|| self.save());
        let unknown = held.iter().filter(|held| !self.processes.contains_key(&held.tag.process));
        let claim = |held: &Held| {
            let (process, node, held) =
                (held.tag.process, self.name.clone(), Box::new(held.clone()));
            let claimed = ask(&self.cluster.jobs, |reply| ToJobs::Found { node, held, reply });
            async move { Some((process, claimed.await.ok()?)) }
        };
        let claims = join_all(unknown.map(claim));
        let prepared = async {
            join_all(saved).await;
            claims.await
        };
        ctx.wait(prepared.into_actor(self).map(move |claimed, node, ctx| {
            if old.keeper != keeper {
                node.lose_processes();
            }
            for (process, session) in claimed.into_iter().flatten() {
                node.processes
                    .insert(process, Process { session, launch: None, stop: None, exited: false });
            }
            node.link = Some(link);
            node.reconcile(held, ctx);
            node.publish();
            node.settle();
            tracing::info!(node = %node.name, "the node has joined");
            reply.send(Ok(()));
        }));
    }
}

impl NodeActor {
    fn check(&self, report: &Report) -> Result<(), Failure> {
        let (name, resources) = (&self.name, &report.spec.resources);
        let cpus = resources.amount.cpu_milli.div_ceil(1000);
        if let Some(reason) = &self.record.banned {
            return Err(failure!(
                Forbidden,
                "node {name} is banned: {reason}; see `rota node resume`"
            ));
        }
        if report.agent != self.record.agent && !self.record.agent.is_nil() && !self.record.lost {
            return Err(match self.link {
                Some(_) => {
                    failure!(Refused, "another agent is node {name}; give this one its own --name")
                }
                None => failure!(Unavailable, "another agent was node {name}, and is not lost yet"),
            });
        }
        if self.cluster.config().slots.offered(cpus).is_none() {
            return Err(failure!(
                Refused,
                "[slots.by_cpus] has no row for {cpus} CPUs or for 1; add one"
            ));
        }
        if resources.named.len() > limits::NAMED_RESOURCES
            || report.spec.labels.len() > limits::CONSTRAINTS
        {
            return Err(failure!(Invalid, "node {name} has too many named resources or labels"));
        }
        Ok(())
    }

    /// Makes what the keeper holds agree with what it should.
    fn reconcile(&mut self, held: Vec<Held>, ctx: &mut Context<Self>) {
        let present: BTreeSet<_> = held.iter().map(|held| held.tag.process).collect();
        for (&process, known) in self.processes.iter().filter(|(_, known)| !known.exited) {
            let launch = known.launch.clone().filter(|_| !present.contains(&process));
            launch.into_iter().for_each(|launch| self.order(Order::Launch(launch)));
            known.stop.into_iter().for_each(|cause| self.order(Order::Stop(process, cause)));
        }
        self.stale = present.into_iter().filter(|it| !self.processes.contains_key(it)).collect();
        for Held { tag, exit, .. } in held {
            match exit {
                Some(exit) => self.exited(tag.process, exit, ctx),
                None if self.stale.contains(&tag.process) => {
                    self.order(Order::Stop(tag.process, StopCause::Stale));
                }
                None => {}
            }
        }
    }

    fn lose_processes(&mut self) {
        for (process, known) in std::mem::take(&mut self.processes) {
            if !known.exited {
                let message = Some(format!("node {}, or its keeper, was lost", self.name));
                let exit = Exit { lost: true, message, ..Exit::default() };
                known.session.do_send(Notice::Exited(process, Box::new(exit)));
            }
        }
    }

    /// For a node that is lost or banned. That is stored before anything runs elsewhere.
    pub(super) fn give_up(&mut self, ctx: &mut Context<Self>) {
        self.record.lost_work_in = self.cluster.epoch;
        self.disconnect();
        self.publish();
        ctx.wait(self.save().into_actor(self).map(|(), node, _| {
            node.lose_processes();
            node.tell_scheduler(crate::scheduler::NodeChange::Lost);
            node.settle();
        }));
    }

    /// Tells the fleet that recovery need not wait for this node.
    fn settle(&self) {
        self.cluster.fleet.do_send(ToFleet::Settled(self.name.clone(), self.record.lost_work_in));
    }

    pub(super) fn change(
        &mut self,
        change: NodeChange,
        reply: Outcome<()>,
        ctx: &mut Context<Self>,
    ) {
        let by_hand = || "by an admin".to_owned();
        match change {
            NodeChange::Drain { reason } => {
                self.record.drained = Some(reason.unwrap_or_else(by_hand))
            }
            NodeChange::Resume => {
                (self.record.drained, self.record.banned, self.strikes) = (None, None, 0)
            }
            NodeChange::Ban { reason } => {
                self.processes.keys().for_each(|&it| self.order(Order::Stop(it, StopCause::Stale)));
                self.send(ToAgent::Refused(failure!(
                    Forbidden,
                    "an admin has banned node {}",
                    self.name
                )));
                (self.record.banned, self.record.lost) =
                    (Some(reason.unwrap_or_else(by_hand)), true);
                self.give_up(ctx);
            }
            NodeChange::Limit(limits) => {
                self.record.slot_limits = limits;
                self.describe_to_scheduler();
            }
            NodeChange::Remove => return self.remove(reply, ctx),
        }
        self.publish();
        ctx.spawn(self.save().into_actor(self).map(|(), _, _| reply.send(Ok(()))));
    }

    fn remove(&mut self, reply: Outcome<()>, ctx: &mut Context<Self>) {
        if !self.is_gone() {
            let refusal =
                failure!(Refused, "node {} is in use; ban it, or stop its agent, first", self.name);
            return reply.send(Err(refusal));
        }
        self.record.spec.resources = Default::default();
        self.describe_to_scheduler();
        self.cluster.fleet.do_send(ToFleet::Removed(self.name.clone()));
        let removed = self.cluster.storage.persist(vec![Change::Delete(self.key())]);
        ctx.wait(removed.into_actor(self).map(|(), _, ctx| {
            reply.send(Ok(()));
            ctx.stop();
        }));
    }

    pub(super) fn save(&self) -> impl Future<Output = ()> + use<> {
        self.cluster.storage.persist(vec![put(self.key(), &self.record)])
    }

    fn key(&self) -> Vec<u8> {
        [keys::NODES, self.name.as_bytes()].concat()
    }
}
