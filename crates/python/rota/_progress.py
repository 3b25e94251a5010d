"""The progress bar of long maps and waits."""

import concurrent.futures
import contextlib
import datetime
import math
import os
import queue
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rota._cluster import note

T = TypeVar("T")

REDRAW_S = 0.2
_LONG_WAIT_S = 2.0
_BAR_COLUMNS = 30
_USUAL_COLUMNS = 80


class Bar:
    """One line on stderr, which the waiting thread draws.

    With `progress` of `None`, it appears only after a while, only on a terminal or in a notebook, and is
    erased at the end. With `True` it appears at once, and stays.
    """

    def __init__(self, progress: bool | None) -> None:
        self.is_wanted = _is_watched() if progress is None else progress
        self._stays = bool(progress)
        self._began = time.monotonic()
        self._draw_at = self._began if progress else self._began + _LONG_WAIT_S
        self._drawn_columns = 0
        self._paused_s = 0.0

    def __enter__(self) -> "Bar":
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn_columns:
            self._write("\n" if self._stays else f"\r{' ' * self._drawn_columns}\r")

    def is_due(self) -> bool:
        return self.is_wanted and time.monotonic() >= self._draw_at

    def show(self, done: int, total: int, status: str = "") -> None:
        """Draws it if that is due, or if it is to stay and is complete."""
        if not self.is_due() and not (self._stays and done == total):
            return
        now = time.monotonic()
        self._draw_at = now + REDRAW_S
        filled = _BAR_COLUMNS * done // max(total, 1)
        elapsed = datetime.timedelta(seconds=int(now - self._began))
        line = f"[{'#' * filled:-<{_BAR_COLUMNS}}] {done}/{total} {elapsed} {status}".rstrip()[: _columns() - 1]
        self._write(f"\r{line:<{self._drawn_columns}}")
        self._drawn_columns = len(line)

    def pause(self, cause: str) -> None:
        """Sleeps for a moment. The cause is told once, when the pauses have grown long."""
        time.sleep(REDRAW_S)
        self._paused_s += REDRAW_S
        if self._paused_s >= _LONG_WAIT_S:
            self._paused_s = -math.inf
            self._write("\n" if self._drawn_columns else "")
            note(cause)

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)


def _is_watched() -> bool:
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return sys.stderr is not None and (is_notebook or sys.stderr.isatty())


def _columns() -> int:
    with contextlib.suppress(OSError, ValueError, AttributeError):
        return os.get_terminal_size(sys.stderr.fileno()).columns or _USUAL_COLUMNS
    return _USUAL_COLUMNS


def as_completed(
    futures: Iterable[concurrent.futures.Future[T]], timeout: float | None = None, *, progress: bool | None = None
) -> Iterator[concurrent.futures.Future[T]]:
    """`concurrent.futures.as_completed`, with a progress bar."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    finished: queue.SimpleQueue[concurrent.futures.Future[T]] = queue.SimpleQueue()
    distinct = dict.fromkeys(futures)
    for future in distinct:
        future.add_done_callback(finished.put)
    total = len(distinct)
    del distinct
    done = 0
    with Bar(progress) as bar:
        while done < total:
            bar.show(done, total)
            try:
                future = finished.get(timeout=min(max(deadline - time.monotonic(), 0), REDRAW_S))
            except queue.Empty:
                if time.monotonic() < deadline:
                    continue
                raise concurrent.futures.TimeoutError(f"{total - done} (of {total}) futures unfinished") from None
            done += 1
            yield future
        bar.show(done, total)
