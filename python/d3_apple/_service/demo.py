"""A site of drawn cameras, for `d3 demo --cameras`. Only their frames are not the real thing."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .._core.types import Pixels
from .._sample import places
from .._sample.scenes import Visit, paint_disc
from .._watch.sampler import Sampler
from .._watch.settings import TIMEOUT
from .._watch.sources import News, Source
from .._watch.sources.feed import Feed
from .config import CameraSettings
from .service import open_source

CONFIG = """\
model = "sample"

[dashboard]
port = {port}

[rules.ball]
question = "Is there a ball?"

[rules.red]
question = "What colour is the ball?"
options = ["red", "green", "blue", "none"]
option = "red"

[cameras.Porch]
source = "drawn://porch"
max_pixels = 32768
rules = ["ball"]

# Some balls only fly past here. Mark those alarms as false, and the others as right.
[cameras.Driveway]
source = "drawn://driveway"
max_pixels = 32768
rules = ["ball"]
looks = true

[cameras.Garden]
source = "drawn://garden"
max_pixels = 32768
rules = ["red"]

[cameras.Shed]
source = "drawn://shed"
max_pixels = 32768
rules = ["ball"]
"""
_SHADES = {"red": (226, 48, 44), "green": (44, 178, 76), "blue": (40, 104, 228)}
_RADIUS, _GROUND = 36, 292
_FRAME_SECONDS = 0.125
_ROLL_SECONDS = 1.5  # to come in, and to go


@dataclass(frozen=True)
class _Script:
    """What a camera shows, again every `period` seconds."""

    view: Callable[[], Pixels]
    period: float
    visits: list[Visit]
    unplugged: float = math.inf  # from then until the period's end


_SCRIPTS = {
    "drawn://porch": _Script(places.porch, 53, [Visit(1, 14, "blue")]),
    "drawn://driveway": _Script(
        places.driveway,
        61,
        [Visit(9, 10, "red"), Visit(20, 32, "green"), Visit(44, 45, "blue")],
    ),
    "drawn://garden": _Script(places.garden, 77, [Visit(26, 40, "red"), Visit(52, 62, "blue")]),
    "drawn://shed": _Script(places.shed, 180, [Visit(70, 82)], unplugged=160),
}


def find_drawn(settings: CameraSettings) -> Source:
    """The demo's file can be edited while it runs, so it may also name a real camera."""
    is_drawn = settings.source in _SCRIPTS
    return Drawn(settings.source, _SCRIPTS[settings.source]) if is_drawn else open_source(settings)


class Drawn(Source):
    def __init__(self, name: str, script: _Script) -> None:
        self.name, self.is_live, self._script = name, True, script
        self._stopping = threading.Event()

    def windows(self, sampler: Sampler) -> News:
        feed = Feed(sampler, TIMEOUT)
        drawing = threading.Thread(target=self._draw, args=[feed], name="d3-source", daemon=True)
        drawing.start()
        try:
            while news := feed.take():
                yield news
        finally:
            self.stop()
            drawing.join()

    def has_overdue_status(self) -> bool:
        return False

    def stop(self) -> None:
        self._stopping.set()

    def _draw(self, feed: Feed) -> None:
        script, empty, began = self._script, self._script.view(), time.monotonic()
        while not self._stopping.wait((began - time.monotonic()) % _FRAME_SECONDS):
            moment = (time.monotonic() - began) % script.period
            if moment < script.unplugged:
                feed.offer(partial(_frame, empty, script.visits, moment))
            else:
                feed.lose("the demo has unplugged it for a moment")
        feed.end()


def _frame(empty: Pixels, visits: list[Visit], moment: float) -> Pixels:
    """In BGR, as a camera's is."""
    view = empty.copy()
    for visit in visits:
        _paint_ball(view, visit, moment)
    return view[:, :, ::-1].copy()


def _paint_ball(view: Pixels, visit: Visit, moment: float) -> None:
    """A short visit flies across. A long one rolls in, bounces about and rolls out."""
    age, length = moment - visit.start, visit.end - visit.start
    if not 0 <= age < length:
        return
    if length < 2 * _ROLL_SECONDS:
        row, across = 110 + 60 * age, 0.2 + 0.6 * age / length
    else:
        rolled = min(1, age / _ROLL_SECONDS) + max(0, 1 - (length - age) / _ROLL_SECONDS)
        row = _GROUND - 46 * abs(math.sin(1.7 * age))
        across = 0.25 * rolled + 0.5 * age / length
    paint_disc(view, (row, across * view.shape[1]), _RADIUS, _SHADES[visit.colour])
