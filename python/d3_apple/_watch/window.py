"""Which frames each look is made of. It is told the time, and never reads a clock."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Generic, TypeVar

from .._core.errors import RequestError
from .._media.sampling import MAX_FRAMES
from .trigger import TOLERANCE, is_number

Frame = TypeVar("Frame")


@dataclass(frozen=True)
class FrameWindow(Generic[Frame]):
    """A full window. `time` is its newest frame's; `skipped` counts the looks it overtook."""

    time: float
    frames: tuple[Frame, ...]
    skipped: int = 0


class SlidingWindow(Generic[Frame]):
    """Samples frames into slots, `rate` a second from the first frame, and cuts spans from them.

    Spans start a whole number of steps after slot 0, whichever are skipped. Their frames therefore
    pair up the same way every time, and a model finds the older pairs in its cache.
    """

    def __init__(self, seconds: float = 2, step: float = 1, rate: float = 2) -> None:
        for name, value in ("window", seconds), ("step", step), ("rate", rate):
            if not is_number(value) or value <= 0:
                raise RequestError(f"{name} must be a number above 0, not {value!r}")
        self.rate = rate
        self.length = _whole_frames("window", seconds, rate)
        self._stride = _whole_frames("step", step, rate)
        if self.length > MAX_FRAMES:
            raise RequestError(
                f"a window of {seconds:g} s at {rate:g} frames a second is over the model's "
                f"{MAX_FRAMES} frames; shorten the window or lower the rate"
            )
        self._frames: deque[Frame] = deque(maxlen=self.length)
        self._origin = 0.0
        self._filled = 0

    def wants(self, time: float) -> bool:
        """Whether `add` would keep a frame of this time. Others need not even be converted."""
        return self._slots_by(time) > self._filled

    def add(self, time: float, frame: Frame) -> FrameWindow[Frame] | None:
        """Put the frame in every slot that has come due, and give the newest span it completes."""
        before, after = self._filled, self._slots_by(time)
        if after <= before:
            return None
        if not before:
            self._origin = time
        span = None
        if completed := self._spans_in(after) - self._spans_in(before):
            self._fill(frame, after - (after - self.length) % self._stride)
            span = FrameWindow(time, tuple(self._frames), completed - 1)
        self._fill(frame, after)
        return span

    def finish(self, time: float) -> FrameWindow[Frame] | None:
        """At the end of a recording, the span that its last frames were waiting for, padded."""
        spans = self._spans_in(self._filled)
        first = spans * self._stride
        seen = first - self._stride + self.length if spans else 0
        if self._filled <= max(first, seen):
            return None
        self._fill(self._frames[-1], first + self.length)
        return FrameWindow(time, tuple(self._frames))

    def clear(self) -> None:
        """Start again: the next frame takes slot 0."""
        self._frames.clear()
        self._filled = 0

    def _slots_by(self, time: float) -> int:
        if not self._filled:
            return 1
        return math.floor((time - self._origin + TOLERANCE) * self.rate) + 1

    def _spans_in(self, slots: int) -> int:
        return max(0, (slots - self.length) // self._stride + 1)

    def _fill(self, frame: Frame, slots: int) -> None:
        self._frames.extend([frame] * min(slots - self._filled, self.length))
        self._filled = slots


def _whole_frames(name: str, seconds: float, rate: float) -> int:
    frames = seconds * rate
    if not 0.5 < frames < math.inf or abs(frames - round(frames)) > 0.01:
        raise RequestError(
            f"a {name} of {seconds:g} s at {rate:g} frames a second is {frames:g} frames; "
            f"make it a multiple of {1 / rate:.3g} s, or change the rate"
        )
    return round(frames)
