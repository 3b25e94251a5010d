//! What becomes of bookings when the cluster shrinks or changes.
//!
//! An allotment that has lost its nodes keeps its times, and its booking is *unplaced*. Other nodes
//! are sought for those times, and then other times. Apart from that, each plan's replanner moves or
//! drops whatever no longer fits in its total. A booking that stays unplaced is at risk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_model::config::Replanner;
use rota_model::layout::{Allotment, Layout};
use rota_model::reservation::{ChangeKind, Purpose, ReservationState};
use rota_model::{ReservationId, Timeline, Timestamp};
use rota_scheduler::calendar::Held;

use super::books::{Books, Damage, LOOKAHEAD};
use super::placing::Placing;
use crate::booking::Booking;
use crate::nodes::packer::{Packer, Rules};
use crate::nodes::wants::{Wants, allows, constraints_in_pool, unplaced_allotments};
use crate::replan::Dropped;
use crate::reservation::Reservation;
use crate::time::{DAY, FURTHEST};

/// The ids of the bookings that one repair has changed.
pub(super) type Changed = BTreeSet<ReservationId>;

const NODES_CHANGED: &str = "its nodes have changed";

impl Books {
    /// Unplaces the allotments whose nodes are lost or no longer suit them, and plans again the
    /// deadlines that have lost running tasks.
    pub(super) fn assess_damage(&mut self, now: Timestamp, held: &[Held], changed: &mut Changed) {
        let Damage { nodes_lost, lost_grants, .. } = std::mem::take(&mut self.damage);
        if nodes_lost {
            self.unplace_from_lost_nodes(now, changed);
        }
        let mut lost_outside: BTreeMap<ReservationId, Vec<u32>> = BTreeMap::new();
        for lost in lost_grants {
            let groups = lost_outside.entry(lost.reservation).or_default();
            let has_time_booked = lost.covered_until.is_some_and(|end| end > now.0);
            groups.extend((!has_time_booked).then_some(lost.group));
        }
        for (id, groups) in lost_outside {
            let Some(booking) = self.bookings.get(&id) else { continue };
            if booking.closed.is_some() || booking.request.deadline <= now {
                continue;
            }
            changed.insert(id);
            if !self.move_to_other_times(now, id, held, &groups, "a node was lost with its tasks") {
                self.mark(
                    now,
                    id,
                    "at risk, since a node was lost, and no time is left to run its tasks again",
                );
            }
        }
    }

    fn unplace_from_lost_nodes(&mut self, now: Timestamp, changed: &mut Changed) {
        let cluster = &self.cluster;
        let is_overbooked: Vec<bool> =
            cluster.nodes.iter().map(|node| cluster.is_overbooked(node, now.0)).collect();
        let mut broken: Vec<(ReservationId, Vec<bool>)> = Vec::new();
        for (&id, booking) in &self.bookings {
            let (Some(layout), Some(request)) = (&booking.layout, &booking.reservation.request)
            else {
                continue;
            };
            let has_lost_its_place = |allotment: &Allotment| {
                let constraints = constraints_in_pool(&cluster.config, request, allotment.stage);
                let still_suits = |node: usize| {
                    let spec = &cluster.nodes[node].spec;
                    !is_overbooked[node] && allows(&constraints, spec)
                };
                let is_ahead = allotment.end > now.0 || layout.period.is_some();
                is_ahead
                    && !allotment
                        .parts
                        .iter()
                        .all(|part| cluster.find(&part.node).is_some_and(still_suits))
            };
            if layout.allotments.iter().any(has_lost_its_place) {
                broken.push((id, layout.allotments.iter().map(has_lost_its_place).collect()));
            }
        }
        for (id, has_lost) in broken {
            let mut has_lost = has_lost.into_iter();
            self.unplace(id, |_| has_lost.next() == Some(true));
            changed.insert(id);
        }
    }

    /// Takes the chosen allotments of a booking off their nodes. `is_chosen` sees each, in order.
    pub(super) fn unplace(
        &mut self,
        id: ReservationId,
        mut is_chosen: impl FnMut(&Allotment) -> bool,
    ) {
        let mut booking = self.bookings[&id].clone();
        let Some(layout) = booking.layout.as_mut().map(Arc::make_mut) else { return };
        for allotment in &mut layout.allotments {
            if is_chosen(allotment) {
                allotment.parts.clear();
                layout.is_partial = true;
            }
        }
        self.enter(id, booking);
    }

    /// Repairs each plan's enforcement window by its totals. What it moves is left unplaced.
    pub(super) fn replan(&mut self, now: Timestamp, changed: &mut Changed) {
        let mut bookings: Vec<(ReservationId, Booking)> = Vec::new();
        for plan in self.plans.values_mut() {
            let outcome = plan.replan(now);
            let cause = format!("the plan shrank to {}", plan.capacity);
            for id in outcome.moved {
                let moved = self.bookings[&id].moved(now, plan.reservations[&id].clone(), &cause);
                bookings.push((id, Booking { layout: None, ..moved }));
            }
            for Dropped { id, obstacle } in outcome.dropped {
                let mut booking = self.bookings[&id].clone();
                if booking.closed.is_some() {
                    // What it had in the past lies ahead again, since the wall clock has gone back.
                    booking.reservation.allocation = Timeline::new().into();
                } else {
                    let message = format!("dropped, since {cause}, and {obstacle}");
                    booking = booking.closed(now, ReservationState::Dropped, message);
                }
                bookings.push((id, booking));
            }
        }
        for (id, booking) in bookings {
            self.damage.may_have_room = true;
            self.enter(id, booking);
            changed.insert(id);
        }
    }

    /// Marks the bookings that are overbooked beyond the enforcement window. They stay in place, but
    /// their owners should know now.
    pub(super) fn mark_overbooked(&mut self, now: Timestamp, changed: &mut Changed) {
        let mut marks = Vec::new();
        for plan in self.plans.values() {
            let message = format!(
                "at risk, since the plan shrank to {}, below what is booked for its time",
                plan.capacity
            );
            marks.extend(
                plan.overbooked(now.0..now.0 + LOOKAHEAD)
                    .into_iter()
                    .map(|id| (id, message.clone())),
            );
        }
        for (id, message) in marks {
            let booking = &self.bookings[&id];
            if booking.closed.is_none() && booking.last_change() != Some(ChangeKind::AtRisk) {
                self.mark(now, id, &message);
                changed.insert(id);
            }
        }
    }

    /// Seeks nodes for the unplaced bookings, oldest first, and marks those that find none.
    pub(super) fn place_unplaced(&mut self, now: Timestamp, held: &[Held], changed: &mut Changed) {
        self.damage.may_have_room = false;
        let mut waiting: Vec<ReservationId> = self.unplaced.iter().copied().collect();
        waiting.retain(|id| self.bookings[id].is_live(now));
        waiting.sort_by_key(|id| self.bookings[id].reservation.accepted_at);
        for id in waiting {
            let booking = &self.bookings[&id];
            let was_at_risk = booking.last_change() == Some(ChangeKind::AtRisk);
            let is_old_news = booking.history.last().is_some_and(|last| last.at < now);
            let plan = &self.plans[&self.plan_key(booking.request.pool.as_deref())];
            // What is further off keeps its times, since lost nodes may return before then.
            let is_near =
                booking.reservation.runs_in(plan.enforcement_window(now)).next().is_some();
            if self.place_again(now, id, held, is_near.then_some(NODES_CHANGED)) {
                let booking = &self.bookings[&id];
                if is_old_news && booking.last_change() == Some(ChangeKind::AtRisk) {
                    let message = "no longer at risk: it has room on the nodes again".to_owned();
                    self.enter(id, booking.changed(now, ChangeKind::Updated, message));
                }
                changed.insert(id);
            } else if !was_at_risk {
                self.mark(
                    now,
                    id,
                    "at risk, since the nodes in service have no room for all of it",
                );
                changed.insert(id);
            }
        }
    }

    fn mark(&mut self, now: Timestamp, id: ReservationId, message: &str) {
        self.enter(id, self.bookings[&id].changed(now, ChangeKind::AtRisk, message.to_owned()));
    }

    /// Gives an unplaced booking other nodes, or if there is a `cause` to tell its owner, other
    /// times. Returns whether it is placed.
    pub(super) fn place_again(
        &mut self,
        now: Timestamp,
        id: ReservationId,
        held: &[Held],
        cause: Option<&str>,
    ) -> bool {
        let booking = self.bookings[&id].clone();
        if let Some(old) = &booking.layout {
            self.cluster.remove(id, old);
        }
        let layout = self.other_nodes(now.0, &booking, held);
        if let Some(old) = &booking.layout {
            self.cluster.add(id, old);
        }
        if let Some(layout) = layout {
            self.enter(id, Booking { layout: Some(Arc::new(layout)), ..booking });
            return true;
        }
        cause.is_some_and(|cause| self.move_to_other_times(now, id, held, &[], cause))
    }

    /// A layout at the booking's own times, in which the allotments that have nodes keep them.
    fn other_nodes(&mut self, now: i64, booking: &Booking, held: &[Held]) -> Option<Layout> {
        let Reservation { user, request, allocation, .. } = &booking.reservation;
        let request = request.as_ref()?;
        let mut allotments = match &booking.layout {
            Some(layout) => layout.allotments.clone(),
            None => unplaced_allotments(request, &allocation.pieces),
        };
        if request.period.is_none() {
            allotments.retain(|allotment| allotment.end > now);
        }
        let (mut missing, kept): (Vec<_>, Vec<_>) =
            allotments.into_iter().partition(|allotment| allotment.parts.is_empty());
        let has_begun = missing.iter().any(|allotment| allotment.start < now);
        let is_deadline = request.purpose != Purpose::Room;
        if has_begun && is_deadline {
            // A task needs the whole of its time.
            return None;
        }
        // Room is better late than never, so borrowers do not stand in its way.
        let held = self.cluster.sum_held(held.iter().filter(|held| held.is_pinned || is_deadline));
        let wants = Wants::new(&mut self.cluster, user, request);
        let mut packer = Packer::new(&wants, Rules::around(&held));
        for allotment in kept {
            packer.keep(&self.cluster, allotment);
        }
        if request.period.is_none() {
            for allotment in &mut missing {
                allotment.start = allotment.start.max(now);
            }
        }
        packer.take_all(&self.cluster, &missing).then(|| packer.layout())
    }

    /// Plans what remains of a booking afresh. Returns whether that found a place.
    fn move_to_other_times(
        &mut self,
        now: Timestamp,
        id: ReservationId,
        held: &[Held],
        lost: &[u32],
        cause: &str,
    ) -> bool {
        let old = self.bookings[&id].clone();
        let Some(request) = old.reservation.what_remains(now.0, lost) else { return false };
        if self.plan_of(&old).config.replanner == Replanner::Drop {
            return false;
        }
        self.forget(id);
        let user = &old.reservation.user;
        let placing = Placing { now, user, request: &request, held, like: old.layout.as_deref() };
        let Some(placement) = self.place_remainder(placing) else {
            self.enter(id, old);
            return false;
        };
        let reservation = old.reservation.moved(now.0, request, placement.allocation);
        let layout = Some(Arc::new(placement.layout));
        self.enter(id, Booking { layout, ..old.moved(now, reservation, cause) });
        true
    }
}

impl Booking {
    /// The booking with new times, and their cause in its history.
    fn moved(&self, now: Timestamp, reservation: Reservation, cause: &str) -> Self {
        let next_run = reservation.runs_in(now.0..now.0 + FURTHEST + DAY).next();
        let start = next_run.map_or(now, |run| Timestamp(run.start));
        let message = format!("moved to {start}, since {cause}");
        Self { reservation, ..self.changed(now, ChangeKind::Moved, message) }
    }
}
