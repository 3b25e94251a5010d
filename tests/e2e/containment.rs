//! Keeping tasks apart, and showing what they use.
//!
//! These tests run twice: here without cgroups, and with them in the guest of `guest.rs`. So they
//! use no program that BusyBox lacks, apart from bash.

use serde_json::Value;

use crate::support::{AWAIT_GO, Rota, is_alive, until};

/// Names the delegated cgroup, in the guest.
pub(crate) const CGROUP_VARIABLE: &str = "ROTA_TEST_CGROUP";
/// Prints the CPUs that its process may run on.
const OWN_CPUS: &str = "grep Cpus_allowed_list /proc/self/status | cut -f2";

/// A cluster of one node, with cgroups if there are any to be had.
pub(crate) fn node(options: &str, config: &str) -> Rota {
    let cgroup = std::env::var(CGROUP_VARIABLE).ok();
    let option = cgroup.as_ref().map(|folder| format!("--cgroup {folder}")).unwrap_or_default();
    let rota = Rota::up(&format!("--mem 1G {option} {options}"), config);
    let form = if cgroup.is_some() { "cgroup" } else { "processes" };
    assert_eq!(rota.json("node show local")["containment"], form);
    rota
}

/// A process that holds so many MiB until the file `go` exists.
fn holding(mib: u32) -> String {
    format!("dd if=/dev/zero bs={mib}M count=1 2>/dev/null | until [ -e go ]; do sleep 0.2; done")
}

pub(crate) fn task(rota: &Rota, job: u32) -> Value {
    rota.json(&format!("tasks {job}"))[0].take()
}

#[track_caller]
pub(crate) fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// Waits until a figure of the job's first task is at least so high, and gives that task.
#[track_caller]
pub(crate) fn until_at_least(rota: &Rota, job: u32, field: &str, least: f64) -> Value {
    let mut found = Value::Null;
    until(|| {
        found = task(rota, job);
        assert_ne!(found["state"], "failed", "{found}");
        found[field].as_f64().is_some_and(|figure| figure >= least)
    });
    found
}

#[test]
fn a_whole_cpu_is_a_tasks_own_and_shares_keep_off_it() {
    let rota = node("--cpus 2", "");
    let all = rota.ok(OWN_CPUS);
    rota.write("share.sh", "echo $$ >share.pid; exec sleep 600");
    rota.write("whole.sh", format!("{OWN_CPUS} >>own; echo $OMP_NUM_THREADS >threads; {AWAIT_GO}"));
    rota.ok("rota submit --cpus 0.5 share.sh");
    let share = rota.until_lines("share.pid", 1).remove(0);
    let cpus_of_share = format!("grep Cpus_allowed_list /proc/{share}/status | cut -f2");
    assert_eq!(rota.ok(&cpus_of_share), all);

    rota.ok("rota submit --array 1-2 whole.sh");
    let own: u32 = rota.until_lines("own", 1)[0].parse().unwrap();
    until(|| rota.json("top 2")[0]["tasks"][0]["cpu_ids"][0] == own);
    until(|| rota.ok(&cpus_of_share) != all);
    assert_ne!(rota.ok(&cpus_of_share), own.to_string());

    rota.ok("rota cancel 1");
    let other: u32 = rota.until_lines("own", 2)[1].parse().unwrap();
    assert_ne!(own, other);
    assert_eq!(rota.until_lines("threads", 1), ["1"]);
}

#[test]
fn nothing_is_pinned_on_a_node_that_offers_more_than_it_has_or_is_told_not_to() {
    for (options, config) in [("--cpus 5000", ""), ("--cpus 1", "pin_cpus = false")] {
        let rota = node(options, config);
        assert_eq!(rota.ok(&format!("rota run -- sh -c '{OWN_CPUS}'")), rota.ok(OWN_CPUS));
    }
}

#[test]
fn the_peak_that_is_shown_is_the_figure_that_kills() {
    let rota = node("--cpus 8", "");
    rota.write("four.sh", format!("for n in 1 2 3 4; do {} & done; wait", holding(20)));
    rota.fails("rota run --mem 60M four.sh", 137, "above its --mem of 60 MiB");
    let killed = task(&rota, 1);
    assert_eq!(killed["reason"], "out-of-memory");
    assert!(number(&killed["max_rss_mib"]) >= 60.0, "{killed}");

    rota.ok("rota submit --mem 120M four.sh");
    let running = until_at_least(&rota, 2, "rss_mib", 80.0);
    assert!(number(&running["max_rss_mib"]) >= 80.0, "{running}");
    assert!(rota.ok("rota top").contains(" of 120 MiB"));
    rota.ok("touch go; rota wait 2");
    let ended = task(&rota, 2);
    assert!((80.0..100.0).contains(&number(&ended["max_rss_mib"])), "{ended}");
    assert!(ended["rss_mib"].is_null());
    let shown = rota.ok("rota job 2");
    assert!(shown.contains(" of 120 MiB") && shown.contains("--cpus 1 --mem 128M"), "{shown}");
}

#[test]
fn pages_that_processes_share_count_once() {
    let rota = node("--cpus 8", "");
    rota.write(
        "forks.sh",
        "#!/bin/bash
        printf -v text %8000000s x
        for n in $(seq 12); do (sleep 600; :) & done
        echo >forked; wait",
    );
    rota.ok("rota submit --mem 70M forks.sh");
    rota.until_lines("forked", 1);
    let forked_at = number(&until_at_least(&rota, 1, "rss_mib", 8.0)["cpu_s"]);
    // A step that uses CPU time shows when a later reading has been taken.
    let _busy = rota.background("exec rota exec 1 -- sh -c 'while :; do :; done'");
    let later = until_at_least(&rota, 1, "cpu_s", forked_at + 0.2);
    assert!(number(&later["rss_mib"]) < 50.0, "{later}");
}

#[test]
fn a_tasks_figures_cover_its_steps() {
    let rota = node("--cpus 8", "");
    rota.write("hold.sh", holding(30));
    rota.ok("rota submit --mem 100M hold.sh");
    until_at_least(&rota, 1, "rss_mib", 30.0);
    let mut step = rota.background("exec rota exec 1 -- sh hold.sh");
    until_at_least(&rota, 1, "rss_mib", 60.0);
    let steps = rota.json("top 1")[0]["tasks"][0]["steps"].take();
    for step in [&steps[0], &steps[1]] {
        assert!((25.0..40.0).contains(&number(&step["rss_mib"])), "{steps}");
    }
    rota.ok("touch go; rota wait 1");
    step.code();
    assert!(number(&task(&rota, 1)["max_rss_mib"]) >= 60.0);
}

#[test]
fn tasks_go_on_under_a_new_agent_and_end_under_a_new_keeper() {
    let rota = node("--cpus 8", "");
    let detached = "setsid sleep 600 & echo $! $ROTA_SCRATCH >>started";
    rota.write("job.sh", format!("{detached}; {}", holding(20)));
    rota.ok("rota submit --scratch job.sh");
    let first = rota.until_lines("started", 1).remove(0);
    let (pid, scratch) = first.split_once(' ').unwrap();
    until_at_least(&rota, 1, "rss_mib", 20.0);

    let agent = rota.pid("agent");
    rota.ok(&format!("kill -9 {agent}"));
    until(|| !is_alive(&agent));
    assert_eq!(until_at_least(&rota, 1, "rss_mib", 20.0)["attempt"], 1);
    assert!(is_alive(pid));

    rota.ok(&format!("kill -9 {}", rota.keeper()));
    rota.until_lines("started", 2);
    assert!(!is_alive(pid));
    rota.until_ok(&format!("[ ! -e {scratch} ]"));
    assert_eq!(until_at_least(&rota, 1, "rss_mib", 20.0)["attempt"], 2);
}

#[test]
fn a_scratch_folder_is_private_and_goes_however_the_attempt_ends() {
    let rota = node("--cpus 8", "");
    rota.write("kept", "kept");
    rota.write(
        "litter.sh",
        r#"set -e
        [ "$TMPDIR" = "$ROTA_SCRATCH" ]; [ "$(stat -c %a $TMPDIR)" = 700 ]
        here=$PWD; cd $TMPDIR; mkdir -p a/b; touch a/b/c; ln -s $here a/link; chmod 0 a/b a .
        echo $TMPDIR >>$here/folders; eval "$1""#,
    );
    rota.ok("rota run --scratch litter.sh true");
    rota.fails("rota run --scratch litter.sh 'kill -9 $$'", 137, "");
    rota.ok("rota submit --scratch litter.sh 'sleep 600'");
    let folders = rota.until_lines("folders", 3);
    rota.fails("rota cancel 3; rota wait 3", 1, "cancelled");
    for folder in folders {
        assert!(!std::path::Path::new(&folder).parent().unwrap().exists(), "{folder}");
    }
    assert_eq!(rota.read("kept"), "kept");
}
