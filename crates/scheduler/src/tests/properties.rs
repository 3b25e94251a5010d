//! Seeded runs of random work, checked against records that the tests keep for themselves.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use rota_model::Amount;
use rota_model::ask::{Ask, AskBatch, Gang};
use rota_model::job::Priority;

use super::cluster::{Cluster, cpus, lasting, map_slots, request};
use crate::{NodeKey, SessionKey, SessionSpec};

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

const GPU_NODE: Amount = Amount { cpu_milli: 8000, memory_mib: 8192, gpu_milli: 2000 };

/// What each task of a job needs, and whether the job is below pool `a`.
struct Submitted {
    amount: Amount,
    is_in_pool_a: bool,
}

#[test]
fn nothing_is_overcommitted_and_every_job_starts_in_the_end() {
    const LAST_ARRIVAL: i64 = 40;
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::new(POOLS, &vec![GPU_NODE; rng.usize(1..5)]);
        let mut jobs = HashMap::new();
        let mut ever_granted = HashSet::new();
        for second in 0.. {
            assert!(second < 5000, "seed {seed}: something starves");
            if second < LAST_ARRIVAL {
                let (session, job) = submit_random_job(&mut rng, &mut cluster);
                jobs.insert(session, job);
            }
            for grant in cluster.run_at(second) {
                let is_new = ever_granted.insert((grant.session, grant.ask));
                assert!(is_new, "seed {seed}: granted twice");
            }
            check_within_bounds(&cluster, &jobs, seed);

            if rng.bool() {
                cluster.obey();
            }
            cluster.release_where(|_| rng.u8(..4) == 0);
            let is_done =
                |&session: &SessionKey| cluster.scheduler.session_counts(session) == (0, 0);
            if second >= LAST_ARRIVAL && jobs.keys().all(is_done) {
                break;
            }
        }
        for session in jobs.into_keys() {
            cluster.close(session);
        }
        let pools = cluster.scheduler.pools(cluster.now);
        assert!(pools.iter().all(|pool| pool.demand.amount().is_zero()), "seed {seed}");
    }
}

fn submit_random_job(rng: &mut Rng, cluster: &mut Cluster) -> (SessionKey, Submitted) {
    let who = rng.choice(["a.x/u", "a.x/v", "a.y/u", "b/u", "default/v"]).unwrap();
    let amount = Amount {
        cpu_milli: 1000 * rng.u64(1..=3),
        memory_mib: rng.u64(..4000),
        gpu_milli: rng.choice([0, 0, 0, 250, 600, 1000]).unwrap(),
    };
    let mut request = request(amount);
    request.shape.time_limit = rng.bool().then(|| Duration::from_secs(rng.u64(1..20)));
    request.gang = (rng.u8(..5) == 0).then_some(Gang { size: 2, per_node: None });
    let max_running = (rng.u8(..4) == 0).then_some(1);
    let spec = SessionSpec { max_running, no_requeue: rng.bool(), ..cluster.spec(who) };
    let session = cluster.submit_as(spec, request, rng.u64(1..5));
    (session, Submitted { amount, is_in_pool_a: who.starts_with("a.") })
}

fn check_within_bounds(cluster: &Cluster, jobs: &HashMap<SessionKey, Submitted>, seed: u64) {
    let mut by_node: HashMap<NodeKey, Amount> = HashMap::new();
    let mut by_device: HashMap<(NodeKey, usize), u64> = HashMap::new();
    let mut in_pool_a = Amount::ZERO;
    for grant in &cluster.granted {
        let Submitted { amount, is_in_pool_a } = jobs[&grant.session];
        *by_node.entry(grant.node).or_default() += amount;
        if is_in_pool_a {
            in_pool_a += amount;
        }
        assert_eq!(grant.gpus.iter().count() as u64, amount.gpu_milli.div_ceil(1000));
        for device in grant.gpus.iter() {
            *by_device.entry((grant.node, device)).or_default() += amount.gpu_milli;
        }
    }
    assert!(by_node.values().all(|used| used.fits_in(GPU_NODE)), "seed {seed}: a node is overfull");
    assert!(by_device.values().all(|&used| used <= 1000), "seed {seed}: a GPU is overfull");
    assert!(in_pool_a.cpu_milli <= 12_000, "seed {seed}: past the pool's max");
}

#[test]
fn allocations_converge_to_the_shares() {
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let pools = ["p", "q.x", "q.y", "r"];
        let config = pools.map(|pool| format!("[pools.'{pool}']\nweight = {}\n", rng.u8(1..6)));
        let mut cluster = Cluster::new(&config.concat(), &[Amount::cpus(10); 12]);
        for pool in pools {
            cluster.submit(&format!("{pool}/user"), cpus(1), 100_000);
            cluster.run();
        }
        for _ in 0..1000 {
            let grant = *rng.choice(&cluster.granted).unwrap();
            cluster.release(grant.session, grant.ask);
            cluster.run();
        }
        for pool in cluster.scheduler.pools(cluster.now) {
            assert!(pool.used.cpus.0.abs_diff(pool.share.cpus.0) <= 2000, "seed {seed}: {pool:?}");
        }
    }
}

const NODE_CPUS: u64 = 8;

/// A job of one task. Times are in seconds.
#[derive(Clone, Copy)]
struct RigidJob {
    session: SessionKey,
    cpus: u64,
    limit: i64,
}

/// A [`RigidJob`] that has started.
struct Started {
    job: RigidJob,
    node: NodeKey,
    limit_ends: i64,
    really_ends: i64,
}

/// The first second from `now` on at which some node has `cpus` free, if tasks run to their limits.
fn first_fit(running: &[Started], nodes: u32, cpus: u64, now: i64) -> i64 {
    let fits_on = |node, second| {
        let still_there =
            running.iter().filter(|task| task.node == node && task.limit_ends > second);
        still_there.map(|task| task.job.cpus).sum::<u64>() + cpus <= NODE_CPUS
    };
    (now..).find(|&second| (0..nodes).any(|node| fits_on(NodeKey(node), second))).unwrap()
}

/// Under `easy` the first in line is the oldest job. Under the default policy, it is the one job
/// that the test has given a high priority.
#[test]
fn backfill_never_delays_the_first_in_line() {
    const LAST_ARRIVAL: i64 = 60;
    const LONGEST_LIMIT: i64 = 14;
    let mut backfilled = 0;
    for (seed, policy) in (0..100).zip(["easy", "default"].into_iter().cycle()) {
        let mut rng = Rng::with_seed(seed);
        let nodes = rng.u32(1..4);
        let machines = vec![Amount::cpus(NODE_CPUS); nodes as usize];
        let mut cluster = Cluster::new(&format!("policy = '{policy}'"), &machines);
        let mut waiting: Vec<RigidJob> = Vec::new();
        let mut running: Vec<Started> = Vec::new();
        let mut first_in_line = None;
        let mut promised_by = i64::MAX;

        // Even one at a time, every job would have run by the end of this.
        for second in 0..=LAST_ARRIVAL * LONGEST_LIMIT {
            for ended in running.extract_if(.., |task| task.really_ends <= second) {
                cluster.close(ended.job.session);
            }
            if second < LAST_ARRIVAL {
                let is_urgent = policy == "default" && first_in_line.is_none();
                let priority = if is_urgent { Priority::High } else { Priority::Normal };
                let spec = SessionSpec { priority, ..cluster.spec("user") };
                let width = rng.u64(1..=NODE_CPUS);
                let limit = rng.i64(1..=LONGEST_LIMIT);
                let session = cluster.submit_as(spec, lasting(cpus(width), limit as u64), 1);
                let job = RigidJob { session, cpus: width, limit };
                waiting.push(job);
                if is_urgent {
                    first_in_line = Some(job);
                }
            }
            if policy == "easy" {
                first_in_line = waiting.first().copied();
            }
            if let Some(first) = first_in_line {
                promised_by = promised_by.min(first_fit(&running, nodes, first.cpus, second));
            }

            for grant in cluster.run_at(second) {
                let position = waiting.iter().position(|job| job.session == grant.session).unwrap();
                let job = waiting.remove(position);
                let really_ends = second + rng.i64(1..=job.limit);
                let limit_ends = second + job.limit;
                running.push(Started { job, node: grant.node, limit_ends, really_ends });
                match first_in_line {
                    Some(first) if first.session == job.session => {
                        first_in_line = None;
                        promised_by = i64::MAX;
                    }
                    Some(_) => backfilled += 1,
                    None => {}
                }
            }
            assert!(second < promised_by, "seed {seed}, {policy}: the first in line is late");
        }
        assert!(waiting.is_empty(), "seed {seed}, {policy}: the queue never empties");
    }
    assert!(backfilled > 500, "only {backfilled} jobs were backfilled, which proves little");
}

#[test]
fn no_ask_that_fits_is_left_waiting_once_its_locality_waits_are_over() {
    const CONFIG: &str = "
        [locality]
        node_wait = '1s'
        rack_wait = '2s'
        [slots]
        by_cpus.1 = { map = 3 }";
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let nodes = rng.usize(1..40);
        let mut cluster = Cluster::new(CONFIG, &vec![Amount::cpus(1); nodes]);
        let sessions = ["u", "v", "w"].map(|user| cluster.submit(user, cpus(1), 0));
        let mut asked = 0;
        let mut ever_granted = HashSet::new();
        for _ in 0..10 {
            // Two of the places are no node's.
            let place_count = nodes as u32 + 2;
            let places = (0..place_count).map(|number| format!("n{number}").into()).collect();
            let ids = asked..asked + rng.u64(..30);
            asked = ids.end;
            let ask = |id| Ask {
                id,
                shape: 0,
                preferred: 1,
                places: [rng.u32(..place_count)][..].into(),
            };
            let asks = ids.map(ask).collect();
            let batch = AskBatch { shapes: vec![request(map_slots(1)).shape], places, asks };
            cluster.scheduler.ask(rng.choice(sessions).unwrap(), batch).unwrap();
            loop {
                for grant in cluster.run() {
                    let is_new = ever_granted.insert(grant.ask);
                    assert!(is_new, "seed {seed}: granted twice");
                }
                let Some(wakeup) = cluster.scheduler.next_wakeup() else { break };
                cluster.now = wakeup;
            }
            assert!(cluster.by_node().values().all(|&count| count <= 3), "seed {seed}");
            let is_full = cluster.granted.len() == 3 * nodes;
            assert!(ever_granted.len() as u64 == asked || is_full, "seed {seed}");
            cluster.release_where(|_| rng.bool());
        }
    }
}
