//! Cross-checks of the scheduler's tables. Every sum and index is worked out again from the
//! ledger and the demands, and compared with the one that is kept.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use crate::keys::{ClassKey, DemandKey, SessionKey, ShapeKey};
use crate::load::{Load, WaitingLoad};
use crate::scheduler::Scheduler;
use crate::state::session::AskState;
use crate::state::shapes::ShapeCounts;
use crate::state::waits::{Wait, Waits};

impl Scheduler {
    /// Panics if the ledger, the nodes, the indexes and the pools' sums disagree.
    ///
    /// It may be called between any two other calls. It reads everything, so it is meant for tests.
    pub fn check_invariants(&self) {
        self.nodes.check_invariants();
        self.pools.check_sums();
        self.pools.check_tree();
        self.check_free_room();
        self.check_time_limits();
        self.check_sessions();
        self.check_accounts();
        self.check_order();
        self.check_classes();
        self.check_shapes();
        self.check_runnable();
        self.check_guarantees();
        self.check_allotments();
        self.check_claims();
    }

    /// What is free on each node is what it offers, less its grants.
    fn check_free_room(&self) {
        let mut rooms: Vec<_> =
            self.nodes.all_keys().map(|node| self.nodes.total(node).clone()).collect();
        for (grant, entry) in &self.ledger.entries {
            rooms[entry.node.index()].take(self.need(self.demand_of(grant)), entry.gpus);
        }
        for (node, expected) in self.nodes.all_keys().zip(rooms) {
            let free = self.nodes.free(node);
            assert!(free.is_same_as(&expected), "{node:?} has {free:?} free, not {expected:?}");
        }
    }

    /// The grants that have a time limit are listed by its end.
    fn check_time_limits(&self) {
        let mut ending = BTreeSet::new();
        for (grant, entry) in &self.ledger.entries {
            let demand = self.demand_of(grant);
            let Some(stay) = demand.class.longest_stay() else { continue };
            let ends = entry.since + stay;
            ending.insert((ends, grant));
        }
        assert_eq!(self.ledger.ending, ending, "the list of ends does not match the ledger");
    }

    /// Each session knows exactly its own grants, demands and waiting asks.
    fn check_sessions(&self) {
        let mut running: HashMap<SessionKey, u64> = HashMap::default();
        for (grant, entry) in &self.ledger.entries {
            let demand = self.demand_of(grant);
            let state = self.session(demand).asks.get(&entry.ask);
            assert_eq!(state, Some(&AskState::Granted(grant)), "a session has lost a grant");
            *running.entry(demand.session).or_default() += 1;
        }
        let mut granted: HashMap<DemandKey, u64> = HashMap::default();
        for entry in self.ledger.entries.values() {
            *granted.entry(entry.demand).or_default() += 1;
        }
        for (key, demand) in &self.demands {
            assert_eq!(
                demand.granted,
                granted.get(&key).copied().unwrap_or(0),
                "a demand miscounts"
            );
        }
        let mut demand_count = 0;
        for (key, session) in &self.sessions {
            let job = session.spec.job;
            let granted = running.get(&key).copied().unwrap_or(0);
            assert_eq!(session.running, granted, "job {job} miscounts its grants");
            let mut queued = 0;
            for demand in session.demands.iter().map(|&demand| &self.demands[demand]) {
                assert_eq!(demand.session, key, "job {job} lists another's demand");
                assert_eq!(demand.account, session.account, "job {job} is in two accounts");
                let in_queue = demand.queue.count_waiting();
                assert!(in_queue <= demand.pending, "job {job} queues more than it waits for");
                queued += in_queue;
            }
            assert_eq!(session.asks.len() as u64, granted + queued, "job {job} has a stray ask");
            if let Some(index) = &session.demand_index {
                let indexed: usize = index.keys.values().map(|keys| keys.len()).sum();
                assert_eq!(indexed, session.demands.len(), "the index of job {job} has drifted");
            }
            demand_count += session.demands.len();
        }
        assert_eq!(self.demands.len(), demand_count, "a demand belongs to no session");
    }

    /// Each account uses the sum of its grants, and waits for the sum of its demands.
    fn check_accounts(&self) {
        let mut used = vec![Load::ZERO; self.pools.accounts.len()];
        for grant in self.ledger.entries.keys() {
            let demand = self.demand_of(grant);
            used[demand.account] += self.shape(demand).load;
        }
        let mut waiting = vec![WaitingLoad::default(); self.pools.accounts.len()];
        let mut waiting_demands = vec![0; self.pools.accounts.len()];
        for demand in self.demands.values() {
            waiting[demand.account].add(self.unit_load(demand), demand.counted);
            waiting_demands[demand.account] += u32::from(demand.counted > 0);
        }
        let mut running_jobs = vec![0; self.pools.accounts.len()];
        for session in self.sessions.values() {
            running_jobs[session.account] += u32::from(session.running > 0);
        }
        for (id, account) in self.pools.accounts.iter().enumerate() {
            assert_eq!(account.waiting_demands, waiting_demands[id], "demands are miscounted");
            assert_eq!(account.running_jobs, running_jobs[id], "running jobs are miscounted");
            assert_eq!(account.used, used[id], "the use of {} is wrong", account.user);
            assert_eq!(account.waiting, waiting[id], "the demand of {} is wrong", account.user);
        }
    }

    /// A demand that can use something is in the queue, or is marked to be put there.
    fn check_order(&self) {
        let stale: HashSet<_> = self.stale.iter().collect();
        let mut waits = Waits::default();
        for (key, demand) in &self.demands {
            let job = self.job(demand);
            assert_eq!(demand.is_stale, stale.contains(&key), "job {job} is wrongly marked stale");
            if !demand.is_stale {
                assert_eq!(demand.counted, self.usable(demand), "job {job} is miscounted");
            }
            let is_queued = self.pools.tree.key(demand.vertex).is_some();
            assert_eq!(is_queued, demand.counted > 0, "job {job} must be queued just if it waits");
            assert_eq!(is_queued, demand.wait != Wait::Unlisted, "job {job} is wrongly listed");
            waits.relist(key, demand.account, Wait::Unlisted, demand.wait);
        }
        assert_eq!(self.waits, waits, "the lists of waiting demands are wrong");
        for holder in &self.firm_holds.holders {
            assert!(self.demands[holder.demand].counted > 0, "a firm holder waits for nothing");
        }
    }

    /// Each demand is counted in the class that it belongs to.
    fn check_classes(&self) {
        let mut counts: HashMap<ClassKey, usize> = HashMap::default();
        for demand in self.demands.values() {
            let found = self.classes.find(demand.account, &demand.class);
            assert_eq!(found, Some(demand.class_key), "a demand is in the wrong class");
            *counts.entry(demand.class_key).or_default() += 1;
        }
        for (key, class) in &self.classes.all {
            assert_eq!(Some(&class.demands), counts.get(&key), "a class miscounts its demands");
            self.pools.tree.check_queued_with_children(class.vertex);
        }
    }

    fn check_shapes(&self) {
        let mut expected: HashMap<ShapeKey, ShapeCounts> = HashMap::default();
        for demand in self.demands.values() {
            let counts = expected.entry(demand.class.shape).or_default();
            counts.demands += 1;
            counts.waiting += usize::from(demand.counted > 0);
            if let Some(own) = demand.own_shape {
                expected.entry(own).or_default().demands += 1;
            }
        }
        self.shapes.check_invariants(&expected, &self.nodes);
    }

    /// The load cap's sums are of all that is granted or waited for.
    fn check_runnable(&self) {
        let granted = self.ledger.entries.keys().map(|grant| (self.demand_of(grant), 1));
        let waiting = self
            .demands
            .values()
            .map(|demand| (demand, i128::from(demand.pending) * i128::from(demand.width())));
        let mut runnable = vec![0; self.nodes.counters().len()];
        for (demand, grants) in granted.chain(waiting) {
            for &(id, each) in &self.need(demand).counters {
                runnable[id as usize] += i128::from(each) * grants;
            }
        }
        for (counter, expected) in self.nodes.counters().iter().zip(runnable) {
            assert_eq!(counter.runnable, expected, "the runnable {} are miscounted", counter.name);
        }
    }

    /// Each reservation knows its sessions, and uses the sum of their grants.
    fn check_guarantees(&self) {
        let mut used: BTreeMap<_, Load> = BTreeMap::new();
        for demand in self.ledger.entries.keys().map(|grant| self.demand_of(grant)) {
            if let Some(id) = self.session(demand).spec.reservation {
                *used.entry(id).or_default() += self.shape(demand).load;
            }
        }
        for (key, session) in &self.sessions {
            if let Some(id) = session.spec.reservation {
                let is_listed = self.guarantees.all[&id].sessions.contains(&key);
                assert!(is_listed, "reservation {id} has lost a session");
            }
        }
        for (id, guarantee) in &self.guarantees.all {
            let expected = used.get(id).copied().unwrap_or_default();
            assert_eq!(guarantee.used, expected, "the use of reservation {id} is wrong");
            let is_current = self.guarantees.current.contains(id);
            assert_eq!(is_current, !guarantee.amount.is_zero(), "reservation {id} is mislisted");
        }
    }

    /// A node is closed for a claim just if a claim names it, and every victim has been told.
    fn check_claims(&self) {
        let claimed: HashSet<_> = self.claims.nodes().collect();
        for node in self.nodes.keys() {
            let is_claimed = self.nodes.is_claimed(node);
            assert_eq!(is_claimed, claimed.contains(&node), "{node:?} is wrongly claimed or not");
        }
        for &victim in self.claims.waiting.iter().flat_map(|claim| &claim.victims) {
            let entry = self.ledger.entries.get(victim);
            assert!(entry.is_none_or(|entry| entry.is_revoked), "a victim was not revoked");
        }
    }
}
