//! A hold keeps what was drained for it, and does not idle the cluster.

use rota_model::Amount;
use rota_model::ask::Gang;
use rota_model::job::Priority;

use super::cluster::{Cluster, cpus, lasting, request};
use crate::{Request, SessionKey, SessionSpec};

const HOUR: i64 = 3600;
const TENTH_OF_A_CPU: Amount = Amount { cpu_milli: 100, ..Amount::ZERO };

#[test]
fn a_node_that_was_drained_for_a_job_goes_to_that_job() {
    for streams in [&["a"][..], &["a", "b", "c", "d"], &["wide"]] {
        let mut cluster = Cluster::new("", &[Amount::cpus(4)]);
        for user in streams {
            cluster.submit(user, lasting(cpus(1), 3), 1000);
        }
        cluster.run();
        let wide = cluster.submit("wide", lasting(cpus(4), 3600), 1);
        cluster.run_at(1);
        for _ in 0..4 {
            cluster.release_oldest();
            cluster.run();
        }
        assert_eq!(cluster.running(wide), 1, "{streams:?}");
    }
}

#[test]
fn a_drained_node_is_kept_even_from_a_user_who_now_has_less() {
    let mut cluster = Cluster::new("", &[Amount::cpus(2), Amount::cpus(4)]);
    cluster.submit("wide", cpus(2), 1);
    let stream = cluster.submit("a", cpus(1), 1000);
    cluster.run();
    let wide = cluster.submit("wide", cpus(4), 1);
    for second in 1..=4 {
        cluster.release_one(stream);
        cluster.run_at(second);
    }
    assert_eq!(cluster.running(wide), 1);
}

#[test]
fn a_higher_priority_passes_even_a_firm_hold() {
    for (who, priority) in [("urgent/b", Priority::Normal), ("wide", Priority::High)] {
        let mut cluster = Cluster::new("[pools.urgent]\npriority = 1", &[Amount::cpus(2)]);
        let stream = cluster.submit("a", cpus(1), 9);
        cluster.run();
        cluster.submit("wide", cpus(2), 1);
        cluster.release_one(stream);
        assert!(cluster.run().is_empty());

        let spec = SessionSpec { priority, ..cluster.spec(who) };
        let urgent = cluster.submit_as(spec, cpus(1), 1);
        assert_eq!(cluster.run()[0].session, urgent);
    }
}

/// Four nodes, a tiny task with no limit, and a gang that needs them all.
fn blocked_gang() -> (Cluster, SessionKey, SessionKey) {
    let mut cluster = Cluster::new("", &[Amount::cpus(4); 4]);
    let tiny = cluster.submit("a", request(TENTH_OF_A_CPU), 1);
    cluster.run();
    let gang = Request { gang: Some(Gang { size: 4, per_node: None }), ..cpus(4) };
    let gang = cluster.submit("b", gang, 1);
    cluster.run_at(1);
    (cluster, tiny, gang)
}

#[test]
fn a_hold_with_no_known_end_lets_short_work_run_until_its_end_is_known() {
    let (mut cluster, tiny, gang) = blocked_gang();
    let short = cluster.submit("c", lasting(cpus(1), 1), 1000);
    let long = cluster.submit("d", lasting(cpus(1), 3600), 1);
    cluster.run_at(2);
    assert_eq!([short, long].map(|job| cluster.running(job)), [15, 0]);

    cluster.close(tiny);
    cluster.now.0 += 1;
    for _ in 0..15 {
        cluster.release_one(short);
        cluster.run();
    }
    assert_eq!(cluster.running(gang), 4);
}

#[test]
fn a_task_that_never_ends_does_not_idle_the_cluster_for_ever() {
    let (mut cluster, _, _) = blocked_gang();
    let unlimited = cluster.submit("c", cpus(1), 1000);
    cluster.run_at(2);
    while cluster.running(unlimited) == 0 {
        cluster.now = cluster.scheduler.next_wakeup().expect("nothing else will wake it");
        assert!(cluster.now.0 < 3 * HOUR * 1000, "the cluster is still idle");
        cluster.run();
    }
    assert_eq!(cluster.running(unlimited), 15);
}

#[test]
fn a_hold_moves_off_a_node_that_will_not_drain() {
    let mut cluster = Cluster::new("", &[Amount::cpus(4); 2]);
    cluster.submit("a", request(TENTH_OF_A_CPU), 1);
    cluster.run();
    let stream = cluster.submit("c", cpus(1), 1_000_000);
    cluster.run();
    // The node with the tiny task is the nearest to having room.
    cluster.release_where(|grant| grant.session == stream && grant.node.0 == 0);
    let wide = cluster.submit("b", cpus(4), 1);
    cluster.run_at(1);
    for minute in 1..=180 {
        cluster.release_one(stream);
        cluster.run_at(60 * minute);
    }
    assert_eq!(cluster.running(wide), 1);
}
