//! Finding times and nodes for a request, among the other bookings.

use std::sync::Arc;

use rota_model::layout::Layout;
use rota_model::reservation::ReservationRequest;
use rota_model::{Invalid, Name, ReservationId, Timeline, Timestamp};
use rota_scheduler::calendar::{Held, MARGIN};

use super::books::Books;
use crate::booking::Booking;
use crate::nodes::packer::Rules;
use crate::nodes::placer::{Movable, Placement, Placer};
use crate::nodes::wants::Wants;
use crate::refusal::Refusal;
use crate::reservation::Allocation;
use crate::search::Search;

/// At most this many reservations are given other nodes to admit one request.
const MOST_MOVED: usize = 16;
/// They are chosen among this many, the first to end after the request's arrival.
const MOST_CONSIDERED: usize = 1000;
/// A reservation with more allotments than this keeps its nodes.
const MOST_ALLOTMENTS_MOVED: usize = 64;

/// A request, and what it must work around.
#[derive(Clone, Copy)]
pub(super) struct Placing<'a> {
    pub(super) now: Timestamp,
    pub(super) user: &'a Name,
    pub(super) request: &'a ReservationRequest,
    pub(super) held: &'a [Held],
    /// The layout of an earlier version, whose nodes are tried first.
    pub(super) like: Option<&'a Layout>,
}

/// What a request would be given, and what must change for that.
pub(super) struct Accepted {
    pub(super) allocation: Allocation,
    pub(super) layout: Layout,
    pub(super) others: Vec<(ReservationId, Booking)>,
}

/// How hard to try, and whether anybody will read why it failed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    /// Move others if need be, and explain a refusal.
    Admission,
    Repair,
}

impl Books {
    /// Finds times and nodes for a request, and leaves the books as they were. Other reservations
    /// may be given other nodes for it. The outer error is for a malformed request.
    pub(super) fn place(
        &mut self,
        placing: Placing<'_>,
    ) -> Result<Result<Accepted, Refusal>, Invalid> {
        let placed = self.search(placing, Effort::Admission)?;
        let Placement { allocation, layout, moved } = match placed {
            Ok(placement) => placement,
            Err(refusal) => return Ok(Err(refusal.expect("an admission explains itself"))),
        };
        let with_layout = |(id, layout)| {
            (id, Booking { layout: Some(Arc::new(layout)), ..self.bookings[&id].clone() })
        };
        Ok(Ok(Accepted {
            allocation,
            layout,
            others: moved.into_iter().map(with_layout).collect(),
        }))
    }

    /// The same for what remains of a reservation. It moves no other.
    pub(super) fn place_remainder(&mut self, placing: Placing<'_>) -> Option<Placement> {
        self.search(placing, Effort::Repair).ok()?.ok()
    }

    fn search(
        &mut self,
        placing: Placing<'_>,
        effort: Effort,
    ) -> Result<Result<Placement, Option<Refusal>>, Invalid> {
        let Placing { now, user, request, held, like } = placing;
        let plan = &self.plans[&self.plan_key(request.pool.as_deref())];
        let problem = plan.problem(now, request)?;
        let agent = request.agent.unwrap_or(plan.config.agent);
        // The totals need not know of running work, since the nodes' test does.
        let unavailable = Timeline::new();
        let provisional_from = now.0 + self.lead() + MARGIN;
        let wants = Wants::new(&mut self.cluster, user, request);
        let held_sums = self.cluster.sum_held(held);
        let mut placer = Placer {
            search: Search { agent, ..Search::new(plan, user, &unavailable) },
            cluster: &mut self.cluster,
            request,
            wants: &wants,
            rules: Rules::around(&held_sums),
            like: like.map_or(&[], |layout| &layout.allotments),
        };
        if let Some(placement) = placer.place(&problem) {
            return Ok(Ok(placement));
        }
        if effort == Effort::Repair {
            return Ok(Err(None));
        }

        let near_start = problem.window.start - wants.blank.guard;
        let ending_later =
            self.by_end.range((near_start + 1, ReservationId(0))..).take(MOST_CONSIDERED);
        let mut movable = Vec::new();
        for &(_, id) in ending_later {
            let Booking { reservation, layout, .. } = &self.bookings[&id];
            let (Some(layout), Some(request)) = (layout, &reservation.request) else { continue };
            if movable.len() < MOST_MOVED
                && is_movable(layout, provisional_from, problem.window.end)
            {
                let wants = Wants::new(placer.cluster, &reservation.user, request);
                movable.push(Movable { id, layout: layout.clone(), wants });
            }
        }
        let placement = placer.place_by_moving(&problem, &movable);
        Ok(placement.ok_or_else(|| Some(placer.refusal(now.0, &problem, held))))
    }
}

/// Whether a layout is small, still provisional, and begins before `until`. It is provisional until
/// its borrowers are about to be given notice.
fn is_movable(layout: &Layout, provisional_from: i64, until: i64) -> bool {
    let Some(first) = layout.allotments.first() else { return false };
    !layout.is_partial
        && !first.parts.is_empty()
        && layout.allotments.len() <= MOST_ALLOTMENTS_MOVED
        && first.start >= provisional_from
        && first.start - layout.guard < until
}
