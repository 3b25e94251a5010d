"""The command that starts a worker."""

import json
import os
import sys
from collections.abc import Mapping

from rota._native import Draft
from rota._options import Option, to_words

WORKER_OPTIONS = (
    *("name", "pool", "priority"),
    *("cpus", "mem", "gpus", "resource", "time"),
    *("prefer", "require", "exclude", "wait_for_node"),
    *("env", "chdir", "output"),
)
"""The job options that a session's grants can follow."""

# It must run on any Python, so that it can say which that is. The package may not be there to import.
_BOOTSTRAP = """\
import json, sys
version, path, keeps_own_path = json.loads(sys.argv.pop())
own = list(sys.version_info[:2])
if own != version:
    sys.exit("%s is Python %d.%d on this node, and the client runs Python %d.%d. Pickled functions need the same "
             "version: give the executor `python` with the path of one." % tuple([sys.executable] + own + version))
sys.path[:] = path + (sys.path if keeps_own_path else [])
import rota._worker
rota._worker.main()
"""


def worker_draft(python: str | os.PathLike[str] | None, options: Mapping[str, Option]) -> Draft:
    """A job of one task, which is a worker that imports from where this process does."""
    name = os.path.basename(sys.argv[0]) if sys.argv and sys.argv[0].endswith(".py") else "python"
    words = to_words("submit", {**options, "name": options.get("name") or name})
    for keyword, value in options.items():
        if keyword not in WORKER_OPTIONS and value is not None:
            raise TypeError(f"{keyword} is for jobs; an executor takes {', '.join(WORKER_OPTIONS)}")
    path = [os.path.abspath(entry) for entry in sys.path]
    # Another installation brings its own packages, and lacks only the folder of the client's script.
    settings = [sys.version_info[:2], path if python is None else path[:1], python is not None]
    return Draft([os.fspath(python or sys.executable), "-c", _BOOTSTRAP, json.dumps(settings)], False, words)
