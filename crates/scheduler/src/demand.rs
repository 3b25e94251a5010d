//! A demand is all that one session waits for of one kind: ten million tasks are one count.

use std::time::Duration;

use rota_model::ask::{self, Gang, Locality};
use rota_model::{Moment, Name};

use crate::asks::AskQueue;
use crate::load::Load;
use crate::nodes::PlaceId;
use crate::pools::AccountId;
use crate::shapes::ShapeKey;
use crate::tournament::SeatId;
use crate::{DemandKey, Scheduler, SessionKey, order};

/// What each of a batch job's tasks, or gangs, needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub shape: ask::Shape,
    pub gang: Option<Gang>,
    pub prefer: Vec<Name>,
    pub exclude: Vec<Name>,
}

/// All that decides whether a demand can be placed, apart from its own timers and asks.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct LaneIdentity {
    pub(crate) shape: ShapeKey,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) gang: Option<Gang>,
    pub(crate) exclude: Box<[PlaceId]>,
    /// It cannot be preempted, so it must fit around the reservations.
    pub(crate) pinned: bool,
}

pub(crate) struct Demand {
    pub(crate) session: SessionKey,
    pub(crate) account: AccountId,
    pub(crate) kind: LaneIdentity,
    pub(crate) prefer: Box<[PlaceId]>,
    /// A framework's asks. A batch job has none.
    pub(crate) queue: AskQueue,
    /// Grants, or gangs, that it waits for.
    pub(crate) pending: u64,
    /// How far from its preferred places it will go at once, and since when it has found nothing.
    pub(crate) reach: Locality,
    pub(crate) missed_since: Option<Moment>,
    pub(crate) seat: SeatId,
    pub(crate) lane: SeatId,
    /// Its part of the account's `waiting`, as of its last ranking.
    counted: u64,
    /// Its key in `unserved`, while it has had no grant.
    unserved_since: Option<Moment>,
    stale: bool,
}

impl Demand {
    /// Grants that one turn makes.
    #[inline]
    pub(crate) fn width(&self) -> u64 {
        self.kind.gang.map_or(1, |gang| gang.size.into())
    }
}

impl Scheduler {
    /// Asks for `more` grants, or gangs, beyond those that the session already waits for.
    pub fn want(&mut self, session: SessionKey, request: &Request, more: u64) {
        if self.sessions.contains_key(session) {
            let (_, demand) = self.demand_for(session, request);
            self.add_pending(demand, more.min(u32::MAX.into()) as i64);
        }
    }

    /// The session's demand for `request`, made if need be, and its index among the session's.
    pub(crate) fn demand_for(&mut self, key: SessionKey, request: &Request) -> (u32, DemandKey) {
        let mut places =
            |names: &[Name]| names.iter().map(|name| self.nodes.place_id(name)).collect::<Box<_>>();
        let (prefer, exclude) = (places(&request.prefer), places(&request.exclude));
        let session = &mut self.sessions[key];
        let kind = LaneIdentity {
            shape: self.shapes.acquire(&request.shape, &mut self.nodes),
            time_limit: request.shape.time_limit,
            gang: request.gang,
            exclude,
            pinned: session.spec.no_requeue && request.shape.time_limit.is_some(),
        };
        let same =
            |&it: &DemandKey| self.demands[it].kind == kind && self.demands[it].prefer == prefer;
        if let Some(index) = session.demands.iter().position(same) {
            self.shapes.release(kind.shape);
            return (index as u32, session.demands[index]);
        }

        self.mix.record(&self.shapes[kind.shape]);
        let (account, seats) = (&mut self.pools.accounts[session.account], &mut self.pools.seats);
        let (lane, members) =
            account.lanes.entry(kind.clone()).or_insert_with(|| (seats.add(account.seat, None), 0));
        *members += 1;
        let demand = self.demands.insert_with_key(|demand| Demand {
            session: key,
            account: session.account,
            kind,
            prefer,
            queue: AskQueue::default(),
            pending: 0,
            reach: Locality::Node,
            missed_since: None,
            seat: seats.add(*lane, Some(demand)),
            lane: *lane,
            counted: 0,
            unserved_since: (session.running == 0).then_some(session.waiting_since),
            stale: false,
        });
        session.demands.push(demand);
        (session.demands.len() as u32 - 1, demand)
    }

    /// The demand must have nothing pending or granted.
    pub(crate) fn remove_demand(&mut self, key: DemandKey) {
        self.rerank(key);
        let Some(demand) = self.demands.remove(key) else { return };
        self.pools.seats.remove(demand.seat);
        let lanes = &mut self.pools.accounts[demand.account].lanes;
        match lanes.get_mut(&demand.kind) {
            Some((_, members @ 2..)) => *members -= 1,
            _ => {
                lanes.remove(&demand.kind);
                self.pools.seats.remove(demand.lane);
            }
        }
        self.shapes.release(demand.kind.shape);
    }

    pub(crate) fn add_pending(&mut self, key: DemandKey, change: i64) {
        let demand = &mut self.demands[key];
        demand.pending = demand.pending.saturating_add_signed(change);
        let grants = change.saturating_mul(demand.width() as i64);
        self.count_runnable(self.demands[key].kind.shape, grants);
        self.mark_stale(key);
    }

    /// Keeps the sum that the load cap divides among the nodes.
    #[inline]
    pub(crate) fn count_runnable(&mut self, shape: ShapeKey, grants: i64) {
        for &(id, each) in &self.shapes[shape].need.counters {
            let runnable = &mut self.nodes.counters[id as usize].runnable;
            *runnable = runnable.wrapping_add(each.wrapping_mul(grants));
        }
    }

    /// For a job that was held or blocked until now, which does not count as waiting.
    pub fn restart_wait(&mut self, now: Moment, key: SessionKey) {
        let Some(session) = self.sessions.get_mut(key) else { return };
        session.waiting_since = now;
        for key in session.demands.clone() {
            if let Some(since) = &mut self.demands[key].unserved_since
                && self.unserved.remove(&(std::mem::replace(since, now), key))
            {
                self.unserved.insert((now, key));
            }
            self.mark_stale(key);
        }
    }

    pub(crate) fn mark_served(&mut self, key: DemandKey) {
        if let Some(since) = self.demands[key].unserved_since.take() {
            self.unserved.remove(&(since, key));
        }
    }

    #[inline]
    pub(crate) fn mark_stale(&mut self, key: DemandKey) {
        if !std::mem::replace(&mut self.demands[key].stale, true) {
            self.stale.push(key);
        }
    }

    /// Brings every rank up to date. A thousand releases cost one ranking.
    pub(crate) fn refresh_ranks(&mut self, now: Moment) {
        self.pools.refresh(now, self.nodes.capacity());
        while let Some(key) = self.stale.pop() {
            if let Some(demand) = self.demands.get_mut(key) {
                demand.stale = false;
                self.rerank(key);
            }
        }
    }

    /// How many of its pending grants, or gangs, the demand could use now.
    #[inline]
    pub(crate) fn usable(&self, demand: &Demand) -> u64 {
        let session = &self.sessions[demand.session];
        let allowed = match session.spec.max_running {
            _ if session.early => 0,
            Some(most) => u64::from(most).saturating_sub(session.running.div_ceil(demand.width())),
            None => u64::MAX,
        };
        demand.pending.min(allowed)
    }

    /// The load of one turn.
    #[inline]
    pub(crate) fn unit_load(&self, demand: &Demand) -> Load {
        let load = self.shapes[demand.kind.shape].load;
        if demand.kind.gang.is_some() { load.times(demand.width()) } else { load }
    }

    #[inline]
    pub(crate) fn rank_of(&self, demand: &Demand) -> order::Rank {
        let session = &self.sessions[demand.session];
        let order = self.pools.pool_of(demand.account).order;
        order::job(order, session, demand.kind.time_limit)
    }

    #[inline]
    pub(crate) fn rerank(&mut self, key: DemandKey) {
        let demand = &self.demands[key];
        let (usable, unit) = (self.usable(demand), self.unit_load(demand));
        let rank = (usable > 0).then(|| self.rank_of(demand));

        let demand = &mut self.demands[key];
        let counted = std::mem::replace(&mut demand.counted, usable);
        let waiting = &mut self.pools.accounts[demand.account].waiting;
        match usable.checked_sub(counted) {
            Some(more) => *waiting += unit.times(more),
            None => *waiting -= unit.times(counted - usable),
        }
        if (counted > 0) != (usable > 0) {
            self.shapes.count_waiting(demand.kind.shape, usable > 0);
            if let Some(since) = demand.unserved_since {
                match usable {
                    0 => self.unserved.remove(&(since, key)),
                    _ => self.unserved.insert((since, key)),
                };
            }
        }
        let seats = &mut self.pools.seats;
        seats.set_rank(demand.seat, rank);
        seats.set_rank(demand.lane, seats.best(demand.lane));
        self.pools.rerank(demand.account);
    }
}
