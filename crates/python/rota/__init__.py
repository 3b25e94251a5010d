"""Run programs and Python functions on a Rota cluster.

>>> job = rota.submit(["./sim", "--fast"], array=range(100), cpus=2, time="1h")
>>> job.wait().state
'succeeded'

>>> with rota.Executor(max_workers=50, mem="2G") as executor:
...     results = list(executor.map(train, grid))
"""

from rota._errors import (
    BrokenExecutor,
    Error,
    InvalidError,
    JobError,
    NotFoundError,
    UnreachableError,
    WorkerError,
)
from rota._executor import Executor
from rota._handles import Job, Task
from rota._jobs import job, jobs, submit
from rota._native import VERSION
from rota._progress import as_completed

__version__ = VERSION

__all__ = [
    "BrokenExecutor",
    "Error",
    "Executor",
    "InvalidError",
    "Job",
    "JobError",
    "NotFoundError",
    "Task",
    "UnreachableError",
    "WorkerError",
    "as_completed",
    "job",
    "jobs",
    "submit",
]
