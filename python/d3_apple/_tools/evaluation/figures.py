"""The figures of a group of decisions, from running sums. docs/evaluate.md defines each."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import NormalDist

from ..._core.calibration import LEAST_PROBABILITY
from .decisions import Decision

BINS = 10
_INNER_EDGES = [number / BINS for number in range(1, BINS)]
_Z = NormalDist().inv_cdf(0.975)  # for a 95% interval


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


@dataclass(slots=True)
class _Mean:
    total: Fraction = Fraction()  # exact, so that the order of the rows changes no digit
    count: int = 0

    def add(self, value: float) -> None:
        self.total += Fraction(value)
        self.count += 1

    @property
    def value(self) -> float | None:
        return float(self.total) / self.count if self.count else None


class Sums:
    """It keeps no decision, so its memory does not grow with them."""

    def __init__(self) -> None:
        self.lost = Counter[str]()  # decisions without an answer, by the kind of their problem
        self._right, self._brier, self._flips = _Mean(), _Mean(), _Mean()
        self._soft_brier, self._kl = _Mean(), _Mean()
        # Each bin's top probabilities, and whether they were right.
        self._bins = defaultdict[int, tuple[_Mean, _Mean]](lambda: (_Mean(), _Mean()))

    def add(self, decision: Decision) -> None:
        probabilities, is_right = decision.probabilities, decision.is_right
        self._right.add(is_right)
        self._brier.add(_squared_error(probabilities, _certainty(decision)))
        if spread := decision.label.spread:
            self._soft_brier.add(_squared_error(probabilities, spread))
            self._kl.add(_divergence(probabilities, spread))
        if decision.flipped is not None:
            self._flips.add(decision.flipped)
        confidence, accuracy = self._bins[bisect_left(_INNER_EDGES, top := max(probabilities))]
        confidence.add(top)
        accuracy.add(is_right)

    def figures(self) -> Figures:
        answered, right = self._right.count, int(self._right.total)
        total = answered + self.lost.total()
        bins = [
            Bin(n / BINS, (n + 1) / BINS, top.count, top.value or 0.0, hits.value or 0.0)
            for n, (top, hits) in sorted(self._bins.items())
        ]
        gaps = sum(bin_.count * abs(bin_.confidence - bin_.accuracy) for bin_ in bins)
        return Figures(
            accuracy=right / total if total else None,
            accuracy_interval=_wilson_interval(right, total) if total else None,
            answered_accuracy=self._right.value,
            decisions=total,
            right=right,
            wrong=answered - right,
            refused=self.lost["refused"],
            unreadable=self.lost["unreadable"],
            brier=self._brier.value,
            calibration_error=gaps / answered if answered else None,
            soft_brier=self._soft_brier.value,
            kl=self._kl.value,
            flip_rate=self._flips.value,
            flips=int(self._flips.total),
            reversed=self._flips.count,
            reliability=bins,
        )


def log_loss(decision: Decision) -> float:
    return _divergence(decision.probabilities, _certainty(decision))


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
