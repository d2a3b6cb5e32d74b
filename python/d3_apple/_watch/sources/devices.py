"""Cameras and streams, through OpenCV, whose log would quote a URL's password."""

import math
import sys
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..._core.errors import D3Warning, MediaError
from ..._core.urls import local_network_hint, site_of
from ..._media.capture import Reader, quiet, silence_ffmpeg

if TYPE_CHECKING:
    import cv2

# Opening waits for a key frame, which some cameras send only every ten seconds.
_OPEN_SECONDS = 15.0
_RETRY_SECONDS = 0.05
_LONGEST_FRAME = 1.0
_PROMPT_WAITS = (3, 3, 3, 6)
_GRANT = (
    "allow your terminal or editor in System Settings > Privacy & Security > Camera, "
    "then restart it"
)

# Sleeps for so many seconds, or gives True sooner if the watch is stopping.
Pause = Callable[[float], bool]


class Device(ABC):
    """Reading gives up after `timeout` seconds of silence."""

    sends_snapshots = False  # whether a single frame may be all that a connection is meant to give

    def __init__(self, name: str, timeout: float) -> None:
        self.name, self.timeout = name, timeout
        self.open_seconds = max(_OPEN_SECONDS, timeout)

    @contextmanager
    def connect(self) -> Iterator[Reader | None]:
        """The open device, or None."""
        import cv2  # After `capture`, which explains it if OpenCV cannot load.

        silence_ffmpeg()
        with quiet:
            capture = cv2.VideoCapture()
            try:
                yield Reader(capture) if self._open(capture) else None
            except cv2.error:
                raise MediaError("OpenCV failed while reading") from None  # It may quote the URL.
            finally:
                capture.release()

    @abstractmethod
    def arrivals(self, video: Reader, pause: Pause) -> Iterator[object]:
        """Step through the frames as they come."""

    def is_recording(self, video: Reader) -> bool:
        return False

    def why_unreachable(self) -> str:
        return "cannot connect"

    @abstractmethod
    def _open(self, capture: "cv2.VideoCapture") -> bool: ...


class Camera(Device):
    def __init__(self, index: int, timeout: float) -> None:
        super().__init__(f"camera {index}", timeout)
        self._index = index

    def check(self) -> None:
        """Open the camera once on the caller's thread, or say why that failed.

        On macOS, OpenCV can show the permission prompt only from the main thread, and fails without
        waiting for the answer. Once access is granted, any thread may open the camera.
        """
        if self._opens():
            return
        if sys.platform != "darwin":
            raise MediaError(
                f"cannot open {self.name}: check that it is plugged in, that no other program is "
                f"using it, and that you may read /dev/video{self._index}"
            )
        if threading.current_thread() is not threading.main_thread():
            raise MediaError(
                f"cannot open {self.name}: call watch() on the main thread so that macOS can ask "
                f"for access, or {_GRANT}"
            )
        message = f"waiting for {self.name}: choose Allow if macOS asks, or {_GRANT}"
        warnings.warn(message, D3Warning, stacklevel=1)
        for seconds in _PROMPT_WAITS:
            time.sleep(seconds)
            if self._opens():
                return
        raise MediaError(f"cannot open {self.name}: check that it is connected, and {_GRANT}")

    def arrivals(self, video: Reader, pause: Pause) -> Iterator[object]:
        # On macOS a grab waits one second, which is less than a slow camera takes to start. After
        # the first frame, a grab that timed out leaves a freed buffer, and must not be repeated.
        gives_up = time.monotonic() + self.open_seconds
        while next(stamps := video.stamps(), None) is None:
            if time.monotonic() >= gives_up or pause(_RETRY_SECONDS):
                return
        yield None
        yield from stamps

    def _open(self, capture: "cv2.VideoCapture") -> bool:
        return capture.open(self._index)  # Cameras refuse to open with the timeouts.

    def _opens(self) -> bool:
        with self.connect() as video:
            return video is not None


class Stream(Device):
    sends_snapshots = True

    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(site_of(url), timeout)
        self._url = url

    def arrivals(self, video: Reader, pause: Pause) -> Iterator[object]:
        # A stream's own stamps are often made up. HLS is the exception: it comes seconds at a
        # time, so it is played at its own pace.
        paced = ".m3u8" in self._url.lower()
        due, last = time.monotonic(), None
        for stamp in video.stamps():
            if paced and last is not None:
                due += min(max(stamp - last, 0), _LONGEST_FRAME)
                pause(due - time.monotonic())
            last = stamp
            yield stamp

    def is_recording(self, video: Reader) -> bool:
        """Whether it is a file on a web server. Live MP4 claims frames too, but has no length."""
        if video.header.frames < 2 or not self._url.startswith(("http://", "https://")):
            return False
        import httpx

        from ..._core.web import DiscreetClient

        try:
            with (
                DiscreetClient(self.timeout) as client,
                client.stream("GET", self._url, follow_redirects=True) as response,
            ):
                return response.is_success and "Content-Length" in response.headers
        except (httpx.HTTPError, httpx.InvalidURL):
            return False

    def why_unreachable(self) -> str:
        return f"cannot connect{local_network_hint(self._url)}"

    def _open(self, capture: "cv2.VideoCapture") -> bool:
        import cv2

        limits = [
            *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, math.ceil(1000 * self.open_seconds)),
            *(cv2.CAP_PROP_READ_TIMEOUT_MSEC, math.ceil(1000 * self.timeout)),
            *(cv2.CAP_PROP_N_THREADS, 2),  # Each thread holds the stream back by a frame.
        ]
        return capture.open(self._url, cv2.CAP_FFMPEG, limits)
