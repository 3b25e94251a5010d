//! Which nodes the waiting work needs, beyond those that the cluster has.
//!
//! Each node is a *bin* with a *window*, the time in which it is counted on to start work. The bins
//! are filled in turn: the present nodes, then those that have been asked for, then new ones. A
//! window is a multiple of the time that a start takes. So where starts are slow, a node is started
//! only for a long stretch of work, and never for what the present nodes will have done by then.
//!
//! This is an estimate in sums of resources and time. The scheduler alone places tasks.

use std::time::Duration;

use rota_model::node::NodeSpec;
use rota_model::{Amount, Moment, Name};
use rota_scheduler::calendar::{Room, has_labels, ranks_on_node};
use rota_scheduler::{Census, NodeLoad, Offer, Waiting};

/// No start counts as quicker than this.
const QUICKEST_START: Duration = Duration::from_secs(1);
/// The most gangs of one kind that are planned side by side.
const MOST_GANGS: u64 = 1024;

/// What one provider can add.
pub(super) struct Supply<'a> {
    pub(super) offer: &'a Offer,
    pub(super) start_time: Duration,
    /// How long ago each node that is still to come was asked for, oldest first.
    pub(super) queued: Vec<Duration>,
    /// How many more may be asked for.
    pub(super) places: u32,
}

/// What the waiting work needs.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Forecast {
    /// For each supply: how many more nodes, and whether each of the queued ones has work.
    pub(super) starts: Vec<u32>,
    pub(super) queued_have_work: Vec<Vec<bool>>,
    /// For each supply, whether work is left that more of its nodes would take.
    pub(super) is_short: Vec<bool>,
    /// The present nodes that a gang counts on while it waits for others to come.
    pub(super) awaited: Vec<Name>,
}

/// A new node's window is `start_times` times as long as its start.
pub(super) fn forecast(
    now: Moment,
    census: &Census,
    supplies: &[Supply<'_>],
    start_times: f64,
) -> Forecast {
    let mut packing = Packing::new(now, census, supplies, start_times);
    for work in &census.waiting {
        if work.gang.size > 1 {
            packing.pack_gangs(work);
        } else {
            packing.pack_tasks(work);
        }
    }
    packing.forecast
}

/// One node, present or to come, and how much of its window is still free.
#[derive(Clone)]
struct Bin<'a> {
    source: Source<'a>,
    spec: &'a NodeSpec,
    total: &'a Room,
    window: Duration,
    /// How long it has from the start of its window until its end.
    life: Option<Duration>,
    /// The room that nothing takes for the whole window.
    spare: Amount,
    /// What is free of each resource, times seconds.
    budget: [f64; 3],
}

/// Where a bin's node comes from. A number is the position of a supply.
#[derive(Clone, Copy)]
enum Source<'a> {
    Present(&'a NodeLoad),
    Queued { supply: usize, position: usize },
    New,
}

struct Packing<'a> {
    now: Moment,
    supplies: &'a [Supply<'a>],
    start_times: f64,
    /// The window of the present nodes, which ends when that of the quickest new node would.
    horizon: Duration,
    bins: Vec<Bin<'a>>,
    forecast: Forecast,
}

impl<'a> Packing<'a> {
    fn new(now: Moment, census: &'a Census, supplies: &'a [Supply<'a>], start_times: f64) -> Self {
        let can_add =
            supplies.iter().filter(|supply| supply.places > 0 || !supply.queued.is_empty());
        let horizons = can_add.map(|supply| supply.start_time + supply.window(start_times));
        let horizon = horizons.min().unwrap_or(QUICKEST_START);
        let open = census.nodes.iter().filter(|node| node.is_open);
        let mut bins: Vec<_> = open.map(|node| Bin::present(now, node, horizon)).collect();
        for (index, supply) in supplies.iter().enumerate() {
            for (position, &age) in supply.queued.iter().enumerate() {
                let window = supply.window(start_times) + age.min(supply.start_time);
                bins.push(Bin::coming(Source::Queued { supply: index, position }, supply, window));
            }
        }
        let forecast = Forecast {
            starts: vec![0; supplies.len()],
            queued_have_work: supplies
                .iter()
                .map(|supply| vec![false; supply.queued.len()])
                .collect(),
            is_short: vec![false; supplies.len()],
            awaited: Vec::new(),
        };
        Self { now, supplies, start_times, horizon, bins, forecast }
    }

    fn pack_tasks(&mut self, work: &Waiting) {
        let is_overdue = self.is_overdue(work);
        let mut left = work.units;
        // The work's limits bound how many tasks the nodes to come can run side by side.
        let mut slots_allowed = work.at_once;
        let mut position = 0;
        while left > 0 && slots_allowed > 0 {
            if position == self.bins.len() && !self.add_bin(work) {
                return self.note_shortage(work);
            }
            let bin = &mut self.bins[position];
            position += 1;
            let mut slots = bin.slots(work, is_overdue);
            if !matches!(bin.source, Source::Present(_)) {
                slots = slots.min(slots_allowed);
            }
            let taken = bin.capacity(work, slots).min(left);
            if taken == 0 {
                continue;
            }
            bin.take(work, slots, taken);
            left -= taken;
            let source = bin.source;
            if !matches!(source, Source::Present(_)) {
                slots_allowed -= slots.min(taken);
                self.count_on(source);
            }
        }
    }

    /// Finds one set of places after another. Each runs as many gangs in turn as its windows allow.
    fn pack_gangs(&mut self, work: &Waiting) {
        let mut left = work.units;
        let mut sets_allowed = work.at_once.min(MOST_GANGS);
        for _ in 0..MOST_GANGS {
            if left == 0 || sets_allowed == 0 {
                return;
            }
            let Some(places) = self.places_for_gang(work) else { return self.note_shortage(work) };
            let turns_in =
                |&(bin, ranks): &(usize, u64)| self.bins[bin].capacity(work, ranks).div_ceil(ranks);
            let turns = places.iter().map(turns_in).min().unwrap_or(1).min(left);
            left -= turns;
            let is_coming =
                |&(bin, _): &(usize, u64)| !matches!(self.bins[bin].source, Source::Present(_));
            let waits_for_nodes = places.iter().any(is_coming);
            sets_allowed -= u64::from(waits_for_nodes);
            for (bin, ranks) in places {
                self.bins[bin].take(work, ranks, ranks.saturating_mul(turns));
                if waits_for_nodes {
                    self.count_on(self.bins[bin].source);
                }
            }
        }
    }

    /// Bins for one whole gang, each with its number of ranks. No node is added for part of a gang.
    fn places_for_gang(&mut self, work: &Waiting) -> Option<Vec<(usize, u64)>> {
        let is_overdue = self.is_overdue(work);
        let bins_before = self.bins.len();
        let starts_before = self.forecast.starts.clone();
        let mut places = Vec::new();
        let mut left = u64::from(work.gang.size);
        let mut position = 0;
        while left > 0 {
            if position == self.bins.len() && !self.add_bin(work) {
                self.bins.truncate(bins_before);
                self.forecast.starts = starts_before;
                return None;
            }
            let bin = &self.bins[position];
            let slots = bin.slots(work, is_overdue);
            let ranks = ranks_on_node(slots.min(bin.capacity(work, slots)), left, work.gang);
            if ranks > 0 {
                places.push((position, ranks));
                left -= ranks;
            }
            position += 1;
        }
        Some(places)
    }

    /// Work that the present nodes should have started by now is not believed to be next in line.
    fn is_overdue(&self, work: &Waiting) -> bool {
        self.now.since(work.since) > self.horizon
    }

    /// Adds a new node for the work. GPUs go last to work that needs none.
    fn add_bin(&mut self, work: &Waiting) -> bool {
        let has_place = |&index: &usize| self.forecast.starts[index] < self.supplies[index].places;
        let gpus = |&index: &usize| self.supplies[index].offer.spec.resources.amount.gpu_milli;
        let Some(index) = suitable(self.supplies, work).filter(has_place).min_by_key(gpus) else {
            return false;
        };
        let supply = &self.supplies[index];
        let window = supply.window(self.start_times);
        self.bins.push(Bin::coming(Source::New, supply, window));
        self.forecast.starts[index] += 1;
        true
    }

    fn note_shortage(&mut self, work: &Waiting) {
        for index in suitable(self.supplies, work) {
            self.forecast.is_short[index] = true;
        }
    }

    fn count_on(&mut self, source: Source<'_>) {
        match source {
            Source::Present(node) => self.forecast.awaited.push(node.spec.name.clone()),
            Source::Queued { supply, position } => {
                self.forecast.queued_have_work[supply][position] = true;
            }
            Source::New => {}
        }
    }
}

/// The positions of the supplies whose nodes could run the work.
fn suitable(supplies: &[Supply<'_>], work: &Waiting) -> impl Iterator<Item = usize> {
    (0..supplies.len()).filter(|&index| suits(supplies[index].offer, work))
}

/// Whether a new node could run some of the work.
pub(super) fn suits(offer: &Offer, work: &Waiting) -> bool {
    let copies = offer.copies(&work.need, &work.labels, work.stay);
    ranks_on_node(copies, work.gang.size.into(), work.gang) > 0
}

impl Supply<'_> {
    fn window(&self, start_times: f64) -> Duration {
        // A start of years is a mistake, and must not overflow.
        const SLOWEST_START: Duration = Duration::from_secs(1 << 30);
        self.start_time.clamp(QUICKEST_START, SLOWEST_START).mul_f64(start_times)
    }
}

impl<'a> Bin<'a> {
    fn empty(
        source: Source<'a>,
        spec: &'a NodeSpec,
        total: &'a Room,
        window: Duration,
        life: Option<Duration>,
    ) -> Self {
        let window = life.map_or(window, |life| life.min(window));
        let spare = total.amount();
        let budget = spare.to_array().map(|part| part as f64 * window.as_secs_f64());
        Self { source, spec, total, window, life, spare, budget }
    }

    fn coming(source: Source<'a>, supply: &Supply<'a>, window: Duration) -> Self {
        let offer = supply.offer;
        Self::empty(source, &offer.spec, &offer.total, window, offer.longest_task)
    }

    fn present(now: Moment, node: &'a NodeLoad, window: Duration) -> Self {
        let life = (node.ends != Moment::NEVER).then(|| node.ends.since(now));
        let mut bin = Self::empty(Source::Present(node), &node.spec, &node.total, window, life);
        for &(amount, remaining) in &node.running {
            let seconds = bin.seconds_of(remaining);
            bin.spend(amount, seconds);
            if remaining.is_none_or(|remaining| remaining >= bin.window) {
                bin.spare -= amount;
            }
        }
        bin
    }

    /// How many of the work's grants it can run side by side within its window.
    fn slots(&self, work: &Waiting, is_overdue: bool) -> u64 {
        let has_time = self.life.is_none_or(|life| work.stay.unwrap_or_default() <= life);
        if !has_time || !has_labels(self.spec, &work.labels) {
            return 0;
        }
        let room = match self.source {
            Source::Present(node) if work.excluded.contains(&node.key) => return 0,
            Source::Present(node) if is_overdue => &node.free,
            _ => self.total,
        };
        room.copies(&work.need).min(work.amount.copies_in(self.spare))
    }

    /// How many of the work's grants can start within its window, in so many slots.
    fn capacity(&self, work: &Waiting, slots: u64) -> u64 {
        let seconds = self.seconds_of(work.expected);
        let last_start = self.life.map_or(self.window, |life| {
            life.saturating_sub(work.stay.unwrap_or_default()).min(self.window)
        });
        let turns = (last_start.as_secs_f64() / seconds).ceil().max(1.0);
        let mut capacity = slots as f64 * turns;
        for (part, budget) in work.amount.to_array().into_iter().zip(self.budget) {
            if part > 0 {
                capacity = capacity.min(round_up(budget / (part as f64 * seconds)));
            }
        }
        capacity as u64
    }

    /// Enters so many grants, which run in so many slots.
    fn take(&mut self, work: &Waiting, slots: u64, grants: u64) {
        let seconds = self.seconds_of(work.expected);
        self.spend(work.amount, seconds * grants as f64);
        let slots_filled = (seconds * grants as f64 / self.seconds_of(None)) as u64;
        self.spare -= work.amount.times(slots_filled.min(slots));
    }

    fn spend(&mut self, amount: Amount, seconds: f64) {
        for (budget, part) in self.budget.iter_mut().zip(amount.to_array()) {
            *budget -= part as f64 * seconds;
        }
    }

    /// How much of the window a run takes. One of unknown length takes all of it.
    fn seconds_of(&self, run: Option<Duration>) -> f64 {
        const SHORTEST_RUN: Duration = Duration::from_millis(1);
        run.unwrap_or(self.window).min(self.window).max(SHORTEST_RUN).as_secs_f64()
    }
}

/// Rounds up, but not for an error of the arithmetic.
fn round_up(count: f64) -> f64 {
    const NOISE: f64 = 1e-6;
    (count - NOISE).ceil().max(0.0)
}
