"""Workers, nodes, managers and clients that die."""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

import pytest

import rota
from calls import held, pids_at, square, where
from support import PATIENCE_S, Cluster, free_address, is_alive, kill, until


def interpreter(cluster: Cluster, is_old: str) -> Path:
    """A Python that says it is 3.8 wherever the shell's test `is_old` holds."""
    (cluster.folder / "sitecustomize.py").write_text("import sys\nsys.version_info = (3, 8, 0)\n")
    path = cluster.folder / "python"
    path.write_text(f'#!/bin/sh\n{is_old} && export PYTHONPATH={cluster.folder}\nexec {sys.executable} "$@"\n')
    path.chmod(0o755)
    return path


def test_100_000_calls_outlast_killed_workers_a_lost_node_and_a_restart(new_cluster: Cluster) -> None:
    cluster = new_cluster.up(f"--listen={free_address()}", "--cpus=2", config='node_timeout = "5s"')
    doomed_home = cluster.join("doomed", "--cpus=2")
    gates = [cluster.folder / f"gate-{stage}" for stage in range(4)]

    def call(number: int) -> tuple[int, str, int]:
        return (number * number, *where())

    with rota.Executor(4, idle_timeout=PATIENCE_S) as executor:
        # Each stage stops every worker, so that all have started and the next fault cannot come too late.
        stages = []
        for stage, gate in enumerate(gates):
            for _ in range(4):
                executor.submit(held, gate)
            stages.append([executor.submit(call, number) for number in range(stage * 25_000, (stage + 1) * 25_000)])

        def begin(stage: int, workers: int) -> dict[int, str]:
            """Lets a stage run for a little, and gives the node of each worker that has answered."""
            until(lambda: len(pids_at(gates[stage])) >= workers)
            gates[stage].touch()
            answers = [future.result(PATIENCE_S) for future in stages[stage][:3000]]
            return {pid: node for _, node, pid in answers}

        try:
            for pid in begin(0, workers=4):
                kill(pid)
            begin(1, workers=4)
            kill(cluster.manager_pid())
            begin(2, workers=4)
            workers = pids_at(gates[2])
            on_doomed = [pid for pid in workers if b"ROTA_NODE=doomed\0" in Path(f"/proc/{pid}/environ").read_bytes()]
            assert on_doomed
            for pid in cluster.processes(doomed_home) + on_doomed:
                kill(pid)
            kill(next(pid for pid, node in begin(3, workers=2).items() if node == "first"))
        finally:
            for gate in gates:
                gate.touch()
        values = [future.result(PATIENCE_S)[0] for stage in stages for future in stage]

    is_right = values == [number * number for number in range(100_000)]
    assert is_right
    assert cluster.json("status")["manager"]["epoch"] == 2
    until(lambda: {node["name"]: node["state"] for node in cluster.json("nodes")}["doomed"] == "lost")


def test_a_managers_restart_does_not_start_a_call_again(cluster: Cluster) -> None:
    gate = cluster.folder / "gate"
    with rota.Executor(2, max_crashes=1) as executor:
        future = executor.submit(held, gate, "done")
        until(lambda: pids_at(gate))
        kill(cluster.manager_pid())
        # This needs a second worker, and so the new manager.
        assert executor.submit(square, 3).result(PATIENCE_S) == 9
        gate.touch()
        assert (future.result(), len(pids_at(gate))) == ("done", 1)


def test_a_preempted_call_runs_again(new_cluster: Cluster) -> None:
    config = '[pools.urgent]\npriority = 1\npreempt_after = "0s"\n'
    cluster = new_cluster.up("--cpus=1", config=config)
    gate = cluster.folder / "gate"
    with rota.Executor(1, max_crashes=1) as executor:
        future = executor.submit(held, gate, "done")
        until(lambda: pids_at(gate))
        rota.submit(["touch", gate], pool="urgent").wait(PATIENCE_S, check=True)
        assert (future.result(PATIENCE_S), len(set(pids_at(gate)))) == ("done", 2)


def test_a_call_that_keeps_killing_its_worker_fails_alone(cluster: Cluster) -> None:
    def call(number: int) -> int:
        if number == 1500:
            ctypes.string_at(0)
        if number == 1501:
            os._exit(7)
        return number

    with rota.Executor(2) as executor:
        submitted = [executor.submit(call, number) for number in range(3000)]
        errors = {number: error for number, future in enumerate(submitted) if (error := future.exception())}
    assert {number: type(error) for number, error in errors.items()} == dict.fromkeys([1500, 1501], rota.WorkerError)
    assert "the call has ended 3 workers; the last, on first, was killed by signal 11" in str(errors[1500])
    assert "in string_at" in str(errors[1500])
    assert "exited with code 7" in str(errors[1501])


def test_a_call_that_passes_its_memory_fails_alone(cluster: Cluster) -> None:
    def hoard() -> None:
        _kept = b"x" * 300_000_000
        time.sleep(1000)

    with rota.Executor(1, mem="100M") as executor:
        before, greedy, after = executor.submit(square, 2), executor.submit(hoard), executor.submit(square, 3)
        with pytest.raises(rota.WorkerError, match="ran out of memory.*--mem of 100"):
            greedy.result(PATIENCE_S)
        assert (before.result(), after.result()) == (4, 9)


def test_a_call_that_outlasts_a_workers_time_fails(cluster: Cluster) -> None:
    with rota.Executor(1, time="4s") as executor:
        with pytest.raises(rota.WorkerError, match="reached its time limit"):
            executor.submit(time.sleep, 1000).result(PATIENCE_S)


def test_another_version_of_python_gets_a_clear_error(cluster: Cluster) -> None:
    with rota.Executor(2, python=interpreter(cluster, "true")) as executor:
        expected = rf"no worker can start on first.*is Python 3\.8 on this node.*runs Python 3\.{sys.version_info[1]}"
        with pytest.raises(rota.BrokenExecutor, match=f"(?s){expected}"):
            executor.submit(abs, 1).result(PATIENCE_S)
        with pytest.raises(rota.BrokenExecutor):
            executor.submit(abs, 1)
    assert executor.job.refresh().state == "failed"


def test_a_node_with_another_version_is_left_out(new_cluster: Cluster, capsys: pytest.CaptureFixture[str]) -> None:
    cluster = new_cluster.up(f"--listen={free_address()}")
    cluster.join("good", "--cpus=1")
    with rota.Executor(1, python=interpreter(cluster, '[ "$ROTA_NODE" = first ]'), prefer="first") as executor:
        assert executor.submit(os.getenv, "ROTA_NODE").result(PATIENCE_S) == "good"
        until(lambda: "is Python 3.8 on this node" in capsys.readouterr().err)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"python": "/no/such/python"}, "could not be launched"),
        ({"initializer": int, "initargs": ["x"]}, "ValueError: invalid literal"),
        ({"listen": "127.0.0.1:0", "advertise": free_address()}, "cannot reach the client"),
    ],
)
def test_workers_that_cannot_start_say_why(cluster: Cluster, keywords: dict[str, object], cause: str) -> None:
    with rota.Executor(1, **keywords) as executor, pytest.raises(rota.BrokenExecutor, match=cause):
        list(executor.map(abs, range(3), timeout=PATIENCE_S))


def test_a_cancelled_session_fails_its_calls(cluster: Cluster) -> None:
    gate = cluster.folder / "gate"
    with rota.Executor(1) as executor:
        submitted = [executor.submit(held, gate) for _ in range(2)]
        until(lambda: pids_at(gate))
        cluster.run("cancel", str(executor.job.id))
        for future in submitted:
            with pytest.raises(rota.BrokenExecutor, match="it was cancelled"):
                future.result(PATIENCE_S)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_when_the_client_dies_its_workers_end_and_their_grants_are_free(new_cluster: Cluster, blow: int) -> None:
    cluster = new_cluster.up(config='session_timeout = "1h"')
    client = cluster.python("""
        import os, signal, rota
        def stuck(_):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            print(os.getpid())
            signal.pause()
        with rota.Executor(2) as executor:
            list(executor.map(stuck, range(10)))
    """)
    workers = [int(client.stdout.readline()) for _ in range(2)]
    client.send_signal(blow)
    assert client.wait(PATIENCE_S) == -blow
    until(lambda: not any(map(is_alive, workers)))
    until(lambda: cluster.cpus_in_use() == 0 and not rota.jobs())
