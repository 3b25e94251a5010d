"""Values and exceptions as they travel between a client and its workers."""

import pickle
import traceback
from typing import Any

import cloudpickle

from rota._errors import Error

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})
"""Types that refer to nothing and never change."""


def dump_value(value: object) -> bytes:
    # Setting cloudpickle up costs more than all the rest of a short call.
    if type(value) in ATOMS:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    pickled: bytes = cloudpickle.dumps(value)
    return pickled


def dump_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    if not kwargs and ATOMS.issuperset(map(type, args)):
        return pickle.dumps((args, kwargs), pickle.HIGHEST_PROTOCOL)
    return dump_value((args, kwargs))


class RemoteTraceback(Exception):
    """The cause of an exception that a worker raised. Its text is the traceback there."""

    __module__ = "rota"


def dump_exception(error: BaseException, node: str) -> bytes:
    """The exception, and its traceback as text, which outlasts an exception that cannot be unpickled."""
    text = f'on {node}\n"""\n{"".join(traceback.format_exception(error))}"""'
    summary = traceback.format_exception_only(error)[-1].strip()
    for form in (error, _Rebuilt(error)):
        try:
            pickled = dump_value(form)
            pickle.loads(pickled)
        except Exception:
            continue
        return pickle.dumps((pickled, summary, text))
    return pickle.dumps((b"", summary, text))


def load_exception(payload: bytes) -> BaseException:
    pickled, summary, text = pickle.loads(payload)
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:
        error = Error(f"the call raised an exception that cannot be pickled: {summary}")
    error.__cause__ = RemoteTraceback(text)
    return error


class _Rebuilt:
    """Pickles an exception whose `__init__` takes other arguments than its `args`, as many do."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self._error), self._error.args), vars(self._error)


def _rebuild(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    return error
