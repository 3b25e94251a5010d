//! Shares, preemption and reservations.

use std::time::Duration;

use rota_model::job::JobSpec;
use rota_model::layout::{Allotment, Layout, Part};
use rota_model::view::Reason;
use rota_model::{Amount, Moment, ReservationId};

use super::cluster::{Cluster, at_second, cpus, lasting, request};
use crate::SessionSpec;

const WEIGHTS: &str = "[pools.big]\nweight = 3\npreempt_after = '5s'\n[pools.small]";

#[test]
fn dominant_shares_are_equalised() {
    let size = |cpus, gib: u64| Amount::cpus(cpus).with_memory_mib(gib * 1024);
    let mut cluster = Cluster::new("", &[size(9, 18)]);
    let sessions = [("a", size(1, 4)), ("b", size(3, 1))]
        .map(|(who, size)| cluster.submit(who, request(size), 99));
    cluster.run();
    assert_eq!(sessions.map(|job| cluster.running(job)), [3, 2]);
}

#[test]
fn a_starved_pool_takes_back_exactly_its_share() {
    let mut cluster = Cluster::new(WEIGHTS, &[Amount::cpus(8)]);
    let small = cluster.submit("small/a", cpus(1), 99);
    cluster.run();
    let big = cluster.submit("big/b", cpus(1), 99);
    cluster.run_at(1);
    assert_eq!((cluster.revoked.len(), cluster.scheduler.next_wakeup()), (0, Some(Moment(6000))));
    cluster.run_at(6);
    cluster.run_at(7);
    assert_eq!(cluster.obey(), 6);
    for second in 8..30 {
        cluster.run_at(second);
    }
    assert_eq!((cluster.running(big), cluster.running(small), cluster.obey()), (6, 2, 0));
}

#[test]
fn nothing_is_killed_for_an_ask_that_still_would_not_fit() {
    let mut cluster = Cluster::new(WEIGHTS, &[Amount::cpus(4); 2]);
    let spec = SessionSpec { no_requeue: true, ..cluster.spec("small/a") };
    cluster.submit_as(spec, lasting(cpus(3), 500), 2);
    cluster.submit("small/a", cpus(1), 2);
    cluster.run();
    cluster.submit("big/b", cpus(2), 1);
    for second in [1, 10, 20] {
        cluster.run_at(second);
    }
    assert_eq!(cluster.obey(), 0);
}

#[test]
fn past_use_counts_against_a_user_if_the_pool_says_so() {
    for (config, winner) in [("", 0), ("[pools.default]\nhalf_life = '1h'", 1)] {
        let mut cluster = Cluster::new(config, &[Amount::cpus(1)]);
        let earlier = cluster.submit("a", cpus(1), 1);
        cluster.run();
        cluster.now = at_second(600);
        cluster.close(earlier);
        let jobs = ["a", "b"].map(|user| cluster.submit(user, lasting(cpus(1), 9), 1));
        assert_eq!(cluster.run()[0].session, jobs[winner], "{config}");
    }
}

#[test]
fn a_pool_fills_in_its_defaults_and_admits_only_its_users() {
    let config =
        "[pools.lab]\nusers = ['a']\nmax_time = '1h'\n[pools.'lab.x']\ndefault_memory = '1G'";
    let cluster = Cluster::new(config, &[]);
    let mut job = JobSpec { pool: Some("lab.x".into()), ..JobSpec::default() };
    assert!(cluster.scheduler.admit(&"b".into(), false, &mut job).is_err());
    cluster.scheduler.admit(&"a".into(), false, &mut job).unwrap();
    assert_eq!(job.shape.time_limit, Some(Duration::from_secs(3600)));
    assert_eq!(job.shape.resources.amount.memory_mib, 1024);
}

#[test]
fn a_reservation_waits_to_begin_and_then_evicts_its_borrowers() {
    let mut cluster = Cluster::new("", &[Amount::cpus(4)]);
    let id = ReservationId(1);
    cluster.scheduler.set_guarantee(id, Amount::ZERO, true);
    let spec = SessionSpec { reservation: Some(id), ..cluster.spec("a") };
    let reserved = cluster.submit_as(spec, cpus(1), 9);
    cluster.submit("b", cpus(1), 9);
    cluster.run();
    assert_eq!(cluster.reason(reserved), Some(Reason::Reservation));

    cluster.scheduler.set_guarantee(id, Amount::cpus(3), false);
    cluster.run_at(1);
    cluster.run_at(2);
    assert_eq!(cluster.obey(), 3);
    cluster.run_at(3);
    assert_eq!(cluster.running(reserved), 3);
}

#[test]
fn what_cannot_be_preempted_fits_around_the_plan() {
    let mut cluster = Cluster::new("", &[Amount::cpus(4)]);
    let node = cluster.scheduler.node_name(crate::NodeKey(0)).clone();
    let allotment = Allotment {
        start: 50_000,
        end: 60_000,
        container: Amount::cpus(3).into(),
        parts: vec![Part { node, count: 1, ..Part::default() }],
        ..Allotment::default()
    };
    let layout = Layout { allotments: vec![allotment], ..Layout::default() };
    cluster.scheduler.set_layout(cluster.now, ReservationId(1), Some(layout.into()));
    let spec = SessionSpec { no_requeue: true, ..cluster.spec("a") };
    let pinned = cluster.submit_as(spec, lasting(cpus(1), 55), 4);
    cluster.run();
    assert_eq!((cluster.running(pinned), cluster.reason(pinned)), (1, Some(Reason::Reservation)));
}

#[test]
fn an_overdue_job_goes_first_but_a_flood_of_them_does_not() {
    let mut cluster = Cluster::new("", &[Amount::cpus(3)]);
    let flood: Vec<_> = (0..10).map(|_| cluster.submit("a", cpus(1), 1)).collect();
    cluster.run();
    cluster.run_at(200 * 3600);
    let newcomer = cluster.submit("b", cpus(1), 1);
    for (ending, next) in [(flood[0], flood[3]), (flood[1], newcomer)] {
        cluster.release_one(ending);
        assert_eq!(cluster.run()[0].session, next);
    }
}

#[test]
fn a_few_gpu_tasks_are_not_preempted_for_a_siblings_endless_array() {
    let config = "
        [pools.research]
        preempt_after = '1s'
        [pools.'research.vision']
        weight = 3
        [pools.'research.nlp']
        [pools.other]";
    for has_rival in [false, true] {
        let mut cluster = Cluster::new(config, &[Amount { gpu_milli: 8000, ..Amount::cpus(24) }]);
        let gpu_task = request(Amount { gpu_milli: 1000, ..Amount::cpus(1) });
        let vision = cluster.submit("research.vision/a", gpu_task, 4);
        cluster.run();
        cluster.submit("research.nlp/b", cpus(1), 10_000);
        cluster.submit("other/c", cpus(1), if has_rival { 10_000 } else { 0 });
        for second in 1..10 {
            cluster.run_at(second);
        }
        cluster.obey();
        assert_eq!(cluster.running(vision), 4);
        let pools = cluster.scheduler.pools(cluster.now);
        let view = pools.iter().find(|pool| pool.name == "research.vision").unwrap();
        assert_eq!(view.share, view.used);
    }
}
