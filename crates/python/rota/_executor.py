"""`rota.Executor`."""

import collections
import concurrent.futures
import functools
import itertools
import math
import operator
import os
import resource
import time
import warnings
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Literal, ParamSpec, TypeVar

from rota._cluster import running_cluster
from rota._errors import InvalidError
from rota._functions import FunctionCache
from rota._handles import Job
from rota._launching import worker_draft
from rota._native import Pool
from rota._options import Option
from rota._pickling import dump_arguments, dump_value
from rota._receivers import Future, Mapping
from rota._session import Session
from rota._worker import Setup

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_MAX_WORKERS = 512
_MOST_WORKERS = 100_000
_OTHER_DESCRIPTORS = 256
"""How many descriptors are left for the rest of the program, beside one for each worker."""


@dataclass
class _Settings:
    max_workers: int
    idle_timeout: float
    max_crashes: int
    listen: str | None
    advertise: str | None


class Executor(concurrent.futures.Executor):
    """Runs calls on the cluster, and can stand in for a `ProcessPoolExecutor`.

    It is one session. It takes a worker for each call that waits, up to `max_workers`, and gives back
    one that has been idle for `idle_timeout` seconds. Each worker is a process that runs one call at a
    time, after `initializer(*initargs)`.

    `options` are those of a job, for each worker: `cpus`, `mem`, `gpus`, `time`, `pool`, `require`, `env`
    and others. `python` is the interpreter on the nodes, by default at the same path as this one.

    A call whose worker is preempted or lost runs again. One that has killed `max_crashes` workers fails
    with `WorkerError`.

    Workers connect to this process. `listen` is the address and the port that it opens, and `advertise`
    is the host that they dial. Both are worked out if they are not given.
    """

    __module__ = "rota"

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        idle_timeout: float = 5.0,
        max_crashes: int = 3,
        python: str | os.PathLike[str] | None = None,
        listen: str | None = None,
        advertise: str | None = None,
        **options: Option,
    ) -> None:
        max_workers = DEFAULT_MAX_WORKERS if max_workers is None else operator.index(max_workers)
        if max_workers <= 0:
            raise InvalidError("max_workers must be greater than 0")
        if not 0 < max_crashes < 2**32:
            raise InvalidError("max_crashes must be 1 or more")
        if not idle_timeout >= 0:
            raise InvalidError("idle_timeout must be 0 or more seconds")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        worker = worker_draft(python, options)
        setup = dump_value(Setup(initializer, tuple(initargs), forwards_output=options.get("output") is None))

        self.max_workers = _make_room_for(max_workers)
        settings = _Settings(self.max_workers, idle_timeout, max_crashes, listen, advertise)
        cluster = running_cluster()
        self._session = Session(Pool(cluster, worker, setup, settings))
        self._functions = FunctionCache()
        self.job = Job(cluster, self._session.pool.job())
        """The session, as `rota jobs` lists it."""
        weakref.finalize(self, self._session.close).atexit = False

    @property
    def workers(self) -> int:
        """How many workers take calls now."""
        return self._session.pool.workers()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> concurrent.futures.Future[T]:
        """Queues `fn(*args, **kwargs)`. All of it is pickled now, so later changes do not reach the call."""
        session = self._session
        session.check_open()
        call = session.new_call()
        future: Future[T] = Future(session, call)
        try:
            function = self._functions.pickle(fn)
            arguments = dump_arguments(args, kwargs)
        except Exception as error:
            future.set_exception(error)
        else:
            session.submit(call, function, arguments, future)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        progress: bool | None = None,
    ) -> Generator[T, None, None]:
        """Gives `fn`'s result for each set of arguments, in order, as the built-in `map` does.

        Every call is queued now, or with `buffersize`, only so many ahead of the results that have been
        read. Short calls are cheap without a `chunksize`. A long map shows a progress bar on a terminal,
        unless `progress` says otherwise.
        """
        if chunksize < 1:
            raise InvalidError("chunksize must be >= 1.")
        if buffersize is not None and buffersize < 1:
            raise InvalidError("buffersize must be None or > 0")
        self._session.check_open()
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        rows: Iterator[tuple[Any, ...]] = zip(*iterables, strict=False)
        function: Callable[..., Any] = fn
        if chunksize > 1:
            function, rows = functools.partial(_run_chunk, fn), _chunks(rows, chunksize)

        mapping = Mapping(self._session)
        submissions = self._submit_each(function, rows, mapping)
        try:
            collections.deque(itertools.islice(submissions, buffersize), maxlen=0)
        except BaseException:
            mapping.cancel()
            raise
        results = mapping.results(submissions, deadline, progress)
        return results if chunksize == 1 else (result for chunk in results for result in chunk)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls, and gives the workers back once those that it has are done."""
        self._session.close(cancel_futures)
        if wait:
            self._session.join()

    def terminate_workers(self) -> None:
        """Ends the workers now. Every call that has not ended fails with `BrokenExecutor`."""
        self._session.abort()
        self._session.join()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> Literal[False]:
        # Ctrl-C reaches a process pool's workers by itself.
        if isinstance(error, KeyboardInterrupt):
            self._session.abort()
        self.shutdown()
        return False

    def _submit_each(self, fn: Callable[..., Any], rows: Iterator[tuple[Any, ...]], mapping: Mapping) -> Iterator[None]:
        """Submits one call at each step."""
        function = None
        for row in rows:
            call = mapping.new_call()
            try:
                function = function or self._functions.pickle(fn)
                arguments = dump_arguments(row, {})
            except Exception as error:
                mapping.call_raised(call, error)
            else:
                self._session.submit(call, function, arguments, mapping)
            yield


def _chunks(rows: Iterator[tuple[Any, ...]], size: int) -> Iterator[tuple[Any, ...]]:
    while chunk := list(itertools.islice(rows, size)):
        yield (chunk,)


def _run_chunk(fn: Callable[..., T], rows: list[tuple[Any, ...]]) -> list[T]:
    return [fn(*row) for row in rows]


def _make_room_for(workers: int) -> int:
    """Raises this process's limit on open files if it must, and gives how many workers that allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = min(workers, _MOST_WORKERS) + _OTHER_DESCRIPTORS
    if needed > soft:
        soft = min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    allowed = min(workers, _MOST_WORKERS, max(soft - _OTHER_DESCRIPTORS, soft // 2))
    if allowed < workers:
        warnings.warn(f"the limit on open files, or Rota's own, allows only {allowed} workers", stacklevel=3)
    return allowed
