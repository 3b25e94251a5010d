//! `--image` and `--mount`, through bubblewrap, with BusyBox for an image.

use crate::containment::{task, until_at_least};
use crate::support::Rota;

/// A cluster, an image in `image`, and a working folder `work`.
fn with_image() -> Rota {
    let rota = Rota::up("--cpus 8", "");
    rota.ok("mkdir -p image/usr/bin image/etc work data; ln -s /usr/bin image/bin; echo inside >image/etc/name");
    rota.ok("cp $(which busybox) image/usr/bin; for name in $(busybox --list | grep -vx busybox); do ln -s busybox image/usr/bin/$name; done");
    rota.ok("echo data >data/file; echo hidden >hidden");
    rota
}

const RUN: &str = "cd work; rota run --image ../image";
const SUBMIT: &str = "cd work; rota submit --image ../image";

#[test]
#[ignore = "needs bubblewrap and BusyBox"]
fn a_task_sees_its_image_its_folder_and_its_mounts_and_nothing_else() {
    let rota = with_image();
    rota.write(
        "job.sh",
        "cat /etc/name /etc/new/in/file; echo made >made; echo out >/out/new; echo t >$ROTA_SCRATCH/t
        for try in 'cat ../hidden' 'touch /etc/new/in/more' 'touch /etc/name' 'touch /new'; do
            $try 2>/dev/null && echo $try; done; echo said >&2; exit 3",
    );
    let mounts = "--mount ../data:/etc/new/in:ro --mount ../data:/out";
    let ran = rota.run(&format!("{RUN} --scratch {mounts} ../job.sh"));
    assert_eq!((ran.code, ran.stdout.as_str()), (3, "inside\ndata\n"), "{}", ran.stderr);
    assert!(ran.stderr.starts_with("said\n"), "{}", ran.stderr);
    assert_eq!(rota.ok("cat work/made data/new; ls image/etc"), "made\nout\nname");
}

#[test]
#[ignore = "needs bubblewrap and BusyBox"]
fn signals_limits_and_steps_work_inside() {
    let rota = with_image();
    rota.write(
        "traps.sh",
        "for name in HUP USR1; do trap \"echo $name >>got\" $name; done
        trap 'echo TERM >>got; exit 7' TERM
        echo ready >got; while :; do sleep 0.1 & wait; done",
    );
    rota.ok(&format!("{SUBMIT} --grace 60s ../traps.sh"));
    rota.until_lines("work/got", 1);
    until_at_least(&rota, 1, "rss_mib", 1.0);
    assert_eq!(rota.ok("cd work; rota exec 1 -- cat /etc/name"), "inside");
    for (name, count) in [("HUP", 2), ("USR1", 3)] {
        rota.ok(&format!("rota signal 1 {name}"));
        rota.until_lines("work/got", count);
    }
    rota.run("rota cancel 1; rota wait 1");
    assert_eq!(rota.read("work/got"), "ready\nHUP\nUSR1\nTERM\n");
    assert_eq!(task(&rota, 1)["exit_code"], 7);

    let hog = "sh -c 'dd if=/dev/zero bs=80M count=1 | sleep 600'";
    rota.fails(&format!("{RUN} --mem 40M -- {hog}"), 137, "above its --mem");
}

#[test]
#[ignore = "needs bubblewrap and BusyBox"]
fn what_cannot_be_run_is_named() {
    let rota = with_image();
    rota.fails("rota run --image missing -- true", 1, "cannot use --image missing on this node");
    rota.fails(&format!("{RUN} --mount missing -- true"), 1, "cannot use --mount missing");
    rota.fails("rota run --mount data -- true", 2, "add --image");
    rota.fails("rota run --image image --mount data:ro -- true", 2, "as in data:/data:ro");
    rota.fails("rota run --image image.sif -- true", 1, "no node has Apptainer");
}

#[test]
fn an_image_that_is_being_fetched_holds_up_no_other_task() {
    let rota = Rota::new();
    rota.ok("mkdir tools");
    rota.write("tools/apptainer", "#!/bin/sh\necho \"$@\" >fetching; exec sleep 600");
    rota.ok("chmod +x tools/apptainer; PATH=$PWD/tools:$PATH rota up --detach --cpus 8");
    rota.ok("rota submit --image docker://registry.invalid/image -- program");
    let line = rota.until_lines("fetching", 1).remove(0);
    assert!(line.ends_with(" docker://registry.invalid/image program"), "{line}");
    assert_eq!(rota.ok("rota run -- echo other"), "other");
    rota.fails("rota cancel 1; rota wait 1", 1, "cancelled");
}
