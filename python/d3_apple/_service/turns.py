"""Sharing the model: cameras take turns in the order they came, and an urgent one goes first.

A waiting camera is passed at most once by each other one. So of N cameras it waits for at most
2 (N - 1) turns, where plain turns would make it N - 1.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

_POLL_SECONDS = 0.1
_RECENT_SECONDS = 60.0
_TOLERABLE_LOSS = 0.2


class Load(NamedTuple):
    """Of the last minute."""

    busy: float  # the share of the time in which the model was working
    dropped: float  # the share of the looks that it was too late for
    waiting: int  # cameras, now
    is_overloaded: bool


@dataclass(eq=False)
class _Ticket:
    camera: str
    is_urgent: bool
    is_live: bool = True
    passed_by: set[str] = field(default_factory=set)
    granted: threading.Event = field(default_factory=threading.Event)


class Turns:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._began = clock, clock()
        self._lock = threading.Lock()
        self._waiting: list[_Ticket] = []
        self._holder: _Ticket | None = None
        self._held_since = 0.0
        self._turns: deque[tuple[float, float]] = deque(maxlen=10_000)  # each one's start and end
        self._drops: deque[tuple[float, int]] = deque(maxlen=10_000)

    @contextmanager
    def turn(
        self, camera: str, is_urgent: bool, gives_up: Callable[[], bool], *, is_live: bool = True
    ) -> Iterator[bool]:
        """Wait for the model. Yields False, without it, if `gives_up` says so first."""
        ticket = _Ticket(camera, is_urgent, is_live)
        try:
            with self._lock:
                self._waiting.append(ticket)
                self._grant()
            while not ticket.granted.wait(_POLL_SECONDS) and not gives_up():
                pass
            yield ticket.granted.is_set()
        finally:
            with self._lock:
                if self._holder is ticket:
                    self._holder = None
                    self._turns.append((self._held_since, self._clock()))
                else:
                    self._waiting.remove(ticket)
                self._grant()

    def note_dropped(self, looks: int) -> None:
        """Newer frames overtook so many of a camera's looks while it waited for the model."""
        with self._lock:
            self._drops.append((self._clock(), looks))

    def load(self) -> Load:
        with self._lock:
            now = self._clock()
            since = max(self._began, now - _RECENT_SECONDS)
            turns = [*self._turns, *[(self._held_since, now)] * bool(self._holder)]
            spent = [end - max(start, since) for start, end in turns if end >= since]
            dropped = sum(looks for at, looks in self._drops if at >= since)
            share = dropped / max(1, dropped + len(spent))
            # Drops are counted when a turn begins, and none does while the model hangs.
            is_stuck = self._holder and now - self._held_since >= _RECENT_SECONDS
            if is_stuck and any(one and one.is_live for one in [self._holder, *self._waiting]):
                share = 1.0
            busy = sum(spent) / max(now - since, 1e-9)
            return Load(busy, share, len(self._waiting), busy > 0.5 and share > _TOLERABLE_LOSS)

    def _grant(self) -> None:
        if self._holder or not self._waiting:
            return
        place, refused = 0, set[str]()
        for index, ticket in enumerate(self._waiting):
            if ticket.is_urgent and ticket.camera not in refused:
                place = index
                break
            refused |= ticket.passed_by
        self._holder, self._held_since = self._waiting.pop(place), self._clock()
        for passed in self._waiting[:place]:
            passed.passed_by.add(self._holder.camera)
        self._holder.granted.set()
