"""Finding the `rota` command, and starting a cluster with it."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

from rota._errors import Error, for_code
from rota._native import Cluster

_CODES_BY_EXIT = {2: "invalid", 3: "unreachable"}


@functools.cache
def command_path() -> str:
    """The `rota` that was installed with this module, or else the one on the PATH."""
    # This import is slow, and workers never need it.
    from importlib import metadata

    packages = Path(__file__).parent.parent
    # `pip install --target` puts it in the first place, and records another.
    candidates = [str(packages / "bin" / "rota")]
    for distribution in metadata.distributions(name="rota", path=[str(packages)]):
        candidates += [str(file.locate()) for file in distribution.files or [] if file.name == "rota"]
    for candidate in [*candidates, "rota"]:
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    raise Error("the `rota` command is missing; install the package again")


def running_cluster() -> Cluster:
    """The cluster that the `rota` command would use. It is started if `rota run` would start it."""
    cluster = Cluster()
    if cluster.is_down():
        started = subprocess.run(
            [command_path(), "autostart"], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if started.returncode != 0:
            message = started.stderr.rpartition("rota: ")[2].strip()
            raise for_code(_CODES_BY_EXIT.get(started.returncode, "refused"), message)
        print(started.stderr, end="", file=sys.stderr)
    return cluster


def note(message: str) -> None:
    """Tells the user something, as the command line does."""
    print(f"rota: {message}", file=sys.stderr, flush=True)
