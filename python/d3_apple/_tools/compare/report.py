"""A comparison in words."""

from collections.abc import Iterator, Sequence

from .comparison import Comparison
from .differences import Refusal
from .layers import Divergence

_MOST_LISTED = 10
_MOST_PROMPTS_LISTED = 3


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
        "Worded unlike the checkpoint's code", comparison.misworded or [], _MOST_PROMPTS_LISTED
    )
    yield ""
    if differences.prompts_compared and not differences.unlike_prompts:
        yield f"The prompts match on both sides ({differences.prompts_compared:,} compared)."
    if comparison.misworded == []:
        yield "The wording is that of the checkpoint's code."


def verdict(comparison: Comparison) -> str:
    if comparison.faults:
        return f"The sides differ: {'; '.join(comparison.faults)}."
    return f"The sides agree to within {comparison.tolerance:g}."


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
        return f"the two sides' states have different shapes {place}"
    if found.first_layer is None:
        most = max(size or 0 for size in found.distances)
        return f"no layer diverges; states move by at most {most:.2g} of their length {place}"
    size = found.distances[found.first_layer]
    how = "are not finite" if size is None else f"move by {size:.2g} of their length"
    return f"layer {found.first_layer} is the first to diverge; states {how} {place}"
