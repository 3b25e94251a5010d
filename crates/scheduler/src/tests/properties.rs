//! Seeded runs of random work, checked against a ledger that the test keeps for itself.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use rota_model::ask::{Ask, AskBatch, Gang};

use super::*;

const POOLS: &str = "
    [pools.a]
    weight = 3
    max = { cpus = 12 }
    preempt_after = '2s'
    [pools.'a.x']
    order = 'fifo'
    [pools.'a.y']
    max_per_user = { cpus = 8 }
    [pools.b]
    min = { cpus = 4 }
    preempt_after = '3s'";

fn size(rng: &mut Rng) -> Amount {
    let gpu_milli = rng.choice([0, 0, 0, 250, 600, 1000]).unwrap();
    Amount { gpu_milli, ..Amount::cpus(rng.u64(1..=3)).with_memory_mib(rng.u64(..4000)) }
}

#[test]
fn nothing_is_overcommitted_and_every_job_starts_in_the_end() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let node = Amount { gpu_milli: 2000, ..Amount::cpus(8).with_memory_mib(8192) };
        let mut cluster = Cluster::new(POOLS, &vec![node; rng.usize(1..5)]);
        let mut jobs: HashMap<SessionKey, (Request, bool)> = HashMap::new();
        let mut granted = HashSet::new();
        for second in 0.. {
            assert!(second < 5000, "seed {seed}: something starves");
            if second < 40 {
                let who = rng.choice(["a.x/u", "a.x/v", "a.y/u", "b/u", "default/v"]).unwrap();
                let mut request = of(size(&mut rng));
                request.shape.time_limit = rng.bool().then(|| Duration::from_secs(rng.u64(1..20)));
                request.gang = (rng.u8(..5) == 0).then_some(Gang { size: 2, per_node: None });
                let max_running = (rng.u8(..4) == 0).then_some(1);
                let spec = SessionSpec { max_running, no_requeue: rng.bool(), ..cluster.spec(who) };
                let session = cluster.submit_as(spec, request.clone(), rng.u64(1..5));
                jobs.insert(session, (request, who.starts_with("a.")));
            }
            for grant in cluster.run_at(second) {
                assert!(granted.insert((grant.session, grant.ask)), "seed {seed}: granted twice");
            }

            let (mut by_node, mut by_device) = (HashMap::new(), HashMap::new());
            let mut in_pool_a = Amount::ZERO;
            for grant in &cluster.held {
                let (request, is_in_a) = &jobs[&grant.session];
                let amount = request.shape.resources.amount;
                *by_node.entry(grant.node).or_insert(Amount::ZERO) += amount;
                in_pool_a += amount.times(u64::from(*is_in_a));
                assert_eq!(grant.gpus.iter().count() as u64, amount.gpu_milli.div_ceil(1000));
                for device in grant.gpus.iter() {
                    *by_device.entry((grant.node, device)).or_insert(0) += amount.gpu_milli;
                }
            }
            assert!(by_node.values().all(|used| used.fits_in(node)), "seed {seed}");
            assert!(by_device.values().all(|&used| used <= 1000), "seed {seed}");
            assert!(in_pool_a.cpu_milli <= 12_000, "seed {seed}: past the pool's max");

            if rng.bool() {
                cluster.obey();
            }
            for grant in cluster.held.clone().into_iter().filter(|_| rng.u8(..4) == 0) {
                cluster.release(grant.session, grant.ask);
            }
            if second >= 40 && jobs.keys().all(|&it| cluster.scheduler.session_counts(it) == (0, 0))
            {
                break;
            }
        }
        jobs.into_keys().for_each(|session| cluster.scheduler.close_session(cluster.now, session));
        assert!(cluster.scheduler.pools(cluster.now).iter().all(|it| it.demand.amount().is_zero()));
    }
}

#[test]
fn allocations_converge_to_the_shares() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let pools = ["p", "q.x", "q.y", "r"];
        let config = pools.map(|pool| format!("[pools.'{pool}']\nweight = {}\n", rng.u8(1..6)));
        let mut cluster = Cluster::new(&config.concat(), &[Amount::cpus(10); 12]);
        for pool in pools {
            cluster.submit(&format!("{pool}/user"), cpus(1), 100_000);
            cluster.run();
        }
        for _ in 0..1500 {
            let grant = cluster.held[rng.usize(..cluster.held.len())];
            cluster.release(grant.session, grant.ask);
            cluster.run();
        }
        for pool in cluster.scheduler.pools(cluster.now) {
            assert!(pool.used.cpus.0.abs_diff(pool.share.cpus.0) <= 2000, "seed {seed}: {pool:?}");
        }
    }
}

#[test]
fn backfill_never_delays_the_first_in_line() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::new("policy = 'easy'", &vec![Amount::cpus(8); rng.usize(1..4)]);
        let (mut waiting, mut ends, mut promises) = (Vec::new(), HashMap::new(), HashMap::new());
        let mut limits = HashMap::new();
        for second in 0..400 {
            if second < 60 {
                let limit = rng.u64(1..15);
                waiting.push(cluster.submit("user", lasting(cpus(rng.u64(1..=8)), limit), 1));
                limits.insert(waiting[waiting.len() - 1], limit as i64);
            }
            for grant in cluster.held.clone().iter().filter(|it| ends[&it.session] <= second) {
                cluster.release(grant.session, grant.ask);
            }
            for Grant { session, .. } in cluster.run_at(second) {
                assert!(promises.get(&session).is_none_or(|&by| cluster.now <= by), "seed {seed}");
                ends.insert(session, second + rng.i64(1..=limits[&session]));
                waiting.retain(|&other| other != session);
            }
            if let Some(&first) = waiting.first() {
                let estimate = cluster.scheduler.estimates(cluster.now)[&first];
                promises.entry(first).or_insert(estimate.unwrap());
            }
        }
    }
}

#[test]
fn no_ask_that_fits_is_left_waiting_once_its_locality_waits_are_over() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let config =
            "[locality]\nnode_wait = '1s'\nrack_wait = '2s'\n[slots]\nby_cpus.1 = { map = 3 }";
        let nodes = rng.usize(1..40);
        let mut cluster = Cluster::new(config, &vec![Amount::cpus(1); nodes]);
        let sessions = ["u", "v", "w"].map(|user| cluster.submit(user, cpus(1), 0));
        let (mut asked, mut granted) = (0, HashSet::new());
        for _ in 0..10 {
            let places = (0..nodes + 2).map(|number| format!("n{number}").into()).collect();
            let asks = (asked..asked + rng.u64(..30)).map(|id| Ask {
                id,
                shape: 0,
                preferred: 1,
                places: [rng.u32(..nodes as u32 + 2)][..].into(),
            });
            let map = Resources { named: [("map".into(), 1)].into(), ..Resources::default() };
            let batch = AskBatch { shapes: vec![of(map).shape], places, asks: asks.collect() };
            asked += batch.asks.len() as u64;
            cluster.scheduler.ask(rng.choice(sessions).unwrap(), batch).unwrap();
            loop {
                assert!(cluster.run().iter().all(|grant| granted.insert(grant.ask)), "seed {seed}");
                let Some(wakeup) = cluster.scheduler.next_wakeup() else { break };
                cluster.now = wakeup;
            }
            assert!(cluster.by_node().values().all(|&count| count <= 3), "seed {seed}");
            assert!(
                granted.len() as u64 == asked || cluster.held.len() == 3 * nodes,
                "seed {seed}"
            );
            for grant in cluster.held.clone().into_iter().filter(|_| rng.bool()) {
                cluster.release(grant.session, grant.ask);
            }
        }
    }
}
