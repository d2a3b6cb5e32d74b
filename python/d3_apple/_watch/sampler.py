"""From a source's frames to windows of them. A frame is resized only if the model may see it."""

import math
import threading
from collections.abc import Callable, Collection, Mapping
from functools import partial

import numpy as np

from .._core.types import Pixels
from .._media import MediaOptions
from .._media.pixels import resize
from .._media.visuals import frame_size
from .._model import Model, info_of
from .motion import MotionGate
from .rules import Rule
from .settings import WHOLE, Box, Settings, as_box, region
from .trigger import TOLERANCE
from .window import FrameWindow, SlidingWindow

WINDOWS_AHEAD = 4  # that a recording prepares while the model works
# Frames that would take more than this while they wait are resized at once instead.
_WAITING_BYTES = 192 * 2**20


class Frame:
    """A sampled frame. It lets go of its full-size pixels once every crop has been made."""

    def __init__(self, pixels: Pixels, bgr: bool, sizes: Mapping[Box, tuple[int, int]]) -> None:
        self._pixels: Pixels | None = pixels
        self._bgr, self.sizes = bgr, sizes
        self._fitted: dict[Box, Pixels] = {}
        self._lock = threading.Lock()
        self.time = 0.0  # when it was first sampled; a recording may show it for many slots
        self.last_motion: Mapping[Box, float] = {}  # when each crop last moved, up to this frame

    def fitted(self, crop: Box) -> Pixels:
        """Cropped and resized, in RGB. The model then has nothing left to resize."""
        with self._lock:
            if crop not in self._fitted:
                assert self._pixels is not None
                small = resize(
                    self._pixels[region(crop, *self._pixels.shape[:2])], *self.sizes[crop]
                )
                self._fitted[crop] = np.ascontiguousarray(small[:, :, ::-1] if self._bgr else small)
                if len(self._fitted) == len(self.sizes):
                    self._pixels = None
            return self._fitted[crop]


class Sampler:
    """The source's thread calls `take`, `note_motion` and `add`, and the watch's calls the rest."""

    def __init__(self, model: Model, rules: Mapping[str, Rule], settings: Settings) -> None:
        self.window = SlidingWindow[Frame](settings.window, settings.step, settings.rate)
        self.crops = {
            name: as_box(rule.crop or settings.crop or WHOLE) for name, rule in rules.items()
        }
        self.taps: list[
            Callable[[float, Pixels], None]
        ] = []  # each gets every frame, whole, in RGB
        masks = [as_box(mask) for mask in settings.masks]
        gated = self.crops.values() if settings.skip_still else ()
        self.gates = {crop: MotionGate(crop, masks) for crop in gated}
        self._rules, self._settings = rules, settings
        self.media = _within_reach(model, settings.max_pixels)
        # Windows in a row overlap, but those of a rule with `every` need not.
        in_a_row = max(rule.hold for rule in rules.values()) + WINDOWS_AHEAD
        apart = 1 + sum(rule.hold - 1 for rule in rules.values() if rule.every)
        seconds = in_a_row * min(settings.step, settings.window) + apart * settings.window
        self._most_waiting = seconds * settings.rate
        self._sizes: Mapping[Box, tuple[int, int]] = {}
        self._last_motion: dict[Box, float] = {}
        self._last_changed: dict[Box, float] = {}
        self._expected: Collection[tuple[Box, float, float]] = ()
        # How long before a window's time a frame may be, and be in it. Half a slot covers jitter.
        self._reach = settings.window - 0.5 / settings.rate

    def take(self, time: float, pixels: Pixels, *, bgr: bool) -> Frame:
        """Keep a frame, whose pixels nobody else may change."""
        frame = Frame(pixels, bgr, {crop: self._size(crop, pixels) for crop in self.crops.values()})
        self.note_motion(time, pixels)
        frame.time, frame.last_motion = time, dict(self._last_motion)
        for tap in self.taps:
            tap(time, pixels[:, :, ::-1] if bgr else pixels)
        too_large = pixels.nbytes * self._most_waiting > _WAITING_BYTES
        for crop in frame.sizes if too_large else self._wanted_soon(time):
            frame.fitted(crop)
        return frame

    def note_motion(self, time: float, pixels: Pixels) -> None:
        """Show the gates what is on screen. They must see a held frame stay, to see it go."""
        for crop, gate in self.gates.items():
            if gate.moved(time, pixels):
                self._last_motion[crop] = time

    def add(self, time: float, frame: Frame) -> FrameWindow[Frame] | None:
        if frame.sizes != self._sizes:  # One video cannot hold two sizes.
            self.window.clear()
            self._sizes = frame.sizes
        return self.window.add(time, frame)

    def changed(self, window: FrameWindow[Frame]) -> Collection[str]:
        """The rules whose crop is not still in the next window: all of them, without a gate."""
        if not (longest := self._settings.skip_still):
            return self.crops
        moved = set()
        for crop in self.gates:
            last = self._last_changed.get(crop, -math.inf)
            # Motion in the last such window counts again, so that what it left is seen at rest.
            was_moving = window.frames[-1].last_motion.get(crop, -math.inf) >= last - self._reach
            if was_moving or window.time - last + TOLERANCE >= longest:
                self._last_changed[crop] = window.time
                moved.add(crop)
        return [name for name, crop in self.crops.items() if crop in moved]

    def expect(self, asked: Mapping[str, float]) -> None:
        """Rules that were asked at these times will be again, a hold apart.

        Their frames are then resized as they arrive, on the source's thread, beside the model.
        """
        step = self._settings.step
        self._expected = {
            (self.crops[name], time, step * (1 if self._settings.looks else self._rules[name].hold))
            for name, time in asked.items()
        }

    def _wanted_soon(self, time: float) -> set[Box]:
        return {
            crop
            for crop, asked, period in self._expected
            if (asked - time + 0.5 / self._settings.rate) % period < self._settings.window
            and (not self.gates or time - self._last_motion.get(crop, -math.inf) < self._reach)
        }

    def _size(self, crop: Box, pixels: Pixels) -> tuple[int, int]:
        height, width = pixels[region(crop, *pixels.shape[:2])].shape[:2]
        return self.media.size(partial(frame_size, height, width, self.window.length), warn=True)


def _within_reach(model: Model, max_pixels: int) -> MediaOptions:
    """The watch's cap with the model's own, since resizing twice gives other pixels than once."""
    info = info_of(model)
    most = min(max_pixels, info.max_pixels or max_pixels)
    return MediaOptions(most, limits=info.limits, backend_pixels=info.backend_pixels)
