//! Changes to a job or a node that overlap, or whose caller goes away.

use crate::support::{Rota, is_alive, until};

#[test]
fn a_ban_kills_the_first_attempt_before_the_second_starts() {
    let rota = Rota::listening("", "");
    let _agent = rota.join("far", "--cpus 1");
    rota.write(
        "task.sh",
        "trap '' TERM
         if [ -e first ] && kill -0 $(cat first); then echo beside; else echo alone; fi >> attempts
         [ -e first ] || echo $$ > first
         exec sleep 600",
    );
    rota.ok("rota submit --prefer far -- sh task.sh");
    let first = rota.until_lines("first", 1).remove(0);

    rota.ok("rota node ban far");
    assert!(!is_alive(&first));
    assert_eq!(rota.until_lines("attempts", 2), ["alone", "alone"]);
    assert_eq!(rota.rows("tasks 1")[0]["node"], "local");
}

#[test]
fn a_shutdown_runs_to_its_end_when_its_caller_is_interrupted() {
    let rota = Rota::new();
    rota.write("rota.toml", "kill_grace = '3s'");
    rota.ok("rota up --detach --config rota.toml");
    let manager = rota.pid("manager");
    rota.ok("rota submit -- sh -c 'trap \"echo >> told\" TERM; echo > ready; while :; do sleep 1; done'");
    rota.until_lines("ready", 1);

    let mut down = rota.background("exec env --default-signal=INT rota down --kill");
    rota.until_lines("told", 1);
    rota.ok(&format!("kill -INT {}", down.0.id()));
    assert_ne!(down.code(), 0);
    until(|| !is_alive(&manager));
    until(|| rota.processes().is_empty());
}

#[test]
fn more_memory_for_a_retry_is_counted_for_the_retried_task_alone() {
    let rota = Rota::up("--mem 8G", "");
    let task = "sh -c 'test $ROTA_TASK_ID != 2 -o -e again'";
    rota.fails(&format!("rota run --array 0-3 --mem 100M -- {task}"), 1, "failed");
    rota.ok("touch again; rota retry 1 --mem 4000M; rota wait 1");

    let export = rota.ok("rota export");
    let mut rows = export.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let column = rows.next().unwrap().iter().position(|name| *name == "memory_mib").unwrap();
    assert_eq!(rows.map(|row| row[column]).collect::<Vec<_>>(), ["100", "100", "4000", "100"]);
}

#[test]
fn logs_says_that_it_waits_for_a_node_that_is_away() {
    let rota = Rota::listening("", "");
    let agent = rota.join("far", "--cpus 1");
    rota.ok("rota run --prefer far -- echo kept");
    drop(agent);
    let mut logs = rota.background("exec rota logs 1 >printed 2>complaints");
    until(|| rota.read("complaints").contains("node far is not connected; waiting"));

    let _agent = rota.join("far", "--cpus 1");
    assert_eq!(logs.code(), 0);
    assert_eq!(rota.read("printed"), "kept\n");
}
