"""What passes from a live source's thread to the watch: changes of state, and the newest window.

There is room for one window only, so a slow model loses looks instead of falling behind.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from ..._core.types import Pixels
from ..sampler import Frame, Sampler
from ..window import FrameWindow
from . import Status

_MOST_STATUSES = 100


class Feed:
    def __init__(
        self, sampler: Sampler, timeout: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._sampler, self._timeout, self._clock = sampler, timeout, clock
        self._changed = threading.Condition()
        self._statuses: deque[Status] = deque(maxlen=_MOST_STATUSES)
        self._newest: FrameWindow[Frame] | None = None
        self._skipped = 0
        self._heard = clock()
        self._offline = False
        self._ended = False
        self._error: BaseException | None = None

    def offer(self, retrieve: Callable[[], Pixels | None]) -> None:
        """A frame has just arrived. It is fetched, in BGR, only if the window wants it."""
        now, frame = self._clock(), None
        with self._changed:
            self._check_silence(now)
            wanted = self._sampler.window.wants(now)
        if wanted:
            if (pixels := retrieve()) is None:
                return
            frame = self._sampler.take(now, pixels, bgr=True)
        with self._changed:
            self._heard = now
            if self._offline:
                self._offline = False
                self._statuses.append(Status(now))
                self._changed.notify()
            if frame and (span := self._sampler.add(now, frame)):
                self._replace_newest(span)
                self._changed.notify()

    def hear(self) -> None:
        """The source is sending, though it has yet to make a frame."""
        with self._changed:
            self._heard = self._clock()

    def lose(self, reason: str, since: float | None = None) -> None:
        """The source is offline. Nothing from before may share a window with what comes after."""
        with self._changed:
            if not self._offline:
                self._offline = True
                self._sampler.window.clear()
                self._replace_newest(None)
                self._statuses.append(Status(self._clock() if since is None else since, reason))
                self._changed.notify()

    def end(self, error: BaseException | None = None) -> None:
        """Nothing more will come. `take` then raises the error, or gives None."""
        with self._changed:
            self._ended, self._error = True, error
            self._changed.notify()

    def take(self) -> Status | FrameWindow[Frame] | None:
        """Wait for news. Silence is timed here, since the source's thread may be stuck reading."""
        with self._changed:
            while True:
                self._check_silence(now := self._clock())
                if self._statuses:
                    return self._statuses.popleft()
                if self._newest:
                    return self.take_ready()
                if self._error:
                    raise self._error
                if self._ended:
                    return None
                self._changed.wait(None if self._offline else self._heard + self._timeout - now)

    def take_ready(self) -> FrameWindow[Frame] | None:
        """The newest window, without waiting, unless a change of state must be told first."""
        with self._changed:
            if self._statuses or not self._newest:
                return None
            span = replace(self._newest, skipped=self._newest.skipped + self._skipped)
            self._newest, self._skipped = None, 0
            return span

    def status_has_waited(self, seconds: float) -> bool:
        """Whether a change of state has been ready for `take` this long."""
        with self._changed:
            self._check_silence(now := self._clock())
            return bool(self._statuses) and now - self._statuses[0].time >= seconds

    def _check_silence(self, now: float) -> None:
        if now - self._heard >= self._timeout:  # A slow reader can keep this from being noticed.
            self.lose(f"no picture for {self._timeout:g} s", self._heard + self._timeout)

    def _replace_newest(self, span: FrameWindow[Frame] | None) -> None:
        if self._newest:
            self._skipped += self._newest.skipped + 1
        self._newest = span
