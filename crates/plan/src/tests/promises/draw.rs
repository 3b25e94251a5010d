//! Random scenarios: unequal nodes, background work, and requests of every kind.

use fastrand::Rng;

use super::scenario::{Event, Job, Node, Scenario, Size};

const KINDS: [&str; 2] = ["a", "b"];
/// Everything is submitted within this time.
const BUSY_FOR: i64 = 40_000;

fn one_in(rng: &mut Rng, count: u8) -> bool {
    rng.u8(..count) == 0
}

pub(super) fn node(rng: &mut Rng) -> Node {
    let size = Size {
        cpus: rng.choice([2, 3, 4, 4, 6, 8]).unwrap(),
        memory_gib: rng.choice([8, 16, 64]).unwrap(),
        gpu_milli: rng.choice([0, 0, 1000, 2000, 3000]).unwrap(),
        licences: rng.choice([0, 0, 1, 2]).unwrap(),
    };
    Node { size, kind: rng.choice(KINDS).unwrap() }
}

/// A job each of whose ranks fits on some node. Its tasks run for as long as their limit allows.
pub(super) fn job(rng: &mut Rng, nodes: &[Node]) -> Job {
    let home = rng.usize(..nodes.len());
    let room = nodes[home].size;
    let size = Size {
        cpus: rng.u64(1..=room.cpus.min(4)),
        memory_gib: if rng.bool() { rng.u64(1..=room.memory_gib * 3 / 4) } else { 0 },
        gpu_milli: if one_in(rng, 2) {
            rng.choice([300, 600, 1000, 2000]).unwrap().min(room.gpu_milli)
        } else {
            0
        },
        licences: if one_in(rng, 3) { room.licences.min(1) } else { 0 },
    };
    let ranks = if one_in(rng, 4) { rng.u32(2..=3) } else { 1 };
    Job {
        size,
        kind: one_in(rng, 4).then_some(nodes[home].kind),
        excluded_node: Some(rng.usize(..nodes.len()))
            .filter(|&node| node != home && one_in(rng, 4)),
        ranks,
        per_node: (ranks > 1 && rng.bool()).then(|| rng.u32(1..=2)),
        ..Job::new(rng.u64(1..=4), 1, rng.i64(1..=8))
    }
}

/// The same, with an owner, and tasks that may end early, overrun, or be slow to stop.
fn varied_job(rng: &mut Rng, scenario: &Scenario, user: u8) -> Job {
    let mut job = job(rng, &scenario.nodes);
    job.user = user;
    job.is_in_limited_pool = one_in(rng, 3);
    job.no_requeue = one_in(rng, 5);
    job.grace = one_in(rng, 6).then(|| rng.i64(0..8000));
    match rng.u8(..10) {
        0 => job.run *= 10,
        1..4 => job.run = rng.i64(1..=job.run),
        _ => {}
    }
    job
}

fn background(rng: &mut Rng, scenario: &Scenario) -> Event {
    let user = rng.u8(..3);
    let mut job = varied_job(rng, scenario, user);
    job.tasks = rng.u64(1..12);
    match rng.u8(..4) {
        0 => job.limit = None,
        1 => job.limit = job.limit.map(|limit| limit * 4),
        _ => return Event::Submit(job),
    }
    job.run = 1_000_000;
    Event::Submit(job)
}

fn deadline(rng: &mut Rng, scenario: &Scenario, now: i64) -> Event {
    let user = rng.u8(..3);
    let mut levels = Vec::new();
    for _ in 0..rng.choice([1, 1, 1, 2, 3]).unwrap() {
        let mut level = Vec::new();
        for _ in 0..rng.choice([1, 1, 1, 2]).unwrap() {
            let retries = u32::from(one_in(rng, 8));
            level.push(Job { retries, ..varied_job(rng, scenario, user) });
        }
        levels.push(level);
    }
    let slack = if one_in(rng, 3) { 90_000 } else { 20_000 };
    Event::Deadline { levels, by: now + rng.i64(2000..slack), takes_offer: rng.bool() }
}

/// A job in a reservation of room is promised its start, so it neither overruns nor stops slowly.
fn reservation(rng: &mut Rng, scenario: &Scenario, now: i64) -> Event {
    let job =
        Job { user: rng.u8(..3), is_in_limited_pool: one_in(rng, 3), ..job(rng, &scenario.nodes) };
    // A second gang might start late in the first one's time, and be preempted at its end.
    let job = Job { tasks: if job.ranks > 1 { 1 } else { job.tasks }, ..job };
    let start = now + rng.i64(0..30_000);
    Event::Reserve { job, window: start..start + rng.i64(5000..30_000) }
}

fn maintenance(rng: &mut Rng, scenario: &Scenario, now: i64) -> Event {
    let nodes = (0..scenario.nodes.len()).filter(|_| rng.bool()).collect();
    let start = now + rng.i64(0..30_000);
    Event::Maintenance { nodes, span: start..start + rng.i64(1000..15_000) }
}

pub(super) fn scenario(rng: &mut Rng) -> Scenario {
    let mut scenario = Scenario {
        nodes: (0..rng.usize(1..=5)).map(|_| node(rng)).collect(),
        grace: rng.choice([500, 1000, 3000]).unwrap(),
        node_timeout: 3000,
        pool_limits: rng.bool().then(|| (rng.u64(4..=8), rng.u64(2..=4))),
        preempts_for_shares: one_in(rng, 3),
        events: Vec::new(),
    };
    let mut times: Vec<i64> = (0..rng.usize(6..24)).map(|_| rng.i64(0..BUSY_FOR)).collect();
    times.sort_unstable();
    for now in times {
        let event = match rng.u8(..20) {
            0..6 => background(rng, &scenario),
            6..15 => deadline(rng, &scenario, now),
            15..18 => reservation(rng, &scenario, now),
            18 => maintenance(rng, &scenario, now),
            _ => Event::Restart,
        };
        scenario.events.push((now, event));
    }
    scenario
}

/// The same, with one node lost at some time.
pub(super) fn scenario_with_loss(rng: &mut Rng) -> Scenario {
    let mut scenario = scenario(rng);
    // A reservation of room keeps only what remains of its time, which need not suit its tasks.
    scenario.events.retain(|(_, event)| matches!(event, Event::Submit(_) | Event::Deadline { .. }));
    scenario.events.push((rng.i64(0..BUSY_FOR), Event::Lose(rng.usize(..scenario.nodes.len()))));
    scenario.events.sort_by_key(|(time, _)| *time);
    scenario
}
