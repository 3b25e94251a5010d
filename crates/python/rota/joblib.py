"""A joblib back end, with which scikit-learn and others spread over the cluster.

>>> import joblib, rota.joblib
>>> with joblib.parallel_config(backend="rota", n_jobs=50, mem="2G"):
...     search.fit(X, y)

Importing this module registers it. Further keywords are those of `rota.Executor`.
"""

import json
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import register_parallel_backend
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from rota._cluster import running_cluster
from rota._executor import DEFAULT_MAX_WORKERS, Executor

__all__ = ["Backend"]


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs joblib's batches on an executor of `n_jobs` workers, which lasts as long as the back end.

    Pass an `executor` to use one of your own instead, which is then yours to shut down.
    """

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(self, executor: Executor | None = None, nesting_level: int | None = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        if executor is not None and options:
            raise TypeError(f"the executor has been made already, so it cannot take {', '.join(options)}")
        self._executor = executor
        self._owns_executor = executor is None
        self._options = options
        self._n_jobs = 0
        self._unfinished: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """A negative number counts back from the cluster's size, as it otherwise does from the machine's."""
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        n_jobs = self.default_n_jobs if n_jobs is None else n_jobs
        # With 1, joblib would run the calls in this process.
        return n_jobs if n_jobs > 0 else max(self._most_workers() + 1 + n_jobs, 2)

    def configure(self, n_jobs: int | None = None, parallel: Any = None, **_: Any) -> int:
        self.parallel = parallel
        n_jobs = self.effective_n_jobs(n_jobs)
        if n_jobs != self._n_jobs and self._owns_executor:
            self._executor = None
        self._n_jobs = n_jobs
        return n_jobs

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], None] | None = None) -> Future[Any]:
        if self._executor is None:
            self._executor = Executor(**{"max_workers": self._n_jobs, **self._options})
        future = self._executor.submit(func)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for future in list(self._unfinished):
            future.cancel()
        if self._owns_executor and self._executor is not None:
            self._executor.terminate_workers()
            self._executor = None

    def terminate(self) -> None:
        """The workers stay for the next `Parallel`, until they have been idle for their time."""
        self.reset_batch_stats()
        # `Parallel` refers to this too, and the circle would keep the executor.
        self.parallel = None

    def _most_workers(self) -> int:
        if self._executor is not None and not self._owns_executor:
            return self._executor.max_workers
        capacity = json.loads(running_cluster().status())["capacity"]
        fitting = capacity["cpus"] / float(self._options.get("cpus") or 1)
        return int(self._options.get("max_workers") or min(fitting, DEFAULT_MAX_WORKERS))


register_parallel_backend("rota", Backend)
