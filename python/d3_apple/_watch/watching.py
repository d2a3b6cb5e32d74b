"""The two ways in: `watch` reads a source, and a `Watcher` is handed frames."""

import math
import os
import time
from collections.abc import Generator, Mapping
from contextlib import closing
from operator import call
from typing import Unpack

from PIL.Image import Image

from .._core.errors import RequestError
from .._media.inputs import Array
from .._model import Model
from .evaluator import Looker, RuleEvaluator
from .events import Event, SourceEvent
from .rules import Rule, Rules, as_rules
from .sampler import Sampler
from .settings import TIMEOUT, Options, Settings, check_seconds
from .sources import Source, Status
from .trigger import is_number


def watch(
    model: Model,
    source: int | str | os.PathLike[str],
    rules: Rules,
    *,
    timeout: float = TIMEOUT,
    **options: Unpack[Options],
) -> Generator[Event, None, None]:
    """Watch a camera, a stream or a file, and yield events. Closing it lets go of the source.

    Args:
        model: Any loaded model.
        source: A camera's number, a URL or a video file.
        rules: A rule file, or names with a `Rule` or just a yes-or-no question for each.
        timeout: Seconds without an image after which a live source is offline.
        window: Seconds that each look covers, 2 by default.
        step: Seconds between looks, 1 by default.
        rate: Frames a second that the model sees, 2 by default.
        crop: The left, top, right and bottom edges to keep, as fractions of the image.
        max_pixels: The most pixels of each frame, 100,352 by default.
        skip_still: Skip the model while nothing moves, for at most this many seconds.
        save: A folder for the window's frames at each start.
        looks: Also yield every look, with its answers.
    """
    from .sources.address import find_source  # OpenCV loads only once there is a source to read.

    check_seconds("timeout", timeout)
    settings, checked = Settings(**options), as_rules(rules)
    return events_of(model, find_source(source, timeout), checked, settings)


class Watcher:
    """Watches frames that you supply, on one thread at a time. It takes `watch`'s keywords."""

    def __init__(self, model: Model, rules: Rules, **options: Unpack[Options]) -> None:
        settings = Settings(**options)
        self._evaluator = RuleEvaluator(model, as_rules(rules), settings)
        self._sampler = Sampler(model, settings)
        self._latest = -math.inf

    def push(self, frame: Array | Image, time: float, *, bgr: bool = False) -> list[Event]:
        """Offer a frame taken at `time` seconds. If that completes a window, the model looks at it.

        Frames that the window does not need cost nothing, and the others are copied. Arrays are
        RGB, unless `bgr` says that they are in OpenCV's order.
        """
        if not is_number(time) or abs(time) >= 1e11:
            raise RequestError(f"a frame's time must be a number of seconds, not {time!r}")
        if (time := float(time)) < self._latest:
            raise RequestError(
                f"time went back from {self._latest} to {time}; push frames in order, "
                "and make a new Watcher for a new recording"
            )
        span = None
        if self._sampler.window.wants(time):
            span = self._sampler.add(time, self._sampler.fit(frame, bgr=bgr))
        self._latest = time
        return self._evaluator.look(span) if span else []

    def interrupt(self) -> None:
        """Tell of a break in the images: the window empties, and active rules stay active."""
        self._sampler.window.clear()
        self._evaluator.interrupt()


def events_of(
    model: Model, source: Source, rules: Mapping[str, Rule], settings: Settings
) -> Generator[Event, None, None]:
    evaluator, looker = RuleEvaluator(model, rules, settings), Looker(source)
    with closing(source.windows(Sampler(model, settings))) as windows, closing(looker):
        for news in windows:
            # Rules run on a clock that cannot jump, and live events are dated by the wall's.
            epoch = time.time() - time.monotonic() if source.is_live else 0
            if isinstance(news, Status):
                evaluator.interrupt()
                yield _status_event(news, source, epoch)
                continue
            for event in evaluator.look(news, epoch, looker if source.is_live else call):
                if event["event"] == "look" and source.is_live:
                    event["age"] = round(time.monotonic() - news.time, 3)
                yield event


def _status_event(status: Status, source: Source, epoch: float) -> SourceEvent:
    moment = round(epoch + status.time, 3)
    if status.reason is None:
        return SourceEvent(event="online", time=moment, source=source.name)
    return SourceEvent(event="offline", time=moment, source=source.name, reason=status.reason)
