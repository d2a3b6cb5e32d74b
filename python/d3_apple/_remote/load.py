"""Sharing a server among submitted requests, so that none fails for the company it was sent in."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from .._core.jobs import check_wanted

MOST_TEXTS, MOST_MEDIA = 64, 16
SECONDS_BETWEEN_CHECKS = 0.1
_FIRST_WINDOW = 4
_QUICK = 1 / 4  # of the timeout. A server that is slower than this is given no more.
_SECONDS_TO_RECOVER = 5
# A request that so many answers have passed is lost, and not just waiting behind them.
_MOST_RENEWALS = 4 * MOST_TEXTS


class Call:
    """One request's time, with all its retries. By itself, it waits for no other."""

    def __init__(self, timeout: float) -> None:
        self.deadline = time.monotonic() + timeout

    def time_left(self) -> float:
        if (seconds := self.deadline - time.monotonic()) <= 0:
            raise httpx.ReadTimeout("past the deadline")
        return seconds

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Each sending is inside one."""
        yield

    def answered(self) -> None:
        """The server has dealt with the last sending."""

    def refused(self) -> bool:
        """Whether our other requests may be why the server turned the last sending away."""
        return False


class ServerLoad:
    """`window` is how many may be at the server. The others wait here, oldest first."""

    def __init__(self, timeout: float) -> None:
        self.timeout, self.window, self.grows_from = timeout, _FIRST_WINDOW, -math.inf
        self.lock = threading.Lock()
        self.calls, self.waiting, self.sent = (list[SharedCall]() for _ in range(3))

    @contextmanager
    def call(self) -> Iterator[Call]:
        with self.lock:
            self.calls.append(call := SharedCall(self))
            call.renew()
        try:
            yield call
        finally:
            with self.lock:
                self.calls.remove(call)

    def admit(self) -> None:
        while self.waiting and len(self.sent) < self.window:
            self.waiting.remove(call := min(self.waiting, key=lambda call: call.began))
            self.sent.append(call)
            call.admitted.set()
        for call in self.sent if len(self.sent) > 1 else ():
            call.had_company = True


class SharedCall(Call):
    """Its timeout starts again at each answer to another, since it may be queued behind them."""

    def __init__(self, load: ServerLoad) -> None:
        self.began = self._sent_at = time.monotonic()
        self.admitted, self.had_company = threading.Event(), False
        self._load, self._renewals = load, 0

    def renew(self) -> None:
        if self._renewals < _MOST_RENEWALS:
            self._renewals += 1
            # One that is ahead of it may take the whole timeout, and never be answered.
            timeouts = 1 if self is self._load.calls[0] else 2
            self.deadline = time.monotonic() + timeouts * self._load.timeout

    @contextmanager
    def turn(self) -> Iterator[None]:
        load = self._load
        with load.lock:
            self.admitted.clear()
            self.had_company = False
            load.waiting.append(self)
            load.admit()
        try:
            while not self.admitted.wait(min(self.time_left(), SECONDS_BETWEEN_CHECKS)):
                check_wanted()
            self._sent_at = time.monotonic()
            yield
        finally:
            with load.lock:
                (load.sent if self.admitted.is_set() else load.waiting).remove(self)
                load.admit()

    def answered(self) -> None:
        """One more for each quick answer, which doubles the window with every round."""
        load, now = self._load, time.monotonic()
        with load.lock:
            if now - self._sent_at < _QUICK * load.timeout and now >= load.grows_from:
                load.window = min(load.window + 1, MOST_TEXTS)
            for call in load.calls:
                if call is not self:
                    call.renew()

    def refused(self) -> bool:
        """The server has room for the others that it holds, and for no more."""
        load = self._load
        with load.lock:
            load.window = max(min(load.window, len(load.sent) - 1), 1)
            load.grows_from = time.monotonic() + _SECONDS_TO_RECOVER
        return self.had_company
