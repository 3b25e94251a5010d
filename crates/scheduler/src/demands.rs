//! Making and removing demands, and keeping each in its place in the order.

use rota_model::ask::Locality;
use rota_model::{Moment, Name};

use crate::keys::{DemandKey, PlaceId, SessionKey};
use crate::order::{self, JobFacts, SortKey};
use crate::scheduler::Scheduler;
use crate::state::ask_queue::AskQueue;
use crate::state::demand::{Demand, DemandClass, Request};

/// The most units that one call adds. It is far more than any array has tasks.
const MOST_UNITS_AT_ONCE: u64 = u32::MAX as u64;

/// One of a session's demands.
#[derive(Clone, Copy)]
pub(crate) struct SessionDemand {
    pub(crate) key: DemandKey,
    /// Its position among the session's demands.
    pub(crate) position: u32,
}

impl Scheduler {
    /// Asks for `more` grants, or gangs, beyond those that the session already waits for.
    pub fn want(&mut self, session: SessionKey, request: &Request, more: u64) {
        if self.sessions.contains_key(session) {
            let key = self.demand_for(session, request).key;
            self.set_pending(key, self.demands[key].pending + more.min(MOST_UNITS_AT_ONCE));
        }
    }

    /// The session's demand for `request`, which is made if there is none.
    pub(crate) fn demand_for(&mut self, key: SessionKey, request: &Request) -> SessionDemand {
        let prefer = self.place_ids(&request.prefer);
        let time_limit = request.shape.time_limit;
        let class = DemandClass {
            exclude: self.place_ids(&request.exclude),
            shape: self.shapes.acquire(&request.shape, &mut self.nodes),
            time_limit,
            gang: request.gang,
            pinned: self.sessions[key].spec.no_requeue && time_limit.is_some(),
        };
        let known = &self.sessions[key].demands;
        let position = known.iter().position(|&other| {
            let other = &self.demands[other];
            other.class == class && other.prefer == prefer
        });
        match position {
            Some(position) => {
                self.shapes.release(class.shape);
                SessionDemand { key: known[position], position: position as u32 }
            }
            None => self.add_demand(key, class, prefer),
        }
    }

    fn place_ids(&mut self, names: &[Name]) -> Box<[PlaceId]> {
        names.iter().map(|name| self.nodes.places.id(name)).collect()
    }

    fn add_demand(
        &mut self,
        session_key: SessionKey,
        class: DemandClass,
        prefer: Box<[PlaceId]>,
    ) -> SessionDemand {
        self.gpu_mix.record(&self.shapes[class.shape].fit);
        let session = &mut self.sessions[session_key];
        let class_vertex = self.pools.join_class(session.account, &class);
        let key = self.demands.insert_with_key(|key| Demand {
            session: session_key,
            account: session.account,
            class,
            prefer,
            queue: AskQueue::default(),
            pending: 0,
            reach: Locality::Node,
            missed_since: None,
            vertex: self.pools.tree.add(class_vertex, Some(key)),
            class_vertex,
            counted: 0,
            unserved_since: (session.running == 0).then_some(session.waiting_since),
            is_stale: false,
        });
        let position = session.demands.len() as u32;
        session.demands.push(key);
        SessionDemand { key, position }
    }

    /// Removes a demand that has nothing pending or granted.
    pub(crate) fn remove_demand(&mut self, key: DemandKey) {
        self.reorder(key);
        let demand = self.demands.remove(key).expect("a session's demands last as long as it does");
        self.pools.tree.remove(demand.vertex);
        self.pools.leave_class(demand.account, &demand.class);
        self.shapes.release(demand.class.shape);
    }

    /// Changes how many units a demand waits for, other than by granting one.
    pub(crate) fn set_pending(&mut self, key: DemandKey, pending: u64) {
        let demand = &mut self.demands[key];
        let more_units = i128::from(pending) - i128::from(demand.pending);
        demand.pending = pending;
        let need = &self.shapes[demand.class.shape].fit.need;
        self.nodes.count_runnable(need, more_units * i128::from(demand.width()));
        self.mark_stale(key);
    }

    /// Brings the whole order up to date. A thousand releases cost one reordering.
    pub(crate) fn refresh_order(&mut self, now: Moment) {
        self.pools.refresh(now, self.nodes.capacity());
        while let Some(key) = self.stale.pop() {
            if let Some(demand) = self.demands.get_mut(key) {
                demand.is_stale = false;
                self.reorder(key);
            }
        }
    }

    /// How many of its pending units the demand's own session would let it start now.
    #[inline]
    pub(crate) fn usable(&self, demand: &Demand) -> u64 {
        let session = self.session(demand);
        if session.is_early {
            return 0;
        }
        let Some(most) = session.spec.max_running else { return demand.pending };
        // Adopted grants may take a session past its limit.
        let allowed = u64::from(most).saturating_sub(session.running.div_ceil(demand.width()));
        demand.pending.min(allowed)
    }

    /// Where the demand stands among its account's.
    #[inline]
    pub(crate) fn sort_key(&self, demand: &Demand) -> SortKey {
        let session = self.session(demand);
        let facts = JobFacts {
            id: session.spec.job,
            priority: session.spec.priority,
            submitted: session.spec.since,
            waiting_since: session.waiting_since,
            deadline: session.spec.deadline,
            time_limit: demand.class.time_limit,
            running: session.running,
        };
        order::job(self.pools.pool_of(demand.account).order, &facts)
    }

    /// Puts a demand in its place in the order, or takes it out if it can use nothing.
    #[inline]
    pub(crate) fn reorder(&mut self, key: DemandKey) {
        let demand = &self.demands[key];
        let usable = self.usable(demand);
        let sort_key = (usable > 0).then(|| self.sort_key(demand));
        if usable != demand.counted {
            self.count_as_waiting(key, usable);
        }
        let demand = &self.demands[key];
        let tree = &mut self.pools.tree;
        tree.set_key(demand.vertex, sort_key);
        tree.set_key(demand.class_vertex, tree.first_key(demand.class_vertex));
        self.pools.reorder(demand.account);
    }

    /// Counts `units` of the demand, in place of those counted before, in all the sums of what waits.
    #[inline]
    fn count_as_waiting(&mut self, key: DemandKey, units: u64) {
        let unit = self.unit_load(&self.demands[key]);
        let demand = &mut self.demands[key];
        let before = demand.counted;
        demand.counted = units;
        let waiting = &mut self.pools.accounts[demand.account].waiting;
        if units > before {
            waiting.add(unit, units - before);
        } else {
            waiting.subtract(unit, before - units);
        }

        let waits = units > 0;
        if waits == (before > 0) {
            return;
        }
        self.shapes.count_waiting(demand.class.shape, waits);
        let Some(since) = demand.unserved_since else { return };
        if waits {
            self.unserved.insert((since, key));
        } else {
            self.unserved.remove(&(since, key));
        }
    }
}
