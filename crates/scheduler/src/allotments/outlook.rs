//! What the calendars say about when a demand will start, and why it waits.

use foldhash::HashMap;
use rota_model::layout::Allotment;
use rota_model::reservation::Purpose;
use rota_model::units::Span;
use rota_model::view::{Explanation, Reason};
use rota_model::{Moment, ReservationId};

use super::fit::millis;
use crate::calendar::MARGIN;
use crate::gangs::gang_fits;
use crate::keys::{NodeKey, SessionKey};
use crate::scheduler::Scheduler;
use crate::state::demand::Demand;
use crate::state::session::Session;

/// How many times on the calendars are tried for one estimate.
const MOST_TRIES: usize = 256;
/// How many kinds of demand have their estimates checked against the calendars at once.
const MOST_CHECKED: usize = 64;
/// How many of a reservation's allotments are read in each pass to see what time it has left.
const MOST_COUNTED: usize = 256;

impl Scheduler {
    /// Brings estimates that were made from totals into line with the calendars. Nothing starts where
    /// a reservation forbids it, and a reserved job starts when its allotment does at the latest.
    pub(crate) fn fit_estimates_to_calendars(
        &self,
        now: Moment,
        estimates: &mut HashMap<SessionKey, Option<Moment>>,
    ) {
        if self.allotments.calendars.is_empty() {
            return;
        }
        let mut checked = HashMap::default();
        for (key, session) in &self.sessions {
            let mut demands = session.demands.iter().map(|&demand| &self.demands[demand]);
            let Some(demand) = demands.find(|demand| demand.pending > 0) else { continue };
            let mut start = estimates.get(&key).copied().flatten();
            if start.is_none() && estimates.contains_key(&key) && checked.len() < MOST_CHECKED {
                // If a reservation is all that stops it, no end of a task can tell when it starts.
                start = self
                    .describe_reservation_in_the_way(now, demand)
                    .map(|_| now)
                    .filter(|_| self.has_free_room_for(demand));
            }
            if let Some(from) = start {
                let kind = (&demand.class, demand.account, from);
                if checked.len() < MOST_CHECKED {
                    checked
                        .entry(kind)
                        .or_insert_with(|| self.first_start_beside_reservations(now, demand, from));
                }
                // No estimate is better than one that a reservation may contradict.
                let is_sure = self.span_to_check(now, demand).is_none()
                    && !self.allotments.calendars.has_maintenance();
                start = checked.get(&kind).copied().unwrap_or(start.filter(|_| is_sure));
            }
            let reserved = self.next_allotment_start(now, demand);
            if reserved.is_some() || estimates.contains_key(&key) {
                estimates.insert(key, start.into_iter().chain(reserved).min());
            }
        }
    }

    fn has_free_room_for(&self, demand: &Demand) -> bool {
        let usable = self.usable_nodes(demand);
        gang_fits(demand.gang(), usable.map(|node| self.nodes.free(node).copies(self.need(demand))))
    }

    /// Why the demand waits, if that is for its own reservation or because of another's.
    pub(crate) fn explain_by_calendars(&self, now: Moment, demand: &Demand) -> Option<Explanation> {
        if self.allotments.calendars.is_empty() {
            return None;
        }
        let session = self.session(demand);
        let mut advice = None;
        let message = if let Some(start) = self.next_allotment_start(now, demand) {
            let id = session.spec.reservation?;
            match start.since(now).as_millis().div_ceil(1000) as u64 {
                0 if !self.allotments.stopping.is_empty() => {
                    format!("other tasks have been told to stop to make room for reservation {id}")
                }
                0 => return None,
                seconds => format!(
                    "waits for reservation {id} to begin, which is within {}",
                    Span::secs(seconds)
                ),
            }
        } else if self.usable(demand) > 0
            && self.pools.ceiling_passed(demand.account, self.unit_load(demand)).is_none()
        {
            advice =
                demand.class.pinned.then(|| "shorten --time, or leave out --no-requeue".to_owned());
            format!(
                "needs {}, {}",
                self.shape(demand).asked.resources,
                self.describe_reservation_in_the_way(now, demand)?
            )
        } else {
            return None;
        };
        Some(Explanation {
            reason: Some(Reason::Reservation),
            message,
            advice,
            estimated_start: None,
        })
    }

    /// The allotments for a session that have not ended, each with its start.
    fn allotments_for(&self, session: &Session) -> impl Iterator<Item = (i64, &Allotment)> {
        let id = session.spec.reservation;
        let laid_out = id.and_then(|id| self.allotments.reservations.get(&id));
        let open = id.into_iter().flat_map(|id| self.allotments.open_of(id));
        let open = open.map(|key| (key.start, self.allotments.allotment(key)));
        let later = laid_out.into_iter().flat_map(|laid_out| {
            let later = laid_out.layout.allotments[laid_out.next..].iter();
            later.map(|allotment| (allotment.start + laid_out.shift, allotment))
        });
        let has_groups = laid_out.is_some_and(|laid_out| laid_out.layout.purpose != Purpose::Room);
        let group = session.spec.group;
        open.chain(later).filter(move |(_, allotment)| !has_groups || allotment.group == group)
    }

    pub(super) fn has_allotment_left(&self, session: &Session) -> bool {
        self.allotments_for(session).next().is_some()
    }

    pub(super) fn has_allotment_past(&self, time: i64, session: &Session) -> bool {
        self.allotments_for(session)
            .any(|(start, allotment)| start + (allotment.end - allotment.start) > time)
    }

    /// How many of the demand's units could run to their limit in what is left of a reservation, by
    /// the size of its containers alone.
    pub(super) fn turns_left(&self, now: i64, demand: &Demand) -> u64 {
        let Some(limit) = demand.class.time_limit.map(millis) else { return 0 };
        let amount = self.shape(demand).load.amount();
        let mut turns: u64 = 0;
        for (start, allotment) in self.allotments_for(self.session(demand)).take(MOST_COUNTED) {
            let time_left = start + (allotment.end - allotment.start) - start.max(now);
            let ranks =
                amount.copies_in(allotment.container.amount).saturating_mul(allotment.count());
            turns = turns.saturating_add(
                (ranks / demand.width()).saturating_mul((time_left / limit.max(1)) as u64),
            );
        }
        turns
    }

    /// Whether the allotments see to the demand, so that its reservation's guarantee need not. They
    /// do not if some are missing, or if a unit is too large for any of them.
    pub(crate) fn is_served_by_allotments(&self, id: ReservationId, demand: &Demand) -> bool {
        let Some(laid_out) = self.allotments.reservations.get(&id) else { return false };
        if laid_out.layout.is_partial {
            return false;
        }
        if matches!(laid_out.layout.purpose, Purpose::Deadline { .. }) {
            return true;
        }
        self.allotments.open_of(id).any(|key| {
            let parts = self.allotments.open[&key]
                .parts
                .iter()
                .filter(|part| self.suits(demand, part.node));
            let mut copies: Vec<u64> =
                parts.map(|part| part.whole.copies(self.need(demand))).collect();
            copies.sort_unstable();
            gang_fits(demand.gang(), copies.into_iter().rev())
        })
    }

    /// When the next allotment for the demand begins, if it has one that none of its tasks is in.
    fn next_allotment_start(&self, now: Moment, demand: &Demand) -> Option<Moment> {
        let session = self.session(demand);
        let id = session.spec.reservation?;
        let is_vacant = |start: i64, allotment: &Allotment| {
            let mut open = self.allotments.open_of(id).filter(|key| key.start == start);
            let key = open.find(|&key| std::ptr::eq(self.allotments.allotment(key), allotment));
            key.is_none_or(|key| self.allotments.open[&key].covered == 0)
        };
        let vacant =
            self.allotments_for(session).filter(|&(start, allotment)| is_vacant(start, allotment));
        let start = vacant.map(|(start, _)| start).min()?;
        Some(self.allotments.moment(start).max(now))
    }

    /// The first time from `from` on at which the calendars let a unit of the demand start outside
    /// any allotment, and run to its limit if it cannot be preempted.
    fn first_start_beside_reservations(
        &self,
        now: Moment,
        demand: &Demand,
        from: Moment,
    ) -> Option<Moment> {
        let calendars = &self.allotments.calendars;
        if calendars.is_empty() {
            return Some(from);
        }
        let wall = self.allotments.wall(now);
        let length = match self.span_to_check(now, demand) {
            Some(span) => span.end - span.start,
            None => self.cluster_grace() + MARGIN,
        };
        let usable: Vec<NodeKey> = self.usable_nodes(demand).collect();
        let amount = self.unit_load(demand).amount();
        let mut start = self.allotments.wall(from);
        for _ in 0..MOST_TRIES {
            let span = start..start.saturating_add(length);
            let copies_on = |&node: &NodeKey| {
                let unreserved = self.allotments.unreserved(&self.nodes, node, wall, span.clone());
                unreserved.as_ref().unwrap_or(self.nodes.total(node)).copies(self.need(demand))
            };
            if gang_fits(demand.gang(), usable.iter().map(copies_on))
                && self.fits_under_ceilings(wall, span, demand.account, amount)
            {
                return Some(self.allotments.moment(start));
            }
            let of_nodes =
                usable.iter().filter_map(|&node| self.allotments.calendar_of(&self.nodes, node));
            let ceilings = self.ceilings_over(demand.account);
            let of_ceilings =
                ceilings.iter().filter_map(|ceiling| calendars.find(&ceiling.subject));
            let changes =
                of_nodes.chain(of_ceilings).filter_map(|id| calendars.next_chance(id, start, 0));
            start = changes.min()?;
        }
        None
    }

    /// A reservation that keeps the demand off a node where it has room now, in words.
    fn describe_reservation_in_the_way(&self, now: Moment, demand: &Demand) -> Option<String> {
        if self.allotments.calendars.is_empty() {
            return None;
        }
        let wall = self.allotments.wall(now);
        let soon = wall..wall + self.cluster_grace() + MARGIN;
        let span = self.span_to_check(now, demand).unwrap_or(soon);
        let need = self.need(demand);
        let usable = self.usable_nodes(demand);
        let with_room: Vec<NodeKey> =
            usable.filter(|&node| self.nodes.free(node).fits(need)).collect();
        let copies_on = |&node: &NodeKey| self.nodes.free(node).copies(need);
        let allowed_on = |node: &NodeKey| {
            let mut room = self.nodes.free(*node).clone();
            if let Some(withheld) = self.allotments.last_withheld.get(node) {
                room.subtract(withheld);
            }
            room.copies(need).min(self.copies_beside_reservations(now, demand, *node))
        };
        let gang = demand.gang();
        let has_room = gang_fits(gang, with_room.iter().map(copies_on));
        let is_allowed = gang_fits(gang, with_room.iter().map(allowed_on));
        if (!has_room || is_allowed) && self.fits_beside_reservations(now, demand) {
            return None;
        }

        let mut usable = self.usable_nodes(demand);
        let maintenance = usable.find_map(|node| {
            let calendar = self.allotments.calendar_of(&self.nodes, node)?;
            self.allotments.calendars.maintenance_in(calendar, span.clone())
        });
        let what =
            maintenance.map_or("a reservation".to_owned(), |(id, _)| format!("maintenance {id}"));
        Some(if demand.class.pinned {
            format!("cannot be preempted, and would run into {what}")
        } else {
            format!("and the room for it is kept for {what}")
        })
    }
}
