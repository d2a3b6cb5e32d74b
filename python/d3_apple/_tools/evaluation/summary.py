"""A run's outcomes, gathered overall, by question and by tag."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from .decisions import Decision, Outcome
from .labels import option_names
from .metrics import Figures, confusion, figures
from .problems import Problem

_MOST_MISTAKES = 20


@dataclass(frozen=True)
class QuestionSummary:
    """Rows may word one id differently, so `options` has all that any of them offered."""

    figures: Figures
    types: list[str]
    wordings: list[str]
    options: list[str]
    confusion: dict[str, dict[str, int]]

    def mix_ups(self, most: int) -> list[tuple[str, str, int]]:
        """The commonest wrong answers, each as label, answer and count."""
        wrong = [
            (label, answer, count)
            for label, counts in self.confusion.items()
            for answer, count in counts.items()
            if answer != label
        ]
        return heapq.nlargest(most, wrong, key=lambda mix_up: mix_up[2])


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


@dataclass
class _Group:
    answered: list[Decision] = field(default_factory=list)
    lost: Counter[str] = field(default_factory=Counter)

    def figures(self) -> Figures:
        return figures(self.answered, self.lost["refused"], self.lost["unreadable"])


def summarise_cases(outcomes: Sequence[Outcome]) -> CaseSummary:
    overall = _Group()
    questions: dict[str, _Group] = defaultdict(_Group)
    tags: dict[str, _Group] = defaultdict(_Group)
    for outcome in outcomes:
        for group in overall, *(tags[tag] for tag in outcome.case.origin.tags):
            group.answered += outcome.decisions
            for problem in outcome.problems:
                group.lost[problem.kind] += problem.decisions
        for decision in outcome.decisions:
            questions[decision.key].answered.append(decision)
        for problem in outcome.problems:
            for key in problem.questions:
                questions[key].lost[problem.kind] += 1
    wrong = (decision for decision in overall.answered if not decision.is_right)
    return CaseSummary(
        overall=overall.figures(),
        questions={key: _question(group) for key, group in questions.items()},
        tags={tag: group.figures() for tag, group in sorted(tags.items())},
        latency_ms=_latency([o.seconds for o in outcomes if o.seconds is not None]),
        unlabelled=sum(outcome.case.unlabelled for outcome in outcomes),
        worst=heapq.nsmallest(_MOST_MISTAKES, wrong, key=lambda d: d.chances[d.label.option]),
        problems=[problem for outcome in outcomes for problem in outcome.problems],
    )


def _question(group: _Group) -> QuestionSummary:
    asked = [decision.question for decision in group.answered]
    return QuestionSummary(
        figures=group.figures(),
        types=list(dict.fromkeys(question.type for question in asked)),
        wordings=list(dict.fromkeys(question.instructions for question in asked)),
        options=list(dict.fromkeys(name for question in asked for name in option_names(question))),
        confusion=confusion(group.answered),
    )


def _latency(seconds: list[float]) -> dict[str, float] | None:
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
        "label_probability": decision.chances[decision.label.option],
        "answer": decision.answer,
        "answer_probability": max(decision.chances),
    }
