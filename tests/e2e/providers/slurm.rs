//! The Slurm provider, beside a real Slurm.

use super::support::{kill_manager, provider, start_manager, until_all_is_given_back, until_error};
use crate::namespaces::is_within;
use crate::support::{AWAIT_GO, Rota, until};

const WITH_SLURM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/with-slurm");

#[test]
#[ignore = "needs root and Slurm"]
fn a_thousand_tasks_run_across_the_end_of_an_allocation_and_a_killed_manager() {
    if !is_within(&[WITH_SLURM, "--nodes", "2", "--cpus", "4"]) {
        return;
    }
    let rota = Rota::new();
    let size = "cpus = 4\nmemory = '1G'\ntime_limit = '1m'\nmax_nodes = 3\nidle_exit = '2s'";
    start_manager(
        &rota,
        &format!("[providers.uni]\nkind = 'slurm'\nargs = ['--partition', 'main']\n{size}"),
    );
    // Every hundredth task of the first half lasts until an allocation has ended under it.
    rota.write(
        "task.sh",
        format!("echo $ROTA_TASK_ID; case $ROTA_TASK_ID in [1-5]00) echo $ROTA_TASK_ID >>waiting; {AWAIT_GO}; esac"),
    );
    let job = rota.ok("rota submit --array 1-1000 --retries 0 -- sh task.sh");

    until(|| provider(&rota)["nodes"] == 2);
    assert!(!rota.ok("scontrol show job; squeue -o %all").contains("rota1_"));
    assert!(!rota.has_process("rota1_"));
    kill_manager(&rota);
    assert!(rota.ok("squeue -h").lines().count() <= 3);
    rota.ok("for i in $(seq 150); do [ -z \"$(sort waiting | uniq -d)\" ] || break; sleep 1; done");
    kill_manager(&rota);
    rota.write("go", "");

    rota.ok(&format!("rota wait {job}"));
    let tasks = rota.rows(&format!("tasks {job}"));
    assert!(tasks.iter().all(|task| task["state"] == "succeeded"));
    assert!(tasks.iter().any(|task| task["attempt"] != 1));
    until_all_is_given_back(&rota);
    until(|| rota.ok("squeue -h").is_empty());
    assert_eq!(rota.ok(&format!("rota logs {job}")), rota.ok("seq 1000"));
    assert_eq!(rota.ok("ls home/providers"), "");
}

#[test]
#[ignore = "needs root and Slurm"]
fn an_agent_finds_its_slurm_job_and_slurms_refusals_are_shown() {
    if !is_within(&[WITH_SLURM, "--nodes", "1", "--cpus", "4"]) {
        return;
    }
    let rota = Rota::new();
    start_manager(&rota, "[providers.uni]\nkind = 'slurm'\nargs = ['--partition', 'none']");
    rota.write("task.sh", format!("echo ran >>runs; {AWAIT_GO}"));
    let job = rota.ok("rota submit -- sh task.sh");
    until_error(&rota, "Invalid partition name");

    let agent = "exec rota agent --allow-root";
    let outer = rota.ok(&format!(
        "ROTA_JOIN=$(rota invite --agent) sbatch --parsable -c 3 --mem 900M -t 10 --wrap '{agent}'"
    ));
    rota.until_lines("runs", 1);
    let node = &rota.rows("nodes")[0];
    assert_eq!((&node["total"]["cpus"], &node["total"]["memory_mib"]), (&3.into(), &900.into()));
    let left = rota.ok(&format!("echo $(($(date +%s -d {}) - $(date +%s)))", node["leaves_at"]));
    assert!((400..600).contains(&left.parse::<u32>().unwrap()), "{left} s are left");

    rota.ok(&format!("scancel {outer}"));
    until(|| rota.rows("nodes").is_empty());
    let task = &rota.rows(&format!("tasks {job}"))[0];
    assert_eq!((&task["state"], &task["reason"]), (&"pending".into(), &"preempted".into()));

    rota.ok("sed -i \"s|^args.*|program = '/no/rota'|\" rota.toml; rota config reload");
    until_error(&rota, "/no/rota: not found");
}
