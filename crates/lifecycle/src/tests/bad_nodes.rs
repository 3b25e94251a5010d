//! Jobs that fail on some nodes, or on all.

use std::time::Duration;

use rota_model::job::JobSpec;
use rota_model::view::State;
use rota_model::{JobId, Name};
use rota_protocol::agent::Tag;

use super::harness::Harness;

const SECOND: Duration = Duration::from_secs(1);
const TEN_NODES: [&str; 10] = ["bad", "n1", "n2", "n3", "n4", "n5", "n6", "n7", "n8", "n9"];

fn submit(harness: &mut Harness, retries: u32, tasks: u32) -> JobId {
    let answered = harness.submit(JobSpec { retries, ..JobSpec::default() }, tasks);
    harness.settle();
    answered.try_recv().unwrap().unwrap()
}

/// Runs a job to its end. The attempts that `fails` picks do so at once, and the others take `length`.
fn run(
    harness: &mut Harness,
    job: JobId,
    length: Duration,
    mut fails: impl FnMut(&Name, &Tag) -> bool,
) {
    while !harness.store.job(job).has_ended() {
        while let Some((node, tag)) =
            harness.running().into_iter().find(|(node, tag)| fails(node, tag))
        {
            harness.exit(&node, tag.process, 1);
            harness.settle();
        }
        let sound = harness.running();
        harness.wait(length);
        for (node, tag) in sound {
            harness.exit(&node, tag.process, 0);
        }
        harness.settle();
    }
}

fn nodes_running(harness: &Harness) -> Vec<Name> {
    harness.running().into_iter().map(|(node, _)| node).collect()
}

#[test]
fn with_one_bad_node_in_ten_an_array_with_one_retry_succeeds() {
    for length in [SECOND, 120 * SECOND] {
        let mut harness = Harness::new(&TEN_NODES.map(|name| (name, 4)));
        let job = submit(&mut harness, 1, 400);
        run(&mut harness, job, length, |node, _| node == "bad");
        let failed = harness.store.job(job).progress.failed;
        assert!(failed <= 4, "{failed} of 400 tasks of {length:?} failed");
        assert!(harness.store.nodes.values().all(|node| node.drained.is_none()));
    }
}

#[test]
fn a_job_with_no_retries_stops_using_a_bad_node() {
    let mut harness = Harness::new(&[("bad", 1), ("n1", 1), ("n2", 1)]);
    let job = submit(&mut harness, 0, 200);
    run(&mut harness, job, SECOND, |node, _| node == "bad");
    assert_eq!(harness.store.job(job).progress.failed, 5);
}

#[test]
fn a_job_that_fails_everywhere_ends_without_waiting() {
    let mut harness = Harness::new(&TEN_NODES.map(|name| (name, 1)));
    let job = submit(&mut harness, 1, 100);
    while let Some((node, tag)) = harness.running().pop() {
        harness.exit(&node, tag.process, 1);
        harness.settle();
    }
    assert_eq!(harness.store.job(job).progress.failed, 100);
}

#[test]
fn a_job_whose_tasks_fail_by_themselves_keeps_its_nodes() {
    let mut harness = Harness::new(&TEN_NODES.map(|name| (name, 1)));
    let job = submit(&mut harness, 0, 600);
    let is_doomed = |tag: &Tag| fastrand::Rng::with_seed(tag.index.into()).u32(..10) < 3;
    run(&mut harness, job, SECOND, |_, tag| is_doomed(tag));
    let is_late = |index: u32| index >= 500;
    let keepers = harness.keepers.values();
    let used_late =
        keepers.filter(|keeper| keeper.launches.iter().any(|launch| is_late(launch.tag.index)));
    assert!(used_late.count() >= 9);
}

#[test]
fn a_retry_waits_a_while_for_another_node() {
    let mut harness = Harness::new(&[("a", 1), ("b", 1)]);
    let job = submit(&mut harness, 1, 2);
    let (node, tag) = harness.running().remove(0);
    harness.exit(&node, tag.process, 1);
    harness.wait(20 * SECOND);
    assert_eq!(nodes_running(&harness), ["b"]);

    harness.wait(20 * SECOND);
    assert_eq!(nodes_running(&harness), ["a", "b"]);
    run(&mut harness, job, SECOND, |_, _| false);
    assert_eq!(harness.store.job(job).progress.state, State::Succeeded);
}

#[test]
fn a_retry_does_not_wait_for_a_node_that_is_too_small() {
    let mut harness = Harness::new(&[("large", 2), ("small", 1)]);
    let mut spec = JobSpec { retries: 1, ..JobSpec::default() };
    spec.shape.resources.amount.cpu_milli = 2000;
    harness.submit(spec, 1);
    harness.settle();
    let (node, tag) = harness.running().remove(0);
    harness.exit(&node, tag.process, 1);
    harness.settle();
    assert_eq!(harness.running()[0].1.attempt, 2);
}
