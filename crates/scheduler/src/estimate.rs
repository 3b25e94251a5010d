//! When waiting jobs will start, if every task runs to its time limit and nothing new arrives.

use foldhash::HashMap;
use rota_model::{Moment, Run, Timeline};

use crate::{Scheduler, SessionKey};

/// Jobs further back than this get no estimate.
const QUEUE_DEPTH: usize = 1000;
/// How many shapes are also checked against single nodes, and not only the cluster's total.
const OPENINGS: usize = 64;

impl Scheduler {
    /// The first waiting sessions, each with its start if the time limits allow one to be told.
    pub fn estimates(&mut self, now: Moment) -> HashMap<SessionKey, Option<Moment>> {
        self.refresh_ranks(now);
        let waiting = self.demands.iter().filter(|(_, demand)| self.usable(demand) > 0);
        let mut queue: Vec<_> = waiting
            .map(|(key, demand)| {
                let account = &self.pools.accounts[demand.account];
                let (share, pool) =
                    (self.pools.cluster.dominant(account.used), &self.pools.pools[account.pool]);
                let rank = self.rank_of(demand);
                (
                    crate::order::user(pool.order, share / pool.config.weight.max(1e-9), rank),
                    rank,
                    key,
                )
            })
            .collect();
        if queue.len() > QUEUE_DEPTH {
            queue.select_nth_unstable(QUEUE_DEPTH);
            queue.truncate(QUEUE_DEPTH);
        }
        queue.sort_unstable();

        let running = self.ledger.entries.values().map(|entry| {
            let kind = &self.demands[entry.demand].kind;
            let ends = kind.time_limit.map_or(Moment::NEVER, |limit| entry.since + limit);
            Run::new(now.0..ends.0.max(now.0 + 1), self.shapes[kind.shape].load.amount())
        });
        let mut busy: Timeline = running.collect();
        let (capacity, mut openings) = (self.capacity(), HashMap::default());
        let mut estimates = HashMap::default();
        for run in self.promised().cover(now.0..i64::MAX) {
            busy.update(run.span(), |held| (held + run.amount).zip(capacity, u64::min));
        }
        for (_, _, key) in queue {
            let demand = &self.demands[key];
            let each = self.unit_load(demand).amount();
            let identity = (demand.kind.shape, demand.kind.gang);
            if openings.len() < OPENINGS {
                openings
                    .entry(identity)
                    .or_insert_with(|| self.opening(now, demand, |_| true)?.start);
            }
            let earliest = openings.get(&identity).copied().unwrap_or(Some(now));
            let duration = demand.kind.time_limit.map_or(i64::MAX, |limit| (Moment(0) + limit).0);
            let start = earliest.filter(|_| each.fits_in(capacity)).map(|earliest| {
                Moment(busy.first_within(capacity - each, earliest.max(now).0, duration))
            });
            let start = start.filter(|&start| start != Moment::NEVER);
            if let Some(Moment(start)) = start {
                let turns = self.usable(demand);
                let side_by_side = each.copies_in(capacity).min(turns);
                let length = duration.saturating_mul(turns.div_ceil(side_by_side) as i64);
                busy.add(start..start.saturating_add(length), each.times(side_by_side));
            }
            estimates.entry(demand.session).or_insert(start);
        }
        estimates
    }
}
