//! Random work, faults and restarts, at any step of any machine.
//!
//! The manager's fault simulation does the same through the actors and the real store. This one
//! can kill the manager between any two messages.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use rota_model::ask::Gang;
use rota_model::job::{JobChange, JobSpec};
use rota_model::units::Milli;
use rota_model::view::State;
use rota_model::{JobId, TaskSet};
use rota_protocol::calls::{Action, NodeChange, RetryTasks};

use super::harness::Harness;

const SEEDS: u64 = 200;
const TURNS: usize = 80;
const NODES: [(&str, u64); 3] = [("a", 1), ("b", 2), ("c", 4)];

#[test]
fn every_job_ends_and_no_finished_task_runs_again() {
    for seed in 0..SEEDS {
        // Shown only if the test fails.
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut harness = Harness::new(&NODES);
        for _ in 0..TURNS {
            act(&mut harness, &mut rng);
            for _ in 0..rng.usize(..12) {
                step_and_check(&mut harness);
            }
        }
        mend_and_finish(&mut harness);
    }
}

fn act(harness: &mut Harness, rng: &mut Rng) {
    let (node, _) = NODES[rng.usize(..NODES.len())];
    let job = rng.choice(harness.store.jobs.keys().copied());
    match (rng.u32(..27), job) {
        (0..3, _) | (_, None) => submit(harness, rng),
        (3, Some(job)) => {
            let task = rng.bool().then(|| rng.u32(..3));
            harness.control(job, task, Action::Cancel);
        }
        (4, Some(job)) => {
            let action = [Action::Hold, Action::Release, Action::Requeue][rng.usize(..3)];
            harness.control(job, None, action);
        }
        (5, Some(job)) => {
            let tasks = rng.bool().then(|| TaskSet::counted(rng.u32(1..3)));
            harness.retry(RetryTasks { job, tasks, ..RetryTasks::default() });
        }
        (6, _) => harness.restart(),
        (7, _) => harness.cut_off(node),
        (8..12, _) if harness.keepers[node].link.is_none() => harness.connect(node),
        (12, _) if harness.store.nodes.contains_key(node) => {
            let change =
                if rng.bool() { NodeChange::Ban { reason: None } } else { NodeChange::Resume };
            harness.change_node(node, change);
        }
        (13..16, _) => harness.wait(Duration::from_millis(rng.u64(..40_000))),
        (16..19, Some(job)) => {
            harness.update(job, &random_change(rng));
        }
        _ => {
            if let Some((node, tag)) = rng.choice(harness.running()) {
                harness.exit(&node, tag.process, i32::from(rng.u32(..4) == 0));
            }
        }
    }
}

fn submit(harness: &mut Harness, rng: &mut Rng) {
    let tasks = rng.u32(1..6);
    let is_gang = tasks > 1 && rng.u32(..4) == 0;
    let parent = rng.choice(harness.store.jobs.keys().copied()).filter(|_| rng.u32(..4) == 0);
    let no_requeue = rng.u32(..4) == 0;
    let spec = JobSpec {
        gang: is_gang.then_some(Gang { size: tasks, per_node: None }),
        retries: if no_requeue { 0 } else { rng.u32(..2) },
        no_requeue,
        after: Vec::from_iter(parent),
        ..JobSpec::default()
    };
    harness.submit(spec, tasks);
}

fn random_change(rng: &mut Rng) -> JobChange {
    let mut change = JobChange::default();
    match rng.u8(..5) {
        0 => change.cpus = Some(Milli(rng.u64(500..=1000))),
        1 => change.max_running = Some(rng.u32(1..4)),
        2 => change.pool = Some(if rng.bool() { "one" } else { "other" }.into()),
        _ => change.time_limit = Some(Duration::from_secs(rng.u64(10_000..20_000))),
    }
    change
}

/// Checks that the step starts no task whose success is stored. A gang runs again whole.
fn step_and_check(harness: &mut Harness) {
    let before: BTreeSet<_> = harness.running().into_iter().map(|(_, tag)| tag.process).collect();
    harness.step();
    for (_, tag) in harness.running() {
        if before.contains(&tag.process) || harness.store.jobs[&tag.job].spec.gang.is_some() {
            continue;
        }
        let stored =
            harness.store.tasks(tag.job).into_iter().find(|task| task.status.index == tag.index);
        assert!(
            stored.is_none_or(|task| task.status.state != State::Succeeded),
            "{tag:?} ran again"
        );
    }
}

/// With every node back and nothing held, every job must end and leave nothing behind.
fn mend_and_finish(harness: &mut Harness) {
    harness.wait(Duration::from_secs(5));
    let jobs: Vec<JobId> = harness.store.jobs.keys().copied().collect();
    for (node, _) in NODES {
        harness.change_node(node, NodeChange::Resume);
        harness.settle();
        harness.connect(node);
    }
    for &job in &jobs {
        harness.control(job, None, Action::Release);
    }
    harness.wait(Duration::from_secs(1));
    for (node, tag) in harness.running() {
        let stored = harness.store.jobs[&tag.job].spec.shape.time_limit;
        let enforced = harness.keepers[&node].time_limits[&tag.process.grant];
        assert!(stored.is_none() || enforced == stored, "{tag:?} has another limit than its job");
    }
    while !harness.running().is_empty() {
        for (node, tag) in harness.running() {
            harness.exit(&node, tag.process, 0);
        }
        harness.wait(Duration::from_secs(1));
    }
    for job in jobs {
        assert!(harness.store.job(job).has_ended(), "job {job} never ends");
    }
    assert!(harness.keepers.values().all(|keeper| keeper.is_empty()));
}
