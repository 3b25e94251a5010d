"""The fields of `--json`, as the attributes of a handle."""

import abc
import datetime
import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

T = TypeVar("T")
V = TypeVar("V", bound="View")

_FRESH_S = 0.1
"""A view that is younger than this is not read again, so that several attributes cost one call."""


class View(abc.ABC):
    """A job or a task as the manager last showed it. Until it has ended, its attributes follow it."""

    def __init__(self, fields: dict[str, Any] | None) -> None:
        self._fields = fields
        self._read_at = time.monotonic()

    @abc.abstractmethod
    def _read(self) -> str:
        """Asks the manager for the JSON."""

    def refresh(self: V) -> V:
        """Reads it again, even if it has ended: someone else may have retried it."""
        self._take(self._read())
        return self

    def done(self) -> bool:
        """Whether it has ended, in whatever way."""
        return has_ended(self._current())

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints of it."""
        return dict(self._current())

    def _take(self, document: str) -> dict[str, Any]:
        fields: dict[str, Any] = json.loads(document)
        self._fields = fields
        self._read_at = time.monotonic()
        return fields

    def _forget(self) -> None:
        self._fields = None

    def _current(self) -> dict[str, Any]:
        fields = self._fields
        if fields is not None and (has_ended(fields) or time.monotonic() - self._read_at < _FRESH_S):
            return fields
        return self._take(self._read())

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Any field that has no attribute of its own. A type checker still catches a misspelt one."""
            if name.startswith("_") or name not in self._current():
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            return self._current()[name]


def has_ended(fields: dict[str, Any]) -> bool:
    return fields["state"] not in ("pending", "running")


class Field(Generic[T]):
    """An attribute that is the field of the same name, or of `key`."""

    def __init__(self, convert: Callable[[Any], T] = lambda value: value, key: str | None = None) -> None:
        self._convert = convert
        self._key = key

    def __set_name__(self, owner: type[View], name: str) -> None:
        self._key = self._key or name

    @overload
    def __get__(self, view: None, owner: type[View]) -> "Field[T]": ...
    @overload
    def __get__(self, view: View, owner: type[View]) -> T: ...
    def __get__(self, view: View | None, owner: type[View]) -> "T | Field[T]":
        if view is None or self._key is None:
            return self
        return self._convert(view._current().get(self._key))


def to_datetime(text: str | None) -> datetime.datetime | None:
    """Reads RFC 3339 in UTC, which `fromisoformat` does only from Python 3.11."""
    if text is None:
        return None
    whole, _, fraction = text.removesuffix("Z").partition(".")
    return datetime.datetime.fromisoformat(f"{whole}.{fraction[:6]:0<6}+00:00")
