//! Pools, preemption, backfill and reservations, with real tasks.

use crate::support::Rota;

#[test]
fn a_pool_of_weight_three_takes_back_six_of_eight_cpus_with_six_preemptions() {
    let rota =
        Rota::up("--cpus 8", "[pools.big]\nweight = 3\npreempt_after = '300ms'\n[pools.small]");
    let task = r#"trap "echo >>preempted; exit" TERM; echo >>small; sleep 600 & wait"#;
    rota.ok(&format!("rota submit --pool small --array 1-20 -- sh -c '{task}'"));
    rota.until_lines("small", 8);
    rota.ok("rota submit --pool big --array 1-20 -- sleep 600");
    rota.until_running("2", 6);
    rota.until_running("1", 2);
    // Long enough for several more rounds, were there to be any.
    rota.ok("sleep 1.5");
    assert_eq!(rota.read("preempted").len(), 6);
    assert_eq!(rota.read("small").len(), 8);
    assert_eq!(rota.json("job 1")["tasks"]["failed"], 0);
    let big = &rota.json("pools")[0];
    assert_eq!(big["share"]["cpus"], 6);
    assert_eq!(big["used"]["cpus"], 6);
}

#[test]
fn why_gives_the_numbers_and_an_estimate_and_a_short_job_fills_the_gap() {
    let rota = Rota::up("--cpus 8", "");
    rota.ok("rota submit --cpus 5 --time 1h -- sleep 600");
    rota.until_running("1", 1);
    rota.ok("rota submit --cpus 8 -- true");
    rota.ok("rota submit --time 2h -- true");
    rota.ok("rota run --time 1m -- true");
    let why = rota.json("why 2");
    let numbers = "needs 8 CPUs; the most free on one node is 3 CPUs; job 1 ends";
    assert!(why["message"].as_str().unwrap().starts_with(numbers), "{why}");
    assert!(why["estimated_start"].is_string(), "{why}");
    assert!(rota.json("jobs")[1]["estimated_start"].is_string());
    assert_eq!(rota.json("why 3")["reason"], "priority");
}

#[test]
fn deadlines_are_kept_on_a_cluster_full_of_endless_jobs_though_the_manager_is_killed() {
    let rota = Rota::up("--cpus 4", "[pools.others]");
    rota.ok("rota submit --pool others --array 1-50 -- sh -c 'trap \"\" TERM; sleep 600'");
    rota.until_running("1", 4);
    rota.ok("for by in 9 12 15; do rota submit --cpus 2 --array 1-2 --time 3s --deadline +${by}s -- sleep 1; done");
    rota.fails(
        "rota submit --cpus 4 --time 10s --deadline +11s -- true",
        1,
        "the earliest deadline is",
    );
    rota.ok(&format!("kill -9 {}; rota wait 2", rota.pid("manager")));
    rota.ok(&format!("kill -9 {}; rota wait 3 4", rota.pid("manager")));
    for job in ["job 2", "job 3", "job 4"].map(|job| rota.json(job)) {
        assert!(job["finished_at"].as_str() <= job["deadline"].as_str(), "{job}");
    }
}

#[test]
fn a_reservation_is_made_shown_updated_and_cancelled() {
    let rota = Rota::up("--cpus 4", "");
    assert!(rota.json("reserve --cpus 4 --duration 1h --by +2h --dry-run")["id"].is_null());
    let plan = "by = '+3h'
                order = 'order'
                [[stages]]
                count = 4
                gang = 4
                duration = '1h'
                [[stages]]
                duration = '30m'";
    rota.write("plan.toml", plan.replace('\n', "\r\n"));
    let booked = rota.json("reserve --file plan.toml");
    assert_eq!(booked["allocation"].as_array().unwrap().len(), 2);
    assert_eq!(rota.json("reservation show 1"), booked);
    let refused = rota.run("rota reserve --cpus 4 --duration 2h --by +3h --json");
    assert_eq!(refused.code, 1, "{}", refused.stdout);
    assert!(refused.stdout.contains(r#""reason": "capacity""#), "{}", refused.stdout);

    rota.ok("rota submit --reservation 1 -- true; rota reservation update 1 --by +4h");
    assert_eq!(rota.json("why 1")["reason"], "reservation");
    assert!(rota.ok("rota reservations").contains('█'));
    rota.ok("rota reservation cancel 1; rota wait 1");
}

#[test]
fn pools_shows_every_limit_and_holds_jobs_to_them() {
    let config = "[pools.lab]\nrequire = { gpu = 'a100' }\nmax_running_per_user = 1\nmax_time = '1h'\n\
                  max_per_user = { cpus = 3 }\n[users.ann]\nweight = 2\nmax = { gpus = 8 }";
    let rota = Rota::up("--cpus 4 --label gpu=a100", config);
    rota.ok("rota submit --pool lab -- sleep 600; rota submit --pool lab -- true");
    rota.until_running("1", 1);
    assert_eq!(rota.json("why 2")["reason"], "pool-limit");
    rota.fails(
        "rota submit --pool lab --require gpu=t4 -- true",
        1,
        "rules out the nodes of pool lab",
    );

    let shown = rota.ok("rota pools | tr -s ' '");
    let limits = "3 CPUs a user; 1 running job(s) a user; 1h a task; nodes with gpu=a100";
    assert!(shown.contains(limits) && shown.contains("ann default 2 8 GPUs"), "{shown}");
}
