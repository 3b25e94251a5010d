//! One scheduling pass: serve demands in order until nothing more fits.

use rota_model::Moment;
use rota_model::config::Policy;
use smallvec::smallvec;

use crate::decisions::Decisions;
use crate::keys::DemandKey;
use crate::locality::LOCALITY_LOOKAHEAD;
use crate::order::{OVERDUE_AFTER, OVERDUE_PERIOD};
use crate::placement::{Placements, Search, first_with_room};
use crate::scheduler::Scheduler;
use crate::state::holds::Holds;
use crate::state::order_tree::ROOT;

/// How many overdue demands, from the oldest, are looked at in one pass.
const OVERDUE_PER_PASS: usize = 4096;

/// Why a demand was not granted a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    PoolLimit,
    /// It cannot be preempted, and would still be running when a reservation needs the room.
    Reservation,
    NoRoom,
    /// There is room, but not where its asks will go yet.
    Locality,
}

impl Scheduler {
    /// Runs one pass, which makes grants and revocations.
    ///
    /// Returns true if it stopped at `budget` grants, and should be called again at once.
    pub fn schedule(&mut self, now: Moment, budget: usize, decisions: &mut Decisions) -> bool {
        self.locality_wakeup = None;
        self.serve_claims(now, decisions);
        self.refresh_order(now);
        self.shapes.begin_pass(&self.nodes.take_gained());

        let mut holds = Holds::new(self.config.policy);
        self.serve_reservations(now, &mut holds, decisions);
        self.serve_overdue(now, &mut holds, decisions);
        let is_unfinished = self.serve_in_order(now, budget, &mut holds, decisions);
        if !is_unfinished {
            self.preempt_for_shares(now, decisions);
        }
        is_unfinished
    }

    /// Lets the demands that have waited too long go first, oldest first.
    fn serve_overdue(&mut self, now: Moment, holds: &mut Holds, decisions: &mut Decisions) {
        if self.config.policy != Policy::Default || !self.shapes.any_worth_trying() {
            return;
        }
        let overdue = self.unserved.iter().take_while(|&&(since, _)| since + OVERDUE_AFTER <= now);
        let overdue: Vec<_> = overdue.take(OVERDUE_PER_PASS).map(|&(_, key)| key).collect();
        for key in overdue {
            let account = self.demands[key].account;
            if now < self.pools.accounts[account].next_overdue_start {
                continue;
            }
            match self.serve_unit(now, key, holds, decisions) {
                Ok(()) => self.pools.accounts[account].next_overdue_start = now + OVERDUE_PERIOD,
                Err(Obstacle::NoRoom) => holds.request(key),
                Err(Obstacle::PoolLimit | Obstacle::Reservation | Obstacle::Locality) => {}
            }
        }
    }

    /// Serves whoever is first, again and again. Returns true if it stopped at the budget.
    fn serve_in_order(
        &mut self,
        now: Moment,
        budget: usize,
        holds: &mut Holds,
        decisions: &mut Decisions,
    ) -> bool {
        let stop_at = decisions.grants.len().saturating_add(budget);
        let mut skipped = Vec::new();
        while decisions.grants.len() < stop_at && self.shapes.any_worth_trying() {
            let Some(key) = self.pools.tree.first_demand(ROOT) else { break };
            let Err(obstacle) = self.serve_unit(now, key, holds, decisions) else { continue };
            if obstacle == Obstacle::NoRoom {
                if self.config.policy == Policy::Fcfs && self.could_ever_fit(&self.demands[key]) {
                    break;
                }
                holds.request(key);
            }
            self.skip_for_this_pass(key, obstacle);
            skipped.push(key);
        }
        for key in skipped {
            self.reorder(key);
        }
        decisions.grants.len() >= stop_at
    }

    /// Takes a demand out of the order until it is reordered. Its whole class goes with it, unless
    /// the obstacle lies in the demand's own asks.
    fn skip_for_this_pass(&mut self, key: DemandKey, obstacle: Obstacle) {
        let demand = &self.demands[key];
        let tree = &mut self.pools.tree;
        if obstacle == Obstacle::Locality {
            tree.set_key(demand.vertex, None);
            tree.set_key(demand.class_vertex, tree.first_key(demand.class_vertex));
        } else {
            tree.set_key(demand.class_vertex, None);
        }
        self.pools.reorder(demand.account);
    }

    /// Grants the demand one unit, if it can have one.
    #[inline]
    fn serve_unit(
        &mut self,
        now: Moment,
        key: DemandKey,
        holds: &mut Holds,
        decisions: &mut Decisions,
    ) -> Result<(), Obstacle> {
        self.check_limits(now, key)?;
        let placements = self.take_room(now, key, holds)?;
        self.grant_unit(now, key, &placements, decisions);
        Ok(())
    }

    /// Checks that the demand is allowed one more unit, whether or not there is room for it.
    #[inline]
    pub(crate) fn check_limits(&self, now: Moment, key: DemandKey) -> Result<(), Obstacle> {
        let demand = &self.demands[key];
        if self.pools.ceiling_passed(demand.account, self.unit_load(demand)).is_some() {
            return Err(Obstacle::PoolLimit);
        }
        if demand.class.pinned && !self.fits_around_plan(now, demand) {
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
        match self.demands[key].class.gang {
            Some(gang) => {
                self.check_room_anywhere(key)?;
                self.search(now, key, holds).take_gang(gang).ok_or(Obstacle::NoRoom)
            }
            None => self.take_room_for_one(now, key, holds),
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
            pass: self.shapes.pass,
            shape_key: demand.class.shape,
            shape: &mut self.shapes[demand.class.shape],
            nodes: &mut self.nodes,
            gpu_mix: &self.gpu_mix,
            holds,
            prefer: wishes.prefer,
            exclude: wishes.exclude,
            exclusions_are_one_asks: !demand.queue.is_empty() && !wishes.exclude.is_empty(),
            ends: demand.end_if_started(now),
        }
    }
}
