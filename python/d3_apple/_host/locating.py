"""Where `box` and `track` questions look, and how their readouts become boxes."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._checkpoints.config import SystemOne
from .._core.errors import RequestError
from .._core.questions import not_finite
from .._core.targets import EDGE_STEPS, EDGES, Target
from .._core.types import Answer, Box, BoxAnswer, Floats, TrackPoint
from .._media import MediaPlan
from .prepared import Scene

Doubles: TypeAlias = NDArray[np.float64]
Knots: TypeAlias = Sequence[tuple[float, float]]

_PLACES = (np.arange(EDGE_STEPS) + 0.5) / EDGE_STEPS
_ENOUGH_OVERLAP = 0.5
# A video that is trimmed to a length may run a frame over it, and this adds no frame to a window.
_SPARE_SECONDS = 0.2
# 512 points spread evenly over the unit cube of four edges, from the root of x**5 = x + 1.
_ROOT = 1.1673039782614187
_QUANTILES = (0.5 + np.outer(_ROOT ** -np.arange(1.0, 5), np.arange(1, 513))) % 1


def check_target(target: Target, images: int, plan: MediaPlan, model: SystemOne) -> None:
    """Refuse a question that the model cannot answer from so many images and the plan's videos."""
    if not target.is_in_video:
        if not images:
            advice = "; for a moment of the video, give at, in seconds" if plan.videos else ""
            raise RequestError(f"a box question needs an image{advice}")
        return
    kind = "a track" if target.type == "track" else "a box at a moment"
    if plan.videos != 1:
        raise RequestError(f"{kind} needs exactly one video, and the request has {plan.videos}")
    if target.type == "track" and target.rate not in model.track_rates:
        rates = " or ".join(map(str, model.track_rates))
        raise RequestError(f"this model tracks at a rate of {rates} a second, not {target.rate}")
    if (seconds := plan.video_seconds()) > (most := model.box_video_max_seconds) + _SPARE_SECONDS:
        raise RequestError(
            f"the video lasts {math.ceil(seconds * 10) / 10} s, and this model gives {kind} "
            f"in at most {most:g} s; trim the video"
        )


def moments_of(target: Target, windows: Sequence[Scene]) -> list[tuple[Scene, float]]:
    """When to ask, and in which window: at every frame pair, or at the one nearest `at`."""
    moments = [(window, time) for window in windows for time in window.visuals[-1].times or ()]
    if (at := target.at) is None:
        return moments
    if at > (last := moments[-1][1]) + 1:
        raise RequestError(f"at is {at:g} s, but the video's last moment is at {last:.1f} s")
    if at < (first := moments[0][1]) - 1:
        raise RequestError(f"at is {at:g} s, but the video's first moment is at {first:.1f} s")
    return [min(moments, key=lambda moment: abs(moment[1] - at))]


def target_answer(
    target: Target, moments: Sequence[float], readings: Sequence[Sequence[Floats]], knots: Knots
) -> Answer:
    """`readings` holds, for each prompt, a distribution for each of the target's fields."""
    if not all(np.isfinite(field).all() for reading in readings for field in reading):
        return not_finite(target.type)
    boxes = [read_box(np.array(reading[-len(EDGES) :], np.float64), knots) for reading in readings]
    times = [round(moment, 3) for moment in moments]
    if target.type == "box":
        [(box, confidence)] = boxes
        answer = BoxAnswer(type="box", box=box, confidence=confidence)
        if times:
            answer["time"] = times[0]
        return answer
    track = [
        TrackPoint(time=time, box=box, confidence=confidence, visible=float(reading[0][1]))
        for time, (box, confidence), reading in zip(times, boxes, readings, strict=True)
    ]
    return {"type": "track", "track": track}


def read_box(edges: Doubles, knots: Knots = ()) -> tuple[Box, float]:
    """The mean box under `[4, steps]` weights, and the chance that it is near enough."""
    edges = edges / edges.sum(axis=1, keepdims=True)
    means = (edges * _PLACES).sum(axis=1).tolist()
    (top, bottom), (left, right) = _in_order(*means[:2]), _in_order(*means[2:])
    box = Box(top=top, bottom=bottom, left=left, right=right)
    share = _share_overlapping(edges, box)
    if knots:
        share = float(np.interp(share, [x for x, _ in knots], [y for _, y in knots]))
    return box, share


def _in_order(start: float, end: float) -> tuple[float, float]:
    """Edges that cross become one step, about their middle."""
    if start < end:
        return start, end
    middle, half = (start + end) / 2, 0.5 / EDGE_STEPS
    return max(middle - half, 0.0), min(middle + half, 1.0)


def _share_overlapping(edges: Doubles, box: Box) -> float:
    """Of boxes drawn from the edges' distributions, the share whose IoU with `box` is enough."""
    top, bottom, left, right = (
        _PLACES.take(np.searchsorted(weights.cumsum(), quantiles), mode="clip")
        for weights, quantiles in zip(edges, _QUANTILES, strict=True)
    )
    # A drawn box whose edges cross shares nothing.
    height = (np.minimum(bottom, box["bottom"]) - np.maximum(top, box["top"])).clip(0)
    width = (np.minimum(right, box["right"]) - np.maximum(left, box["left"])).clip(0)
    shared = height * width
    area = (box["bottom"] - box["top"]) * (box["right"] - box["left"])
    either = area + (bottom - top) * (right - left) - shared
    return float(np.mean((shared > 0) & (shared >= _ENOUGH_OVERLAP * either)))
