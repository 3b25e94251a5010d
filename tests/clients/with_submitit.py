"""submitit, unchanged, against Rota's `sbatch`, `srun`, `sacct`, `scancel` and `scontrol`."""

import pathlib
import subprocess
import time

import submitit


class Resumes(submitit.helpers.Checkpointable):
    """Runs until it is told to save its state, and then finishes at once."""

    def __init__(self) -> None:
        self.starts = 0

    def __call__(self) -> int:
        self.starts += 1
        pathlib.Path(f"started-{submitit.JobEnvironment().job_id}").touch()
        while self.starts == 1:
            time.sleep(0.1)
        return self.starts


def executor(**parameters: int) -> submitit.AutoExecutor:
    made = submitit.AutoExecutor(folder="logs", cluster="slurm")
    made.update_parameters(**{"timeout_min": 5, **parameters})
    return made


def rank() -> int:
    return int(submitit.JobEnvironment().global_rank)


resumed = executor(timeout_min=1, slurm_signal_delay_s=50).submit(Resumes())
assert executor().submit(pow, 2, 5).result() == 32
assert [job.result() for job in executor().map_array(pow, [2, 3, 4], [2, 2, 2])] == [4, 9, 16]
assert executor(tasks_per_node=2).submit(rank).results() == [0, 1]

endless = executor().submit(time.sleep, 600)
while endless.get_info(mode="force").get("State") != "RUNNING":
    time.sleep(0.1)
endless.cancel()
while endless.get_info(mode="force")["State"] != "CANCELLED":
    time.sleep(0.1)

# A requeue stops a job as a preemption does. submitit ignores SIGTERM, and saves on its own signal.
preempted = executor().submit(Resumes())
while not pathlib.Path(f"started-{preempted.job_id}").exists():
    time.sleep(0.1)
subprocess.run(["scontrol", "requeue", preempted.job_id], check=True)
assert preempted.result() == 2

assert resumed.result() == 2
