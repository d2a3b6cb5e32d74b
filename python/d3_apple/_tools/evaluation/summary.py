"""A run's figures overall, by question and by tag. docs/evaluate.md defines each."""

import heapq
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from statistics import NormalDist, fmean
from typing import Any

import numpy as np

from ..._core.calibration import LEAST_PROBABILITY
from .cases import Problem, option_names
from .decisions import Decision, Outcome

BINS = 10
_INNER_EDGES = [number / BINS for number in range(1, BINS)]
_Z = NormalDist().inv_cdf(0.975)  # for a 95% interval
_MOST_MISTAKES = 20


@dataclass(frozen=True)
class Bin:
    """The decisions whose top probability is above `low` and at most `high`."""

    low: float
    high: float
    count: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Figures:
    """A figure is None where there is nothing to take it over."""

    accuracy: float | None
    accuracy_interval: tuple[float, float] | None
    answered_accuracy: float | None
    decisions: int
    right: int
    wrong: int
    refused: int
    unreadable: int
    brier: float | None
    calibration_error: float | None
    soft_brier: float | None
    kl: float | None
    flip_rate: float | None
    flips: int
    reversed: int
    reliability: list[Bin]


@dataclass(frozen=True)
class QuestionSummary:
    """Rows may word one id differently, so `options` has all that any of them offered."""

    figures: Figures
    types: list[str]
    instructions: list[str]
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
        worst=heapq.nsmallest(_MOST_MISTAKES, wrong, key=lambda d: d.probabilities[d.label.option]),
        problems=[problem for outcome in outcomes for problem in outcome.problems],
    )


def _question(group: _Group) -> QuestionSummary:
    asked = [decision.question for decision in group.answered]
    return QuestionSummary(
        figures=group.figures(),
        types=list(dict.fromkeys(question.type for question in asked)),
        instructions=list(dict.fromkeys(question.instructions for question in asked)),
        options=list(dict.fromkeys(name for question in asked for name in option_names(question))),
        confusion=confusion(group.answered),
    )


def figures(answered: Sequence[Decision], refused: int = 0, unreadable: int = 0) -> Figures:
    total = len(answered) + refused + unreadable
    right = sum(decision.is_right for decision in answered)
    bins = _reliability(answered)
    gaps = sum(bin_.count * abs(bin_.confidence - bin_.accuracy) for bin_ in bins)
    soft = [(d.probabilities, d.label.spread) for d in answered if d.label.spread]
    flips = [decision.flipped for decision in answered if decision.flipped is not None]
    return Figures(
        accuracy=right / total if total else None,
        accuracy_interval=_wilson_interval(right, total) if total else None,
        answered_accuracy=right / len(answered) if answered else None,
        decisions=total,
        right=right,
        wrong=len(answered) - right,
        refused=refused,
        unreadable=unreadable,
        brier=_mean(_squared_error(d.probabilities, _certainty(d)) for d in answered),
        calibration_error=gaps / len(answered) if answered else None,
        soft_brier=_mean(_squared_error(probabilities, spread) for probabilities, spread in soft),
        kl=_mean(_divergence(probabilities, spread) for probabilities, spread in soft),
        flip_rate=_mean(flips),
        flips=sum(flips),
        reversed=len(flips),
        reliability=bins,
    )


def log_loss(answered: Iterable[Decision]) -> float:
    return fmean(_divergence(decision.probabilities, _certainty(decision)) for decision in answered)


def confusion(answered: Iterable[Decision]) -> dict[str, dict[str, int]]:
    """Counts by label and then by answer, without the pairs that never came up."""
    table: dict[str, Counter[str]] = defaultdict(Counter)
    for decision in answered:
        table[decision.expected][decision.answer] += 1
    return {label: dict(counts) for label, counts in table.items()}


def _reliability(answered: Iterable[Decision]) -> list[Bin]:
    members = defaultdict(list)
    for decision in answered:
        members[bisect_left(_INNER_EDGES, max(decision.probabilities))].append(decision)
    return [
        Bin(
            low=number / BINS,
            high=(number + 1) / BINS,
            count=len(decisions),
            confidence=fmean(max(decision.probabilities) for decision in decisions),
            accuracy=fmean(decision.is_right for decision in decisions),
        )
        for number, decisions in sorted(members.items())
    ]


def _certainty(decision: Decision) -> list[float]:
    return [float(place == decision.label.option) for place in range(len(decision.probabilities))]


def _squared_error(probabilities: Sequence[float], truth: Sequence[float]) -> float:
    return math.dist(probabilities, truth) ** 2


def _divergence(probabilities: Sequence[float], truth: Sequence[float]) -> float:
    pairs = zip(probabilities, truth, strict=True)
    return sum(true * math.log(true / max(p, LEAST_PROBABILITY)) for p, true in pairs if true)


def _wilson_interval(right: int, total: int) -> tuple[float, float]:
    middle = (right + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0.0, middle - reach), min(1.0, middle + reach)


def _mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return fmean(values) if values else None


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
        "label_probability": decision.probabilities[decision.label.option],
        "answer": decision.answer,
        "answer_probability": max(decision.probabilities),
    }
