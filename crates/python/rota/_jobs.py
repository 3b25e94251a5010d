"""Submitting jobs, and finding them."""

import json
import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Literal, TypeAlias

from rota._cluster import running_cluster
from rota._errors import InvalidError
from rota._handles import Job, State, states_in
from rota._native import Cluster, Draft
from rota._options import Option, text_of, to_words

Word: TypeAlias = str | float | os.PathLike[str]

_LIST_OPTIONS = ("each_line", "each_row")


def submit(
    command: str | Iterable[Word] | None = None,
    *,
    script: str | os.PathLike[str] | Iterable[Word] | None = None,
    **options: Option,
) -> Job:
    """Queues a job, and starts a cluster on this machine if `rota submit` would.

    `command` is a list of words, or one line of shell. In its place, `script` is a file that is read
    now, with its `#ROTA` or `#SBATCH` lines, or a list of that file and its arguments.

    Each option of `rota submit --help` is a keyword, with `_` for `-`. An option that can be repeated
    takes a list or a dict. `array` takes a range or a list of indexes, and `each_line` takes a file or
    the entries themselves.
    """
    words = _program(command, script)
    if isinstance(command, str) and "{}" in command and any(options.get(name) for name in _LIST_OPTIONS):
        raise InvalidError(
            'the shell would run whatever {} stands for; write "$ROTA_ENTRY", or make the command a list of words'
        )
    with ExitStack() as cleanup:
        entries = options.get("each_line")
        if isinstance(entries, Iterable) and not isinstance(entries, str | bytes | Mapping):
            if options.get("list_at_start"):
                raise InvalidError("list_at_start reads a file on a node; give each_line a path")
            options["each_line"] = _write_list(entries, cleanup)
        draft = Draft(words, script is not None, to_words("submit", options))
    for caution in draft.cautions:
        warnings.warn(caution, stacklevel=2)
    cluster = running_cluster()
    return Job(cluster, cluster.submit(draft))


def job(id: int | Literal["last"]) -> Job:
    """The job with this id, or your latest one."""
    cluster = Cluster()
    return Job(cluster, cluster.last_job() if id == "last" else _job_id(id)).refresh()


def jobs(
    *,
    all: bool = False,
    state: State | Iterable[State] | None = None,
    user: str | None = None,
    pool: str | None = None,
    limit: int = 1000,
) -> list[Job]:
    """The latest jobs that wait or run, oldest first. `all` or `state` brings in those that have ended."""
    if limit < 1:
        raise InvalidError("limit must be 1 or more")
    states = states_in(state) or ([] if all else ["pending", "running"])
    cluster = Cluster()
    return [Job(cluster, view["id"], view) for view in json.loads(cluster.jobs(states, user, pool, limit))]


def _job_id(id: int | str) -> int:
    text = text_of("a job's id", id).strip()
    if not text.isdecimal() or int(text) >= 2**64:
        raise InvalidError(f'{id!r} names no job; give its id, or "last"')
    return int(text)


def _program(command: str | Iterable[Word] | None, script: Word | Iterable[Word] | None) -> list[str]:
    if (command is None) == (script is None):
        raise TypeError("give either a command or a script")
    if isinstance(command, str):
        return ["sh", "-c", command]
    program = script if command is None else command
    words = program if isinstance(program, Iterable) and not isinstance(program, str | bytes) else [program]
    return [text_of("the command", word) for word in words]


def _write_list(entries: Iterable[object], cleanup: ExitStack) -> str:
    """Puts the entries in a file that lasts until the clean-up, and gives its path."""
    file = cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="rota-list-"))
    for number, entry in enumerate(entries):
        text = text_of("each_line", entry)
        if not text.strip() or "\n" in text or "\r" in text:
            raise InvalidError(f"entry {number} of each_line is {text!r}; each must be one line that is not blank")
        file.write(os.fsencode(text) + b"\n")
    file.flush()
    return file.name
