//! GPUs, with a stand-in for `nvidia-smi` that lists a T400 and an A100.

use crate::containment::{task, until_at_least};
use crate::support::{AWAIT_GO, Rota};

const STAND_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/guest");

fn mixed_node() -> Rota {
    let rota = Rota::new();
    rota.ok(&format!("PATH={STAND_IN}:$PATH rota up --detach --name local --cpus 8"));
    rota
}

#[test]
fn a_task_gets_a_device_of_the_model_that_it_requires() {
    let rota = mixed_node();
    let devices =
        |options: &str| rota.ok(&format!("rota run {options} -- printenv CUDA_VISIBLE_DEVICES"));
    assert_eq!(devices("--gpus 1 --require gpu=a100"), "GPU-b");
    assert_eq!(devices("--gpus 0.5 --require 'gpu=H100|NVIDIA A100-SXM4-40GB'"), "GPU-b");
    assert_eq!(devices("--gpus 1 --require gpu=T400"), "GPU-a");
    assert_eq!(devices("--gpus 2"), "GPU-a,GPU-b");
    rota.fails("rota run --gpus 2 --require gpu=a100 -- true", 1, "could never run");
    rota.fails("rota run --gpus 1 --require gpu=a10 -- true", 1, "could never run");

    let job = rota
        .ok(&format!("rota submit --array 1-2 --gpus 1 --require gpu=a100 -- sh -c '{AWAIT_GO}'"));
    rota.until_running(&job, 1);
    assert_eq!(devices("--gpus 1"), "GPU-a");
    assert_eq!(rota.json(&format!("job {job}"))["tasks"]["running"], 1);
    rota.ok(&format!("touch go; rota wait {job}"));
}

#[test]
fn a_members_local_rank_names_a_device_that_it_sees() {
    let rota = mixed_node();
    let show =
        "sh -c 'echo $ROTA_LOCAL_RANK $LOCAL_RANK/$LOCAL_WORLD_SIZE $CUDA_VISIBLE_DEVICES' | sort";
    assert_eq!(
        rota.ok(&format!("rota run --gang 2 --gpus 1 -- {show}")),
        "0 0/1 GPU-a\n1 0/1 GPU-b"
    );
    assert_eq!(rota.ok(&format!("rota run --gang 2 -- {show}")), "0 0/2\n1 1/2");
}

#[test]
fn gpu_use_is_shown_while_a_task_runs_and_afterwards() {
    let rota = mixed_node();
    rota.ok(&format!("rota submit --gpus 2 -- sh -c '{AWAIT_GO}'"));
    let running = until_at_least(&rota, 1, "gpu_percent", 1.0);
    assert_eq!([&running["gpu_percent"], &running["gpu_memory_mib"]], [50, 30100]);
    let shown = rota.ok("rota node show local | grep GPU-b | xargs");
    assert_eq!(shown, "1 NVIDIA A100-SXM4-40GB 90% 29.3 GiB of 40 GiB 1.0 GPU-b");
    rota.ok("touch go; rota wait 1");
    let ended = task(&rota, 1);
    assert_eq!([&ended["gpu_percent"], &ended["max_gpu_memory_mib"]], [50, 30100]);
    assert!(rota.ok("rota job 1").contains("50% of 2"));
}

#[test]
fn thread_counts_follow_the_cpus_unless_the_user_set_them() {
    let rota = Rota::up("--cpus 8", "");
    rota.write("show.sh", "echo $OMP_NUM_THREADS/$MKL_NUM_THREADS/$OPENBLAS_NUM_THREADS");
    let counts = |line: &str| rota.ok(&format!("unset OMP_NUM_THREADS; {line} show.sh"));
    assert_eq!(counts("rota run --cpus 2.5"), "3/3/3");
    assert_eq!(counts("MKL_NUM_THREADS=7 rota run --cpus 2"), "2/7/2");
    assert_eq!(counts("rota run --env OMP_NUM_THREADS=5"), "5//");
    assert_eq!(counts("rota run --cpus 4 -- rota run --cpus 2"), "2/2/2");
}
