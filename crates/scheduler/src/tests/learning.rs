//! The order follows how long each user's jobs really run, and remembers that over a restart.

use std::time::Duration;

use rota_model::Amount;

use super::cluster::{Cluster, at_second, cpus, lasting};
use crate::Decisions;

const LONG_LIMIT: u64 = 3000;
const SHORT_LIMIT: u64 = 600;

/// Runs one job of user `a` to its end.
fn run_job(cluster: &mut Cluster, limit: u64, seconds: u64) {
    let job = cluster.submit("a", lasting(cpus(1), limit), 1);
    assert_eq!(cluster.run()[0].session, job);
    cluster.now = cluster.now + Duration::from_secs(seconds);
    cluster.close(job);
}

/// Which limit goes first, of two jobs that are submitted together.
fn first_limit(cluster: &mut Cluster) -> u64 {
    let jobs =
        [SHORT_LIMIT, LONG_LIMIT].map(|limit| cluster.submit("a", lasting(cpus(1), limit), 1));
    if cluster.run()[0].session == jobs[0] { SHORT_LIMIT } else { LONG_LIMIT }
}

fn taught() -> Cluster {
    let mut cluster = Cluster::new("", &[Amount::cpus(1)]);
    run_job(&mut cluster, LONG_LIMIT, 5);
    run_job(&mut cluster, SHORT_LIMIT, 500);
    cluster
}

fn restarted(old: &mut Cluster, config: &str, downtime: Duration) -> Cluster {
    let mut new = Cluster::new(config, &[Amount::cpus(1)]);
    for learned in old.scheduler.take_learned(old.now) {
        new.scheduler.restore_learned(new.now, downtime, learned);
    }
    new
}

#[test]
fn a_job_that_always_ends_early_goes_before_one_with_a_shorter_limit() {
    assert_eq!(first_limit(&mut Cluster::new("", &[Amount::cpus(1)])), SHORT_LIMIT);
    assert_eq!(first_limit(&mut taught()), LONG_LIMIT);
}

#[test]
fn what_was_learned_outlasts_a_restart() {
    let mut old = taught();
    let mut new = restarted(&mut old, "", Duration::ZERO);
    assert_eq!(first_limit(&mut new), LONG_LIMIT);
    assert!(!old.scheduler.has_learned());
}

#[test]
fn past_use_outlasts_a_restart_and_fades_meanwhile() {
    const CONFIG: &str = "[pools.default]\nhalf_life = '1h'";
    // At the restart `a` has used the cluster for an hour. Afterwards `b` does for ten minutes.
    for (downtime_hours, next_user) in [(0, "b"), (5, "a")] {
        let mut old = Cluster::new(CONFIG, &[Amount::cpus(1)]);
        old.submit("a", cpus(1), 1);
        old.run();
        old.now = at_second(3600);
        let mut new = restarted(&mut old, CONFIG, Duration::from_secs(3600 * downtime_hours));
        let earlier = new.submit("b", cpus(1), 1);
        new.run();
        new.now = at_second(600);
        new.close(earlier);
        let jobs = ["a", "b"].map(|user| (new.submit(user, cpus(1), 1), user));
        let next = new.run()[0].session;
        assert!(jobs.contains(&(next, next_user)), "after {downtime_hours} hours");
    }
}

#[test]
fn a_prediction_lets_nothing_into_a_gap_that_its_limit_does_not_fit() {
    let mut cluster = Cluster::new("", &[Amount::cpus(2)]);
    run_job(&mut cluster, LONG_LIMIT, 1);
    cluster.submit("b", lasting(cpus(1), 6000), 1);
    cluster.run();
    cluster.submit("c", lasting(cpus(2), 100), 1);
    cluster.run_at(5000);
    cluster.submit("a", lasting(cpus(1), LONG_LIMIT), 1);
    assert!(cluster.run().is_empty());
}

#[test]
fn nothing_is_learned_from_a_task_that_was_lost() {
    let mut cluster = Cluster::new("", &[Amount::cpus(1)]);
    cluster.submit("a", cpus(1), 1);
    let node = cluster.run()[0].node;
    cluster.scheduler.lose_nodes(at_second(9), &[node], &mut Decisions::default());
    assert!(!cluster.scheduler.has_learned());
}
