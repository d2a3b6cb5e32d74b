"""From a model's decisions to a correction for each question, and what it is worth."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from itertools import compress
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np

from ..._checkpoints.manifest import sha256
from ..._core.calibration import (
    CALIBRATED_TYPES,
    LEAST_PROBABILITY,
    Correction,
    Meaning,
    meaning_of,
    plain_text,
)
from ..._core.questions import Question, as_text, make_answer
from ..evaluation.cases import Case, option_keys, option_probabilities
from ..evaluation.decisions import Decision
from ..evaluation.figures import Sums, log_loss
from ..tables.request import Request
from .fitting import Array, Fit, Method, held_out, select

FEWEST_EXAMPLES = 10
_PLACES = 4


@dataclass(frozen=True)
class Scores:
    accuracy: float | None
    log_loss: float
    brier: float | None
    calibration_error: float | None

    @classmethod
    def of(cls, decisions: Sequence[Decision]) -> Self:
        sums = Sums()
        for decision in decisions:
            sums.add(decision)
        found, loss = sums.figures(), fmean(map(log_loss, decisions))
        return cls(found.accuracy, loss, found.brier, found.calibration_error)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One question. Its `examples` are its distinct inputs, and `reason` says why none is kept."""

    ids: tuple[str, ...]
    question: Question
    labels: int
    examples: int
    unseen: tuple[str, ...]  # the keys of the options that no label names
    before: Scores
    after: Scores
    kept: Method = "none"
    reason: str | None = None
    correction: Correction = field(default_factory=Correction)

    @property
    def has_enough(self) -> bool:
        return self.examples >= FEWEST_EXAMPLES

    def as_json(self) -> dict[str, Any]:
        return {
            "ids": list(self.ids),
            "type": self.question.type,
            "instructions": self.question.instructions,
            "labels": self.labels,
            "examples": self.examples,
            "unseen": list(self.unseen),
            "kept": self.kept,
            "reason": self.reason,
            **asdict(self.correction),
            "before": asdict(self.before),
            "after": asdict(self.after),
        }


def findings_of(decisions: Iterable[Decision]) -> list[Finding]:
    """A finding for each thing that was asked, under whichever ids."""
    digest_of = cache(_media_digest)
    questions: dict[Meaning, dict[bytes, list[Decision]]] = defaultdict(lambda: defaultdict(list))
    for decision in decisions:
        if decision.question.type in CALIBRATED_TYPES:
            example = _input_digest(decision.case.request, digest_of)
            light = replace(decision, case=Case(decision.case.origin))  # without its text and media
            questions[meaning_of(decision.question)][example].append(light)
    return [_finding(examples) for examples in questions.values()]


def _finding(by_input: dict[bytes, list[Decision]]) -> Finding:
    decisions = [decision for copies in by_input.values() for decision in copies]
    question, before = decisions[0].question, Scores.of(decisions)
    labelled = set(map(_label_key, decisions))
    nothing = Finding(
        ids=tuple(dict.fromkeys(decision.key for decision in decisions)),
        question=question,
        labels=len(decisions),
        examples=len(by_input),
        unseen=tuple(key for key in question.keys if key not in labelled),
        before=before,
        after=before,
    )
    if not nothing.has_enough:
        return replace(nothing, reason=f"it has fewer than {FEWEST_EXAMPLES} distinct inputs")
    if len(labelled) == 1:
        return replace(nothing, reason="all of its labels are the same")

    # Sorting by digest shuffles, and makes the folds the same for any order of rows or options.
    examples, keys = [by_input[digest] for digest in sorted(by_input)], sorted(question.keys)
    logits, targets = _arrays(examples, keys)
    if (chosen := select(logits, targets)).method != "none":
        # The selection is made again without each fold, so that its luck is not counted as a gain.
        corrected = []
        for fold, fitted in held_out(logits, targets, select):
            correction = _correction(fitted, keys)
            for copies in compress(examples, fold):
                corrected += [_corrected(decision, correction) for decision in copies]
        if (after := Scores.of(corrected)).log_loss < before.log_loss:
            correction = _correction(chosen, keys)
            return replace(nothing, kept=chosen.method, correction=correction, after=after)
    return replace(nothing, reason="no correction clearly helps on held-out labels")


def _arrays(examples: Sequence[Sequence[Decision]], keys: Sequence[str]) -> tuple[Array, Array]:
    """Copies of an input make one example: apart, they would vouch for each other across folds."""
    logits, targets = np.zeros((2, len(examples), len(keys)))
    for place, copies in enumerate(examples):
        for decision in copies:
            given = _by_key(decision)
            logits[place] += np.log([max(given[key], LEAST_PROBABILITY) for key in keys])
            targets[place, keys.index(_label_key(decision))] += 1
    counts = targets.sum(axis=1, keepdims=True)
    return logits / counts, targets / counts


def _correction(fitted: Fit, keys: Sequence[str]) -> Correction:
    biases = zip(keys, fitted.biases.round(_PLACES).tolist(), strict=True)
    return Correction(round(1 / fitted.slope, _PLACES), {key: bias for key, bias in biases if bias})


def _corrected(decision: Decision, correction: Correction) -> Decision:
    """Through the code that will correct the user's answers, so that the report is about that."""
    question, given = decision.question, _by_key(decision)
    if correction.changes_nothing:
        return decision
    answer = correction.apply(question, make_answer(question, [given[k] for k in question.keys]))
    return replace(decision, probabilities=option_probabilities(question, answer))


def _by_key(decision: Decision) -> dict[str, float]:
    return dict(zip(option_keys(decision.question), decision.probabilities, strict=True))


def _label_key(decision: Decision) -> str:
    return option_keys(decision.question)[decision.label.option]


def _input_digest(request: Request, digest_of: Callable[[str], str]) -> bytes:
    state = "" if request.state is None else plain_text(as_text(request.state)).casefold()
    media = [list(map(digest_of, items)) for items in (request.images, request.videos)]
    return hashlib.sha256(ascii([state, media]).encode()).digest()


def _media_digest(item: str) -> str:
    """A file's content, since a copy may have another name; a URL stands for itself."""
    with suppress(OSError):
        if os.path.isfile(item):  # noqa: PTH113 (pathlib raises for a long name)
            return sha256(Path(item))
    return item
