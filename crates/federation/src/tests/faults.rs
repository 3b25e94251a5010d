//! Seeded runs of the router's machines. `ROTA_FAULT_SEEDS=0..10000` runs more than the usual 200.

use std::collections::BTreeSet;

use rota_model::JobId;
use rota_model::view::State;
use rota_protocol::calls::Action;

use super::world::{STEP_MS, World};

const POLICIES: [&str; 5] = [
    "",
    "federation.router = 'load'",
    "federation.splitter = 'home'",
    "federation.weights = { m0 = 3, m1 = 1, m2 = 1 }",
    "pools.default.max.cpus = 3",
];
const LONGEST_RUN_MS: i64 = 3_600_000;

impl World {
    fn running(&self) -> u64 {
        self.members.iter().map(|member| member.count(State::Running)).sum()
    }

    /// Gives how long it took until every job had ended.
    fn finish(&mut self) -> i64 {
        let began = self.now.0;
        while !self.live_jobs().is_empty() {
            assert!(self.now.0 - began < LONGEST_RUN_MS, "jobs {:?} never end", self.live_jobs());
            self.step();
        }
        self.now.0 - began
    }
}

fn run_with_faults(seed: u64) {
    let policy = POLICIES[seed as usize % POLICIES.len()];
    let mut world = World::new(seed, &[4, 2, seed % 3], policy);
    world.loss = world.rng.f64() * 0.2;
    let loses_members = seed.is_multiple_of(4);
    let mut cancelled = BTreeSet::new();
    for _ in 0..500 {
        let member = world.rng.usize(..world.members.len());
        let job = JobId(world.rng.u64(1..=world.stored.len() as u64 + 1));
        match world.rng.u32(..150) {
            0..4 => {
                let tasks = if world.rng.bool() { 1 } else { world.rng.u32(2..30) };
                let run_ms = world.rng.i64(0..800);
                world.submit(tasks, run_ms);
            }
            4 | 5 => world.restart_router(),
            6 => world.set_away(member, true, loses_members),
            7..11 => world.set_away(member, false, false),
            11 => world.control(job, None, Action::Hold),
            12 | 13 => world.control(job, None, Action::Release),
            14 => {
                let task = world.rng.bool().then_some(0);
                world.control(job, task, Action::Cancel);
                cancelled.insert(job);
            }
            _ => {}
        }
        world.step();
        // What was given up at a member goes on there, and is not counted.
        if policy.contains("max") && !loses_members && cancelled.is_empty() {
            assert!(world.running() <= 3, "the pool's limit is passed");
        }
    }

    for member in 0..world.members.len() {
        world.set_away(member, false, false);
    }
    for job in world.live_jobs() {
        world.control(job, None, Action::Release);
    }
    world.finish();
    let started: BTreeSet<_> = world.starts.iter().collect();
    assert!(loses_members || started.len() == world.starts.len(), "a task ran twice");
    for (&id, job) in world.stored.iter().filter(|(id, _)| !cancelled.contains(id)) {
        assert_eq!(job.progress.state, State::Succeeded, "job {id}: {:?}", job.progress.message);
        assert!(
            job.tasks.keys().all(|&task| started.contains(&(id, task))),
            "job {id} lost a task"
        );
    }
}

#[test]
fn no_task_is_lost_and_none_runs_twice_unless_its_member_was_given_up() {
    let seeds = std::env::var("ROTA_FAULT_SEEDS").unwrap_or("0..200".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        assert!(std::panic::catch_unwind(|| run_with_faults(seed)).is_ok(), "with seed {seed}");
    }
}

#[test]
fn work_that_waits_behind_long_tasks_moves_to_a_member_with_room() {
    for (jobs, tasks) in [(20, 1), (1, 40)] {
        let mut world = World::new(1, &[4, 4], "");
        world.set_away(1, true, false);
        let long = world.submit(4, LONGEST_RUN_MS);
        while world.running() < 4 {
            world.step();
        }
        for _ in 0..jobs {
            world.submit(tasks, 1000);
        }
        for _ in 0..50 {
            world.step();
        }
        assert!(world.members[0].count(State::Pending) > 0);

        world.set_away(1, false, false);
        let on_four_slots_ms = i64::from(jobs * tasks) * 1000 / 4;
        for _ in 0..(on_four_slots_ms + 2000) / STEP_MS {
            world.step();
        }
        assert_eq!(world.live_jobs(), [long]);
    }
}
