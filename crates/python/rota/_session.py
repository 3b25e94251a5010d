"""An executor's session, and the thread that hands its results to those who wait for them."""

import atexit
import contextlib
import itertools
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, Protocol

from rota._cluster import command_path, note
from rota._errors import BrokenExecutor, WorkerError
from rota._native import Function, Pool
from rota._pickling import load_exception

_MOST_WAITING_BYTES = 512 << 20
"""Submitting waits while the calls that no worker has take up more than this."""
_ROOM_POLL_S = 0.01


class Receiver(Protocol):
    """Hears how a call has ended, once. A call that it has cancelled itself is not told."""

    def call_returned(self, call: int, value: Any) -> None: ...
    def call_raised(self, call: int, error: BaseException) -> None: ...
    def call_cancelled(self, call: int) -> None: ...


class Session:
    """The calls of one executor that have not ended. It outlives an executor that is dropped."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.new_call: Callable[[], int] = itertools.count().__next__
        self._receivers: dict[int, Receiver] = {}
        self._is_closed = False
        self._broken_by: str | None = None
        self._pid = os.getpid()
        self._ended = threading.Event()
        self._watchdog = _start_watchdog(pool.job())
        self._thread = threading.Thread(target=self._run, name="rota-results", daemon=True)
        _open_sessions.add(self)
        self._thread.start()

    def check_open(self) -> None:
        if self._broken_by is not None:
            raise BrokenExecutor(self._broken_by)
        if self._is_closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if self._pid != os.getpid():
            raise RuntimeError("an executor cannot be used after a fork; make a new one in this process")

    def submit(self, call: int, function: Function, arguments: bytes, receiver: Receiver) -> None:
        if self.pool.waiting_bytes() > _MOST_WAITING_BYTES:
            self._wait_for_room()
        self._receivers[call] = receiver
        if not self.pool.submit(call, function, arguments):
            self._receivers.pop(call, None)
            self.check_open()
            raise BrokenExecutor("the executor has ended")

    def cancel(self, call: int) -> bool:
        """Drops a call if no worker has it, and says whether it did."""
        return self.pool.cancel(call) and self._receivers.pop(call, None) is not None

    def close(self, cancels_waiting: bool = False) -> None:
        if self._pid == os.getpid():
            self._is_closed = True
            self.pool.close(cancels_waiting)

    def abort(self) -> None:
        self.close()
        if self._pid == os.getpid():
            self.pool.abort()

    def join(self) -> None:
        """Waits until every call and worker has ended. Ctrl-C ends them at once."""
        if self._pid != os.getpid() or threading.current_thread() is self._thread:
            return
        try:
            self._ended.wait()
        except KeyboardInterrupt:
            self.abort()
            raise

    def _wait_for_room(self) -> None:
        # A callback runs on the thread that takes results, which must not stand still.
        if threading.current_thread() is not self._thread:
            while self.pool.waiting_bytes() > _MOST_WAITING_BYTES and not self._ended.is_set():
                time.sleep(_ROOM_POLL_S)

    def _run(self) -> None:
        try:
            while self._broken_by is None and self._take_events():
                pass
        finally:
            _stop_watchdog(self._watchdog)
            _open_sessions.discard(self)
            self._ended.set()

    def _take_events(self) -> bool:
        events = self.pool.next_events()
        for kind, call, payload in events:
            try:
                self._handle(kind, call, payload)
            except BaseException:
                # Neither a callback nor a closed stream may keep the other calls from their results.
                with contextlib.suppress(OSError, ValueError):
                    traceback.print_exc()
        return bool(events)

    def _handle(self, kind: int, call: int, payload: bytes) -> None:
        if kind == Pool.RETURNED:
            receiver = self._receivers.pop(call)
            try:
                value = pickle.loads(payload)
            except BaseException as error:
                receiver.call_raised(call, error)
            else:
                receiver.call_returned(call, value)
        elif kind == Pool.RAISED:
            self._receivers.pop(call).call_raised(call, load_exception(payload))
        elif kind == Pool.FAILED:
            self._receivers.pop(call).call_raised(call, WorkerError(payload.decode()))
        elif kind == Pool.CANCELLED:
            self._receivers.pop(call).call_cancelled(call)
        elif kind == Pool.NOTICE:
            note(payload.decode())
        elif kind == Pool.BROKEN:
            self._break(payload.decode())
        else:
            stream = sys.stdout if kind == Pool.STDOUT else sys.stderr
            print(payload.decode(errors="replace"), end="", file=stream, flush=True)

    def _break(self, cause: str) -> None:
        self._broken_by = cause
        for call in list(self._receivers):
            if receiver := self._receivers.pop(call, None):
                receiver.call_raised(call, BrokenExecutor(cause))


def _start_watchdog(job: int) -> subprocess.Popen[bytes]:
    """A shell that cancels the session if this process dies.

    The workers end without it. Their grants would be held until the session timed out.
    """
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read -r line || exec "$0" cancel "$1"', command_path(), str(job)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def _stop_watchdog(watchdog: subprocess.Popen[bytes]) -> None:
    watchdog.communicate(b"\n")


_open_sessions: set[Session] = set()


@atexit.register
def _finish_at_exit() -> None:
    """The interpreter waits for calls that are left, as it does for a process pool's, unless Ctrl-C ends it."""
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for session in list(_open_sessions):
        if is_interrupted:
            session.abort()
        session.close()
        session.join()
