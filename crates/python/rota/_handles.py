"""Handles for jobs and tasks."""

import abc
import json
import math
import time
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, TypeVar

from rota._errors import InvalidError, JobError, UnreachableError
from rota._native import Cluster
from rota._options import Option, to_words
from rota._progress import REDRAW_S, Bar
from rota._view import Field, View, has_ended, to_datetime

State: TypeAlias = Literal["pending", "running", "succeeded", "failed", "cancelled"]
H = TypeVar("H", bound="Handle")

_LONG_POLL_S = 30.0
_MANAGER_PATIENCE_S = 600.0
"""How long a wait goes on while its manager is away, as `rota wait` does."""


def states_in(state: State | Iterable[State] | None) -> list[str]:
    return [state] if isinstance(state, str) else list(state or [])


class Handle(View):
    """What a job and a task have in common."""

    state = Field[State]()
    reason = Field[str | None]()
    """Why it waits, or why it ended, such as `out-of-memory`."""
    message = Field[str | None]()
    exit_code = Field[int | None]()
    """128+N for signal N. A job has that of its first task to fail."""
    started_at = Field(to_datetime)
    finished_at = Field(to_datetime)

    def __init__(self, cluster: Cluster, job: int, index: int | None, fields: dict[str, Any] | None) -> None:
        super().__init__(fields)
        self._cluster = cluster
        self._job = job
        self._index = index

    def wait(self: H, timeout: float | None = None, *, check: bool = False, progress: bool | None = None) -> H:
        """Returns this handle once it has ended, in whatever way.

        After `timeout` seconds it raises `TimeoutError`. That, and Ctrl-C, leave the work running. With
        `check`, an end other than success raises `JobError`. A long wait shows a progress bar on a
        terminal, unless `progress` says otherwise.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        last_heard = time.monotonic()
        with Bar(progress) as bar:
            while True:
                seconds = min(max(deadline - time.monotonic(), 0), REDRAW_S if bar.is_wanted else _LONG_POLL_S)
                try:
                    fields = self._poll(seconds, bar)
                except UnreachableError:
                    if time.monotonic() - last_heard > _MANAGER_PATIENCE_S:
                        raise
                    bar.pause("waiting for the manager to come back")
                else:
                    last_heard = time.monotonic()
                    if has_ended(fields):
                        break
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"{self} has not ended after {timeout} s, and goes on")
        if check and self.state != "succeeded":
            raise JobError(self._describe_end())
        return self

    def cancel(self) -> None:
        """Stops it. What runs may take its grace period to end."""
        self._control("cancel")

    def requeue(self) -> None:
        """Stops what runs, and queues it again."""
        self._control("requeue")

    def signal(self, number: int) -> None:
        """Sends a signal, such as `signal.SIGUSR1`, to what runs."""
        self._control({"signal": number})

    def retry(self, **options: Option) -> int:
        """Runs again what did not succeed, with the options of `rota retry`. Returns how many tasks."""
        count = self._cluster.retry(self._job, self._index, to_words("retry", options))
        self._forget()
        return count

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and (self._job, self._index) == (other._job, other._index)

    def __hash__(self) -> int:
        return hash((self._job, self._index))

    def __repr__(self) -> str:
        return f"<rota {self}>"

    @abc.abstractmethod
    def _poll(self, seconds: float, bar: Bar) -> dict[str, Any]:
        """Waits for so long at most, and gives the fields as they are then."""

    def _poll_job(self, seconds: float) -> str:
        return self._cluster.wait(self._job, math.ceil(seconds * 1000))

    def _control(self, action: object) -> None:
        self._cluster.control(self._job, self._index, json.dumps(action))
        self._forget()

    def _logs(self, tasks: Iterable[dict[str, Any]], stderr: bool) -> str:
        size = "stderr_bytes" if stderr else "stdout_bytes"
        wrote = [task for task in tasks if task["node"] and (task[size] or not has_ended(task))]
        attempts = [(task["index"], task["attempt"], task["node"]) for task in wrote]
        return b"".join(self._cluster.logs(self._job, attempts, stderr)).decode(errors="replace")

    def _describe_end(self) -> str:
        if self.state == "cancelled":
            return f"{self} was cancelled"
        return f"{self} failed ({self.reason}): {self.message or f'exit code {self.exit_code}'}"


class Task(Handle):
    """One task of a job, with the result of its latest attempt. Each field of `rota tasks --json` is an attribute."""

    entry = Field[str | None]()
    """Its line of the list."""
    attempt = Field[int]()
    node = Field[str | None]()
    max_rss_mib = Field[int | None]()
    cpu_s = Field[float | None]()

    def __init__(self, cluster: Cluster, job: int, fields: dict[str, Any]) -> None:
        self.job_id = job
        self.index: int = fields["index"]
        super().__init__(cluster, job, self.index, fields)

    def logs(self, *, stderr: bool = False) -> str:
        """What its latest attempt has written to stdout so far, or to stderr."""
        return self._logs([self._take(self._read())], stderr)

    def __str__(self) -> str:
        return f"task {self.job_id}.{self.index}"

    def _read(self) -> str:
        return self._cluster.task(self.job_id, self.index)

    def _poll(self, seconds: float, bar: Bar) -> dict[str, Any]:
        # This returns at once if the job has ended, and is the first to find the manager away.
        self._poll_job(0 if self._fields and has_ended(self._fields) else min(seconds, REDRAW_S))
        fields = self._take(self._read())
        bar.show(int(has_ended(fields)), 1, fields["state"])
        return fields


class Job(Handle):
    """A job, from `rota.submit`, `rota.job` or `rota.jobs`. Each field of `rota jobs --json` is an attribute."""

    name = Field[str]()
    user = Field[str]()
    pool = Field[str]()
    priority = Field[str]()
    submitted_at = Field(to_datetime)
    estimated_start = Field(to_datetime)
    time_limit_s = Field[float | None]()
    request = Field[dict[str, Any]]()
    """What each task asks for: `cpus`, `memory_mib` and `gpus`."""
    counts = Field[dict[State, int]](key="tasks")
    """How many of its tasks are in each state."""

    def __init__(self, cluster: Cluster, id: int, fields: dict[str, Any] | None = None) -> None:
        self.id = id
        super().__init__(cluster, id, None, fields)

    def tasks(self, state: State | Iterable[State] | None = None) -> list[Task]:
        """Its tasks in the order of their indexes, or those in some states."""
        listed = json.loads(self._cluster.tasks(self.id, states_in(state)))
        return [Task(self._cluster, self.id, fields) for fields in listed]

    def task(self, index: int) -> Task:
        """The task with this index."""
        if not 0 <= index < 2**32:
            raise InvalidError(f"{index} is not the index of a task")
        return Task(self._cluster, self.id, json.loads(self._cluster.task(self.id, index)))

    def logs(self, *, stderr: bool = False) -> str:
        """What its tasks have written to stdout so far, or to stderr, in the order of their indexes."""
        return self._logs(json.loads(self._cluster.tasks(self.id, [])), stderr)

    def why(self) -> str:
        """Why it waits, as `rota why` says."""
        explanation = json.loads(self._cluster.why(self.id))
        return "; ".join(filter(None, [explanation["message"], explanation["advice"]]))

    def hold(self) -> None:
        """Starts no more of its tasks."""
        self._control("hold")

    def release(self) -> None:
        """Undoes a hold."""
        self._control("release")

    def update(self, **options: Option) -> None:
        """Changes it, with the options of `rota update`."""
        self._cluster.update(self.id, to_words("update", options))
        self._forget()

    def __index__(self) -> int:
        return self.id

    def __str__(self) -> str:
        return f"job {self.id}"

    def _read(self) -> str:
        return self._cluster.job(self.id)

    def _poll(self, seconds: float, bar: Bar) -> dict[str, Any]:
        fields = self._take(self._poll_job(seconds))
        counts = fields["tasks"]
        total = sum(counts.values())
        status = f"{counts['running']} running, {counts['failed']} failed"
        if fields["state"] == "pending" and fields["reason"]:
            status += f", waiting ({fields['reason']})"
        bar.show(total - counts["pending"] - counts["running"], total, status)
        return fields
