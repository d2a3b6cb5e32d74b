"""A video file: measured from its packets, then decoded in order.

Neither a header's frame count nor seeking can be trusted. The packets' time stamps, which cost
no decoding, foretell which frames to keep, so one pass is nearly always enough. That pass also
notes the times of the frames that really came, and a second one mends a wrong forecast.
"""

import warnings
from collections.abc import Collection
from contextlib import ExitStack
from functools import partial

from .._core.errors import D3Warning, MediaError
from .._core.types import Pixels
from .capture import Header, converts_hdr, open_frames, open_packets
from .containers import plain_path, read_track
from .inputs import MediaOptions
from .pixels import resize
from .sampling import (
    MAX_FRAMES,
    SAMPLE_RATE,
    Choice,
    choose_by_header,
    choose_in_file,
    frame_count,
    pair_up,
    rising,
)
from .sources import Source
from .visuals import Visual, count_tokens, frame_size

# Past this length, with a margin for frames stored out of order, a video gives its 32 frames.
_FULL_SECONDS = MAX_FRAMES / SAMPLE_RATE + 1
_FULL_PACKETS = 2 * MAX_FRAMES
_MOST_PLANNED_PACKETS = 20_000
_NOTABLE_LOSS_SECONDS = 0.5


class Clip:
    def __init__(
        self, source: Source, name: str, options: MediaOptions, cleanup: ExitStack
    ) -> None:
        self._name = name
        self._options = options
        self._path = cleanup.enter_context(plain_path(source))
        self._track = read_track(self._path)
        self._header, self._forecast, self._foretold_all = self._scan(whole=False)
        header = self._header
        if options.like_upstream and header.frames > 0 and not self._foretold_all:
            self._most = frame_count(header.frames / header.rate, header.frames)
        else:
            self._most = len(self._choose(self._forecast, MAX_FRAMES).indices)
        size_under = partial(frame_size, header.height, header.width, self._most)
        self._size = options.size(size_under, warn=True)
        self.tokens = count_tokens(self._size, self._most)

    def decode(self) -> Visual:
        forecast = self._forecast if self._foretold_all else self._scan(whole=True)[1]
        wanted = set(self._choose(forecast, MAX_FRAMES).indices)
        if self._track.seconds is not None and 1 < len(forecast) < self._header.frames:
            # A cut that falls between two frames leaves one fewer than its length suggests.
            wanted.update(self._choose(forecast[:-1], MAX_FRAMES).indices)
        frames, times = self._read(wanted, len(forecast))
        if times:
            choice = self._choose(times, MAX_FRAMES)
            if len(choice.indices) > self._most:  # The host was promised no more than `tokens`.
                choice = self._choose(times, self._most)
            if missed := set(choice.indices) - wanted:
                frames |= self._read(missed, len(forecast))[0]
            if kept := [place for place, index in enumerate(choice.indices) if index in frames]:
                self._warn(forecast, times)
                return pair_up(
                    [frames[choice.indices[place]] for place in kept],
                    [choice.times[place] for place in kept],
                )
        raise MediaError(
            f"no frame can be decoded: the file is damaged, or this OpenCV lacks its codec "
            f"({self._header.codec}); upgrade opencv-python, or convert the video to H.264"
        )

    def _scan(self, *, whole: bool) -> tuple[Header, list[float], bool]:
        """The header, the times of the frames to come, and whether those reach the end."""
        stamps: list[float] = []
        with open_packets(self._path) as packets:
            header = packets.header
            self._options.check_pixels(header.height, header.width)
            for stamp in packets.stamps():
                stamps.append(stamp)
                full = len(stamps) >= _FULL_PACKETS and stamp - stamps[0] >= _FULL_SECONDS
                if not whole and (full or len(stamps) >= _MOST_PLANNED_PACKETS):
                    break
            else:
                whole = True
        if not stamps:
            raise MediaError("the video has no frames, or is damaged")
        times = rising(sorted(stamps), header.rate)
        if self._track.seconds is not None:
            # Trimming hides frames but keeps their packets. At a constant rate only their number
            # matters, so they are dropped from the end wherever they lie.
            times = [time for time in times if time < self._track.seconds - 1e-6] or times
        return header, times, whole

    def _choose(self, times: list[float], most: int) -> Choice:
        header = self._header
        if self._options.like_upstream and header.frames > 0:
            return choose_by_header(header.frames, len(times), header.rate, most)
        # With an edit list, the header also counts the frames that it hides.
        claimed = header.frames if self._track.seconds is None else 0
        return choose_in_file(times, claimed, header.rate, most)

    def _read(
        self, wanted: Collection[int], expected: int
    ) -> tuple[dict[int, Pixels], list[float]]:
        """The wanted frames by index, and the times of all frames."""
        mirror = None if self._options.like_upstream else self._track.mirror
        frames: dict[int, Pixels] = {}
        stamps = []
        with open_frames(self._path, turn=mirror is None) as video:
            for index, stamp in enumerate(video.stamps(expected)):
                stamps.append(stamp)
                if index in wanted and (frame := video.retrieve()) is not None:
                    frames[index] = self._fit(mirror.apply(frame) if mirror else frame)
        return frames, rising(stamps, self._header.rate)

    def _fit(self, bgr: Pixels) -> Pixels:
        short, long = sorted(self._size)  # The header's size is from before any quarter turn.
        size = (short, long) if bgr.shape[0] < bgr.shape[1] else (long, short)
        # Channels are resized independently, so they are swapped afterwards, when there is less.
        return resize(bgr, *size).take((2, 1, 0), axis=2)

    def _warn(self, forecast: list[float], times: list[float]) -> None:
        lost = len(times) < len(forecast) and times[-1] < forecast[-1] - _NOTABLE_LOSS_SECONDS
        if lost or self._track.cut_short:
            message = f"the file is damaged or cut short; only {times[-1]:.1f} s of it were read"
            warnings.warn(f"{self._name}: {message}", D3Warning, stacklevel=2)
        if self._track.hdr and not converts_hdr():
            message = (
                "this OpenCV cannot convert HDR video, so the model sees washed-out colours; "
                "install opencv-python 5.1 or later, or export the video as SDR"
            )
            warnings.warn(f"{self._name}: {message}", D3Warning, stacklevel=2)
