"""Opening cameras and streams through OpenCV, whose log would quote a URL's password."""

import math
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ..._core.errors import D3Warning, MediaError
from ..._media.capture import Reader, quiet, silence_ffmpeg
from .address import Camera, Stream

# Opening waits for a key frame, which some cameras send only every ten seconds.
_OPEN_SECONDS = 15.0
_PROMPT_WAITS = (3, 3, 3, 6)
_GRANT = (
    "allow your terminal or editor in System Settings > Privacy & Security > Camera, "
    "then restart it"
)


def open_seconds(timeout: float) -> float:
    return max(_OPEN_SECONDS, timeout)


@contextmanager
def connect(source: Camera | Stream, timeout: float) -> Iterator[Reader | None]:
    """The open source, or None. Reading a stream gives up after `timeout` seconds of silence."""
    import cv2  # After `capture`, which explains it if OpenCV cannot load.

    silence_ffmpeg()
    with quiet:
        capture = cv2.VideoCapture()
        try:
            if isinstance(source, Camera):
                opened = capture.open(source.index)  # Cameras refuse to open with the timeouts.
            else:
                limits = [
                    *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, math.ceil(1000 * open_seconds(timeout))),
                    *(cv2.CAP_PROP_READ_TIMEOUT_MSEC, math.ceil(1000 * timeout)),
                    *(cv2.CAP_PROP_N_THREADS, 2),  # Each thread holds the stream back by a frame.
                ]
                opened = capture.open(source.url, cv2.CAP_FFMPEG, limits)
            yield Reader(capture) if opened else None
        except cv2.error:
            raise MediaError("OpenCV failed while reading") from None  # It may quote the URL.
        finally:
            capture.release()


def check_camera(camera: Camera) -> None:
    """Open the camera once on the caller's thread, or say why that failed.

    On macOS, OpenCV can show the permission prompt only from the main thread, and fails without
    waiting for the answer. Once access is granted, any thread may open the camera.
    """
    if _opens(camera):
        return
    if sys.platform != "darwin":
        raise MediaError(
            f"cannot open {camera.name}: check that it is plugged in, that no other program is "
            f"using it, and that you may read /dev/video{camera.index}"
        )
    if threading.current_thread() is not threading.main_thread():
        raise MediaError(
            f"cannot open {camera.name}: call watch() on the main thread so that macOS can ask "
            f"for access, or {_GRANT}"
        )
    message = f"waiting for {camera.name}: choose Allow if macOS asks, or {_GRANT}"
    warnings.warn(message, D3Warning, stacklevel=1)
    for seconds in _PROMPT_WAITS:
        time.sleep(seconds)
        if _opens(camera):
            return
    raise MediaError(f"cannot open {camera.name}: check that it is connected, and {_GRANT}")


def is_recording(stream: Stream, video: Reader, timeout: float) -> bool:
    """Whether a URL is a file on a web server. Live MP4 claims frames too, but has no length."""
    if video.header.frames < 2 or not stream.url.startswith(("http://", "https://")):
        return False
    import httpx

    from ..._core.web import DiscreetClient

    try:
        with (
            DiscreetClient(timeout) as client,
            client.stream("GET", stream.url, follow_redirects=True) as response,
        ):
            return response.is_success and "Content-Length" in response.headers
    except (httpx.HTTPError, httpx.InvalidURL):
        return False


def _opens(camera: Camera) -> bool:
    with connect(camera, _OPEN_SECONDS) as video:
        return video is not None
