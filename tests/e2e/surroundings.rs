//! What a task inherits, and what it must not. `differential.rs` has what is the same as in a shell.

use crate::support::{AWAIT_GO, Rota, until};

#[test]
fn a_job_from_a_removed_folder_is_refused() {
    let rota = Rota::up("", "");
    rota.ok("rota slurm install bin 2>/dev/null");
    let gone = "PATH=$PWD/bin:$PATH; mkdir gone; cd gone; rmdir ../gone";
    for command in ["rota run -- /bin/pwd", "rota submit --chdir sub -- true", "sbatch --wrap true"]
    {
        let ran = rota.run(&format!("{gone}; {command}"));
        assert!(ran.code != 0 && ran.stderr.contains("folder has been removed"), "{}", ran.stderr);
    }
    assert_eq!(rota.json("jobs --all"), serde_json::json!([]));
    assert_eq!(rota.ok(&format!("{gone}; rota run --chdir /usr -- /bin/pwd")), "/usr");
}

#[test]
fn output_files_and_their_folders_follow_the_submitters_umask() {
    let rota = Rota::up("", "");
    rota.ok("umask 077; rota run --output logs/log -- touch private");
    assert_eq!(rota.ok("stat -c %a logs logs/log private | xargs"), "700 600 600");
}

#[test]
fn a_limit_above_the_nodes_is_cut_and_a_task_that_fails_is_told() {
    let rota = Rota::new();
    rota.ok("ulimit -n 500; rota up --detach --name local");
    assert_eq!(
        rota.ok("ulimit -n 600; rota run -- bash -c 'ulimit -Sn; ulimit -Hn' 2>&1"),
        "500\n500"
    );
    rota.run("ulimit -n 600; rota run -- false");
    let message = &rota.json("tasks 2")[0]["message"];
    assert_eq!(message, "on node local, it had less than its submitter: RLIMIT_NOFILE 500");
}

#[test]
fn a_cluster_that_starts_itself_takes_nothing_from_its_first_user() {
    let show =
        "bash -c 'umask; ulimit -St; ulimit -Ht; nice; nproc; grep SigIgn /proc/self/status'";
    for restrictions in ["umask 077; ulimit -St 20; trap '' HUP USR1;", "ulimit -t 20; nice -n 5"] {
        let rota = Rota::new();
        rota.ok(&format!("{restrictions} taskset -c 0 flock lock rota run -- true"));
        rota.ok("flock --nonblock lock true");
        let direct = rota.ok(show);
        let (direct, _) = direct.split_once("SigIgn").unwrap();
        let expected = format!("{direct}SigIgn:\t0000000000000000");
        // A share of a CPU is not pinned.
        assert_eq!(
            rota.ok(&format!("rota run --cpus 0.5 --env OMP_NUM_THREADS= -- {show}")),
            expected
        );
        let limits = format!("/proc/{}/limits", rota.pid("manager"));
        assert_eq!(
            rota.ok(&format!("grep 'cpu time' {limits}")),
            rota.ok("grep 'cpu time' /proc/self/limits")
        );
    }
}

#[test]
fn a_temporary_folder_that_is_gone_is_made_again_or_replaced() {
    let rota = Rota::up("", "");
    let run = |folder: &str| {
        rota.run(&format!(
            "mkdir -p {folder}; export TMPDIR=$PWD/{folder} XDG_RUNTIME_DIR=$PWD/session/run; rm -r session
             rota run -- sh -c 'rm $(mktemp) && echo ${{TMPDIR#$PWD/}} ${{XDG_RUNTIME_DIR-unset}}'"
        ))
    };
    let replaced = run("session/tmp");
    assert_eq!(replaced.stdout, "/tmp unset\n");
    assert!(replaced.stderr.contains("it ran with TMPDIR=/tmp"), "{}", replaced.stderr);
    let made = run("session");
    assert_eq!((made.stdout.as_str(), made.stderr.as_str()), ("session unset\n", ""));
    assert_eq!(rota.ok("stat -c %a session"), "700");
}

#[test]
fn jobs_that_share_an_output_file_lose_none_of_it() {
    let rota = Rota::up("--cpus 3", "");
    rota.ok("rota submit --output all.log -- sh -c 'until [ -e quiet ]; do sleep 0.05; done'");
    until(|| rota.path("all.log").exists());
    rota.ok(&format!("rota submit --output all.log -- sh -c 'echo >ready; {AWAIT_GO}; echo one; until [ -e end ]; do sleep 0.05; done; echo two'"));
    rota.until_lines("ready", 1);
    rota.ok("touch quiet; rota wait 1; touch go");
    rota.until_lines("all.log", 1);
    rota.ok("rota run --output all.log -- true; touch end; rota wait 2");
    assert_eq!(rota.read("all.log"), "one\ntwo\n");
    rota.ok("rota run --output all.log -- echo alone");
    assert_eq!(rota.read("all.log"), "alone\n");
}

#[test]
fn a_job_from_within_another_does_not_seem_to_be_a_part_of_it() {
    let rota = Rota::up("--cpus 4", "");
    rota.write(
        "show.sh",
        "env | grep -E '^(ROTA_)?(LOCAL_)?(RANK|WORLD_SIZE|MASTER_.*|SLURM.*_ID)=' | sort | xargs",
    );
    let from_gang = |line: &str| rota.ok(&format!("rota run --gang 2 -- sh -c '{line}' | uniq"));
    assert_eq!(from_gang("rota run show.sh"), "");
    assert_eq!(from_gang("RANK=16 rota run --env MASTER_PORT=9 show.sh"), "MASTER_PORT=9 RANK=16");
    rota.ok(
        "rota slurm install bin 2>/dev/null; bin/sbatch --wait -o inner --wrap 'rota run show.sh'",
    );
    assert_eq!(rota.read("inner"), "\n");
}

#[test]
fn a_script_is_a_private_file_that_goes_when_its_job_ends() {
    let rota = Rota::up("", "");
    rota.write("job.sh", "echo $0; stat -c %a $0; head -n 1 $0 | cut -c 1-4");
    rota.ok("rota slurm install bin 2>/dev/null; bin/sbatch --wait -o slurm job.sh");
    for output in [rota.ok("rota run job.sh"), rota.read("slurm")] {
        let lines: Vec<_> = output.lines().collect();
        assert!(lines[0].ends_with("/job.sh") && lines[1..] == ["500", "echo"], "{output}");
        until(|| !std::path::Path::new(lines[0]).parent().unwrap().exists());
    }
}

#[test]
#[ignore = "needs root"]
fn under_a_root_agent_a_tasks_script_and_terminal_are_its_own_accounts() {
    let rota = Rota::new();
    rota.write("rota.toml", format!("shared_socket = '{}'", rota.path("shared.sock").display()));
    rota.ok("rota up --detach --config rota.toml; cp $(which rota) .; chmod 777 .");
    let account = |name: &str| {
        format!("setpriv --reuid {name} --regid nogroup --clear-groups env ROTA_SOCKET=shared.sock")
    };
    let nobody = account("nobody");
    rota.write("job.sh", format!("echo $0 >where; {AWAIT_GO}"));
    rota.ok(&format!("{nobody} ./rota submit job.sh"));
    let script = &rota.until_lines("where", 1)[0];
    rota.ok(&format!("{nobody} cat {script}"));
    rota.fails(&format!("{} cat {script}", account("daemon")), 1, "Permission denied");
    rota.fails(&format!("{nobody} touch {script}.result"), 1, "Permission denied");

    rota.write("terminal.sh", "echo hi >$(tty); stat -c %U $(tty) >owner");
    let terminal = nix::pty::openpty(None, None).unwrap();
    let device = nix::unistd::ttyname(&terminal.slave).unwrap();
    let run = format!("touch go; {nobody} ./rota run --pty terminal.sh <{}", device.display());
    assert_eq!(rota.ok(&run), "hi");
    assert_eq!(rota.read("owner"), "nobody\n");
    rota.ok("rota down");
    until(|| rota.ok("find . -name 'rota-scripts-*'").is_empty());
}

#[test]
fn a_keeper_of_another_binary_is_replaced_once_it_holds_nothing() {
    let rota = Rota::new();
    rota.write("rota.toml", "node_timeout = '3s'");
    rota.ok("cp $(which rota) old; ./old up --detach --cpus 2 --config rota.toml");
    rota.ok(&format!("rota submit -- sh -c 'echo >ready; {AWAIT_GO}; exit 7'"));
    rota.until_lines("ready", 1);
    let first = rota.keeper();
    let agent = rota.pid("agent");
    rota.ok(&format!("cp old new; mv new old; kill -9 {agent}"));
    assert_eq!(rota.ok("rota run --cpus 0.1 -- sh -c 'echo $PPID'"), first.to_string());
    rota.run("touch go; rota wait 1");
    assert_eq!(rota.json("tasks 1")[0]["exit_code"], 7);
    until(|| !crate::support::is_alive(&first.to_string()));
    assert_ne!(rota.ok("rota run -- sh -c 'echo $PPID'"), first.to_string());
}
