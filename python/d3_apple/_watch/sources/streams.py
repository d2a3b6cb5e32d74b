"""A URL as a device. HTTP and RTSP go through a relay, and FFmpeg opens any other kind itself."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from ..._core.certificates import CertificateError
from ..._core.errors import D3Error, MediaError
from ..._core.login import LoginError
from ..._core.urls import connection_hint, read_address, site_of
from ..._media.capture import Reader
from .devices import Device, Pause
from .http import HttpRelay
from .relay import Relay
from .rtsp import RtspRelay

if TYPE_CHECKING:
    import cv2

_RELAYS: dict[str, type[Relay]] = {
    "http": HttpRelay,
    "https": HttpRelay,
    "rtsp": RtspRelay,
    "rtsps": RtspRelay,
}
_LONGEST_FRAME = 1.0
_LEEWAY = 0.5
_LONGEST_BACKLOG = 30.0  # Seconds of the past that a live stream may begin with.


class Stream(Device):
    sends_snapshots = True

    def __init__(self, url: str, timeout: float, fingerprint: str | None = None) -> None:
        super().__init__(site_of(url), timeout)
        self._url, self._kind = url, _relay_for(url.partition(":")[0])
        self._relay: Relay | None = None
        self._is_interrupted = False
        if self._kind:
            self._address = read_address(url, fingerprint)

    @contextmanager
    def connect(self, heard: Callable[[], None] = lambda: None) -> Iterator[Reader | None]:
        if self._kind is None:
            with super().connect() as video:
                yield video
            return
        try:
            relay = self._relay = self._kind(self._address, self.open_seconds, heard)
        except OSError as error:
            raise MediaError(f"cannot open a port on 127.0.0.1: {error.strerror}") from None
        with closing(relay):
            relay.start()
            if self._is_interrupted:
                relay.close()
            with super().connect() as video:
                if video is None:
                    raise _with_our_option(relay.failure) or MediaError("it sent no video")
                yield video
            if isinstance(relay.failure, LoginError):
                raise relay.failure

    def interrupt(self) -> None:
        self._is_interrupted = True
        if self._relay:
            self._relay.close()

    def arrivals(self, video: Reader, pause: Pause) -> Iterator[float]:
        # A stream's own stamps are often made up. HLS is the exception: it comes seconds at a
        # time, so it is played at its own pace.
        paced = isinstance(self._relay, HttpRelay) and self._relay.is_playlist
        due, last = time.monotonic(), None
        for stamp in super().arrivals(video, pause):
            if paced and last is not None:
                due += min(max(stamp - last, 0), _LONGEST_FRAME)
                pause(due - time.monotonic())
            last = stamp
            yield stamp

    def is_recording(self, video: Reader) -> bool:
        """Whether it is a file on a web server. This may use up a camera's first few frames."""
        relay = self._relay
        if not isinstance(relay, HttpRelay):
            return False
        if relay.is_playlist:
            return video.header.frames >= 2  # It has frames to count only once it has ended.
        if relay.has_length and video.header.frames >= 2:
            return True
        return relay.has_times and outruns_the_clock(video.stamps(), relay.has_ended.wait)

    def was_cut_off(self) -> bool:
        return self._relay is not None and self._relay.failure is not None

    def why_unreachable(self) -> str:
        return f"cannot connect{connection_hint(self._url)}"

    def _may_yet_send(self) -> bool:
        return self._relay is not None and self._relay.is_connected

    def _open(self, capture: "cv2.VideoCapture") -> bool:
        import cv2

        limits = [
            *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, math.ceil(1000 * self.open_seconds)),
            *(cv2.CAP_PROP_READ_TIMEOUT_MSEC, math.ceil(1000 * self.timeout)),
            *(cv2.CAP_PROP_N_THREADS, 2),  # Each thread holds the stream back by a frame.
        ]
        return capture.open(self._relay.url if self._relay else self._url, cv2.CAP_FFMPEG, limits)


def _relay_for(scheme: str) -> type[Relay] | None:
    """Ours speaks plain RTSP, so a tunnel that the user asks of FFmpeg is left to FFmpeg."""
    is_tunnelled = "rtsp_transport;http" in os.environ.get("OPENCV_FFMPEG_CAPTURE_OPTIONS", "")
    return None if scheme == "rtsp" and is_tunnelled else _RELAYS.get(scheme)


def outruns_the_clock(
    stamps: Iterable[float],
    ends_within: Callable[[float], bool],
    clock: Callable[[], float] = time.monotonic,
) -> bool:
    """Whether frames come as a recording's do. A camera's cannot, once its backlog is sent."""
    began, first, played = clock(), None, 0.0
    for stamp in stamps:
        first = stamp if first is None else first
        played, waited = stamp - first, clock() - began
        if played - waited > _LONGEST_BACKLOG:
            return True
        if waited > _LEEWAY + played / 2 and not ends_within(0):
            return False
    return played > clock() - began and ends_within(_LEEWAY)


def _with_our_option(error: D3Error | None) -> D3Error | None:
    if isinstance(error, CertificateError):
        remedy = f"to trust it, give --trust-certificate {error.fingerprint} (trust_certificate=)"
        error.args = (f"{error.cause}; {remedy}",)
    return error
