"""From one recording's windows to spans with their true edges.

A watch's event comes `hold` looks after the first that crossed, and that look covers a whole
window. How much of a window must show a thing before the model says yes depends on the model and
the question, so no fixed correction is right. Instead, the frames where the answer turned are
asked about one at a time.
"""

from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from ..._media.pixels import resize
from ..._model import Model
from ..._watch.evaluator import RuleEvaluator
from ..._watch.rules import Rule, trigger_of
from ..._watch.sampler import Frame
from ..._watch.settings import Settings
from ..._watch.window import FrameWindow
from ..pages import data_url
from .spans import Dependents, Span, looks_per_frame, unthrottled

_Window: TypeAlias = FrameWindow[Frame]
_THUMBNAIL_SIDE = 320


@dataclass
class _Open:
    start: float
    probability: float
    surest: _Window


class SpanFinder:
    def __init__(
        self, model: Model, rules: Mapping[str, Rule], settings: Settings, file: str
    ) -> None:
        watched = {name: unthrottled(rule) for name, rule in rules.items()}
        self.evaluator = RuleEvaluator(model, watched, settings)
        self._settings, self._file, self._slot = settings, file, 1 / settings.rate
        self._triggers = {name: trigger_of(rule) for name, rule in watched.items()}
        self._dependents = Dependents(rules)
        self._recent = deque[_Window](maxlen=max(one.hold for one in self._triggers.values()) + 1)
        self._changed: Collection[str] = ()
        self._open: dict[str, _Open] = {}
        self._last_end = dict.fromkeys(rules, 0.0)
        self._found = deque[Span]()

    def look(self, window: _Window) -> None:
        is_first = not self._recent
        self._changed = self.evaluator.sampler.changed(window)
        self._judge(window)
        if is_first:
            self._repeat()

    def finish(self, seconds: float) -> None:
        """The file ended, after so many seconds. A rule may be part of the way to its own end."""
        self._repeat()
        for name in list(self._open):
            off = self._triggers[name].off
            inside = outside = self._recent[-1]
            for inside in reversed(self._recent):
                if self._probability(name, inside) >= off:
                    break
                outside = inside
            end = self._edge(name, off, inside, outside, is_start=False)
            self._close(name, seconds if end is None else end)

    def cut_off(self) -> None:
        """End what is open at the newest frame, without asking the model any more."""
        for name in list(self._open):
            self._close(name, self._recent[-1].time)

    def found(self) -> Iterator[Span]:
        """The spans that have ended since the last call."""
        while self._found:
            yield self._found.popleft()

    def _repeat(self) -> None:
        """A file's first and last frames are in one window alone, which could never fill a hold."""
        for _ in range(looks_per_frame(self._settings) - 1):
            self._judge(self._recent[-1])

    def _judge(self, window: _Window) -> None:
        self._recent.append(window)
        for event in self.evaluator.judge(window, self._changed, 0):
            if event["event"] == "start":
                self._start(event["rule"], event["probability"])
            elif event["event"] == "end":
                self._end(event["rule"])
            elif event["event"] == "look" and event["time"] == round(window.time, 3):
                for name, probability in event["probabilities"].items():
                    if (span := self._open.get(name)) and probability > span.probability:
                        span.probability, span.surest = probability, window

    def _start(self, name: str, probability: float) -> None:
        outside, inside = self._turn(name)
        start = self._edge(name, self._triggers[name].on, inside, outside, is_start=True)
        start = max(start or 0.0, self._last_end[name])
        self._open[name] = _Open(start, probability, self._recent[-1])

    def _end(self, name: str) -> None:
        inside, outside = self._turn(name)
        end = self._edge(name, self._triggers[name].off, inside, outside, is_start=False)
        self._close(name, outside.time if end is None else end)

    def _turn(self, name: str) -> tuple[_Window, _Window]:
        """The look before the streak that has just changed a rule, and the first in it."""
        first = len(self._recent) - self._triggers[name].hold
        return self._recent[max(0, first - 1)], self._recent[first]

    def _edge(
        self, name: str, threshold: float, inside: _Window, outside: _Window, *, is_start: bool
    ) -> float | None:
        """The time of the change between two looks, which are one at a file's start or end."""
        shown = None
        frames = {*inside.frames, *outside.frames}
        for frame in sorted(frames, key=lambda frame: frame.time, reverse=is_start):
            if shown is None and frame not in inside.frames:
                break
            alone = FrameWindow(inside.time, (frame,) * len(inside.frames))
            if self._probability(name, alone) >= threshold:
                shown = frame
            elif shown:
                return max(shown.time, frame.time)
        if inside is outside:
            return None
        # Single frames cannot tell, as with a movement. Each look then stands for its middle.
        return (inside.time + outside.time - self._settings.window) / 2 + self._slot

    def _probability(self, name: str, window: _Window) -> float:
        return self.evaluator.probabilities(self.evaluator.ask(window, [name]))[name]

    def _close(self, name: str, end: float) -> None:
        span = self._open[name]
        # One edge may have come from frames and the other from windows.
        end = self._last_end[name] = end if end > span.start else span.start + self._slot
        middle = (span.start + end - self._slot) / 2
        frame = min(span.surest.frames, key=lambda frame: abs(frame.time - middle))
        times = round(span.start, 3), round(end, 3)
        closed = Span(self._file, name, *times, span.probability, self._thumbnail(name, frame))
        del self._open[name]
        self._found += self._dependents.add(closed)

    def _thumbnail(self, name: str, frame: Frame) -> str:
        pixels = frame.fitted(self.evaluator.sampler.crops[name])
        height, width = pixels.shape[:2]
        scale = min(1, _THUMBNAIL_SIDE / max(height, width))
        return data_url(resize(pixels, round(height * scale), round(width * scale)))
