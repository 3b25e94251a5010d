"""PSI/J's Slurm executor, unchanged. It runs jobs that succeed, fail and are cancelled."""

from datetime import timedelta
from pathlib import Path

from psij import Job, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.slurm import SlurmExecutorConfig

PATIENCE = timedelta(seconds=100)
config = SlurmExecutorConfig(work_directory=Path("psij").absolute(), queue_polling_interval=1,
                             initial_queue_polling_delay=0)
executor = JobExecutor.get_instance("slurm", config=config)


def submit(spec: JobSpec) -> Job:
    job = Job(spec)
    executor.submit(job)
    return job


def final_state(job: Job) -> JobState:
    status = job.wait(PATIENCE)
    assert status is not None, job.status
    return status.state


output = Path("ranks").absolute()
ranks = submit(JobSpec("/usr/bin/printenv", ["SLURM_PROCID"], stdout_path=output, launcher="srun",
                       resources=ResourceSpecV1(process_count=2)))
bare = submit(JobSpec("/bin/sh", ["-c", '[ -n "$HOME" ] && [ "$A" = b ]'], inherit_environment=False,
                      environment={"A": "b"}))
failing = submit(JobSpec("/bin/sh", ["-c", "exit 3"]))
long = submit(JobSpec("/bin/sleep", ["600"]))

assert final_state(ranks) == JobState.COMPLETED, ranks.status
assert sorted(output.read_text().split()) == ["0", "1"]
assert final_state(bare) == JobState.COMPLETED, bare.status
assert final_state(failing) == JobState.FAILED and failing.status.exit_code == 3, failing.status
assert long.wait(PATIENCE, target_states=[JobState.ACTIVE]) is not None
assert long.native_id in executor.list()
long.cancel()
assert final_state(long) == JobState.CANCELED, long.status
