"""Asking the model on a thread of its own, so that a long look cannot hold back an outage."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from .sources.feed import Feed

T = TypeVar("T")

# A look that is nearly done may still finish: it saw the last moments before the outage.
_GRACE_SECONDS = 0.5
_POLL_SECONDS = 0.05


class Looker:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._busy = threading.Lock()

    def __call__(self, ask: Callable[[], T]) -> T | None:
        """What `ask` gives, or None if the source goes offline and the answer is too late."""
        outcome: Future[T] = Future()
        threading.Thread(target=self._run, args=(ask, outcome), name="d3-look", daemon=True).start()
        try:
            while not wait([outcome], _POLL_SECONDS).done:
                if self._feed.status_has_waited(_GRACE_SECONDS):
                    return None
            return outcome.result()
        finally:
            outcome.cancel()  # in case it is still queued behind a look that was given up

    def _run(self, ask: Callable[[], T], outcome: Future[T]) -> None:
        with self._busy:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(ask())
                except BaseException as error:
                    outcome.set_exception(error)
