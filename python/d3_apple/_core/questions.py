"""Checking questions and the JSON values in them, and making answers from probabilities."""

import json
import math
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from .errors import RequestError
from .limits import Limits, over_limit
from .targets import TARGET_TYPES, Target, parse_target
from .types import Answer, FailedAnswer, QuestionType

OPTION_TYPES = ("choice", "noul", "score")
MAX_OPTIONS = 255
MAX_LEVELS = 10
DEFAULT_INSTRUCTIONS = "Choose the best matching option."
_NOUL_OPTIONS = {"false": "No / false", "true": "Yes / true"}

# The plain types are tried first: asking for `Mapping` is slow, and a state can hold millions.
_SCALARS = (str, int, float)
_MAPPINGS = (dict, Mapping)
_CONTAINERS = (list, tuple, *_MAPPINGS)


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


def parse_questions(
    questions: object, limits: Limits, types: Collection[str] | None = None
) -> dict[str, Question | Target | FailedAnswer]:
    """Each question by id, or the answer that says what is wrong with it.

    `types` are those that the model has, if that is known.
    """
    if not isinstance(questions, Mapping) or not questions:
        raise RequestError("questions must be a nonempty mapping from ids to questions")
    if len(questions) > limits.questions:
        raise over_limit(limits, "questions", f"the request has {len(questions):,} questions")
    parsed: dict[str, Question | Target | FailedAnswer] = {}
    for key, question in questions.items():
        if not isinstance(key, str) or not key:
            raise RequestError(f"question ids must be nonempty strings, not {key!r}")
        check_value(key, "a question id", limits)
        try:
            parsed[key] = _parse_any(question, limits, types)
        except RequestError as error:
            parsed[key] = {
                "type": _given_type(question, limits),
                "error": "invalid_question",
                "message": str(error),
            }
    return parsed


def _parse_any(question: Any, limits: Limits, types: Collection[str] | None) -> Question | Target:
    kind = question.get("type") if isinstance(question, _MAPPINGS) else None
    if not isinstance(kind, str) or kind not in TARGET_TYPES:
        return parse_question(question, limits, types or OPTION_TYPES)
    if types is not None and kind not in types:
        lacks = f"this model does not answer {as_text(kind)} questions"
        raise RequestError(f"{lacks}; d3-turbo and d3-ultra do")
    for name in ("instructions", "at", "rate"):
        check_value(question.get(name), name, limits)
    return parse_target(question)


def parse_question(
    question: object, limits: Limits, types: Collection[str] = OPTION_TYPES
) -> Question:
    """One question with options, or a `RequestError` in the reference runtime's words."""
    if not isinstance(question, Mapping):
        raise RequestError("a question is an object with a type")
    kind, instructions, criteria = map(question.get, ("type", "instructions", "criteria"))
    check_value(kind, "type", limits)
    if kind in TARGET_TYPES:
        raise _has_no_options(kind)
    if kind not in ("choice", "noul", "score"):
        *others, last = types
        raise RequestError(f"unsupported question type {kind!r} ({', '.join(others)} or {last})")
    check_value(instructions, "instructions", limits)
    check_value(criteria, "criteria", limits)
    options = {"choice": _choices, "noul": _yes_or_no, "score": _levels}[kind](criteria)
    text = as_text(instructions or DEFAULT_INSTRUCTIONS)
    return Question(kind, text, tuple(options), tuple(options.values()), question)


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


def make_answer(question: Question, weights: Sequence[float]) -> Answer:
    """The answer for one weight per option, in the question's order."""
    total = sum(weights)
    if not 0 < total < math.inf:
        return not_finite(question.type)
    probabilities = [weight / total for weight in weights]
    by_key = dict(zip(question.keys, probabilities, strict=True))
    if question.type == "noul":
        return {"type": "noul", "noul": by_key["true"]}
    if question.type == "choice":
        return {
            "type": "choice",
            "choice": max(by_key, key=by_key.__getitem__),
            "probabilities": by_key,
            "confidence": _confidence(probabilities),
        }
    levels = map(_legend_entry, question.given["criteria"])
    return {
        "type": "score",
        "score": sum(level * probability for level, probability in enumerate(probabilities)),
        "probabilities": by_key,
        "confidence": _confidence(probabilities),
        "legend": dict(zip(question.keys, levels, strict=True)),
    }


def not_finite(kind: str) -> FailedAnswer:
    message = "the model's output is not finite; in float16, try another dtype"
    return {"type": kind, "error": "invalid_model_output", "message": message}


def probabilities_of(answer: Mapping[str, Any]) -> dict[str, float]:
    """An answer as one probability per option; a noul's are "false" and "true"."""
    if answer["type"] in TARGET_TYPES:
        raise _has_no_options(answer["type"])
    if answer["type"] == "noul":
        return {"false": 1 - answer["noul"], "true": answer["noul"]}
    return dict(answer["probabilities"])


def _has_no_options(kind: object) -> RequestError:
    return RequestError(
        f"a {as_text(kind)} question has no options, and this needs their probabilities; "
        "use choice, noul or score"
    )


def _confidence(probabilities: Sequence[float]) -> float:
    if len(probabilities) == 1:
        return 1.0
    entropy = -sum(p * math.log(p) for p in probabilities if p > 0)
    return min(1.0, max(0.0, 1 - entropy / math.log(len(probabilities))))


def _legend_entry(level: object) -> str:
    if isinstance(level, str):
        return level
    # The round trip turns every key into a string, so that the keys can be sorted.
    plain = json.loads(json.dumps(level, default=dict))
    return json.dumps(plain, ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def as_text(value: object) -> str:
    """A string as it is; anything else as Python's default JSON, with non-ASCII kept."""
    if isinstance(value, str):
        return str.__str__(value)  # a `(str, Enum)` member would print its name
    return json.dumps(value, ensure_ascii=False, default=dict)


def check_value(value: object, name: str, limits: Limits) -> None:
    """Refuse what is not strict JSON. Walks level by level, so depth cannot overflow the stack."""
    level, depth = [value], 0
    while level:
        # Keyed by identity: a value that holds itself twice must not double at every level.
        containers: dict[int, Any] = {}
        for item in level:
            if isinstance(item, _SCALARS) or not isinstance(item, _CONTAINERS):
                _check_scalar(item, name)
            else:
                containers[id(item)] = item
        depth += 1
        if containers and depth > limits.json_depth:
            raise over_limit(limits, "json_depth", f"{name} is nested at least {depth} deep")
        if containers and depth > sys.getrecursionlimit() // 2:
            raise RequestError(f"{name} is nested deeper than Python can write; flatten it")
        level = []
        for container in containers.values():
            if isinstance(container, _MAPPINGS):
                for key in container:
                    _check_scalar(key, name)
                level.extend(container.values())
            else:
                level.extend(container)


def _check_scalar(value: object, name: str) -> None:
    if isinstance(value, str):
        try:
            value.encode()
        except UnicodeEncodeError as error:
            half = f"U+{ord(value[error.start]):04X}"
            raise RequestError(f"{name} holds {half}, which is not a whole character") from None
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise RequestError(f"{name} holds {value}, which JSON cannot express")
    elif isinstance(value, int):
        try:
            str(value)
        except ValueError:
            raise RequestError(f"{name} holds an integer too long to print") from None
    elif hasattr(value, "tolist"):  # NumPy calls its own boolean "bool"
        kind = f"{type(value).__module__}.{type(value).__name__}"
        raise RequestError(f"{name} holds a {kind}, which JSON cannot express; call its tolist()")
    elif value is not None:
        raise RequestError(f"{name} holds a {type(value).__name__}, which JSON cannot express")
