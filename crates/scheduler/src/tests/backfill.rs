//! Holds, backfill, gangs and GPU devices.

use rota_model::ask::Gang;
use rota_model::job::JobSpec;
use rota_model::view::Reason;
use rota_model::{Amount, Moment};

use super::cluster::{Cluster, cpus, lasting, request};
use crate::Request;

#[test]
fn only_work_that_ends_in_time_fills_the_gap() {
    let mut cluster = Cluster::new("", &[Amount::cpus(4)]);
    let first = cluster.submit("a", lasting(cpus(2), 100), 1);
    cluster.run();
    let wide = cluster.submit("b", lasting(cpus(4), 1), 1);
    let long = cluster.submit("c", lasting(cpus(1), 101), 1);
    let short = cluster.submit("d", lasting(cpus(1), 100), 1);
    cluster.run();
    assert_eq!([wide, long, short].map(|job| cluster.running(job)), [0, 0, 1]);
    assert_eq!(
        [wide, long].map(|job| cluster.reason(job)),
        [Reason::Resources, Reason::Priority].map(Some)
    );
    assert_eq!(cluster.scheduler.estimates(cluster.now)[&wide], Some(Moment(100_000)));
    let why = cluster.scheduler.explain(cluster.now, wide).unwrap().message;
    assert!(why.starts_with("needs 4 CPUs; the most free on one node is 1 CPU; job "), "{why}");

    cluster.release_one(first);
    cluster.release_one(short);
    assert_eq!(cluster.run_at(100)[0].session, wide);
}

#[test]
fn backfill_allows_for_a_longer_grace_period() {
    let mut cluster = Cluster::new("kill_grace = '10s'", &[Amount::cpus(5)]);
    let mut submit = |request: Request, grace_s: u64| {
        let mut spec = cluster.spec(&format!("user{grace_s}"));
        spec.grace = Some(std::time::Duration::from_secs(grace_s));
        let job = cluster.submit_as(spec, request, 1);
        cluster.run();
        job
    };
    // Its room is free after 100 s, and 20 s more of grace than any task has.
    submit(lasting(cpus(3), 100), 30);
    let wide = submit(lasting(cpus(5), 1), 10);
    let too_slow = submit(lasting(cpus(1), 90), 41);
    let in_time = submit(lasting(cpus(1), 90), 40);
    assert_eq!([wide, too_slow, in_time].map(|job| cluster.running(job)), [0, 0, 1]);
    assert_eq!(cluster.scheduler.estimates(cluster.now)[&wide], Some(Moment(120_000)));
}

#[test]
fn a_wide_job_drains_a_node_when_nothing_has_a_limit() {
    let mut cluster = Cluster::new("", &[Amount::cpus(4)]);
    let stream = cluster.submit("a", cpus(1), 1000);
    cluster.run();
    let wide = cluster.submit("a", cpus(4), 1);
    for _ in 0..4 {
        cluster.release_one(stream);
        cluster.run_at(1);
    }

    assert_eq!(cluster.running(wide), 1);
}

#[test]
fn fcfs_lets_nothing_pass() {
    let mut cluster = Cluster::new("policy = 'fcfs'", &[Amount::cpus(4)]);
    for width in [2, 4, 1] {
        cluster.submit("a", lasting(cpus(width), width), 1);
    }
    assert_eq!(cluster.run().len(), 1);
}

#[test]
fn blocked_jobs_hide_no_runnable_one() {
    let config = "[pools.small]\nmax = { cpus = 1 }";
    let mut cluster = Cluster::new(config, &[Amount::cpus(4)]);
    for number in 0..500 {
        cluster.submit("small/a", lasting(cpus(1), 10 + number), 1);
        cluster.submit("b", request(Amount { gpu_milli: 1000, ..Amount::cpus(1) }), 1);
    }
    let capped = cluster.submit("small/a", cpus(1), 2);
    let runnable = cluster.submit("b", cpus(1), 3);
    cluster.run();
    assert_eq!(cluster.running(runnable), 3);
    assert_eq!(cluster.reason(capped), Some(Reason::PoolLimit));
}

#[test]
fn gangs_start_whole_and_cannot_deadlock() {
    let mut cluster = Cluster::new("", &[Amount::cpus(4); 3]);
    let gang = Request { gang: Some(Gang { size: 7, per_node: Some(3) }), ..cpus(1) };
    let [first, second] = ["a", "b"].map(|user| cluster.submit(user, gang.clone(), 1));
    cluster.run();
    assert_eq!([first, second].map(|job| cluster.running(job)), [7, 0]);
    assert_eq!(cluster.by_node().into_values().collect::<Vec<_>>(), [3, 3, 1]);
    cluster.scheduler.close_session(cluster.now, first);
    assert_eq!(cluster.run().len(), 7);
}

#[test]
fn shares_of_a_gpu_never_span_devices() {
    let gpus = |gpu_milli| Amount { gpu_milli, ..Amount::cpus(1) };
    let mut cluster = Cluster::new("", &[Amount { gpu_milli: 3000, ..Amount::cpus(8) }]);
    cluster.submit("a", request(gpus(400)), 2);
    let devices: Vec<_> = cluster.run().iter().map(|grant| grant.gpus).collect();
    assert_eq!(devices[0], devices[1]);
    cluster.submit("a", request(gpus(2000)), 1);
    assert_eq!(cluster.run()[0].gpus.0, 0b111 ^ devices[0].0);
    cluster.submit("a", request(gpus(300)), 1);
    assert!(cluster.run().is_empty());
}

#[test]
fn a_job_that_could_never_run_is_refused_with_the_largest_node() {
    let cluster = Cluster::new("", &[Amount::cpus(2), Amount::cpus(6)]);
    let mut job = JobSpec { shape: cpus(8).shape, ..JobSpec::default() };
    let refusal = cluster.scheduler.admit(&"a".into(), false, &mut job).unwrap_err().0;
    assert!(refusal.contains("n1, has 6 CPUs"), "{refusal}");
    job.wait_for_node = true;
    assert_eq!(cluster.scheduler.admit(&"a".into(), false, &mut job), Ok(()));
}
