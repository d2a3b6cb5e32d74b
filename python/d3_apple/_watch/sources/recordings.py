"""A recording, read whole and in its own time: each slot gets the frame that a player shows."""

import warnings
from abc import abstractmethod
from bisect import bisect_right
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from ..._core.errors import D3Warning, MediaError, naming
from ..._core.limits import Limits
from ..._media import MediaOptions
from ..._media.capture import Reader, converts_hdr, open_frames, open_packets
from ..._media.containers import Mirror, plain_path, read_track
from ..._media.sources import resolve, short_name
from ..sampler import WINDOWS_AHEAD, Frame, Sampler
from ..trigger import TOLERANCE
from ..window import FrameWindow
from . import Source
from .devices import Device

_Windows = Generator[FrameWindow[Frame], None, None]
_NOTABLE_LOSS_SECONDS = 0.5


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

    def _warn(self, message: str) -> None:
        warnings.warn(f"{self.name}: {message}", D3Warning, stacklevel=1)


class File(_Recording):
    def __init__(self, path: Path) -> None:
        self.name = short_name(path)
        with naming(self.name):
            found = resolve(path, Limits())
            assert isinstance(found, Path)
            with plain_path(found):
                self.path = found

    def _read(self, sampler: Sampler) -> _Windows:
        with plain_path(self.path) as path:
            track = read_track(path)
            with open_packets(path) as packets:
                MediaOptions().check_pixels(packets.header.height, packets.header.width)
                forecast = sorted(packets.stamps())
            if track.hdr and not converts_hdr():
                self._warn("this OpenCV cannot convert HDR video, so colours are washed out")
            with open_frames(path, turn=track.mirror is None) as video:
                seconds = yield from _spans(video, sampler, forecast, track.mirror)
        promised = track.seconds or (forecast[-1] - forecast[0] if forecast else 0)
        if track.cut_short or seconds < promised - _NOTABLE_LOSS_SECONDS:
            self._warn(f"the file is damaged or cut short; only {seconds:.1f} s of it were read")


class Served(_Recording):
    """A file on a web server."""

    def __init__(self, device: Device) -> None:
        self.name, self._device = device.name, device

    def _read(self, sampler: Sampler) -> _Windows:
        with self._device.connect() as video:
            if video is None:
                raise MediaError("the server stopped answering; fetch the file and give its path")
            promised = video.header.frames / video.header.rate
            seconds = yield from _spans(video, sampler)
        if seconds < promised - _NOTABLE_LOSS_SECONDS:
            self._warn(f"only {seconds:.1f} s of {promised:.1f} s could be read")
        elif self._device.was_cut_off():
            self._warn(f"the connection broke; only {seconds:.1f} s could be read")


def _spans(
    video: Reader, sampler: Sampler, forecast: Sequence[float] = (), mirror: Mirror | None = None
) -> Generator[FrameWindow[Frame], None, float]:
    """Yields the windows, and returns how many seconds were read."""
    rate, slot, until = sampler.window.rate, 0, 0.0
    for until in _shown_until(video, forecast):
        if slot and slot / rate + TOLERANCE >= until:
            continue
        if (pixels := video.retrieve()) is None:
            continue
        frame = sampler.take(slot / rate, mirror.apply(pixels) if mirror else pixels, bgr=True)
        while not slot or slot / rate + TOLERANCE < until:
            if span := sampler.add(slot / rate, frame):
                yield span
            slot += 1
    if not slot:
        raise MediaError(
            f"no frame can be decoded: the file is damaged, or this OpenCV lacks its codec "
            f"({video.header.codec}); upgrade opencv-python, or convert the video to H.264"
        )
    if span := sampler.window.finish((slot - 1) / rate):
        yield span
    return until


def _shown_until(video: Reader, forecast: Sequence[float]) -> Iterator[float]:
    """Step through the frames, giving the time at which each leaves the screen.

    A frame cannot be retrieved once the next is decoded, so the packets' stamps foretell that time.
    """
    usual = 1 / video.header.rate
    first, time = None, -usual
    for stamp in video.stamps(len(forecast)):
        first = stamp if first is None else first
        time = stamp - first if stamp - first > time else time + usual
        following = bisect_right(forecast, stamp + TOLERANCE)
        yield time + (forecast[following] - stamp if following < len(forecast) else usual)
