"""Saying which medium an error is about."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._core.errors import RequestError


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put `name` before the message of a request error, and keep it to one line."""
    try:
        yield
    except RequestError as error:
        error.args = (f"{name}: {' '.join(str(error).split())}",)
        raise
