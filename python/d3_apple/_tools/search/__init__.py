"""When does it happen, in hours of footage? A watch of each file, whose events become spans."""

import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import RequestError
from ..._core.jobs import check_wanted
from ..._media.capture import open_packets
from ..._media.containers import plain_path
from ..._model import Model
from ..._watch.rules import Rule
from ..._watch.schedule import Fate
from ..._watch.settings import Settings
from ..._watch.sources.recordings import File
from ..tables.failures import RowFailures
from .finder import SpanFinder
from .spans import Span


@dataclass(eq=False)
class Footage:
    """One file of a search, and how far that has come with it."""

    name: str
    path: Path
    stated_seconds: float = 0  # which is good enough for a progress bar, and for nothing else
    seconds: float = 0
    is_finished: bool = False
    is_cut_short: bool = False
    problem: str | None = None

    def fail(self, error: RequestError) -> None:
        self.problem = str(error).removeprefix(f"{self.name}: ")


class Search:
    def __init__(
        self, files: Iterable[tuple[str, Path]], rules: Mapping[str, Rule], settings: Settings
    ) -> None:
        """`files` are the names to report, each with its path. A file's first name is kept."""
        distinct: dict[str, tuple[str, Path]] = {}
        for name, path in files:
            distinct.setdefault(os.path.realpath(path), (name, path))
        self.footage = [_opened(name, path) for name, path in distinct.values()]
        self.total_seconds = sum(footage.stated_seconds for footage in self.footage)
        self.rules, self.settings = rules, settings
        self._tallies: list[Counter[Fate]] = []
        self._finder: SpanFinder | None = None

    @property
    def looks(self) -> Counter[Fate]:
        return sum(self._tallies, Counter())

    def run(self, model: Model) -> Generator[Span | Footage | float, None, None]:
        """Each span as it ends, each file once done with, and the progress to `total_seconds`."""
        failures, before = RowFailures(), 0.0
        yield from (one for one in self.footage if one.problem)  # now, and not hours from now
        for footage in (one for one in self.footage if not one.problem):
            check_wanted()
            try:
                with failures.row():
                    yield from self._through(model, footage, before)
            except RequestError as error:
                footage.fail(error)
                yield from self.cut_off()
            before += footage.stated_seconds
            yield before
            yield footage

    def cut_off(self) -> Iterator[Span]:
        """After a stop: the spans that `run` has not given, ending where the search did."""
        finder, self._finder = self._finder, None
        if finder:
            finder.cut_off()
            yield from finder.found()

    def _through(self, model: Model, footage: Footage, before: float) -> Iterator[Span | float]:
        file = File(footage.path, footage.name)
        self._finder = finder = SpanFinder(model, self.rules, self.settings, footage.name)
        self._tallies.append(finder.evaluator.schedule.tally)
        with closing(file.windows(finder.evaluator.sampler)) as windows:
            for window in windows:
                check_wanted()
                finder.look(window)
                footage.seconds = window.time
                yield from finder.found()
                yield before + min(window.time, footage.stated_seconds)
        finder.finish(file.seconds)
        footage.seconds, footage.is_cut_short = round(file.seconds, 3), file.is_cut_short
        footage.is_finished = True
        yield from finder.found()
        yield from self.cut_off()


def _opened(name: str, path: Path) -> Footage:
    """With its stated length, or what is plainly wrong with it."""
    check_wanted()
    footage = Footage(name, path)
    try:
        found = File(path, name).path
    except RequestError as error:
        footage.fail(error)
        return footage
    # Only OpenCV is asked, and it cannot open every animation.
    with suppress(RequestError), plain_path(found) as plain, open_packets(plain) as video:
        footage.stated_seconds = video.header.seconds
    return footage
