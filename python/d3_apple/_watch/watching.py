"""The two ways in: `watch` reads a source, and a `Watcher` is handed frames."""

import math
import os
from collections.abc import Generator
from contextlib import closing
from typing import Unpack

from PIL.Image import Image

from .._core.errors import RequestError
from .._media.inputs import Array
from .._media.pixels import to_rgb
from .._model import Model
from .evaluator import RuleEvaluator
from .events import Event
from .following import follow
from .rules import Rules, rules_for
from .settings import TIMEOUT, Options, Settings, check_seconds
from .trigger import is_number


def watch(
    model: Model,
    source: int | str | os.PathLike[str],
    rules: Rules | None = None,
    *,
    timeout: float = TIMEOUT,
    trust_certificate: str | None = None,
    **options: Unpack[Options],
) -> Generator[Event, None, None]:
    """Watch a camera, a stream or a file, and yield events. Closing it lets go of the source.

    Args:
        model: Any loaded model.
        source: A camera's number, a URL or a video file.
        rules: A rule file, or names with a `Rule` or just a yes-or-no question for each.
            The default is those of a bundle that was converted with `--rules`.
        timeout: Seconds without an image after which a live source is offline.
        trust_certificate: The SHA-256 fingerprint of the camera's own certificate.
        window: Seconds that each look covers, 2 by default.
        step: Seconds between looks, 1 by default.
        rate: Frames a second that the model sees, 2 by default.
        crop: The left, top, right and bottom edges to keep, as fractions of the image.
        max_pixels: The most pixels of each frame, 100,352 by default.
        skip_still: Skip the model while nothing moves, for at most this many seconds.
        masks: Boxes, each like `crop`, in which motion does not count.
        save: A folder for the window's frames at each start.
        looks: Ask at every look, and yield each with its answers.
    """
    from .sources.address import find_source  # OpenCV loads only once there is a source to read.

    check_seconds("timeout", timeout)
    settings, checked = Settings(**options), rules_for(model, rules)
    found = find_source(source, timeout, trust_certificate)
    return _wanted(follow(found, RuleEvaluator(model, checked, settings)), settings.looks)


class Watcher:
    """Watches frames that you supply, on one thread at a time. It takes `watch`'s keywords."""

    def __init__(
        self, model: Model, rules: Rules | None = None, **options: Unpack[Options]
    ) -> None:
        settings = Settings(**options)
        self._evaluator = RuleEvaluator(model, rules_for(model, rules), settings)
        self._sampler, self._looks = self._evaluator.sampler, settings.looks
        self._latest = -math.inf

    def push(self, frame: Array | Image, time: float, *, bgr: bool = False) -> list[Event]:
        """Offer a frame taken at `time` seconds. If that fills a window, the model may be asked.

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
            span = self._sampler.add(time, self._sampler.take(time, to_rgb(frame, bgr), bgr=False))
        self._latest = time
        events = self._evaluator.look(span) if span else []
        return [event for event in events if self._looks or event["event"] != "look"]

    def interrupt(self) -> None:
        """Tell of a break in the images: the window empties, and active rules stay active."""
        self._sampler.window.clear()
        self._evaluator.schedule.interrupt()


def _wanted(events: Generator[Event, None, None], looks: bool) -> Generator[Event, None, None]:
    with closing(events):
        yield from (event for event in events if looks or event["event"] != "look")
