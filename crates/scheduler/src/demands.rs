//! Making, regrouping and removing demands.

use rota_model::ask::{Locality, Shape};
use rota_model::{Name, limits};

use crate::keys::{AccountId, ClassKey, CounterId, DemandKey, PlaceId, SessionKey, ShapeKey};
use crate::labels::common_labels;
use crate::scheduler::Scheduler;
use crate::state::ask_queue::AskQueue;
use crate::state::demand::{Demand, DemandClass, Request};
use crate::state::session::DemandIndex;
use crate::state::waits::Wait;

/// The most units that one call adds. It is far more than any array has tasks.
const MOST_UNITS_AT_ONCE: u64 = u32::MAX as u64;

/// A session with more demands than this has an index of them, and its idle ones are removed.
const FEW_DEMANDS: usize = 16;

impl Scheduler {
    /// Asks for `more` grants, or gangs, beyond those that the session already waits for.
    pub fn want(&mut self, session: SessionKey, request: &Request, more: u64) {
        if self.sessions.contains_key(session) {
            self.forget_unused_names();
            let key = self.demand_for(session, request);
            self.set_pending(key, self.demands[key].pending + more.min(MOST_UNITS_AT_ONCE));
        }
    }

    /// The session's demand for `request`, which is made if there is none.
    pub(crate) fn demand_for(&mut self, key: SessionKey, request: &Request) -> DemandKey {
        let prefer = self.place_ids(&request.prefer);
        let time_limit = request.shape.time_limit;
        let own_grace = self.sessions[key].spec.grace.unwrap_or_default();
        let class = DemandClass {
            exclude: self.place_ids(&request.exclude),
            shape: self.shapes.acquire(&request.shape, &mut self.nodes),
            time_limit,
            extra_grace: own_grace.saturating_sub(self.config.kill_grace.0),
            gang: request.gang,
            pinned: self.sessions[key].spec.no_requeue && time_limit.is_some(),
            is_of_running_job: false,
        };
        match self.find_demand(key, &class, &prefer) {
            Some(known) => {
                self.shapes.release(class.shape);
                known
            }
            None => self.add_demand(key, class, prefer),
        }
    }

    fn find_demand(
        &self,
        key: SessionKey,
        class: &DemandClass,
        prefer: &[PlaceId],
    ) -> Option<DemandKey> {
        let session = &self.sessions[key];
        let candidates = match &session.demand_index {
            Some(index) => index.keys.get(&(class.shape, class.time_limit))?.as_slice(),
            None => &session.demands,
        };
        candidates.iter().copied().find(|&other| self.demands[other].was_asked_as(class, prefer))
    }

    /// Removes the demands that neither wait nor have grants, once the session has twice as many as
    /// were kept last time, or if `more` would be too many. Returns how many it has then.
    pub(crate) fn remove_idle_demands(&mut self, key: SessionKey, more: usize) -> usize {
        let session = &mut self.sessions[key];
        let count = session.demands.len();
        let Some(index) = &session.demand_index else { return count };
        if count <= 2 * index.kept_last && count + more <= limits::SESSION_SHAPES {
            return count;
        }
        for demand in std::mem::take(&mut session.demands) {
            if self.demands[demand].pending == 0 && self.demands[demand].granted == 0 {
                self.remove_demand(demand);
            } else {
                self.sessions[key].demands.push(demand);
            }
        }
        self.index_demands(key);
        self.sessions[key].demands.len()
    }

    /// Makes the session's index afresh, or drops it if the session has few demands.
    pub(crate) fn index_demands(&mut self, key: SessionKey) {
        let session = &mut self.sessions[key];
        let mut index = DemandIndex { kept_last: session.demands.len(), ..DemandIndex::default() };
        for &demand in &session.demands {
            index.add(demand, &self.demands[demand]);
        }
        session.demand_index = (index.kept_last > FEW_DEMANDS).then(|| Box::new(index));
    }

    fn place_ids(&mut self, names: &[Name]) -> Box<[PlaceId]> {
        names.iter().map(|name| self.nodes.places.id(name)).collect()
    }

    fn add_demand(
        &mut self,
        session_key: SessionKey,
        class: DemandClass,
        prefer: Box<[PlaceId]>,
    ) -> DemandKey {
        let account = self.sessions[session_key].account;
        let class_key = self.join_class(account, &class);
        let key = self.demands.insert_with_key(|key| Demand {
            session: session_key,
            account,
            class,
            class_key,
            own_shape: None,
            prefer,
            queue: AskQueue::default(),
            pending: 0,
            granted: 0,
            reach: Locality::Node,
            missed_since: None,
            waits_for_locality: false,
            has_held: false,
            vertex: self.pools.tree.add(self.classes[class_key].vertex, Some(key)),
            counted: 0,
            wait: Wait::Unlisted,
            is_stale: false,
        });
        self.apply_pool_labels(key);
        self.gpu_mix.record(&self.shapes[self.demands[key].class.shape].fit);
        let session = &mut self.sessions[session_key];
        session.demands.push(key);
        match &mut session.demand_index {
            Some(index) => index.add(key, &self.demands[key]),
            None if session.demands.len() > FEW_DEMANDS => self.index_demands(session_key),
            None => {}
        }
        key
    }

    fn join_class(&mut self, account: AccountId, class: &DemandClass) -> ClassKey {
        let account_vertex = self.pools.accounts[account].vertex;
        self.classes.join(account, class, account_vertex, &mut self.pools.tree)
    }

    /// Gives the demand the shape that it asked for, with the labels that its pool requires now.
    pub(crate) fn apply_pool_labels(&mut self, key: DemandKey) {
        let demand = &self.demands[key];
        let required = &self.pools.pool_of(demand.account).config.require;
        if required.is_empty() && demand.own_shape.is_none() {
            return;
        }
        let old = demand.class.shape;
        let own = demand.asked_shape();
        let asked = &self.shapes[own].asked;
        let require = common_labels(&asked.require, required);
        if require == self.shapes[old].asked.require {
            return;
        }
        let shape = Shape { resources: asked.resources.clone(), require, time_limit: None };
        let new = self.shapes.acquire(&shape, &mut self.nodes);
        self.change_shape(key, new);

        // The demand keeps one count in its own shape, and one in its class's if that is another.
        if old != own {
            self.shapes.release(old);
        }
        if new == own {
            self.shapes.release(own);
        }
        self.demands[key].own_shape = (new != own).then_some(own);
    }

    /// Gives the demand a shape of the same size as its present one.
    fn change_shape(&mut self, key: DemandKey, shape: ShapeKey) {
        let demand = &self.demands[key];
        if demand.counted > 0 {
            self.shapes.count_waiting(demand.class.shape, false);
            self.shapes.count_waiting(shape, true);
        }
        self.change_class(key, DemandClass { shape, ..demand.class.clone() });
    }

    /// Moves a demand to another class, and keeps its place in the queue.
    pub(crate) fn change_class(&mut self, key: DemandKey, class: DemandClass) {
        let new_key = self.join_class(self.demands[key].account, &class);
        let demand = &mut self.demands[key];
        let old_key = std::mem::replace(&mut demand.class_key, new_key);
        let old_class = std::mem::replace(&mut demand.class, class);
        let sort_key = self.pools.tree.key(demand.vertex);
        self.pools.tree.move_leaf(demand.vertex, self.classes[new_key].vertex);
        self.pools.tree.set_key(demand.vertex, sort_key);

        let account = demand.account;
        self.reorder_class(old_key, account);
        self.reorder_class(new_key, account);
        self.classes.leave(old_key, account, old_class, &mut self.pools.tree);
    }

    /// Removes a demand that has nothing pending or granted.
    pub(crate) fn remove_demand(&mut self, key: DemandKey) {
        self.reorder(key);
        let demand = self.demands.remove(key).expect("a session lists only demands that exist");
        self.pools.tree.remove(demand.vertex);
        self.shapes.release(demand.class.shape);
        if let Some(own) = demand.own_shape {
            self.shapes.release(own);
        }
        self.classes.leave(demand.class_key, demand.account, demand.class, &mut self.pools.tree);
    }

    /// Forgets the places, named resources and sets of labels that nothing names any more, once
    /// there are many.
    pub(crate) fn forget_unused_names(&mut self) {
        if self.nodes.places.is_due_for_sweep() {
            let named = self.demands.values().flat_map(Demand::places);
            self.nodes.places.sweep(named);
        }
        if self.nodes.counters_are_due_for_sweep() {
            let in_use = self.counters_in_use();
            self.nodes.sweep_counters(in_use.into_iter());
        }
        if self.nodes.requirements_are_due_for_sweep() {
            let required = self.shapes.requirements().chain(self.gpu_mix.requirements());
            self.nodes.sweep_requirements(required);
        }
    }

    /// The named resources whose numbers are kept by a shape, a provider's offer or a calendar.
    /// The last two may name one that no node has offered yet.
    fn counters_in_use(&self) -> Vec<CounterId> {
        let mut in_use: Vec<CounterId> = self.shapes.counters().collect();
        for offer in &self.offers {
            in_use.extend(offer.total.counters.iter().map(|&(id, _)| id));
        }
        for laid_out in self.allotments.reservations.values() {
            for allotment in &laid_out.layout.allotments {
                let names = allotment.container.named.keys();
                in_use.extend(names.filter_map(|name| self.nodes.known_counter(name)));
            }
        }
        in_use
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
}
