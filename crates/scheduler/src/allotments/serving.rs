//! Granting the room of the open allotments, and withholding what cannot be granted yet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rota_model::ask::Locality;
use rota_model::reservation::Purpose;
use rota_model::{Amount, Moment, ReservationId};

use super::clearing::{Awaited, Limit};
use super::fit::millis;
use crate::calendar::{Ceiling, MARGIN, ceilings_of};
use crate::decisions::Decisions;
use crate::gangs::ranks_on_node;
use crate::keys::{DemandKey, NodeKey};
use crate::placement::{Placement, Placements};
use crate::room::{GpuSet, Room};
use crate::scheduler::Scheduler;
use crate::state::allotments::{OpenKey, OpenPart, Precedence};
use crate::state::demand::Demand;

/// The working state of one pass over the open allotments.
struct Round<'a> {
    moment: Moment,
    /// The same on the wall clock.
    now: i64,
    decisions: &'a mut Decisions,
    /// No more is granted once there are this many grants in `decisions`.
    stop_at: usize,
    /// For each reservation, its demands that no allotment has taken up yet.
    waiting: BTreeMap<ReservationId, Vec<Waiting>>,
    awaited: Vec<Awaited>,
}

struct Waiting {
    demand: DemandKey,
    units: u64,
}

/// Where in an allotment one unit goes.
struct Fitting {
    /// The index of a part, and the devices there, for each rank.
    ranks: Vec<(usize, GpuSet)>,
    /// What the unit takes from each part that it uses.
    rooms: BTreeMap<usize, Room>,
}

impl Scheduler {
    /// Opens the allotments that are due, grants their room, and withholds or clears what cannot be
    /// granted yet. It is the first step of a pass, and [`Self::return_withheld`] must be the last.
    pub(crate) fn serve_allotments(
        &mut self,
        moment: Moment,
        budget: usize,
        decisions: &mut Decisions,
    ) {
        self.allotments.wakeup = None;
        self.allotments.withheld_under.clear();
        self.allotments.awaiting_room.clear();
        self.allotments.provided_for.clear();
        if self.allotments.reservations.is_empty() {
            self.allotments.to_match.clear();
            return;
        }
        let now = self.allotments.wall(moment);
        self.open_and_close(now);
        for id in std::mem::take(&mut self.allotments.to_match) {
            self.match_grants(now, id, decisions);
        }
        let stop_at = decisions.grants.len().saturating_add(budget);
        let mut round = Round {
            moment,
            now,
            decisions,
            stop_at,
            waiting: BTreeMap::new(),
            awaited: Vec::new(),
        };
        let mut keys: Vec<OpenKey> = self.allotments.open.keys().copied().collect();
        // A task that is slow to stop delays its own reservation, and no other.
        let slow: BTreeSet<ReservationId> = self.allotments.lingering.values().copied().collect();
        keys.sort_by_cached_key(|&key| {
            let is_ahead_of_its_time = now < self.allotments.guard_start(key);
            (is_ahead_of_its_time, key.precedence, slow.contains(&key.id))
        });
        for key in keys {
            self.serve_allotment(&mut round, key);
        }
        self.clear_room(now, round.awaited, round.decisions);
    }

    /// Gives the nodes back the room that was withheld from this pass.
    pub(crate) fn return_withheld(&mut self) {
        self.allotments.last_withheld = std::mem::take(&mut self.allotments.withheld);
        for (&node, room) in &self.allotments.last_withheld {
            self.nodes.give_room(node, room);
        }
    }

    fn serve_allotment(&mut self, round: &mut Round<'_>, key: OpenKey) {
        let mut waiting = round.waiting.remove(&key.id).unwrap_or_else(|| {
            let waiting = self.waiting_demands(key.id);
            if key.precedence == Precedence::Room {
                self.note_who_is_provided_for(round.now, &waiting);
            }
            waiting
        });
        match key.precedence {
            Precedence::Maintenance => self.await_all_spare(round, key),
            Precedence::Deadline => self.serve_deadline(round, key, &mut waiting),
            Precedence::Room => self.serve_room(round, key, &mut waiting),
        }
        round.waiting.insert(key.id, waiting);
    }

    /// The reservation's demands that could use more units. A job that waits for its reservation to
    /// begin counts too, so that its room is cleared in time.
    fn waiting_demands(&self, id: ReservationId) -> Vec<Waiting> {
        let sessions =
            self.guarantees.all.get(&id).into_iter().flat_map(|guarantee| &guarantee.sessions);
        let mut waiting = Vec::new();
        for session in sessions.map(|&key| &self.sessions[key]) {
            for &key in &session.demands {
                let demand = &self.demands[key];
                let most = session.spec.max_running.map_or(u64::MAX, u64::from);
                let units =
                    if session.is_early { demand.pending.min(most) } else { self.usable(demand) };
                if units > 0 {
                    waiting.push(Waiting { demand: key, units });
                }
            }
        }
        waiting
    }

    /// Shares out the time that a reservation has left among its waiting demands, in order.
    fn note_who_is_provided_for(&mut self, now: i64, waiting: &[Waiting]) {
        // Each demand takes a part of the whole, from 0 to 1.
        let mut taken = 0.0;
        for next in waiting {
            let demand = &self.demands[next.demand];
            taken += next.units as f64 / self.turns_left(now, demand) as f64;
            if taken > 1.0 {
                return;
            }
            self.allotments.provided_for.insert(demand.session);
        }
    }

    /// Serves a deadline's allotment. It runs one unit at a time, and all of its room is kept for
    /// the next.
    fn serve_deadline(&mut self, round: &mut Round<'_>, key: OpenKey, waiting: &mut [Waiting]) {
        let group = self.allotments.allotment(key).group;
        let mut is_wanted = false;
        for next in waiting {
            let demand = &self.demands[next.demand];
            if next.units == 0 || self.session(demand).spec.group != group {
                continue;
            }
            let open = &self.allotments.open[&key];
            if open.covered > 0 {
                is_wanted = true;
                break;
            }
            let parts = open.parts.clone();
            let Some(fitting) = self.fit_unit(round, key, &parts, next.demand) else { continue };
            next.units -= 1;
            is_wanted = true;
            self.start_if_free(round, key, next.demand, &fitting);
            break;
        }
        if is_wanted || self.may_be_wanted_at_once(key.id, group) {
            self.await_all_spare(round, key);
        }
    }

    /// Whether a task of the group may turn up with no notice, though none waits: its job has yet
    /// to be submitted, waits for another job, or may retry.
    fn may_be_wanted_at_once(&self, id: ReservationId, group: u32) -> bool {
        let sessions =
            self.guarantees.all.get(&id).map_or(&[][..], |guarantee| &guarantee.sessions);
        if sessions.iter().all(|&key| self.sessions[key].spec.group < group) {
            return true;
        }
        let may_retry = self.allotments.layout(id).purpose == Purpose::Deadline { retries: true };
        let mut of_group = sessions
            .iter()
            .map(|&key| &self.sessions[key])
            .filter(|session| session.spec.group == group);
        of_group.any(|session| {
            let is_blocked = session.running == 0
                && session.demands.iter().all(|&demand| self.demands[demand].pending == 0);
            // A task that was preempted asks again once it has stopped.
            let is_stopping = || {
                self.allotments.stopping.values().any(|stopping| stopping.job == session.spec.job)
            };
            may_retry || is_blocked || is_stopping()
        })
    }

    /// Serves the allotment of a reservation of room. It takes as many units as fit, and keeps only
    /// the room that they need.
    fn serve_room(&mut self, round: &mut Round<'_>, key: OpenKey, waiting: &mut [Waiting]) {
        if waiting.is_empty() {
            return;
        }
        let mut parts = self.allotments.open[&key].parts.clone();
        for next in waiting {
            while next.units > 0 {
                let Some(fitting) = self.fit_unit(round, key, &parts, next.demand) else { break };
                next.units -= 1;
                for (&part, room) in &fitting.rooms {
                    parts[part].spare.subtract(room);
                }
                if self.start_if_free(round, key, next.demand, &fitting) {
                    continue;
                }
                for (part, room) in fitting.rooms {
                    self.await_on_node(round, key, parts[part].node, room);
                }
                let demand = &self.demands[next.demand];
                if next.units == 0 {
                    self.allotments.awaiting_room.insert(demand.session);
                }
                let amount = self.unit_load(demand).amount();
                for ceiling in self.ceilings_over(demand.account) {
                    self.await_under(round, key, ceiling, amount);
                }
            }
        }
    }

    /// Where in the spare room of `parts` a unit would go, if the allotment may take one.
    fn fit_unit(
        &mut self,
        round: &Round<'_>,
        key: OpenKey,
        parts: &[OpenPart],
        demand: DemandKey,
    ) -> Option<Fitting> {
        self.demands[demand].queue.skip_withdrawn();
        let demand = &self.demands[demand];
        let need = self.need(demand);
        let mut fitting = Fitting { ranks: Vec::new(), rooms: BTreeMap::new() };
        let mut left = demand.width();
        let mut in_order: Vec<_> = parts.iter().enumerate().collect();
        if demand.gang().per_node.is_some() {
            // The smallest part is left for the gang's remainder.
            in_order.sort_by_key(|(_, part)| Reverse(part.spare.copies(need)));
        }
        for (index, part) in in_order {
            if left == 0 || !part.spare.fits(need) || !self.suits(demand, part.node) {
                continue;
            }
            let mut spare = part.spare.clone().on_node(self.nodes.spec(part.node));
            let mut free = self.nodes.free(part.node).clone();
            for _ in 0..ranks_on_node(spare.copies(need), left, demand.gang()) {
                // Devices that no borrower has come first.
                free.lower_to(&spare);
                let gpus = if free.fits(need) {
                    free.pick_devices(need)
                } else {
                    spare.pick_devices(need)
                };
                spare.take(need, gpus);
                free.take(need, gpus);
                fitting.ranks.push((index, gpus));
                fitting.rooms.entry(index).or_default().give(need, gpus);
                left -= 1;
            }
        }
        (left == 0 && self.has_time_for(round, key, demand, &fitting)).then_some(fitting)
    }

    pub(super) fn suits(&self, demand: &Demand, node: NodeKey) -> bool {
        self.nodes.is_open(node)
            && self.nodes.has_labels_for(node, &self.shape(demand).fit)
            && !self.nodes.is_among(node, demand.wishes().exclude)
    }

    /// Whether a unit that starts as soon as it may would end in time, or could then be preempted.
    fn has_time_for(
        &self,
        round: &Round<'_>,
        key: OpenKey,
        demand: &Demand,
        fitting: &Fitting,
    ) -> bool {
        let open = &self.allotments.open[&key];
        let start = round.now.max(key.start);
        if key.precedence == Precedence::Deadline {
            let limit = demand.class.time_limit.map_or(0, millis);
            let extra_grace = self.extra_grace(demand);
            let overrun = start + limit + extra_grace - open.end;
            if overrun <= 0 {
                return true;
            }
            // A unit that the allotment was booked for has its turn, even if launches made it late.
            let has_turn = open.time_given + limit + extra_grace <= open.end - key.start
                || !self.has_allotment_past(open.end, self.session(demand));
            if !has_turn || self.usable(demand) == 1 && self.has_roomier_twin(round.now, key, limit)
            {
                return false;
            }
            if open.end + overrun <= open.end_with_allowance() {
                return true;
            }
        }
        let amount = self.unit_load(demand).amount();
        let pool = &self.pools.pool_of(demand.account).name;
        let is_booked_in_pool = self.allotments.allotment(key).pool.as_ref() == Some(pool);
        if !is_booked_in_pool
            && !self.fits_under_ceilings(round.now, start..open.end, demand.account, amount)
        {
            return false;
        }
        let Some(span) = self.span_if_slow(
            self.allotments.moment(start),
            demand,
            self.is_preemptible_after_allotment(demand),
        ) else {
            return true;
        };
        // Whoever comes next has allowed for the cluster's grace period, if they depend on it.
        if span.end - self.cluster_grace() <= open.end {
            return true;
        }
        let beyond = open.end..span.end;
        let fits_on_nodes = fitting.rooms.iter().all(|(&part, room)| {
            let unreserved = self.allotments.unreserved(
                &self.nodes,
                open.parts[part].node,
                round.now,
                beyond.clone(),
            );
            unreserved.is_none_or(|unreserved| unreserved.covers(room))
        });
        fits_on_nodes && self.fits_under_ceilings(round.now, beyond, demand.account, amount)
    }

    /// Whether another of the group's open allotments is vacant, and has all of `limit` left.
    fn has_roomier_twin(&self, now: i64, key: OpenKey, limit: i64) -> bool {
        let group = self.allotments.allotment(key).group;
        self.allotments.open_of(key.id).filter(|&other| other > key).any(|other| {
            let open = &self.allotments.open[&other];
            let has_time = now.max(other.start) + limit <= open.end;
            open.covered == 0 && has_time && self.allotments.allotment(other).group == group
        })
    }

    /// Whether nobody else has reserved this room before the allotment, with its guard, begins.
    pub(super) fn is_free_until_start(
        &self,
        now: i64,
        key: OpenKey,
        node: NodeKey,
        room: &Room,
    ) -> bool {
        let before = now..self.allotments.guard_start(key);
        let unreserved = self.allotments.unreserved(&self.nodes, node, now, before);
        unreserved.is_none_or(|unreserved| unreserved.covers(room))
    }

    /// Grants a unit in an allotment, if its room is free now. Returns whether it did.
    fn start_if_free(
        &mut self,
        round: &mut Round<'_>,
        key: OpenKey,
        demand_key: DemandKey,
        fitting: &Fitting,
    ) -> bool {
        if round.decisions.grants.len() >= round.stop_at {
            self.allotments.wake_by(round.now);
            return false;
        }
        if !self.is_free(round.now, key, &self.demands[demand_key], fitting) {
            if key.start > round.now {
                self.allotments.wake_by(key.start);
            }
            return false;
        }
        let demand = &self.demands[demand_key];
        let need = &self.shapes[demand.class.shape].fit.need;
        let is_preemptible = self.is_preemptible_after_allotment(demand);
        let open = &self.allotments.open[&key];
        let mut placements = Placements::new();
        for &(part, gpus) in &fitting.ranks {
            let node = open.parts[part].node;
            self.nodes.take(node, need, gpus);
            placements.push(Placement { node, gpus, locality: Locality::Anywhere });
        }
        self.count_turn(key, demand_key);
        let first = round.decisions.grants.len();
        self.grant_unit(round.moment, demand_key, &placements, round.decisions);
        for (grant, &(part, _)) in round.decisions.grants[first..].iter().zip(&fitting.ranks) {
            // It was not tested against the calendars, so only the allotment protects it.
            self.allotments.pins.remove(&(grant.node, grant.key));
            self.pin_if_slow(grant.key, is_preemptible);
            self.cover(round.now, key, part, grant.key);
        }
        true
    }

    fn is_free(&self, now: i64, key: OpenKey, demand: &Demand, fitting: &Fitting) -> bool {
        let parts = &self.allotments.open[&key].parts;
        let unit = self.unit_load(demand);
        let before = now..self.allotments.guard_start(key);
        let is_free_on = |(&part, room): (&usize, &Room)| {
            let node = parts[part].node;
            self.nodes.free(node).covers(room) && self.is_free_until_start(now, key, node, room)
        };
        self.usable(demand) > 0
            && !self.follows_a_running_task(now, key)
            && fitting.rooms.iter().all(is_free_on)
            && self.pools.ceiling_passed(demand.account, unit).is_none()
            && self.fits_beside_withheld(demand)
            && self.fits_under_ceilings(now, before, demand.account, unit.amount())
    }

    /// Whether a deadline's allotment has yet to begin, and takes over from one that still runs a task.
    /// Its guard has room for either, but not for both.
    fn follows_a_running_task(&self, now: i64, key: OpenKey) -> bool {
        if key.precedence != Precedence::Deadline || key.start <= now {
            return false;
        }
        let mut others = self.allotments.open_of(key.id).map(|other| &self.allotments.open[&other]);
        others.any(|other| other.covered > 0 && other.end <= key.start)
    }

    fn await_all_spare(&mut self, round: &mut Round<'_>, key: OpenKey) {
        let parts = self.allotments.open[&key].parts.iter().filter(|part| !part.spare.is_nothing());
        let spare: Vec<(NodeKey, Room)> =
            parts.map(|part| (part.node, part.spare.clone())).collect();
        if spare.is_empty() {
            return;
        }
        let amount = spare.iter().map(|(_, room)| room.amount()).sum();
        for (node, room) in spare {
            self.await_on_node(round, key, node, room);
        }
        let Some(pool) = &self.allotments.allotment(key).pool else { return };
        for ceiling in ceilings_of(&self.config, pool, &self.allotments.layout(key.id).user) {
            self.await_under(round, key, ceiling, amount);
        }
    }

    /// Notes that an allotment needs room on a node, and withholds it once that is soon.
    fn await_on_node(&mut self, round: &mut Round<'_>, key: OpenKey, node: NodeKey, room: Room) {
        let is_short = !self.nodes.free(node).covers(&room);
        let is_soon = self.begins_soon(round.now, key);
        if is_soon {
            self.nodes.take_room(node, &room);
            self.allotments.withheld.entry(node).or_default().add(&room);
        }
        let span = key.start..self.allotments.open[&key].end;
        round.awaited.push(Awaited {
            key,
            limit: Limit::Node(node),
            room,
            span,
            may_be_short: is_short || !is_soon,
        });
    }

    /// The same under a ceiling.
    fn await_under(
        &mut self,
        round: &mut Round<'_>,
        key: OpenKey,
        ceiling: Ceiling,
        amount: Amount,
    ) {
        let is_soon = self.begins_soon(round.now, key);
        let used = self.used_under(&ceiling.subject);
        let withheld = self.allotments.withheld_under.entry(ceiling.subject.clone()).or_default();
        let is_short = !(used + *withheld + amount).fits_in(ceiling.limit);
        if is_soon {
            *withheld += amount;
        }
        let span = key.start..self.allotments.open[&key].end;
        let room = Room::under_ceiling(amount);
        round.awaited.push(Awaited {
            key,
            limit: Limit::Ceiling(ceiling),
            room,
            span,
            may_be_short: is_short || !is_soon,
        });
    }

    /// Whether a borrower that started now might not be gone in time. If not, it sets the alarm.
    fn begins_soon(&mut self, now: i64, key: OpenKey) -> bool {
        let soon_from = key.start - self.cluster_grace() - MARGIN;
        if now < soon_from {
            self.allotments.wake_by(soon_from);
        }
        now >= soon_from
    }
}
