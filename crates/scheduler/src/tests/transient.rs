//! Nodes that end, leave and are forgotten, and the nodes that providers offer.

use std::sync::Arc;

use fastrand::Rng;
use rota_model::ask::Gang;
use rota_model::job::JobSpec;
use rota_model::layout::{Allotment, Layout, Part};
use rota_model::node::NodeSpec;
use rota_model::{Amount, ReservationId};

use super::cluster::{Cluster, at_second, cpus, lasting, map_slots, request};
use crate::{Decisions, Lifespan, NodeKey, Request, SessionSpec};

const PROVIDER: &str =
    "[providers.p]\nkind = 'slurm'\ncpus = 4\ntime_limit = '1h'\nmax_nodes = 2\n";

fn end_at(cluster: &mut Cluster, node: NodeKey, second: i64) {
    cluster
        .scheduler
        .set_lifespan(node, Lifespan { ends: at_second(second), may_end_early: false });
}

#[test]
fn a_node_takes_only_what_it_can_finish() {
    let mut cluster = Cluster::new("", &[Amount::cpus(4)]);
    end_at(&mut cluster, NodeKey(0), 12);
    let long = cluster.submit("u", lasting(cpus(1), 5 * 3600), 1);
    let short = cluster.submit("u", lasting(cpus(1), 10), 1);
    let unlimited = cluster.submit("u", cpus(1), 1);
    cluster.run();
    assert_eq!([long, short, unlimited].map(|session| cluster.running(session)), [0, 1, 1]);
    assert!(cluster.why(long).contains("leave the cluster within 12s"), "{}", cluster.why(long));

    let late = cluster.submit("u", lasting(cpus(1), 10), 1);
    cluster.run_at(3);
    assert_eq!(cluster.running(late), 0);
}

#[test]
fn a_job_that_outlasts_every_node_holds_up_no_other() {
    for policy in ["default", "fcfs", "easy"] {
        let mut cluster = Cluster::new(&format!("policy = '{policy}'"), &[Amount::cpus(2)]);
        end_at(&mut cluster, NodeKey(0), 1000);
        cluster.submit("u", lasting(cpus(1), 10), 1);
        cluster.run();
        cluster.submit("u", lasting(cpus(2), 2000), 1);
        let next = cluster.submit("u", lasting(cpus(1), 900), 1);
        cluster.run();
        assert_eq!(cluster.running(next), 1, "under {policy}");
    }
}

#[test]
fn nodes_that_come_and_go_keep_to_their_ends_and_leave_nothing_behind() {
    const AT_ONCE: usize = 5;
    let mut rng = Rng::with_seed(7);
    let mut cluster = Cluster::new("", &[]);
    let sessions =
        [1, 5, 20].map(|limit| (cluster.submit("u", lasting(cpus(1), limit), 1 << 30), limit));
    let mut present: Vec<(NodeKey, i64)> = Vec::new();
    for second in 0..4000 {
        let name = format!("node{second}").into();
        let rack = Some(format!("rack{}", second / 3).into());
        let node = cluster.add(NodeSpec {
            name,
            rack,
            resources: Amount::cpus(2).into(),
            ..NodeSpec::default()
        });
        present.push((node, second + rng.i64(0..30)));
        end_at(&mut cluster, node, present[present.len() - 1].1);
        for grant in cluster.run_at(second) {
            let (_, limit) =
                sessions.iter().find(|(session, _)| *session == grant.session).unwrap();
            let (_, end) = present.iter().find(|(node, _)| *node == grant.node).unwrap();
            assert!(second + *limit as i64 <= *end);
        }
        cluster.release_where(|_| true);
        if present.len() == AT_ONCE {
            let (node, _) = present.swap_remove(rng.usize(..AT_ONCE));
            cluster.scheduler.lose_nodes(cluster.now, &[node], &mut Decisions::default());
            cluster.scheduler.forget_node(node);
        }
    }
    let nodes = &cluster.scheduler.nodes;
    assert_eq!(nodes.all_keys().count(), AT_ONCE);
    assert!(nodes.places.most_racks() <= AT_ONCE && nodes.places.most_in_use() < 1100);
}

#[test]
fn a_node_that_changes_its_rack_leaves_no_empty_one_behind() {
    let mut cluster = Cluster::new("", &[]);
    for number in 0..10 {
        let rack = Some(format!("rack{number}").into());
        cluster.add(NodeSpec { name: "node".into(), rack, ..NodeSpec::default() });
    }
    // The new rack is made before the old one is given up.
    assert_eq!(cluster.scheduler.nodes.places.most_racks(), 2);
}

#[test]
fn a_job_is_accepted_if_a_provider_could_hold_it() {
    let cluster = Cluster::new(PROVIDER, &[Amount::cpus(1)]);
    let admit = |request: Request| {
        let mut job = JobSpec { shape: request.shape, gang: request.gang, ..JobSpec::default() };
        cluster.scheduler.admit(&"u".into(), false, &mut job).map_err(|refusal| refusal.0)
    };
    let gang = |size| Request { gang: Some(Gang { size, per_node: None }), ..cpus(4) };
    assert_eq!(admit(lasting(cpus(4), 3000)), Ok(()));
    assert_eq!(admit(gang(2)), Ok(()));
    assert!(admit(gang(3)).unwrap_err().contains("provider p has up to 2 node(s) of 4 CPUs"));
    assert!(admit(lasting(cpus(4), 3600)).unwrap_err().contains("--time of at most 59m15s"));
}

/// Asks for so many different named resources that the unused ones are forgotten.
fn cause_a_sweep(cluster: &mut Cluster) {
    for number in 0..3000 {
        let mut passing = cpus(1);
        passing.shape.resources.named.insert(format!("licence{number}").into(), 1);
        let spec = cluster.spec("other");
        let session = cluster.scheduler.open_session(spec);
        cluster.scheduler.want(session, &passing, 1);
        cluster.scheduler.close_session(cluster.now, session);
    }
}

#[test]
fn a_resource_that_only_a_provider_has_is_not_forgotten() {
    let mut cluster = Cluster::new(&format!("{PROVIDER}resources = {{ map = 2 }}"), &[]);
    cause_a_sweep(&mut cluster);
    let mut job = JobSpec { shape: request(map_slots(1)).shape, ..JobSpec::default() };
    let admitted = cluster.scheduler.admit(&"u".into(), false, &mut job);
    assert_eq!(admitted.map_err(|refusal| refusal.0), Ok(()));
}

#[test]
fn a_resource_that_is_reserved_on_an_absent_node_is_not_forgotten() {
    let mut cluster = Cluster::new("", &[]);
    let allotment = Allotment {
        start: 100_000,
        end: 200_000,
        container: map_slots(1),
        gangs: 1,
        parts: vec![Part { node: "absent".into(), count: 1, devices: Vec::new() }],
        ..Allotment::default()
    };
    let layout = Layout { allotments: vec![allotment], ..Layout::default() };
    cluster.scheduler.set_layout(cluster.now, ReservationId(1), Some(Arc::new(layout)));
    cause_a_sweep(&mut cluster);
    cluster.scheduler.check_invariants();
    cluster.scheduler.set_layout(cluster.now, ReservationId(1), None);
    cluster.scheduler.check_invariants();
}

#[test]
fn a_census_leaves_out_what_a_limit_holds_back_or_no_offer_fits() {
    let limits = "[pools.a]\nmax = { cpus = 6 }\n[pools.b]\nmax_running_per_user = 2";
    let mut cluster = Cluster::new(&format!("{PROVIDER}{limits}"), &[]);
    cluster.submit("u", cpus(5), 10);
    cluster.submit("u", lasting(cpus(1), 7200), 10);
    cluster.submit("a/u", cpus(2), 10);
    cluster.submit("a/v", cpus(2), 10);
    let spec = SessionSpec { max_running: Some(7), ..cluster.spec("w") };
    cluster.submit_as(spec, cpus(3), 100);
    for _ in 0..5 {
        cluster.submit("b/u", cpus(4), 1);
    }
    cluster.run();
    let census = cluster.scheduler.census(cluster.now);
    let kinds =
        census.waiting.iter().map(|kind| (kind.amount.cpu_milli / 1000, kind.units, kind.at_once));
    assert_eq!(kinds.collect::<Vec<_>>(), [(2, 10, 3), (3, 100, 7), (4, 2, 2)]);
}
