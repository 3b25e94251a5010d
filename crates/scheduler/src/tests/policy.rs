//! Properties of the default policy, under work that runs in simulated time.
//!
//! The bounds come from each test's own arithmetic, and never from the scheduler's estimates.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use rota_model::ask::Gang;
use rota_model::{Amount, Moment, Name};

use super::cluster::{Cluster, cpus, lasting, request};
use crate::{GrantKey, Request, SessionKey};

const HOUR: u64 = 3600;
const ENDLESS: u64 = 1_000_000;

/// A cluster whose tasks end by themselves. Times are in seconds.
struct World {
    cluster: Cluster,
    jobs: HashMap<SessionKey, Job>,
    ends: HashMap<GrantKey, Moment>,
    /// The CPU time that each user's tasks have been granted.
    work: HashMap<Name, u64>,
}

struct Job {
    user: Name,
    cpus_each: u64,
    run: u64,
    started: Option<u64>,
}

impl World {
    fn new(config: &str, nodes: &[Amount]) -> Self {
        let cluster = Cluster::new(config, nodes);
        Self { cluster, jobs: HashMap::new(), ends: HashMap::new(), work: HashMap::new() }
    }

    fn second(&self) -> u64 {
        self.cluster.now.0 as u64 / 1000
    }

    fn submit(&mut self, who: &str, request: Request, run: u64, count: u64) -> SessionKey {
        let user = who.rsplit('/').next().unwrap().into();
        let cpus_each = request.shape.resources.amount.cpu_milli / 1000;
        let session = self.cluster.submit(who, request, count);
        self.jobs.insert(session, Job { user, cpus_each, run, started: None });
        session
    }

    fn has_started(&self, job: SessionKey) -> bool {
        self.jobs[&job].started.is_some()
    }

    /// Runs a pass, and goes on to the next end or wake-up, or to second `until` if that is sooner.
    fn step(&mut self, until: u64) {
        let second = self.second();
        for grant in self.cluster.run() {
            let job = self.jobs.get_mut(&grant.session).unwrap();
            job.started.get_or_insert(second);
            *self.work.entry(job.user.clone()).or_default() += job.cpus_each * job.run;
            self.ends.insert(grant.key, self.cluster.now + Duration::from_secs(job.run));
        }
        let events = self.ends.values().copied().chain(self.cluster.scheduler.next_wakeup());
        let now = events.fold(Moment(until as i64 * 1000), Moment::min);
        self.cluster.now = now;
        self.cluster.release_where(|grant| self.ends[&grant.key] <= now);
        self.ends.retain(|_, end| *end > now);
    }

    fn run_until(&mut self, second: u64) {
        while self.second() < second {
            self.step(second);
        }
    }

    /// Whether the job starts within this many seconds from now.
    fn starts_within(&mut self, job: SessionKey, seconds: u64) -> bool {
        let by = self.second() + seconds;
        while !self.has_started(job) && self.second() <= by {
            self.step(by + 1);
        }
        self.has_started(job)
    }
}

/// A limit of `least` seconds or more, or none.
fn with_any_limit(rng: &mut Rng, request: Request, least: u64) -> Request {
    match rng.choice([0, 1, 3, 100, 10_000]).unwrap() {
        0 => request,
        times => lasting(request, least * times),
    }
}

/// Others stream tasks of one length through a full cluster, from one pool or a pool each.
#[test]
fn a_newcomer_gets_the_next_room_whatever_its_time_limit() {
    for seed in 0..120 {
        let mut rng = Rng::with_seed(seed);
        let run = rng.choice([1, 7, 900]).unwrap();
        let streams = rng.u64(1..=9);
        let order = rng.choice(["", "fair", "fifo"]).unwrap();
        let pool =
            |number| if order.is_empty() { "default".to_owned() } else { format!("p{number}") };
        let pools = (0..=streams).filter(|_| !order.is_empty());
        let config: String =
            pools.map(|number| format!("[pools.p{number}]\norder = '{order}'\n")).collect();

        let mut world = World::new(&config, &[Amount::cpus(4)]);
        let has_hog = rng.bool();
        if has_hog {
            world.submit(&format!("{}/hog", pool(1)), cpus(1), ENDLESS, 3);
            world.step(0);
        }
        for number in 1..=streams {
            let request = with_any_limit(&mut rng, cpus(1), run);
            world.submit(&format!("{}/u{number}", pool(number)), request, run, ENDLESS);
        }
        world.run_until(rng.u64(1..30) * run);
        let request = with_any_limit(&mut rng, cpus(1), run);
        let newcomer = world.submit(&format!("{}/new", pool(0)), request, run, 1);
        // Streams that wait with nothing running are as far below their shares as it is.
        let running = if has_hog { 1 } else { 4 };
        let rounds = if streams <= running { 1 } else { 2 * streams.div_ceil(running) };
        assert!(world.starts_within(newcomer, rounds * run), "seed {seed}");
    }
}

/// Every other user keeps the queue full for ever, with jobs of any size, with or without limits.
#[test]
fn a_new_users_job_of_any_width_starts_within_a_few_task_lengths() {
    const LONGEST_RUN: u64 = 50;
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let nodes = rng.u32(1..4);
        let mut world = World::new("", &vec![Amount::cpus(4); nodes as usize]);
        let users = rng.u64(1..6);
        for user in 0..users {
            let width = rng.u64(1..=4);
            let request = if rng.bool() { cpus(width) } else { lasting(cpus(width), LONGEST_RUN) };
            world.submit(&format!("u{user}"), request, rng.u64(1..=LONGEST_RUN), ENDLESS);
        }
        world.run_until(20 * LONGEST_RUN);
        let whole_cluster = Request { gang: Some(Gang { size: nodes, per_node: None }), ..cpus(4) };
        let request = with_any_limit(&mut rng, whole_cluster, LONGEST_RUN);
        let job = world.submit("new", request, 1, 1);
        // A round of drains may pass it, and then the holds that are firm by then. A drain takes two
        // task lengths: one for the tasks with no limit, and one for those let in meanwhile.
        assert!(world.starts_within(job, 2 * (users + 1) * 2 * LONGEST_RUN), "seed {seed}");
    }
}

/// The job is behind its user's own urgent work, or in a pool with no claim at all.
#[test]
fn even_a_job_with_no_share_starts_in_a_bounded_time() {
    const LONGEST_RUN: u64 = 5 * HOUR;
    let config = "[pools.first]\npriority = 5\n[pools.last]\nweight = 0";
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(config, &[Amount::cpus(4); 2]);
        for who in ["first/a", "first/b", "default/c"] {
            let width = rng.u64(1..=4);
            let request = with_any_limit(&mut rng, cpus(width), LONGEST_RUN);
            world.submit(who, request, rng.u64(HOUR..=LONGEST_RUN), ENDLESS);
        }
        world.run_until(HOUR);
        let who = rng.choice(["last/d", "default/c"]).unwrap();
        let request = with_any_limit(&mut rng, cpus(4), LONGEST_RUN);
        let job = world.submit(who, request, 1, 1);
        // After five days it goes first. A drain takes at most three task lengths, and each of the
        // three streams may be ahead of it once.
        assert!(world.starts_within(job, 120 * HOUR + 4 * 3 * LONGEST_RUN), "seed {seed}");
    }
}

/// While anything waits something runs, so all is done by when it would be one task at a time.
#[test]
fn the_queue_empties() {
    let config = "[pools.p]\nweight = 2\nmax_running_per_user = 2\n[users.u0]\nmax = { cpus = 8 }";
    for seed in 0..60 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(config, &[Amount::cpus(4); 2]);
        let longest_run = rng.choice([10, 20 * HOUR]).unwrap();
        let mut one_at_a_time = 0;
        for _ in 0..40 {
            let run = rng.u64(1..=longest_run);
            let gang = (rng.u8(..4) == 0).then_some(Gang { size: 2, per_node: None });
            let width = rng.u64(1..=4);
            let request = with_any_limit(&mut rng, Request { gang, ..cpus(width) }, run);
            let who = format!("{}/u{}", rng.choice(["p", "default"]).unwrap(), rng.u8(..4));
            let tasks = rng.u64(1..4);
            world.submit(&who, request, run, tasks);
            one_at_a_time += run * tasks;
            world.run_until(world.second() + rng.u64(..longest_run / 4));
        }
        world.run_until(world.second() + one_at_a_time + 1);
        for &job in world.jobs.keys() {
            assert_eq!(world.cluster.scheduler.session_counts(job), (0, 0), "seed {seed}");
        }
    }
}

/// An honest user and a cunning one both have more work than the cluster can do.
#[test]
fn nobody_gains_share_by_splitting_a_job_or_misstating_a_limit() {
    const RUN: u64 = 24;
    const LENGTH: u64 = 25 * RUN;
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new("[pools.p]\n[pools.q]", &[Amount::cpus(8); 2]);
        let honest_width = rng.choice([1, 2]).unwrap();
        world.submit("honest", lasting(cpus(honest_width), RUN), RUN, ENDLESS);

        // The same work in shorter or narrower tasks, as one job or many, in one pool or three.
        let run = RUN / rng.choice([1, 2, 8]).unwrap();
        let width = rng.choice([1, honest_width]).unwrap();
        let pools = rng.choice([&["default"][..], &["default", "p", "q"]]).unwrap();
        for pool in pools.iter().cycle().take(rng.usize(1..30)) {
            let request = with_any_limit(&mut rng, cpus(width), run);
            world.submit(&format!("{pool}/cunning"), request, run, ENDLESS);
        }
        world.run_until(LENGTH);
        let honest = world.work["honest"] as f64 / (16 * LENGTH) as f64;
        // In three pools, a user can still tip the balance a little: from 1/2 to 4/7 at most.
        let least = if pools.len() == 1 { 0.47 } else { 0.37 };
        assert!(honest >= least, "seed {seed}: the honest user got {honest}");
    }
}

#[test]
fn a_flood_of_overdue_jobs_leaves_another_user_half() {
    let mut world = World::new("", &[Amount::cpus(8)]);
    for _ in 0..700 {
        world.submit("flood", lasting(cpus(1), 2 * HOUR), 2 * HOUR, 1);
    }
    world.run_until(100 * HOUR);
    world.submit("other", cpus(1), 2 * HOUR, ENDLESS);
    world.run_until(130 * HOUR);
    assert!(world.work["other"] >= 4 * 28 * HOUR, "{}", world.work["other"] / HOUR);
}

/// Tasks never end, so once the shares are met nothing more may be preempted.
#[test]
fn preemption_in_nested_pools_takes_nothing_within_its_share_and_comes_to_rest() {
    let leaves = ["a.x", "a.y", "b.x", "b.y", "c"];
    let mut preemptions = 0;
    for seed in 0..80 {
        let mut rng = Rng::with_seed(seed);
        let pools = ["a", "b"].iter().chain(&leaves);
        let config = pools.map(|pool| {
            format!("[pools.'{pool}']\nweight = {}\npreempt_after = '1s'\n", rng.u8(1..4))
        });
        let node = Amount { cpu_milli: 12_000, memory_mib: 12_000, gpu_milli: 4000 };
        let mut cluster = Cluster::new(&config.collect::<String>(), &[node; 2]);
        let mut jobs = HashMap::new();
        for (second, pool) in (0..).zip(leaves) {
            let amount = Amount {
                cpu_milli: 1000,
                memory_mib: rng.u64(..2000),
                gpu_milli: 1000 * rng.u64(..2),
            };
            let job = cluster.submit(
                &format!("{pool}/user of {pool}"),
                request(amount),
                rng.choice([4, 500]).unwrap(),
            );
            jobs.insert(job, (pool, request(amount)));
            cluster.run_at(second);
            preemptions += requeue_victims(&mut cluster, &jobs, seed);
        }
        for second in 5..60 {
            cluster.run_at(second);
            let victims = requeue_victims(&mut cluster, &jobs, seed);
            assert!(victims == 0 || second < 40, "seed {seed}: it never comes to rest");
            preemptions += victims;
        }
    }
    assert!(preemptions > 200, "only {preemptions} tasks were preempted, which proves little");
}

/// Checks that each victim's pool was above its share, and makes the victims wait again.
fn requeue_victims(
    cluster: &mut Cluster,
    jobs: &HashMap<SessionKey, (&str, Request)>,
    seed: u64,
) -> usize {
    let views = cluster.scheduler.pools(cluster.now);
    for revocation in cluster.revoked.clone() {
        let (pool, request) = &jobs[&revocation.session];
        let view = views.iter().find(|view| view.name == *pool).unwrap();
        assert!(!view.used.amount().fits_in(view.share.amount()), "seed {seed}: {view:?}");
        cluster.scheduler.want(revocation.session, request, 1);
    }
    cluster.obey()
}
