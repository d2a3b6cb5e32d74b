"""Correcting answers by a temperature and biases that were fitted to a user's labels."""

import math
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias, cast
from unicodedata import normalize

from .errors import D3Warning
from .questions import Question, make_answer, probabilities_of
from .types import Answer, Response

CALIBRATED_TYPES = ("noul", "choice", "score")
LEAST_PROBABILITY = 1e-12  # stands for 0, which has no logarithm
CALIBRATED_HEADER = "x-d3-calibration"  # on the answers of a server that has one
_LONGEST_QUOTE = 60

# What decides a model's probabilities, by name. None, or no entry, means that it is not known.
Traits: TypeAlias = Mapping[str, str | int | bool | None]
Meaning: TypeAlias = tuple[str, str, frozenset[tuple[str, str]]]


def meaning_of(question: Question) -> Meaning:
    """What a question asks, whatever its id, its spacing, or the order of a choice's options."""
    options = zip(question.keys, map(plain_text, question.options), strict=True)
    return question.type, plain_text(question.instructions), frozenset(options)


def plain_text(text: str) -> str:
    return " ".join(normalize("NFC", text).split())


@dataclass(frozen=True)
class Correction:
    """`softmax(log(p) / temperature + bias)`, with each bias under its option's key."""

    temperature: float = 1.0
    biases: Mapping[str, float] = field(default_factory=dict)

    @property
    def changes_nothing(self) -> bool:
        return self.temperature == 1 and not any(self.biases.values())

    def apply(self, question: Question, answer: Answer) -> Answer:
        """The answer with new probabilities, and with all that follows from them."""
        if self.changes_nothing:
            return answer
        given = probabilities_of(answer)
        logits = [
            math.log(max(given[key], LEAST_PROBABILITY)) / self.temperature
            + self.biases.get(key, 0)
            for key in question.keys
        ]
        top = max(logits)
        corrected = make_answer(question, [math.exp(logit - top) for logit in logits])
        return cast(Answer, {**answer, **corrected})


class Calibration:
    """A file's corrections, as one loaded model uses them. Any thread may call `apply`."""

    def __init__(
        self,
        name: str,
        digest: str,
        traits: Traits,
        corrections: Sequence[tuple[Question, Correction]],
    ) -> None:
        self.name, self.digest, self._traits = name, digest, traits
        self._corrections = {meaning_of(question): one for question, one in corrections}
        self._lock = threading.Lock()
        self._is_paused = False
        # Each is said at most once: that nothing matches, and that a question nearly does.
        self._may_not_match = True
        self._instructions = {instructions for _, instructions, _ in self._corrections}

    def check_model(self, traits: Traits) -> None:
        """Warn if the model is known to differ from the one that was fitted."""
        differences = [
            f"{name} {_shown(self._traits[name])}, not {_shown(value)}"
            for name, value in traits.items()
            if value is not None and _folded(self._traits.get(name, value)) != _folded(value)
        ]
        if differences:
            _warn(
                f"{self.name} was fitted to another model ({'; '.join(differences)}), so it may "
                "make this one's answers worse; run d3 calibrate again"
            )

    def apply(self, questions: Mapping[str, Any], response: Response) -> Response:
        """Correct the answers whose questions are in the file, and leave the rest as they are."""
        if self._is_paused:
            return response
        answers = dict(response["answers"])
        meanings = {
            key: meaning_of(questions[key])
            for key, answer in answers.items()
            if "error" not in answer and answer["type"] in CALIBRATED_TYPES
        }
        for key, meaning in meanings.items():
            if correction := self._corrections.get(meaning):
                answers[key] = correction.apply(questions[key], answers[key])
        with self._lock:
            remarks = self._remarks(list(meanings.values()))
        for remark in remarks:
            _warn(remark)
        return {**response, "answers": answers}

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For questions that are not the user's, before any of the user's can arrive."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def _remarks(self, asked: Sequence[Meaning]) -> list[str]:
        unknown = [meaning[1] for meaning in asked if meaning not in self._corrections]
        near = sorted(self._instructions.intersection(unknown))
        self._instructions.difference_update(near)
        remarks = [
            f"{self.name} has {_quoted(text)} only with other options or another type, so it is "
            "not calibrated here; ask it as it was labelled"
            for text in near
        ]
        if asked and self._may_not_match:
            self._may_not_match = False
            if len(unknown) == len(asked) and not near:
                remarks.append(
                    f"{self.name} matches nothing in this request, such as {_quoted(unknown[0])}; "
                    "a question is calibrated only if it is worded as it was labelled"
                )
        return remarks


def _folded(trait: object) -> object:
    """A server may give a model's name with its owner's, or with its folder."""
    return trait.rstrip("/").rpartition("/")[2].lower() if isinstance(trait, str) else trait


def _shown(trait: object) -> str:
    return ("off", "on")[trait] if isinstance(trait, bool) else str(trait or "none")


def _quoted(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")


def _warn(message: str) -> None:
    warnings.warn(message, D3Warning, stacklevel=1)
