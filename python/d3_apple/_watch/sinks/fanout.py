"""Sending each event to many sinks, so that one that fails or blocks costs only itself."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Self

from ..._core.errors import D3Error
from ..events import Event
from . import DeliveryError, Sink

_MOST_WAITING = 1000
_STUCK_SECONDS = 3.0  # for one event, in a sink that does not retry
_QUIET_SECONDS = 1.0  # A shorter wait at the end needs no explaining.
_POLL_SECONDS = 0.05


class FanOut:
    """Any thread may `send`. `report` hears once of each spell of failure, and once of its end.

    Leaving the block waits for what the sinks still hold, and an interruption ends that wait.
    With `lossless`, which suits a recording, the queues have no bound and a slow reader is awaited.
    """

    def __init__(self, report: Callable[[str], None], *, lossless: bool = False) -> None:
        self._report, self._lossless = report, lossless
        self._lanes: list[_Lane] = []

    def add(self, sink: Sink) -> None:
        """Open the sink. An error in that is the caller's, since nothing has been watched yet."""
        room = math.inf if self._lossless else _MOST_WAITING
        self._lanes.append(_Lane(sink.__enter__(), room, self._report))
        self._lanes[0].is_alone = len(self._lanes) == 1

    def send(self, event: Event) -> None:
        """Queue the event for each sink that takes it, and return at once."""
        for lane in self._lanes:
            if lane.sink.takes_looks or _is_alarm(event):
                lane.put(event)

    @property
    def is_gone(self) -> bool:
        """Whether every sink is broken. One whose receiver is merely away is not."""
        return all(lane.is_broken for lane in self._lanes)

    @property
    def has_failed(self) -> bool:
        """Whether any sink has broken, or has lost an event other than a look."""
        return any(lane.has_failed for lane in self._lanes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        stuck_seconds = math.inf if self._lossless and kind is None else _STUCK_SECONDS
        try:
            for lane in self._lanes:
                lane.close()
            for lane in self._lanes:
                lane.wait(lane.sink.retry_seconds or stuck_seconds)
        finally:
            for lane in self._lanes:
                lane.abandon()


class _Lane:
    """One sink's queue and thread."""

    def __init__(self, sink: Sink, room: float, report: Callable[[str], None]) -> None:
        self.sink, self._room, self._report = sink, room, report
        self.is_alone = self.is_broken = self.has_failed = False
        # Ctrl-C can leave a condition held if it is entered itself, but never a plain lock.
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._waiting: deque[Event] = deque()  # The first is the one being sent.
        self._closed = self._abandoned = False
        self._progress = time.monotonic()
        self._trouble: str | None = None  # what was reported, until the sink has caught up
        self._lost = 0  # alarms, in this spell of trouble
        self._thread = threading.Thread(target=self._run, name="d3-sink", daemon=True)
        self._thread.start()

    def put(self, event: Event) -> None:
        """Looks may take only half of the room."""
        with self._lock:
            if len(self._waiting) < (self._room if _is_alarm(event) else self._room / 2):
                self._waiting.append(event)
                self._changed.notify()
            else:
                self._lose(event, "it is too far behind, so events are dropped")

    def close(self) -> None:
        with self._lock:
            self._closed, self._progress = True, time.monotonic()
            self._changed.notify()

    def wait(self, stuck_seconds: float) -> None:
        """Wait for as long as the sink keeps taking events, and then for it to finish."""
        self._thread.join(min(_QUIET_SECONDS, stuck_seconds))
        if left := len(self._waiting):
            self._say(f"still trying to deliver {_events(left)}; Ctrl-C gives up")
        while self._thread.is_alive():
            if self._waiting and time.monotonic() - self._progress > stuck_seconds:
                return
            self._thread.join(_POLL_SECONDS)

    def abandon(self) -> None:
        with self._lock:
            self._abandoned = self._closed = True
            self._changed.notify()
            self._lost += sum(map(_is_alarm, self._waiting))
            if self._lost:
                self.has_failed = True
                if not self.is_broken:  # which has been said, or is a reader's own choice
                    self._say(f"{_events(self._lost)} not delivered")

    def _run(self) -> None:
        failed = False
        while event := self._next():
            error = _attempt(self.sink.send, event)
            with self._lock:
                if self._abandoned:
                    break
                self._waiting.popleft()
                if error is None:
                    self._note_delivery()
                else:
                    self._note_failure(event, error)
                    if failed:  # Looks that fail slowly must not keep an alarm waiting.
                        self._waiting = deque(filter(_is_alarm, self._waiting))
                failed = error is not None
        if error := _attempt(self.sink.__exit__, None, None, None):
            with self._lock:
                self._note_failure(None, error)

    def _next(self) -> Event | None:
        with self._lock:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            return self._waiting[0] if self._waiting and not self._abandoned else None

    def _note_delivery(self) -> None:
        self._progress, self.is_broken = time.monotonic(), False
        if self._trouble and not self._waiting:
            self._say("working again" + f"; {_events(self._lost)} not delivered" * bool(self._lost))
            self._trouble, self._lost = None, 0

    def _note_failure(self, event: Event | None, error: Exception) -> None:
        if not isinstance(error, DeliveryError):
            self.is_broken = self.has_failed = True
        if isinstance(error, BrokenPipeError) and self.is_alone:
            return  # `head` leaving early is no one's mistake, and nothing goes on without it
        if isinstance(error, OSError) and error.strerror:
            self._lose(event, error.strerror)
        else:  # A stranger's message may quote a secret.
            self._lose(event, str(error) if isinstance(error, D3Error) else type(error).__name__)

    def _lose(self, event: Event | None, reason: str) -> None:
        if event and _is_alarm(event):
            self._lost, self.has_failed = self._lost + 1, True
        if self._trouble is None:
            self._trouble = reason
            self._say(reason)

    def _say(self, news: str) -> None:
        self._report(f"{self.sink.name}: {news}")


def _attempt(call: Callable[..., object], *arguments: object) -> Exception | None:
    try:
        call(*arguments)
    except Exception as error:
        return error
    return None


def _is_alarm(event: Event) -> bool:
    return event["event"] != "look"


def _events(count: int) -> str:
    return f"{count:,} event{'s' * (count != 1)}"
