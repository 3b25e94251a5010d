//! Admission against a search of every start, node and device, which shares no code with it.
//!
//! The search knows the same rules. A reservation that was accepted keeps its times, and its nodes if
//! it is about to begin. A deadline's room must be free of other reservations for a grace period
//! before it is used. Times here are whole seconds.

use std::ops::Range;

use fastrand::Rng;
use rota_model::Timestamp;

use super::draw;
use super::properties::seeds;
use super::scenario::{Job, Scenario, Size};
use super::world::{World, needs_of};
use crate::DeadlineRequest;

const GRACE_S: usize = 1;
/// Every request arrives this late or later, so that no placement is final yet.
const EARLIEST_S: usize = 5;
const SECONDS: usize = 24;
const REQUESTS: usize = 6;
/// A case that takes the search more steps than this is left out.
const MOST_STEPS: u64 = 20_000;

/// CPUs, memory, licences, and the thousandths of three GPU devices.
type Use = [u64; 6];

/// One task or gang that needs a place.
#[derive(Clone)]
struct Unit {
    request: usize,
    job: Job,
    /// Its level in a pipeline.
    level: usize,
    /// The starts that it may have.
    starts: Range<usize>,
    length: usize,
    /// It is just like the unit before it, so it need not be tried any earlier than that.
    is_like_last: bool,
}

struct Search<'a> {
    scenario: &'a Scenario,
    units: Vec<Unit>,
    /// What each request uses of each node in each second.
    used: Vec<[[Use; SECONDS]; REQUESTS]>,
    /// The start of each unit that is placed.
    starts: Vec<usize>,
    steps: u64,
}

impl Search<'_> {
    /// Whether the units that are not placed yet can all be.
    fn place_rest(&mut self) -> bool {
        let index = self.starts.len();
        let Some(unit) = self.units.get(index).cloned() else { return true };
        let mut earliest = unit.starts.start;
        for (other, &start) in self.units.iter().zip(&self.starts) {
            if other.request == unit.request && other.level < unit.level {
                earliest = earliest.max(start + other.length);
            }
        }
        if unit.is_like_last {
            earliest = earliest.max(self.starts[index - 1]);
        }
        for start in earliest..unit.starts.end {
            self.starts.push(start);
            if self.place_ranks(&unit, start..start + unit.length, &mut Vec::new()) {
                return true;
            }
            self.starts.pop();
        }
        false
    }

    /// `nodes` has the node of each rank so far, in order.
    fn place_ranks(&mut self, unit: &Unit, span: Range<usize>, nodes: &mut Vec<usize>) -> bool {
        self.steps += 1;
        if self.steps > MOST_STEPS {
            return false;
        }
        if nodes.len() == unit.job.ranks as usize {
            return is_spread_as_asked(&unit.job, nodes) && self.place_rest();
        }
        for node in nodes.last().copied().unwrap_or(0)..self.scenario.nodes.len() {
            let machine = &self.scenario.nodes[node];
            if unit.job.excluded_node == Some(node)
                || unit.job.kind.is_some_and(|kind| kind != machine.kind)
            {
                continue;
            }
            for taken in ways_to_take(unit.job.size, machine.size) {
                self.change(node, unit.request, &span, |used, part| *used += taken[part]);
                nodes.push(node);
                if self.node_holds(node, &span) && self.place_ranks(unit, span.clone(), nodes) {
                    return true;
                }
                nodes.pop();
                self.change(node, unit.request, &span, |used, part| *used -= taken[part]);
            }
        }
        false
    }

    fn change(
        &mut self,
        node: usize,
        request: usize,
        span: &Range<usize>,
        change: impl Fn(&mut u64, usize),
    ) {
        for second in &mut self.used[node][request][span.clone()] {
            for (part, used) in second.iter_mut().enumerate() {
                change(used, part);
            }
        }
    }

    /// In each second, a request counts for the most that it uses then or within the grace period after.
    fn node_holds(&self, node: usize, span: &Range<usize>) -> bool {
        let size = self.scenario.nodes[node].size;
        let limits = [size.cpus, size.memory_gib, size.licences, 1000, 1000, 1000];
        (span.start - GRACE_S..span.end).all(|second| {
            (0..limits.len()).all(|part| {
                let most = |request: &[Use; SECONDS]| {
                    request[second..=second + GRACE_S].iter().map(|used| used[part]).max()
                };
                self.used[node].iter().filter_map(most).sum::<u64>() <= limits[part]
            })
        })
    }
}

fn is_spread_as_asked(job: &Job, nodes: &[usize]) -> bool {
    let Some(each) = job.per_node.map(|each| each as usize) else { return true };
    let shares = || nodes.chunk_by(|node, next| node == next);
    shares().all(|share| share.len() <= each) && shares().count() == nodes.len().div_ceil(each)
}

/// One way for each choice of devices.
fn ways_to_take(size: Size, node: Size) -> Vec<Use> {
    let choices = 0..1u32 << (node.gpu_milli / 1000);
    let choices =
        choices.filter(|bits| u64::from(bits.count_ones()) == size.gpu_milli.div_ceil(1000));
    let way = |bits: u32| {
        let device = |device: u32| u64::from(bits >> device & 1) * size.gpu_milli.min(1000);
        [size.cpus, size.memory_gib, size.licences, device(0), device(1), device(2)]
    };
    choices.map(way).collect()
}

fn seconds(millis: i64) -> usize {
    (millis / 1000) as usize
}

fn small_job(rng: &mut Rng, scenario: &Scenario) -> Job {
    let job = draw::job(rng, &scenario.nodes);
    let tasks = if job.ranks > 1 { 1 } else { rng.u64(1..=3) };
    Job { tasks, limit: Some(1000 * rng.i64(2..=5)), ..job }
}

/// How the requests of many cases fared.
#[derive(Debug, Default)]
struct Tally {
    /// Accepted, and so kept by the search too.
    accepted: u64,
    wrongly_refused: u64,
    rightly_refused: u64,
    too_hard_to_search: u64,
}

fn compare(seed: u64, tally: &mut Tally) {
    let rng = &mut Rng::with_seed(seed);
    let nodes = (0..rng.usize(2..=3)).map(|_| draw::node(rng)).collect();
    let scenario =
        Scenario { nodes, grace: 1000 * GRACE_S as i64, node_timeout: 3000, ..Scenario::default() };
    let mut world = World::new(&scenario);
    let mut accepted: Vec<Unit> = Vec::new();
    for request in 0..REQUESTS {
        let jobs: Vec<Job> =
            (0..rng.choice([1, 1, 2]).unwrap()).map(|_| small_job(rng, &scenario)).collect();
        let length = |job: &Job| seconds(job.limit.unwrap());
        let arrival = EARLIEST_S + rng.usize(..3);
        let deadline = arrival + jobs.iter().map(length).sum::<usize>() + rng.usize(..5);
        let unit = |level: usize, starts: Range<usize>, is_like_last| Unit {
            request,
            job: jobs[level].clone(),
            level,
            starts,
            length: length(&jobs[level]),
            is_like_last,
        };

        let levels: Vec<_> = jobs.iter().map(|job| vec![needs_of(job, &scenario)]).collect();
        let mut asked = DeadlineRequest::new(&levels).request;
        asked.arrival = Timestamp(1000 * arrival as i64);
        asked.deadline = Timestamp(1000 * deadline as i64);
        let id = world.reserve(0, asked).id;
        let mut units = accepted.clone();
        if let Some(id) = id {
            for piece in &world.store[&id].reservation.allocation.pieces {
                let start = seconds(piece.start);
                units.extend((0..piece.gangs).map(|_| unit(piece.stage, start..start + 1, false)));
            }
            accepted = units.clone();
        } else {
            for (level, job) in jobs.iter().enumerate() {
                units.extend(
                    (0..job.tasks)
                        .map(|task| unit(level, arrival..deadline - length(job) + 1, task > 0)),
                );
            }
        }

        let used = vec![[[[0; 6]; SECONDS]; REQUESTS]; scenario.nodes.len()];
        let mut search = Search { scenario: &scenario, units, used, starts: Vec::new(), steps: 0 };
        let can_be_kept = search.place_rest();
        match (id, can_be_kept) {
            (_, false) if search.steps > MOST_STEPS => tally.too_hard_to_search += 1,
            (Some(_), true) => tally.accepted += 1,
            (Some(_), false) => {
                panic!("seed {seed}: request {request} was accepted, and has no place")
            }
            (None, true) => tally.wrongly_refused += 1,
            (None, false) => tally.rightly_refused += 1,
        }
    }
}

#[test]
fn nearly_all_that_an_exhaustive_search_can_keep_is_accepted() {
    let mut tally = Tally::default();
    for seed in seeds() {
        compare(seed, &mut tally);
    }
    println!("{tally:?}");
    let can_be_kept = tally.accepted + tally.wrongly_refused;
    assert!(100 * tally.accepted >= 95 * can_be_kept, "{tally:?}");
    // The cases are neither so easy nor so hard that the figure says nothing.
    assert!(
        3 * tally.rightly_refused > can_be_kept && 5 * tally.too_hard_to_search < can_be_kept,
        "{tally:?}"
    );
}
