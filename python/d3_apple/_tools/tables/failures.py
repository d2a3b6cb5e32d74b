"""The rule by which a run over rows outlives a row that the model fails on."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..._core.errors import BackendError, RequestError

# One failure may be a row too big for memory. So many in a row mean that the backend is down.
_MOST_RUNNING = 3


class RowFailures:
    def __init__(self) -> None:
        self.count = self._running = 0

    @contextmanager
    def row(self) -> Iterator[None]:
        """Turn a `BackendError` into the row's own `RequestError`, until the backend is down."""
        try:
            yield
        except BackendError as error:
            self.count, self._running = self.count + 1, self._running + 1
            if self._running >= _MOST_RUNNING:
                raise
            raise RequestError(str(error)) from error
        self._running = 0
