"""Running a comparison, one side at a time, and judging it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._core.types import Floats
from . import layers
from .cases import KINDS, Case
from .differences import SAME_IN_16_BITS, SAME_IN_FLOAT32, Difference, Differences, Spread
from .layers import Divergence
from .outcomes import UPSTREAM, Answerer, Outcome, Source
from .recording import write_recording
from .targets import Side


@dataclass(frozen=True)
class Run:
    """What is kept of a side once its model has been released."""

    source: Source
    outcomes: list[Outcome]
    misworded: list[str] | None
    gives_layers: bool


@dataclass
class Comparison:
    reference: Source
    candidate: Source
    differences: Differences
    tolerance: float
    misworded: list[str] | None  # None unless a checkpoint's code could be consulted
    divergences: dict[str, Divergence] = field(default_factory=dict)

    @property
    def spreads(self) -> dict[str, Spread]:
        by_kind = {kind: self.differences.of_kind(kind) for kind in KINDS}
        return {kind: Spread.of(found) for kind, found in by_kind.items() if found}

    @property
    def changed(self) -> list[Difference]:
        """Those that the reference was surest of come first."""
        changed = [item for item in self.differences.answered if item.reference != item.candidate]
        return sorted(changed, key=lambda item: -item.margin)

    @property
    def faults(self) -> list[str]:
        """Why the sides do not agree. A near tie may change a decision without being a fault."""
        found, worst = [], self.differences.worst()
        if worst is None:
            found.append("no question was answered by both sides")
        elif worst.size > self.tolerance:
            found.append(
                f"a probability differs by {worst.size:.3g} ({worst.case.name}, {worst.question}), "
                f"over the tolerance of {self.tolerance:g}"
            )
        if count := sum(refusal.one_sided for refusal in self.differences.refused):
            found.append(f"one side refused {count:,} of the questions that the other answered")
        # Our own sides may be meant to differ, in tokenizer or pixels; the checkpoint's code rules.
        has_upstream = UPSTREAM in (self.reference.backend, self.candidate.backend)
        if self.misworded or (has_upstream and self.differences.unlike_prompts):
            found.append("the prompts are not those of the checkpoint's own code")
        return found

    def as_json(self) -> dict[str, Any]:
        def row(item: Any) -> dict[str, Any]:
            rest = {name: value for name, value in vars(item).items() if name != "case"}
            return {"request": item.case.name, "kind": item.case.kind, **rest}

        return {
            "agree": not self.faults,
            "faults": self.faults,
            "reference": vars(self.reference),
            "candidate": vars(self.candidate),
            "tolerance": self.tolerance,
            "kinds": {kind: vars(spread) for kind, spread in self.spreads.items()},
            "changed": list(map(row, self.changed)),
            "refused": list(map(row, self.differences.refused)),
            "prompts": {
                "compared": self.differences.prompts_compared,
                "unlike": self.differences.unlike_prompts,
                "misworded": self.misworded,
            },
            "layers": {kind: vars(found) for kind, found in self.divergences.items()},
        }


def run_side(
    side: Side, cases: Sequence[Case], advance: Callable[[], None], record: Path | None = None
) -> Run:
    with side.open() as answerer:
        run = _run(answerer, cases, advance)
    if record:
        write_recording(record, run.source, cases, run.outcomes)
    return run


def compare_sides(
    reference: Side,
    candidate: Side,
    cases: Sequence[Case],
    tolerance: float | None = None,
    advance: Callable[[], None] = lambda: None,
    record: Path | None = None,
) -> Comparison:
    """The worst prompt of each kind is followed by layer, for which the reference loads again."""
    first = run_side(reference, cases, advance, record)
    with candidate.open() as answerer:
        second = _run(answerer, cases, advance)
        exact = first.source.precision == second.source.precision == "float32"
        if tolerance is None:
            tolerance = SAME_IN_FLOAT32 if exact else SAME_IN_16_BITS
        differences = Differences.between(cases, first.outcomes, second.outcomes)
        followed = KINDS if first.gives_layers and second.gives_layers else ()
        suspects = list(filter(None, map(differences.worst, followed)))
        states = [answerer.layers(suspect.case, suspect.question) for suspect in suspects]
    checked = [run.misworded for run in (first, second) if run.misworded is not None]
    misworded = list(dict.fromkeys(place for run in checked for place in run)) if checked else None
    comparison = Comparison(first.source, second.source, differences, tolerance, misworded)
    if suspects:
        limit = layers.DIVERGED_IN_FLOAT32 if exact else layers.DIVERGED_IN_16_BITS
        with reference.open() as answerer:
            for suspect, given in zip(suspects, states, strict=True):
                comparison.divergences[suspect.case.kind] = _follow(answerer, suspect, given, limit)
    return comparison


def _run(answerer: Answerer, cases: Sequence[Case], advance: Callable[[], None]) -> Run:
    outcomes = []
    for case in cases:
        outcomes.append(answerer.answer(case))
        advance()
    return Run(answerer.source, outcomes, answerer.misworded(cases), answerer.gives_layers)


def _follow(
    reference: Answerer, suspect: Difference, given: Sequence[Floats], limit: float
) -> Divergence:
    distances = layers.distances(reference.layers(suspect.case, suspect.question), given)
    return Divergence(
        suspect.case.name, suspect.question, distances, layers.first_past(distances, limit)
    )
