"""How two targets' outcomes differ: question by question, and where in the network they part."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ..._core.errors import D3Error
from ..._core.types import Floats
from .cases import Case
from .recording import Outcome

SAME_IN_FLOAT32 = 1e-4
SAME_IN_16_BITS = 0.04

# In the small models that we can run, rounding alone stays well under these.
DIVERGED_IN_FLOAT32 = 1e-3
DIVERGED_IN_16_BITS = 0.05


@dataclass(frozen=True)
class Difference:
    """A question that both targets answered."""

    case: Case
    question: str
    size: float  # the largest difference in any option's probability
    reference: str  # each target's likeliest option
    candidate: str
    margin: float  # the reference's lead of its own choice over the candidate's


@dataclass(frozen=True)
class Refusal:
    """A question that a target did not answer. Each has its reason, or None if it answered."""

    case: Case
    question: str
    reference: str | None
    candidate: str | None

    @property
    def one_sided(self) -> bool:
        return self.reference is None or self.candidate is None


@dataclass(frozen=True)
class Spread:
    questions: int
    changed: int
    median: float
    p90: float
    largest: float

    @classmethod
    def of(cls, differences: Sequence[Difference]) -> Self:
        sizes = [difference.size for difference in differences]
        changed = sum(item.reference != item.candidate for item in differences)
        median, p90, largest = np.percentile(sizes, [50, 90, 100]).tolist()
        return cls(len(sizes), changed, median, p90, largest)


@dataclass(frozen=True)
class Divergence:
    """One prompt, followed through the layers of both targets."""

    request: str
    question: str
    distances: list[float | None]  # after each layer; None where a state is not finite
    first_layer: int | None  # counted from 0, as the checkpoint's tensors are


@dataclass
class Differences:
    answered: list[Difference] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    prompts_compared: int = 0
    unlike_prompts: list[str] = field(default_factory=list)

    @classmethod
    def between(
        cls, cases: Sequence[Case], reference: Sequence[Outcome], candidate: Sequence[Outcome]
    ) -> Self:
        found = cls()
        for case, first, second in zip(cases, reference, candidate, strict=True):
            for key in case.questions:
                found._add_answers(case, key, first, second)
                found._add_prompts(case, key, first, second)
        return found

    def of_kind(self, kind: str) -> list[Difference]:
        return [difference for difference in self.answered if difference.case.kind == kind]

    def worst(self, kind: str | None = None) -> Difference | None:
        among = self.answered if kind is None else self.of_kind(kind)
        return max(among, key=lambda difference: difference.size, default=None)

    def _add_answers(self, case: Case, key: str, first: Outcome, second: Outcome) -> None:
        reasons = first.refusals.get(key), second.refusals.get(key)
        if reasons != (None, None):
            self.refused.append(Refusal(case, key, *reasons))
            return
        expected, given = first.probabilities[key], second.probabilities[key]
        if set(expected) != set(given):
            raise D3Error(f"{case.name}, {key}: the two targets answer with different options")
        # Going by one order for both keeps a tie from counting as a change.
        chosen, instead = (max(expected, key=each.__getitem__) for each in (expected, given))
        size = max(abs(expected[option] - given[option]) for option in expected)
        margin = expected[chosen] - expected[instead]
        names = (_option_name(case, key, option) for option in (chosen, instead))
        self.answered.append(Difference(case, key, size, next(names), next(names), margin))

    def _add_prompts(self, case: Case, key: str, first: Outcome, second: Outcome) -> None:
        if (expected := first.prompts.get(key)) and (given := second.prompts.get(key)):
            self.prompts_compared += 1
            if expected.differs_from(given):
                how = f"{given.tokens:,} tokens for the reference's {expected.tokens:,}"
                same_length = expected.tokens == given.tokens
                how = "other tokens, though as many" if same_length else how
                self.unlike_prompts.append(f"{case.name}, {key}: {how}")


def distances(reference: Sequence[Floats], candidate: Sequence[Floats]) -> list[float | None]:
    """After each layer, how far a typical token's state has moved, as a share of its length.

    Each token is measured against itself, since a few have states far longer than the rest.
    The list is empty if the targets differ in layers, width or tokens.
    """
    if [state.shape for state in reference] != [state.shape for state in candidate]:
        return []
    with np.errstate(all="ignore"):
        found = [
            np.sqrt(np.mean(_squared(given - expected) / _squared(expected)))
            for expected, given in zip(reference, candidate, strict=True)
        ]
    return [float(distance) if np.isfinite(distance) else None for distance in found]


def first_past(measured: Sequence[float | None], limit: float) -> int | None:
    past = (layer for layer, size in enumerate(measured) if size is None or size > limit)
    return next(past, None)


def _option_name(case: Case, key: str, option: str) -> str:
    return f"level {option}" if case.questions[key]["type"] == "score" else option


def _squared(states: Floats) -> Floats:
    return np.asarray(np.square(states).sum(axis=1))
