//! Telling the planner what it must work around, and checking that this still holds when it answers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rota_model::layout::Layout;
use rota_model::reservation::Purpose;
use rota_model::{Amount, Moment, Name, ReservationId};

use crate::calendar::{
    CalendarId, Held, Lost, MARGIN, NodeOffer, Query, Steps, Subject, Survey, SurveyRequest,
};
use crate::keys::{AccountId, GrantKey, NodeKey};
use crate::room::Room;
use crate::scheduler::Scheduler;

/// What is granted on each node and under each ceiling, and has not been accounted for yet.
struct Remainder {
    on_nodes: Vec<Room>,
    under_ceilings: BTreeMap<Subject, Amount>,
}

impl Scheduler {
    /// Says whether reservations may count on a node, which may be closed for a moment and still
    /// count. Opening a node puts it in service, and losing it takes it out.
    pub fn set_in_service(&mut self, node: NodeKey, is_in_service: bool) {
        self.nodes.set_in_service(node, is_in_service);
    }

    /// The cluster as the planner needs to know it.
    pub fn survey(&mut self, now: Moment, request: SurveyRequest) -> Survey {
        let revision = self.nodes.revision();
        let has_changed = request.known_revision != Some(revision);
        let lost = std::mem::take(&mut self.allotments.lost);
        let offer = |node| NodeOffer {
            spec: self.nodes.spec(node).clone(),
            total: self.nodes.resources(self.nodes.total(node)),
            is_in_service: self.nodes.is_in_service(node)
                && !self.nodes.lifespan(node).may_end_early,
            ends: self.allotments.wall(self.nodes.lifespan(node).ends),
        };
        let nodes = has_changed.then(|| self.nodes.keys().map(offer).collect());
        let needs_held = request.wants_held || has_changed || !lost.is_empty();
        let held =
            needs_held.then(|| self.held(self.allotments.wall(now), self.cluster_grace() + MARGIN));
        Survey { revision, nodes, held, lost, grants_made: self.allotments.grants_made }
    }

    /// Sets layouts that were planned against a survey, unless grants that were made since are in
    /// their way. Returns whether it set them.
    pub fn propose_layouts(
        &mut self,
        now: Moment,
        grants_made_at_survey: u64,
        layouts: &[(ReservationId, Arc<Layout>)],
    ) -> bool {
        let mut before = Vec::new();
        for (id, layout) in layouts {
            let old = self.allotments.reservations.get(id).map(|laid_out| laid_out.layout.clone());
            before.push((*id, old));
            self.set_layout(now, *id, Some(layout.clone()));
        }
        if grants_made_at_survey == self.allotments.grants_made {
            return true;
        }
        let wall = self.allotments.wall(now);
        let mut held = self.held(wall, self.cluster_grace());
        if layouts.iter().any(|(_, layout)| matches!(layout.purpose, Purpose::Maintenance { .. })) {
            // Maintenance preempts its borrowers, even if they have no time to stop before it.
            held.retain(|held| held.is_pinned);
        }
        let held = self.allotments.calendars.sum_held(&held, |name| self.nodes.counter_id(name));
        if layouts.iter().all(|(id, layout)| self.fits_beside(wall, *id, layout, &held)) {
            return true;
        }
        for (id, old) in before {
            self.set_layout(now, id, old);
        }
        false
    }

    /// Whether a layout that is in the calendars leaves room for what is `held`.
    fn fits_beside(
        &mut self,
        now: i64,
        id: ReservationId,
        layout: &Layout,
        held: &BTreeMap<CalendarId, Steps>,
    ) -> bool {
        let calendars = &mut self.allotments.calendars;
        if let Purpose::Maintenance { .. } = layout.purpose {
            let start = layout.allotments.first().map_or(now, |allotment| allotment.start);
            let is_in_the_way = |(&calendar, held): (&CalendarId, &Steps)| {
                let outlasts = held.span().is_some_and(|span| span.end > start);
                outlasts && calendars.is_in_maintenance(calendar, id)
            };
            return !held.iter().any(is_in_the_way);
        }
        let counter_id = |name: &Name| self.nodes.counter_id(name);
        let loads = calendars.loads(&layout.user, &layout.allotments, &self.config, counter_id);
        loads.iter().all(|(&calendar, load)| {
            let (Some(held), Some(total)) = (held.get(&calendar), self.total_of(calendar)) else {
                return true;
            };
            let held_until = held.span().map_or(now, |span| span.end);
            load.runs().all(|(span, room)| {
                let contested = span.start.max(now)..span.end.min(held_until);
                let mut left = self
                    .allotments
                    .calendars
                    .room(calendar, &Query::beside(held, &total, contested));
                // The calendar counts this layout already.
                left.add(room);
                left.covers(room)
            })
        })
    }

    fn total_of(&self, calendar: CalendarId) -> Option<Room> {
        let limit = match self.allotments.calendars.subject(calendar) {
            Subject::Node(name) => return Some(self.nodes.total(self.nodes.find(name)?).clone()),
            Subject::Pool(pool) => self.config.pools.get(pool)?.max,
            Subject::User(user) => self.config.users.get(user)?.max,
            Subject::UserInPool { pool, .. } => self.config.pools.get(pool)?.max_per_user,
        };
        Some(Room::under_ceiling(limit.ceiling()))
    }

    /// All running work that no allotment covers. Borrowers are held for `notice`. It reads every
    /// node and pin, but not the ledger.
    fn held(&self, now: i64, notice: i64) -> Vec<Held> {
        let mut held = Vec::new();
        let mut remainder = self.all_granted();
        for (&(node, grant), pin) in &self.allotments.pins {
            let span = self.allotments.span_of(grant, pin, now);
            self.hold(&mut held, Some(node), pin.account, &pin.room, span, !pin.is_preemptible);
            self.account_for(&mut remainder, grant);
        }
        for (&grant, cover) in &self.allotments.covers {
            let node = self.ledger[grant].node;
            let account = self.demand_of(grant).account;
            let room = self.room_of(grant);
            let in_calendars_from = self.allotments.guard_start(cover.open);
            self.hold(&mut held, Some(node), account, &room, now..in_calendars_from, true);
            if self.allotments.allotment(cover.open).pool.as_ref()
                != Some(&self.pools.pool_of(account).name)
            {
                self.hold(
                    &mut held,
                    None,
                    account,
                    &room,
                    now.max(in_calendars_from)..cover.end,
                    true,
                );
            }
            if !self.allotments.pins.contains_key(&(node, grant)) {
                self.account_for(&mut remainder, grant);
            }
        }

        let span = now..now + notice;
        for (node, borrowed) in self.nodes.all_keys().zip(&remainder.on_nodes) {
            if !borrowed.is_nothing() {
                held.push(self.held_on(node, borrowed, span.clone(), false));
            }
        }
        for (subject, borrowed) in remainder.under_ceilings {
            held.push(Held::under(subject, borrowed, span.clone(), false));
        }
        held
    }

    fn all_granted(&self) -> Remainder {
        let granted_on = |node| {
            let mut granted = self.nodes.total(node).clone();
            granted.subtract(self.nodes.free(node));
            granted
        };
        let mut under_ceilings: BTreeMap<Subject, Amount> = BTreeMap::new();
        for (id, account) in self.pools.accounts.iter().enumerate() {
            if account.used.amount().is_zero() {
                continue;
            }
            for ceiling in self.ceilings_over(id) {
                *under_ceilings.entry(ceiling.subject).or_default() += account.used.amount();
            }
        }
        Remainder { on_nodes: self.nodes.all_keys().map(granted_on).collect(), under_ceilings }
    }

    fn account_for(&self, remainder: &mut Remainder, grant: GrantKey) {
        let demand = self.demand_of(grant);
        remainder.on_nodes[self.ledger[grant].node.index()].subtract(&self.room_of(grant));
        for ceiling in self.ceilings_over(demand.account) {
            *remainder.under_ceilings.entry(ceiling.subject).or_default() -=
                self.shape(demand).load.amount();
        }
    }

    /// Adds one grant's room under the account's ceilings, and on its node if that is given.
    fn hold(
        &self,
        held: &mut Vec<Held>,
        node: Option<NodeKey>,
        account: AccountId,
        room: &Room,
        span: Range<i64>,
        is_pinned: bool,
    ) {
        if span.is_empty() {
            return;
        }
        held.extend(node.map(|node| self.held_on(node, room, span.clone(), is_pinned)));
        for ceiling in self.ceilings_over(account) {
            held.push(Held::under(ceiling.subject, room.amount(), span.clone(), is_pinned));
        }
    }

    fn held_on(&self, node: NodeKey, room: &Room, span: Range<i64>, is_pinned: bool) -> Held {
        Held {
            subject: Subject::Node(self.nodes.spec(node).name.clone()),
            span,
            resources: self.nodes.resources(room),
            devices: room.devices().to_vec(),
            is_pinned,
        }
    }

    /// Notes the deadlines' grants that are about to be lost with their nodes, so that those can be
    /// planned again.
    pub(crate) fn note_losses_in_allotments(&mut self, is_lost: impl Fn(NodeKey) -> bool) {
        if self.allotments.reservations.is_empty() {
            return;
        }
        for (grant, entry) in self.ledger.entries.iter().filter(|(_, entry)| is_lost(entry.node)) {
            let session = &self.sessions[self.demands[entry.demand].session];
            let Some(reservation) = session.spec.reservation else { continue };
            if self.is_past_preemption(session) {
                let covered_until = self.allotments.covers.get(&grant).map(|cover| cover.end);
                self.allotments.lost.push(Lost {
                    reservation,
                    group: session.spec.group,
                    covered_until,
                });
            }
        }
    }
}
