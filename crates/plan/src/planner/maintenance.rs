//! Admitting maintenance: nodes that are kept clear for a time.

use std::ops::Range;

use rota_model::layout::{Allotment, Layout};
use rota_model::reservation::{Purpose, RefusalReason};
use rota_model::{Invalid, Name, ReservationId, Timestamp, invalid, limits};
use rota_scheduler::calendar::{Held, Subject};

use super::books::Books;
use super::placing::{Accepted, Placing};
use crate::booking::Booking;
use crate::nodes::wants::blank_layout;
use crate::problem::check_name_and_times;
use crate::refusal::Refusal;
use crate::reservation::Allocation;

/// Every test of a node's calendar reads the list of maintenance, so it is kept short.
const MOST_WINDOWS: usize = 1000;

impl Books {
    /// Places maintenance, and leaves the books as they were. Each reservation in its way must be
    /// able to move, or the maintenance is refused. The outer error is for a malformed request.
    pub(super) fn place_maintenance(
        &mut self,
        id: ReservationId,
        placing: Placing<'_>,
    ) -> Result<Result<Accepted, Refusal>, Invalid> {
        let Placing { now, user, request, held, .. } = placing;
        let Purpose::Maintenance { nodes } = &request.purpose else {
            unreachable!("it is maintenance")
        };
        let span = request.arrival.0.max(now.0)..request.deadline.0;
        check_name_and_times(now.0, request)?;
        self.check_maintenance(now, nodes, &span, request.stages.len())?;

        let includes = |node: &Name| nodes.is_empty() || nodes.contains(node);
        if let Some((node, until)) =
            last_pin(held, includes).filter(|&(_, until)| until > span.start)
        {
            return Ok(Err(refusal(format!(
                "a task on {node} cannot be preempted, and may run until {}; begin then, or cancel it",
                Timestamp(until)
            ))));
        }
        let allotment = Allotment { start: span.start, end: span.end, ..Allotment::default() };
        let layout =
            Layout { allotments: vec![allotment], ..blank_layout(&self.cluster, user, request) };
        let guarded = span.start - layout.guard..span.end;
        let is_in_the_way = |allotment: &Allotment| {
            allotment.start < guarded.end
                && guarded.start.max(now.0) < allotment.end
                && allotment.parts.iter().any(|part| includes(&part.node))
        };

        self.cluster.add(id, &layout);
        let made_way = self.make_way(now, held, guarded.start, &is_in_the_way);
        self.cluster.remove(id, &layout);
        Ok(made_way.map(|others| Accepted { allocation: Allocation::default(), layout, others }))
    }

    fn check_maintenance(
        &self,
        now: Timestamp,
        nodes: &[Name],
        span: &Range<i64>,
        stages: usize,
    ) -> Result<(), Invalid> {
        if span.is_empty() {
            return Err(invalid!("maintenance must end after it begins; give a later end"));
        }
        if stages > 0 {
            return Err(invalid!(
                "maintenance takes whole nodes, and has no stages; leave them out"
            ));
        }
        if nodes.len() > limits::CONSTRAINTS {
            return Err(invalid!(
                "maintenance may name {} nodes; name none for all",
                limits::CONSTRAINTS
            ));
        }
        if let Some(unknown) = nodes.iter().find(|name| !self.cluster.knows(name)) {
            return Err(invalid!("there is no node {unknown:?}; see `rota nodes`"));
        }
        let planned = self
            .bookings
            .values()
            .filter(|booking| booking.is_maintenance() && booking.is_live(now));
        if planned.count() >= MOST_WINDOWS {
            return Err(invalid!(
                "{MOST_WINDOWS} maintenance windows are planned already; cancel one"
            ));
        }
        Ok(())
    }

    /// The new versions of the bookings that are in the way, oldest first. Those that repeat stay,
    /// and lose the repeats that meet the maintenance.
    fn make_way(
        &mut self,
        now: Timestamp,
        held: &[Held],
        from: i64,
        is_in_the_way: &dyn Fn(&Allotment) -> bool,
    ) -> Result<Vec<(ReservationId, Booking)>, Refusal> {
        let mut displaced = Vec::new();
        for &(_, id) in self.by_end.range((from, ReservationId(0))..) {
            let booking = &self.bookings[&id];
            if booking.layout.iter().flat_map(|layout| &layout.allotments).any(is_in_the_way) {
                displaced.push((id, booking.clone()));
            }
        }
        displaced.sort_by_key(|(id, booking)| (booking.reservation.accepted_at, *id));

        let mut moved = Vec::new();
        let mut stuck = None;
        for (id, old) in &displaced {
            let mut allotments = old.layout.iter().flat_map(|layout| &layout.allotments);
            let has_begun = allotments.any(|allotment| {
                allotment.start <= now.0 + self.lead() && is_in_the_way(allotment)
            });
            self.unplace(*id, is_in_the_way);
            if has_begun
                || !self.place_again(now, *id, held, Some("its nodes are needed for maintenance"))
            {
                stuck = Some((*id, &old.reservation.user));
                break;
            }
            moved.push((*id, self.bookings[id].clone()));
        }
        for (id, old) in &displaced {
            self.enter(*id, old.clone());
        }
        match stuck {
            Some((id, user)) => Err(refusal(format!(
                "reservation {id}, of {user}, needs those nodes then and has nowhere else to go; \
                 choose another time, or cancel it first"
            ))),
            None => Ok(moved),
        }
    }
}

/// The included node on which a task that cannot be preempted may run longest, and until when.
fn last_pin(held: &[Held], includes: impl Fn(&Name) -> bool) -> Option<(&Name, i64)> {
    let pins = held.iter().filter_map(|held| match &held.subject {
        Subject::Node(node) if held.is_pinned && includes(node) => Some((node, held.span.end)),
        _ => None,
    });
    pins.max_by_key(|&(_, until)| until)
}

fn refusal(message: String) -> Refusal {
    Refusal { reason: RefusalReason::Capacity, message, earliest_deadline: None }
}
