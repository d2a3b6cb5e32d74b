"""Reading a video file through OpenCV, which is kept from printing about damaged ones."""

import ctypes
import math
import os
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np

from .._core.errors import MediaError
from .._core.jobs import check_wanted
from .._core.types import Pixels
from .containers import Mirror
from .pixels import resize, to_rgb

try:
    import cv2
except ImportError as error:
    raise MediaError(
        f"video files need OpenCV, which failed to load ({error}); on Linux, install libgl1 "
        "and libglib2.0-0, or opencv-python-headless in place of opencv-python"
    ) from error

_USUAL_RATE = 24.0
# Scalers leave pixels a hair off square, to make up for rounding a side. Far more is a mistake.
_NEARLY_SQUARE, _MOST_OBLONG = 1.02, 8
# FFmpeg's tags for the pixel formats with alpha: packed, planar in either byte order, and palette.
_ALPHA_FORMATS = re.compile(rb"[ABGR@]{4}|[GY][24][\0\n\v].|.[\0\n\v][24][GY]|PAL.", re.DOTALL)


@dataclass(frozen=True)
class Header:
    """What a file claims. `frames` and `seconds` may be wrong, or 0."""

    height: int
    width: int
    frames: int
    rate: float
    seconds: float
    codec: str


class Reader:
    """Frames as a player shows them: with square pixels, on white, and reflected by `mirror`.

    `like_upstream` leaves them as OpenCV gives them.
    """

    def __init__(
        self, capture: cv2.VideoCapture, mirror: Mirror | None = None, like_upstream: bool = False
    ) -> None:
        self._capture, self._mirror = capture, mirror
        self._stretch = (1.0, 1.0) if like_upstream else _stretch(capture)
        pixels = _tag(capture, cv2.CAP_PROP_CODEC_PIXEL_FORMAT)
        self.has_alpha = not like_upstream and _ALPHA_FORMATS.fullmatch(pixels) is not None

    @property
    def header(self) -> Header:
        get = self._capture.get
        frames, rate = get(cv2.CAP_PROP_FRAME_COUNT), get(cv2.CAP_PROP_FPS)
        frames = int(frames) if 0 < frames < 2**40 else 0
        code = re.sub(rb"\W", b"", _tag(self._capture, cv2.CAP_PROP_FOURCC)).upper()
        return Header(
            *self._squared(get(cv2.CAP_PROP_FRAME_HEIGHT), get(cv2.CAP_PROP_FRAME_WIDTH)),
            frames=frames,
            rate=rate if 0.1 <= rate <= 1000 else _USUAL_RATE,
            seconds=frames / rate if rate > 0 else 0,
            codec="AV1" if code == b"AV01" else code.decode() or "unknown",
        )

    @property
    def is_stretched(self) -> bool:
        return self._stretch != (1, 1)

    def stamps(self, expected: int = 0) -> Iterator[float]:
        """Step through the file, giving each time in seconds.

        A damaged frame fails just as the end does, so failures count only past `expected` steps.
        """
        for step in count():
            check_wanted()
            if self._capture.grab():
                yield self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            elif step >= expected:
                return

    def seek(self, seconds: float) -> None:
        """Jump to about this time. Only the next stamp tells where it really landed."""
        self._capture.set(cv2.CAP_PROP_POS_MSEC, 1000 * seconds)

    def retrieve(self) -> Pixels | None:
        """The frame that `stamps` is at, in BGR."""
        if self.has_alpha:
            self._capture.set(cv2.CAP_PROP_FORMAT, cv2.CV_8UC4)
        found, decoded = self._capture.retrieve()
        if not found:
            return None
        frame: Pixels = np.asarray(decoded, np.uint8)
        if self.has_alpha:
            frame = self._on_white(frame)
        if self.is_stretched:
            frame = resize(frame, *self._squared(*frame.shape[:2]))
        return self._mirror.apply(frame) if self._mirror else frame

    def _on_white(self, frame: Pixels) -> Pixels:
        # Uncompressed video names no codec. Recorders pad its pixels with a fourth byte of zero.
        is_padded = not any(_tag(self._capture, cv2.CAP_PROP_FOURCC)) and not frame[..., 3:].any()
        return to_rgb(frame[..., :3] if is_padded else frame)  # The channels keep their order.

    def _squared(self, height: float, width: float) -> tuple[int, int]:
        down, across = self._stretch
        return math.ceil(round(height * down, 1)), math.ceil(round(width * across, 1))


def open_packets(path: Path, like_upstream: bool = False) -> AbstractContextManager[Reader]:
    """Compressed frames in the order stored. Nothing is decoded."""
    return _open(path, [cv2.CAP_PROP_FORMAT, -1], None, like_upstream)


def open_frames(
    path: Path, mirror: Mirror | None = None, like_upstream: bool = False
) -> AbstractContextManager[Reader]:
    """Decoded frames in the order shown, turned by `mirror` or else rotated as the file says."""
    return _open(path, [], mirror, like_upstream)


def _stretch(capture: cv2.VideoCapture) -> tuple[float, float]:
    """The factors for a frame's height and width that make its pixels square."""
    wide, high = capture.get(cv2.CAP_PROP_SAR_NUM), capture.get(cv2.CAP_PROP_SAR_DEN)
    if min(wide, high) <= 0 or not _NEARLY_SQUARE < max(wide / high, high / wide) <= _MOST_OBLONG:
        return 1, 1
    turn = capture.get(cv2.CAP_PROP_ORIENTATION_AUTO) and capture.get(cv2.CAP_PROP_ORIENTATION_META)
    return (wide / high, 1) if turn % 180 == 90 else (1, wide / high)


def _tag(capture: cv2.VideoCapture, name: int) -> bytes:
    return (int(capture.get(name)) % 2**32).to_bytes(4, "little")


@cache
def converts_hdr() -> bool:
    """OpenCV 5 leaves tone mapping to libswscale, which has had it since FFmpeg 8."""
    scaler = re.search(r"swscale:\s+YES \((\d+)", cv2.getBuildInformation())
    return cv2.getVersionMajor() >= 5 and scaler is not None and int(scaler[1]) >= 9


@cache
def silence_ffmpeg() -> None:
    """Stop OpenCV's FFmpeg printing, in the whole process, unless OPENCV_FFMPEG_LOGLEVEL is set."""
    try:
        ctypes.CDLL(vars(cv2)["_native"].__file__).av_log_set_callback(None)
    except (AttributeError, KeyError, OSError):
        # Second best, because OpenCV reads it only once and the caller may have been first.
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")


@contextmanager
def _open(
    path: Path, settings: list[int], mirror: Mirror | None, like_upstream: bool
) -> Iterator[Reader]:
    silence_ffmpeg()
    with quiet:
        capture = cv2.VideoCapture()
        try:
            if not capture.open(str(path), cv2.CAP_FFMPEG, settings):
                raise MediaError(
                    "the file is damaged or cut short, or holds no video that OpenCV can decode"
                )
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, int(mirror is None))
            yield Reader(capture, mirror, like_upstream)
        except cv2.error as error:
            raise MediaError(f"the video cannot be decoded: {error.err}") from error
        finally:
            capture.release()


class _Quiet:
    """Silences OpenCV's log for as long as any thread is inside."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._level = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._level = cv2.utils.logging.getLogLevel()
                cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                cv2.utils.logging.setLogLevel(self._level)


quiet = _Quiet()
