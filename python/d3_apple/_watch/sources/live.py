"""A camera or stream as a source: a thread drains it into a feed, and reopens it when it fails."""

import atexit
import threading
import time
from collections.abc import Iterator
from typing import Self

from ..._core.errors import MediaError
from ..._media.capture import Reader
from ..sampler import Sampler
from . import News, Source
from .devices import Device
from .feed import Feed
from .recordings import Served

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0
_STEADY_SECONDS = 10.0  # A source that lasted this long starts its pauses afresh.
_SNAPSHOT_PAUSE = 0.25
# A look that is nearly done may still finish: it saw the last moments before the outage.
_GRACE_SECONDS = 0.5
_PARTING_SECONDS = 1.0
_SHUTDOWN_SECONDS = 2.0


class Live(Source):
    def __init__(self, device: Device) -> None:
        self.name, self.is_live = device.name, True
        self._device = device
        self._feed: Feed | None = None

    def windows(self, sampler: Sampler) -> News:
        self._feed = Feed(sampler, self._device.timeout)
        with FrameReader(self._device, self._feed):
            yield from iter(self._feed.take, None)
        self._feed, self.is_live = None, False  # It has proved to be a recording.
        yield from Served(self._device).windows(sampler)

    def has_overdue_status(self) -> bool:
        return self._feed is not None and self._feed.status_has_waited(_GRACE_SECONDS)


def pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(2 * pause, _LONGEST_PAUSE)


class FrameReader:
    """Ends the feed, without an error, only if the source proves to be a recording."""

    def __init__(self, device: Device, feed: Feed) -> None:
        self._device, self._feed = device, feed
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="d3-source", daemon=True)
        self._has_sent = False
        self._gives_up = 0.0  # When the call that the thread is in will time out.

    def __enter__(self) -> Self:
        atexit.register(self._before_exit)
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._stopping.is_set():
            self._stopping.set()
            # A read cannot be interrupted. One that is stuck lets go of the source at its timeout.
            self._thread.join(_PARTING_SECONDS)
            if not self._thread.is_alive():
                atexit.unregister(self._before_exit)

    def _before_exit(self) -> None:
        # OpenCV aborts the process if a call returns while Python is shutting down, so one that
        # is about to time out is waited for.
        self.__exit__()
        if self._gives_up - time.monotonic() < _SHUTDOWN_SECONDS:
            self._thread.join(_SHUTDOWN_SECONDS + _PARTING_SECONDS)

    def _run(self) -> None:
        try:
            self._keep_open()
        except BaseException as error:
            self._feed.end(error)
        else:
            self._feed.end()

    def _keep_open(self) -> None:
        device, waits = self._device, pauses()
        while not self._stopping.is_set():
            frames, seconds, reason = 0, 0.0, device.why_unreachable()
            self._gives_up = time.monotonic() + device.open_seconds
            try:
                with device.connect() as video:
                    if video and not self._has_sent and device.is_recording(video):
                        return
                    if video:
                        opened = time.monotonic()
                        frames, reason = self._drain(video), "the pictures stopped"
                        seconds = time.monotonic() - opened
            except MediaError as error:
                reason = str(error)
            if frames == 1 and device.sends_snapshots:
                self._stopping.wait(_SNAPSHOT_PAUSE)
                continue
            self._feed.lose(reason)
            if seconds >= _STEADY_SECONDS:
                waits = pauses()
            self._stopping.wait(next(waits))

    def _drain(self, video: Reader) -> int:
        """Offer frames until they stop, and give their number."""
        frames, device = 0, self._device
        # A stream has had its key frame by now, but a camera may still be waking.
        patience = device.timeout if device.sends_snapshots else device.open_seconds
        self._gives_up = time.monotonic() + patience
        for _ in device.arrivals(video, self._stopping.wait):
            # A read that times out gives the old frames that the decoder still held.
            if self._stopping.is_set() or time.monotonic() >= self._gives_up:
                break
            self._feed.offer(video.retrieve)
            self._has_sent = True
            frames, self._gives_up = frames + 1, time.monotonic() + device.timeout
        return frames
