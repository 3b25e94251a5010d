//! The reservation plan: who is promised what, and when.
//!
//! Times are milliseconds on the wall clock, intervals are `[start, end)`, and arithmetic is exact.
//! Cost follows the plan's edges, never the number of steps in a window.
//!
//! Internal to Rota, with no stable API.

mod admission;
mod aligned;
mod follower;
mod greedy;
mod profile;
mod quota;
mod replan;
mod task;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use rota_model::config::ReservationsConfig;
use rota_model::reservation::ReservationRequest;
use rota_model::{Amount, Invalid, Name, ReservationId, Run, Timeline, Timestamp, invalid, limits};
use serde::{Deserialize, Serialize};

pub use admission::{Allocation, Refusal};
pub use follower::{Follower, Guarantee};
use profile::Profile;
pub use replan::Replanned;

pub(crate) const DAY: i64 = 24 * 60 * 60 * 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub user: Name,
    pub accepted_at: Timestamp,
    /// Without one it cannot be moved.
    pub request: Option<ReservationRequest>,
    pub allocation: Allocation,
}

impl Reservation {
    pub fn period(&self) -> Option<i64> {
        self.request.as_ref()?.period.map(millis)
    }

    /// Its runs that overlap `span`, with every repeat.
    pub fn runs_in(&self, span: Range<i64>) -> impl Iterator<Item = Run> {
        repeats(&self.allocation.amounts, self.period(), span)
    }

    /// The most that it holds at any instant of `span`.
    pub fn peak(&self, span: Range<i64>) -> Amount {
        self.runs_in(span).fold(Amount::ZERO, |most, run| most.zip(run.amount, u64::max))
    }
}

pub struct Plan {
    config: ReservationsConfig,
    capacity: Amount,
    /// Each size of node and how many there are. Empty if nodes are not modelled.
    nodes: Vec<(Amount, u64)>,
    reservations: BTreeMap<ReservationId, Reservation>,
    /// The sums of the reservations that do not repeat.
    load: Profile,
    by_user: HashMap<Name, Timeline>,
    periodic: BTreeSet<ReservationId>,
}

impl Plan {
    pub fn new(config: ReservationsConfig, capacity: Amount) -> Self {
        Self {
            config,
            capacity,
            nodes: Vec::new(),
            reservations: BTreeMap::new(),
            load: Profile::new(capacity, &Timeline::new()),
            by_user: HashMap::new(),
            periodic: BTreeSet::new(),
        }
    }

    pub fn configure(&mut self, config: ReservationsConfig) {
        self.config = config;
    }

    pub fn config(&self) -> &ReservationsConfig {
        &self.config
    }

    pub fn set_capacity(&mut self, capacity: Amount, nodes: Vec<(Amount, u64)>) {
        if std::mem::replace(&mut self.capacity, capacity) != capacity {
            self.load.set_capacity(capacity);
        }
        self.nodes = nodes;
    }

    pub fn capacity(&self) -> Amount {
        self.capacity
    }

    pub fn get(&self, id: ReservationId) -> Option<&Reservation> {
        self.reservations.get(&id)
    }

    /// Unchecked: see [`Self::place`]. It replaces any reservation of that id.
    pub fn insert(&mut self, id: ReservationId, reservation: Reservation) {
        self.remove(id);
        if reservation.period().is_some() {
            self.periodic.insert(id);
        } else {
            let own = self.by_user.entry(reservation.user.clone()).or_default();
            for run in reservation.allocation.amounts.runs() {
                self.load.update(run.span(), |held| held + run.amount);
                own.add(run.span(), run.amount);
            }
        }
        self.reservations.insert(id, reservation);
    }

    pub fn remove(&mut self, id: ReservationId) -> Option<Reservation> {
        let reservation = self.reservations.remove(&id)?;
        if !self.periodic.remove(&id) {
            let own = self.by_user.entry(reservation.user.clone()).or_default();
            for run in reservation.allocation.amounts.runs() {
                self.load.update(run.span(), |held| held - run.amount);
                own.subtract(run.span(), run.amount);
            }
        }
        Some(reservation)
    }

    /// All that is booked in `span`.
    pub fn load_in(&self, span: Range<i64>) -> Timeline {
        let once = self.load.runs(span.clone());
        match self.periodic.is_empty() {
            true => Timeline::from_cover(once),
            false => once.chain(self.periodic_runs(None, span)).collect(),
        }
    }

    /// What one user has booked in `span`.
    fn user_load_in(&self, user: &Name, span: Range<i64>) -> Timeline {
        let once = self.by_user.get(user).into_iter().flat_map(|own| own.cover(span.clone()));
        once.chain(self.periodic_runs(Some(user), span.clone())).collect()
    }

    fn periodic_runs(&self, user: Option<&Name>, span: Range<i64>) -> impl Iterator<Item = Run> {
        let periodic = self.periodic.iter().map(|id| &self.reservations[id]);
        let chosen =
            periodic.filter(move |reservation| user.is_none_or(|user| *user == reservation.user));
        chosen.flat_map(move |reservation| reservation.runs_in(span.clone()))
    }

    /// Planning writes out each repeat within a `span` of milliseconds, so their number is limited.
    pub fn check_repeats(&self, span: i64, another: Option<i64>) -> Result<(), Invalid> {
        let periods = self.periodic.iter().filter_map(|id| self.reservations[id].period());
        match periods.chain(another).min().map(|shortest| span / shortest.max(1)) {
            Some(repeats) if repeats > limits::REPEATS => Err(invalid!(
                "a reservation would repeat {repeats} times within the plan's reach, and may {} times; use a longer period",
                limits::REPEATS
            )),
            _ => Ok(()),
        }
    }

    /// A span in which every period, and `another`, fits whole. Each divides a day, so this does too.
    fn cycle(&self, another: Option<i64>) -> i64 {
        let periods =
            self.periodic.iter().filter_map(|id| self.reservations[id].period()).chain(another);
        periods.fold(1, |all, period| {
            all * (period / profile::gcd(all as u128, period as u128) as i64)
        })
    }

    /// From this time on, each cycle of the plan is like the next.
    fn settled_from(&self, earliest: i64) -> i64 {
        let firsts =
            self.periodic.iter().filter_map(|id| self.reservations[id].allocation.amounts.span());
        firsts.map(|span| span.end).chain(self.load.end()).fold(earliest, i64::max)
    }
}

/// The runs of `amounts`, repeated at `period` if there is one, cut to `span`.
fn repeats(amounts: &Timeline, period: Option<i64>, span: Range<i64>) -> impl Iterator<Item = Run> {
    let own = amounts.span().unwrap_or_default();
    let shifts = period.map_or(0..1, |period| {
        (span.start.saturating_sub(own.end).div_euclid(period) + 1).max(0)
            ..span.end.saturating_sub(own.start).saturating_sub(1).div_euclid(period) + 1
    });
    let runs = shifts.flat_map(move |turn| {
        amounts.runs().map(move |run| run.shifted(turn * period.unwrap_or(0)))
    });
    runs.map(move |run| Run::new(run.start.max(span.start)..run.end.min(span.end), run.amount))
        .filter(|run| run.start < run.end)
}

fn millis(duration: std::time::Duration) -> i64 {
    // Far past any window, and far from overflow.
    duration.as_millis().min(1 << 50) as i64
}
