"""How each rule did on the clips, and the thresholds that would have done better."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from ..._watch.rules import Rule, describe, trigger_of
from ..._watch.trigger import Trigger
from .alarms import Trial, try_trigger
from .problems import Problem
from .recording import Recording

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
HOLDS = (1, 2, 3, 4, 5)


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

    def as_json(self) -> dict[str, Any]:
        return {
            "seconds": self.seconds,
            "rules": {name: rule.as_json() for name, rule in self.rules.items()},
            "problems": [problem.as_json() for problem in self.problems],
        }


def summarise_clips(
    recordings: Sequence[Recording], rules: Mapping[str, Rule], window: float
) -> ClipSummary:
    summaries = {}
    for name, rule in rules.items():
        current = try_trigger(trigger_of(rule), name, recordings, window)
        if current.replays:
            suggested = _better_than(current, name, recordings, window)
            summaries[name] = RuleSummary(describe(rule), current, suggested)
    problems = [problem for recording in recordings for problem in recording.problems]
    return ClipSummary(sum(recording.seconds for recording in recordings), summaries, problems)


def _better_than(
    current: Trial, rule: str, recordings: Sequence[Recording], window: float
) -> Trial | None:
    # With nothing to catch, the best rule would be one that never starts.
    if not current.errors or not (current.misses or current.count("caught")):
        return None
    written = current.trigger

    def trigger_at(on: int, off: int, hold: int) -> Trigger:
        return replace(written, on=THRESHOLDS[on], off=THRESHOLDS[off], hold=HOLDS[hold])

    errors = {
        (on, off, hold): try_trigger(trigger_at(on, off, hold), rule, recordings, window).errors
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

    best = min(errors, key=rank)
    if errors[best] >= current.errors:
        return None
    return try_trigger(trigger_at(*best), rule, recordings, window)
