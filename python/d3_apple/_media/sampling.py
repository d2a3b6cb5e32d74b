"""Which frames of a video the model sees, and the times they are labelled with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._core.types import Pixels
from .inputs import warn
from .visuals import FramePair, Visual

SAMPLE_RATE = 2
MIN_FRAMES = 4
MAX_FRAMES = 32
# Labels are printed to a tenth of a second, so less drift than this is still a constant rate.
_JITTER_SECONDS = 0.05
# Matroska's count comes from its length, which a sound track can stretch by this much. Such a
# file is ordinary, and is sampled as upstream samples it.
_PADDING_SECONDS = 0.5
_STAMP_SECONDS = 0.001  # Containers round a frame's time by up to this.
_NOTABLE_GAP_SECONDS = 2  # long enough for someone to cross the view unseen


@dataclass(frozen=True)
class Choice:
    """Indices of frames in order, and the time of each in seconds. A held frame may recur."""

    indices: list[int]
    times: list[float]


def frame_count(seconds: float, total: int, most: int = MAX_FRAMES) -> int:
    """How many frames are taken from a file of `total` frames."""
    return min(max(int(seconds * SAMPLE_RATE), MIN_FRAMES), most, total)


def by_index(total: int, rate: float, count: int) -> Choice:
    """Upstream's choice: evenly spaced indices, timed as if the rate were constant."""
    indices = [int(index) for index in np.linspace(0, total - 1, count).round()]
    return Choice(indices, [index / rate for index in indices])


def by_time(times: NDArray[np.float64], count: int) -> Choice:
    """The `count` different frames nearest to evenly spaced moments; `times` never falls."""
    indices: list[int] = []
    for place, moment in enumerate(np.linspace(times[0], times[-1], count)):
        first = indices[-1] + 1 if indices else 0
        candidates = times[first : len(times) - (count - 1 - place)]
        indices.append(first + int(np.abs(candidates - moment).argmin()))
    return Choice(indices, [float(times[index]) for index in indices])


def on_screen(times: NDArray[np.float64], last: float, count: int) -> Choice:
    """The frame that a player shows at each of `count` moments, evenly spaced up to `last`."""
    moments = np.linspace(0, last, count)
    indices = np.searchsorted(times, moments + _STAMP_SECONDS, "right") - 1
    return Choice(indices.tolist(), moments.tolist())


def choose_own(total: int, times: NDArray[np.float64] | None) -> Choice:
    """Choose among a caller's frames, which are all kept unless there are too many."""
    count = min(total, MAX_FRAMES)
    if times is None:
        return by_index(total, SAMPLE_RATE, count)
    if np.allclose(times, np.linspace(times[0], times[-1], total), rtol=0, atol=1e-6):
        indices = by_index(total, SAMPLE_RATE, count).indices
        return Choice(indices, [float(times[index]) for index in indices])
    return by_time(times, count)


def choose_by_header(claimed: int, total: int, rate: float, most: int = MAX_FRAMES) -> Choice:
    """Upstream's choice in a file that claims `claimed` frames. Those past `total` are left out."""
    choice = by_index(claimed, rate, frame_count(claimed / rate, claimed, most))
    present = sum(index < total for index in choice.indices)
    return Choice(choice.indices[:present], choice.times[:present])


def choose_in_file(
    times: Sequence[float], claimed: int, rate: float, end: float | None, most: int = MAX_FRAMES
) -> Choice:
    """Choose among frames at these `rising` times, given the file's count, rate and end."""
    total, real = len(times), np.asarray(times, np.float64)
    is_even = np.abs(real - np.arange(total) / rate).max() <= _JITTER_SECONDS
    if is_even and (end is None or end - total / rate <= _PADDING_SECONDS):
        near = claimed > 0 and abs(claimed - total) / rate <= _PADDING_SECONDS
        return choose_by_header(claimed if near else total, total, rate, most)
    if end is not None and end - times[-1] > 1 / SAMPLE_RATE:  # The last frame is held.
        seconds, last = end, end - 1 / SAMPLE_RATE
    else:  # It is taken to last as long as the one before it, within a sample's time.
        seconds, last = times[-1] + min(times[-1] - times[-2], 1 / SAMPLE_RATE), times[-1]
    return on_screen(real, last, frame_count(round(seconds, 3), most, most))


def warn_if_thinned(name: str, choice: Choice) -> None:
    """Say so if frames were left out for long enough to hide an event."""
    gap = np.diff(choice.times)[np.diff(choice.indices) > 1].max(initial=0)
    if round(gap, 1) > _NOTABLE_GAP_SECONDS:
        warn(
            name,
            f"the model sees only {len(choice.indices)} frames, up to {gap:.1f} s apart, and "
            "misses what happens between them; d3 watch looks at all of a video",
        )


def rising(stamps: Sequence[float], rate: float) -> list[float]:
    """Times from 0. A stamp that is missing or goes back is put one frame after the last."""
    times: list[float] = []
    for stamp in stamps:
        time = stamp - stamps[0]
        times.append(time if not times or time > times[-1] else times[-1] + 1 / rate)
    return times


def pair_up(frames: Sequence[Pixels], times: Sequence[float]) -> Visual:
    """Pair consecutive frames. An odd one out is paired with itself."""
    pairs = [(first, min(first + 1, len(frames) - 1)) for first in range(0, len(frames), 2)]
    return Visual(
        tuple(FramePair(frames[first], frames[second]) for first, second in pairs),
        tuple((times[first] + times[second]) / 2 for first, second in pairs),
    )
