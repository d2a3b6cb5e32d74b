"""A recording, read whole and in its own time: each slot gets the frame that a player shows."""

from abc import abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from ..._core.errors import MediaError, naming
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

_Windows = Generator[FrameWindow[Frame], None, None]
# Each frame's time to leave the screen, and a way to fetch it.
_Shown = Iterator[tuple[float, Callable[[], Pixels | None]]]


class _Recording(Source):
    is_live = False

    def windows(self, sampler: Sampler) -> _Windows:
        """The next few are decoded while the caller looks at this one."""
        spans = self._read(sampler)
        with naming(self.name), closing(spans), ThreadPoolExecutor(1, "d3-decode") as decoder:
            decode = partial(next, spans, None)
            coming = deque(decoder.submit(decode) for _ in range(WINDOWS_AHEAD))
            while span := coming.popleft().result():
                coming.append(decoder.submit(decode))
                yield span

    def has_overdue_status(self) -> bool:
        return False

    @abstractmethod
    def _read(self, sampler: Sampler) -> _Windows: ...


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

    def _read(self, sampler: Sampler) -> _Windows:
        with plain_path(self.path) as path:
            file = VideoFile(path, sampler.media)
            file.warn_of_losses(self.name)
            stamps = file.stamps
            with file.frames() as video:
                if file.holds_frames:
                    whole = 1 if file.hides_unknown_frames else len(stamps)
                    shown = _one_behind(video, len(stamps), file.end or 0, whole)
                else:
                    shown = _foretold(video, stamps)
                self.seconds = yield from _spans(shown, sampler, file.header.codec)
        promised = file.track.seconds or stamps[-1] - stamps[0]
        self.is_cut_short = file.track.cut_short or self.seconds < promised - NOTABLE_SECONDS
        if self.is_cut_short:
            warn(self.name, cut_short(self.seconds))


class Served(_Recording):
    """A file on a web server."""

    def __init__(self, device: Device) -> None:
        self.name, self._device = device.name, device

    def _read(self, sampler: Sampler) -> _Windows:
        with self._device.connect() as video:
            if video is None:
                raise MediaError("the server stopped answering; fetch the file and give its path")
            header = video.header
            promised = header.frames / header.rate
            shown = _one_behind(video, 0, header.seconds, whole=header.frames)
            seconds = yield from _spans(shown, sampler, header.codec)
        if seconds < promised - NOTABLE_SECONDS:
            warn(self.name, f"only {seconds:.1f} s of {promised:.1f} s could be read")
        elif self._device.was_cut_off():
            warn(self.name, f"the connection broke; only {seconds:.1f} s could be read")


def _spans(
    shown: _Shown, sampler: Sampler, codec: str
) -> Generator[FrameWindow[Frame], None, float]:
    """Yields the windows, and returns how many seconds were read."""
    rate, slot, until = sampler.window.rate, 0, 0.0
    for until, retrieve in shown:
        if slot and slot / rate + TOLERANCE >= until:
            continue
        if (pixels := retrieve()) is None:
            continue
        frame = sampler.take(slot / rate, pixels, bgr=True)
        while not slot or slot / rate + TOLERANCE < until:
            if slot / rate > frame.time:
                sampler.note_motion(slot / rate, pixels)
            if span := sampler.add(slot / rate, frame):
                yield span
            slot += 1
    if not slot:
        raise undecodable(codec)
    if span := sampler.window.finish((slot - 1) / rate):
        yield span
    return until


def _foretold(video: FrameSource, forecast: Sequence[float]) -> _Shown:
    """A frame cannot be retrieved once the next is decoded, so the packets' stamps say when."""
    usual = 1 / video.header.rate
    for time, stamp in timed(video, len(forecast)):
        following = bisect_right(forecast, stamp + TOLERANCE)
        lasts = forecast[following] - stamp if following < len(forecast) else usual
        yield time + lasts, video.retrieve


def _one_behind(video: FrameSource, expected: int, end: float, whole: int) -> _Shown:
    """Where stamps are unknown or misleading, each frame is retrieved and kept until the next.

    The last stays until `end`, if at least the `whole` number of frames came.
    """
    frame, time, count = None, 0.0, 0

    def kept() -> Pixels | None:
        return frame

    for count, (time, _) in enumerate(timed(video, expected), 1):
        if count > 1:
            yield time, kept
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
