"""Each rule's starts against the labelled spans, and the thresholds that would have done better."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median
from typing import Any, Literal

from ..._watch.rules import Rule, describe, lineage, trigger_of
from ..._watch.trigger import TOLERANCE, Trigger
from .cases import Problem
from .clips import Period, Recording
from .gating import GateSummary

# Labels are seldom exact, and a model may notice something a moment before its labeller did.
EARLY_SECONDS = 1.0

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
HOLDS = (1, 2, 3, 4, 5)


@dataclass(frozen=True)
class Alarm:
    start: float
    end: float
    verdict: Literal["caught", "repeat", "false alarm"]


@dataclass(frozen=True)
class Replay:
    """One rule over one clip."""

    recording: Recording
    alarms: list[Alarm]
    delays: list[float]
    missed: list[Period]

    @property
    def errors(self) -> int:
        return len(self.missed) + len(self.alarms) - len(self.delays)


@dataclass(frozen=True)
class Trial:
    """One setting of one rule over every clip that is labelled for it."""

    trigger: Trigger
    replays: list[Replay]

    @property
    def seconds(self) -> float:
        return sum(replay.recording.seconds for replay in self.replays)

    @property
    def errors(self) -> int:
        return sum(replay.errors for replay in self.replays)

    @property
    def misses(self) -> int:
        return sum(len(replay.missed) for replay in self.replays)

    def count(self, verdict: str) -> int:
        return sum(alarm.verdict == verdict for replay in self.replays for alarm in replay.alarms)

    def figures(self) -> dict[str, Any]:
        delays = [delay for replay in self.replays for delay in replay.delays]
        false_alarms = self.count("false alarm")
        return {
            "on": self.trigger.on,
            "off": self.trigger.off,
            "hold": self.trigger.hold,
            "spans": len(delays) + self.misses,
            "caught": len(delays),
            "misses": self.misses,
            "repeats": self.count("repeat"),
            "false_alarms": false_alarms,
            "false_alarms_per_hour": 3600 * false_alarms / self.seconds if self.seconds else None,
            "median_delay": round(median(delays), 3) if delays else None,
            "longest_delay": round(max(delays), 3) if delays else None,
        }


def try_trigger(
    trigger: Trigger,
    rule: str,
    rules: Mapping[str, Rule],
    recordings: Sequence[Recording],
    window: float,
) -> Trial:
    labelled = [recording for recording in recordings if rule in recording.clip.spans]
    replays = [_replay(_changes(trigger, rule, rules, one), rule, one, window) for one in labelled]
    return Trial(trigger, replays)


def _changes(
    trigger: Trigger, name: str, rules: Mapping[str, Rule], recording: Recording
) -> list[float]:
    """The times at which the rule would have started and ended."""
    if not (rules[name].when or rules[name].every):  # The trigger alone is many times quicker.
        return [time for time, _ in trigger.replay(recording.looks.get(name, ()))]
    tried = {one: rules[one] for one in lineage(rules, name)}
    tried[name] = replace(rules[name], on=trigger.on, off=trigger.off, hold=trigger.hold)
    return [change.time for change in recording.replay(tried)[0] if change.rule == name]


def _replay(times: Sequence[float], rule: str, recording: Recording, window: float) -> Replay:
    spans = recording.clip.spans[rule]
    # A span stays in view for one window after its end.
    opens = [span.start - EARLY_SECONDS - TOLERANCE for span in spans]
    closes = [span.end + window + TOLERANCE for span in spans]
    alarms: list[Alarm] = []
    delays: dict[int, float] = {}
    for start, end in zip(times[::2], [*times[1::2], recording.seconds], strict=False):
        near = range(bisect_left(closes, start), bisect_right(opens, start))
        if free := [index for index in near if index not in delays]:
            index = min(free, key=lambda index: _distance(start, spans[index]))
            delays[index] = max(0.0, start - spans[index].start)
        alarms.append(Alarm(start, end, "caught" if free else "repeat" if near else "false alarm"))
    missed = [
        span
        for index, span in enumerate(spans)
        # In a clip that was interrupted, a span that could still have been caught is no miss.
        if index not in delays and (recording.finished or closes[index] < recording.seconds)
    ]
    return Replay(recording, alarms, list(delays.values()), missed)


def _distance(time: float, span: Period) -> float:
    return max(span.start - time, time - span.end, 0)


@dataclass(frozen=True)
class RuleSummary:
    question: str
    current: Trial
    suggested: Trial | None

    def as_json(self) -> dict[str, Any]:
        return {
            "seconds": self.current.seconds,
            **self.current.figures(),
            "suggested": (self.suggested or self.current).figures(),
            "mistakes": self.mistakes(),
        }

    def mistakes(self) -> list[dict[str, Any]]:
        """What went wrong with the rule as it is written, by clip and time."""
        found = []
        for replay in self.current.replays:
            wrong = [(a.start, a.end, str(a.verdict)) for a in replay.alarms]
            wrong += [(*span, "miss") for span in replay.missed]
            origin = replay.recording.clip.origin
            found += [
                {"row": origin.row, "id": origin.id, "kind": kind, "start": start, "end": end}
                for start, end, kind in sorted(wrong)
                if kind != "caught"
            ]
        return found

    def worst_clips(self) -> list[int]:
        """The places of the replays that have looks, those with the most mistakes first."""
        replays = self.current.replays
        watched = [place for place, replay in enumerate(replays) if replay.recording.seconds]
        return sorted(watched, key=lambda place: -replays[place].errors)


@dataclass(frozen=True)
class ClipSummary:
    seconds: float
    rules: dict[str, RuleSummary]
    problems: list[Problem]
    gate: GateSummary | None = None

    def as_json(self) -> dict[str, Any]:
        return {
            "seconds": self.seconds,
            "rules": {name: rule.as_json() for name, rule in self.rules.items()},
            "problems": [problem.as_json() for problem in self.problems],
        } | ({"gate": vars(self.gate)} if self.gate else {})


def summarise_clips(
    recordings: Sequence[Recording],
    rules: Mapping[str, Rule],
    window: float,
    *,
    gated: bool = False,
) -> ClipSummary:
    summaries = {}
    for name, rule in rules.items():
        attempt = partial(try_trigger, rule=name, rules=rules, recordings=recordings, window=window)
        if (current := attempt(trigger_of(rule))).replays:
            summaries[name] = RuleSummary(describe(rule), current, _better_than(current, attempt))
    problems = [problem for recording in recordings for problem in recording.problems]
    gate = GateSummary() if gated else None
    if gate:
        for recording in recordings:
            gate.add(recording, rules)
    return ClipSummary(sum(one.seconds for one in recordings), summaries, problems, gate)


def _better_than(current: Trial, attempt: Callable[[Trigger], Trial]) -> Trial | None:
    # With nothing to catch, the best rule would be one that never starts.
    if not current.errors or not (current.misses or current.count("caught")):
        return None
    best = best_trigger(current.trigger, lambda trigger: attempt(trigger).errors)
    return trial if (trial := attempt(best)).errors < current.errors else None


def best_trigger(written: Trigger, errors_of: Callable[[Trigger], int]) -> Trigger:
    """The `on`, `off` and `hold` with the fewest errors, which may be no fewer than `written`'s."""

    def trigger_at(on: int, off: int, hold: int) -> Trigger:
        return replace(written, on=THRESHOLDS[on], off=THRESHOLDS[off], hold=HOLDS[hold])

    errors = {
        (on, off, hold): errors_of(trigger_at(on, off, hold))
        for off, on in itertools.combinations_with_replacement(range(len(THRESHOLDS)), 2)
        for hold in range(len(HOLDS))
    }

    def rank(point: tuple[int, int, int]) -> tuple[float, ...]:
        """The middle of a good region is likelier than its edge to hold up on other clips."""
        on, off, hold = ((index - 1, index, index + 1) for index in point)
        around = fmean(errors[near] for near in itertools.product(on, off, hold) if near in errors)
        trigger = trigger_at(*point)
        moved = abs(trigger.on - written.on) + abs(trigger.off - written.off)
        return errors[point], around, trigger.hold, moved

    return trigger_at(*min(errors, key=rank))
