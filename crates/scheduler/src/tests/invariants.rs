//! Every call of the scheduler, in random orders, with its invariants checked after each.

use std::time::Duration;

use fastrand::Rng;
use rota_model::ask::{Ask, AskBatch, Gang};
use rota_model::node::NodeSpec;
use rota_model::{Amount, ReservationId, Resources};

use super::cluster::{Cluster, cpus, map_slots, request};
use crate::{Adoption, Decisions, GpuSet, NodeKey, Request, Retiming, SessionKey, SessionSpec};

const NODES: u32 = 5;
const CONFIGS: [&str; 6] = [
    "",
    "[pools.default]\nmax_running_per_user = 2\n[users.u]\nweight = 2\nmax = { cpus = 7 }",
    "[pools.a]\nrequire = { zone = 'east' }\nmax_running_per_user = 1\n[pools.b]\nusers = ['u']",
    "policy = 'easy'\n[locality]\nnode_wait = '2s'",
    "[pools.a]\npreempt_after = '1s'\nmax_per_user = { cpus = 6 }\n[pools.'a.x']\n[pools.b]",
    "[pools.b]\npreempt_after = '2s'\nhalf_life = '5s'\n[slots]\ndefault_limit = { map = 2 }",
];

#[test]
fn the_tables_agree_after_any_call() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::new(rng.choice(CONFIGS).unwrap(), &[]);
        for number in 0..NODES {
            cluster.add(random_node(&mut rng, number));
        }
        let mut sessions = Vec::new();
        for _ in 0..250 {
            match rng.u8(..10) {
                0..2 => sessions.push(open_session(&mut rng, &mut cluster)),
                2..6 => {
                    // A session that was closed stays in the list, and must be ignored.
                    if let Some(&session) = rng.choice(&sessions) {
                        change_session(&mut rng, &mut cluster, session);
                    }
                }
                6 => change_cluster(&mut rng, &mut cluster),
                _ => {
                    // Now and then, so much time passes that jobs become overdue.
                    let longest_ms = if rng.u8(..20) == 0 { 100 * 3_600_000 } else { 1500 };
                    cluster.now = cluster.now + Duration::from_millis(rng.u64(..longest_ms));
                    cluster.run();
                    ask_questions(&mut cluster, &sessions);
                }
            }
            cluster.scheduler.check_invariants();
        }

        for session in sessions {
            cluster.close(session);
        }
        for pool in cluster.scheduler.pools(cluster.now) {
            assert!(pool.demand.amount().is_zero(), "seed {seed}: {pool:?}");
        }
    }
}

#[test]
fn a_demand_too_large_to_count_leaves_no_trace() {
    let mut cluster = Cluster::new("", &[Amount::cpus(1)]);
    cluster.submit("a", cpus(1), 3);
    let huge = Request { gang: Some(Gang { size: 100_000, per_node: None }), ..cpus(1 << 30) };
    let huge = cluster.submit("a", huge, 100_000_000);
    cluster.run();
    cluster.close(huge);
    assert_eq!(cluster.scheduler.pools(cluster.now)[0].demand.amount(), Amount::cpus(3));
}

#[test]
#[should_panic(expected = "free")]
fn room_that_is_taken_without_a_grant_is_found() {
    let mut cluster = Cluster::new("", &[Amount::cpus(4)]);
    cluster.submit("a", cpus(1), 1);
    let grant = cluster.run()[0];
    let need = cluster.scheduler.need(cluster.scheduler.demand_of(grant.key)).clone();
    cluster.scheduler.nodes.take(grant.node, &need, grant.gpus);
    cluster.scheduler.check_invariants();
}

fn random_node(rng: &mut Rng, number: u32) -> NodeSpec {
    let amount = Amount { gpu_milli: 1000 * rng.u64(..3), ..Amount::cpus(rng.u64(1..8)) };
    NodeSpec {
        name: format!("n{number}").into(),
        rack: Some(format!("r{}", rng.u8(..2)).into()),
        resources: Resources { amount, ..map_slots(rng.u64(1..4)) },
        labels: [("zone".into(), rng.choice(["east", "west"]).unwrap().into())].into(),
        ..NodeSpec::default()
    }
}

fn random_request(rng: &mut Rng) -> Request {
    let gpu_milli = rng.choice([0, 0, 0, 400, 1000]).unwrap();
    let mut request = request(Amount { gpu_milli, ..Amount::cpus(rng.u64(1..4)) });
    request.shape.time_limit = rng.bool().then(|| Duration::from_secs(rng.u64(1..9)));
    match rng.u8(..8) {
        0 => request.gang = Some(Gang { size: 3, per_node: rng.bool().then_some(2) }),
        1 => request.prefer = vec![format!("n{}", rng.u32(..NODES)).into()],
        2 => request.exclude = vec!["r0".into()],
        3 => request.shape.require = [("zone".into(), "east".into())].into(),
        _ => {}
    }
    request
}

fn open_session(rng: &mut Rng, cluster: &mut Cluster) -> SessionKey {
    let spec = SessionSpec {
        max_running: (rng.u8(..4) == 0).then_some(2),
        no_requeue: rng.u8(..4) == 0,
        reservation: (rng.u8(..5) == 0).then(|| ReservationId(rng.u64(..2))),
        ..cluster.spec(rng.choice(["u", "v", "a.x/u", "a.x/v", "b/u"]).unwrap())
    };
    cluster.submit_as(spec, random_request(rng), rng.u64(..4))
}

fn change_session(rng: &mut Rng, cluster: &mut Cluster, session: SessionKey) {
    /// Ids from here on are a framework's, and never meet those that the scheduler gives out.
    const OWN_IDS: u64 = 1000;

    let now = cluster.now;
    let scheduler = &mut cluster.scheduler;
    match rng.u8(..14) {
        0 => scheduler.want(session, &random_request(rng), rng.u64(..3)),
        1 | 2 => {
            let ask = |id| Ask { id, shape: 0, preferred: 1, places: [0][..].into() };
            let first = OWN_IDS + rng.u64(..6);
            let batch = AskBatch {
                shapes: vec![request(map_slots(1)).shape],
                places: vec![format!("n{}", rng.u32(..NODES)).into()],
                asks: (first..first + 3).map(ask).collect(),
            };
            scheduler.ask(session, batch).unwrap();
        }
        3 => {
            let node = NodeKey(rng.u32(..NODES));
            let ask = Some(OWN_IDS + rng.u64(..9));
            scheduler.adopt(
                now,
                session,
                &cpus(2),
                Adoption { node, gpus: GpuSet(0), since: now, ask },
            );
        }
        4 => scheduler.withdraw(session),
        5 => scheduler.retain(now, session, |ask| ask % 2 == 0),
        6 => scheduler.restart_wait(now, session),
        7 => cluster.close(session),
        8 => cluster.release(session, OWN_IDS + rng.u64(..9)),
        9 => {
            cluster.obey();
        }
        10 => {
            let time_limit = Duration::from_secs(rng.u64(1..20));
            let retiming =
                Retiming { time_limit, overrides_holds: rng.bool(), dry_run: rng.bool() };
            drop(scheduler.retime(now, session, retiming));
        }
        11 => {
            let Some(old) = scheduler.sessions.get(session) else { return };
            let pool = rng.choice(["default", "a.x", "b"]).unwrap().into();
            let spec = SessionSpec { pool, max_running: Some(rng.u32(1..4)), ..old.spec.clone() };
            scheduler.amend_session(now, session, spec);
        }
        _ => cluster.release_where(|_| rng.u8(..4) == 0),
    }
}

fn change_cluster(rng: &mut Rng, cluster: &mut Cluster) {
    let node = NodeKey(rng.u32(..NODES));
    let scheduler = &mut cluster.scheduler;
    match rng.u8(..7) {
        0 => scheduler.set_open(node, false),
        1 => scheduler.lose_nodes(cluster.now, &[node], &mut Decisions::default()),
        2 => scheduler.reconfigure(&rng.choice(CONFIGS).unwrap().parse().unwrap()),
        3 => {
            let id = ReservationId(rng.u64(..2));
            scheduler.set_guarantee(id, Amount::cpus(rng.u64(..6)), rng.u8(..4) == 0);
        }
        _ => {
            cluster.add(random_node(rng, node.0));
        }
    }
}

/// Every session that waits has a reason, whatever state the scheduler is in.
fn ask_questions(cluster: &mut Cluster, sessions: &[SessionKey]) {
    cluster.scheduler.estimates(cluster.now);
    cluster.scheduler.survey(cluster.now, Default::default());
    cluster.scheduler.take_learned(cluster.now);
    for &session in sessions {
        let (waiting, _) = cluster.scheduler.session_counts(session);
        assert_eq!(cluster.scheduler.explain(cluster.now, session).is_some(), waiting > 0);
    }
}
