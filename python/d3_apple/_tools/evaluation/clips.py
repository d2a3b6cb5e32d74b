"""Labelled clips: checked before any model loads, then looked at once and kept for replay."""

import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..._core.errors import D3Warning, RequestError, naming
from ..._core.files import expanded
from ..._media import MediaOptions
from ..._media.containers import plain_path
from ..._media.video_files import VideoFile
from ..._model import Model
from ..._watch.evaluator import RuleEvaluator
from ..._watch.rules import Rule, lineage, suggestion
from ..._watch.schedule import Schedule, Transition
from ..._watch.settings import Settings
from ..._watch.sources.recordings import File
from ..._watch.trigger import is_number
from ..tables.failures import RowFailures
from ..tables.rows import Row
from .cases import Origin, Problem

_FIELDS = ("video", "videos", "spans", "id", "tags")
_CLOCK = re.compile(
    r"""(?: (?:(\d{1,4}):)? (\d{1,6}): (?=[0-5]\d\b) )?  # hours and minutes, before 00 to 59
        (\d{1,9} (?:\.\d+)?)""",
    re.VERBOSE | re.ASCII,
)
_SHAPE = '"spans" must map rules to times, as {"door": [[12, 19.5]]}, with [] for never'


class Period(NamedTuple):
    start: float
    end: float


@dataclass(frozen=True)
class Clip:
    """`file` is None if the row has a mistake. Its `spans` are still kept if they could be read."""

    origin: Origin
    file: File | None = None
    spans: Mapping[str, list[Period]] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()


class Look(NamedTuple):
    time: float
    end: float
    probabilities: Mapping[str, float]
    changed: Collection[str]  # the rules past the gate


@dataclass
class Recording:
    """It fills as the model looks, so a run that is stopped keeps what it has seen."""

    clip: Clip
    looks: dict[str, list[tuple[float, float]]] = field(default_factory=dict)  # time, probability
    seconds: float = 0
    finished: bool = False
    refusal: Problem | None = None
    changed: list[Collection[str]] = field(default_factory=list)  # the rules past the gate, by look

    @property
    def problems(self) -> tuple[Problem, ...]:
        return (self.refusal,) if self.refusal else self.clip.problems

    def add(self, look: Look) -> None:
        for name, probability in look.probabilities.items():
            self.looks.setdefault(name, []).append((look.time, probability))
        self.changed.append(look.changed)
        self.seconds = look.end

    def record(
        self, model: Model, rules: Mapping[str, Rule], settings: Settings, failures: RowFailures
    ) -> Iterator[Look]:
        """Ask about each of `d3 watch`'s windows that it does not hold yet."""
        if file := self.clip.file:
            scored = [name for name in rules if name in self.clip.spans]
            needed = {name: rules[name] for one in scored for name in lineage(rules, one)}
            evaluator = RuleEvaluator(model, needed, settings)
            try:
                with failures.row(), closing(file.windows(evaluator.sampler)) as windows:
                    for number, window in enumerate(windows):
                        changed = list(evaluator.sampler.changed(window))
                        if number == len(self.changed):
                            found = evaluator.probabilities(evaluator.ask(window, needed))
                            end = window.time + 1 / settings.rate
                            self.add(look := Look(window.time, end, found, changed))
                            yield look
            except RequestError as error:
                self.refusal = Problem(self.clip.origin, "refused", str(error), tuple(scored))
        self.finished = True

    def replay(
        self, rules: Mapping[str, Rule], *, gated: bool = False
    ) -> tuple[list[Transition], Schedule[int]]:
        """What a watch would have reported, and its schedule, which counts what it asked."""
        recorded = {name: rule for name, rule in rules.items() if name in self.looks}
        schedule = Schedule[int](
            recorded, lambda index, names: {name: self.looks[name][index][1] for name in names}
        )
        transitions = []
        for index, (time, _) in enumerate(next(iter(self.looks.values()), ())):
            transitions += schedule.advance(time, index, self.changed[index] if gated else rules)
        return transitions, schedule


def read_clip(row: Row, folder: Path, rules: Collection[str]) -> Clip:
    origin = Origin.of(row)
    spans: dict[str, list[Period]] = {}
    try:
        if row.error:
            raise RequestError(row.error)
        spans = _spans(row.fields, rules)
        file = _file(row.fields, folder)
        _check_length(file, spans)
    except RequestError as error:
        return Clip(origin, None, spans, (Problem(origin, "unreadable", str(error), tuple(spans)),))
    for name in row.fields:
        if name not in _FIELDS:
            warnings.warn(f"the field {name!r} is ignored", D3Warning, stacklevel=1)
    for name in rules:
        if name not in spans:
            message = f"rule {name!r} is not scored on clips that leave it out; [] means never"
            warnings.warn(message, D3Warning, stacklevel=1)
    return Clip(origin, file, spans)


def _file(fields: Mapping[str, Any], folder: Path) -> File:
    match fields.get("video") or fields.get("videos"):
        case str(path) | [str(path)] if "://" not in path and not path.startswith("data:"):
            # An absolute path is never taken for a camera or a stream.
            return File(folder.absolute() / expanded(path))
    raise RequestError('"video" must be the path of one video file')


def _check_length(file: File, spans: Mapping[str, list[Period]]) -> None:
    """Catches times that were written as frames or milliseconds."""
    with naming(file.name), plain_path(file.path) as path:
        video = VideoFile(path, MediaOptions())
    frame, stamps = 1 / video.header.rate, video.stamps
    seconds = max(stamps[-1] - stamps[0] + frame, len(stamps) * frame, video.end or 0)
    for name, periods in spans.items():
        if periods and periods[-1].start > seconds:
            raise RequestError(
                f"rule {name!r}: a span starts at {periods[-1].start:g} s, but {file.name} lasts "
                f"{seconds:.1f} s; give times in seconds from its start"
            )


def _spans(fields: Mapping[str, Any], rules: Collection[str]) -> dict[str, list[Period]]:
    given = fields.get("spans")
    if given is None and "questions" in fields:
        raise RequestError("this is a case with questions, not a clip; leave out --rules")
    if isinstance(given, list) and len(rules) == 1:
        given = dict.fromkeys(rules, given)
    if not isinstance(given, dict) or all(periods is None for periods in given.values()):
        raise RequestError(_SHAPE)
    spans = {}
    for name, periods in given.items():
        if periods is not None:
            if name not in rules:
                raise RequestError(f"there is no rule {name!r}; {suggestion(name, rules)}")
            with naming(f"rule {name!r}"):
                spans[name] = _periods(periods)
    return spans


def _periods(given: object) -> list[Period]:
    if not isinstance(given, list):
        raise RequestError(_SHAPE)
    is_one = bool(given) and not any(isinstance(item, list | dict) for item in given)
    merged: list[Period] = []
    for period in sorted(map(_period, [given] if is_one else given)):
        if merged and period.start <= merged[-1].end:
            merged[-1] = Period(merged[-1].start, max(merged[-1].end, period.end))
        else:
            merged.append(period)
    return merged


def _period(given: object) -> Period:
    match given:
        case [start, end] | {"start": start, "end": end}:
            period = Period(_seconds(start), _seconds(end))
            if period.end < period.start:
                raise RequestError(f"the span from {start} to {end} ends before it starts")
            return period
    raise RequestError("each span is a start and an end, as [12, 19.5]")


def _seconds(given: Any) -> float:
    if is_number(given) and given >= 0:
        return float(given)
    if isinstance(given, str) and (clock := _CLOCK.fullmatch(given.strip())):
        hours, minutes, seconds = clock.groups("0")
        return 3600 * int(hours) + 60 * int(minutes) + float(seconds)
    raise RequestError(f'a time is seconds from 0, or "m:ss", not {given!r}')
