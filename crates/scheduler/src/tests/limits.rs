//! `[users.NAME]`, a pool's `require` and `max_running_per_user`, and users in many pools.

use rota_model::Amount;
use rota_model::job::JobSpec;
use rota_model::node::NodeSpec;
use rota_model::view::Reason;

use super::cluster::{Cluster, cpus};

#[test]
fn a_users_weight_sets_their_share() {
    let mut cluster = Cluster::new("[users.ann]\nweight = 3", &[Amount::cpus(8)]);
    let jobs = ["ann", "bob"].map(|user| cluster.submit(user, cpus(1), 99));
    cluster.run();
    assert_eq!(jobs.map(|job| cluster.running(job)), [6, 2]);
}

#[test]
fn a_users_max_binds_all_pools_together() {
    let config = "[pools.p]\n[pools.q]\n[users.ann]\nmax = { cpus = 3 }";
    let mut cluster = Cluster::new(config, &[Amount::cpus(8)]);
    let jobs = ["p/ann", "q/ann"].map(|who| cluster.submit(who, cpus(1), 99));
    assert_eq!(cluster.run().len(), 3);
    assert_eq!(cluster.reason(jobs[1]), Some(Reason::PoolLimit));
    assert!(cluster.why(jobs[1]).contains("in all pools together ann may use 3 CPUs"));

    let mut job = JobSpec { shape: cpus(4).shape, ..JobSpec::default() };
    let refusal = cluster.scheduler.admit(&"ann".into(), false, &mut job).unwrap_err().0;
    assert!(refusal.contains("ann may use 3 CPUs"), "{refusal}");
}

#[test]
fn waiting_in_every_open_pool_gains_a_user_next_to_nothing() {
    let pools = ["p", "q", "r", "s"];
    // A pool that an admin has opened to named users is theirs in full.
    for (users, bobs_cpus) in [("['*']", 4), ("['ann', 'bob']", 1)] {
        let config = pools.map(|pool| format!("[pools.{pool}]\nusers = {users}\n")).concat();
        let mut cluster = Cluster::new(&config, &[Amount::cpus(8)]);
        for pool in pools {
            cluster.submit(&format!("{pool}/ann"), cpus(1), 99);
        }
        let bob = cluster.submit("p/bob", cpus(1), 99);
        cluster.run();
        for second in 1..50 {
            cluster.release_oldest();
            cluster.run_at(second);
            assert!(
                cluster.running(bob).abs_diff(bobs_cpus) <= 1,
                "{users}: {}",
                cluster.running(bob)
            );
        }
    }
}

#[test]
fn a_pools_jobs_run_only_on_the_nodes_that_it_requires() {
    let config = "[pools.lab]\nrequire = { gpu = 'a100|h100' }\n[pools.'lab.x']";
    let mut cluster = Cluster::new(config, &[Amount::cpus(1)]);
    for model in ["t4", "a100"] {
        let labels = [("gpu".into(), model.into())].into();
        let resources = Amount::cpus(1).into();
        cluster.add(NodeSpec { name: model.into(), labels, resources, ..NodeSpec::default() });
    }
    cluster.submit("lab.x/ann", cpus(1), 9);
    cluster.run();
    assert_eq!(cluster.by_node().into_keys().collect::<Vec<_>>(), ["a100"]);

    let mut job = JobSpec { pool: Some("lab.x".into()), ..JobSpec::default() };
    job.shape.require.insert("gpu".into(), "t4".into());
    let refusal = cluster.scheduler.admit(&"ann".into(), false, &mut job).unwrap_err().0;
    assert!(refusal.contains("--require gpu=t4 rules out the nodes of pool lab.x"), "{refusal}");

    // A new configuration holds for the tasks that already wait.
    cluster.scheduler.reconfigure(&"[pools.'lab.x']".parse().unwrap());
    assert_eq!(cluster.run().len(), 2);
}

#[test]
fn max_running_per_user_counts_jobs_and_not_their_tasks() {
    let config = "[pools.lab]\nmax_running_per_user = 2\n[pools.'lab.x']\n[pools.'lab.y']";
    let mut cluster = Cluster::new(config, &[Amount::cpus(16)]);
    let jobs = ["lab.x/ann", "lab.y/ann", "lab.x/ann", "lab.x/bob"]
        .map(|who| cluster.submit(who, cpus(1), 3));
    cluster.run();
    assert_eq!(jobs.map(|job| cluster.running(job)), [3, 3, 0, 3]);
    assert!(cluster.why(jobs[2]).contains("pool lab lets each user run 2 job(s)"));
    cluster.close(jobs[1]);
    cluster.run();
    assert_eq!(cluster.running(jobs[2]), 3);
}
