"""The thread that drains a camera or stream into a feed, and reopens it whenever it fails."""

import atexit
import threading
import time
from collections.abc import Iterator
from typing import Self

from ..._core.errors import MediaError
from ..._media.capture import Reader
from .address import Camera, Stream
from .devices import connect, is_recording, open_seconds
from .feed import Feed

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 4.0
_STEADY_SECONDS = 10.0  # A source that lasted this long starts its pauses afresh.
_SNAPSHOT_PAUSE = 0.25
_LONGEST_FRAME = 1.0
_PARTING_SECONDS = 1.0
_SHUTDOWN_SECONDS = 2.0


def pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(2 * pause, _LONGEST_PAUSE)


class FrameReader:
    """Ends the feed, without an error, only if the source proves to be a recording."""

    def __init__(self, source: Camera | Stream, feed: Feed, timeout: float) -> None:
        self._source, self._feed, self._timeout = source, feed, timeout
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
        waits = pauses()
        while not self._stopping.is_set():
            frames, seconds, reason = 0, 0.0, "cannot connect"
            self._gives_up = time.monotonic() + open_seconds(self._timeout)
            try:
                with connect(self._source, self._timeout) as video:
                    if video and self._is_recording(video):
                        return
                    if video:
                        opened = time.monotonic()
                        frames, reason = self._drain(video), "the pictures stopped"
                        seconds = time.monotonic() - opened
            except MediaError as error:
                reason = str(error)
            if frames == 1 and isinstance(self._source, Stream):  # A URL of snapshots.
                self._stopping.wait(_SNAPSHOT_PAUSE)
                continue
            self._feed.lose(reason)
            if seconds >= _STEADY_SECONDS:
                waits = pauses()
            self._stopping.wait(next(waits))

    def _is_recording(self, video: Reader) -> bool:
        if self._has_sent or isinstance(self._source, Camera):
            return False
        return is_recording(self._source, video, self._timeout)

    def _drain(self, video: Reader) -> int:
        """Offer frames until they stop, and give their number."""
        frames, self._gives_up = 0, time.monotonic() + self._timeout
        for _ in self._arrivals(video):
            # A read that times out gives the old frames that the decoder still held.
            if self._stopping.is_set() or time.monotonic() >= self._gives_up:
                break
            self._feed.offer(video.retrieve)
            self._has_sent = True
            frames, self._gives_up = frames + 1, time.monotonic() + self._timeout
        return frames

    def _arrivals(self, video: Reader) -> Iterator[None]:
        """Step through the frames as they come. A stream's own stamps are often made up."""
        # HLS is the exception: it comes seconds at a time, so it is played at its own pace.
        paced = isinstance(self._source, Stream) and ".m3u8" in self._source.url.lower()
        due, last = time.monotonic(), None
        for stamp in video.stamps():
            if paced and last is not None:
                due += min(max(stamp - last, 0), _LONGEST_FRAME)
                self._stopping.wait(due - time.monotonic())
            last = stamp
            yield
