//! Stdin, terminals, and commands that run inside a task.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use crate::support::{AWAIT_GO, Rota, until};

#[test]
fn run_passes_its_stdin_to_a_single_task() {
    let rota = Rota::up("", "");
    rota.ok("head -c 3M /dev/urandom > data; rota run -- cat < data | cmp - data");
    assert_eq!(rota.ok("(sleep 0.5; echo late) | rota run -- cat"), "late");
    assert_eq!(rota.ok("rota run -- head -n1 < <(yes)"), "y");
}

#[test]
fn run_says_that_a_script_with_several_tasks_gets_no_terminal() {
    let rota = Rota::up("", "");
    rota.write("array.sh", "#!/bin/sh\n#ROTA --array 1-2\ntrue\n");
    let ran = rota.run("rota run --pty array.sh");
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    assert!(ran.stderr.contains("--pty is ignored"), "{}", ran.stderr);
}

#[test]
fn a_terminal_shows_the_output_that_a_script_would_send_to_a_file() {
    let rota = Rota::up("", "");
    rota.write("quiet.sh", "#!/bin/sh\n#ROTA --output log\necho hi\n");
    let terminal = nix::pty::openpty(None, None).unwrap();
    let device = nix::unistd::ttyname(&terminal.slave).unwrap();
    let ran = rota.run(&format!("rota run --pty quiet.sh <{}", device.display()));
    assert_eq!(ran.stdout.trim(), "hi");
    assert!(ran.stderr.contains("--output is ignored"), "{}", ran.stderr);
}

#[test]
fn exec_runs_inside_a_task_and_ends_with_it() {
    let rota = Rota::up("--cpus 2 --gpus 2", "");
    rota.ok(&format!("rota submit --gang 2 --gpus 1 -- sh -c '{AWAIT_GO}'"));
    rota.until_running("1", 2);
    let ran = rota.run(
        "echo in | rota exec 1.1 -- sh -c 'cat; echo $ROTA_TASK_ID $CUDA_VISIBLE_DEVICES; exit 5'",
    );
    assert_eq!(ran.code, 5, "{}", ran.stderr);
    assert_eq!(ran.stdout, "in\n1 1\n", "{}", ran.stderr);
    let mut inside = rota.background("exec rota exec 1 -- sh -c 'touch go; sleep 600' 2>/dev/null");
    rota.ok("rota wait 1");
    assert_ne!(inside.code(), 0);
    rota.fails("rota exec 1 -- true", 1, "is not running");
}

#[test]
fn a_shell_in_a_terminal_is_resized_interrupted_and_gives_its_code() {
    let rota = Rota::up("", "");
    let terminal = nix::pty::openpty(None, None).unwrap();
    let device = nix::unistd::ttyname(&terminal.slave).unwrap();
    let mut keyboard = File::from(terminal.master);
    let mut run = rota.background(&format!(
        "exec setsid --ctty --wait rota run --pty -- bash --norc <>{0} >{0} 2>&1",
        device.display()
    ));
    let mut screen = keyboard.try_clone().unwrap();
    // A terminal that nobody reads would block its writer.
    std::thread::spawn(move || io::copy(&mut screen, &mut io::sink()));

    keyboard.write_all(b"tty > where\n").unwrap();
    assert!(rota.until_lines("where", 1)[0].starts_with("/dev/pts/"));
    let window = nix::pty::Winsize { ws_row: 50, ws_col: 132, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the descriptor is open, and this request reads one `winsize`.
    unsafe { nix::libc::ioctl(keyboard.as_raw_fd(), nix::libc::TIOCSWINSZ, &window) };
    keyboard
        .write_all(b"until [ \"$(stty size)\" = '50 132' ]; do sleep 0.05; done; sleep 600\n")
        .unwrap();
    let is_asleep = || rota.processes().iter().any(|(_, line)| line.starts_with("sleep 600"));
    until(is_asleep);
    keyboard.write_all(b"\x03").unwrap();
    until(|| !is_asleep());
    keyboard.write_all(b"exit 9\n").unwrap();
    assert_eq!(run.code(), 9);
}

#[test]
fn an_array_that_is_plainly_broken_stops() {
    let rota = Rota::up("--cpus 1", "");
    rota.fails("rota run --array 1-1000 --max-fails 3 -- false", 1, "3 of 1000 tasks failed");
    let job = rota.json("job 1");
    assert_eq!(job["state"], "failed");
    assert_eq!(job["tasks"]["cancelled"], 997);
}
