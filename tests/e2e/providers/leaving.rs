//! Agents with `--time-limit` or `--idle-exit`, started by hand.

use super::support::{kill_manager, start_manager};
use crate::support::{AWAIT_GO, Rota, until};

fn manager(config: &str) -> Rota {
    let rota = Rota::new();
    start_manager(&rota, config);
    rota
}

#[test]
fn a_node_takes_only_what_it_can_finish_and_no_reservation_outlasts_it() {
    let rota = manager("");
    let _agent = rota.join("brief", "--cpus 2 --time-limit 1h");
    assert!(rota.rows("nodes")[0]["leaves_at"].is_string());
    let long = rota.ok("rota submit --time 5h -- true");
    rota.ok("rota run --time 30m -- true");
    assert_eq!(rota.json(&format!("job {long}"))["state"], "pending");
    assert!(rota.ok(&format!("rota why {long}")).contains("leave the cluster within"));

    rota.ok("rota submit --time 10m --deadline +30m -- true");
    assert_eq!(rota.run("rota submit --time 2h --deadline +5h -- true").code, 1);
}

#[test]
fn at_the_end_of_its_time_a_node_stops_its_tasks_and_they_run_again_for_free() {
    let rota = manager("");
    rota.write("task.sh", format!("echo attempt; echo ran >>runs; {AWAIT_GO}"));
    let job = rota.ok("rota submit --retries 0 -- sh task.sh");
    let ticket = rota.ok("rota invite --agent");
    rota.ok(&format!(
        "ROTA_HOME=first rota agent --join {ticket} --name first --allow-root --time-limit 8s"
    ));
    assert_eq!(rota.read("runs"), "ran\n");
    let task = &rota.rows(&format!("tasks {job}"))[0];
    assert_eq!(
        (&task["state"], &task["message"]),
        (&"pending".into(), &"node first left: its time ran out".into())
    );
    assert!(rota.rows("nodes").is_empty());

    rota.write("go", "");
    let _second = rota.join("second", "");
    rota.ok(&format!("rota wait {job}"));
    assert_eq!(rota.ok(&format!("rota logs {job} --attempt 1")), "attempt");
}

#[test]
fn a_sigterm_to_every_process_of_a_node_costs_no_retry_and_counts_no_false_success() {
    let rota = manager("");
    let mut agent = rota.join("pod", "--cpus 2 --idle-exit 1h");
    rota.write("dies.sh", format!("echo $$ >>dies; {AWAIT_GO}"));
    rota.write("saves.sh", format!("trap 'sleep 0.2; exit 0' TERM; echo $$ >>saves; {AWAIT_GO}"));
    let jobs = ["dies", "saves"].map(|name| rota.ok(&format!("rota submit -- sh {name}.sh")));
    let tasks = ["dies", "saves"].map(|name| rota.until_lines(name, 1).remove(0)).join(" ");
    rota.ok(&format!("kill {tasks} {} {}", rota.keeper(), agent.0.id()));
    assert_eq!(agent.code(), 0);
    for job in jobs {
        let task = &rota.rows(&format!("tasks {job}"))[0];
        assert_eq!((&task["state"], &task["reason"]), (&"pending".into(), &"preempted".into()));
    }
    until(|| !rota.has_process("rota keeper") && rota.rows("credentials").is_empty());
}

#[test]
fn the_keeper_goes_with_a_node_that_hears_the_managers_last_messages_all_at_once() {
    let rota = manager("");
    let mut agent = rota.join("brief", "--time-limit 1h");
    rota.write("task.sh", format!("echo ran >runs; {AWAIT_GO}"));
    rota.ok("rota submit -- sh task.sh");
    rota.until_lines("runs", 1);

    // The two daemons run in turns, so the agent finds all that the manager said in its last turn.
    let (manager_pid, agent_pid) = (rota.pid("manager"), agent.0.id());
    rota.ok(&format!("kill -STOP {manager_pid}; kill {agent_pid}"));
    until(|| {
        rota.ok(&format!("kill -STOP {agent_pid}; kill -CONT {manager_pid}"));
        let has_left = (0..5).any(|_| rota.rows("nodes").is_empty());
        rota.ok(&format!("kill -STOP {manager_pid}; kill -CONT {agent_pid}"));
        has_left
    });
    assert_eq!(agent.code(), 0);
    until(|| !rota.has_process("rota keeper"));
}

#[test]
fn a_node_that_leaves_removes_its_copies_of_sent_folders() {
    let rota = manager("");
    let job = rota.ok("mkdir code; touch code/file; rota submit --send code -- pwd");
    let mut agent = rota.join("brief", "--idle-exit 2s");
    assert_eq!(agent.code(), 0);
    let copy = rota.ok(&format!("rota logs {job}"));
    assert!(copy.starts_with('/'), "{copy}");
    assert!(!std::path::Path::new(&copy).exists());
}

#[test]
fn output_outlives_its_node_within_the_limits() {
    let rota = manager("keep_output = '2M'");
    let small = rota.ok("rota submit -- sh -c 'echo out; echo err >&2'");
    let large = rota.ok("rota submit -- seq 1000000");
    let run_node = || {
        rota.ok(
            "ROTA_HOME=node rota agent --join $(rota invite --agent) --allow-root --idle-exit 3s",
        )
    };
    run_node();
    rota.ok("rm -r node");
    kill_manager(&rota);
    assert_eq!(rota.ok(&format!("rota logs {small}; rota logs --stderr {small}")), "out\nerr");
    let kept = rota.ok(&format!("rota logs {large}"));
    assert!(kept.starts_with("1\n2\n") && kept.ends_with("\n1000000") && kept.len() <= 1 << 20);
    assert!(kept.contains("bytes were not kept when the node left]"));

    let newer = rota.ok("rota submit --array 1-3 --max-running 1 -- seq 130000");
    run_node();
    until(|| rota.ok(&format!("rota logs {large}")).is_empty());
    assert_eq!(rota.ok(&format!("rota logs {newer}.3 | wc -l")), "130000");
}

#[test]
fn a_transient_node_that_is_killed_is_forgotten_and_its_finished_output_stays() {
    let rota = manager("node_timeout = '3s'");
    let agent = rota.join("spot", "--idle-exit 1h");
    let job = rota.ok("rota submit -- echo done");
    rota.ok(&format!("rota wait {job}"));
    drop(agent);
    until(|| rota.rows("nodes").is_empty() && rota.rows("credentials").is_empty());
    assert_eq!(rota.ok(&format!("rota logs {job}")), "done");
}

#[test]
fn a_node_that_must_leave_with_no_manager_leaves_no_task_behind() {
    let rota = manager("");
    let mut agent = rota.join("alone", "--time-limit 1h");
    rota.write("task.sh", format!("trap '' TERM; echo ran >runs; {AWAIT_GO}"));
    rota.ok("rota submit -- sh task.sh");
    rota.until_lines("runs", 1);
    rota.ok(&format!("kill -STOP {}; kill {}", rota.pid("manager"), agent.0.id()));
    agent.code();
    until(|| !rota.has_process("task.sh") && !rota.has_process("rota keeper"));
}
