"""A search as one HTML page: each file's spans on a timeline, with their thumbnails."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..._core.errors import RequestError
from ..._model import Model
from ..._watch.rules import describe
from ..evaluation.formatting import clock, counted
from ..pages import Page
from . import Search
from .spans import Span, timecode

_MOST_THUMBNAILS = 2000  # about 20 MB
_PIN_WIDTH = 0.1  # of the timeline, as in the template


class Report:
    def __init__(self, path: Path) -> None:
        # It may be a video that a shell put there.
        if path.suffix.lower() not in (".html", ".htm"):
            raise RequestError(f"--report takes a file ending in .html, not {path}")
        self._page = Page(path, __package__)
        self._spans = defaultdict[str, list[Span]](list)
        self._count = 0

    def add(self, span: Span) -> None:
        self._count += 1
        has_room = self._count <= _MOST_THUMBNAILS
        self._spans[span.file].append(span if has_room else replace(span, thumbnail=""))

    def write(self, search: Search, model: Model) -> Path:
        # The page may be shared, and the folder that holds all the files says too much.
        root = os.path.commonpath([one.path.absolute().parent for one in search.footage])
        files = [
            (os.path.relpath(one.path, root), one, sorted(self._spans[one.name], key=_start))
            for one in search.footage
        ]
        seconds = sum(one.seconds for one in search.footage)
        return self._page.write(
            "spans.html",
            command="d3 find",
            title=files[0][0] if len(files) == 1 else counted(len(files), "video"),
            model=model.name,
            backend=model.backend,
            extent=f"{counted(self._count, 'span')} in {clock(seconds)} of video",
            questions={name: describe(rule) for name, rule in search.rules.items()},
            files=files,
            settings=search.settings,
            lacks_thumbnails=max(0, self._count - _MOST_THUMBNAILS),
            pinned=_pinned,
            clock=clock,
            counted=counted,
            timecode=timecode,
        )


def _start(span: Span) -> float:
    return span.start


def _pinned(spans: Sequence[Span], seconds: float) -> dict[int, float]:
    """The longest spans whose thumbnails fit side by side: each one's index and its left edge."""
    pins: dict[int, float] = {}
    for index, span in sorted(enumerate(spans), key=lambda pair: -pair[1].seconds):
        middle = (span.start + span.end) / 2 / seconds
        left = min(max(0, middle - _PIN_WIDTH / 2), 1 - _PIN_WIDTH)
        if span.thumbnail and all(abs(left - other) >= _PIN_WIDTH for other in pins.values()):
            pins[index] = left
    return pins
