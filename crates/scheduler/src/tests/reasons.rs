//! `explain` names what really stopped a job, and its advice works when it is followed.

use rota_model::Amount;
use rota_model::node::TRUST_LABEL;
use rota_model::view::Reason;

use super::cluster::{Cluster, cpus, lasting};
use crate::NodeKey;

#[test]
fn the_job_that_is_named_is_the_one_that_holds_the_room() {
    let config = "[pools.small]\nmax = { cpus = 1 }\npriority = 1";
    let mut cluster = Cluster::new(config, &[Amount::cpus(4)]);
    // Job 1 is always first in the order, and is stopped by its pool's limit.
    cluster.submit("small/a", lasting(cpus(1), 100), 2);
    cluster.run();
    cluster.submit("b", lasting(cpus(4), 100), 1);
    let long = cluster.submit("c", lasting(cpus(1), 9000), 1);
    cluster.run_at(40);
    let why = cluster.why(long);
    assert!(why.contains("held for job 2,") && why.contains("a --time of at most 1m "), "{why}");

    let jobs = [61, 60].map(|limit| cluster.submit("c", lasting(cpus(1), limit), 1));
    cluster.run();
    assert_eq!(jobs.map(|job| cluster.running(job)), [0, 1]);
}

#[test]
fn the_advice_for_a_hold_with_no_known_end_works() {
    let mut cluster = Cluster::new("", &[Amount::cpus(4)]);
    cluster.submit("a", cpus(1), 1);
    cluster.run();
    cluster.submit("b", cpus(4), 1);
    let unlimited = cluster.submit("c", cpus(1), 1);
    cluster.run();
    assert!(cluster.why(unlimited).contains("a --time of at most 10m "));
    let short = cluster.submit("c", lasting(cpus(1), 600), 1);
    assert_eq!(cluster.run()[0].session, short);
}

#[test]
fn asking_for_less_is_advised_only_where_less_would_fit() {
    let mut cluster = Cluster::new("", &[Amount::cpus(4)]);
    cluster.submit("a", cpus(3), 1);
    let waiting = cluster.submit("a", cpus(2), 1);
    cluster.run();
    assert!(cluster.why(waiting).ends_with("ask for less"));
    cluster.submit("b", lasting(cpus(1), 5), 1);
    cluster.run();
    assert!(!cluster.why(waiting).contains("ask for less"), "{}", cluster.why(waiting));
}

#[test]
fn a_preempted_job_is_told_so() {
    let config = "[pools.big]\nweight = 9\npreempt_after = '1s'\n[pools.small]";
    let mut cluster = Cluster::new(config, &[Amount::cpus(4)]);
    let victim = cluster.submit("small/a", cpus(4), 1);
    cluster.run();
    cluster.submit("big/b", cpus(3), 1);
    cluster.run_at(1);
    cluster.run_at(3);
    assert_eq!(cluster.obey(), 1);
    cluster.scheduler.want(victim, &cpus(4), 1);
    cluster.run();
    let why = cluster.why(victim);
    assert!(why.starts_with("was preempted") && !why.contains("ask for less"), "{why}");
    assert_eq!(cluster.reason(victim), Some(Reason::Resources));
}

#[test]
fn a_job_that_no_node_could_hold_is_told_what_is_missing() {
    let mut cluster = Cluster::new("", &[Amount::cpus(2), Amount::cpus(4)]);
    cluster.scheduler.set_open(NodeKey(1), false);
    let requiring = |label: &str| {
        let mut request = cpus(1);
        request.shape.require.insert(label.into(), "x".into());
        request
    };
    for (request, saying) in [
        (requiring(TRUST_LABEL), "do not take work from a; ask an admin to run an agent as root"),
        (requiring("gpu"), "too few nodes have gpu=x; change --require"),
        (cpus(4), "are lost or drained; see `rota nodes`"),
        (cpus(5), "even if empty; ask for less"),
    ] {
        let job = cluster.submit("a", request, 1);
        cluster.run();
        assert_eq!(cluster.reason(job), Some(Reason::NoNodeFits));
        assert!(cluster.why(job).contains(saying), "{}", cluster.why(job));
    }
}

#[test]
fn under_fcfs_the_job_at_the_front_is_named() {
    let mut cluster = Cluster::new("policy = 'fcfs'", &[Amount::cpus(4)]);
    let jobs = [2, 4, 1].map(|width| cluster.submit("a", cpus(width), 1));
    cluster.run();
    assert!(cluster.why(jobs[2]).ends_with("job 2 came first, and nothing may pass it"));
}
