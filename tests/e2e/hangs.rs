//! A launch that hangs delays only its own task, says what it waits for, and can be ended.

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::libc;

use crate::support::{AWAIT_GO, Rota, until};

/// Not in libc for every target. It chooses the signal that a lease's holder gets.
const F_SETSIG: i32 = 10;

/// While this file stays open, whoever else opens or runs it waits, as on a dead mount.
fn lease(rota: &Rota, name: &str) -> File {
    let file = File::open(rota.path(name)).unwrap();
    // SAFETY: the descriptor is open, and neither request takes a pointer.
    let request =
        |what: i32, value: i32| unsafe { libc::fcntl(file.as_raw_fd(), what, value) == 0 };
    // The usual SIGIO would kill this process, and SIGURG is ignored.
    assert!(request(F_SETSIG, libc::SIGURG));
    until(|| request(libc::F_SETLEASE, libc::F_WRLCK));
    file
}

fn until_waiting(rota: &Rota, job: u64, what: &str) {
    until(|| message(rota, job).contains(what));
    let explanation = rota.ok(&format!("rota why {job}"));
    assert!(explanation.contains(what), "{explanation}");
}

fn message(rota: &Rota, job: u64) -> String {
    rota.json(&format!("tasks {job}"))[0]["message"].as_str().unwrap_or_default().to_owned()
}

/// Other tasks start, read their input to its end, end, and meet their time limits.
fn assert_node_works(rota: &Rota) {
    assert_eq!(rota.ok("echo through | rota run -- cat"), "through");
    rota.fails("rota run --time 200ms -- sleep 600", 143, "time-limit");
}

#[test]
fn a_program_that_cannot_be_loaded_holds_up_only_its_own_tasks() {
    let rota = Rota::up("--cpus 4", "");
    // Its input is open while the launches hang, and must still come to an end.
    let mut reader =
        rota.background(&format!("(echo; {AWAIT_GO}) | rota run -- tee reading >/dev/null"));
    rota.until_lines("reading", 1);
    rota.write("stuck", "#!/bin/sh\necho ran");
    rota.ok("chmod +x stuck");
    let lease = lease(&rota, "stuck");
    rota.ok("rota submit -- ./stuck; rota submit --cpus 0.01 --array 1-40 -- ./stuck");
    until_waiting(&rota, 2, "to load the program ./stuck");
    rota.ok("touch go");
    assert_eq!(reader.code(), 0);
    assert_node_works(&rota);

    rota.fails("rota cancel 2; rota wait 2", 1, "cancelled");
    assert_eq!(
        message(&rota, 2),
        "on node local, it was still waiting to load the program ./stuck"
    );
    drop(lease);
    assert_eq!(rota.ok("rota wait 3 >&2; rota logs 3.40"), "ran");
}

#[test]
fn an_output_that_cannot_be_opened_waits_and_meets_its_time_limit() {
    let rota = Rota::up("--cpus 4", "");
    rota.ok("mkfifo never later; rota submit --output later -- echo read");
    rota.fails(
        "rota run --time 3s --output never -- true",
        1,
        "2.0: on node local, it is waiting to open",
    );
    assert_eq!(rota.json("job 2")["reason"], "time-limit");
    assert!(message(&rota, 2).ends_with("/never for its output"), "{}", message(&rota, 2));
    assert_eq!(rota.ok("cat later; rota wait 1 >&2"), "read");
}

#[test]
fn a_process_that_is_stopped_before_its_exec_holds_up_nothing_else() {
    let rota = Rota::up("--cpus 4", "");
    let keeper = rota.keeper();
    rota.ok("mkfifo gate; rota submit --output gate -- touch ran");
    until_waiting(&rota, 1, "/gate for its output");
    // Until its exec it looks like the keeper.
    let is_child = |(pid, line): &(i32, String)| *pid != keeper && line.starts_with("rota keeper");
    let (child, _) = rota.processes().into_iter().find(is_child).unwrap();
    rota.ok(&format!("kill -STOP {child}"));
    until_waiting(&rota, 1, &format!("process {child} was stopped"));
    assert_node_works(&rota);
    rota.fails("rota cancel 1; rota wait 1", 1, "cancelled");
    assert!(!rota.path("ran").exists());
}

#[test]
fn a_hung_launch_does_not_outlive_its_keeper() {
    let rota = Rota::up("", "");
    let keeper = rota.keeper();
    rota.ok("mkfifo gate; rota submit --no-requeue --output gate -- true");
    until_waiting(&rota, 1, "/gate for its output");
    rota.fails(&format!("kill -9 {keeper}; rota wait 1"), 1, "node-lost");
    assert_eq!(
        rota.processes().iter().filter(|(_, line)| line.starts_with("rota keeper")).count(),
        1
    );
}
