//! Submitting jobs on one machine, and how they end.

use serde_json::json;

use crate::support::{AWAIT_GO, Rota, until};

#[test]
fn the_first_command_starts_a_cluster_and_its_sums_equal_a_plain_runs() {
    let rota = Rota::new();
    rota.ok("for n in $(seq 40); do head -c $((n * 999)) /dev/urandom > \"file $n\"; done; ls file* > list");
    let ran = rota.run("rota run --each-line list -- sha256sum {} | sort");
    assert!(ran.stderr.contains("starting a cluster"), "{}", ran.stderr);
    assert_eq!(ran.stdout.trim(), rota.ok("sha256sum file* | sort"));
    assert_eq!(rota.ok("stat -c %a home"), "700");
    rota.ok("rota down");
    until(|| rota.processes().is_empty());
    rota.fails("rota jobs", 3, "no manager answers");
}

#[test]
fn first_commands_that_race_share_one_cluster_and_one_key() {
    let rota = Rota::new();
    let race = "for n in $(seq 8); do rota submit --key k -- true & done";
    assert_eq!(rota.ok(&format!("{race} | sort | uniq -c | xargs")), "8 1");
}

#[test]
fn an_idle_cluster_stops_by_itself() {
    let rota = Rota::up("--idle-exit 1s", "");
    until(|| rota.processes().is_empty());
    assert_eq!(rota.ok("rota run -- echo again"), "again");
}

#[test]
fn run_exits_as_its_task_did() {
    let rota = Rota::up("", "");
    assert_eq!(rota.run("rota run -- sh -c 'exit 7'").code, 7);
    rota.fails("rota run -- sh -c 'kill -9 $$'", 137, "signal");
    rota.fails("rota wait 1 2", 1, "job 1 failed");
    rota.fails("rota wait --timeout 100ms $(rota submit -- sleep 600)", 124, "timeout");
    rota.fails("rota job 99", 1, "there is no job 99");
    rota.fails("rota down", 1, "--kill");
    rota.ok("rota down --kill; rota up --detach");
    assert_eq!(rota.json("job 3")["state"], "cancelled");
}

#[test]
fn a_task_gets_its_submitters_folder_and_environment_and_no_shell() {
    let rota = Rota::up("--cpus 4", "");
    let show = r#"sh -c 'echo "$1 $A $B ${PWD##*/} $ROTA_JOB_ID.$ROTA_TASK_ID $ROTA_ATTEMPT $ROTA_NODE $ROTA_CPUS"' sh '$(x);*'"#;
    let line =
        format!("mkdir sub; A=1 B=1 rota run --env B=2 --chdir sub --cpus 1.5 --array 7 -- {show}");
    assert_eq!(rota.ok(&line), "$(x);* 1 2 sub 1.7 1 local 1.5");
}

#[test]
fn an_array_ends_with_a_summary_and_its_failures_can_be_retried() {
    let rota = Rota::up("", "");
    let task = "[ $ROTA_TASK_ID != 3 -o -e fixed ] || { echo boom >&2; exit 4; }";
    let ran = rota.run(&format!("rota run --array 1-5:2 -- sh -c '{task}'"));
    assert_eq!(ran.code, 1, "{}", ran.stderr);
    assert!(ran.stderr.contains("1 failed with exit-code 4: task 3"), "{}", ran.stderr);
    assert!(ran.stderr.contains("| boom"), "{}", ran.stderr);
    assert_eq!(rota.json("tasks 1 --failed")[0]["index"], 3);
    rota.ok("touch fixed; rota retry 1; rota wait 1");
    let tasks = rota.rows("tasks 1");
    let attempts: Vec<_> = tasks.iter().map(|task| task["attempt"].clone()).collect();
    assert_eq!(attempts, [1, 2, 1]);
}

#[test]
fn ten_million_tasks_are_queued_and_cancelled() {
    let rota = Rota::up("--cpus 1", "");
    rota.ok("rota submit --array 1-10000000 -- sleep 600");
    rota.until_running("1", 1);
    rota.fails("rota cancel last; rota wait last", 1, "cancelled");
    assert_eq!(
        rota.json("job 1")["tasks"],
        json!({"pending": 0, "running": 0, "succeeded": 0, "failed": 0, "cancelled": 10_000_000})
    );
}

#[test]
fn interrupting_run_cancels_its_job() {
    let rota = Rota::up("", "");
    let mut run = rota.background("exec rota run -- sh -c 'echo >started; sleep 600' 2>/dev/null");
    rota.until_lines("started", 1);
    rota.ok(&format!("kill -INT {}", run.0.id()));
    assert_eq!(run.code(), 130);
    assert_eq!(rota.json("job 1")["state"], "cancelled");
}

#[test]
fn a_signal_reaches_a_task_and_a_dependant_waits_for_it() {
    let rota = Rota::up("", "");
    rota.ok(&format!(
        "rota submit -- sh -c 'trap \"touch go\" USR1; echo >ready; {AWAIT_GO}; true'"
    ));
    rota.ok("rota submit --after last -- test -e go");
    rota.until_lines("ready", 1);
    assert_eq!(rota.json("why 2")["reason"], "dependency");
    rota.ok("rota signal 1 usr1; rota wait 1,2");
}

#[test]
fn a_node_offers_what_its_agent_may_use() {
    let rota = Rota::new();
    rota.ok("taskset -c $(awk '/Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status) rota up --detach");
    assert_eq!(rota.json("nodes")[0]["total"]["cpus"], 1);
    rota.fails("rota submit --cpus 2 -- true", 1, "has 1 CPU");
    rota.ok("rota submit --cpus 2 --wait-for-node -- true");
    assert_eq!(rota.json("job last")["reason"], "no-node-fits");
}

#[test]
fn the_history_can_be_summed_and_replayed() {
    let rota = Rota::up("", "");
    rota.ok("rota run --array 1-3 -- sleep 0.1; rota export > history.csv");
    let usage = &rota.json("usage")[0];
    assert_eq!(usage["tasks"], 3, "{usage}");
    assert!(usage["cpu_requested_s"].as_f64().unwrap() >= 0.3, "{usage}");
    assert_eq!(rota.ok("rota usage --csv | wc -l"), "2");
    assert_eq!(rota.json("simulate history.csv --report page.html")["jobs"], 1);
    assert!(rota.read("page.html").contains("<svg"));
}
