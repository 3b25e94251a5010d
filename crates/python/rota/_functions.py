"""Pickling a function once for many calls.

A function of `__main__`, a lambda or a closure travels by value, with the variables that it uses as they
are when the call is submitted. That takes longer than a short call does. So its pickle is used again for
as long as those variables are bound to the very same objects, and none of those can change.
"""

import functools
import operator
import sys
import weakref
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from rota._native import Function
from rota._pickling import ATOMS, dump_value

_UNBOUND = object()
_LONGEST_TUPLE = 32
"""A longer tuple is pickled sooner than it is checked."""


class FunctionCache:
    """Gives the pickle of a function. An unchanged function gets the same one, so workers keep it loaded."""

    def __init__(self) -> None:
        self._known: weakref.WeakKeyDictionary[FunctionType, tuple[list[object] | None, Function]]
        self._known = weakref.WeakKeyDictionary()
        self._last_other: Function | None = None

    def pickle(self, function: Callable[..., Any]) -> Function:
        if type(function) is not FunctionType:
            pickled = self._last_other = _dump(function, self._last_other)
            return pickled
        bindings = _frozen_bindings(function)
        earlier_bindings, earlier = self._known.get(function, (None, None))
        if earlier is not None and _are_same(bindings, earlier_bindings):
            return earlier
        pickled = _dump(function, earlier)
        self._known[function] = (bindings, pickled)
        return pickled


def _dump(function: Callable[..., Any], earlier: Function | None) -> Function:
    pickle = dump_value(function)
    return earlier if earlier is not None and earlier.is_same(pickle) else Function(pickle)


def _are_same(first: list[object] | None, second: list[object] | None) -> bool:
    if first is None or second is None:
        return False
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _frozen_bindings(function: FunctionType) -> list[object] | None:
    """All that the function's pickle is made from, or `None` if some of it could change in place."""
    if _is_importable(function):
        return []
    bindings: list[object] = []
    functions = [function]
    # The list grows with the functions that these refer to.
    for each in functions:
        if each.__dict__:
            return None
        bindings.append(each.__code__)
        for value in _variables(each):
            if value is not function:
                bindings.append(value)
            if _is_frozen(value):
                continue
            if type(value) is not FunctionType:
                return None
            if value not in functions:
                functions.append(value)
    return bindings


def _variables(function: FunctionType) -> list[object]:
    scope = function.__globals__
    values = [scope.get(name, _UNBOUND) for name in _names(function.__code__)]
    values += function.__defaults__ or ()
    if function.__kwdefaults__:
        values += function.__kwdefaults__.values()
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:
            values.append(_UNBOUND)
    return values


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> frozenset[str]:
    """Every name that the code, or code within it, could look up as a global."""
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)


def _is_frozen(value: object) -> bool:
    if value is _UNBOUND or type(value) in ATOMS:
        return True
    if type(value) is tuple:
        return len(value) <= _LONGEST_TUPLE and all(map(_is_frozen, value))
    if type(value) is ModuleType:
        return _module(value.__name__) is value
    return isinstance(value, FunctionType | BuiltinFunctionType | type) and _is_importable(value)


def _is_importable(value: FunctionType | BuiltinFunctionType | type) -> bool:
    """Whether its pickle is only its name."""
    module = _module(value.__module__)
    return module is not None and getattr(module, value.__qualname__, None) is value


def _module(name: str) -> ModuleType | None:
    """The module of this name, unless cloudpickle may send its contents by value."""
    if name == "__main__" or cloudpickle.list_registry_pickle_by_value():
        return None
    return sys.modules.get(name)
