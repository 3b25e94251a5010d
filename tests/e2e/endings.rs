//! How a task ends: what it leaves behind, the signals that it gets first, and its terminal closing.

use std::fs::File;
use std::io::{Read, Write};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::support::{AWAIT_GO, Rota, until};

/// A program that is no shell, and that takes a while to save its state on SIGUSR1.
const SAVER: &str = r#"perl -e '
    $| = 1; $SIG{USR1} = sub { select undef, undef, undef, 0.3; print "saved\n"; exit };
    $SIG{TERM} = "IGNORE"; open READY, ">ready"; print READY "\n"; close READY; sleep 600'"#;

fn message(rota: &Rota, job: u64) -> String {
    rota.json(&format!("tasks {job}"))[0]["message"].as_str().unwrap_or_default().to_owned()
}

fn with_slurm(config: &str) -> Rota {
    let rota = Rota::new();
    rota.write("rota.toml", config);
    rota.ok("rota up --detach --cpus 4 --config rota.toml; rota slurm install bin 2>/dev/null");
    rota
}

#[test]
fn leftovers_get_sigterm_and_then_sigkill_and_are_named() {
    let rota = Rota::up("", "");
    rota.write(
        "job.sh",
        "sh -c 'trap \"echo saved >state; exit\" TERM; sleep 600 & echo >>ready; wait' &
         (trap '' TERM; echo >>ready; exec tail -f /dev/null) &",
    );
    let ran = rota.run("rota run job.sh");
    let expected = "it left processes behind, which had to be ended: sh, sleep, tail; \
                    SIGKILL ended what outlasted the grace period: tail";
    assert_eq!((ran.code, message(&rota, 1).as_str()), (0, expected));
    assert!(ran.stderr.contains(expected), "{}", ran.stderr);
    assert_eq!(rota.read("state"), "saved\n");
}

#[test]
fn each_task_is_told_of_its_own_leftovers_only() {
    let rota = Rota::up("--cpus 16", "");
    rota.write(
        "job.sh",
        format!(
            "name=left$ROTA_TASK_ID; ln -s $(which tail) $name
             [ $((ROTA_TASK_ID % 2)) = 0 ] || setsid bash -c \"exec -a tail ./$name -f /dev/null\" &
             echo >>ready; {AWAIT_GO}"
        ),
    );
    rota.ok("rota submit --array 0-15 job.sh");
    rota.until_lines("ready", 16);
    // Their ends all reach the keeper at once.
    let keeper = rota.keeper();
    rota.ok(&format!("kill -STOP {keeper}; touch go"));
    until(|| !rota.processes().iter().any(|(_, line)| line.contains("/job.sh")));
    rota.ok(&format!("kill -CONT {keeper}; rota wait 1"));
    for (index, task) in rota.json("tasks 1").as_array().unwrap().iter().enumerate() {
        let expected = format!("it left processes behind, which had to be ended: left{index}");
        assert_eq!(task["message"].as_str(), (index % 2 == 1).then_some(&*expected));
    }
}

#[test]
fn a_warning_reaches_the_program_that_handles_it_and_spares_the_script() {
    let rota = Rota::up("--cpus 3", "");
    let starts = ["", "trap 'echo cleaned' EXIT", "trap 'echo trapped' USR1"];
    for (job, start) in (1..).zip(starts) {
        rota.write(
            &format!("{job}.sh"),
            format!("#!/bin/bash\n{start}\n{SAVER} | cat\necho after"),
        );
        rota.ok(&format!("rota submit --time 10m --signal USR1@597 {job}.sh"));
    }
    rota.ok("rota wait 1 2 3");
    let outputs = [1, 2, 3].map(|job| rota.ok(&format!("rota logs {job} | xargs")));
    assert_eq!(outputs, ["saved after", "saved after cleaned", "saved trapped after"]);
}

#[test]
fn a_scripts_trap_runs_whether_it_waits_in_the_foreground_or_not() {
    let rota = Rota::up("", "");
    let is_asleep = || rota.processes().iter().any(|(_, line)| line.starts_with("sleep 600"));
    let commands =
        [("sleep 600", "got"), ("sleep 600 & wait; kill $! && echo spared", "got\nspared")];
    for (command, expected) in commands {
        rota.write("job.sh", format!("#!/bin/bash\ntrap 'echo got' USR1\n{command}\ntrue"));
        rota.ok("rota submit job.sh");
        until(is_asleep);
        assert_eq!(rota.ok("rota signal last USR1; rota wait last >&2; rota logs last"), expected);
    }
}

#[test]
fn slurms_batch_signal_goes_to_the_script_alone_and_its_full_one_to_all() {
    let rota = with_slurm("");
    rota.write(
        "job.sh",
        format!(
            "#!/bin/bash\ntrap 'echo got' USR1\n(echo ready; {AWAIT_GO}; echo survived)\necho done"
        ),
    );
    rota.ok("bin/sbatch -o batch job.sh; bin/sbatch -o full job.sh");
    rota.ok("bin/sbatch -o timed -t 1 --signal=B:USR1@58 job.sh");
    for output in ["batch", "full"] {
        rota.until_lines(output, 1);
    }
    rota.ok("bin/scancel -b -s USR1 1; bin/scancel -f -s USR1 2; rota wait 2");
    // This job starts later, and is warned as long after its start.
    rota.fails("rota run --time 1m --signal USR1@58 -- sleep 600", 138, "signal");
    rota.ok("touch go; rota wait 1 3");
    let outputs =
        ["batch", "timed", "full"].map(|file| rota.ok(&format!("grep -v User {file} | xargs")));
    assert_eq!(outputs, ["ready survived got done", "ready survived got done", "ready got done"]);
}

#[test]
fn preemption_sends_the_jobs_own_signal_first() {
    let rota = with_slurm("kill_grace = '1m'");
    rota.write("own.sh", format!("[ $ROTA_ATTEMPT = 2 ] || {SAVER} >>state"));
    rota.write("saver.sh", format!("#!/bin/sh\nexec {SAVER}"));
    rota.write("step.sh", "#!/bin/sh\n[ $ROTA_ATTEMPT = 2 ] || bin/srun sh saver.sh >>state");
    for submit in
        ["rota submit --signal USR1@60 own.sh", "bin/sbatch -t 60 --signal=USR1@90 step.sh"]
    {
        rota.ok(&format!("rm -f ready state; {submit}"));
        rota.until_lines("ready", 1);
        rota.ok("rota requeue last; rota wait last");
        assert_eq!(rota.read("state"), "saved\n", "{submit}");
    }
}

#[test]
fn a_job_gets_the_grace_period_that_it_asks_for_within_its_pools_limit() {
    let rota = Rota::up("--cpus 2", "[pools.lab]\nmax_grace = '10m'\n[pools.'lab.slow']");
    rota.fails(
        "rota submit --grace 2m -- true",
        1,
        "--grace 2m is above the 1m that pool default allows",
    );
    rota.fails("rota submit --pool lab.slow --grace 11m -- true", 1, "raise its max_grace");

    let saves = format!("trap '{AWAIT_GO}; echo saved; exit' TERM; echo >>ready; sleep 600 & wait");
    rota.write("patient.sh", format!("#ROTA --pool lab.slow --grace 10m\n{saves}"));
    rota.write("plain.sh", saves);
    rota.ok("rota submit patient.sh; rota submit plain.sh");
    rota.until_lines("ready", 2);
    // The second is killed after the cluster's grace period, which the first has then outlasted.
    rota.fails("rota cancel 1 2; rota wait 2", 1, "cancelled");
    assert!(message(&rota, 2).starts_with("SIGKILL ended what outlasted the grace period: sh"));
    rota.fails("touch go; rota wait 1", 1, "cancelled");
    assert_eq!((rota.ok("rota logs 1").as_str(), message(&rota, 1).as_str()), ("saved", ""));
}

#[test]
fn a_deadline_allows_for_the_jobs_grace_period() {
    let rota = Rota::up("--cpus 1", "[pools.default]\nmax_grace = '1h'");
    let submit =
        |grace: &str| format!("rota run --time 10m --grace {grace} --deadline +30m -- true");
    rota.fails(&submit("25m"), 1, "the deadline cannot be promised");
    rota.ok(&submit("15m"));
}

#[test]
fn a_task_that_requeues_itself_when_warned_is_not_warned_again() {
    let rota = with_slurm("");
    rota.write(
        "job.sh",
        "[ $ROTA_ATTEMPT = 2 ] && exit
         trap 'echo warned >>log; rota requeue $ROTA_JOB_ID' USR1
         while :; do sleep 600 & wait; done",
    );
    rota.ok("rota submit --time 10m --signal USR1@598 job.sh; rota wait 1");
    assert_eq!(rota.read("log"), "warned\n");
}

#[test]
fn the_commands_in_a_task_share_its_memory_and_the_largest_is_killed() {
    let rota = Rota::up("--mem 4G", "");
    let hold = |mib: u32| {
        format!(
            r#"perl -e 'vec($x, {mib} << 20, 8) = 1; $| = 1; print "\n"; sleep 1 until -e "go"'"#
        )
    };
    rota.ok(&format!("rota submit --mem 100M --output ready -- {}", hold(45)));
    rota.until_lines("ready", 1);
    rota.fails(&format!("rota exec 1 -- {}", hold(70)), 137, "with its task's other commands");
    rota.ok("touch go; rota wait 1");
}

#[test]
#[ignore = "needs python3"]
fn memory_is_measured_even_after_the_main_thread_has_ended() {
    let rota = Rota::up("--mem 4G", "");
    rota.write(
        "job.py",
        "#!/usr/bin/env python3\nimport ctypes, threading, time\n\
         def hog():\n    time.sleep(0.5); held = b'x' * (300 << 20); time.sleep(30)\n\
         threading.Thread(target=hog).start(); ctypes.CDLL(None).pthread_exit(None)",
    );
    rota.fails("rota run --mem 100M job.py", 137, "(out-of-memory): it used");
}

/// Runs a line in a terminal, and closes that once the line's interactive shell has started.
fn close_the_terminal_of(rota: &Rota, line: &str) {
    let ends = nix::pty::openpty(None, None).unwrap();
    fcntl(&ends.master, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
    let device = nix::unistd::ttyname(&ends.slave).unwrap();
    let mut keyboard = File::from(ends.master);
    // The tests themselves may run under nohup.
    let start = "exec env --default-signal=HUP setsid --ctty --wait";
    let mut client = rota.background(&format!("{start} {line} <>{0} >{0} 2>&1", device.display()));
    keyboard.write_all(b"echo $((6 * 7))nd; sleep 600\n").unwrap();
    let mut screen = Vec::new();
    while !String::from_utf8_lossy(&screen).contains("42nd") {
        let mut chunk = [0; 4096];
        let count = keyboard.read(&mut chunk).unwrap();
        screen.extend(&chunk[..count]);
    }
    drop(keyboard);
    client.code();
    until(|| {
        !rota
            .processes()
            .iter()
            .any(|(_, line)| line.contains("--norc") || line.starts_with("sleep 600"))
    });
}

#[test]
fn an_interactive_job_ends_when_its_terminal_closes() {
    // An interactive shell ignores SIGTERM, and must not be waited for as long as this.
    let rota = with_slurm("kill_grace = '10m'");
    close_the_terminal_of(&rota, "rota run --pty -- bash --norc");
    rota.fails("rota wait 1", 1, "cancelled");
    close_the_terminal_of(&rota, "rota run -- bash --norc");
    rota.fails("rota wait 2", 1, "cancelled");

    rota.ok(&format!("rota submit -- sh -c '{AWAIT_GO}'"));
    rota.until_running("3", 1);
    close_the_terminal_of(&rota, "rota exec --pty 3 -- bash --norc");
    rota.ok("touch go; rota wait 3");
}

#[test]
fn a_job_that_is_run_under_nohup_outlives_a_hangup() {
    let rota = Rota::up("--cpus 2", "");
    let mut client =
        rota.background(&format!("exec nohup rota run -- sh -c 'echo >ready; {AWAIT_GO}'"));
    rota.until_lines("ready", 1);
    rota.ok(&format!("kill -HUP {}; rota run --cpus 0.1 -- true; touch go", client.0.id()));
    assert_eq!(client.code(), 0);
}
