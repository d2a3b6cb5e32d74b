"""A video that the caller has already cut into frames."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .._core.errors import MediaError, naming
from .._core.types import Pixels
from .images import Still
from .inputs import MediaOptions, Video, is_array
from .pixels import as_array, white_level
from .sampling import (
    MIN_FRAMES,
    SAMPLE_RATE,
    Choice,
    choose_own,
    length_of,
    warn_if_thinned,
    windows_at,
)
from .sources import BYTES, is_encoded
from .visuals import Visual, count_tokens, frame_size


class OwnFrames:
    def __init__(self, video: Video, name: str, options: MediaOptions) -> None:
        self._frames = frames = _frames(video.frames)
        self._name = name
        self._bgr = video.bgr
        self._options = options
        given = _times(video.timestamps, len(frames))
        self.times = np.arange(len(frames)) / SAMPLE_RATE if given is None else given
        self._choice = choose_own(len(frames), given)
        self._stills = self._open(self._choice.indices)
        size = self._stills[0].size
        for index, still in self._stills.items():
            if sorted(still.size) != sorted(size):  # Which side is up is known once decoded.
                raise _unequal(index, still.size, size)
        count = len(self._stills)
        self.tokens = count_tokens(
            options.size(partial(frame_size, *size, count), warn=True), count
        )

    def decode(self) -> Visual:
        frames = self._read(self._stills, len(self._stills))
        warn_if_thinned(self._name, self._choice)
        return self._choice.paired(frames)

    @property
    def seconds(self) -> float:
        return length_of(*self._timing())

    def decode_windows(self, rates: Collection[int]) -> dict[int, list[Visual]]:
        """All of the video, at each of these numbers of frame pairs a second."""
        chosen, indices = windows_at(*self._timing(), rates)
        frames = self.read(indices)
        start = float(self.times[0])
        return {
            rate: [
                Choice(one.indices, [start + time for time in one.times]).paired(frames)
                for one in each
            ]
            for rate, each in chosen.items()
        }

    def needed(self, rates: Collection[int]) -> Sequence[int]:
        """The frames that may be read, in the whole video or in its windows at these rates."""
        if 2 * max(rates) * self.seconds >= len(self.times):  # It may be far too long to plan.
            return range(len(self.times))
        return sorted({*self._choice.indices, *windows_at(*self._timing(), rates)[1]})

    def read(self, indices: Iterable[int]) -> dict[int, Pixels]:
        """These frames, at the size that they have in a window."""
        return self._read(self._open(sorted(indices)), MIN_FRAMES)

    def _timing(self) -> tuple[list[float], float, None]:
        times = (self.times - self.times[0]).tolist()
        # Rounded, or a last digit could cost the last frame.
        rate = round((len(times) - 1) / times[-1], 6) if times[-1] else 0
        return times, rate or SAMPLE_RATE, None

    def _open(self, indices: Iterable[int]) -> dict[int, Still]:
        return {index: _still(self._frames, index, self._options) for index in indices}

    def _read(self, stills: Mapping[int, Still], count: int) -> dict[int, Pixels]:
        contents = (still.content for still in stills.values())
        white = white_level(content for content in contents if isinstance(content, np.ndarray))
        frames = {}
        sizes: list[tuple[int, int]] = []

        def fit(height: int, width: int) -> tuple[int, int]:
            sizes.append((height, width))
            return self._options.size(partial(frame_size, height, width, count))

        for index, still in stills.items():
            with naming(f"frame {index}"):
                frames[index] = still.read(fit, self._bgr, white)
            if sizes[-1] != sizes[0]:
                raise _unequal(index, sizes[-1], sizes[0])
        return frames


def _frames(value: object) -> Sequence[object] | NDArray[Any]:
    frames: Sequence[object] | NDArray[Any]
    if isinstance(value, Sequence) and not is_encoded(value):
        frames = value
    elif is_array(value):
        frames = as_array(value)
        # Three axes are grey frames, unless they could as well be one colour image.
        if frames.ndim != 4 and (frames.ndim != 3 or frames.shape[2] <= 4 or len(frames) == 3):
            raise MediaError(
                f"an array of shape {frames.shape} is not a video; pass [frames, height, width, 3]"
            )
    else:
        raise MediaError(f"frames come as an array or a list, not as {type(value).__name__}")
    if len(frames) == 0:
        raise MediaError("the video has no frames")
    return frames


def _times(timestamps: object, total: int) -> NDArray[np.float64] | None:
    if timestamps is None:
        return None
    times = as_array(timestamps)
    if times.ndim != 1 or times.dtype.kind not in "uif":
        raise MediaError("timestamps must be a list of numbers, in seconds")
    if len(times) != total:
        raise MediaError(f"there are {total} frames but {len(times)} timestamps")
    times = times.astype(np.float64)
    if not ((times >= 0) & (times < 1e12)).all() or (np.diff(times) < 0).any():
        raise MediaError("timestamps must be seconds, from 0 up, and in order")
    return times


def _still(frames: Sequence[object] | NDArray[Any], index: int, options: MediaOptions) -> Still:
    frame = frames[index]
    with naming(f"frame {index}"):
        if not (is_array(frame) or isinstance(frame, (Image.Image, *BYTES))):
            raise MediaError(
                f"a frame is an array, a PIL image or an image's bytes, not {type(frame).__name__}"
            )
        return Still(frame, options)


def _unequal(index: int, size: tuple[int, int], first: tuple[int, int]) -> MediaError:
    return MediaError(
        f"frame {index} is {size[1]} x {size[0]} but frame 0 is {first[1]} x {first[0]}; "
        "all frames must have one size"
    )
