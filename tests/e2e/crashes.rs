//! `kill -9` on a daemon costs no work, and a store that cannot be used is left alone.

use crate::support::{AWAIT_GO, Rota, is_alive, until};

#[test]
fn tasks_outlive_both_daemons_with_their_codes_their_output_and_their_limits() {
    for victims in [&["manager"][..], &["agent"], &["manager", "agent"]] {
        let rota = Rota::up("--cpus 4", "");
        let task = format!("echo >>starts; echo before; {AWAIT_GO}; echo after; exit 7");
        let mut run = rota.background(&format!("exec rota run -- sh -c '{task}' >seen"));
        rota.until_lines("seen", 1);
        rota.ok("rota submit -- sh -c 'echo >>starts; sleep 600'");
        rota.ok("rota submit --time 2s -- sh -c 'echo >>starts; sleep 600'");
        rota.until_lines("starts", 3);
        let pids: Vec<_> = victims.iter().map(|daemon| rota.pid(daemon)).collect();
        rota.ok(&format!("kill -9 {}; touch go", pids.join(" ")));

        assert_eq!(run.code(), 7, "{victims:?}");
        assert_eq!(rota.read("seen"), "before\nafter\n", "{victims:?}");
        rota.fails("rota cancel 2; rota wait 2", 1, "cancelled");
        rota.fails("rota wait 3", 1, "time-limit");
        assert_eq!(rota.read("starts").len(), 3, "{victims:?}");
        until(|| !rota.has_process("sleep"));
    }
}

#[test]
fn a_killed_keeper_orphans_nothing_and_its_tasks_are_requeued() {
    let rota = Rota::up("--cpus 2", "");
    let script = "[ $ROTA_ATTEMPT = 2 ] && exit
                  (env -i setsid /bin/sleep 600 & echo $! >>pids)
                  echo $$ >>pids
                  sleep 600";
    rota.write("job.sh", script);
    rota.ok("rota submit job.sh; rota submit --no-requeue job.sh");
    let pids = rota.until_lines("pids", 4);
    rota.ok(&format!("kill -9 {}; rota wait 1", rota.keeper()));
    rota.fails("rota wait 2", 1, "node-lost");
    assert!(!pids.iter().any(|pid| is_alive(pid)));
}

#[test]
fn a_manager_that_is_paused_past_the_timeout_loses_no_node() {
    let rota = Rota::up("", "node_timeout = '1s'");
    rota.ok(&format!("rota submit -- sh -c '{AWAIT_GO}'"));
    rota.until_running("1", 1);
    rota.ok(&format!(
        "kill -STOP {0}; sleep 3; kill -CONT {0}; touch go; rota wait 1",
        rota.pid("manager")
    ));
    assert_eq!(rota.json("tasks 1")[0]["attempt"], 1);
    assert!(!rota.read("home/rota.log").contains("node is lost"));
}

#[test]
fn a_store_that_is_in_use_damaged_or_newer_is_refused_and_left_untouched() {
    let rota = Rota::up("", "");
    rota.fails("rota manager", 1, "in use by another manager");
    rota.ok("rota run -- true; rota backup good.db; rota down");
    // SQLite keeps `user_version` at byte 60.
    for (damage, saying) in [
        (r"printf '\0\0\0\77' | dd of=home/rota.db bs=1 seek=60 conv=notrunc", "newer version"),
        ("seq 9999 > home/rota.db", "damaged"),
    ] {
        rota.ok("rm -f home/rota.db*");
        rota.ok("cp good.db home/rota.db");
        rota.ok(damage);
        rota.ok("cp home/rota.db before");
        rota.fails("rota up --detach", 1, saying);
        rota.ok("cmp home/rota.db before");
    }
}

#[test]
fn a_backup_taken_while_running_can_be_restored() {
    let rota = Rota::up("", "");
    rota.ok("rota run -- true");
    rota.ok("rota submit --hold -- echo kept");
    rota.ok("rota backup saved.db");
    rota.ok("rota submit -- true");
    rota.ok("rota down --kill");
    rota.ok("rm -r home");
    rota.ok("mkdir home");
    rota.ok("cp saved.db home/rota.db");
    rota.ok("rota up --detach --name other");
    rota.ok("rota release 2");
    rota.ok("rota wait 1 2");
    assert_eq!(rota.ok("rota logs 2"), "kept");
    assert_eq!(rota.rows("jobs --all").len(), 2);
}
