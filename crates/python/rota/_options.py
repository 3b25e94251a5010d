"""Keywords as the command line's options: `max_running=4` is `--max-running=4`.

The options are asked of the command line's own parsers, so there is no list of them here.
"""

import datetime
import difflib
import functools
import os
from collections.abc import Iterable, Mapping
from typing import SupportsIndex, TypeAlias

from rota import _native
from rota._errors import InvalidError

Value: TypeAlias = str | float | SupportsIndex | os.PathLike[str] | datetime.timedelta | datetime.datetime
"""One value of an option. A `Job` stands for its id."""

Option: TypeAlias = Value | bool | Iterable[Value] | Mapping[str, Value] | None
"""What a keyword takes. `None` leaves the option out."""

_option_kinds = functools.cache(_native.option_kinds)


def to_words(command: str, keywords: Mapping[str, Option]) -> list[str]:
    """The keywords as arguments of `rota COMMAND`."""
    kinds = _option_kinds(command)
    words = []
    for keyword, value in keywords.items():
        name = keyword.replace("_", "-")
        if name not in kinds:
            raise TypeError(_describe_unknown(keyword, command))
        if value is None:
            continue
        if kinds[name] == "flag":
            if not isinstance(value, bool):
                raise TypeError(f"{keyword} takes True or False, and not {value!r}")
            words += [f"--{name}"] if value else []
        elif kinds[name] == "many":
            words += [f"--{name}={text}" for text in _texts(keyword, value)]
        else:
            words.append(f"--{name}={_one_text(keyword, value)}")
    return words


def _describe_unknown(keyword: str, command: str) -> str:
    known = [name.replace("-", "_") for name in _option_kinds(command)]
    similar = difflib.get_close_matches(keyword, known, n=1)
    hint = f"did you mean {similar[0]}?" if similar else f"see `rota {command} --help`"
    return f"there is no option {keyword}; {hint}"


def _one_text(keyword: str, value: Option) -> str:
    """Several values are separated by commas. A range is never listed, since it may be vast."""
    if isinstance(value, range) and value:
        ascending = value if value.step > 0 else value[::-1]
        return f"{ascending[0]}-{ascending[-1]}:{ascending.step}"
    texts = _texts(keyword, value)
    if not texts:
        raise InvalidError(f"{keyword} is empty; give it a value, or leave it out")
    return ",".join(texts)


def _texts(keyword: str, value: Option) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{name}={text_of(keyword, each)}" for name, each in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [text_of(keyword, each) for each in value]
    return [text_of(keyword, value)]


def text_of(keyword: str, value: object) -> str:
    """One value, as it would be typed."""
    if isinstance(value, str | bytes | os.PathLike):
        text = os.fsdecode(value)
        if "\0" in text:
            raise InvalidError(f"{keyword} holds a NUL byte; remove it")
        return text
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():.3f}s"
    if isinstance(value, datetime.datetime):
        return value.astimezone().isoformat(timespec="seconds")
    if isinstance(value, float):
        return str(value)
    if isinstance(value, SupportsIndex) and not isinstance(value, bool):
        return str(value.__index__())
    raise TypeError(f"{keyword} takes text or a number, and not {value!r}")
