//! Every booking, the plan that each is in, and the indexes over them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use rota_model::config::Config;
use rota_model::{Amount, Name, ReservationId, Run, Timeline, Timestamp};
use rota_scheduler::calendar::{self, Held, Lost, MARGIN};
use uuid::Uuid;

use super::messages::{Denial, Update};
use crate::booking::{Booking, Requester, Role};
use crate::follower::Follower;
use crate::nodes::cluster::Cluster;
use crate::plan::Plan;
use crate::time::{DAY, millis};

/// How far ahead the scheduler is told of the plans, and owners of overbooking.
pub(super) const LOOKAHEAD: i64 = 14 * DAY;
/// The scheduler is told of the plans in at most this many runs.
const PROMISED_RUNS: usize = 1000;

/// The pool that a plan belongs to. The cluster's own plan has none.
pub(super) type PlanKey = Option<Name>;

/// The planner's data. Only [`Books::enter`] and [`Books::forget`] change a booking.
pub(super) struct Books {
    pub(super) config: Arc<Config>,
    pub(super) plans: BTreeMap<PlanKey, Plan>,
    pub(super) cluster: Cluster,
    pub(super) bookings: BTreeMap<ReservationId, Booking>,
    /// The highest id that has been given out.
    pub(super) last_id: ReservationId,
    pub(super) by_nonce: HashMap<Uuid, ReservationId>,
    /// The bookings that have an end, by when that is.
    pub(super) by_end: BTreeSet<(i64, ReservationId)>,
    /// The bookings that are not closed, and lack nodes for some or all of their time.
    pub(super) unplaced: BTreeSet<ReservationId>,
    /// The bookings whose layouts the scheduler may not have as they are now.
    pub(super) changed: BTreeSet<ReservationId>,
    pub(super) damage: Damage,
    follower: Follower,
    /// The scheduler has not seen the sum of the plans as it is now.
    pub(super) promises_changed: bool,
}

/// What the surveys since the last repair have shown.
#[derive(Default)]
pub(super) struct Damage {
    /// A node has left service or changed, so any layout may have lost its place.
    pub(super) nodes_lost: bool,
    /// Something has changed that may give an unplaced booking room.
    pub(super) may_have_room: bool,
    pub(super) lost_grants: Vec<Lost>,
}

impl Books {
    pub(super) fn new(config: Arc<Config>, last_id: ReservationId) -> Self {
        let mut plans = BTreeMap::new();
        plans.insert(None, Plan::new(config.reservations.clone(), Amount::ZERO));
        for (name, pool) in &config.pools {
            if let Some(reservations) = &pool.reservations {
                plans.insert(Some(name.clone()), Plan::new(reservations.clone(), Amount::ZERO));
            }
        }
        Self {
            cluster: Cluster::new(config.clone()),
            config,
            plans,
            bookings: BTreeMap::new(),
            last_id,
            by_nonce: HashMap::new(),
            by_end: BTreeSet::new(),
            unplaced: BTreeSet::new(),
            changed: BTreeSet::new(),
            damage: Damage { nodes_lost: true, may_have_room: true, lost_grants: Vec::new() },
            follower: Follower::default(),
            promises_changed: false,
        }
    }

    /// Builds the plans afresh. A booking whose pool no longer has a plan moves to the one above.
    pub(super) fn reconfigure(&mut self, config: Arc<Config>) {
        let old = std::mem::replace(self, Self::new(config, self.last_id));
        self.follower = old.follower;
        self.changed = old.changed;
        self.damage.lost_grants = old.damage.lost_grants;
        self.promises_changed = old.promises_changed;
        for (id, booking) in old.bookings {
            self.enter(id, booking);
        }
    }

    /// The pool's own plan, or that of the nearest pool above it, or the cluster's.
    pub(super) fn plan_key(&self, pool: Option<&str>) -> PlanKey {
        let lineage = std::iter::successors(pool, |name| parent_of(name));
        lineage.map(|name| Some(Name::from(name))).find(|key| self.plans.contains_key(key))?
    }

    pub(super) fn plan_of(&mut self, booking: &Booking) -> &mut Plan {
        let key = self.plan_key(booking.request.pool.as_deref());
        self.plans.get_mut(&key).expect("the key is that of a plan")
    }

    /// Adds a booking, in place of any with that id.
    pub(super) fn enter(&mut self, id: ReservationId, booking: Booking) {
        self.forget(id);
        self.plan_of(&booking).insert(id, booking.reservation.clone());
        if let Some(nonce) = booking.nonce {
            self.by_nonce.insert(nonce, id);
        }
        if let Some(end) = booking.end() {
            self.by_end.insert((end, id));
        }
        if let Some(layout) = &booking.layout {
            self.cluster.add(id, layout);
        }
        if booking.is_unplaced() {
            self.unplaced.insert(id);
        }
        self.bookings.insert(id, booking);
    }

    pub(super) fn forget(&mut self, id: ReservationId) {
        self.follower.note_change(id);
        self.promises_changed = true;
        self.changed.insert(id);
        self.unplaced.remove(&id);
        let Some(old) = self.bookings.remove(&id) else { return };
        self.plan_of(&old).remove(id);
        if let Some(layout) = &old.layout {
            self.cluster.remove(id, layout);
        }
        if let Some(nonce) = old.nonce {
            self.by_nonce.remove(&nonce);
        }
        if let Some(end) = old.end() {
            self.by_end.remove(&(end, id));
        }
    }

    pub(super) fn find(&self, id: ReservationId) -> Result<&Booking, Denial> {
        self.bookings.get(&id).ok_or_else(|| {
            Denial::NotFound(format!("there is no reservation {id}; see `rota reservations`"))
        })
    }

    /// A booking that the requester may change.
    pub(super) fn find_own(
        &self,
        requester: &Requester,
        id: ReservationId,
    ) -> Result<&Booking, Denial> {
        let booking = self.find(id)?;
        let owner = &booking.reservation.user;
        if requester.role != Role::Admin && requester.user != *owner {
            return Err(Denial::Forbidden(format!(
                "reservation {id} belongs to {owner}; only they or an admin may do this"
            )));
        }
        Ok(booking)
    }

    /// Takes in what a survey says of nodes and losses, and returns what it says of running work.
    pub(super) fn absorb(&mut self, survey: calendar::Survey) -> Option<Vec<Held>> {
        if let Some(nodes) = survey.nodes {
            self.damage.nodes_lost |= self.cluster.set_nodes(survey.revision, nodes);
            self.damage.may_have_room = true;
            self.resize_plans();
        }
        self.damage.lost_grants.extend(survey.lost);
        survey.held
    }

    /// Gives each pool's plan that pool's share, and the plan above it what is left.
    fn resize_plans(&mut self) {
        let capacity = self.cluster.capacity();
        let mut sizes = BTreeMap::from([(None, capacity)]);
        if self.plans.len() > 1 {
            // Parents come before their children.
            for (pool, share) in rota_scheduler::entitlements(&self.config, capacity) {
                let above = self.plan_key(parent_of(&pool));
                let key = Some(pool);
                if self.plans.contains_key(&key) {
                    *sizes.entry(above).or_default() -= share;
                    sizes.insert(key, share);
                }
            }
        }
        for (key, plan) in &mut self.plans {
            let size = sizes.get(key).copied().unwrap_or_default();
            plan.set_capacity(size, self.cluster.sizes.clone());
        }
    }

    /// How long before its owner needs it reserved room begins to be taken back.
    pub(super) fn lead(&self) -> i64 {
        millis(self.config.kill_grace.0) + MARGIN
    }

    /// The bookings that ended so long ago that they no longer count against any average.
    pub(super) fn expired(&self, now: Timestamp) -> Vec<ReservationId> {
        let horizon = now.0 - self.plans.values().map(Plan::quota_window).max().unwrap_or(0);
        self.by_end.iter().take_while(|(end, _)| *end < horizon).map(|&(_, id)| id).collect()
    }

    pub(super) fn next_guarantee_change(&self) -> Option<Timestamp> {
        self.follower.next_due().map(Timestamp)
    }

    /// The layouts and guarantees that have changed. The sum of the plans is costly, and comes only on request.
    pub(super) fn take_update(&mut self, now: Timestamp, with_promises: bool) -> Option<Update> {
        let lead = self.lead();
        let find = |id| self.bookings.get(&id).map(|booking: &Booking| &booking.reservation);
        let guarantees = self.follower.poll(now.0, lead, find);
        // Each start or end slides the window of what the scheduler has been told.
        self.promises_changed |= !guarantees.is_empty();
        let mut promised = None;
        if with_promises && self.promises_changed {
            self.promises_changed = false;
            promised = Some(self.promised(now));
        }
        let layout_of =
            |id| (id, self.bookings.get(&id).and_then(|booking| booking.layout.clone()));
        let layouts: Vec<_> =
            std::mem::take(&mut self.changed).into_iter().map(layout_of).collect();
        let has_news = promised.is_some() || !guarantees.is_empty() || !layouts.is_empty();
        has_news.then_some(Update { layouts, guarantees, promised })
    }

    /// An upper bound on the sum of the plans, in few enough runs for the scheduler to read often.
    fn promised(&self, now: Timestamp) -> Timeline {
        let mut runs = Vec::new();
        for plan in self.plans.values() {
            runs.extend(plan.load_in(now.0..now.0 + LOOKAHEAD).runs());
        }
        let sum: Vec<Run> = Timeline::from_iter(runs).runs().collect();
        let join = |first: Run, next: Run| {
            Run::new(first.start..next.end, first.amount.zip(next.amount, u64::max))
        };
        let groups = sum.chunks(sum.len().div_ceil(PROMISED_RUNS).max(1));
        groups.filter_map(|neighbours| neighbours.iter().copied().reduce(join)).collect()
    }

    pub(super) fn check_invariants(&self) {
        for (&id, booking) in &self.bookings {
            assert!(id <= self.last_id, "reservation {id} was never given out");
            let plan = &self.plans[&self.plan_key(booking.request.pool.as_deref())];
            assert_eq!(
                plan.get(id),
                Some(&booking.reservation),
                "reservation {id} is not as booked"
            );
            if let Some(nonce) = &booking.nonce {
                assert_eq!(self.by_nonce.get(nonce), Some(&id), "reservation {id} lost its nonce");
            }
        }
        let with_nonce = self.bookings.values().filter(|booking| booking.nonce.is_some());
        assert_eq!(self.by_nonce.len(), with_nonce.count(), "a nonce outlives its booking");
        let ends = self.bookings.iter().filter_map(|(&id, booking)| Some((booking.end()?, id)));
        assert_eq!(self.by_end, ends.collect(), "the index of ends has drifted");
        let planned: usize = self.plans.values().map(|plan| plan.reservations.len()).sum();
        assert_eq!(planned, self.bookings.len(), "a plan holds a reservation that is not booked");
        for plan in self.plans.values() {
            plan.check_invariants();
        }
        self.follower.check_invariants();
        let unplaced = self.bookings.iter().filter(|(_, booking)| booking.is_unplaced());
        assert!(
            unplaced.map(|(id, _)| id).eq(&self.unplaced),
            "the list of the unplaced has drifted"
        );
        let layouts = self
            .bookings
            .iter()
            .filter_map(|(&id, booking)| Some((id, booking.layout.as_deref()?)));
        self.cluster.check_invariants(layouts);
    }
}

/// `a.b` is the parent of `a.b.c`.
fn parent_of(pool: &str) -> Option<&str> {
    pool.rsplit_once('.').map(|(parent, _)| parent)
}
