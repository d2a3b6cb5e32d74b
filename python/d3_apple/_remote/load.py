"""How many requests a server is given at once: all it can answer well within the timeout."""

import threading
import time

from .._core.jobs import Pool
from .._model import InFlight

_MOST_TEXTS, _MOST_MEDIA = 64, 16
# Shares of the timeout, which also runs while a request waits in the server's queue.
_QUICK, _SLOW = 1 / 8, 1 / 4
_SECONDS_TO_RECOVER = 30


class ServerLoad(InFlight):
    def __init__(self, timeout: float) -> None:
        super().__init__(texts=4, media=2)
        self._timeout, self._lock = timeout, threading.Lock()
        self._most = {self.texts: _MOST_TEXTS, self.media: _MOST_MEDIA}
        self._recovered_at = 0.0

    def answered(self, pool: Pool, seconds: float) -> None:
        """One more for each quick answer, which doubles the number with every round."""
        with self._lock:
            if seconds > _SLOW * self._timeout:
                pool.size = max(pool.size - 1, 1)
            elif seconds < _QUICK * self._timeout and time.monotonic() >= self._recovered_at:
                pool.size = min(pool.size + 1, self._most[pool])

    def refused(self) -> None:
        """The server's queue is full. Those that it turned away need room when they come back."""
        with self._lock:
            self._recovered_at = time.monotonic() + _SECONDS_TO_RECOVER
            for pool in self._most:
                pool.size = max(pool.size // 2, 1)
