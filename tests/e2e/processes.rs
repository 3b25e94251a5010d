//! Whatever ends a task ends its whole tree, and a launch that fails says why.

use crate::support::{AWAIT_GO, Rota, is_alive};

/// Leaves three descendants: one in a session of its own, one that ignores SIGTERM, and one orphaned
/// with no environment.
const TREE: &str = r#"
    setsid sleep 600 & echo $! >> pids
    sh -c 'trap "" TERM; echo $$ >> pids; while :; do sleep 1; done' &
    (env -i setsid /bin/sleep 600 & echo $! >> pids)
"#;

/// Runs the tree with `options`, ends it by a line of shell, and returns the ended job.
fn tree_ends(options: &str, end_it: &str) -> serde_json::Value {
    let rota = Rota::up("--cpus 1", "");
    rota.write("tree.sh", format!("{TREE}\n{AWAIT_GO}"));
    rota.ok(&format!("rota submit {options} tree.sh"));
    // This one can start only once the tree's CPU is free.
    rota.ok(
        "rota submit -- sh -c 'for pid in $(cat pids); do [ ! -e /proc/$pid/exe ] || exit 1; done'",
    );
    let pids = rota.until_lines("pids", 3);
    rota.ok(&format!("{end_it}; rota wait 2"));
    assert!(!pids.iter().any(|pid| is_alive(pid)));
    rota.json("job 1")
}

#[test]
fn cancel_ends_the_whole_tree() {
    assert_eq!(tree_ends("", "rota cancel 1")["state"], "cancelled");
}

#[test]
fn a_time_limit_ends_the_whole_tree() {
    assert_eq!(tree_ends("--time 2s", "true")["reason"], "time-limit");
}

#[test]
fn a_tasks_own_exit_ends_the_whole_tree() {
    assert_eq!(tree_ends("", "touch go")["state"], "succeeded");
}

#[test]
fn a_child_keeps_its_grace_period_when_its_parent_dies_first() {
    let rota = Rota::new();
    let on_term = "sleep 0.3; echo saved >state; exit";
    let child = format!(r#"trap "{on_term}" TERM; echo >ready; {AWAIT_GO}"#);
    rota.write("job.sh", format!("sh -c '{child}'\necho unreachable"));
    rota.ok("rota submit job.sh");
    rota.until_lines("ready", 1);
    rota.fails("rota cancel 1; rota wait 1", 1, "cancelled");
    assert_eq!(rota.read("state"), "saved\n");
}

#[test]
fn a_failed_launch_names_the_node_and_the_path() {
    let rota = Rota::up("", "");
    rota.fails(
        "rota run -- no-such-program",
        1,
        "(launch-failed): on node local, cannot run no-such-program: No such file",
    );
    rota.fails(
        "rota run --chdir /no/such -- true",
        1,
        "on node local, cannot enter the working folder /no/such",
    );
    rota.fails("touch plain; rota run --output plain/out -- true", 1, "plain/out");
    rota.fails("rota run -- ./plain", 1, "Permission denied");
    rota.ok("rota run -- true");
    assert_eq!(rota.json("nodes")[0]["state"], "up", "bad jobs must not take a node out");
}

#[test]
fn out_of_memory_is_given_only_when_memory_was_the_cause() {
    let rota = Rota::up("--mem 4G", "");
    let hog = "bash -c 'x=$(head -c 100M /dev/zero | tr \"\\0\" a); sleep ${#x}'";
    rota.fails(&format!("rota run --mem 50M -- {hog}"), 137, "(out-of-memory): it used");
    rota.fails("rota run --mem 50M -- sh -c 'kill -9 $$'", 137, "(signal)");
}

#[test]
fn a_task_sees_only_its_own_gpus_by_the_ids_that_its_agent_was_given() {
    let rota = Rota::new();
    rota.ok("CUDA_VISIBLE_DEVICES=5,7 rota up --detach --cpus 4");
    let devices = |options: &str| {
        let show = r#"sh -c 'echo "[$CUDA_VISIBLE_DEVICES]"'"#;
        rota.ok(&format!("CUDA_VISIBLE_DEVICES=0 rota run {options} -- {show} | sort | xargs"))
    };
    assert_eq!(devices(""), "[]");
    assert_eq!(devices("--gpus 2"), "[5,7]");
    assert_eq!(devices("--gpus 1 --gang 2"), "[5] [7]");
    assert_eq!(devices("--gpus 0.5 --gang 2"), "[5] [5]");
}
