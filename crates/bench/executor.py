"""Measures `rota.Executor` beside Dask distributed and a process pool, each with the same number of workers.

It needs the wheel and `dask[distributed]`. It starts a cluster of its own, and checks every result.
"""

import argparse
import concurrent.futures
import contextlib
import hashlib
import json
import logging
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import distributed

import rota

Submit = Callable[..., Any]
Gather = Callable[[list[Any]], list[Any]]
Contender = contextlib.AbstractContextManager[tuple[Submit, Gather]]


def increment(number: int) -> int:
    return number + 1


def echo(data: bytes) -> bytes:
    return data


def own_pid(_: int) -> int:
    time.sleep(0.1)
    return os.getpid()


def run_rota(*arguments: str) -> str:
    return subprocess.check_output([sys.executable, "-m", "rota", *arguments], text=True)


@contextlib.contextmanager
def as_contender(executor: concurrent.futures.Executor) -> Iterator[tuple[Submit, Gather]]:
    with executor:
        yield executor.submit, lambda futures: [future.result() for future in futures]


@contextlib.contextmanager
def dask(kind: type[Any], workers: int) -> Iterator[tuple[Submit, Gather]]:
    """With no dashboard, no hashing of arguments, and one `gather` for all results, which is Dask at its best."""
    settings = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with kind(n_workers=workers, threads_per_worker=1, **settings) as cluster, distributed.Client(cluster) as client:
        yield lambda function, argument: client.submit(function, argument, pure=False), client.gather


def start_workers(submit: Submit, gather: Gather, workers: int) -> set[int]:
    """Returns once each worker has run a call."""
    pids: set[int] = set()
    while len(pids) < workers:
        pids.update(gather([submit(own_pid, number) for number in range(2 * workers)]))
    return pids


def median_seconds(rounds: int, work: Callable[[], Any], is_right: Callable[[Any], bool]) -> float:
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
        if not is_right(result):
            sys.exit("a result is wrong")
    return statistics.median(times)


def measure(contender: Contender, options: argparse.Namespace) -> tuple[float, float, float]:
    """Calls a second; the milliseconds of one call at a time; and the seconds of a large one."""
    with contender as (submit, gather):
        start_workers(submit, gather, options.workers)
        together = median_seconds(
            options.rounds,
            lambda: gather([submit(increment, number) for number in range(options.calls)]),
            lambda results: results == list(range(1, options.calls + 1)),
        )
        alone = median_seconds(50, lambda: gather([submit(increment, 1)]), lambda results: results == [2])
        data = os.urandom(1_000_000) * options.megabytes
        digest = hashlib.sha1(data).digest()
        large = median_seconds(
            options.rounds,
            lambda: gather([submit(echo, data)]),
            lambda results: hashlib.sha1(results[0]).digest() == digest,
        )
    return options.calls / together, alone * 1000, large


def compare(options: argparse.Namespace) -> None:
    workers = options.workers
    spawn = multiprocessing.get_context("spawn")
    contenders: dict[str, Callable[[], Contender]] = {
        "Rota": lambda: as_contender(rota.Executor(workers, idle_timeout=600)),
        "ProcessPoolExecutor": lambda: as_contender(concurrent.futures.ProcessPoolExecutor(workers, spawn)),
        "Dask, LocalCluster": lambda: dask(distributed.LocalCluster, workers),
        "Dask, scheduler apart": lambda: dask(distributed.SubprocessCluster, workers),
    }
    print(f"{options.calls} calls, each submitted separately, on {workers} workers; Dask {distributed.__version__}")
    print(f"{'':24}{'calls a second':>16}{'one at a time':>16}{f'{options.megabytes} MB and back':>18}")
    rates = {}
    for name, contender in contenders.items():
        rates[name], alone_ms, large_s = measure(contender(), options)
        print(f"{name:24}{rates[name]:16,.0f}{alone_ms:13.2f} ms{large_s:16.2f} s", flush=True)
    best_of_dask = max(rate for name, rate in rates.items() if name.startswith("Dask"))
    print(f"Rota does {rates['Rota'] / best_of_dask:.1f} times as many calls a second as the better Dask.")


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def long_map(options: argparse.Namespace) -> None:
    manager = json.loads(run_rota("status", "--json"))["manager"]["pid"]
    executor = rota.Executor(options.workers, idle_timeout=600)
    with as_contender(executor) as (submit, gather):
        workers = start_workers(submit, gather, options.workers)

        def report(done: int) -> None:
            largest = max(map(resident_mib, workers))
            print(f"{done:>12,}{resident_mib(manager):12.1f}{largest:16.1f}{resident_mib(os.getpid()):12.1f}")

        def numbers() -> Iterator[int]:
            # Workers run calls while the map is still being submitted, so this is when to look.
            for number in range(options.map):
                if number % max(options.map // 5, 1) == 0:
                    report(number)
                yield number

        print(f"A map of {options.map:,} calls, with the memory of each process in MiB")
        print(f"{'submitted':>12}{'manager':>12}{'largest worker':>16}{'client':>12}")
        began = time.perf_counter()
        for number, result in enumerate(executor.map(increment, numbers(), progress=False)):
            if result != number + 1:
                sys.exit("a result is wrong")
        seconds = time.perf_counter() - began
        report(options.map)
        print(f"It took {seconds:.1f} s, which is {options.map / seconds:,.0f} calls a second.\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--workers", type=int, default=2, help="for each contender")
    parser.add_argument("--calls", type=int, default=5000, help="in one round")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median is shown")
    parser.add_argument("--megabytes", type=int, default=100, help="the size of the large argument and result")
    parser.add_argument("--map", type=int, default=1_000_000, help="the length of the long map")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.filterwarnings("ignore", "Sending large graph")
    with tempfile.TemporaryDirectory() as home:
        os.environ.pop("ROTA_SOCKET", None)
        os.environ["ROTA_HOME"] = home
        run_rota("up", "--detach", f"--cpus={options.workers}")
        try:
            long_map(options)
            compare(options)
        finally:
            run_rota("down", "--kill")


if __name__ == "__main__":
    main()
