//! SchedulerActor: the pure scheduler's mailbox and alarm clock.

mod queries;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use actix::prelude::*;
use foldhash::HashMap;
use rota_model::ask::{AskBatch, AskId, Locality, Shape};
use rota_model::config::Slots;
use rota_model::node::NodeSpec;
use rota_model::{GrantId, JobId, Moment, Name};
use rota_scheduler::{
    Adoption, Decisions, GpuSet, Grant, NodeKey, Request, Scheduler, SessionKey, SessionSpec,
};

use crate::Cluster;
use crate::cluster::{Reply, messages};
use crate::session::Notice;

pub(crate) use queries::{Commitments, ToScheduler};

/// Grants in one pass. Between passes, every other actor gets a turn.
const SLICE: usize = 2048;
/// Asks that are taken in before each pass, give or take one batch.
const INTAKE: usize = 8192;
/// Between passes that follow each other at once, the other actors get this many turns, so that a
/// query which goes through several of them waits for one pass and not for one at each.
const TURNS_UNDER_LOAD: usize = 8;

pub(crate) struct SchedulerActor {
    cluster: Arc<Cluster>,
    core: Scheduler,
    sessions: HashMap<JobId, SessionKey>,
    listeners: HashMap<SessionKey, Recipient<Notice>>,
    nodes: HashMap<Name, NodeKey>,
    names: Vec<Name>,
    /// Nodes whose grants are yet to be struck, which costs the same for one as for many.
    lost: Vec<NodeKey>,
    /// Sessions whose asks wait to be taken in, in turn, and all that each has sent since.
    intake: VecDeque<JobId>,
    deferred: HashMap<JobId, VecDeque<SessionChange>>,
    pass_is_due: bool,
    alarm: Option<(Moment, SpawnHandle)>,
}

/// A grant, as its session sees it.
#[derive(Clone, Debug)]
pub(crate) struct Placement {
    pub(crate) ask: AskId,
    pub(crate) grant: GrantId,
    pub(crate) node: Name,
    pub(crate) gpus: GpuSet,
    pub(crate) locality: Locality,
}

pub(crate) struct FromSession(pub(crate) JobId, pub(crate) SessionChange);

pub(crate) enum SessionChange {
    Open(Box<SessionSpec>, Recipient<Notice>),
    Want(Box<Request>, u64),
    Ask(AskBatch),
    Withdraw,
    /// It was held or blocked until now.
    Unblocked,
    Release(Vec<AskId>),
    Adopt {
        request: Box<Request>,
        ask: AskId,
        node: Name,
        gpus: GpuSet,
        since: Moment,
    },
    /// Keeps these grants alone. [`Notice::Retained`] answers, in order with the grants.
    Retain(HashSet<AskId>),
    Locate(AskId, Reply<Option<(Placement, Shape)>>),
    Close,
}

pub(crate) struct FromNode(pub(crate) Name, pub(crate) NodeChange);

pub(crate) enum NodeChange {
    Put(Box<NodeSpec>, Slots),
    Open(bool),
    Lost,
}

messages!(FromSession, FromNode);

impl Actor for SchedulerActor {
    type Context = Context<Self>;
}

impl Handler<FromSession> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, FromSession(job, change): FromSession, ctx: &mut Context<Self>) {
        match self.deferred.get_mut(&job) {
            Some(later) => later.push_back(change),
            None if matches!(change, SessionChange::Ask(_)) => {
                self.deferred.insert(job, [change].into());
                self.intake.push_back(job);
            }
            None => self.apply(job, change),
        }
        self.pass_soon(ctx);
    }
}

impl SchedulerActor {
    /// A million asks that arrive at once must not hold up a heartbeat.
    fn take_in_asks(&mut self) {
        let mut taken = 0;
        while taken < INTAKE
            && let Some(job) = self.intake.pop_front()
        {
            let mut changes = self.deferred.remove(&job).unwrap_or_default();
            while let Some(change) =
                changes.pop_front_if(|it| taken < INTAKE || !matches!(it, SessionChange::Ask(_)))
            {
                taken += if let SessionChange::Ask(batch) = &change { batch.asks.len() } else { 0 };
                self.apply(job, change);
            }
            if !changes.is_empty() {
                self.deferred.insert(job, changes);
                self.intake.push_back(job);
            }
        }
    }

    fn apply(&mut self, job: JobId, change: SessionChange) {
        let now = self.cluster.clock.now();
        let session = self.sessions.get(&job).copied().unwrap_or_default();
        match change {
            SessionChange::Open(spec, listener) => {
                let session = self.core.open_session(*spec);
                self.sessions.insert(job, session);
                self.listeners.insert(session, listener);
            }
            SessionChange::Want(request, more) => self.core.want(session, &request, more),
            SessionChange::Ask(batch) => {
                let ids = batch.asks.iter().map(|ask| ask.id).collect();
                if let Err(invalid) = self.core.ask(session, batch) {
                    self.notify(session, Notice::Rejected(ids, invalid.into()));
                }
            }
            SessionChange::Unblocked => self.core.restart_wait(now, session),
            SessionChange::Withdraw => self.core.withdraw(session),
            SessionChange::Release(asks) => {
                asks.into_iter().for_each(|ask| self.core.release(now, session, ask));
            }
            SessionChange::Adopt { request, ask, node, gpus, since } => {
                if let Some(&node) = self.nodes.get(&node) {
                    self.core.adopt(
                        now,
                        session,
                        &request,
                        Adoption { node, gpus, since, ask: Some(ask) },
                    );
                }
            }
            SessionChange::Retain(asks) => {
                self.core.retain(now, session, |ask| asks.contains(&ask));
                let kept =
                    asks.into_iter().filter(|&ask| self.core.grant_of(session, ask).is_some());
                self.notify(session, Notice::Retained(kept.collect()));
            }
            SessionChange::Locate(ask, reply) => {
                let grant = self.core.grant_of(session, ask);
                reply.send(
                    grant.and_then(|it| Some((self.placement(&it), self.core.shape_of(it.key)?))),
                );
            }
            SessionChange::Close => {
                self.core.close_session(now, session);
                self.sessions.remove(&job);
                self.listeners.remove(&session);
            }
        }
    }
}

impl Handler<FromNode> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, FromNode(name, change): FromNode, ctx: &mut Context<Self>) {
        match (change, self.nodes.get(&name).copied()) {
            (NodeChange::Put(spec, limits), known) => {
                let node = self.core.put_node(&spec);
                self.core.set_slot_limits(node, limits);
                if known.is_none() {
                    self.names.push(name.clone());
                    self.nodes.insert(name, node);
                }
            }
            (NodeChange::Open(open), Some(node)) => {
                if open {
                    self.strike_lost_nodes();
                }
                self.core.set_open(node, open);
            }
            (NodeChange::Lost, Some(node)) => self.lost.push(node),
            (_, None) => {}
        }
        self.pass_soon(ctx);
    }
}

impl SchedulerActor {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            core: Scheduler::new(&cluster.config()),
            cluster,
            sessions: HashMap::default(),
            listeners: HashMap::default(),
            nodes: HashMap::default(),
            names: Vec::new(),
            lost: Vec::new(),
            intake: VecDeque::new(),
            deferred: HashMap::default(),
            pass_is_due: false,
            alarm: None,
        }
    }

    /// Whatever else arrives before then shares the pass.
    fn pass_soon(&mut self, ctx: &mut Context<Self>) {
        self.pass_after(1, ctx);
    }

    fn pass_after(&mut self, turns: usize, ctx: &mut Context<Self>) {
        let others = async move {
            for _ in 0..turns {
                tokio::task::yield_now().await;
            }
        };
        if !std::mem::replace(&mut self.pass_is_due, true) {
            ctx.spawn(others.into_actor(self).map(|(), actor, ctx| actor.pass(ctx)));
        }
    }

    fn pass(&mut self, ctx: &mut Context<Self>) {
        self.pass_is_due = false;
        self.take_in_asks();
        if !self.intake.is_empty() {
            self.pass_after(TURNS_UNDER_LOAD, ctx);
        }
        self.strike_lost_nodes();
        if self.cluster.mode().safe {
            return;
        }
        let (now, mut decisions) = (self.cluster.clock.now(), Decisions::default());
        if self.core.schedule(now, SLICE, &mut decisions) {
            self.pass_after(TURNS_UNDER_LOAD, ctx);
        }
        self.deliver(decisions);

        let Some(wakeup) = self.core.next_wakeup() else { return };
        if self.alarm.is_none_or(|(set_for, _)| wakeup < set_for) {
            self.alarm.take().map(|(_, alarm)| ctx.cancel_future(alarm));
            let alarm = ctx.run_later(wakeup.since(now), |actor, ctx| {
                actor.alarm = None;
                actor.pass_soon(ctx);
            });
            self.alarm = Some((wakeup, alarm));
        }
    }

    fn strike_lost_nodes(&mut self) {
        if !self.lost.is_empty() {
            let (lost, mut decisions) = (std::mem::take(&mut self.lost), Decisions::default());
            self.core.lose_nodes(self.cluster.clock.now(), &lost, &mut decisions);
            self.deliver(decisions);
        }
    }

    /// One message a session. The sorts are stable, so a gang's members stay in order.
    fn deliver(&self, Decisions { mut grants, mut revocations }: Decisions) {
        let preempted =
            revocations.iter().filter(|it| it.reason == rota_model::ask::RevokeReason::Preempted);
        self.cluster.metrics.preemptions.inc_by(preempted.count() as u64);
        self.cluster.metrics.grants.inc_by(grants.len() as u64);
        grants.sort_by_key(|grant| grant.session);
        for batch in grants.chunk_by(|a, b| a.session == b.session) {
            let placements = batch.iter().map(|grant| self.placement(grant)).collect();
            self.notify(batch[0].session, Notice::Granted(placements));
        }
        revocations.sort_by_key(|revocation| revocation.session);
        for batch in revocations.chunk_by(|a, b| a.session == b.session) {
            let revoked = batch.iter().map(|it| (it.ask, it.reason)).collect();
            self.notify(batch[0].session, Notice::Revoked(revoked));
        }
    }

    fn placement(&self, grant: &Grant) -> Placement {
        Placement {
            ask: grant.ask,
            grant: GrantId { epoch: self.cluster.epoch, counter: grant.key.number() },
            node: self.names[grant.node.index()].clone(),
            gpus: grant.gpus,
            locality: grant.locality,
        }
    }

    fn notify(&self, session: SessionKey, notice: Notice) {
        if let Some(listener) = self.listeners.get(&session) {
            listener.do_send(notice);
        }
    }
}
