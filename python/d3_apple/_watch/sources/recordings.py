"""A recording, read whole and in its own time: each slot gets the frame that a player shows."""

from abc import abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

from ..._core.errors import MediaError, naming
from ..._core.jobs import Job
from ..._core.limits import Limits
from ..._core.types import Pixels
from ..._media.containers import plain_path
from ..._media.inputs import warn
from ..._media.sources import resolve, short_name
from ..._media.video_files import NOTABLE_SECONDS, FrameSource, VideoFile, cut_short, undecodable
from ..sampler import WINDOWS_AHEAD, Frame, Sampler
from ..trigger import TOLERANCE
from ..window import FrameWindow
from . import Source
from .devices import Device

T = TypeVar("T")

_SAMPLES_AHEAD = 2
# Where so many frames come within so long, a wrong forecast cannot misplace one by much.
_STEADY_FRAMES, _STEADY_SECONDS = 4, 0.5

_Windows = Generator[FrameWindow[Frame], None, None]
_Sample = tuple[Pixels, range]  # a frame, and the slots that show it
_Samples = Generator[_Sample, None, None]
# Each frame's time to leave the screen, and a way to fetch it.
_Shown = Iterator[tuple[float, Callable[[], Pixels | None]]]


class _Recording(Source):
    is_live = False

    def windows(self, sampler: Sampler) -> _Windows:
        """Decoding, sampling and the caller's look each have a thread, so none waits its turn."""
        samples = _ahead(self._read(sampler), _SAMPLES_AHEAD, "d3-decode")
        with naming(self.name):
            yield from _ahead(_windows(samples, sampler), WINDOWS_AHEAD, "d3-sample")

    def has_overdue_status(self) -> bool:
        return False

    @abstractmethod
    def _read(self, sampler: Sampler) -> _Samples: ...


class File(_Recording):
    """Once it has been read to its end, `seconds` and `is_cut_short` say how much there was."""

    def __init__(self, path: Path, name: str = "") -> None:
        self.name = name or short_name(path)
        self.seconds, self.is_cut_short = 0.0, False
        with naming(self.name):
            found = resolve(path, Limits())
            assert isinstance(found, Path)
            with plain_path(found):
                self.path = found

    def _read(self, sampler: Sampler) -> _Samples:
        with plain_path(self.path) as path:
            file = VideoFile(path, sampler.media)
            file.warn_of_losses(self.name)
            stamps = file.stamps
            with file.frames() as video:
                if file.hides_unknown_frames:
                    shown = _one_behind(video, len(stamps), file.end or 0, whole=1)
                elif file.holds_frames:
                    forecast = () if file.goes_back else stamps
                    shown = _one_behind(video, len(stamps), file.end or 0, len(stamps), forecast)
                else:
                    shown = _foretold(video, stamps)
                self.seconds = yield from _samples(shown, sampler.window.rate, file.header.codec)
        promised = file.track.seconds or stamps[-1] - stamps[0]
        self.is_cut_short = file.track.cut_short or self.seconds < promised - NOTABLE_SECONDS
        if self.is_cut_short:
            warn(self.name, cut_short(self.seconds))


class Served(_Recording):
    """A file on a web server."""

    def __init__(self, device: Device) -> None:
        self.name, self._device = device.name, device

    def _read(self, sampler: Sampler) -> _Samples:
        with self._device.connect() as video:
            if video is None:
                raise MediaError("the server stopped answering; fetch the file and give its path")
            header = video.header
            promised = header.frames / header.rate
            shown = _one_behind(video, 0, header.seconds, whole=header.frames)
            seconds = yield from _samples(shown, sampler.window.rate, header.codec)
        if seconds < promised - NOTABLE_SECONDS:
            warn(self.name, f"only {seconds:.1f} s of {promised:.1f} s could be read")
        elif self._device.was_cut_off():
            warn(self.name, f"the connection broke; only {seconds:.1f} s could be read")


def _ahead(items: Generator[T, None, None], count: int, name: str) -> Generator[T, None, None]:
    """The items, of which a thread makes the next few meanwhile. Closing this abandons those."""
    # Not a Worker: OpenCV aborts a process that exits while a daemon decodes.
    with closing(items), ThreadPoolExecutor(1, name) as thread:

        def start() -> Job[T | None]:
            job = Job(partial(next, items, None))
            thread.submit(job.run)
            return job

        coming = deque(start() for _ in range(count))
        try:
            while (item := coming.popleft().wait()) is not None:
                coming.append(start())
                yield item
        finally:
            for job in coming:
                job.cancel()


def _windows(samples: _Samples, sampler: Sampler) -> _Windows:
    rate, time = sampler.window.rate, 0.0
    with closing(samples):
        for pixels, slots in samples:
            frame = sampler.take(slots[0] / rate, pixels, bgr=True)
            for slot in slots:
                if (time := slot / rate) > frame.time:
                    sampler.note_motion(time, pixels)
                if window := sampler.add(time, frame):
                    yield window
    if window := sampler.window.finish(time):
        yield window


def _samples(shown: _Shown, rate: float, codec: str) -> Generator[_Sample, None, float]:
    """Yields the frames that fill a slot, and returns how many seconds were read."""
    filled, until = 0, 0.0
    for until, retrieve in shown:
        due = filled
        while not due or due / rate + TOLERANCE < until:
            due += 1
        if due > filled and (pixels := retrieve()) is not None:
            yield pixels, range(filled, due)
            filled = due
    if not filled:
        raise undecodable(codec)
    return until


def _foretold(video: FrameSource, forecast: Sequence[float]) -> _Shown:
    """A frame cannot be retrieved once the next is decoded, so the packets' stamps say when."""
    usual = 1 / video.header.rate
    for time, stamp in timed(video, len(forecast)):
        following = bisect_right(forecast, stamp + TOLERANCE)
        lasts = forecast[following] - stamp if following < len(forecast) else usual
        yield time + lasts, video.retrieve


def _one_behind(
    video: FrameSource, expected: int, end: float, whole: int, forecast: Sequence[float] = ()
) -> _Shown:
    """Where stamps are unknown or misleading, each frame is retrieved and kept until the next.

    The last stays until `end`, if at least the `whole` number of frames came. A `forecast` is
    trusted where frames come steadily, so that one gap does not cost an hour's conversions.
    """
    frame, time, count = None, 0.0, 0

    def kept() -> Pixels | None:
        return frame

    for count, (time, stamp) in enumerate(timed(video, expected), 1):
        if count > 1:
            yield time, kept
        following = bisect_right(forecast, stamp + TOLERANCE)
        coming = forecast[following : following + _STEADY_FRAMES]
        if len(coming) == _STEADY_FRAMES and coming[-1] - stamp < _STEADY_SECONDS:
            frame = None
            yield coming[0] - (stamp - time), video.retrieve
        else:
            frame = video.retrieve()
    yield (end if count >= whole and end > time else time + 1 / video.header.rate), kept


def timed(video: FrameSource, expected: int) -> Iterator[tuple[float, float]]:
    """Step through the frames, giving each one's rising time from 0, and its own stamp."""
    usual = 1 / video.header.rate
    first, time = None, -usual
    for stamp in video.stamps(expected):
        first = stamp if first is None else first
        time = stamp - first if stamp - first > time else time + usual
        yield time, stamp
