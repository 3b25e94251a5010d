//! Entering grants in the ledger and freeing them, with every sum that depends on them.

use std::time::Duration;

use foldhash::HashSet;
use rota_model::Moment;
use rota_model::ask::{AskId, Locality, RevokeReason, Shape};

use crate::decisions::{Decisions, Grant, Revocation};
use crate::keys::{DemandKey, GrantKey, NodeKey, SessionKey};
use crate::placement::Placement;
use crate::room::GpuSet;
use crate::scheduler::Scheduler;
use crate::state::ask_queue::AskQueue;
use crate::state::demand::Request;
use crate::state::ledger::LedgerEntry;
use crate::state::session::{AskState, Session};
use crate::state::shapes::Asked;
use crate::state::waits::Wait;

/// The smallest step of the clock.
const INSTANT: Duration = Duration::from_millis(1);

/// A grant from before a restart, which a node has reported to be in use.
#[derive(Clone, Copy, Debug)]
pub struct Adoption {
    pub node: NodeKey,
    pub gpus: GpuSet,
    /// When it was granted.
    pub since: Moment,
    /// The id that it is to have. With none, it is numbered like a batch job's next grant.
    pub ask: Option<AskId>,
}

impl Scheduler {
    /// Frees a grant, or withdraws an ask that still waits. An unknown id is ignored.
    #[inline]
    pub fn release(&mut self, now: Moment, key: SessionKey, ask: AskId) {
        if let Some(entry) = self.drop_ask(now, key, ask) {
            self.learn_from(now, &entry);
        }
    }

    /// The same, without learning how long the task ran. Returns the grant that was freed.
    #[inline]
    pub(crate) fn drop_ask(
        &mut self,
        now: Moment,
        key: SessionKey,
        ask: AskId,
    ) -> Option<LedgerEntry> {
        let session = self.sessions.get_mut(key)?;
        match session.asks.remove(&ask)? {
            AskState::Granted(grant) => Some(self.free_grant(now, grant)),
            AskState::Waiting(demand) => {
                let still_waiting = self.demands[demand].pending - 1;
                self.set_pending(demand, still_waiting);
                self.demands[demand].queue.withdraw(ask, still_waiting);
                None
            }
        }
    }

    /// Remembers how long a grant that has just been freed was kept, unless it was cut short.
    #[inline]
    fn learn_from(&mut self, now: Moment, entry: &LedgerEntry) {
        let demand = &self.demands[entry.demand];
        if entry.is_revoked {
            self.sessions[demand.session].was_preempted = true;
            return;
        }
        // A gang is one run, which is counted when its last rank ends.
        if demand.class.gang.is_some()
            && !self.session(demand).running.is_multiple_of(demand.width())
        {
            return;
        }
        let run_ms = (now.0 - entry.since.0).max(0) as u64;
        let kind = self.task_kind(demand);
        let is_news = self.pools.accounts[demand.account].runs.record(kind, run_ms);
        if is_news {
            self.pools.mark_unsaved(demand.account);
            self.classes[demand.class_key].needs_prediction = true;
        }
    }

    /// The grant that answers an ask, unless it was revoked.
    pub fn grant_of(&self, session: SessionKey, ask: AskId) -> Option<Grant> {
        let &AskState::Granted(key) = self.sessions.get(session)?.asks.get(&ask)? else {
            return None;
        };
        let LedgerEntry { node, gpus, is_revoked, .. } = self.ledger[key];
        let grant = Grant { key, session, ask, node, gpus, locality: Locality::Anywhere };
        (!is_revoked).then_some(grant)
    }

    /// What a grant was asked for.
    pub fn shape_of(&self, grant: GrantKey) -> Option<Shape> {
        let demand = &self.demands[self.ledger.entries.get(grant)?.demand];
        let Asked { resources, require } = self.shapes[demand.asked_shape()].asked.clone();
        Some(Shape { resources, require, time_limit: demand.class.time_limit })
    }

    /// Enters a grant from before a restart, whether or not its node has room.
    pub fn adopt(
        &mut self,
        now: Moment,
        session: SessionKey,
        request: &Request,
        found: Adoption,
    ) -> Option<Grant> {
        if !self.sessions.contains_key(session) {
            return None;
        }
        if let Some(ask) = found.ask {
            self.drop_ask(now, session, ask);
        }
        let key = self.demand_for(session, request);
        let need = &self.shapes[self.demands[key].class.shape].fit.need;
        self.nodes.count_runnable(need, 1);
        self.nodes.take(found.node, need, found.gpus);
        self.mark_stale(key);
        if self.binds_demands_together(&self.sessions[session], 0) {
            self.mark_session_stale(session);
        }
        let placement =
            Placement { node: found.node, gpus: found.gpus, locality: Locality::Anywhere };
        let grant = self.enter_grant(now, found.since, key, found.ask, placement);
        self.note_adoption_in_allotments(grant.key);
        Some(grant)
    }

    /// Closes the nodes and frees their grants. It reads the whole ledger, so pass many at once.
    pub fn lose_nodes(&mut self, now: Moment, lost: &[NodeKey], decisions: &mut Decisions) {
        for &node in lost {
            self.nodes.set_open(node, false);
            self.nodes.set_in_service(node, false);
        }
        let lost: HashSet<_> = lost.iter().collect();
        self.note_losses_in_allotments(|node| lost.contains(&node));
        let on_lost_nodes = self.ledger.entries.values().filter(|entry| lost.contains(&entry.node));
        let revocations: Vec<_> =
            on_lost_nodes.map(|entry| self.revocation(entry, RevokeReason::NodeLost)).collect();
        for revocation in &revocations {
            self.drop_ask(now, revocation.session, revocation.ask);
        }
        decisions.revocations.extend(revocations);
    }

    pub(crate) fn revocation(&self, entry: &LedgerEntry, reason: RevokeReason) -> Revocation {
        Revocation { session: self.demands[entry.demand].session, ask: entry.ask, reason }
    }

    /// Grants the demand one unit, whose room has already been taken from the nodes.
    #[inline]
    pub(crate) fn grant_unit(
        &mut self,
        now: Moment,
        key: DemandKey,
        placements: &[Placement],
        decisions: &mut Decisions,
    ) {
        let demand = &mut self.demands[key];
        if demand.has_held {
            demand.has_held = false;
            self.pools.note_drain(demand.account);
        }
        self.firm_holds.remove(key);
        if demand.wait.is_overdue() {
            self.waits.relist(key, demand.account, demand.wait, Wait::Since(now));
            demand.wait = Wait::Since(now);
        }
        let ask = demand.queue.pop();
        demand.pending -= 1;
        let had_preference =
            ask.as_ref().map_or(!demand.prefer.is_empty(), |ask| ask.preferred > 0);
        if had_preference {
            demand.reach = placements[0].locality;
            demand.missed_since = None;
        }
        if demand.pending == 0 {
            demand.queue = AskQueue::default();
            demand.reach = Locality::default();
        }

        let session = demand.session;
        self.pools.note_grant(demand.account, now);
        let ask = ask.map(|ask| ask.id);
        for &placement in placements {
            let grant = self.enter_grant(now, now, key, ask, placement);
            self.note_grant_in_allotments(grant.key);
            decisions.grants.push(grant);
        }
        let session = &self.sessions[session];
        if !self.binds_demands_together(session, placements.len() as u64) {
            self.reorder_after_grant(key);
            return;
        }
        for demand in session.demands.clone() {
            self.reorder(demand);
        }
    }

    /// Whether a grant or a release changes what the session's other demands may have. If it has
    /// left the session with just `at_turning_point` grants, its job has begun or ceased to run.
    #[inline]
    fn binds_demands_together(&self, session: &Session, at_turning_point: u64) -> bool {
        session.spec.max_running.is_some()
            || (session.running == at_turning_point && self.pools.limits_jobs(session.account))
    }

    /// Records one grant, made at `since`, whose room has been taken from its node.
    #[inline]
    fn enter_grant(
        &mut self,
        now: Moment,
        since: Moment,
        key: DemandKey,
        ask: Option<AskId>,
        placement: Placement,
    ) -> Grant {
        let Placement { node, gpus, locality } = placement;
        let demand = &mut self.demands[key];
        demand.granted += 1;
        let session = &mut self.sessions[demand.session];
        let ask = ask.unwrap_or_else(|| session.take_ask_id());
        let entry = LedgerEntry { demand: key, ask, gpus, since, node, is_revoked: false };
        let grant = self.ledger.entries.insert(entry);
        session.asks.insert(ask, AskState::Granted(grant));
        session.running += 1;
        session.has_been_served = true;
        session.was_preempted = false;
        if session.running == 1 {
            self.pools.count_running_job(demand.account, true);
        }
        // It now stands behind a job that began to wait at the moment of this grant.
        session.waiting_since = since + INSTANT;

        let load = self.shapes[demand.class.shape].load;
        if let Some(meter) = &mut session.meter {
            meter.hold(now, load.amount(), since == now);
        }
        self.pools.change_use(demand.account, now, |used| *used += load);
        if let Some(stay) = demand.class.longest_stay() {
            self.ledger.ending.insert((since + stay, grant));
        }
        if let Some(id) = session.spec.reservation {
            self.guarantees.entry(id).used += load;
        }
        Grant { key: grant, session: demand.session, ask, node, gpus, locality }
    }

    /// Undoes [`Self::enter_grant`], and gives the room back to the node.
    #[inline]
    fn free_grant(&mut self, now: Moment, grant: GrantKey) -> LedgerEntry {
        self.forget_grant_in_allotments(now, grant);
        let entry = self.ledger.entries.remove(grant).expect("a granted ask is in the ledger");
        let LedgerEntry { demand: key, gpus, since, node, .. } = entry;
        self.demands[key].granted -= 1;
        let demand = &self.demands[key];
        let session = &mut self.sessions[demand.session];
        let shape = &self.shapes[demand.class.shape];
        let load = shape.load;

        self.pools.note_release(demand.account, now, since, load);
        session.running -= 1;
        if let Some(meter) = &mut session.meter {
            meter.free(now, load.amount());
        }
        if session.running == 0 {
            self.pools.count_running_job(demand.account, false);
        }
        self.nodes.give(node, &shape.fit.need, gpus);
        self.nodes.count_runnable(&shape.fit.need, -1);
        self.pools.change_use(demand.account, now, |used| *used -= load);
        if let Some(stay) = demand.class.longest_stay() {
            self.ledger.ending.remove(&(since + stay, grant));
        }
        if let Some(id) = session.spec.reservation {
            self.guarantees.entry(id).used -= load;
        }

        if self.binds_demands_together(self.session(demand), 0) {
            self.mark_session_stale(demand.session);
        } else {
            self.mark_stale(key);
        }
        entry
    }
}
