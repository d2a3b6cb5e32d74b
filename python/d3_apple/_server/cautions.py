"""Passing a warning, such as that of a damaged video, to the client whose request raised it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .._core.errors import D3Warning

_collected: ContextVar[list[str] | None] = ContextVar("cautions", default=None)


@contextmanager
def routing_warnings() -> Iterator[None]:
    """Enter this once, around the server's life: Python's handling of warnings is global."""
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
