"""Telling movement from what a view does by itself: foliage, noise and drifting light.

All that is learnt is whole numbers, and every division rounds down, so that Swift decides alike.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._core.types import Pixels
from .settings import WHOLE, Box, region

_Integers: TypeAlias = NDArray[np.int32]
_Scalar = TypeVar("_Scalar", np.int32, np.bool_)

_CELLS = 4800  # about this many at any size: 4 pixels a side in 320 x 240
_TAPS = 4  # rows, and columns, of pixels that are read in each cell
_LEVEL = 4096  # one level of 255

# A patch has moved if it is further from its usual self than its limit: the floor plus a multiple
# of the restlessness around it, up to the ceiling. Codecs keep colour less well than brightness.
_FLOOR = np.array([10, 16, 16], np.int32).reshape(3, 1, 1) * _LEVEL
_MULTIPLE, _CEILING = 4, 64 * _LEVEL
_FIRST_GUESS = 8 * _LEVEL  # the most restlessness that the warm-up can teach
_BLOWN_OUT = 250 * _LEVEL  # a white sky stays white as the light drifts
_DRIFT = 32  # the most that light drifts from one lesson to the next, in 1024ths

# Every frame is judged, but only about two a second are lessons. The durations count lessons.
_LESSON_SECONDS = 0.375
_WARM_UP = 13
_FOLLOW = 16  # for a still patch's usual self to follow it
_SETTLE = 4  # for a patch that stays changed to be taken as it is
_RISE, _FALL = 16, 256  # for restlessness, which must outlast the lulls between gusts
_WARY = 8  # in which no restlessness is learnt around a patch that was far over its limit


class MotionGate:
    """Says whether each frame shows movement inside `crop` and outside `masks`."""

    def __init__(self, crop: Box = WHOLE, masks: Sequence[Box] = ()) -> None:
        self._crop, self._masks = crop, tuple(masks)
        self._learnt: tuple[_Grid, _Background] | None = None

    def moved(self, time: float, frame: Pixels) -> bool:
        """Judge the next whole frame, RGB or BGR, and learn from it. True while warming up."""
        if self._learnt is not None:
            grid, background = self._learnt
            if grid.size == frame.shape[:2] and time >= background.last_lesson:
                return background.judge(time, grid.patches(frame))
        grid = _Grid(frame.shape[0], frame.shape[1], self._crop, self._masks)
        self._learnt = grid, _Background(time, grid.patches(frame))
        return True

    def view(self, frame: Pixels) -> Pixels:
        """The last frame, in RGB: red where it moved, blue where restless, dark where ignored."""
        height, width = frame.shape[:2]
        shown = frame.astype(np.float32)
        if self._learnt is not None:
            grid, background = self._learnt
            restless = ((background.limits() - _FLOOR) / (_CEILING - _FLOOR)).max(axis=0)
            opacity = 0.7 * np.maximum(restless, background.moved)[..., None]
            colours = np.where(background.moved[..., None], (255, 0, 0), (0, 80, 255))
            nearest = grid.nearest(height, width)
            shown += opacity[nearest] * (colours[nearest] - shown)
        watched = np.zeros((height, width, 1), np.bool_)
        watched[region(self._crop, height, width)] = True
        for mask in self._masks:
            watched[region(mask, height, width)] = False
        return np.where(watched, shown, frame // 4).astype(np.uint8)


class _Grid:
    """The pixels that are read. A patch is 2 x 2 cells, so each small thing fills most of one."""

    def __init__(self, height: int, width: int, crop: Box, masks: Sequence[Box]) -> None:
        self.size = height, width
        rows, columns = region(crop, height, width)
        area = (rows.stop - rows.start) * (columns.stop - columns.start)
        side = max(_TAPS, math.isqrt(area // _CELLS))
        self._rows, self._columns = _taps(rows, side), _taps(columns, side)
        self._offsets = 3 * self._columns[:, None] + np.arange(3)[:, None]
        self._unmasked = np.ones((self._rows.shape[1], self._columns.shape[1]), np.int32)
        for mask in masks:
            rows, columns = region(mask, height, width)
            self._unmasked[np.ix_(_touch(self._rows, rows), _touch(self._columns, columns))] = 0

    def patches(self, frame: Pixels) -> _Integers:
        """Each patch's mean brightness and two differences of colour, as [3, rows, columns]."""
        lines = frame[self._rows[0]].astype(np.uint16)
        for rows in self._rows[1:]:
            lines += frame[rows]
        taps = lines.reshape(len(lines), -1).take(self._offsets, axis=1)
        cells = np.multiply(taps.sum(1, np.uint16).swapaxes(0, 1), self._unmasked, order="C")
        pairs = cells[:, 1:] + cells[:, :-1]
        first, green, last = (pairs[..., 1:] + pairs[..., :-1]) * (_LEVEL // (2 * _TAPS) ** 2)
        return np.stack([(first + green + last) // 3, first - green, last - green])

    def nearest(self, height: int, width: int) -> tuple[NDArray[np.intp], ...]:
        """Indices that give each pixel its nearest patch, in the frame scaled to this size."""
        rows = self._rows[1, 1:-1].searchsorted(np.arange(height) * self.size[0] // height)
        columns = self._columns[1, 1:-1].searchsorted(np.arange(width) * self.size[1] // width)
        return np.ix_(rows, columns)


class _Background:
    """What each patch is usually like, and how much it changes by itself between lessons."""

    def __init__(self, time: float, patches: _Integers) -> None:
        self.last_lesson = time
        self.moved = np.zeros(patches.shape[1:], np.bool_)
        self._first_lessons = [patches]
        self._usual = self._previous = patches
        self._restlessness = np.zeros_like(patches)
        self._moved_for, self._wary_for = np.zeros_like(patches[0]), np.zeros_like(patches[0])

    def limits(self) -> _Integers:
        # Leaves blow into the patches beside their own.
        return np.asarray(np.minimum(_FLOOR + _MULTIPLE * _spread(self._restlessness), _CEILING))

    def judge(self, time: float, patches: _Integers) -> bool:
        is_lesson = time - self.last_lesson >= _LESSON_SECONDS
        self.last_lesson = time if is_lesson else self.last_lesson
        if self._first_lessons:
            if is_lesson:
                self._warm_up(patches)
            return True
        usual, limits = self._relit(patches[0]), self.limits()
        distance = np.abs(patches - usual)
        self.moved = np.asarray((distance > limits).any(axis=0))
        if is_lesson:
            self._learn_restlessness(patches, distance, limits)
            self._learn_usual(patches, usual)
        return bool(self.moved.any())

    def _warm_up(self, patches: _Integers) -> None:
        """Start from medians, on which someone who walks by meanwhile leaves no mark."""
        self._first_lessons.append(patches)
        if len(self._first_lessons) == _WARM_UP:
            self._usual = np.sort(self._first_lessons, axis=0)[_WARM_UP // 2]
            deviation = np.sort(np.abs(self._first_lessons - self._usual), axis=0)[_WARM_UP // 2]
            self._restlessness = np.minimum(2 * deviation, _FIRST_GUESS)
            self._previous, self._first_lessons = patches, []

    def _relit(self, brightness: _Integers) -> _Integers:
        """The usual view in this frame's light, going by the patches that were still."""
        follows = np.minimum(brightness, self._usual[0]) < _BLOWN_OUT
        still = follows & ~self.moved
        now, before = (int((each * still).sum()) + 1 for each in (brightness, self._usual[0]))
        drift = max(-_DRIFT, min((now - before) * 1024 // before, _DRIFT))
        return np.asarray(self._usual + (self._usual * (follows * np.int32(drift)) >> 10))

    def _learn_restlessness(self, now: _Integers, distance: _Integers, limits: _Integers) -> None:
        visitor = np.asarray((2 * distance > 3 * limits).any(axis=0))
        self._wary_for = np.where(_spread(_spread(visitor)), _WARY, self._wary_for - 1).clip(0)
        # Going by the previous lesson, not the usual view, a creeping visitor teaches little.
        excess = np.minimum(np.abs(now - self._previous), limits) - self._restlessness
        step = np.maximum(excess, 0) // _RISE + np.minimum(excess, 0) // _FALL
        self._restlessness += step * (self._wary_for == 0)
        self._previous = now

    def _learn_usual(self, patches: _Integers, usual: _Integers) -> None:
        self._moved_for = (self._moved_for + 1) * self.moved
        settled = self._moved_for >= _SETTLE
        step = (patches - usual) // _FOLLOW * ~self.moved
        self._usual = np.where(_spread(settled), patches, usual + step)
        self._moved_for[settled] = 0


def _taps(span: slice, side: int) -> NDArray[np.intp]:
    """Evenly spaced rows or columns of the span, as [tap, cell]."""
    length = span.stop - span.start
    count = _TAPS * max(2, length // side)
    middles = span.start + (2 * np.arange(count) + 1) * length // (2 * count)
    return np.ascontiguousarray(middles.reshape(-1, _TAPS).T)


def _touch(taps: NDArray[np.intp], span: slice) -> NDArray[np.bool_]:
    return np.asarray(((span.start <= taps) & (taps < span.stop)).any(axis=0))


def _spread(values: NDArray[_Scalar]) -> NDArray[_Scalar]:
    """The largest of each patch and the eight around it."""
    tall = values.copy()
    np.maximum(tall[..., 1:, :], values[..., :-1, :], out=tall[..., 1:, :])
    np.maximum(tall[..., :-1, :], values[..., 1:, :], out=tall[..., :-1, :])
    wide = tall.copy()
    np.maximum(wide[..., 1:], tall[..., :-1], out=wide[..., 1:])
    np.maximum(wide[..., :-1], tall[..., 1:], out=wide[..., :-1])
    return wide
