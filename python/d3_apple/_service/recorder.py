"""A camera's last moments as full-size JPEGs, which give its live image, snapshots and clips."""

import io
import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from itertools import pairwise
from typing import NamedTuple

from PIL import Image

from .._core.jobs import Job, Worker
from .._core.types import Pixels
from .._watch.trigger import TOLERANCE

_MOST_FRAMES = 240
_MOST_BYTES = 24 * 2**20
_QUALITY = 85
_CLIP_SIDE, _CLIP_FRAMES, _CLIP_QUALITY = 640, 64, 70
_MOST_WAITING_BYTES = 64 * 2**20


class Still(NamedTuple):
    time: float  # the source's own
    jpeg: bytes


class _Order(NamedTuple):
    since: float
    until: float
    deliver: Callable[[Sequence[Still]], None]


class Recorder:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stills: deque[Still] = deque()
        self._bytes = 0
        self._orders: list[_Order] = []

    def add(self, time: float, pixels: Pixels) -> None:
        """Keep an RGB frame. It is encoded now, so that an alarm finds its snapshot ready."""
        import cv2

        _, encoded = cv2.imencode(".jpg", pixels[:, :, ::-1], [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])
        with self._lock:
            self._stills.append(Still(time, encoded.tobytes()))
            self._bytes += encoded.size
            self._fill(lambda order: order.until <= time)
            while len(self._stills) > (1 if self._bytes > _MOST_BYTES else _MOST_FRAMES):
                # A clip is cut short rather than lose its beginning.
                self._fill(lambda order: order.since <= self._stills[0].time)
                self._bytes -= len(self._stills.popleft().jpeg)

    def newest(self) -> bytes | None:
        with self._lock:
            return self._stills[-1].jpeg if self._stills else None

    def nearest(self, time: float) -> bytes | None:
        with self._lock:
            still = min(self._stills, key=lambda still: abs(still.time - time), default=None)
            return still.jpeg if still else None

    def between(self, since: float, until: float) -> list[Still]:
        with self._lock:
            return [still for still in self._stills if since <= still.time <= until]

    def order(self, since: float, until: float, deliver: Callable[[Sequence[Still]], None]) -> None:
        """Have the frames between these times handed over, once the last of them has come."""
        with self._lock:
            self._orders.append(_Order(since - TOLERANCE, until + TOLERANCE, deliver))

    def flush(self) -> None:
        """No frame is coming for now, so each order gets those that there are."""
        with self._lock:
            self._fill(lambda order: True)

    def _fill(self, is_due: Callable[[_Order], bool]) -> None:
        for order in list(filter(is_due, self._orders)):
            self._orders.remove(order)
            if stills := [one for one in self._stills if order.since <= one.time <= order.until]:
                order.deliver(stills)


class ClipMaker:
    """Encodes every camera's clips on one thread, for which no alarm waits."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report, self._worker = report, Worker("d3-clip")
        self._lock = threading.Lock()
        self._waiting: dict[Job[None], int] = {}  # with the bytes that each holds
        self._is_behind = False

    def submit(self, save: Callable[[bytes], object], stills: Sequence[Still]) -> None:
        with self._lock:
            self._waiting = {job: size for job, size in self._waiting.items() if not job.done()}
            self._is_behind &= bool(self._waiting)
            if sum(self._waiting.values()) < _MOST_WAITING_BYTES:
                job = self._worker.submit(lambda: self._make(save, stills))
                self._waiting[job] = sum(len(still.jpeg) for still in stills)
            elif not self._is_behind:
                self._is_behind = True
                self._report("clips come faster than they can be encoded, so some are left out")

    def finish(self, seconds: float | None = None) -> None:
        """Wait for the clips that have been submitted, and drop those that take longer."""
        for job in wait(list(self._waiting), seconds).not_done:
            job.cancel()

    def close(self) -> None:
        self._worker.stop()

    def _make(self, save: Callable[[bytes], object], stills: Sequence[Still]) -> None:
        try:
            save(encode_clip(stills))
        except Exception as error:
            self._report(f"a clip could not be encoded ({type(error).__name__})")


def encode_clip(stills: Sequence[Still]) -> bytes:
    """An animated WebP, which every Pillow wheel writes and both Safari and Chromium play.

    OpenCV's Linux wheels cannot write H.264, and iPhones before iOS 17.4 cannot play WebM.
    """
    stills = stills[:: math.ceil(len(stills) / _CLIP_FRAMES)]
    first = Image.open(io.BytesIO(stills[0].jpeg))
    first.thumbnail((_CLIP_SIDE, _CLIP_SIDE))
    lasting = [max(20, round(1000 * (b.time - a.time))) for a, b in pairwise(stills)]
    file = io.BytesIO()
    first.save(
        file,
        "WEBP",
        save_all=True,
        append_images=[_shrunk(still.jpeg, first.size) for still in stills[1:]],
        duration=[*lasting, lasting[-1] if lasting else 1000],
        quality=_CLIP_QUALITY,
        method=0,
    )
    return file.getvalue()


def _shrunk(jpeg: bytes, size: tuple[int, int]) -> Image.Image:
    image = Image.open(io.BytesIO(jpeg))
    image.draft("RGB", size)  # A JPEG is cheap to decode at a fraction of its size.
    return image.resize(size, Image.Resampling.BILINEAR)
