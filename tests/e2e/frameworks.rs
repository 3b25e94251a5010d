//! A framework that drives a session of its own, and the benchmarks.

use crate::support::{AWAIT_GO, Background, Rota, until};

const SLOTS: &str = "[slots.by_cpus]\n1 = { map = 1, reduce = 1 }";

/// Waits until a map has opened the FIFO `slow`, and keeps it reading until the file `go` exists.
fn hold_the_slow_map(rota: &Rota) -> Background {
    let writer = rota.background(&format!("exec 3>slow; echo >opened; {AWAIT_GO}"));
    rota.until_lines("opened", 1);
    writer
}

#[test]
fn the_word_count_equals_sort_and_uniq_through_a_revoked_grant_and_a_restart() {
    let rota = Rota::listening("", SLOTS);
    let _agent = rota.join("far", "--cpus 2");
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
    rota.ok(&format!("cp {sources}/*.rs .; mkfifo slow; echo 'rare words' > rest"));
    // The map that reads the FIFO stays on its preferred node until that is banned.
    let mut count = rota.background("exec word_count far:slow *.rs >counts 2>complaints");
    let _writer = hold_the_slow_map(&rota);
    rota.ok(&format!("kill -9 {}", rota.pid("manager")));
    until(|| rota.json("status")["manager"]["safe_mode"] == false);
    assert_eq!(rota.json("jobs")[0]["kind"], "session");
    rota.ok("rm slow; cp rest slow; rota node ban far");

    assert_eq!(count.code(), 0, "{}", rota.read("complaints"));
    assert!(rota.read("complaints").contains("asking again"));
    assert_eq!(
        rota.read("counts").trim(),
        rota.ok("cat rest *.rs | tr -s ' \\t\\n' '\\n' | grep . | sort | uniq -c | sed 's/^ *//'")
    );
    assert_eq!(rota.json("job 1")["state"], "succeeded");
}

#[test]
fn the_word_count_runs_a_task_again_if_its_node_goes_before_its_output_is_read() {
    let rota = Rota::listening("", SLOTS);
    let _agent = rota.join("far", "--cpus 2");
    rota.ok("mkfifo slow");
    let mut count = rota.background("exec word_count far:slow >counts 2>complaints");
    let _writer = hold_the_slow_map(&rota);

    // The framework hears that the map succeeded only after the ban.
    rota.ok(&format!("kill -STOP {}; touch go", count.0.id()));
    until(|| !rota.has_process("--map slow"));
    rota.ok("rm slow; echo 'rare words' > slow; rota node ban far");
    rota.ok(&format!("kill -CONT {}", count.0.id()));

    assert_eq!(count.code(), 0, "{}", rota.read("complaints"));
    assert!(rota.read("complaints").contains("asking again"));
    assert_eq!(rota.read("counts"), "1 rare\n1 words\n");
}

#[test]
fn the_benchmarks_check_their_own_results() {
    let rota = Rota::new();
    for options in ["", "--wire", "--shapes 20", "--random-ids", "--pools 3 --browsers 5"] {
        let figures =
            rota.json(&format!("bench grants --nodes 50 --sessions 4 --asks 2000 {options}"));
        assert_eq!(figures["grants"], 8000);
    }
    assert_eq!(rota.json("bench agents --agents 20 --stay 100ms --tasks 500")["agents"], 20);
    assert_eq!(rota.json("bench churn --nodes 200")[9]["nodes"], 200);
    assert!(rota.json("bench federation --unit 10ms")[1]["ratio"].is_number());
    assert!(rota.json("bench queue --jobs 20")[3]["ratio"].is_number());
    assert_eq!(rota.json("bench steps --steps 5 --mpicc none")[1]["name"], "steps on Rota");
    assert!(rota.json("bench web --nodes 5 --jobs 20")["/jobs/1/use"].is_number());
    assert!(rota.json("bench soak --for 1s")[0][0]["memory_mib"].is_number());
    assert_eq!(
        rota.rows("bench neighbours --waiting 10 --runs 2 --only small")[2]["flood"],
        "small jobs"
    );
    assert!(rota.json("bench split")["splits_s"].is_number());
    assert_eq!(rota.json("bench plan --reservations 30")[0]["reservations"], 30);
}
