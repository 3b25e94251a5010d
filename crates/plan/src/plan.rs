//! One plan: a capacity, and the reservations that are booked against it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use rota_model::config::ReservationsConfig;
use rota_model::{Amount, Invalid, Name, ReservationId, Run, Timeline, invalid, limits};

use crate::profile::Profile;
use crate::reservation::Reservation;
use crate::time::{least_common_multiple, millis};

/// The reservations of the cluster, or of one pool, and their sums over time.
///
/// [`Plan::place`] finds times for a request and changes nothing; [`Plan::insert`] books them.
pub struct Plan {
    pub(crate) config: ReservationsConfig,
    pub(crate) capacity: Amount,
    /// Each size of node and how many there are. It is empty if nodes are not modelled.
    pub(crate) node_sizes: Vec<(Amount, u64)>,
    pub(crate) reservations: BTreeMap<ReservationId, Reservation>,
    /// The sum of the reservations that do not repeat.
    pub(crate) load: Profile,
    /// The same sum for each user.
    load_by_user: HashMap<Name, Timeline>,
    /// The reservations that repeat. They are in neither sum, and are written out when needed.
    periodic: BTreeSet<ReservationId>,
}

impl Plan {
    pub fn new(config: ReservationsConfig, capacity: Amount) -> Self {
        Self {
            config,
            capacity,
            node_sizes: Vec::new(),
            reservations: BTreeMap::new(),
            load: Profile::new(capacity, &Timeline::new()),
            load_by_user: HashMap::new(),
            periodic: BTreeSet::new(),
        }
    }

    pub fn config(&self) -> &ReservationsConfig {
        &self.config
    }

    pub fn set_capacity(&mut self, capacity: Amount, node_sizes: Vec<(Amount, u64)>) {
        if capacity != self.capacity {
            self.capacity = capacity;
            self.load.set_capacity(capacity);
        }
        self.node_sizes = node_sizes;
    }

    pub fn get(&self, id: ReservationId) -> Option<&Reservation> {
        self.reservations.get(&id)
    }

    /// Books a reservation whether or not it fits, in place of any with that id.
    pub fn insert(&mut self, id: ReservationId, reservation: Reservation) {
        self.remove(id);
        if reservation.period().is_some() {
            self.periodic.insert(id);
        } else {
            let user_load = self.load_by_user.entry(reservation.user.clone()).or_default();
            for run in reservation.allocation.amounts.runs() {
                self.load.add(run);
                user_load.add(run.span(), run.amount);
            }
        }
        self.reservations.insert(id, reservation);
    }

    pub fn remove(&mut self, id: ReservationId) -> Option<Reservation> {
        let reservation = self.reservations.remove(&id)?;
        if reservation.period().is_some() {
            self.periodic.remove(&id);
            return Some(reservation);
        }
        let user_load = self.load_by_user.entry(reservation.user.clone()).or_default();
        for run in reservation.allocation.amounts.runs() {
            self.load.subtract(run);
            user_load.subtract(run.span(), run.amount);
        }
        if user_load.is_empty() {
            self.load_by_user.remove(&reservation.user);
        }
        Some(reservation)
    }

    /// All that is booked in `span`.
    pub fn load_in(&self, span: Range<i64>) -> Timeline {
        let once = self.load.runs(span.clone());
        if !self.has_periodic() {
            return Timeline::from_cover(once);
        }
        let repeated = self.periodic().flat_map(|reservation| reservation.runs_in(span.clone()));
        once.chain(repeated).collect()
    }

    /// What one user has booked in `span`.
    pub(crate) fn user_load_in(&self, user: &Name, span: Range<i64>) -> Timeline {
        let mut runs: Vec<Run> = Vec::new();
        if let Some(once) = self.load_by_user.get(user) {
            runs.extend(once.cover(span.clone()));
        }
        for reservation in self.periodic().filter(|reservation| reservation.user == *user) {
            runs.extend(reservation.runs_in(span.clone()));
        }
        runs.into_iter().collect()
    }

    pub(crate) fn has_periodic(&self) -> bool {
        !self.periodic.is_empty()
    }

    fn periodic(&self) -> impl Iterator<Item = &Reservation> {
        self.periodic.iter().map(|id| &self.reservations[id])
    }

    /// Every period in the plan, and `another`.
    fn periods(&self, another: Option<i64>) -> impl Iterator<Item = i64> {
        self.periodic().filter_map(Reservation::period).chain(another)
    }

    /// Refuses a plan whose shortest period would repeat too often in `length` milliseconds, since
    /// planning writes out each repeat.
    pub fn check_repeats(&self, length: i64, another_period: Option<i64>) -> Result<(), Invalid> {
        let Some(shortest) = self.periods(another_period).min() else { return Ok(()) };
        let repeats = length / shortest.max(1);
        if repeats > limits::REPEATS {
            return Err(invalid!(
                "a reservation would repeat {repeats} times within the plan's reach, and may {} \
                 times; use a longer period",
                limits::REPEATS
            ));
        }
        Ok(())
    }

    /// The shortest length in which every period fits whole. It divides a day, as each period does.
    pub(crate) fn cycle(&self, another_period: Option<i64>) -> i64 {
        let periods = self.periods(another_period).map(|period| period as u128);
        periods.fold(1, least_common_multiple) as i64
    }

    /// A time, no sooner than `earliest`, from which each cycle of the plan is like the next.
    pub(crate) fn steady_from(&self, earliest: i64) -> i64 {
        let first_repeats =
            self.periodic().filter_map(|periodic| periodic.allocation.amounts.span());
        first_repeats.map(|span| span.end).chain(self.load.end()).fold(earliest, i64::max)
    }

    /// The length over which the average quota holds.
    pub(crate) fn quota_window(&self) -> i64 {
        millis(self.config.window.0)
    }

    /// Panics unless the sums and indexes agree with the reservations. It reads the whole plan.
    pub fn check_invariants(&self) {
        let mut runs_by_user: HashMap<&Name, Vec<Run>> = HashMap::new();
        for (id, reservation) in &self.reservations {
            let is_periodic = reservation.period().is_some();
            assert_eq!(self.periodic.contains(id), is_periodic, "reservation {id} is misfiled");
            if !is_periodic && !reservation.allocation.amounts.is_empty() {
                let runs = runs_by_user.entry(&reservation.user).or_default();
                runs.extend(reservation.allocation.amounts.runs());
            }
        }
        for id in &self.periodic {
            assert!(self.reservations.contains_key(id), "periodic reservation {id} is gone");
        }
        for (user, load) in &self.load_by_user {
            let expected: Timeline =
                runs_by_user.get(user).into_iter().flatten().copied().collect();
            assert_eq!(*load, expected, "the sum of {user}'s reservations has drifted");
        }
        for user in runs_by_user.keys() {
            assert!(self.load_by_user.contains_key(*user), "{user}'s reservations have no sum");
        }
        self.load.check_invariants();
        let expected: Timeline = runs_by_user.into_values().flatten().collect();
        let load = Timeline::from_cover(self.load.runs(i64::MIN..i64::MAX));
        assert_eq!(load, expected, "the sum of the reservations has drifted");
    }
}
