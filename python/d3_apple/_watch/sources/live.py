"""A camera or stream as a source: a thread drains it into a feed, and reopens it when it fails."""

import atexit
import os
import threading
import time
from collections.abc import Iterator
from typing import Self

from ..._core.certificates import CertificateError
from ..._core.errors import MediaError, naming
from ..._core.login import MOST_REFUSALS, LoginError
from ..._media.capture import Reader
from ..sampler import Frame, Sampler
from ..window import FrameWindow
from . import News, Source
from .devices import Device
from .feed import Feed
from .recordings import Served

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0
_STEADY_SECONDS = 10.0  # A source that lasted this long starts its pauses afresh.
_SNAPSHOT_PAUSE = 0.25
_REFUSED_PAUSE = 20.0  # A camera that is starting up may refuse a login that is right.
# A look that is nearly done may still finish: it saw the last moments before the outage.
_GRACE_SECONDS = 0.5
_GOODBYE_SECONDS = 0.25  # for a healthy stream to end its session in good order
_PARTING_SECONDS = 1.0

_running: set["FrameReader"] = set()


class Live(Source):
    def __init__(self, device: Device) -> None:
        self.name, self.is_live = device.name, True
        self._device = device
        self._feed: Feed | None = None
        self._is_stopped = False

    def windows(self, sampler: Sampler) -> News:
        self._feed = Feed(sampler, self._device.timeout)
        with naming(self.name), FrameReader(self._device, self._feed):
            while not self._is_stopped and (news := self._feed.take()):
                yield news
        if self._is_stopped:
            return
        self._feed, self.is_live = None, False  # It has proved to be a recording.
        yield from Served(self._device).windows(sampler)

    def has_overdue_status(self) -> bool:
        feed = self._feed
        return self._is_stopped or (feed is not None and feed.status_has_waited(_GRACE_SECONDS))

    def newer(self) -> FrameWindow[Frame] | None:
        return self._feed.take_ready() if self._feed else None

    def stop(self) -> None:
        self._is_stopped = True
        if feed := self._feed:
            feed.end()


def pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(2 * pause, _LONGEST_PAUSE)


class FrameReader:
    """Ends the feed only for a recording, or with an error that trying again would not cure."""

    def __init__(self, device: Device, feed: Feed) -> None:
        self._device, self._feed = device, feed
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="d3-source", daemon=True)
        self._has_sent = False
        self._gives_up = 0.0  # When the call that the thread is in will time out.

    def __enter__(self) -> Self:
        _running.add(self)
        if len(_running) > 1:
            # Otherwise OpenCV opens one stream at a time, and a dead camera holds up the others.
            os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._stopping.is_set():
            self._stopping.set()
            self._thread.join(_GOODBYE_SECONDS)
            if self in _running:
                self.interrupt()
                self._thread.join(_PARTING_SECONDS)

    def interrupt(self) -> None:
        self._stopping.set()
        self._device.interrupt()

    def wait(self) -> None:
        """Until the thread has left OpenCV. A call that cannot be interrupted has a timeout."""
        if self._thread.is_alive():
            self._thread.join(max(self._gives_up - time.monotonic(), 0) + _PARTING_SECONDS)

    def _run(self) -> None:
        failure = None
        try:
            self._keep_open()
        except BaseException as error:
            failure = error
        _running.discard(self)
        if not self._stopping.is_set():  # Or a watch on a daemon thread would open a recording.
            self._feed.end(failure)

    def _hear(self) -> None:
        if not self._has_sent:  # From then on, only frames show that it works.
            self._feed.hear()

    def _keep_open(self) -> None:
        device, waits, refusals = self._device, pauses(), 0
        while not self._stopping.is_set():
            frames, seconds, reason = 0, 0.0, device.why_unreachable()
            self._gives_up = time.monotonic() + device.open_seconds
            try:
                with device.connect(self._hear) as video:
                    if video and not self._has_sent and device.is_recording(video):
                        return
                    if video:
                        opened, refusals = time.monotonic(), 0
                        frames, reason = self._drain(video), "the pictures stopped"
                        seconds = time.monotonic() - opened
            except LoginError as error:
                if not self._has_sent or (refusals := refusals + 1) == MOST_REFUSALS:
                    raise
                self._feed.lose(str(error))
                self._stopping.wait(_REFUSED_PAUSE)
                continue
            except MediaError as error:
                if isinstance(error, CertificateError) and not self._has_sent:
                    raise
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
        self._gives_up = time.monotonic() + device.open_seconds
        for _ in device.arrivals(video, self._stopping.wait):
            # A read that times out gives the old frames that the decoder still held.
            if self._stopping.is_set() or time.monotonic() >= self._gives_up:
                break
            self._feed.offer(video.retrieve)
            self._has_sent = True
            frames, self._gives_up = frames + 1, time.monotonic() + device.timeout
        return frames


@atexit.register
def _leave_opencv() -> None:
    """A call that returns while Python is shutting down aborts the process, so none may be left."""
    readers = list(_running)
    for reader in readers:
        reader.interrupt()
    for reader in readers:
        reader.wait()
