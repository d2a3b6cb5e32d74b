"""What OpenCV reads live, and the cameras on this machine. Its log would quote a URL."""

import sys
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..._core.errors import D3Warning, MediaError
from ..._media.capture import Reader, quiet, silence_ffmpeg

if TYPE_CHECKING:
    import cv2

# Opening waits for a key frame, which some cameras send only every ten seconds.
_OPEN_SECONDS = 15.0
_RETRY_SECONDS = 0.05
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
    def connect(self, heard: Callable[[], None] = lambda: None) -> Iterator[Reader | None]:
        """The open device, or None. It may call `heard` at signs of life short of a frame."""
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

    def interrupt(self) -> None:  # noqa: B027
        """From another thread: make calls to OpenCV return at once from now on, if that can be."""

    def arrivals(self, video: Reader, pause: Pause) -> Iterator[float]:
        """Step through the frames as they come."""
        # One grab may not outlast a camera's start, or the wait for a key frame. After the first
        # frame, a grab that timed out leaves a freed buffer on macOS, and must not be repeated.
        gives_up = time.monotonic() + self.open_seconds
        while (first := next(stamps := video.stamps(), None)) is None:
            if not self._may_yet_send() or time.monotonic() >= gives_up or pause(_RETRY_SECONDS):
                return
        yield first
        yield from stamps

    def is_recording(self, video: Reader) -> bool:
        return False

    def was_cut_off(self) -> bool:
        """Whether the last connection is known to have broken, and not to have ended."""
        return False

    def why_unreachable(self) -> str:
        return "cannot connect"

    def _may_yet_send(self) -> bool:
        return True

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

    def _open(self, capture: "cv2.VideoCapture") -> bool:
        return capture.open(self._index)  # Cameras refuse to open with the timeouts.

    def _opens(self) -> bool:
        with self.connect() as video:
            return video is not None
