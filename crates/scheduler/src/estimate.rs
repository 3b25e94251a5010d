//! When waiting jobs will start, if every task runs to its time limit and nothing new arrives.

use foldhash::HashMap;
use rota_model::{Amount, Moment, Run, Timeline};

use crate::keys::{DemandKey, SessionKey};
use crate::scheduler::Scheduler;
use crate::state::demand::Demand;

/// Jobs further back in the queue than this get no estimate.
const QUEUE_DEPTH: usize = 1000;
/// How many shapes are also checked against single nodes, and not only the cluster's total.
const OPENINGS: usize = 64;

impl Scheduler {
    /// The first waiting sessions, each with its start if the time limits allow one to be told.
    pub fn estimates(&mut self, now: Moment) -> HashMap<SessionKey, Option<Moment>> {
        self.refresh_order(now);
        let mut busy = self.busy_from(now);
        let mut openings = HashMap::default();
        let mut estimates = HashMap::default();
        for key in self.front_of_queue() {
            let demand = &self.demands[key];
            let kind = (demand.class.shape, demand.class.gang);
            if openings.len() < OPENINGS {
                openings.entry(kind).or_insert_with(|| self.opening(now, key, |_| true)?.start);
            }
            let earliest = openings.get(&kind).copied().unwrap_or(Some(now));
            let start = earliest.and_then(|earliest| self.book(&mut busy, demand, earliest));
            estimates.entry(demand.session).or_insert(start);
        }
        self.fit_estimates_to_calendars(now, &mut estimates);
        estimates
    }

    /// The first waiting demands, in roughly the order in which passes will reach them.
    fn front_of_queue(&self) -> Vec<DemandKey> {
        let mut queue = Vec::new();
        for (key, demand) in &self.demands {
            if self.usable(demand) == 0 {
                continue;
            }
            let job_key =
                self.key_in_account(self.sort_key(demand), demand.class_key, demand.account);
            let account_key = self.pools.account_key(demand.account, job_key);
            let is_firm = self.firm_holds.since(key).is_some();
            queue.push((
                !is_firm,
                self.pools.top_standing(demand.account),
                account_key,
                job_key,
                key,
            ));
        }
        if queue.len() > QUEUE_DEPTH {
            queue.select_nth_unstable(QUEUE_DEPTH);
            queue.truncate(QUEUE_DEPTH);
        }
        queue.sort_unstable();
        queue.into_iter().map(|(.., key)| key).collect()
    }

    /// How much of the cluster is granted or promised to reservations, from `now` on.
    fn busy_from(&self, now: Moment) -> Timeline {
        let running = self.ledger.entries.values().map(|entry| {
            let demand = &self.demands[entry.demand];
            // A grant that is past its limit is still there now.
            let ends = demand.gone_if_started(entry.since).0.max(now.0 + 1);
            Run::new(now.0..ends, self.shape(demand).load.amount())
        });
        let mut busy: Timeline = running.collect();
        let capacity = self.capacity();
        for promise in self.guarantees.promised.cover(now.0..Moment::NEVER.0) {
            busy.update(promise.span(), |taken| (taken + promise.amount).zip(capacity, u64::min));
        }
        busy
    }

    /// Finds the demand's first start from `earliest` on, and adds all its units to `busy`.
    fn book(&self, busy: &mut Timeline, demand: &Demand, earliest: Moment) -> Option<Moment> {
        let capacity: Amount = self.capacity();
        let unit = self.unit_load(demand).amount();
        if !unit.fits_in(capacity) {
            return None;
        }
        let duration_ms = demand.gone_if_started(Moment(0)).0;
        let start = busy.first_within(capacity - unit, earliest.0, duration_ms);
        if start == Moment::NEVER.0 {
            return None;
        }
        let units = self.usable(demand);
        let side_by_side = unit.copies_in(capacity).min(units);
        let length_ms = duration_ms.saturating_mul(units.div_ceil(side_by_side) as i64);
        busy.add(start..start.saturating_add(length_ms), unit.times(side_by_side));
        Some(Moment(start))
    }
}
