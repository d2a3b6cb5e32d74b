"""A video file in a request: the frames to keep are chosen, then it is decoded in order.

Neither a header's frame count nor seeking can be trusted. The packets' time stamps, which cost
no decoding, foretell which frames to keep, so one pass is nearly always enough. That pass also
notes the times of the frames that really came, and a second one mends a wrong forecast.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import partial

import numpy as np

from .._core.types import Pixels
from .budget import decoding
from .containers import plain_path
from .inputs import MediaOptions, warn
from .pixels import resize
from .sampling import (
    MAX_FRAMES,
    MIN_FRAMES,
    Choice,
    choose_by_header,
    choose_in_file,
    length_of,
    on_screen,
    rising,
    warn_if_thinned,
    windows_at,
)
from .sources import Source
from .video_files import NOTABLE_SECONDS, VideoFile, cut_short, undecodable
from .visuals import Visual, count_tokens, frame_size

_DECODER_IMAGES = 3  # A decoder's own frames take about as much memory as so many images.


class Clip:
    def __init__(
        self, source: Source, name: str, options: MediaOptions, cleanup: ExitStack
    ) -> None:
        self._name = name
        self._options = options
        path = cleanup.enter_context(plain_path(source))
        self.file = file = VideoFile(path, options, options.limits.video_pixels)
        self._header = header = file.header
        self._forecast = times = rising(file.stamps, header.rate)
        if (seconds := file.track.seconds) is not None:
            # Trimming hides frames but keeps their packets. At a constant rate only their number
            # matters, so they are dropped from the end wherever they lie.
            self._forecast = [time for time in times if time < seconds - 1e-6] or times
        self.planned = self._choose(self._forecast, MAX_FRAMES)
        self._most = len(self.planned.indices)
        size_under = partial(frame_size, header.height, header.width, self._most)
        self._size = options.size(size_under, warn=True)
        self.tokens = count_tokens(self._size, self._most)

    def decode(self) -> Visual:
        forecast, wanted = self._forecast, set(self.planned.indices)
        if self.file.track.seconds is not None and 1 < len(forecast) < self._header.frames:
            # A cut that falls between two frames leaves one fewer than its length suggests.
            wanted.update(self._choose(forecast[:-1], MAX_FRAMES).indices)
        frames, times = self._read(wanted, self._size)
        if times:
            choice = self._choose(times, MAX_FRAMES)
            if len(choice.indices) > self._most:  # The host was promised no more than `tokens`.
                choice = self._choose(times, self._most)
            if missed := set(choice.indices) - wanted:
                frames |= self._read(missed, self._size)[0]
            if (visual := choice.paired(frames)).pairs:
                self._warn(times)
                warn_if_thinned(self._name, choice)
                return visual
        raise undecodable(self._header.codec)

    @property
    def seconds(self) -> float:
        return length_of(*self._timing(self._forecast))

    def decode_windows(self, rates: Collection[int]) -> dict[int, list[Visual]]:
        """All of the video, at each of these numbers of frame pairs a second."""
        header, (_, wanted) = self._header, windows_at(*self._timing(self._forecast), rates)
        size = self._options.size(partial(frame_size, header.height, header.width, MIN_FRAMES))
        frames, times = self._read(wanted, size)
        if not times:
            raise undecodable(header.codec)
        foreseen = times[: len(self._forecast)]  # The limits were held to that.
        chosen, needed = windows_at(*self._timing(foreseen), rates)
        if missed := needed - wanted:
            frames |= self._read(missed, size)[0]
        windows = {
            rate: [visual for choice in each if (visual := choice.paired(frames)).pairs]
            for rate, each in chosen.items()
        }
        if not all(windows.values()):
            raise undecodable(header.codec)
        self._warn(times)
        return windows

    def frames_at(
        self, moments: Sequence[float], fit: Callable[[int, int], tuple[int, int]]
    ) -> dict[float, Pixels]:
        """What is on screen at each moment, at the size that `fit` gives for the video's."""
        indices = on_screen(self._timing(self._forecast)[0], np.array(moments)).indices
        frames, _ = self._read(set(indices), fit(self._header.height, self._header.width))
        if not frames:
            raise undecodable(self._header.codec)
        return {at: frames[n] for at, n in zip(moments, indices, strict=True) if n in frames}

    def _timing(self, times: list[float]) -> tuple[list[float], float, float | None]:
        """The frames' times, their rate and the video's end, as far as they are to be believed."""
        rate = self._header.rate
        if self._options.like_upstream:
            return [index / rate for index in range(len(times))], rate, None
        return times, rate, None if self._lost_seconds(times) else self.file.end

    def _choose(self, times: list[float], most: int) -> Choice:
        header, file = self._header, self.file
        if self._options.like_upstream and header.frames > 0:
            return choose_by_header(header.frames, len(times), header.rate, most)
        # With an edit list, the header also counts the frames that it hides.
        claimed = header.frames if file.track.seconds is None else 0
        end = None if self._lost_seconds(times) else file.end
        return choose_in_file(times, claimed, header.rate, end, most)

    def _lost_seconds(self, times: list[float]) -> float:
        """How much of the forecast is missing from the end of `times`."""
        if len(times) >= len(self._forecast) or self.file.hides_unknown_frames:
            return 0
        return max(self._forecast[-1], self.file.end or 0) - times[-1]

    def _read(
        self, wanted: Collection[int], size: tuple[int, int]
    ) -> tuple[dict[int, Pixels], list[float]]:
        """The wanted frames by index, and the times of all frames."""
        header = self._header
        frames: dict[int, Pixels] = {}
        stamps = []
        with decoding(_DECODER_IMAGES * header.height * header.width), self.file.frames() as video:
            for index, stamp in enumerate(video.stamps(len(self._forecast))):
                stamps.append(stamp)
                if index in wanted and (frame := video.retrieve()) is not None:
                    frames[index] = _fit(frame, size)
        return frames, rising(stamps, header.rate)

    def _warn(self, times: list[float]) -> None:
        if self.file.track.cut_short or self._lost_seconds(times) > NOTABLE_SECONDS:
            warn(self._name, cut_short(times[-1]))
        self.file.warn_of_losses(self._name)


def _fit(bgr: Pixels, size: tuple[int, int]) -> Pixels:
    short, long = sorted(size)  # The header's size is from before any quarter turn.
    size = (short, long) if bgr.shape[0] < bgr.shape[1] else (long, short)
    # Channels are resized independently, so they are swapped afterwards, when there is less.
    return resize(bgr, *size).take((2, 1, 0), axis=2)
