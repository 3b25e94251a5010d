//! The test that a grant outside any allotment must pass: it will be gone before a reservation needs
//! its room. And the record of the grants for which that took a look at the calendars.

use std::ops::Range;
use std::time::Duration;

use rota_model::reservation::Purpose;
use rota_model::{Amount, Moment};

use super::clearing::PERIOD;
use crate::calendar::{Ceiling, Query, Steps, Subject, ceilings_of};
use crate::gangs::gang_fits;
use crate::keys::{AccountId, GrantKey, NodeKey};
use crate::room::Room;
use crate::scheduler::Scheduler;
use crate::state::allotments::{Pin, gone_by};
use crate::state::demand::Demand;
use crate::state::ledger::LedgerEntry;
use crate::state::session::Session;

impl Scheduler {
    pub(super) fn cluster_grace(&self) -> i64 {
        millis(self.config.kill_grace.0)
    }

    /// How long the demand's tasks may take to stop.
    #[inline]
    pub(super) fn grace(&self, demand: &Demand) -> i64 {
        millis(self.session(demand).spec.grace.unwrap_or(self.config.kill_grace.0))
    }

    /// By how much that is longer than the cluster's grace period.
    pub(super) fn extra_grace(&self, demand: &Demand) -> i64 {
        (self.grace(demand) - self.cluster_grace()).max(0)
    }

    /// Whether the session's deadline now rests on its running tasks: its allotments have begun to
    /// open, so a task that was preempted might not find time in them.
    #[inline]
    pub(super) fn is_past_preemption(&self, session: &Session) -> bool {
        let reservation =
            session.spec.reservation.and_then(|id| self.allotments.reservations.get(&id));
        reservation.is_some_and(|laid_out| {
            matches!(laid_out.layout.purpose, Purpose::Deadline { .. })
                && laid_out.last_group_opened >= Some(session.spec.group)
        })
    }

    /// Whether a grant made to the demand now, outside any allotment, could be preempted.
    #[inline]
    fn is_preemptible(&self, demand: &Demand) -> bool {
        let has_limit = demand.class.time_limit.is_some();
        self.is_preemptible_after_allotment(demand)
            && !(has_limit && self.is_past_preemption(self.session(demand)))
    }

    /// Whether a grant made to the demand now, within an allotment, could be preempted once that ends.
    #[inline]
    pub(super) fn is_preemptible_after_allotment(&self, demand: &Demand) -> bool {
        let is_provided_for = demand.class.time_limit.is_some()
            && self.allotments.provided_for.contains(&demand.session);
        !demand.class.pinned && !is_provided_for
    }

    /// The time for which a grant made now must fit in the calendars. It is `None` if nothing is
    /// reserved, or if the grant can be preempted as quickly as any allotment needs.
    #[inline]
    pub(crate) fn span_to_check(&self, now: Moment, demand: &Demand) -> Option<Range<i64>> {
        if self.allotments.calendars.is_empty() {
            return None;
        }
        self.span_if_slow(now, demand, self.is_preemptible(demand))
    }

    pub(super) fn span_if_slow(
        &self,
        start: Moment,
        demand: &Demand,
        is_preemptible: bool,
    ) -> Option<Range<i64>> {
        let grace = self.grace(demand);
        if is_preemptible && grace <= self.cluster_grace() {
            return None;
        }
        let grace = grace.max(self.cluster_grace());
        let limit_end = self.allotments.wall(demand.end_if_started(start));
        let start = self.allotments.wall(start);
        Some(start..gone_by(limit_end, grace, is_preemptible, start))
    }

    /// How many of the demand's grants the node's calendar has room for, if they started now.
    pub(crate) fn copies_beside_reservations(
        &self,
        now: Moment,
        demand: &Demand,
        node: NodeKey,
    ) -> u64 {
        if !self.outlasts(node, demand, now) {
            return 0;
        }
        let Some(span) = self.span_to_check(now, demand) else { return u64::MAX };
        let room = self.allotments.unreserved(&self.nodes, node, span.start, span);
        room.map_or(u64::MAX, |room| room.copies(self.need(demand)))
    }

    /// What the demand may have of a node's free room.
    pub(crate) fn room_for(&self, now: Moment, demand: &Demand, node: NodeKey) -> Room {
        let mut room = self.nodes.free(node).clone();
        if let Some(span) = self.span_to_check(now, demand)
            && let Some(unreserved) =
                self.allotments.unreserved(&self.nodes, node, span.start, span)
        {
            room.lower_to(&unreserved);
        }
        room
    }

    /// Whether a unit that a reservation guarantees keeps to its pools' ceilings and the calendars.
    pub(crate) fn may_use_guarantee(&self, now: Moment, demand: &Demand) -> bool {
        self.pools.ceiling_passed(demand.account, self.unit_load(demand)).is_none()
            && self.fits_beside_reservations(now, demand)
    }

    /// Whether the reservations leave one more unit of the demand a place, under its ceilings and
    /// on some nodes. What runs there now and can be preempted does not count.
    #[inline]
    pub(crate) fn fits_beside_reservations(&self, now: Moment, demand: &Demand) -> bool {
        if self.allotments.calendars.is_empty() {
            return true;
        }
        // A task that is about to get its own room does not borrow, and risk being preempted.
        let is_awaited = |session| self.allotments.awaiting_room.contains(session);
        if is_awaited(&demand.session) || !self.fits_beside_withheld(demand) {
            return false;
        }
        let Some(span) = self.span_to_check(now, demand) else { return true };
        let amount = self.unit_load(demand).amount();
        if !self.fits_under_ceilings(span.start, span, demand.account, amount) {
            return false;
        }
        let copies_on = |node| {
            let if_empty = self.nodes.total(node).copies(self.need(demand));
            if_empty.min(self.copies_beside_reservations(now, demand, node))
        };
        let usable = self.usable_nodes(demand);
        gang_fits(demand.gang(), usable.map(copies_on)) || !self.could_ever_fit(now, demand)
    }

    /// Whether one more unit leaves the room that open allotments await under its ceilings.
    pub(super) fn fits_beside_withheld(&self, demand: &Demand) -> bool {
        if self.allotments.withheld_under.is_empty() {
            return true;
        }
        let unit = self.unit_load(demand).amount();
        self.ceilings_over(demand.account).iter().all(|ceiling| {
            let withheld = self.allotments.withheld_under.get(&ceiling.subject).copied();
            (self.used_under(&ceiling.subject) + withheld.unwrap_or_default() + unit)
                .fits_in(ceiling.limit)
        })
    }

    /// Whether the account's ceilings have room for `amount` throughout `span`, beside the
    /// reservations and the pins.
    pub(super) fn fits_under_ceilings(
        &self,
        now: i64,
        span: Range<i64>,
        account: AccountId,
        amount: Amount,
    ) -> bool {
        let calendars = &self.allotments.calendars;
        let wanted = Room::under_ceiling(amount);
        self.ceilings_over(account).iter().all(|ceiling| {
            let Some(calendar) = calendars.find(&ceiling.subject) else { return true };
            if calendars.is_clear(calendar, span.clone()) {
                return true;
            }
            let mut held = Steps::new();
            for (&(_, grant), pin) in &self.allotments.pins {
                if self.is_under(pin.account, &ceiling.subject) {
                    let room = Room::under_ceiling(pin.room.amount());
                    held.add(self.allotments.span_of(grant, pin, now), &room);
                }
            }
            for early in self.allotments.early.values() {
                if self.is_under(early.account, &ceiling.subject) {
                    held.add(now..early.until, &Room::under_ceiling(early.room.amount()));
                }
            }
            let limit = Room::under_ceiling(ceiling.limit);
            calendars.room(calendar, &Query::beside(&held, &limit, span.clone())).covers(&wanted)
        })
    }

    pub(crate) fn ceilings_over(&self, account: AccountId) -> Vec<Ceiling> {
        ceilings_of(
            &self.config,
            &self.pools.pool_of(account).name,
            &self.pools.accounts[account].user,
        )
    }

    /// Whether an account's grants count against a ceiling.
    pub(super) fn is_under(&self, account: AccountId, ceiling: &Subject) -> bool {
        let is_in =
            |pool| self.pools.pools_above(account).any(|id| self.pools.pools[id].name == pool);
        match ceiling {
            Subject::Node(_) => false,
            Subject::User(user) => self.pools.accounts[account].user == *user,
            Subject::Pool(pool) => is_in(pool.as_str()),
            Subject::UserInPool { pool, user } => {
                self.pools.accounts[account].user == *user && is_in(pool.as_str())
            }
        }
    }

    /// What is granted under a ceiling now.
    pub(crate) fn used_under(&self, ceiling: &Subject) -> Amount {
        let pool = |name| self.pools.find(name).map(|id| &self.pools.pools[id]);
        let used = match ceiling {
            Subject::Node(_) => None,
            Subject::User(user) => self.pools.find_user(user).map(|user| user.used),
            Subject::Pool(name) => pool(name).map(|pool| pool.used),
            Subject::UserInPool { pool: name, user } => {
                pool(name).and_then(|pool| pool.used_by.get(user).copied())
            }
        };
        used.unwrap_or_default().amount()
    }

    /// What a grant takes from its node.
    pub(super) fn room_of(&self, grant: GrantKey) -> Room {
        let mut room = Room::default();
        room.give(self.need(self.demand_of(grant)), self.ledger[grant].gpus);
        room
    }

    /// Notes a grant that has just been made.
    #[inline]
    pub(crate) fn note_grant_in_allotments(&mut self, grant: GrantKey) {
        self.allotments.grants_made += 1;
        let demand = self.demand_of(grant);
        let is_preemptible = self.is_preemptible(demand);
        if !is_preemptible || self.session(demand).spec.grace.is_some() {
            self.pin_if_slow(grant, is_preemptible);
        }
    }

    /// Notes a grant from before a restart. Whether it is covered is worked out in the next pass.
    pub(crate) fn note_adoption_in_allotments(&mut self, grant: GrantKey) {
        self.allotments.grants_made += 1;
        let demand = self.demand_of(grant);
        let is_preemptible = !demand.class.pinned;
        let reservation = self.session(demand).spec.reservation;
        self.allotments.to_match.extend(reservation);
        self.pin_if_slow(grant, is_preemptible);
    }

    #[inline]
    pub(super) fn pin_if_slow(&mut self, grant: GrantKey, is_preemptible: bool) {
        let demand = self.demand_of(grant);
        let grace = self.grace(demand);
        if is_preemptible && grace <= self.cluster_grace() {
            return;
        }
        let grace = grace.max(self.cluster_grace());
        let LedgerEntry { node, since, .. } = self.ledger[grant];
        let limit_end = demand.end_if_started(since);
        let pin = Pin {
            room: self.room_of(grant),
            account: demand.account,
            limit_end,
            grace,
            is_preemptible,
        };
        self.allotments.pins.insert((node, grant), pin);
        self.allotments.longest_grace = self.allotments.longest_grace.max(grace);
        if is_preemptible && !self.allotments.calendars.is_empty() {
            // The next search for borrowers works out when this one must have its notice.
            self.allotments.wake_by(self.allotments.wall(since) + PERIOD);
        }
    }

    /// Forgets a grant that is about to be freed.
    #[inline]
    pub(crate) fn forget_grant_in_allotments(&mut self, now: Moment, grant: GrantKey) {
        if !self.allotments.pins.is_empty() {
            self.allotments.pins.remove(&(self.ledger[grant].node, grant));
        }
        if !self.allotments.lingering.is_empty() {
            self.allotments.lingering.remove(&grant);
        }
        if !self.allotments.stopping.is_empty() {
            self.allotments.stopping.remove(&grant);
        }
        if self.allotments.covers.is_empty() {
            return;
        }
        let Some(cover) = self.allotments.covers.remove(&grant) else { return };
        self.allotments.early.remove(&(self.ledger[grant].node, grant));
        let room = self.room_of(grant);
        let has_overrun = now > self.demand_of(grant).end_if_started(self.ledger[grant].since);
        let open = self.allotments.open.get_mut(&cover.open).expect("a cover's allotment is open");
        open.parts[cover.part].spare.add(&room);
        open.covered -= 1;
        open.has_overrun |= has_overrun;
    }
}

/// Longer than any grace period or time limit, and far from overflow.
const LONGEST: u128 = 1 << 50;

pub(super) fn millis(duration: Duration) -> i64 {
    duration.as_millis().min(LONGEST) as i64
}
