//! `kill -9` on a daemon costs no work, and a store that cannot be used is left alone.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use fastrand::Rng;

use crate::support::{AWAIT_GO, Rota, is_alive, scale, until};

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

/// Kills the daemons once the manager has acknowledged 40 held jobs.
fn crashed_with_forty_jobs() -> Rota {
    let rota = Rota::up("", "");
    rota.ok("for n in $(seq 40); do rota submit --hold -- echo $n; done");
    rota.kill_all(|_| true);
    until(|| rota.processes().is_empty());
    rota
}

#[test]
fn a_hole_in_the_log_is_refused_and_the_jobs_beyond_it_are_saved() {
    let rota = crashed_with_forty_jobs();
    rota.ok("dd if=/dev/zero of=home/rota.db-wal bs=8192 count=1 conv=notrunc \
             seek=$(($(stat -c %s home/rota.db-wal) / 16384)); cp home/rota.db-wal before");
    rota.fails("rota up --detach", 1, "rota store repair");

    let report = rota.ok("rota store repair");
    rota.ok("cmp before home/damaged-store-1/rota.db-wal");
    assert!(rota.ok("rota store repair").contains("is whole"));
    rota.ok("rota up --detach");
    rota.fails("rota store repair", 1, "in use");
    // The hole may have had the last copy of a page, with a job or two.
    let saved = rota.rows("jobs --all").len();
    assert!(saved >= 38 && report.contains(&format!("Jobs saved: {saved}\n")), "{report}");
    assert_eq!(report.contains("Jobs lost"), saved < 40, "{report}");
    rota.ok("rota safe-mode off; rota release 40; rota wait 40");
    assert_eq!(rota.ok("rota logs 40"), "40");
}

#[test]
fn lost_jobs_are_listed_and_their_ids_are_not_used_again() {
    let rota = crashed_with_forty_jobs();
    rota.ok("rm home/rota.db-wal");
    rota.fails("rota up --detach", 1, "rota store repair");
    let report = rota.ok("rota store repair");
    assert!(report.contains("Jobs lost, unless they had expired: 1-40\n"), "{report}");
    rota.ok("rota up --detach");
    assert_eq!(rota.ok("rota submit --hold -- true"), "41");
}

#[test]
fn an_array_that_has_lost_results_is_held_and_then_runs_those_tasks_again() {
    const PAGE_BYTES: usize = 4096;
    const TABLE_LEAF: u8 = 13;
    let rota = Rota::up("--cpus 2", "");
    rota.ok("rota submit --array 0-199 -- sh -c '[ $ROTA_TASK_ID != 0 -o -e go ] || sleep 600'");
    until(|| rota.json("job 1")["tasks"]["succeeded"] == 199);
    rota.ok("rota backup copy.db; rota down --kill; rm home/rota.db*; touch go");
    let mut store = fs::read(rota.path("copy.db")).unwrap();
    let mut leaves: Vec<_> =
        store.chunks_mut(PAGE_BYTES).filter(|page| page[0] == TABLE_LEAF).collect();
    leaves.pop().unwrap().fill(0);
    rota.write("home/rota.db", store);

    let report = rota.ok("rota store repair");
    assert_eq!(listed(&report, "Jobs now held"), [1].into(), "{report}");
    rota.ok("rota up --detach --name local");
    assert!(rota.json("job 1")["tasks"]["succeeded"].as_u64().unwrap() < 199);
    rota.ok("rota safe-mode off; rota release 1; rota wait 1");
    assert_eq!(rota.json("job 1")["tasks"]["succeeded"], 200);
}

/// Cuts, zeroes, flips or removes one of the store's files.
fn damage(home: &Path, rng: &mut Rng) {
    let names = ["rota.db", "rota.db", "rota.db", "rota.db-wal", "rota.db-wal", "rota.db.receipt"];
    let path = home.join(rng.choice(names).unwrap());
    let mut bytes = fs::read(&path).unwrap();
    let at = rng.usize(..bytes.len());
    let end = bytes.len().min(at + rng.usize(1..=8192));
    match rng.u8(..10) {
        0 => return fs::remove_file(path).unwrap(),
        1..=2 => bytes.truncate(at),
        3..=6 => bytes[at..end].fill(0),
        _ => bytes[at] ^= 1 << rng.u8(..8),
    }
    fs::write(path, bytes).unwrap();
}

/// The ids on those lines of a repair's report that begin with `label`.
fn listed(report: &str, label: &str) -> BTreeSet<u64> {
    let mut ids = BTreeSet::new();
    for line in report.lines().filter(|line| line.starts_with(label)) {
        for run in line.split_once(": ").unwrap().1.split(", ") {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            ids.extend(first.parse::<u64>().unwrap()..=last.parse().unwrap());
        }
    }
    ids
}

/// `ROTA_FUZZ=100` makes it a thousand damages.
#[test]
fn after_any_damage_each_job_is_there_or_is_listed() {
    const JOBS: u64 = 32;
    // Job 1 is an array that is half done. Each job from 3 on waits for the one before it.
    let rota = Rota::up("--cpus 2", "");
    rota.ok("rota submit --array 0-199 -- sh -c '[ $ROTA_TASK_ID -lt 100 ] || sleep 600'");
    until(|| rota.json("job 1")["tasks"]["succeeded"] == 100);
    rota.ok("rota submit --hold -- true");
    for job in 3..=JOBS {
        rota.ok(&format!("rota submit --after {} -- echo {}", job - 1, "word".repeat(100)));
        if job == JOBS / 2 {
            // The first half goes into the store's file, and the second stays in its log.
            rota.ok("rota backup half.db");
            rota.kill_all(|_| true);
            rota.ok("rm home/rota.db*; mv half.db home/rota.db; rota up --detach --cpus 2");
        }
    }
    rota.kill_all(|_| true);
    rota.ok("mkdir whole; cp home/rota.db* whole");

    for seed in 0..10 * scale("ROTA_FUZZ") as u64 {
        rota.ok("rm -r home; cp -r whole home");
        damage(&rota.path("home"), &mut Rng::with_seed(seed));
        let report = rota.ok("rota store repair");
        println!("seed {seed}: {report}");
        let _manager = rota.background("exec rota manager 2>manager.log");
        until(|| rota.read("manager.log").contains("has started"));
        rota.until_ok("rota status");

        let jobs = rota.rows("jobs --all");
        let present: BTreeSet<u64> = jobs.iter().map(|job| job["id"].as_u64().unwrap()).collect();
        let absent: BTreeSet<u64> = (1..=JOBS).filter(|id| !present.contains(id)).collect();
        assert_eq!(listed(&report, "Jobs lost"), absent);
        let held = listed(&report, "Jobs now held");
        for orphan in present.iter().filter(|&&id| id > 2 && absent.contains(&(id - 1))) {
            assert!(held.contains(orphan), "job {orphan} would start");
        }
        if present.contains(&1) {
            rota.ok("rota safe-mode off; rota cancel 1");
        }
        assert_eq!(rota.ok("rota submit --hold -- true"), (JOBS + 1).to_string());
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
