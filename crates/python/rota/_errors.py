"""The exceptions. Their messages are those of the command line."""

import concurrent.futures


class Error(Exception):
    """The base of Rota's exceptions, and a refusal that has no class of its own."""

    __module__ = "rota"

    code: str | None = None
    """The kind of a refusal, as the REST API names it, such as `forbidden`."""


class InvalidError(Error, ValueError):
    """An option or a file is wrong."""

    __module__ = "rota"


class NotFoundError(Error, LookupError):
    """There is no such job or task."""

    __module__ = "rota"


class UnreachableError(Error, ConnectionError):
    """No manager was reached."""

    __module__ = "rota"


class JobError(Error):
    """A job or a task has not succeeded. Only `wait(check=True)` raises it."""

    __module__ = "rota"


class WorkerError(Error):
    """A call keeps killing its worker, or has passed a limit. Its executor goes on."""

    __module__ = "rota"


class BrokenExecutor(Error, concurrent.futures.BrokenExecutor):
    """The executor cannot go on: no worker can start, or its session has ended."""

    __module__ = "rota"


_BY_CODE = {"invalid": InvalidError, "not-found": NotFoundError, "unreachable": UnreachableError}


def for_code(code: str, message: str) -> Error:
    """The exception for a failure of the native module."""
    error = _BY_CODE.get(code, Error)(message)
    error.code = code
    return error
