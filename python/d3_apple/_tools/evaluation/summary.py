"""A run's figures overall, by question and by tag, summed as its outcomes come."""

from array import array
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from heapq import nlargest
from typing import Any

import numpy as np

from .cases import Problem, option_names
from .decisions import Decision, Outcome
from .figures import Figures, Sums

_MOST_MISTAKES = 20


@dataclass(frozen=True)
class QuestionSummary:
    """Rows may word one id differently, so `options` has all that any of them offered."""

    figures: Figures
    types: list[str]
    instructions: list[str]
    options: list[str]
    confusion: dict[str, dict[str, int]]  # by label and then answer, of the pairs that came up

    def mix_ups(self, most: int) -> list[tuple[str, str, int]]:
        """The commonest wrong answers, each as label, answer and count."""
        wrong = [
            (label, answer, count)
            for label, counts in self.confusion.items()
            for answer, count in counts.items()
            if answer != label
        ]
        return nlargest(most, wrong, key=lambda mix_up: mix_up[2])


@dataclass(frozen=True)
class CaseSummary:
    overall: Figures
    questions: dict[str, QuestionSummary]
    tags: dict[str, Figures]
    latency_ms: dict[str, float] | None
    unlabelled: int
    worst: list[Decision]
    problems: list[Problem]

    @property
    def by_question(self) -> dict[str, Figures]:
        return {key: question.figures for key, question in self.questions.items()}

    def as_json(self) -> dict[str, Any]:
        return {
            **asdict(self.overall),
            "unlabelled": self.unlabelled,
            "latency_ms": self.latency_ms,
            "questions": {
                key: {**asdict(question.figures), "confusion": question.confusion}
                for key, question in self.questions.items()
            },
            "tags": {tag: asdict(figures) for tag, figures in self.tags.items()},
            "worst": [_mistake(decision) for decision in self.worst],
            "problems": [problem.as_json() for problem in self.problems],
        }


class _QuestionSums(Sums):
    def __init__(self) -> None:
        super().__init__()
        self._types, self._instructions, self._options = (dict[str, None]() for _ in range(3))
        self._confusion = defaultdict[str, Counter[str]](Counter)

    def add(self, decision: Decision) -> None:
        super().add(decision)
        question = decision.question
        self._types[question.type] = self._instructions[question.instructions] = None
        self._options |= dict.fromkeys(option_names(question))
        self._confusion[decision.expected][decision.answer] += 1

    def summary(self) -> QuestionSummary:
        return QuestionSummary(
            figures=self.figures(),
            types=list(self._types),
            instructions=list(self._instructions),
            options=list(self._options),
            confusion={label: dict(counts) for label, counts in self._confusion.items()},
        )


class CaseSums:
    """Outcomes may come in any order, as they do when a resumed run fills its gaps."""

    def __init__(self) -> None:
        self._overall, self._tags = Sums(), defaultdict[str, Sums](Sums)
        self._questions = defaultdict[str, _QuestionSums](_QuestionSums)
        self._worst, self._problems = list[Decision](), list[Problem]()
        self._seconds, self._unlabelled = array("d"), 0

    def add(self, outcome: Outcome) -> None:
        groups = self._overall, *(self._tags[tag] for tag in outcome.case.origin.tags)
        for decision in outcome.decisions:
            for group in *groups, self._questions[decision.key]:
                group.add(decision)
            if not decision.is_right:
                insort(self._worst, decision, key=_worst_first)
                del self._worst[_MOST_MISTAKES:]
        for problem in outcome.problems:
            self._problems.append(problem)
            for group in groups:
                group.lost[problem.kind] += problem.decisions
            for key in problem.questions:
                self._questions[key].lost[problem.kind] += 1
        if outcome.seconds is not None:
            self._seconds.append(outcome.seconds)
        self._unlabelled += outcome.case.unlabelled

    def summary(self) -> CaseSummary:
        return CaseSummary(
            overall=self._overall.figures(),
            questions={key: sums.summary() for key, sums in self._questions.items()},
            tags={tag: sums.figures() for tag, sums in sorted(self._tags.items())},
            latency_ms=_latency(self._seconds),
            unlabelled=self._unlabelled,
            worst=self._worst,
            problems=sorted(self._problems, key=lambda problem: problem.origin.row),
        )


def _worst_first(decision: Decision) -> tuple[float, int]:
    return decision.probabilities[decision.label.option], decision.case.origin.row


def _latency(seconds: Sequence[float]) -> dict[str, float] | None:
    if not seconds:
        return None
    median, p90, longest = (1000 * np.percentile(seconds, [50, 90, 100])).round(2).tolist()
    return {"median": median, "p90": p90, "max": longest}


def _mistake(decision: Decision) -> dict[str, Any]:
    return {
        "row": decision.case.origin.row,
        "id": decision.case.origin.id,
        "question": decision.key,
        "label": decision.expected,
        "label_probability": decision.probabilities[decision.label.option],
        "answer": decision.answer,
        "answer_probability": max(decision.probabilities),
    }
