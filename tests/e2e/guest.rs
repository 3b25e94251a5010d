//! Cgroups, in a QEMU guest, so that no test changes those of the machine that it runs on.
//!
//! The guest has BusyBox, bash, `rota` and this very test program. That runs the tests of
//! `containment.rs`, and the checks below, as root and as a user with a delegated subtree.

use std::ffi::CString;
use std::path::Path;

use crate::containment::{CGROUP_VARIABLE, node, number, task, until_at_least};
use crate::support::{AWAIT_GO, Rota, until};

const PACK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/guest/pack.sh");
const OWN_NAME: &str = "guest::cgroups_hold_tasks_as_root_and_as_a_user";

#[test]
#[ignore = "needs QEMU, BusyBox, and a kernel in ROTA_GUEST_KERNEL"]
fn cgroups_hold_tasks_as_root_and_as_a_user() {
    let Ok(delegated) = std::env::var(CGROUP_VARIABLE) else { return boot_guest() };
    let rota = node("--cpus 2", "processes_per_cpu = 30");
    a_cpu_hog_gets_only_its_share(&rota);
    a_fork_bomb_is_capped_and_killed(&rota);
    files_in_memory_count_to_the_limit(&rota);
    no_cgroup_outlives_the_keeper(&rota);
    only_a_delegated_cgroup_is_taken(Path::new(&delegated));
    if nix::unistd::geteuid().is_root() {
        a_task_opens_only_its_own_gpu();
    }
}

fn boot_guest() {
    let kernel = std::env::var("ROTA_GUEST_KERNEL").expect("ROTA_GUEST_KERNEL names a kernel");
    let tests = std::env::current_exe().unwrap();
    let rota = Rota::new();
    rota.ok(&format!("{PACK} {} {} >initramfs", env!("CARGO_BIN_EXE_rota"), tests.display()));
    // Without random addresses, QEMU translates `rota` once, and not for each process.
    let console = rota.ok(&format!(
        "timeout --foreground 1500 qemu-system-x86_64 -accel tcg -smp 2 -m 1536 -nodefaults -display none \
         -serial stdio -no-reboot -kernel {kernel} -initrd initramfs \
         -append 'console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off norandmaps -- containment:: {OWN_NAME}'"
    ));
    println!("{console}");
    assert_eq!(console.matches(&format!("{OWN_NAME} ... ok")).count(), 2);
    assert!(console.contains("root: 0") && console.contains("ann: 0"));
}

fn a_cpu_hog_gets_only_its_share(rota: &Rota) {
    rota.write("hog.sh", "for n in 1 2 3; do while :; do :; done & done; wait");
    rota.ok("rota submit --cpus 0.2 hog.sh");
    until_at_least(rota, 1, "cpu_s", 0.5);
    rota.run("rota cancel 1; rota wait 1");
    let hog = task(rota, 1);
    let time = |field: &str| hog[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let ran_s = time("finished_at").duration_since(time("started_at")).as_secs_f64();
    assert!(number(&hog["cpu_s"]) < 0.3 * ran_s, "{hog}");

    let count = rota.ok("rota run --cpus 1 -- taskset 3 grep Cpus_allowed_list /proc/self/status");
    assert!(count.ends_with("\t0") || count.ends_with("\t1"), "{count}");
}

fn a_fork_bomb_is_capped_and_killed(rota: &Rota) {
    rota.write("bomb.sh", "#!/bin/bash\ntrap '' TERM; bomb() { while :; do bomb & done; }; bomb");
    rota.ok("rota submit --output none bomb.sh");
    let cgroup = format!("{}/job-3.0-*", parent_cgroup(rota));
    rota.until_ok(&format!("grep -q '^max [1-9]' {cgroup}/pids.events"));
    assert_eq!(rota.ok(&format!("cat {cgroup}/pids.max")), "30");
    assert_eq!(rota.ok("rota run -- echo unharmed"), "unharmed");
    rota.run("rota cancel 3; rota wait 3");
    let message = task(rota, 3)["message"].to_string();
    assert!(message.contains("its limit of 30 processes"), "{message}");
    assert!(!rota.has_process("bomb.sh"));
}

fn files_in_memory_count_to_the_limit(rota: &Rota) {
    let fill = "sh -c 'dd if=/dev/zero of=$TMPDIR/file bs=1M count=80; sleep 600'";
    rota.fails(
        &format!("rota run --scratch --mem 30M -- {fill}"),
        137,
        "above its --mem of 30 MiB",
    );
}

fn no_cgroup_outlives_the_keeper(rota: &Rota) {
    let parent = parent_cgroup(rota);
    assert_eq!(rota.ok(&format!("find {parent} -name 'job-*'")), "");
    rota.ok("rota down");
    until(|| !Path::new(&parent).exists());
}

fn parent_cgroup(rota: &Rota) -> String {
    rota.json("node show local")["containment_detail"].as_str().unwrap().to_owned()
}

/// systemd marks the cgroup of a unit that has `Delegate=yes`.
fn only_a_delegated_cgroup_is_taken(delegated: &Path) {
    let form_in = |unit: &str, is_marked: bool, start: &str| {
        let rota = Rota::new();
        let unit = delegated.join(unit);
        std::fs::create_dir(&unit).unwrap();
        if is_marked {
            mark_as_delegated(&unit);
        }
        let enter = format!("echo $$ >{}/cgroup.procs", unit.display());
        let _up = rota.background(&format!("{enter}; {start} rota up --name local 2>up.log; :"));
        rota.until_ok("[ -S home/manager.sock ] && rota node show local | grep -q ^containment");
        rota.json("node show local")["containment"].take()
    };
    assert_eq!(form_in("rota.service", true, "exec"), "cgroup");
    assert_eq!(form_in("plain.service", false, "exec"), "processes");
    assert_eq!(form_in("shell.service", true, ""), "processes");

    let rota = Rota::new();
    rota.fails("rota agent --cgroup /sys/fs/cgroup", 1, "the root of all cgroups");
    if !nix::unistd::geteuid().is_root() {
        rota.fails("rota agent --cgroup /sys/fs/cgroup/root", 1, "have it delegated");
    }
}

fn mark_as_delegated(unit: &Path) {
    let path = CString::new(unit.to_str().unwrap()).unwrap();
    let one = c"1".as_ptr().cast();
    // SAFETY: both names end with a NUL, and the value has the one byte that is read.
    let result =
        unsafe { nix::libc::setxattr(path.as_ptr(), c"user.delegate".as_ptr(), one, 1, 0) };
    assert_eq!(result, 0);
}

/// The guest's `nvidia-smi` lists two GPUs, whose files are those of harmless devices.
fn a_task_opens_only_its_own_gpu() {
    let rota = node("--cpus 8", "");
    rota.write(
        "open.sh",
        format!(
            "for n in 0 1; do head -c1 /dev/nvidia$n >/dev/null 2>&1 && opened=$opened$n; done
            echo $CUDA_VISIBLE_DEVICES/$opened >>opened; [ -z $opened ] || {AWAIT_GO}"
        ),
    );
    rota.ok("rota run open.sh; rota submit --gpus 1 --array 1-2 open.sh");
    let mut opened = rota.until_lines("opened", 3);
    opened.sort();
    assert_eq!(opened, ["/", "GPU-a/1", "GPU-b/0"]);
}
