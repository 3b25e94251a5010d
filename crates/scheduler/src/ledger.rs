//! The one record of who holds what.

use std::collections::BTreeSet;

use foldhash::HashSet;
use rota_model::Moment;
use rota_model::ask::{AskId, Locality, RevokeReason, Shape};
use slotmap::SlotMap;

use crate::placement::Spot;
use crate::session::AskState;
use crate::{
    Decisions, DemandKey, GpuSet, Grant, GrantKey, NodeKey, Request, Revocation, Scheduler,
    SessionKey,
};

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) entries: SlotMap<GrantKey, Entry>,
    /// The grants that have a time limit, by when it runs out.
    pub(crate) ending: BTreeSet<(Moment, GrantKey)>,
}

pub(crate) struct Entry {
    pub(crate) demand: DemandKey,
    pub(crate) ask: AskId,
    pub(crate) gpus: GpuSet,
    pub(crate) since: Moment,
    pub(crate) node: NodeKey,
    /// It was preempted, and has not been released yet.
    pub(crate) revoked: bool,
}

/// A grant from before a restart, which a node has reported to be in use.
#[derive(Clone, Copy, Debug)]
pub struct Adoption {
    pub node: NodeKey,
    pub gpus: GpuSet,
    pub since: Moment,
    /// A framework's id for it.
    pub ask: Option<AskId>,
}

impl Scheduler {
    /// Frees a grant, or withdraws an ask that still waits. An unknown id is ignored.
    #[inline]
    pub fn release(&mut self, now: Moment, key: SessionKey, ask: AskId) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        match session.asks.remove(&ask) {
            Some(AskState::Granted(grant)) => self.strike(now, grant),
            Some(AskState::Waiting(demand)) => {
                let demand = session.demands[demand as usize];
                self.add_pending(demand, -1);
                let demand = &mut self.demands[demand];
                demand.queue.withdraw(ask, demand.pending);
            }
            None => {}
        }
    }

    /// The grant that answers an ask, unless it was revoked.
    pub fn grant_of(&self, session: SessionKey, ask: AskId) -> Option<Grant> {
        let &AskState::Granted(key) = self.sessions.get(session)?.asks.get(&ask)? else {
            return None;
        };
        let &Entry { node, gpus, revoked, .. } = &self.ledger.entries[key];
        (!revoked).then_some(Grant { key, session, ask, node, gpus, locality: Locality::Anywhere })
    }

    /// What a grant was asked for.
    pub fn shape_of(&self, grant: GrantKey) -> Option<Shape> {
        let kind = &self.demands[self.ledger.entries.get(grant)?.demand].kind;
        let (resources, require) = self.shapes[kind.shape].identity.clone();
        Some(Shape { resources, require, time_limit: kind.time_limit })
    }

    /// Enters a grant whether or not its node has room.
    pub fn adopt(
        &mut self,
        now: Moment,
        session: SessionKey,
        request: &Request,
        found: Adoption,
    ) -> Option<Grant> {
        self.sessions.get(session)?;
        if let Some(ask) = found.ask {
            self.release(now, session, ask);
        }
        let (_, demand) = self.demand_for(session, request);
        self.count_runnable(self.demands[demand].kind.shape, 1);
        self.mark_stale(demand);
        let spot = Spot { node: found.node, gpus: found.gpus, locality: Locality::Anywhere };
        self.nodes.take(spot.node, &self.shapes[self.demands[demand].kind.shape].need, spot.gpus);
        Some(self.enter(now, found.since, demand, found.ask, spot))
    }

    /// Closes the nodes and frees their grants. It reads the whole ledger, so pass many at once.
    pub fn lose_nodes(&mut self, now: Moment, lost: &[NodeKey], decisions: &mut Decisions) {
        lost.iter().for_each(|&node| self.nodes.set_open(node, false));
        let lost: HashSet<_> = lost.iter().collect();
        let doomed = self.ledger.entries.values().filter(|entry| lost.contains(&entry.node));
        let doomed: Vec<_> = doomed.map(|it| (self.demands[it.demand].session, it.ask)).collect();
        for (session, ask) in doomed {
            self.release(now, session, ask);
            decisions.revocations.push(Revocation { session, ask, reason: RevokeReason::NodeLost });
        }
    }

    /// Records a grant whose room has been taken from its node.
    #[inline]
    pub(crate) fn enter(
        &mut self,
        now: Moment,
        since: Moment,
        key: DemandKey,
        ask: Option<AskId>,
        Spot { node, gpus, locality }: Spot,
    ) -> Grant {
        self.mark_served(key);
        let demand = &self.demands[key];
        let session = &mut self.sessions[demand.session];
        let ask = ask.unwrap_or_else(|| {
            session.serial += 1;
            session.serial - 1
        });
        let entry = Entry { demand: key, ask, gpus, since, node, revoked: false };
        let grant = self.ledger.entries.insert(entry);
        session.asks.insert(ask, AskState::Granted(grant));
        session.running += 1;
        session.waiting_since = Moment(since.0 + 1);

        let load = self.shapes[demand.kind.shape].load;
        self.pools.change_use(demand.account, now, |used| *used += load);
        if let Some(limit) = demand.kind.time_limit {
            self.ledger.ending.insert((since + limit, grant));
            if demand.kind.pinned && session.spec.reservation.is_none() {
                self.reservations.pinned.add(since.0..(since + limit).0, load.amount());
            }
        }
        if let Some(id) = session.spec.reservation {
            self.reservations.change_use(id, |used| *used += load.amount());
        }
        Grant { key: grant, session: demand.session, ask, node, gpus, locality }
    }

    #[inline]
    fn strike(&mut self, now: Moment, grant: GrantKey) {
        let Some(Entry { demand: key, gpus, since, node, .. }) = self.ledger.entries.remove(grant)
        else {
            return;
        };
        let demand = &self.demands[key];
        let (session, shape) =
            (&mut self.sessions[demand.session], &self.shapes[demand.kind.shape]);
        let load = shape.load;
        session.running -= 1;
        self.nodes.give(node, &shape.need, gpus);
        self.pools.change_use(demand.account, now, |used| *used -= load);
        if let Some(limit) = demand.kind.time_limit {
            self.ledger.ending.remove(&(since + limit, grant));
            if demand.kind.pinned && session.spec.reservation.is_none() {
                self.reservations.pinned.subtract(since.0..(since + limit).0, load.amount());
            }
        }
        if let Some(id) = session.spec.reservation {
            self.reservations.change_use(id, |used| *used -= load.amount());
        }
        // `max_running` binds all of a session's demands together.
        let siblings = session.spec.max_running.map(|_| session.demands.clone());
        self.count_runnable(demand.kind.shape, -1);
        self.mark_stale(key);
        siblings.into_iter().flatten().for_each(|sibling| self.mark_stale(sibling));
    }
}
