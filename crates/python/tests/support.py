"""Real clusters for the tests, run by the `rota` command of the installed wheel."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROTA = str(Path(sys.executable).with_name("rota"))
PATIENCE_S = 120


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


def kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def memory_kib(pid: int, field: str = "VmRSS") -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


class Cluster:
    """A home in a folder of its own, and the machines that join it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.home = folder / "home"
        self._children: list[subprocess.Popen[Any]] = []

    def up(self, *options: str, config: str = "", on: Sequence[str] = ()) -> "Cluster":
        """Starts it with one node, `first`. Options may replace that node's size."""
        file = self.folder / "rota.toml"
        file.write_text(config)
        self.run("up", "--detach", "--name=first", "--cpus=4", "--mem=8G", f"--config={file}", *options, on=on)
        return self

    def run(self, *arguments: str, home: Path | None = None, on: Sequence[str] = ()) -> str:
        """`on` is a command that runs it elsewhere, as in another network namespace."""
        ran = subprocess.run([*on, ROTA, *arguments], env=self._environment(home), capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def start(self, *arguments: str, home: Path, on: Sequence[str] = ()) -> None:
        """Leaves a daemon running."""
        command = [*on, ROTA, *arguments]
        self._children.append(subprocess.Popen(command, env=self._environment(home), stderr=subprocess.DEVNULL))

    def refusal(self, *arguments: str) -> str:
        """What the command line says when it refuses this."""
        ran = subprocess.run([ROTA, *arguments], env=self._environment(), capture_output=True, text=True)
        assert ran.returncode != 0
        return ran.stderr

    def json(self, *arguments: str) -> Any:
        return json.loads(self.run(*arguments, "--json"))

    def join(self, name: str, *options: str, on: Sequence[str] = ()) -> Path:
        """Adds a node, and gives its home. The cluster must have been given `--listen`."""
        home = self.folder / name
        ticket = self.run("invite", "--agent").strip()
        self.start("agent", "--allow-root", f"--join={ticket}", f"--name={name}", *options, home=home, on=on)
        until(lambda: any(node["name"] == name and not node["reason"] for node in self.json("nodes")))
        return home

    def python(
        self, source: str, home: Path | None = None, on: Sequence[str] = (), **settings: Any
    ) -> "subprocess.Popen[str]":
        """Starts a script, whose functions are then those of `__main__`."""
        script = self.folder / f"script_{len(self._children)}.py"
        script.write_text(textwrap.dedent(source))
        settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": self._environment(home), **settings}
        # A shell has its background commands ignore Ctrl-C.
        command = [*on, "env", "--default-signal=INT", sys.executable, script]
        process = subprocess.Popen(command, cwd=self.folder, text=True, **settings)
        self._children.append(process)
        return process

    def output_of(self, source: str, home: Path | None = None, on: Sequence[str] = ()) -> str:
        process = self.python(source, home, on)
        stdout, stderr = process.communicate(timeout=PATIENCE_S)
        assert process.returncode == 0, stderr
        return stdout

    def manager_pid(self) -> int:
        return self.json("status")["manager"]["pid"]

    def cpus_in_use(self) -> float:
        return sum(node["used"]["cpus"] for node in self.json("nodes"))

    def processes(self, home: Path | None = None) -> list[int]:
        """Those that were started with this home, or with any home in the folder."""
        wanted = os.fsencode(f"\0ROTA_HOME={home}\0" if home else f"\0ROTA_HOME={self.folder}/")
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if wanted in b"\0" + (entry / "environ").read_bytes():
                    found.append(int(entry.name))
        return found

    def destroy(self) -> None:
        def kill_all() -> bool:
            found = self.processes()
            for pid in found:
                kill(pid)
            return not found

        until(kill_all)
        for child in self._children:
            with child:
                child.kill()

    def _environment(self, home: Path | None = None) -> dict[str, str]:
        return {**os.environ, "ROTA_HOME": str(home or self.home)}
