"""Reading a video file through OpenCV, which is kept from printing about damaged ones."""

import ctypes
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
from .._core.types import Pixels

try:
    import cv2
except ImportError as error:
    raise MediaError(
        f"video files need OpenCV, which failed to load ({error}); on Linux, install libgl1 "
        "and libglib2.0-0, or opencv-python-headless in place of opencv-python"
    ) from error

_USUAL_RATE = 24.0


@dataclass(frozen=True)
class Header:
    """What a file claims. `frames` may be wrong, or 0."""

    height: int
    width: int
    frames: int
    rate: float
    codec: str


class Reader:
    def __init__(self, capture: cv2.VideoCapture) -> None:
        self._capture = capture

    @property
    def header(self) -> Header:
        get = self._capture.get
        frames, rate = get(cv2.CAP_PROP_FRAME_COUNT), get(cv2.CAP_PROP_FPS)
        code = (int(get(cv2.CAP_PROP_FOURCC)) % 2**32).to_bytes(4, "little")
        code = re.sub(rb"\W", b"", code).upper()
        return Header(
            height=int(get(cv2.CAP_PROP_FRAME_HEIGHT)),
            width=int(get(cv2.CAP_PROP_FRAME_WIDTH)),
            frames=int(frames) if 0 < frames < 2**40 else 0,
            rate=rate if 0.1 <= rate <= 1000 else _USUAL_RATE,
            codec="AV1" if code == b"AV01" else code.decode() or "unknown",
        )

    def stamps(self, expected: int = 0) -> Iterator[float]:
        """Step through the file, giving each time in seconds.

        A damaged frame fails just as the end does, so failures count only past `expected` steps.
        """
        for step in count():
            if self._capture.grab():
                yield self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            elif step >= expected:
                return

    def retrieve(self) -> Pixels | None:
        """The frame that `stamps` is at, in BGR."""
        found, frame = self._capture.retrieve()
        return np.asarray(frame, np.uint8) if found else None


def open_packets(path: Path) -> AbstractContextManager[Reader]:
    """Compressed frames in the order stored. Nothing is decoded."""
    return _open(path, [cv2.CAP_PROP_FORMAT, -1], turn=True)


def open_frames(path: Path, *, turn: bool) -> AbstractContextManager[Reader]:
    """Decoded frames in the order shown, and with `turn`, rotated as the file says."""
    return _open(path, [], turn=turn)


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
def _open(path: Path, settings: list[int], *, turn: bool) -> Iterator[Reader]:
    silence_ffmpeg()
    with quiet:
        capture = cv2.VideoCapture()
        try:
            if not capture.open(str(path), cv2.CAP_FFMPEG, settings):
                raise MediaError(
                    "the file is damaged or cut short, or holds no video that OpenCV can decode"
                )
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, int(turn))
            yield Reader(capture)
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
