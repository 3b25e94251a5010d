//! One scheduling pass: serve demands in order until nothing more fits.

use rota_model::Moment;
use rota_model::ask::Locality;
use rota_model::config::Policy;
use smallvec::{SmallVec, smallvec};

use crate::holds::Holds;
use crate::order::{LONGEST_PATIENCE, OVERDUE_PERIOD};
use crate::placement::{Search, Spot};
use crate::tournament::ROOT;
use crate::{Decisions, DemandKey, Scheduler};

/// How many of a framework's asks are tried for a local place before the session waits.
const LOCALITY_LOOKAHEAD: u64 = 256;
/// How many overdue demands, from the oldest, are looked at in one pass.
const OVERDUE_PER_PASS: usize = 4096;

/// Why a demand's turn gave it nothing.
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
    /// Makes grants and revocations. Returns true if it stopped at `budget` grants, with more to do.
    pub fn schedule(&mut self, now: Moment, budget: usize, decisions: &mut Decisions) -> bool {
        self.locality_wakeup = None;
        self.settle_claims(now, decisions);
        self.refresh_ranks(now);
        self.shapes.begin_pass(&self.nodes.take_gained());

        let mut holds = Holds::new(self.config.policy);
        self.serve_reservations(now, &mut holds, decisions);
        self.serve_overdue(now, &mut holds, decisions);
        let unfinished = self.serve_in_order(now, budget, &mut holds, decisions);
        if !unfinished {
            self.preempt_for_shares(now, decisions);
        }
        unfinished
    }

    fn serve_overdue(&mut self, now: Moment, holds: &mut Holds, decisions: &mut Decisions) {
        if self.config.policy != Policy::Default || !self.shapes.any_wanted() {
            return;
        }
        let overdue =
            self.unserved.iter().take_while(|(since, _)| *since + LONGEST_PATIENCE <= now);
        let overdue: Vec<_> = overdue.take(OVERDUE_PER_PASS).map(|&(_, demand)| demand).collect();
        for demand in overdue {
            let account = self.demands[demand].account;
            if now < self.pools.accounts[account].next_overdue_turn {
                continue;
            }
            match self.take_turn(now, demand, holds, decisions) {
                Ok(()) => self.pools.accounts[account].next_overdue_turn = now + OVERDUE_PERIOD,
                Err(Obstacle::NoRoom) => holds.request(demand),
                Err(_) => {}
            }
        }
    }

    fn serve_in_order(
        &mut self,
        now: Moment,
        budget: usize,
        holds: &mut Holds,
        decisions: &mut Decisions,
    ) -> bool {
        let stop_at = decisions.grants.len().saturating_add(budget);
        let mut passed_over = Vec::new();
        while decisions.grants.len() < stop_at
            && self.shapes.any_wanted()
            && let Some(key) = self.pools.seats.winner(ROOT)
        {
            let Err(obstacle) = self.take_turn(now, key, holds, decisions) else { continue };
            if obstacle == Obstacle::NoRoom {
                if self.config.policy == Policy::Fcfs && self.could_ever_fit(&self.demands[key]) {
                    break;
                }
                holds.request(key);
            }
            // What stops a demand stops its whole lane, unless the cause is in its own asks.
            let (demand, seats) = (&self.demands[key], &mut self.pools.seats);
            let lane_rank = (obstacle == Obstacle::Locality).then(|| {
                seats.set_rank(demand.seat, None);
                seats.best(demand.lane)
            });
            seats.set_rank(demand.lane, lane_rank.flatten());
            self.pools.rerank(demand.account);
            passed_over.push(key);
        }
        passed_over.into_iter().for_each(|demand| self.rerank(demand));
        decisions.grants.len() >= stop_at
    }

    /// Makes one grant, or one gang's.
    #[inline]
    fn take_turn(
        &mut self,
        now: Moment,
        key: DemandKey,
        holds: &mut Holds,
        decisions: &mut Decisions,
    ) -> Result<(), Obstacle> {
        self.check_limits(now, key)?;
        let spots = self.find_spots(now, key, holds)?;
        self.grant(now, key, &spots, decisions);
        Ok(())
    }

    #[inline]
    pub(crate) fn check_limits(&self, now: Moment, key: DemandKey) -> Result<(), Obstacle> {
        let demand = &self.demands[key];
        if self.pools.ceiling_passed(demand.account, self.unit_load(demand)).is_some() {
            return Err(Obstacle::PoolLimit);
        }
        if demand.kind.pinned && !self.fits_around_plan(now, demand) {
            return Err(Obstacle::Reservation);
        }
        Ok(())
    }

    /// Takes room for one turn from the nodes. For a framework, it suits the ask at the front.
    #[inline]
    pub(crate) fn find_spots(
        &mut self,
        now: Moment,
        key: DemandKey,
        holds: &mut Holds,
    ) -> Result<SmallVec<[Spot; 1]>, Obstacle> {
        let shape = self.demands[key].kind.shape;
        if self.shapes[shape].is_asleep() {
            return Err(Obstacle::NoRoom);
        }
        if holds.has_requests() {
            // Holds are costly to work out, and matter only if there is room to guard.
            self.check_room_anywhere(key)?;
            self.place_holds(now, holds);
        }
        if let Some(gang) = self.demands[key].kind.gang {
            self.check_room_anywhere(key)?;
            return self.search(now, key, holds).take_gang(gang).ok_or(Obstacle::NoRoom);
        }

        let reach = self.reach(now, key);
        let mut tries = self.demands[key].pending.min(LOCALITY_LOOKAHEAD);
        let mut particular = false;
        loop {
            self.demands[key].queue.skip_withdrawn();
            let mut search = self.search(now, key, holds);
            if let Some(spot) = search.take_one(reach) {
                return Ok(smallvec![spot]);
            }
            particular |= search.is_particular(reach);
            self.check_room_anywhere(key)?;
            let queue = &mut self.demands[key].queue.asks;
            tries -= 1;
            if !particular || tries == 0 || queue.is_empty() {
                break;
            }
            queue.rotate_left(1);
        }
        if !particular {
            return Err(Obstacle::NoRoom);
        }
        self.note_locality_miss(now, key, reach);
        Err(Obstacle::Locality)
    }

    /// Puts the demand's shape to sleep if no node at all has room for it.
    fn check_room_anywhere(&mut self, key: DemandKey) -> Result<(), Obstacle> {
        let (shape, pass) = (self.demands[key].kind.shape, self.shapes.pass);
        if crate::placement::first_with_room(&mut self.nodes, &mut self.shapes[shape], pass)
            .is_none()
        {
            self.shapes.sleep(shape);
            return Err(Obstacle::NoRoom);
        }
        Ok(())
    }

    #[inline]
    fn search<'a>(&'a mut self, now: Moment, key: DemandKey, holds: &'a mut Holds) -> Search<'a> {
        let demand = &self.demands[key];
        let (prefer, exclude) =
            demand.queue.first_places().unwrap_or((&demand.prefer, &demand.kind.exclude));
        Search {
            pass: self.shapes.pass,
            shape_key: demand.kind.shape,
            shape: &mut self.shapes[demand.kind.shape],
            nodes: &mut self.nodes,
            mix: &self.mix,
            holds,
            prefer,
            exclude,
            own_exclusions: !demand.queue.asks.is_empty() && !exclude.is_empty(),
            ends: demand.kind.time_limit.map_or(Moment::NEVER, |limit| now + limit),
        }
    }

    /// How far from its preferred places the demand will go now.
    #[inline]
    pub(crate) fn reach(&self, now: Moment, key: DemandKey) -> Locality {
        let demand = &self.demands[key];
        let waited = demand.missed_since.map(|since| now.since(since)).unwrap_or_default();
        let waits = &self.config.locality;
        let node_wait = (demand.reach == Locality::Node).then_some(waits.node_wait.0);
        match waited.checked_sub(node_wait.unwrap_or_default()) {
            _ if demand.reach == Locality::Anywhere => Locality::Anywhere,
            None => Locality::Node,
            Some(beyond) if beyond < waits.rack_wait.0 => Locality::Rack,
            Some(_) => Locality::Anywhere,
        }
    }

    fn note_locality_miss(&mut self, now: Moment, key: DemandKey, reach: Locality) {
        let (demand, waits) = (&mut self.demands[key], &self.config.locality);
        let since = *demand.missed_since.get_or_insert(now);
        let rack_from =
            if demand.reach == Locality::Node { since + waits.node_wait.0 } else { since };
        let widens = match reach {
            Locality::Node => rack_from,
            Locality::Rack => rack_from + waits.rack_wait.0,
            // Only exclusions are left in the way, and asks past the look-ahead may not share them.
            Locality::Anywhere if demand.pending > LOCALITY_LOOKAHEAD => Moment(now.0 + 100),
            Locality::Anywhere => return,
        };
        self.locality_wakeup = Some(self.locality_wakeup.map_or(widens, |other| other.min(widens)));
    }

    /// Gives the demand one turn's worth of room that has already been taken from the nodes.
    #[inline]
    pub(crate) fn grant(
        &mut self,
        now: Moment,
        key: DemandKey,
        spots: &[Spot],
        out: &mut Decisions,
    ) {
        let demand = &mut self.demands[key];
        let ask = demand.queue.asks.pop_front();
        demand.pending -= 1;
        if ask.as_ref().map_or(!demand.prefer.is_empty(), |ask| ask.preferred > 0) {
            (demand.reach, demand.missed_since) = (spots[0].locality, None);
        }
        if demand.pending == 0 {
            (demand.queue, demand.reach) = Default::default();
        }
        let session = demand.session;
        for &spot in spots {
            out.grants.push(self.enter(now, now, key, ask.as_ref().map(|ask| ask.id), spot));
        }
        match &self.sessions[session] {
            session if session.spec.max_running.is_none() => self.rerank(key),
            session => session.demands.clone().into_iter().for_each(|demand| self.rerank(demand)),
        }
    }
}
