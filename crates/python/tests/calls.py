"""Functions that workers import. They are kept apart from the tests so that a worker need not load pytest."""

import os
import threading
import time
from pathlib import Path
from typing import NoReturn


def square(number: int) -> int:
    return number * number


def inverse(number: int) -> float:
    return 1 / number


def where() -> tuple[str, int]:
    return os.environ["ROTA_NODE"], os.getpid()


def held(gate: Path, value: object = None) -> object:
    """Adds its pid to `GATE.started`, and returns once the gate exists."""
    with open(f"{gate}.started", "a") as started:
        print(os.getpid(), file=started)
    while not gate.exists():
        time.sleep(0.01)
    return value


def pids_at(gate: Path) -> list[int]:
    """The processes that have begun to wait at a gate."""
    started = Path(f"{gate}.started")
    return [int(line) for line in started.read_text().split()] if started.exists() else []


def fail(kind: type[BaseException], *args: object) -> NoReturn:
    raise kind(*args)


def new_lock() -> object:
    return threading.Lock()


class QuotaError(Exception):
    """Its `args` are not what its `__init__` takes, so plain pickling cannot rebuild it."""

    def __init__(self, user: str, limit: int) -> None:
        super().__init__(f"{user} is past {limit}")
        self.limit = limit
