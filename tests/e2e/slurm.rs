//! Slurm's commands, by hand and under the programs that use them.

use crate::support::{AWAIT_GO, CLIENTS, Rota, until};

/// Puts Rota's own `sbatch` and the rest first on the path.
pub(crate) const SLURM: &str =
    "rota slurm install links; export PATH=$PWD/links:$PATH SLURM_CONF=/dev/null";

#[test]
fn a_script_gets_slurms_variables_files_and_listings() {
    let rota = Rota::up("--cpus 4", "");
    let script = "#!/bin/sh\r\n\
                  #SBATCH -J demo -a 3-4%1 --hint=nomultithread\r\n\
                  #SBATCH -o out/%x-%A_%2a.log # here\r\n\
                  echo $SLURM_ARRAY_TASK_ID $1; [ $SLURM_ARRAY_TASK_ID = 3 ]\r\n";
    rota.write("job.sh", script);
    let ran =
        rota.run(&format!("{SLURM}; sbatch --hold job.sh word; squeue -h -o '%i %t %R|%.5j'"));
    assert_eq!(ran.stdout, "Submitted batch job 1\n1_[3-4] PD (JobHeldUser)| demo\n");
    assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
    rota.fails(&format!("{SLURM}; scontrol release 1; rota wait 1"), 1, "failed");
    assert_eq!(rota.ok("cat out/demo-1_0[34].log"), "3 word\n4 word");
    assert_eq!(
        rota.ok(&format!("{SLURM}; sacct -XP -j 1 -o JobID,State,ExitCode")),
        "JobID|State|ExitCode\n1_3|COMPLETED|0:0\n1_4|FAILED|1:0"
    );
    assert_eq!(rota.ok(&format!("{SLURM}; sinfo -h -o %P")), "default*");
    rota.fails(&format!("{SLURM}; sbatch --bb=fast --wrap true"), 2, "--bb is not supported");
    rota.write("step.sh", "#SBATCH -J step\nsrun --mem 1G true && srun -t 1 true");
    rota.ok(&format!("{SLURM}; rota run step.sh"));
    assert_eq!(rota.json("job last")["steps"][1]["state"], "succeeded");
    rota.write("native.sh", "#SBATCH -c 2 -J slurm\necho $SLURM_CPUS_PER_TASK $ROTA_CPUS");
    assert_eq!(rota.ok("rota run --name native native.sh"), "2 2");
    assert_eq!(rota.json("job last")["name"], "native");
}

#[test]
fn steps_run_across_the_allocation_and_outlive_a_restart() {
    let rota = Rota::listening("--cpus 2", "");
    let _agent = rota.join("far", "--cpus 2");
    let show = format!(
        "echo >>started; {AWAIT_GO}; echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME"
    );
    let script = format!(
        "#SBATCH -N2 --ntasks-per-node=2
         srun sh -c '{show}' | sort
         echo in | srun -n1 sh -c 'cat; exit 3' 2>/dev/null
         echo $?"
    );
    rota.write("job.sh", script);
    rota.ok(&format!("{SLURM}; sbatch job.sh"));
    rota.until_lines("started", 4);
    rota.ok(&format!("kill -9 {}; touch go; rota wait 1", rota.pid("manager")));
    assert_eq!(rota.read("slurm-1.out"), "0 0 0 local\n1 1 0 local\n2 0 1 far\n3 1 1 far\nin\n3\n");
    assert_eq!(
        rota.ok(&format!("{SLURM}; srun -l -n3 echo outside | sort | xargs")),
        "0: outside 1: outside 2: outside"
    );
}

#[test]
fn a_job_is_warned_before_its_limit_and_requeues_itself() {
    let rota = Rota::up("", "");
    let body = r#"[ -n "$SLURM_RESTART_COUNT" ] && exit
                  trap 'scontrol requeue $SLURM_JOB_ID' USR1
                  while :; do sleep 0.1; done"#;
    rota.write("job.sh", format!("#SBATCH -t 1 --signal=B:USR1@59\n{body}"));
    rota.ok(&format!("{SLURM}; sbatch --wait job.sh"));
    assert_eq!(rota.json("tasks 1")[0]["attempt"], 2);
    rota.ok(&format!("{SLURM}; sbatch --wrap \"srun sh -c 'echo >started; sleep 600'\""));
    rota.until_lines("started", 1);
    rota.fails(&format!("{SLURM}; scancel --name wrap; rota wait 2"), 1, "cancelled");
    until(|| !rota.has_process("sleep"));
}

#[test]
#[ignore = "needs tests/clients/requirements.txt"]
fn submitit_runs_maps_checkpoints_and_cancels() {
    Rota::up("--cpus 4", "").ok(&format!("{SLURM}; timeout 200 python {CLIENTS}/with_submitit.py"));
}

#[test]
#[ignore = "needs tests/clients/requirements.txt"]
fn psij_runs_fails_and_cancels_jobs() {
    Rota::up("--cpus 6", "").ok(&format!("{SLURM}; timeout 200 python {CLIENTS}/with_psij.py"));
}

#[test]
#[ignore = "needs tests/clients/requirements.txt"]
fn batchspawner_starts_polls_and_stops_a_server() {
    let rota = Rota::up("--cpus 1 --mem 1G", "");
    rota.ok(&format!("{SLURM}; timeout 200 python {CLIENTS}/with_batchspawner.py"));
}

#[test]
#[ignore = "needs root and tests/clients/requirements.txt"]
fn dask_scales_to_two_workers() {
    let inside = format!(
        "ip link set lo up; rota up --detach --cpus 2 --mem 4G; timeout 200 python {CLIENTS}/with_dask.py"
    );
    Rota::new().ok(&format!("{SLURM}; unshare --net sh -ec '{inside}'"));
}

#[test]
#[ignore = "needs tests/clients/requirements.txt"]
fn snakemake_finishes_a_workflow_and_reports_a_failing_rule() {
    let rota = Rota::up("--cpus 4 --mem 8G", "");
    rota.write(
        "Snakefile",
        r#"
rule total:
    input: "a.txt", "b.txt"
    output: "total"
    shell: "cat {input} > {output}"
rule part:
    output: "{name}.txt"
    shell: "echo {wildcards.name} > {output}"
rule broken:
    output: "never"
    shell: "exit 3"
"#,
    );
    let snakemake = "timeout 280 snakemake --executor slurm --jobs 3 --slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 1 --default-resources slurm_account=lab";
    rota.fails(
        &format!("{SLURM}; {snakemake} --keep-going total never"),
        1,
        "SLURM status is: 'FAILED'",
    );
    assert_eq!(rota.read("total"), "a\nb\n");
    assert_eq!(rota.json("job last")["tags"]["account"], "lab");
}
