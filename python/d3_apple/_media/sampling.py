"""Which frames of a video the model sees, and the times they are labelled with."""

from collections.abc import Iterable, Mapping, Sequence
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

    def at(self, places: Sequence[int]) -> "Choice":
        return Choice([self.indices[n] for n in places], [self.times[n] for n in places])

    def paired(self, frames: Mapping[int, Pixels]) -> Visual:
        """`frames` are by index. Those that are missing, having failed to decode, are left out."""
        kept = self.at([place for place, index in enumerate(self.indices) if index in frames])
        return pair_up([frames[index] for index in kept.indices], kept.times)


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


def on_screen(times: Sequence[float], moments: NDArray[np.float64]) -> Choice:
    """The frame that a player shows at each moment."""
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
    total = len(times)
    if _is_steady(times, rate, end):
        near = claimed > 0 and abs(claimed - total) / rate <= _PADDING_SECONDS
        return choose_by_header(claimed if near else total, total, rate, most)
    seconds, last = _uneven_end(times, end)
    moments = np.linspace(0, last, frame_count(round(seconds, 3), most, most))
    return on_screen(times, moments)


def length_of(times: Sequence[float], rate: float, end: float | None) -> float:
    """How many seconds a video lasts whose frames are at these `rising` times."""
    return len(times) / rate if _is_steady(times, rate, end) else _uneven_end(times, end)[0]


def choose_windows(
    times: Sequence[float], rate: float, end: float | None, pairs_a_second: int
) -> list[Choice]:
    """Frames at a fixed pace through a whole video, cut into runs that each fit a prompt."""
    pace = 2 * pairs_a_second
    if _is_steady(times, rate, end):  # as upstream, in its order of operations
        step = rate / pace
        steps = range(max(1, int(len(times) / step)))
        indices = [min(round(number * step), len(times) - 1) for number in steps]
        chosen = Choice(indices, [index / rate for index in indices])
    else:
        count = max(1, int(round(_uneven_end(times, end)[0], 3) * pace))
        chosen = on_screen(times, np.arange(count) / pace)
    windows = []
    for start in range(0, len(chosen.indices), MAX_FRAMES):
        places = [*range(start, min(start + MAX_FRAMES, len(chosen.indices)))]
        places += places[-1:] * max(MIN_FRAMES - len(places), len(places) % 2)
        windows.append(chosen.at(places))
    return windows


def windows_at(
    times: Sequence[float], rate: float, end: float | None, rates: Iterable[int]
) -> tuple[dict[int, list[Choice]], set[int]]:
    """The windows at each of these numbers of pairs a second, and the frames in them all."""
    chosen = {pairs: choose_windows(times, rate, end, pairs) for pairs in rates}
    return chosen, {index for each in chosen.values() for one in each for index in one.indices}


def _is_steady(times: Sequence[float], rate: float, end: float | None) -> bool:
    drift = np.abs(np.asarray(times) - np.arange(len(times)) / rate).max()
    is_held = end is not None and end - len(times) / rate > _PADDING_SECONDS
    return bool(drift <= _JITTER_SECONDS) and not is_held


def _uneven_end(times: Sequence[float], end: float | None) -> tuple[float, float]:
    """The video's length, and the last moment worth a look."""
    if end is not None and end - times[-1] > 1 / SAMPLE_RATE:  # The last frame is held.
        return end, end - 1 / SAMPLE_RATE
    # It is taken to last as long as the one before it, within a sample's time.
    return times[-1] + min(times[-1] - times[-2], 1 / SAMPLE_RATE), times[-1]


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
