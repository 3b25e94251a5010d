"""Executors of other users, on other machines and through a router. A machine is a network namespace."""

import os
import subprocess
from collections.abc import Iterator

import pytest

import rota
from calls import pids_at
from support import PATIENCE_S, Cluster, free_address, until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, and iproute2")

MACHINES = ("near", "far", "laptop")
AS_A_USER = ("unshare", "--user", "--map-user=65534", "--map-group=65534")
"""An agent without root runs tasks as itself. This one can still read root's Python."""


class Network:
    """A hub for the manager, and the machines round it. There is no way out."""

    def __init__(self) -> None:
        # A namespace lasts as long as the process that holds it.
        self.holders = {name: subprocess.Popen(["unshare", "--net", "sleep", "9999"]) for name in ("hub", *MACHINES)}
        for name, holder in self.holders.items():
            until(lambda pid=holder.pid: os.readlink(f"/proc/{pid}/exe").endswith("sleep"))
            self.ip(name, "link set lo up")
        self.ip("hub", "link add hub type bridge", "address add 10.9.0.1/24 dev hub", "link set hub up")
        for number, name in enumerate(MACHINES, 11):
            pair = f"link add {name} type veth peer name eth0 netns {self.holders[name].pid}"
            self.ip("hub", pair, f"link set {name} master hub up")
            self.ip(name, f"address add 10.9.0.{number}/24 dev eth0", "link set eth0 up")

    def enter(self, machine: str) -> list[str]:
        return ["nsenter", "--net", f"--target={self.holders[machine].pid}"]

    def ip(self, machine: str, *lines: str) -> None:
        subprocess.run([*self.enter(machine), "ip", "-batch", "-"], input="\n".join(lines), text=True, check=True)


@pytest.fixture
def network(new_cluster: Cluster) -> Iterator[Network]:
    network = Network()
    options = ("--listen=10.9.0.1:7411", "--cpus=1")
    new_cluster.up(*options, config='node_timeout = "5s"', on=network.enter("hub"))
    for name in ("near", "far"):
        new_cluster.join(name, "--cpus=2", "--trust-all-users", on=[*network.enter(name), *AS_A_USER])
    yield network
    for holder in network.holders.values():
        holder.kill()
        holder.wait()


def test_workers_on_other_machines_reach_a_client_beside_the_manager(new_cluster: Cluster, network: Network) -> None:
    source = """
        import os, rota
        with rota.Executor(1, exclude=["first", "near"]) as executor:
            print(executor.submit(os.getenv, "ROTA_NODE").result())
    """
    assert new_cluster.output_of(source, on=network.enter("hub")) == "far\n"


def test_a_users_call_runs_again_when_its_node_is_cut_off(new_cluster: Cluster, network: Network) -> None:
    laptop, gate = new_cluster.folder / "laptop", new_cluster.folder / "gate"
    ticket = new_cluster.run("invite", "--user=ann").strip()
    new_cluster.run("login", ticket, home=laptop, on=network.enter("laptop"))
    source = f"""
        import pathlib, sys, rota
        sys.path.append({os.path.dirname(__file__)!r})
        from calls import held, where
        with rota.Executor(1, cpus=2, prefer="far", max_crashes=1) as executor:
            print(executor.job.user, executor.submit(where).result()[0])
            print(executor.submit(lambda: held(pathlib.Path("gate"), where()[0])).result())
    """
    client = new_cluster.python(source, laptop, on=network.enter("laptop"))
    until(lambda: pids_at(gate) or client.poll() is not None)
    network.ip("hub", "link set far nomaster")
    gate.touch()
    stdout, stderr = client.communicate(timeout=PATIENCE_S)
    assert stdout == "ann far\nnear\n", stderr


def test_calls_and_jobs_go_through_a_router(new_cluster: Cluster, monkeypatch: pytest.MonkeyPatch) -> None:
    member = new_cluster.up(f"--listen={free_address()}", "--trust-all-users", on=AS_A_USER)
    router, config = member.folder / "router", member.folder / "router.toml"
    config.write_text(f"members.a.ticket = '{member.run('invite', '--router-for=ann').strip()}'")
    member.start("router", f"--config={config}", f"--listen={free_address()}", home=router)
    until(lambda: (router / "manager.sock").exists() and " up " in member.run("members", home=router))
    member.run("login", member.run("invite", "--user=ann", home=router).strip(), home=member.folder / "ann")
    monkeypatch.setenv("ROTA_HOME", str(member.folder / "ann"))

    assert rota.submit("echo hello").wait(PATIENCE_S).logs() == "hello\n"
    with rota.Executor(2) as executor:
        assert list(executor.map(abs, range(100), timeout=PATIENCE_S)) == list(range(100))
    with rota.Executor(1, initializer=int, initargs="x") as executor:
        with pytest.raises(rota.BrokenExecutor, match="invalid literal"):
            executor.submit(abs, 1).result(PATIENCE_S)
