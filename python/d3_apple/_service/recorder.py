"""A camera's last moments as full-size JPEGs, which give its live image, snapshots and clips."""

import threading
from collections import deque
from typing import NamedTuple

from .._core.types import Pixels

_MOST_FRAMES = 240
_MOST_BYTES = 24 * 2**20
_QUALITY = 85


class Still(NamedTuple):
    time: float  # the source's own
    jpeg: bytes


class Recorder:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stills: deque[Still] = deque()
        self._bytes = 0

    def add(self, time: float, pixels: Pixels) -> None:
        """Keep an RGB frame. It is encoded now, so that an alarm finds its snapshot ready."""
        import cv2

        _, encoded = cv2.imencode(".jpg", pixels[:, :, ::-1], [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])
        with self._lock:
            self._stills.append(Still(time, encoded.tobytes()))
            self._bytes += encoded.size
            while len(self._stills) > (1 if self._bytes > _MOST_BYTES else _MOST_FRAMES):
                self._bytes -= len(self._stills.popleft().jpeg)

    def newest(self) -> bytes | None:
        with self._lock:
            return self._stills[-1].jpeg if self._stills else None

    def nearest(self, time: float) -> bytes | None:
        with self._lock:
            still = min(self._stills, key=lambda still: abs(still.time - time), default=None)
            return still.jpeg if still else None
