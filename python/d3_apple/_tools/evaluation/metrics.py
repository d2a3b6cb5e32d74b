"""The figures for a set of decisions. docs/evaluate.md defines each."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from .decisions import Decision

BINS = 10
_INNER_EDGES = [number / BINS for number in range(1, BINS)]
_LEAST_CHANCE = 1e-12
_Z = NormalDist().inv_cdf(0.975)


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


def figures(answered: Sequence[Decision], refused: int = 0, unreadable: int = 0) -> Figures:
    total = len(answered) + refused + unreadable
    right = sum(decision.is_right for decision in answered)
    bins = _reliability(answered)
    gaps = sum(bin_.count * abs(bin_.confidence - bin_.accuracy) for bin_ in bins)
    soft = [(d.chances, d.label.spread) for d in answered if d.label.spread]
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
        brier=_mean(_squared_error(d.chances, _certainty(d)) for d in answered),
        calibration_error=gaps / len(answered) if answered else None,
        soft_brier=_mean(_squared_error(chances, spread) for chances, spread in soft),
        kl=_mean(_divergence(chances, spread) for chances, spread in soft),
        flip_rate=_mean(flips),
        flips=sum(flips),
        reversed=len(flips),
        reliability=bins,
    )


def confusion(answered: Iterable[Decision]) -> dict[str, dict[str, int]]:
    """Counts by label and then by answer, without the pairs that never came up."""
    table: dict[str, Counter[str]] = defaultdict(Counter)
    for decision in answered:
        table[decision.expected][decision.answer] += 1
    return {label: dict(counts) for label, counts in table.items()}


def _reliability(answered: Iterable[Decision]) -> list[Bin]:
    members = defaultdict(list)
    for decision in answered:
        members[bisect_left(_INNER_EDGES, max(decision.chances))].append(decision)
    return [
        Bin(
            low=number / BINS,
            high=(number + 1) / BINS,
            count=len(decisions),
            confidence=fmean(max(decision.chances) for decision in decisions),
            accuracy=fmean(decision.is_right for decision in decisions),
        )
        for number, decisions in sorted(members.items())
    ]


def _certainty(decision: Decision) -> list[float]:
    return [float(place == decision.label.option) for place in range(len(decision.chances))]


def _squared_error(chances: Sequence[float], truth: Sequence[float]) -> float:
    return math.dist(chances, truth) ** 2


def _divergence(chances: Sequence[float], truth: Sequence[float]) -> float:
    pairs = zip(chances, truth, strict=True)
    return sum(true * math.log(true / max(chance, _LEAST_CHANCE)) for chance, true in pairs if true)


def _wilson_interval(right: int, total: int) -> tuple[float, float]:
    middle = (right + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0.0, middle - reach), min(1.0, middle + reach)


def _mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return fmean(values) if values else None
