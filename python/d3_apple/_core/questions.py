"""Checking questions, and reducing the three types to one form: instructions and options."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from .errors import RequestError
from .limits import Limits, over_limit
from .types import FailedAnswer, QuestionType
from .values import as_text, check_value

MAX_OPTIONS = 255
MAX_LEVELS = 10
DEFAULT_INSTRUCTIONS = "Choose the best matching option."
_NOUL_OPTIONS = {"false": "No / false", "true": "Yes / true"}


@dataclass(frozen=True)
class Question:
    """A valid question. `keys` name its options in an answer, and `options` in the prompt."""

    type: QuestionType
    instructions: str
    keys: tuple[str, ...]
    options: tuple[str, ...]
    given: Mapping[str, Any]

    def reversed(self) -> Self:
        """The same choice with its options in the opposite order."""
        criteria = dict(reversed(list(self.given["criteria"].items())))
        given = {**self.given, "criteria": criteria}
        return replace(self, keys=self.keys[::-1], options=self.options[::-1], given=given)


def parse_questions(questions: object, limits: Limits) -> dict[str, Question | FailedAnswer]:
    """Each question by id, or the answer that says what is wrong with it."""
    if not isinstance(questions, Mapping) or not questions:
        raise RequestError("questions must be a nonempty mapping from ids to questions")
    if len(questions) > limits.questions:
        raise over_limit(limits, "questions", f"the request has {len(questions):,} questions")
    parsed: dict[str, Question | FailedAnswer] = {}
    for key, question in questions.items():
        if not isinstance(key, str) or not key:
            raise RequestError(f"question ids must be nonempty strings, not {key!r}")
        check_value(key, "a question id", limits)
        try:
            parsed[key] = parse_question(question, limits)
        except RequestError as error:
            parsed[key] = {
                "type": _given_type(question, limits),
                "error": "invalid_question",
                "message": str(error),
            }
    return parsed


def parse_question(question: object, limits: Limits) -> Question:
    """One question, or a `RequestError` in the reference runtime's words."""
    if not isinstance(question, Mapping):
        raise RequestError("a question is an object with a type")
    kind, instructions, criteria = map(question.get, ("type", "instructions", "criteria"))
    check_value(kind, "type", limits)
    if kind not in ("choice", "noul", "score"):
        raise RequestError(f"unsupported question type {kind!r} (choice, noul or score)")
    check_value(instructions, "instructions", limits)
    check_value(criteria, "criteria", limits)
    options = {"choice": _choices, "noul": _yes_or_no, "score": _levels}[kind](criteria)
    wording = as_text(instructions or DEFAULT_INSTRUCTIONS)
    return Question(kind, wording, tuple(options), tuple(options.values()), question)


def _choices(criteria: object) -> dict[str, str]:
    if not isinstance(criteria, Mapping) or not 1 <= len(criteria) <= MAX_OPTIONS:
        raise RequestError(
            f"choice criteria must map 1 to {MAX_OPTIONS} option keys to descriptions"
        )
    if not all(isinstance(key, str) and key for key in criteria):
        raise RequestError("choice option keys must be nonempty strings")
    return {
        key: as_text(key) + ("" if description is None else f": {as_text(description)}")
        for key, description in criteria.items()
    }


def _yes_or_no(criteria: object) -> dict[str, str]:
    criteria = {} if criteria is None else criteria
    if not isinstance(criteria, Mapping) or not set(criteria) <= set(_NOUL_OPTIONS):
        raise RequestError('noul criteria may only describe "false" and "true"')
    return {key: as_text(criteria.get(key) or usual) for key, usual in _NOUL_OPTIONS.items()}


def _levels(criteria: object) -> dict[str, str]:
    if not isinstance(criteria, list | tuple) or not 2 <= len(criteria) <= MAX_LEVELS:
        raise RequestError(f"score criteria must be an ordered list of 2 to {MAX_LEVELS} levels")
    levels = [as_text(level) for level in criteria]
    if not all(levels) or len(set(levels)) < len(levels):
        raise RequestError("score levels must be distinct and nonempty")
    return {str(index): level for index, level in enumerate(levels)}


def _given_type(question: object, limits: Limits) -> Any:
    """The type as the caller gave it, unless echoing it would make the response invalid JSON."""
    kind = question.get("type") if isinstance(question, Mapping) else None
    try:
        check_value(kind, "type", limits)
    except RequestError:
        return None
    return kind
