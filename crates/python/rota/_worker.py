"""A worker's process: it runs one call after another, until its client says to stop."""

import faulthandler
import functools
import io
import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from rota._native import Link
from rota._pickling import dump_exception, dump_value

_FUNCTIONS_KEPT = 8


@dataclass
class Setup:
    """What a client tells each new worker."""

    initializer: Callable[..., object] | None
    initargs: tuple[Any, ...]
    forwards_output: bool


def main() -> None:
    # A crash then leaves a traceback on stderr, whose end the client shows.
    faulthandler.enable()
    try:
        link = Link(sys.stdin.buffer.read())
    except OSError as error:
        sys.exit(str(error))
    # Stdin holds the client's secret, which is no business of a call's children.
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    setup: Setup = pickle.loads(link.setup())
    if setup.forwards_output:
        _forward_output(link)
    try:
        _Worker(link, setup).serve()
    finally:
        _restore_output()


class _Worker:
    def __init__(self, link: Link, setup: Setup) -> None:
        self._link = link
        self._node = os.environ.get("ROTA_NODE", "a node")
        self._streams = (sys.stdout, sys.stderr)
        self._kept: dict[int, Callable[..., Any]] = {}
        self._initialized: dict[str, Any] = {}
        if setup.initializer is not None:
            setup.initializer(*setup.initargs)
            self._initialized = _main_globals(setup.initializer)

    def serve(self) -> None:
        self._link.ready()
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        """Runs one call, and lets go of all that it held. Says whether there was one."""
        call = self._link.next_call()
        if call is None:
            return False
        try:
            function = self._kept.get(call[0]) or self._load_function(call[0])
            args, kwargs = pickle.loads(call[1])
            del call
            result = function(*args, **kwargs)
            del args, kwargs
            has_raised, payload = False, dump_value(result)
            del result
        except BaseException as error:
            # The first frame is this one.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            has_raised, payload = True, dump_exception(error, self._node)
        for stream in self._streams:
            if not stream.closed:
                stream.flush()
        self._link.finish(has_raised, payload)
        return True

    def _load_function(self, id: int) -> Callable[..., Any]:
        function: Callable[..., Any] = pickle.loads(self._link.function())
        _main_globals(function).update(self._initialized)
        # As in a process pool, globals last from call to call, and the state of a callable does not.
        if type(function) is FunctionType and function.__closure__ is None:
            if len(self._kept) == _FUNCTIONS_KEPT:
                del self._kept[next(iter(self._kept))]
            self._kept[id] = function
        return function


def _main_globals(function: Callable[..., Any]) -> dict[str, Any]:
    """The globals of a function of the client's `__main__`. Each pickle brings a copy of its own."""
    while isinstance(function, functools.partial):
        function = function.func
    scope: dict[str, Any] = getattr(function, "__globals__", {})
    return scope if scope.get("__name__") == "__main__" else {}


class _ClientStream(io.RawIOBase):
    """The client's stdout or stderr. Its descriptor, for a child to inherit, is the worker's own."""

    def __init__(self, link: Link, descriptor: int) -> None:
        self._link = link
        self._descriptor = descriptor
        self._pid = os.getpid()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        # A forked child has no thread to send anything.
        if os.getpid() != self._pid:
            return os.write(self._descriptor, data)
        self._link.print(self._descriptor == 2, bytes(data))
        return len(data)


def _forward_output(link: Link) -> None:
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(
            io.BufferedWriter(_ClientStream(link, descriptor)), "utf-8", "backslashreplace", line_buffering=True
        )
        for descriptor in (1, 2)
    )


def _restore_output() -> None:
    """What ends a worker is then printed where the client looks for it."""
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
