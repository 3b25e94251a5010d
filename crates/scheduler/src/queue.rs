//! Keeping each demand in its place in the order.

use rota_model::Moment;
use rota_model::config::{Order, Policy};

use crate::keys::{AccountId, ClassKey, DemandKey};
use crate::order::{self, JobFacts, LONG_OVERDUE_AFTER, OVERDUE_AFTER, SortKey};
use crate::prediction::TaskKind;
use crate::scheduler::Scheduler;
use crate::state::demand::{Demand, DemandClass};
use crate::state::waits::Wait;

impl Scheduler {
    /// Brings the whole order up to date. A thousand releases cost one reordering.
    pub(crate) fn refresh_order(&mut self, now: Moment) {
        self.pools.now = now;
        while let Some(key) = self.stale.pop() {
            if let Some(demand) = self.demands.get_mut(key) {
                demand.is_stale = false;
                self.reorder(key);
            }
        }
        self.pools.refresh(now, self.nodes.capacity());
        if self.config.policy == Policy::Default {
            self.find_overdue(now);
        }
        let long_overdue: Vec<_> =
            self.waits.accounts_overdue_since(now.before(LONG_OVERDUE_AFTER)).collect();
        if !long_overdue.is_empty() {
            self.pools.put_long_overdue_first(&long_overdue, self.nodes.capacity());
        }
    }

    /// Marks the demands that have become overdue.
    fn find_overdue(&mut self, now: Moment) {
        let is_too_old = |since: Moment| since + OVERDUE_AFTER <= now;
        while let Some(&(listed, key)) = self.waits.in_time.first() {
            if !is_too_old(listed) {
                return;
            }
            let since = listed.max(self.session(&self.demands[key]).waiting_since);
            self.set_wait(
                key,
                if is_too_old(since) { Wait::Overdue(since) } else { Wait::Since(since) },
            );
            self.reorder(key);
        }
    }

    pub(crate) fn set_wait(&mut self, key: DemandKey, wait: Wait) {
        let demand = &mut self.demands[key];
        self.waits.relist(key, demand.account, demand.wait, wait);
        demand.wait = wait;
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

    /// Where the demand stands in its class.
    #[inline]
    pub(crate) fn sort_key(&self, demand: &Demand) -> SortKey {
        let session = self.session(demand);
        let facts = JobFacts {
            id: session.spec.job,
            priority: session.spec.priority,
            submitted: session.spec.since,
            waiting_since: session.waiting_since,
            deadline: session.spec.deadline,
            running: session.running,
            is_overdue: demand.wait.is_overdue(),
        };
        order::job(self.pools.pool_of(demand.account).order, &facts)
    }

    /// Turns a demand's key in its class into its key among all of the account's demands.
    #[inline]
    pub(crate) fn key_in_account(
        &self,
        key: SortKey,
        class: ClassKey,
        account: AccountId,
    ) -> SortKey {
        match self.pools.pool_of(account).order {
            Order::Fair => key.with_patience(self.classes[class].patience_ms),
            Order::Fifo | Order::Deadline => key,
        }
    }

    /// Puts a demand in its place in the order, or takes it out if it can use nothing.
    #[inline]
    pub(crate) fn reorder(&mut self, key: DemandKey) {
        let demand = &self.demands[key];
        let is_of_running_job =
            self.pools.limits_jobs(demand.account) && self.session(demand).running > 0;
        if is_of_running_job != demand.class.is_of_running_job {
            self.change_class(key, DemandClass { is_of_running_job, ..demand.class.clone() });
        }
        let demand = &self.demands[key];
        let Demand { account, class_key, vertex, counted, .. } = *demand;
        let usable = self.usable(demand);
        if usable != counted {
            self.count_as_waiting(key, usable);
        }
        if self.classes[class_key].needs_prediction {
            self.predict(key);
        }
        let sort_key = (usable > 0).then(|| self.sort_key(&self.demands[key]));
        self.pools.tree.set_key(vertex, sort_key);
        self.reorder_class(class_key, account);
    }

    /// Does what [`Self::reorder`] does, for a demand that has just been granted one unit.
    #[inline]
    pub(crate) fn reorder_after_grant(&mut self, key: DemandKey) {
        let demand = &self.demands[key];
        let account = demand.account;
        // Where jobs go by age or by deadline, a grant moves nothing within the pool.
        let keeps_its_place = self.pools.pool_of(account).order != Order::Fair
            && demand.pending > 0
            && demand.counted == demand.pending + 1
            && !demand.is_stale;
        if keeps_its_place {
            self.count_as_waiting(key, demand.pending);
            self.pools.reorder_pools_above(account);
        } else {
            self.reorder(key);
        }
    }

    /// Carries a change among a class's demands up to the root.
    #[inline]
    pub(crate) fn reorder_class(&mut self, class: ClassKey, account: AccountId) {
        let vertex = self.classes[class].vertex;
        let first = self.pools.tree.first_key(vertex);
        let key = first.map(|first| self.key_in_account(first, class, account));
        self.pools.tree.set_key(vertex, key);
        self.pools.reorder(account);
    }

    /// Works out how long the tasks of the demand's class will run.
    #[cold]
    fn predict(&mut self, key: DemandKey) {
        let demand = &self.demands[key];
        let kind = self.task_kind(demand);
        let class = &mut self.classes[demand.class_key];
        class.predicted = self.pools.accounts[demand.account].runs.predict(kind);
        class.patience_ms =
            order::patience_ms(class.predicted, demand.class.time_limit, kind.size.cpu_milli);
        class.needs_prediction = false;
    }

    #[inline]
    pub(crate) fn task_kind(&self, demand: &Demand) -> TaskKind {
        let time_limit_ms = demand.class.time_limit.map(|limit| (Moment(0) + limit).0 as u64);
        TaskKind { size: self.unit_load(demand).amount(), time_limit_ms }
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
        if before == 0 {
            self.begin_waiting(key);
        } else if units == 0 {
            self.cease_waiting(key);
        }
    }

    fn begin_waiting(&mut self, key: DemandKey) {
        let demand = &self.demands[key];
        self.shapes.count_waiting(demand.class.shape, true);
        self.pools.count_waiting_demand(demand.account, true);
        // A session that has run did not wait while it wanted nothing more.
        let session = self.session(demand);
        let since = if session.has_been_served { self.pools.now } else { session.waiting_since };
        self.set_wait(key, Wait::Since(since));
    }

    fn cease_waiting(&mut self, key: DemandKey) {
        let demand = &self.demands[key];
        self.shapes.count_waiting(demand.class.shape, false);
        self.pools.count_waiting_demand(demand.account, false);
        self.firm_holds.remove(key);
        self.set_wait(key, Wait::Unlisted);
    }
}
