"""What `rota.Executor` does beyond a process pool: grants, pickling by value, and its channel."""

import hashlib
import os
import pty
import socket
import threading
from pathlib import Path

import pytest

import rota
from calls import QuotaError, fail, held, pids_at, square, where
from support import PATIENCE_S, Cluster, free_address, is_alive, memory_kib, until


def test_workers_are_grants_that_come_and_go_with_the_calls(new_cluster: Cluster) -> None:
    cluster = new_cluster.up(config="[pools.small]\nmax = { cpus = 3 }\n")
    gate = cluster.folder / "gate"
    with rota.Executor(10, cpus=1.5, pool="small", name="sums", idle_timeout=0.2) as executor:
        listed = cluster.json("job", str(executor.job.id))
        assert (listed["kind"], listed["name"], listed["pool"]) == ("session", "sums", "small")
        assert cluster.cpus_in_use() == 0

        results = executor.map(held, [gate] * 6, range(6))
        until(lambda: len(pids_at(gate)) == 2)
        assert (executor.workers, cluster.cpus_in_use()) == (2, 3)
        gate.touch()
        assert list(results) == list(range(6))
        assert len(set(pids_at(gate))) == 2

        until(lambda: cluster.cpus_in_use() == 0)
        assert not any(map(is_alive, pids_at(gate)))
        assert executor.submit(square, 5).result() == 25
    assert executor.job.refresh().state == "succeeded"


def test_an_executor_that_could_never_run_is_refused(cluster: Cluster) -> None:
    for kind, message, keywords in [
        (rota.Error, "could never run", {"cpus": 64}),
        (rota.Error, "there is no pool", {"pool": "nowhere"}),
        (rota.InvalidError, "cannot listen on", {"listen": "127.0.0.1"}),
        (ValueError, "max_workers", {"max_workers": 0}),
        (TypeError, "array is for jobs", {"array": range(3)}),
        (TypeError, "did you mean mem", {"memo": "1G"}),
    ]:
        with pytest.raises(kind, match=message):
            rota.Executor(**keywords)
    assert rota.jobs(all=True) == []


def test_functions_of_a_script_travel_as_they_are_when_submitted(cluster: Cluster) -> None:
    (cluster.folder / "beside.py").write_text("OFFSET = 100\n")
    cluster.output_of("""
        import dataclasses, functools, os
        import beside, rota

        SCALE, TABLE, MODEL = 2, [0], None

        def helper(x): return x * SCALE
        def scaled(x): return helper(x) + beside.OFFSET
        def from_table(): return TABLE[0]
        def factorial(n): return n * factorial(n - 1) if n else 1
        def load(name):
            global MODEL
            MODEL = name
        def predict(x): return MODEL, x

        @dataclasses.dataclass
        class Counter:
            count: int = 0
            def __call__(self):
                self.count += 1
                return self

        with rota.Executor(1, initializer=load, initargs=["tree"], env={"WORD": "hi"}) as executor:
            futures = []
            for SCALE in (2, 2, 3):
                TABLE[0] += 1
                futures += [executor.submit(scaled, 10), executor.submit(from_table)]
            assert [future.result() for future in futures] == [120, 1, 120, 2, 130, 3]

            def closures():
                read = lambda: number
                for number in range(3):
                    yield executor.submit(read)
            assert [future.result() for future in list(closures())] == [0, 1, 2]

            counter = Counter()
            assert [executor.submit(counter).result() for _ in range(2)] == [Counter(1), Counter(1)]
            assert executor.submit(factorial, 5).result() == 120
            assert executor.submit(lambda: lambda x: x + 1).result()(1) == 2
            assert executor.submit(functools.partial(predict, 1)).result() == ("tree", 1)
            assert executor.submit(lambda: (os.environ["WORD"], os.getcwd())).result() == ("hi", os.getcwd())
    """)


def test_any_exception_comes_back_with_its_traceback(cluster: Cluster) -> None:
    with rota.Executor(1) as executor:
        error = executor.submit(fail, QuotaError, "ann", 5).exception()
        assert (type(error), str(error), error.limit) == (QuotaError, "ann is past 5", 5)
        assert "on first" in str(error.__cause__)
        assert 'calls.py", line' in str(error.__cause__)

        error = executor.submit(lambda: fail(ValueError, threading.Lock())).exception()
        assert isinstance(error, rota.Error)
        assert "cannot be pickled: ValueError" in str(error)
        assert "in fail" in str(error.__cause__)


def test_what_a_call_prints_reaches_the_client_or_a_file(cluster: Cluster) -> None:
    printed = cluster.output_of("""
        import rota
        with rota.Executor(1) as executor:
            executor.submit(print, "é", end="!").result()
        with rota.Executor(1, output="workers.txt") as executor:
            executor.submit(print, "kept")
    """)
    assert (printed, (cluster.folder / "workers.txt").read_text()) == ("é!", "kept\n")


def test_calls_behind_a_slow_one_go_to_another_worker(cluster: Cluster) -> None:
    gate = cluster.folder / "gate"
    with rota.Executor(2) as executor:
        # Short calls have many sent ahead, so the slow one lands in front of some.
        before = executor.map(square, range(3000))
        slow = executor.submit(held, gate)
        after = executor.map(square, range(3000), timeout=PATIENCE_S)
        try:
            assert list(after) == list(before)
            assert not slow.done()
        finally:
            gate.touch()


def test_arguments_and_results_of_100_mb(cluster: Cluster) -> None:
    data = os.urandom(1_000_000) * 100
    with rota.Executor(1) as executor:
        digest, echo = executor.submit(lambda data: (hashlib.sha1(data).digest(), data), data).result()
    is_intact = (digest, echo) == (hashlib.sha1(data).digest(), data)
    assert is_intact


def test_a_long_map_grows_neither_a_worker_nor_the_manager(cluster: Cluster) -> None:
    with rota.Executor(1, idle_timeout=PATIENCE_S) as executor:
        assert sum(executor.map(abs, range(5000))) == sum(range(5000))
        pids = [executor.submit(where).result()[1], cluster.manager_pid()]
        before = [memory_kib(pid) for pid in pids]
        # Keeping the calls would take 50 MB.
        assert sum(executor.map(len, (b"x" * 1000 for _ in range(50_000)))) == 50_000_000
        assert all(memory_kib(pid, "VmHWM") - kib < 10_000 for pid, kib in zip(pids, before, strict=True))


def test_a_map_with_a_buffer_reads_only_so_far_ahead(cluster: Cluster) -> None:
    numbers = iter(range(10**12))
    with rota.Executor(1) as executor:
        results = executor.map(square, numbers, buffersize=4)
        assert [next(results) for _ in range(3)] == [0, 1, 4]
        assert next(numbers) == 7


def test_calls_stay_out_of_the_store_and_strangers_off_the_port(new_cluster: Cluster) -> None:
    cluster = new_cluster.up()
    secret = os.urandom(16).hex()
    host, port = free_address().split(":")
    with rota.Executor(1, listen=f"{host}:{port}") as executor:
        with socket.create_connection((host, int(port)), timeout=PATIENCE_S) as stranger:
            future = executor.submit(lambda text: text * 2, secret)
            stranger.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert secret.encode() not in stranger.makefile("rb").read()
        assert future.result() == secret * 2
        assert executor.submit(lambda: Path("/dev/stdin").read_bytes()).result() == b""
    files = [path for path in cluster.home.rglob("*") if path.is_file()]
    assert any(path.name == "rota.db" for path in files)
    assert not any(secret.encode() in path.read_bytes() for path in files)


def test_calls_that_are_left_are_finished_at_exit(cluster: Cluster) -> None:
    cluster.output_of("""
        import pathlib, rota
        rota.Executor(1).submit(pathlib.Path("dropped").touch)
        kept = rota.Executor(1)
        kept.submit(pathlib.Path("kept").touch)
    """)
    assert (cluster.folder / "dropped").exists() and (cluster.folder / "kept").exists()
    assert [job.state for job in rota.jobs(all=True)] == ["succeeded", "succeeded"]


def test_a_bar_is_drawn_when_it_is_asked_for(cluster: Cluster, capsys: pytest.CaptureFixture[str]) -> None:
    with rota.Executor(2) as executor:
        list(executor.map(square, range(30)))
        assert "[" not in capsys.readouterr().err
        list(executor.map(square, range(30), progress=True))
        submitted = [executor.submit(square, number) for number in range(7)]
        assert set(rota.as_completed(submitted, progress=True)) == set(submitted)
    rota.submit(["true"], array=range(5)).wait(progress=True)
    last_drawn = [line.rpartition("\r")[2] for line in capsys.readouterr().err.split("\n") if "\r" in line]
    assert [line.split()[:2] for line in last_drawn] == [[f"[{'#' * 30}]", f"{n}/{n}"] for n in (30, 7, 5)]


def test_a_long_map_draws_a_bar_on_a_terminal(cluster: Cluster) -> None:
    screen, terminal = pty.openpty()
    source = """
        import os, time, rota
        def call(is_slow):
            while is_slow and not os.path.exists("gate"):
                time.sleep(0.01)
        with rota.Executor(2) as executor:
            list(executor.map(call, [True, False, False]))
    """
    client = cluster.python(source, stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"] 2/3 " not in shown:
        shown += os.read(screen, 1000)
    (cluster.folder / "gate").touch()
    assert client.wait(PATIENCE_S) == 0
    os.close(screen)
