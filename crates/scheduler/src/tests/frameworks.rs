//! Asks with ids, locality and slots.

use std::collections::BTreeMap;

use rota_model::ask::{Ask, AskBatch, Locality};
use rota_model::node::NodeSpec;
use rota_model::{Amount, Name, Resources, limits};

use super::cluster::{Cluster, lasting, map_slots, request};
use crate::{NodeKey, SessionKey};

/// Two racks, each of two nodes.
fn racks(config: &str, slots_each: u64) -> (Cluster, SessionKey) {
    let mut cluster = Cluster::new(config, &[]);
    for name in ["a1", "a2", "b1", "b2"] {
        let resources = Resources { amount: Amount::cpus(2), ..map_slots(slots_each) };
        let rack = Some(name[..1].into());
        cluster.add(NodeSpec { name: name.into(), rack, resources, ..NodeSpec::default() });
    }
    let spec = cluster.spec("user");
    let session = cluster.scheduler.open_session(spec);
    (cluster, session)
}

fn asks(ids: impl IntoIterator<Item = u64>, prefer: &[&str], exclude: &[&str]) -> AskBatch {
    let places: Vec<Name> = prefer.iter().chain(exclude).map(|&name| name.into()).collect();
    let ask = |id| Ask {
        id,
        shape: 0,
        preferred: prefer.len() as u32,
        places: (0..places.len() as u32).collect(),
    };
    AskBatch {
        shapes: vec![request(map_slots(1)).shape],
        asks: ids.into_iter().map(ask).collect(),
        places,
    }
}

#[test]
fn each_locality_wait_holds_by_itself() {
    let (mut cluster, session) = racks("[locality]\nnode_wait = '3s'\nrack_wait = '4s'", 1);
    cluster.scheduler.ask(session, asks(0..3, &["b1"], &[])).unwrap();
    let mut localities =
        |second| -> Vec<_> { cluster.run_at(second).iter().map(|grant| grant.locality).collect() };
    assert_eq!(localities(0), [Locality::Node]);
    assert_eq!(localities(2), []);
    assert_eq!(localities(3), [Locality::Rack]);
    assert_eq!(localities(6), []);
    assert_eq!(localities(7), [Locality::Anywhere]);
}

#[test]
fn light_load_is_spread_even_against_a_preference() {
    let (mut cluster, session) = racks("", 4);
    cluster.scheduler.ask(session, asks(0..8, &["a1"], &[])).unwrap();
    cluster.run();
    assert_eq!(cluster.by_node().into_values().collect::<Vec<_>>(), [2; 4]);
}

#[test]
fn an_exclusion_binds_its_own_ask_alone() {
    let (mut cluster, session) = racks("", 1);
    cluster.scheduler.ask(session, asks(0..3, &[], &["a"])).unwrap();
    cluster.scheduler.ask(session, asks(2..5, &[], &[])).unwrap();
    let granted: Vec<_> = cluster.run().iter().map(|grant| grant.ask).collect();
    assert_eq!(granted, [0, 1, 3, 4]);
}

#[test]
fn a_withdrawn_ask_is_not_granted_and_its_id_is_free_again() {
    let (mut cluster, session) = racks("", 1);
    cluster.scheduler.ask(session, asks(0..3, &["a1"], &[])).unwrap();
    cluster.release(session, 0);
    cluster.scheduler.ask(session, asks(0..1, &["b2"], &[])).unwrap();
    let last = *cluster.run().last().unwrap();
    assert_eq!((last.ask, cluster.scheduler.node_name(last.node).as_str()), (0, "b2"));
    assert_eq!(cluster.granted.len(), 3);
}

#[test]
fn a_bad_batch_is_refused_whole() {
    let (mut cluster, session) = racks("", 1);
    let mut contradictory = asks(0..2, &["a1"], &["a2"]);
    contradictory.asks[1].places[1] = 0;
    let mut unknown = asks(0..2, &[], &[]);
    unknown.shapes[0].resources.named.insert("shuffle".into(), 1);
    for batch in [contradictory, unknown] {
        assert!(cluster.scheduler.ask(session, batch).is_err());
    }
    assert!(cluster.run().is_empty());
}

#[test]
fn slot_limits_follow_their_precedence() {
    let table = "[slots]\nby_cpus.1 = { map = 4 }\nlimit_by_cpus.2 = { map = 5 }\ndefault_limit = { map = 3 }";
    let mut cluster = Cluster::new(table, &[Amount::cpus(2), Amount::cpus(4)]);
    let offered = |cluster: &Cluster| {
        [0, 1].map(|node| cluster.scheduler.node_usage(NodeKey(node)).0.named["map"])
    };
    assert_eq!(offered(&cluster), [5, 3]);
    cluster.scheduler.set_slot_limits(NodeKey(0), [("map".into(), 99)].into());
    assert_eq!(offered(&cluster), [8, 3]);
    cluster.scheduler.set_slot_limits(NodeKey(0), BTreeMap::new());
    assert_eq!(offered(&cluster), [5, 3]);
}

/// One ask for each id, each with a time limit of its own.
fn asks_with_own_limits(ids: std::ops::Range<u64>) -> AskBatch {
    let ask = |(id, shape)| Ask { id, shape, preferred: 0, places: Default::default() };
    AskBatch {
        shapes: ids.clone().map(|id| lasting(request(map_slots(1)), 1 + id).shape).collect(),
        asks: ids.zip(0..).map(ask).collect(),
        places: Vec::new(),
    }
}

#[test]
fn shapes_are_bounded_and_those_that_are_done_with_do_not_count() {
    let (mut cluster, session) = racks("", 1);
    let most = limits::SESSION_SHAPES as u64;
    let refusal = cluster.scheduler.ask(session, asks_with_own_limits(0..most + 1)).unwrap_err().0;
    assert!(refusal.contains("100000 different sizes"), "{refusal}");

    for id in 0..300 {
        cluster.scheduler.ask(session, asks_with_own_limits(id..id + 1)).unwrap();
        assert_eq!(cluster.run().len(), 1);
        // The first grant is kept, and so must its demand be.
        if id > 0 {
            cluster.release(session, id);
        }
        assert!(cluster.scheduler.demands.len() < 40);
    }
    cluster.scheduler.ask(session, asks_with_own_limits(1..most)).unwrap();
    assert!(cluster.scheduler.ask(session, asks_with_own_limits(most..most + 1)).is_err());
}

#[test]
fn names_that_nothing_uses_are_forgotten_and_the_others_still_hold() {
    let (mut cluster, session) = racks("", 1);
    let mut waiting = asks(0..1, &[], &["later"]);
    waiting.shapes[0].require.insert("disk".into(), "fast".into());
    cluster.scheduler.ask(session, waiting).unwrap();
    for number in 0..10_000 {
        let mut passing = request(map_slots(1));
        passing.prefer.push(format!("host{number}").into());
        passing.shape.require.insert("run".into(), number.to_string().into());
        passing.shape.resources.named.insert(format!("licence{number}").into(), 1);
        let spec = cluster.spec("other");
        let job = cluster.scheduler.open_session(spec);
        cluster.scheduler.want(job, &passing, 1);
        cluster.scheduler.close_session(cluster.now, job);
    }
    let nodes = &cluster.scheduler.nodes;
    assert!(nodes.places.most_in_use() < 2000 && nodes.requirements.len() < 2000);
    assert!(nodes.counters().len() < 2000);

    for (name, grants) in [("later", 0), ("last", 1)] {
        let labels = [("disk".into(), "fast".into())].into();
        cluster.add(NodeSpec {
            name: name.into(),
            labels,
            resources: map_slots(1),
            ..NodeSpec::default()
        });
        assert_eq!(cluster.run().len(), grants);
    }
}
