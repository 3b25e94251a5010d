//! ReservationPlanActor: admits reservations, and keeps the scheduler in step with the plan.

mod booking;
mod following;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use actix::prelude::*;
use rota_model::reservation::{
    ChangeKind, ReservationChange, ReservationRequest, ReservationState, ReservationView,
};
use rota_model::units::Span;
use rota_model::{Name, ReservationId, Timeline, Timestamp, limits};
use rota_plan::{Follower, Plan, Reservation};
use rota_protocol::calls::{ListReservations, Reserve};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};
use rota_store::Change;
use uuid::Uuid;

use crate::Cluster;
use crate::cluster::{Outcome, Reply, messages};
use crate::records::keys;
use crate::storage::put;
pub(crate) use booking::Booking;
use following::Survey;

pub(crate) struct ReservationPlanActor {
    cluster: Arc<Cluster>,
    /// By pool. The cluster's own is under `None`.
    plans: BTreeMap<Option<Name>, Plan>,
    bookings: BTreeMap<ReservationId, Booking>,
    nonces: HashMap<Uuid, ReservationId>,
    /// Those that do not repeat, by when they end.
    endings: BTreeSet<(i64, ReservationId)>,
    last_id: ReservationId,
    follower: Follower,
    /// The scheduler has not seen the plan as it is now.
    promises_changed: bool,
    /// The cluster's size when the plan was last searched for overbooking.
    checked_capacity: rota_model::Amount,
    timer: Option<SpawnHandle>,
}

pub(crate) enum ToPlanner {
    Reserve(Caller, Box<Reserve>, Outcome<ReservationView>),
    Get(ReservationId, Outcome<(ReservationView, ReservationRequest)>),
    List(ListReservations, Reply<Vec<ReservationView>>),
    Cancel(Caller, ReservationId, Outcome<()>),
    /// The job that it was made for no longer needs it.
    GiveBack(ReservationId),
    Reconfigured,
}

messages!(ToPlanner);

impl Actor for ReservationPlanActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        // The manager may have died between storing a change and reporting it.
        let now = self.cluster.clock.wall();
        let since = now.before(self.cluster.config().keep_jobs.0);
        let reports =
            self.bookings.iter().flat_map(|(&id, booking)| booking.notifications(id, since, now));
        reports.for_each(|it| self.cluster.notifier.do_send(it));
        self.tick(ctx);
    }
}

impl Handler<ToPlanner> for ReservationPlanActor {
    type Result = ();

    fn handle(&mut self, message: ToPlanner, ctx: &mut Context<Self>) {
        let now = self.cluster.clock.wall();
        match message {
            ToPlanner::Reserve(caller, call, reply) => {
                ctx.wait(self.survey().into_actor(self).map(move |survey, planner, ctx| {
                    match survey.and_then(|survey| planner.decide(&caller, *call, survey)) {
                        Ok((view, Some(booking))) => {
                            planner.store(view.id.unwrap_or_default(), booking, view, reply, ctx)
                        }
                        decided => reply.send(decided.map(|(view, _)| view)),
                    }
                }));
            }
            ToPlanner::Get(id, reply) => {
                reply.send(self.find(id).map(|it| (it.view(Some(id), now), it.request.clone())))
            }
            ToPlanner::List(ListReservations { after, limit, all }, reply) => {
                let later = self
                    .bookings
                    .range(ReservationId(after.map_or(0, |id| id.0.saturating_add(1)))..);
                let chosen = later.filter(|(_, booking)| all || booking.is_live(now));
                reply.send(
                    chosen.take(limit).map(|(&id, booking)| booking.view(Some(id), now)).collect(),
                );
            }
            ToPlanner::Cancel(caller, id, reply) => match self.find_own(&caller, id) {
                Ok(booking) if booking.is_live(now) => {
                    let message = format!("cancelled by {}", caller.user);
                    self.store(
                        id,
                        booking.closed(now, ReservationState::Cancelled, message),
                        (),
                        reply,
                        ctx,
                    );
                }
                found => reply.send(found.map(drop)),
            },
            ToPlanner::GiveBack(id) => {
                if let Some(booking) = self.bookings.get(&id).filter(|booking| booking.is_live(now))
                {
                    let closed = booking.closed(
                        now,
                        ReservationState::Ended,
                        "its job has ended".to_owned(),
                    );
                    self.record(vec![(id, closed)], ctx);
                    self.follow(ctx);
                }
            }
            ToPlanner::Reconfigured => {
                self.build_plans();
                self.tick(ctx);
            }
        }
    }
}

impl ReservationPlanActor {
    pub(crate) fn new(
        cluster: Arc<Cluster>,
        last_id: ReservationId,
        stored: Vec<(ReservationId, Booking)>,
    ) -> Self {
        let mut planner = Self {
            cluster,
            plans: BTreeMap::new(),
            bookings: stored.into_iter().collect(),
            nonces: HashMap::new(),
            endings: BTreeSet::new(),
            last_id,
            follower: Follower::default(),
            promises_changed: false,
            checked_capacity: Default::default(),
            timer: None,
        };
        planner.build_plans();
        planner
    }

    /// A booking whose pool no longer has a plan moves to the cluster's.
    fn build_plans(&mut self) {
        let config = self.cluster.config();
        let pools = config
            .pools
            .iter()
            .filter_map(|(name, pool)| Some((Some(name.clone()), pool.reservations.clone()?)));
        let plans = pools.chain([(None, config.reservations.clone())]);
        self.plans =
            plans.map(|(pool, config)| (pool, Plan::new(config, Default::default()))).collect();
        for (id, booking) in std::mem::take(&mut self.bookings) {
            self.enter(id, booking);
        }
    }

    /// The pool's own plan, or that of the nearest pool above it, or the cluster's.
    fn plan_key(&self, pool: Option<&Name>) -> Option<Name> {
        let lineage =
            std::iter::successors(pool.map(Name::as_str), |name| Some(name.rsplit_once('.')?.0));
        lineage.map(Name::from).find(|name| self.plans.contains_key(&Some(name.clone())))
    }

    fn plan_of(&mut self, booking: &Booking) -> &mut Plan {
        let key = self.plan_key(booking.request.pool.as_ref());
        self.plans.get_mut(&key).expect("the cluster always has a plan")
    }

    fn enter(&mut self, id: ReservationId, booking: Booking) {
        self.forget(id);
        self.plan_of(&booking).insert(id, booking.reservation.clone());
        self.nonces.extend(booking.nonce.map(|nonce| (nonce, id)));
        self.endings.extend(booking.end().map(|end| (end, id)));
        self.bookings.insert(id, booking);
    }

    fn forget(&mut self, id: ReservationId) {
        if let Some(old) = self.bookings.remove(&id) {
            self.plan_of(&old).remove(id);
            old.nonce.map(|nonce| self.nonces.remove(&nonce));
            old.end().map(|end| self.endings.remove(&(end, id)));
        }
        self.follower.look_at(id);
        self.promises_changed = true;
    }

    fn find(&self, id: ReservationId) -> Result<&Booking, Failure> {
        self.bookings.get(&id).ok_or_else(|| {
            failure!(NotFound, "there is no reservation {id}; see `rota reservations`")
        })
    }

    fn find_own(&self, caller: &Caller, id: ReservationId) -> Result<&Booking, Failure> {
        let booking = self.find(id)?;
        caller
            .may_act_on(format_args!("reservation {id}"), &booking.reservation.user)
            .map(|()| booking)
    }

    /// The answer, and the booking that must be stored before it is given.
    fn decide(
        &mut self,
        caller: &Caller,
        call: Reserve,
        survey: Survey,
    ) -> Result<(ReservationView, Option<Booking>), Failure> {
        let (Reserve { request, replaces, dry_run, nonce, notify }, now) =
            (call, self.cluster.clock.wall());
        if let Some(&id) = nonce.and_then(|nonce| self.nonces.get(&nonce)) {
            return Ok((self.find_own(caller, id)?.view(Some(id), now), None));
        }
        let old = replaces.map(|id| self.find_own(caller, id).cloned()).transpose()?;
        if let Some(id) = replaces.filter(|_| old.as_ref().is_some_and(|old| !old.is_live(now))) {
            return Err(failure!(Refused, "reservation {id} is over; make a new one"));
        }
        self.check_access(caller, &request)?;
        let shortest = Span::secs(limits::SHORTEST_PERIOD_S);
        if request.period.is_some_and(|period| period < shortest.0) {
            return Err(failure!(Invalid, "a period must be at least {shortest}; lengthen it"));
        }
        self.resize_plans(&survey);

        let user = old.as_ref().map_or(&caller.user, |old| &old.reservation.user).clone();
        let lifted = replaces
            .zip(old.as_ref())
            .and_then(|(id, old)| Some((id, self.plan_of(old).remove(id)?)));
        let key = self.plan_key(request.pool.as_ref());
        let unavailable = if old.as_ref().is_some_and(|old| old.is_active(now)) {
            Timeline::new()
        } else {
            self.unavailable(&key, &survey, now)
        };
        let placed = self.plans[&key].place(now, &user, &request, &unavailable);
        if let Some(((id, reservation), old)) = lifted.zip(old.as_ref()) {
            self.plan_of(old).insert(id, reservation);
        }
        let allocation = match placed? {
            Ok(allocation) => allocation,
            Err(refusal) => return Ok((booking::refused(user, &request, refusal), None)),
        };

        let accepted_at = old.as_ref().map_or(now, |old| old.reservation.accepted_at);
        let reservation =
            Reservation { user, accepted_at, request: Some(request.clone()), allocation };
        let notify =
            notify.map(|hook| (hook, caller.clone())).or_else(|| old.as_ref()?.notify.clone());
        let update = ReservationChange {
            at: now,
            kind: ChangeKind::Updated,
            message: format!("updated by {}", caller.user),
        };
        let history = old.map(|old| [old.history, vec![update]].concat()).unwrap_or_default();
        let booking = Booking { reservation, request, closed: None, history, nonce, notify };
        if dry_run {
            return Ok((booking.view(None, now), None));
        }
        let id = replaces.unwrap_or(ReservationId(self.last_id.0 + 1));
        self.last_id = self.last_id.max(id);
        Ok((booking.view(Some(id), now), Some(booking)))
    }

    fn check_access(&self, caller: &Caller, request: &ReservationRequest) -> Result<(), Failure> {
        let config = self.cluster.config();
        let is_known = |pool: &Name| {
            pool == rota_model::config::DEFAULT_POOL || config.pools.contains_key(pool)
        };
        if let Some(pool) = request.pool.as_ref().filter(|pool| !is_known(pool)) {
            return Err(failure!(Refused, "there is no pool {pool:?}; see `rota pools`"));
        }
        let allowed = &self.plans[&self.plan_key(request.pool.as_ref())].config().users;
        if !caller.is_admin() && !allowed.iter().any(|user| *user == caller.user || user == "*") {
            return Err(failure!(
                Forbidden,
                "{} may not reserve; an admin can add them to `users` in [reservations]",
                caller.user
            ));
        }
        Ok(())
    }

    /// The mailbox waits for the commit, so the next decision sees this one.
    fn store<T: 'static>(
        &mut self,
        id: ReservationId,
        booking: Booking,
        answer: T,
        reply: Outcome<T>,
        ctx: &mut Context<Self>,
    ) {
        let changes = vec![
            put(keys::LAST_RESERVATION.to_vec(), &self.last_id),
            put(keys::reservation(id), &booking),
        ];
        ctx.wait(self.cluster.storage.commit(changes).into_actor(self).map(
            move |stored, planner, ctx| {
                if stored.is_ok() {
                    planner.enter(id, booking);
                    planner.follow(ctx);
                }
                reply.send(stored.map(|()| answer));
            },
        ));
    }

    /// For changes that nobody asked for, and that cannot be refused.
    fn record(&mut self, changed: Vec<(ReservationId, Booking)>, ctx: &mut Context<Self>) {
        let changes =
            changed.iter().map(|(id, booking)| put(keys::reservation(*id), booking)).collect();
        let now = self.cluster.clock.wall();
        let latest = |(id, it): &(_, Booking)| {
            it.notifications(*id, it.history.last().map_or(now, |last| last.at), now)
        };
        let reports: Vec<_> = changed.iter().flat_map(latest).collect();
        let stored = self.cluster.storage.persist(changes).into_actor(self);
        ctx.wait(stored.map(|(), planner, _| {
            reports.into_iter().for_each(|it| planner.cluster.notifier.do_send(it))
        }));
        changed.into_iter().for_each(|(id, booking)| self.enter(id, booking));
    }

    /// What has ended counts against its user's average for one window more.
    fn expire(&mut self, now: Timestamp) {
        let windows = self.plans.values().map(|plan| plan.config().window.0);
        let horizon = now.before(windows.max().unwrap_or_default()).0;
        let expired: Vec<_> =
            self.endings.iter().take_while(|it| it.0 < horizon).map(|it| it.1).collect();
        if !expired.is_empty() {
            expired.iter().for_each(|&id| self.forget(id));
            drop(self.cluster.storage.persist(
                expired.into_iter().map(|id| Change::Delete(keys::reservation(id))).collect(),
            ));
        }
    }
}
