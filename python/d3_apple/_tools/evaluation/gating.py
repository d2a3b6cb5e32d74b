"""What the motion gate would have saved on the user's clips, and what it would have missed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._watch.rules import Rule
from ..._watch.schedule import Transition
from .clips import Period, Recording


@dataclass
class GateSummary:
    """Each figure compares a watch with the gate to the same watch without it."""

    looks: int = 0
    still: int = 0
    questions: int = 0
    questions_without: int = 0
    longest_delay: float = 0
    mistakes: list[dict[str, Any]] = field(default_factory=list)

    def add(self, recording: Recording, rules: Mapping[str, Rule]) -> None:
        plain, without = recording.replay(rules)
        gated, schedule = recording.replay(rules, gated=True)
        self.looks += schedule.tally.total()
        self.still += schedule.tally["still"]
        self.questions += schedule.questions
        self.questions_without += without.questions
        origin = recording.clip.origin
        for name in recording.clip.spans:
            expected, found = _alarms(plain, name), _alarms(gated, name)
            wrong = []
            for alarm in expected:
                if twin := next((one for one in found if _overlap(one, alarm)), None):
                    found.remove(twin)
                    self.longest_delay = max(self.longest_delay, round(twin.start - alarm.start, 3))
                else:
                    wrong.append((alarm.start, "missed"))
            self.mistakes += [
                {"row": origin.row, "id": origin.id, "rule": name, "kind": kind, "start": start}
                for start, kind in sorted(wrong + [(alarm.start, "added") for alarm in found])
            ]

    def in_words(self) -> str:
        missed = sum(mistake["kind"] == "missed" for mistake in self.mistakes)
        return (
            f"It would have skipped {self.still:,} of {self.looks:,} looks, and asked "
            f"{self.questions:,} questions in place of {self.questions_without:,}. Starts missed: "
            f"{missed:,}; added: {len(self.mistakes) - missed:,}; "
            f"longest delay: {self.longest_delay:g} s."
        )


def _alarms(transitions: Sequence[Transition], rule: str) -> list[Period]:
    times = [transition.time for transition in transitions if transition.rule == rule]
    return [Period(*pair) for pair in zip(times[::2], [*times[1::2], math.inf], strict=False)]


def _overlap(one: Period, other: Period) -> bool:
    return one.start < other.end and other.start < one.end
