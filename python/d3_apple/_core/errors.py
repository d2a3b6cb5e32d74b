"""Every error and warning that the package raises on purpose, and help with their messages."""

import difflib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_collected: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


class D3Error(Exception):
    """Base of all our errors. The message is one line, and names the remedy if there is one."""


class RequestError(D3Error, ValueError):
    """The request as a whole cannot be answered."""


class MediaError(RequestError):
    """An image or video cannot be read."""


class LimitError(RequestError):
    """The request is over one of the `Limits`, which `limit` names."""

    def __init__(self, message: str, limit: str = "") -> None:
        super().__init__(message)
        self.limit = limit


class CheckpointError(D3Error):
    """A model cannot be found, fetched or read."""


class BackendError(D3Error):
    """A backend is unavailable on this machine, or failed while running."""


class D3Warning(UserWarning):
    """The answer stands, but it was reached more slowly or from altered input."""


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put `name` before the message of a request error, and keep it to one line."""
    try:
        yield
    except RequestError as error:
        error.args = (f"{name}: {' '.join(str(error).split())}",)
        raise


@contextmanager
def routing_warnings() -> Iterator[None]:
    """Enter this once, around a server's life: Python's handling of warnings is global."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", D3Warning)
        show = warnings.showwarning

        def route(
            message: Warning | str, category: type[Warning], *rest: Any, **named: Any
        ) -> None:
            collected = _collected.get()
            if collected is not None and issubclass(category, D3Warning):
                collected.append(str(message))
            else:
                show(message, category, *rest, **named)

        warnings.showwarning = route
        yield


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """The warnings that this thread raises meanwhile."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is most likely a typo for, if any."""
    matches = difflib.get_close_matches(name.strip().lower(), list(known), n=1, cutoff=0.7)
    return matches[0] if matches else None
