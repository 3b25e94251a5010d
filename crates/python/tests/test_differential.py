"""Each scenario runs on a `ProcessPoolExecutor` and on a `rota.Executor`, and must observe the same."""

import asyncio
import concurrent.futures as futures
import multiprocessing
import threading
from collections.abc import Callable
from pathlib import Path

import pytest

import rota
from calls import fail, held, inverse, new_lock, pids_at, square
from support import PATIENCE_S, Cluster, until

WORKERS = 2
QUEUED = 12
"""More calls than a process pool hands to its workers in advance."""


def outcome(action: Callable[..., object], *args: object, **kwargs: object) -> object:
    """What it returns, or the nearest standard class of what it raises, with the arguments of that."""
    try:
        return action(*args, **kwargs)
    except BaseException as error:
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ != "rota")
        return kind, error.args


def occupy(executor: futures.Executor, gate: Path) -> list[futures.Future[object]]:
    """Makes every worker wait at the gate, with more calls queued behind."""
    submitted = [executor.submit(held, gate, number) for number in range(QUEUED)]
    until(lambda: len(pids_at(gate)) == WORKERS)
    return submitted


def maps(executor: futures.Executor, gate: Path) -> object:
    return [
        list(executor.map(square, range(2000))),
        list(executor.map(pow, range(9), (power for power in range(7)))),
        list(executor.map(square, range(100), chunksize=7)),
        list(executor.map(square, [])),
        outcome(executor.map, square, [1], chunksize=0),
        outcome(executor.map, square, 5),
        executor.submit(int, "ff", base=16).result(),
        executor.submit(dict, fn=1, self=2).result(),
    ]


def a_map_stops_at_its_first_exception(executor: futures.Executor, gate: Path) -> object:
    results = executor.map(inverse, [1, 2, 0, 4])
    return [outcome(next, results) for _ in range(5)]


def exceptions(executor: futures.Executor, gate: Path) -> object:
    raising = [(ValueError, "bad", 3), (KeyError, "k"), (OSError, 2, "gone"), (SystemExit, 4), (KeyboardInterrupt,)]
    submitted = [executor.submit(fail, *arguments) for arguments in raising]
    submitted += [executor.submit(square), executor.submit(new_lock), executor.submit(square, threading.Lock())]
    return [
        [outcome(future.result) for future in submitted],
        [(future.done(), future.cancelled(), future.running(), future.cancel()) for future in submitted],
        "raise kind(*args)" in str(submitted[0].exception().__cause__),
        executor.submit(square, 3).result(),
    ]


def timeouts(executor: futures.Executor, gate: Path) -> object:
    first, *_ = submitted = occupy(executor, gate)
    results = executor.map(square, range(5), timeout=0.05)
    seen = [
        outcome(first.result, timeout=0.05),
        outcome(first.exception, timeout=0),
        outcome(list, futures.as_completed(submitted, timeout=0.05)),
        len(futures.wait(submitted, timeout=0.05).not_done),
        outcome(next, results),
        outcome(next, results),
    ]
    gate.touch()
    return seen, [future.result() for future in submitted]


def cancelling(executor: futures.Executor, gate: Path) -> object:
    first, *_, last = submitted = occupy(executor, gate)
    called = []
    last.add_done_callback(lambda future: called.append(future.cancelled()))
    seen = [
        (first.running(), first.cancel(), first.cancelled()),
        (last.running(), last.cancel(), last.cancel(), last.cancelled(), last.done(), last.running()),
        outcome(last.result),
        outcome(last.exception),
    ]
    gate.touch()
    done = futures.wait(submitted, timeout=PATIENCE_S).done
    executor.shutdown()
    return seen, called, len(done), len(pids_at(gate))


def a_closed_map_runs_no_more(executor: futures.Executor, gate: Path) -> object:
    gates = [gate.parent, *[gate] * 50]
    results = executor.map(held, gates)
    next(results)
    results.close()
    gate.touch()
    executor.shutdown()
    return len(pids_at(gate)) < QUEUED


def waiting_for_the_first_exception(executor: futures.Executor, gate: Path) -> object:
    submitted = [executor.submit(held, gate), executor.submit(inverse, 0)]
    done = futures.wait(submitted, return_when=futures.FIRST_EXCEPTION).done
    gate.touch()
    return [future in done for future in submitted]


def shutdown_waits_for_every_call(executor: futures.Executor, gate: Path) -> object:
    submitted = occupy(executor, gate)
    threading.Timer(0.1, gate.touch).start()
    executor.shutdown()
    return [
        [outcome(future.result, timeout=0) for future in submitted],
        outcome(executor.submit, square, 1),
        outcome(executor.map, square, [1]),
        outcome(executor.shutdown),
    ]


def shutdown_without_waiting(executor: futures.Executor, gate: Path) -> object:
    submitted = occupy(executor, gate)
    executor.shutdown(wait=False)
    seen = [any(future.done() for future in submitted), outcome(executor.submit, square, 1)]
    gate.touch()
    return seen, [future.result() for future in submitted]


def shutdown_cancels_what_waits(executor: futures.Executor, gate: Path) -> object:
    first, second, *_, last = occupy(executor, gate)
    last.add_done_callback(lambda _: gate.touch())
    executor.shutdown(cancel_futures=True)
    return first.result(timeout=0), second.result(timeout=0), last.cancelled()


def a_callback_that_raises_harms_nothing(executor: futures.Executor, gate: Path) -> object:
    later = futures.Future()
    future = executor.submit(held, gate, 1)
    future.add_done_callback(lambda _: 1 / 0)
    future.add_done_callback(lambda _: later.set_result(executor.submit(square, 4)))
    gate.touch()
    return future.result(), later.result(PATIENCE_S).result(PATIENCE_S)


def under_asyncio(executor: futures.Executor, gate: Path) -> object:
    async def gather() -> list[int]:
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(executor, square, number) for number in range(20)))

    return asyncio.run(gather())


@pytest.mark.parametrize(
    "scenario",
    [
        maps,
        a_map_stops_at_its_first_exception,
        exceptions,
        timeouts,
        cancelling,
        a_closed_map_runs_no_more,
        waiting_for_the_first_exception,
        shutdown_waits_for_every_call,
        shutdown_without_waiting,
        shutdown_cancels_what_waits,
        a_callback_that_raises_harms_nothing,
        under_asyncio,
    ],
)
def test_it_behaves_as_a_process_pool(cluster: Cluster, scenario: Callable[[futures.Executor, Path], object]) -> None:
    def observe(executor: futures.Executor, name: str) -> object:
        gate = cluster.folder / name / "gate"
        gate.parent.mkdir()
        with executor:
            try:
                return scenario(executor, gate)
            finally:
                gate.touch()

    expected = observe(futures.ProcessPoolExecutor(WORKERS, multiprocessing.get_context("fork")), "pool")
    assert observe(rota.Executor(WORKERS), "rota") == expected
