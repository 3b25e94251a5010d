//! One scheduling pass: serve demands in order until nothing more fits.

use std::collections::VecDeque;

use rota_model::Moment;
use rota_model::config::Policy;
use smallvec::smallvec;

use crate::decisions::Decisions;
use crate::keys::DemandKey;
use crate::locality::LOCALITY_LOOKAHEAD;
use crate::order::{LAST_RESORT_AFTER, LAST_RESORT_PERIOD, UNKNOWN_RUN};
use crate::placement::{Placements, Search, first_with_room};
use crate::scheduler::Scheduler;
use crate::state::holds::{Holds, Lifetime};
use crate::state::obstacle::Obstacle;
use crate::state::order_tree::ROOT;
use crate::state::waits::Wait;

/// How many of one account's overdue demands, from the oldest, are looked at for one that can start.
const OVERDUE_PER_ACCOUNT: usize = 64;

/// What one pass keeps while it runs.
struct Pass<'a> {
    now: Moment,
    holds: Holds,
    /// The demands with firm holds that have yet to be tried, in order.
    firm_holders: VecDeque<DemandKey>,
    /// The demands that were taken out of the order, and go back in when the pass ends.
    skipped: Vec<DemandKey>,
    decisions: &'a mut Decisions,
}

impl Scheduler {
    /// Runs one pass, which makes grants and revocations.
    ///
    /// Returns true if it stopped at `budget` grants, and should be called again at once.
    pub fn schedule(&mut self, now: Moment, budget: usize, decisions: &mut Decisions) -> bool {
        self.locality_wakeup = None;
        let stop_at = decisions.grants.len().saturating_add(budget);
        self.serve_allotments(now, budget, decisions);
        self.serve_claims(now, decisions);
        self.refresh_order(now);
        self.shapes.begin_pass(&self.nodes.take_gained());
        self.look_for_long_lived(now);

        let mut holds = Holds::new(self.config.policy);
        self.serve_reservations(now, stop_at, &mut holds, decisions);
        let is_unfinished =
            decisions.grants.len() >= stop_at || self.serve_queue(now, stop_at, holds, decisions);
        if !is_unfinished {
            self.preempt_for_shares(now, decisions);
        }
        self.return_withheld();
        is_unfinished
    }

    /// Serves the firm holders, then overdue jobs, and then whoever is first, again and again.
    /// Returns true if it stopped because the pass has `stop_at` grants.
    fn serve_queue(
        &mut self,
        now: Moment,
        stop_at: usize,
        holds: Holds,
        decisions: &mut Decisions,
    ) -> bool {
        let firm_holders = self.firm_holds.holders.iter().map(|holder| holder.demand).collect();
        let mut pass = Pass { now, holds, firm_holders, skipped: Vec::new(), decisions };
        self.fcfs_stopped_at = None;
        self.depth.begin_pass(now);
        if self.shapes.any_worth_trying() {
            self.serve_firm_holders(&mut pass);
            self.serve_overdue(&mut pass);
        }
        while pass.decisions.grants.len() < stop_at && self.shapes.any_worth_trying() {
            if !pass.firm_holders.is_empty() {
                self.serve_firm_holders(&mut pass);
            }
            let Some(key) = self.pools.tree.first_demand(ROOT) else { break };
            let Err(obstacle) = self.serve(&mut pass, key) else { continue };
            let demand = &self.demands[key];
            let stops_all = self.config.policy == Policy::Fcfs && obstacle.is_lack_of_room();
            if stops_all && self.could_ever_fit(now, demand) {
                self.fcfs_stopped_at = Some(self.job(demand));
                break;
            }
            if self.depth.note_refusal(demand.account) {
                self.pools.leave_out(demand.account);
            }
        }
        self.depth.end_pass(now);
        for key in pass.skipped {
            self.reorder(key);
        }
        for holder in pass.holds.holders() {
            self.demands[holder.demand].has_held = true;
        }
        self.firm_holds.holders.retain(|holder| !pass.holds.found_no_place(holder.demand));
        pass.decisions.grants.len() >= stop_at
    }

    /// Serves the firm holders, up to one that the first demand in the order outranks.
    fn serve_firm_holders(&mut self, pass: &mut Pass) {
        while let Some(&holder) = pass.firm_holders.front() {
            // It may have been granted what it held for, out of its turn.
            let is_still_firm = self.firm_holds.since(holder).is_some();
            let first = self.pools.tree.first_demand(ROOT);
            if is_still_firm && first.is_some_and(|first| self.outranks_holder(first, holder)) {
                return;
            }
            pass.firm_holders.pop_front();
            if is_still_firm {
                self.serve_out_of_order(pass, holder);
            }
        }
    }

    /// Lets each account that has not done so lately put its oldest job first, if that has waited
    /// long enough.
    fn serve_overdue(&mut self, pass: &mut Pass) {
        if self.config.policy != Policy::Default || self.waits.overdue.is_empty() {
            return;
        }
        let mut oldest = Vec::new();
        for (&account, overdue) in &self.waits.overdue {
            if self.pools.accounts[account].next_last_resort <= pass.now {
                let could_start = |&&(_, key): &&(Moment, DemandKey)| {
                    self.check_limits(pass.now, key).is_ok()
                        && self.could_ever_fit(pass.now, &self.demands[key])
                };
                let old_enough =
                    overdue.iter().take_while(|&&(since, _)| since + LAST_RESORT_AFTER <= pass.now);
                oldest.extend(old_enough.take(OVERDUE_PER_ACCOUNT).find(could_start).copied());
            }
        }
        oldest.sort_unstable();
        for (_, key) in oldest {
            if self.firm_holds.since(key).is_none() && self.demands[key].wait.is_overdue() {
                self.serve_out_of_order(pass, key);
            }
        }
    }

    /// Tries a demand ahead of its place. If it starts as a last resort, its account must wait
    /// before another does.
    fn serve_out_of_order(&mut self, pass: &mut Pass, key: DemandKey) {
        let is_old = |since| since + LAST_RESORT_AFTER <= pass.now;
        let was_last_resort =
            matches!(self.demands[key].wait, Wait::Overdue(since) if is_old(since));
        let outcome = self.serve(pass, key);
        if outcome.is_ok() && was_last_resort {
            let account = self.demands[key].account;
            self.pools.accounts[account].next_last_resort = pass.now + LAST_RESORT_PERIOD;
        }
    }

    /// Grants the demand one unit, or else records why not and skips it for the rest of the pass.
    #[inline]
    fn serve(&mut self, pass: &mut Pass, key: DemandKey) -> Result<(), Obstacle> {
        let Pass { now, holds, decisions, .. } = pass;
        match self.check_limits(*now, key).and_then(|()| self.take_room(*now, key, holds)) {
            Ok(placements) => {
                self.grant_unit(*now, key, &placements, decisions);
                Ok(())
            }
            Err(obstacle) => {
                self.skip(pass, key, obstacle);
                Err(obstacle)
            }
        }
    }

    /// Takes a demand out of the order until the pass ends. Its whole class goes with it, unless
    /// the obstacle lies in the demand's own asks.
    fn skip(&mut self, pass: &mut Pass, key: DemandKey, obstacle: Obstacle) {
        if obstacle.is_lack_of_room() {
            pass.holds.request(key);
        } else {
            self.firm_holds.remove(key);
        }
        if let Obstacle::Held { .. } = obstacle {
            self.make_holds_firm(pass.now, &pass.holds);
        }
        pass.skipped.push(key);

        let demand = &mut self.demands[key];
        demand.waits_for_locality = obstacle == Obstacle::Locality;
        if demand.waits_for_locality {
            self.pools.tree.set_key(demand.vertex, None);
            let demand = &self.demands[key];
            self.reorder_class(demand.class_key, demand.account);
        } else {
            let class = &mut self.classes[demand.class_key];
            class.obstacle = Some(obstacle);
            self.pools.tree.set_key(class.vertex, None);
            self.pools.reorder(demand.account);
        }
    }

    /// Checks that the demand is allowed one more unit, whether or not there is room for it.
    #[inline]
    pub(crate) fn check_limits(&self, now: Moment, key: DemandKey) -> Result<(), Obstacle> {
        let demand = &self.demands[key];
        if self.pools.ceiling_passed(demand.account, self.unit_load(demand)).is_some() {
            return Err(Obstacle::PoolLimit);
        }
        if self.pools.job_limit_reached(demand.account).is_some()
            && self.session(demand).running == 0
        {
            return Err(Obstacle::PoolLimit);
        }
        if !self.fits_beside_reservations(now, demand) {
            return Err(Obstacle::Reservation);
        }
        Ok(())
    }

    /// Takes room for one unit from the nodes. For a framework, the room suits the ask that is
    /// then at the front of the demand's queue.
    #[inline]
    pub(crate) fn take_room(
        &mut self,
        now: Moment,
        key: DemandKey,
        holds: &mut Holds,
    ) -> Result<Placements, Obstacle> {
        if self.shape(&self.demands[key]).fits_nowhere() {
            return Err(Obstacle::NoRoom);
        }
        if holds.has_requests() {
            // Holds are costly to work out, and matter only if there is room to guard.
            self.check_room_anywhere(key)?;
            self.place_holds(now, holds);
        }
        holds.begin_search();
        let taken = match self.demands[key].class.gang {
            Some(gang) => {
                self.check_room_anywhere(key)?;
                self.search(now, key, holds).take_gang(gang).ok_or(Obstacle::NoRoom)
            }
            None => self.take_room_for_one(now, key, holds),
        };
        match taken {
            Err(Obstacle::NoRoom) => Err(self.blame_hold(key, holds).unwrap_or(Obstacle::NoRoom)),
            taken => taken,
        }
    }

    /// Takes room for a lone grant. If an ask's own places are in its way, later asks are tried.
    #[inline]
    fn take_room_for_one(
        &mut self,
        now: Moment,
        key: DemandKey,
        holds: &mut Holds,
    ) -> Result<Placements, Obstacle> {
        let demand = &self.demands[key];
        let reach = self.reach(now, demand);
        let mut tries_left = demand.pending.min(LOCALITY_LOOKAHEAD);
        let mut places_matter = false;
        loop {
            self.demands[key].queue.skip_withdrawn();
            let mut search = self.search(now, key, holds);
            if let Some(placement) = search.take_one(reach) {
                return Ok(smallvec![placement]);
            }
            places_matter |= search.is_narrowed_by_places(reach);
            self.check_room_anywhere(key)?;
            if !places_matter {
                return Err(Obstacle::NoRoom);
            }
            let queue = &mut self.demands[key].queue;
            tries_left -= 1;
            if tries_left == 0 || queue.is_empty() {
                self.note_locality_miss(now, key, reach);
                return Err(Obstacle::Locality);
            }
            queue.rotate();
        }
    }

    /// Checks that some node has room for one of the demand's grants, and marks its shape if not.
    fn check_room_anywhere(&mut self, key: DemandKey) -> Result<(), Obstacle> {
        let shape = self.demands[key].class.shape;
        let pass = self.shapes.pass;
        let found = first_with_room(&mut self.nodes, &mut self.shapes[shape], pass);
        if found.is_none() {
            self.shapes.mark_fits_nowhere(shape);
            return Err(Obstacle::NoRoom);
        }
        Ok(())
    }

    /// Sets up the search for the demand's next unit.
    #[inline]
    fn search<'a>(&'a mut self, now: Moment, key: DemandKey, holds: &'a mut Holds) -> Search<'a> {
        let demand = &self.demands[key];
        let wishes = demand.wishes();
        Search {
            span_to_check: self.span_to_check(now, demand),
            allotments: &self.allotments,
            taken_beside_reservations: Vec::new(),
            pass: self.shapes.pass,
            shape_key: demand.class.shape,
            shape: &mut self.shapes[demand.class.shape],
            nodes: &mut self.nodes,
            gpu_mix: &self.gpu_mix,
            holds,
            prefer: wishes.prefer,
            exclude: wishes.exclude,
            exclusions_are_one_asks: !demand.queue.is_empty() && !wishes.exclude.is_empty(),
            lifetime: Lifetime {
                start: now,
                time_limit: demand.class.longest_stay(),
                expected: self.classes[demand.class_key].predicted.unwrap_or(UNKNOWN_RUN),
            },
        }
    }
}
