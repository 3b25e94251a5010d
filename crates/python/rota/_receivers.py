"""Where results go: a future for a single call, and one table for all the calls of a map."""

import collections
import concurrent.futures
import threading
import time
from collections.abc import Generator, Iterator
from typing import Any, TypeVar

from rota._progress import REDRAW_S, Bar
from rota._session import Session

T = TypeVar("T")


class Future(concurrent.futures.Future[T]):
    """A future that asks its pool whether it runs, since a call may go back to the queue."""

    def __init__(self, session: Session, call: int) -> None:
        super().__init__()
        self._session = session
        self._call = call

    def cancel(self) -> bool:
        if not self.done() and self._session.cancel(self._call):
            self.call_cancelled(self._call)
        return self.cancelled()

    def running(self) -> bool:
        return not self.done() and not self._session.pool.is_waiting(self._call)

    def call_returned(self, call: int, value: T) -> None:
        self.set_result(value)

    def call_raised(self, call: int, error: BaseException) -> None:
        self.set_exception(error)

    def call_cancelled(self, call: int) -> None:
        super().cancel()
        # Only this wakes `concurrent.futures.wait`.
        self.set_running_or_notify_cancel()


class Mapping:
    """The calls of one map, in order. A future for each would take ten times the memory."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._unread: collections.deque[int] = collections.deque()
        self._outcomes: dict[int, tuple[Any, BaseException | None]] = {}
        self._awaited: int | None = None
        self._arrived = threading.Event()
        self._total = 0

    def new_call(self) -> int:
        call = self._session.new_call()
        self._unread.append(call)
        self._total += 1
        return call

    def call_returned(self, call: int, value: Any) -> None:
        self._record(call, value, None)

    def call_raised(self, call: int, error: BaseException) -> None:
        self._record(call, None, error)

    def call_cancelled(self, call: int) -> None:
        self._record(call, None, concurrent.futures.CancelledError())

    def results(
        self, submissions: Iterator[None], deadline: float, progress: bool | None
    ) -> Generator[Any, None, None]:
        """Gives the results, and takes a step of `submissions` for each. What is left at the end is cancelled."""
        try:
            with Bar(progress) as bar:
                while self._unread:
                    next(submissions, None)
                    yield self._next_result(deadline, bar)
                self._show(bar)
        finally:
            self.cancel()

    def cancel(self) -> None:
        while self._unread:
            self._session.cancel(self._unread.pop())

    def _record(self, call: int, value: Any, error: BaseException | None) -> None:
        self._outcomes[call] = (value, error)
        if call == self._awaited:
            self._arrived.set()

    def _next_result(self, deadline: float, bar: Bar) -> Any:
        call = self._awaited = self._unread[0]
        while True:
            if bar.is_due():
                self._show(bar)
            if call in self._outcomes:
                break
            if time.monotonic() >= deadline:
                raise concurrent.futures.TimeoutError
            self._arrived.wait(min(deadline - time.monotonic(), REDRAW_S))
            self._arrived.clear()
        value, error = self._outcomes.pop(self._unread.popleft())
        if error is not None:
            raise error
        return value

    def _show(self, bar: Bar) -> None:
        done = self._total - len(self._unread) + len(self._outcomes)
        workers = self._session.pool.workers()
        bar.show(done, self._total, f"on {workers} worker{'' if workers == 1 else 's'}")
