"""Running a comparison, one target at a time, and putting its verdict in words."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._core.errors import RequestError
from ..._core.types import Floats
from ..tables.failures import RowFailures
from .cases import KINDS, Case
from .differences import (
    DIVERGED_IN_16_BITS,
    DIVERGED_IN_FLOAT32,
    SAME_IN_16_BITS,
    SAME_IN_FLOAT32,
    Difference,
    Differences,
    Divergence,
    Refusal,
    Spread,
    distances,
    first_past,
)
from .recording import PINNED_TRANSFORMERS, UPSTREAM, Answerer, Outcome, Source, write_recording
from .targets import Target

_MOST_LISTED = 10
_MOST_PROMPTS_LISTED = 3
_SPLITS = f"ran on a Transformers that splits text differently from {PINNED_TRANSFORMERS}"


@dataclass(frozen=True)
class Run:
    """What is kept of a target once its model has been released."""

    source: Source
    outcomes: list[Outcome]
    misworded: list[str] | None
    gives_layers: bool
    failures: int  # requests that the model failed on, which count among the refused


@dataclass
class Comparison:
    reference: Source
    candidate: Source
    differences: Differences
    tolerance: float
    misworded: list[str] | None  # None unless a checkpoint's code could be consulted
    divergences: dict[str, Divergence] = field(default_factory=dict)
    failures: int = 0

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
    def disagreements(self) -> list[str]:
        """Why the targets do not agree. A decision that changes at a near tie is no reason."""
        found, worst = [], self.differences.worst()
        if worst is None:
            found.append("no question was answered by both targets")
        elif worst.size > self.tolerance:
            found.append(
                f"a probability differs by {worst.size:.3g} ({worst.case.name}, {worst.question}), "
                f"over the tolerance of {self.tolerance:g}"
            )
        if count := sum(refusal.one_sided for refusal in self.differences.refused):
            found.append(f"one target refused {count:,} of the questions that the other answered")
        elif self.failures:
            found.append("both targets failed on some of the requests")
        # Our targets may differ on purpose, in tokenizer or pixels; the checkpoint's code rules.
        has_upstream = UPSTREAM in (self.reference.backend, self.candidate.backend)
        if self.misworded or (has_upstream and self.differences.unlike_prompts):
            split = self.reference.splits_differently or self.candidate.splits_differently
            found.append(
                f"the prompts differ, and the checkpoint's runtime {_SPLITS}"
                if split and not self.misworded
                else "the prompts are not those of the checkpoint's own code"
            )
        return found

    @property
    def warnings(self) -> list[str]:
        """What may part the targets through no fault of either model."""
        found = []
        for source in self.reference, self.candidate:
            is_untold = source.backend == UPSTREAM and source.splits_differently is None
            if source.warning:
                found.append(source.warning)
            elif is_untold and self.differences.unlike_prompts:
                found.append(f"the recording does not say whether its runtime {_SPLITS}")
        return list(dict.fromkeys(found))

    def as_json(self) -> dict[str, Any]:
        def row(item: Any) -> dict[str, Any]:
            rest = {name: value for name, value in vars(item).items() if name != "case"}
            return {"request": item.case.name, "kind": item.case.kind, **rest}

        return {
            "agree": not self.disagreements,
            "faults": self.disagreements,
            "warnings": self.warnings,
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


def run_target(
    target: Target, cases: Sequence[Case], advance: Callable[[], None], record: Path | None = None
) -> Run:
    with target.open() as answerer:
        run = _run(answerer, cases, advance)
    if record:
        write_recording(record, run.source, cases, run.outcomes)
    return run


def compare_targets(
    reference: Target,
    candidate: Target,
    cases: Sequence[Case],
    tolerance: float | None = None,
    advance: Callable[[], None] = lambda: None,
    record: Path | None = None,
) -> Comparison:
    """The worst prompt of each kind is followed by layer, for which the reference loads again."""
    first = run_target(reference, cases, advance, record)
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
    comparison.failures = first.failures + second.failures
    if suspects:
        limit = DIVERGED_IN_FLOAT32 if exact else DIVERGED_IN_16_BITS
        with reference.open() as answerer:
            for suspect, given in zip(suspects, states, strict=True):
                comparison.divergences[suspect.case.kind] = _follow(answerer, suspect, given, limit)
    return comparison


def _run(answerer: Answerer, cases: Sequence[Case], advance: Callable[[], None]) -> Run:
    outcomes, failures = [], RowFailures()
    for case in cases:
        try:
            with failures.row():
                outcomes.append(answerer.answer(case))
        except RequestError as error:
            outcomes.append(Outcome.refused(case, error))
        advance()
    misworded = answerer.misworded(cases)
    return Run(answerer.source, outcomes, misworded, answerer.gives_layers, failures.count)


def _follow(
    reference: Answerer, suspect: Difference, given: Sequence[Floats], limit: float
) -> Divergence:
    apart = distances(reference.layers(suspect.case, suspect.question), given)
    return Divergence(suspect.case.name, suspect.question, apart, first_past(apart, limit))


def report(comparison: Comparison) -> Iterator[str]:
    yield f"Reference  {comparison.reference}"
    yield f"Candidate  {comparison.candidate}"
    yield ""
    yield f"{'':<10}{'QUESTIONS':>9}{'CHANGED':>9}{'MEDIAN':>10}{'P90':>10}{'LARGEST':>10}"
    for kind, spread in comparison.spreads.items():
        sizes = "".join(f"{size:>10.1e}" for size in (spread.median, spread.p90, spread.largest))
        yield f"{kind:<10}{spread.questions:>9,}{spread.changed:>9,}{sizes}"
    changes = [
        f"{item.case.name}, {item.question}: {item.reference} -> {item.candidate} "
        f"(margin {item.margin:.3g})"
        for item in comparison.changed
    ]
    differences = comparison.differences
    yield from _section("Decisions changed, with the reference's margin", changes)
    yield from _section("Refused", list(map(_refusal, differences.refused)))
    followed = [f"{kind}: {_divergence(found)}" for kind, found in comparison.divergences.items()]
    yield from _section("Layers, counted from 0", followed)
    yield from _section("Prompts that differ", differences.unlike_prompts, _MOST_PROMPTS_LISTED)
    yield from _section(
        "Prompts unlike the checkpoint's", comparison.misworded or [], _MOST_PROMPTS_LISTED
    )
    yield ""
    if differences.prompts_compared and not differences.unlike_prompts:
        yield f"The prompts match on both targets ({differences.prompts_compared:,} compared)."
    if comparison.misworded == []:
        yield "The prompt template matches the checkpoint's code."
    yield from (f"Warning: {warning}." for warning in comparison.warnings)


def verdict(comparison: Comparison) -> str:
    if comparison.disagreements:
        return f"The targets differ: {'; '.join(comparison.disagreements)}."
    return f"The targets agree to within {comparison.tolerance:g}."


def _section(title: str, lines: Sequence[str], most: int = _MOST_LISTED) -> Iterator[str]:
    if lines:
        yield ""
        yield f"{title}:"
        yield from (f"  {line}" for line in lines[:most])
    if len(lines) > most:
        yield f"  and {len(lines) - most:,} more, which --json lists"


def _refusal(refusal: Refusal) -> str:
    who = "the candidate" if refusal.reference is None else "the reference"
    reason = refusal.reference or refusal.candidate
    place = f"{refusal.case.name}, {refusal.question}"
    return f"{place}, by {who if refusal.one_sided else 'both'}: {reason}"


def _divergence(found: Divergence) -> str:
    place = f"({found.request}, {found.question})"
    if not found.distances:
        return f"the two targets' states have different shapes {place}"
    if found.first_layer is None:
        most = max(size or 0 for size in found.distances)
        return f"no layer diverges; states move by at most {most:.2g} of their length {place}"
    size = found.distances[found.first_layer]
    how = "are not finite" if size is None else f"move by {size:.2g} of their length"
    return f"layer {found.first_layer} is the first to diverge; states {how} {place}"
