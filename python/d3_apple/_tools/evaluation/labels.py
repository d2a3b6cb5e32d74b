"""From a label as someone wrote it to one of its question's options."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..._core.answers import probabilities_of
from ..._core.errors import RequestError
from ..._core.questions import Question
from ..._core.spelling import closest
from ..._core.values import as_text
from ..._watch.trigger import is_number

_YES, _NO = ("yes", "true", "y", "1"), ("no", "false", "n", "0")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(?:\.0*)?")
_MOST_NAMED = 8


@dataclass(frozen=True)
class Label:
    """The right option's place in `option_names`, and a probability for each if they were given."""

    option: int
    spread: tuple[float, ...] | None = None


def option_names(question: Question) -> tuple[str, ...]:
    """The options as people know them, in the order that settles ties."""
    if question.type == "noul":
        return ("yes", "no")
    return question.options if question.type == "score" else question.keys


def chances_of(question: Question, answer: Mapping[str, Any]) -> tuple[float, ...]:
    """An answer's probabilities, in the order of `option_names`."""
    by_key = probabilities_of(answer)
    keys = ("true", "false") if question.type == "noul" else question.keys
    return tuple(by_key[key] for key in keys)


def first_likeliest(chances: Sequence[float]) -> int:
    return chances.index(max(chances))


def is_blank(value: object) -> bool:
    """No label, as JSON, a form or a data frame leaves it."""
    if isinstance(value, dict):
        return all(map(is_blank, value.values()))
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, str) and not value.strip())


def read_label(question: Question, value: object) -> Label:
    if not isinstance(value, dict) or not value.keys() & {"label", "probabilities"}:
        return Label(_option(question, value, by_key=False))
    given = value.get("probabilities")
    spread = None if is_blank(given) else _spread(question, given)
    if spread and is_blank(value.get("label")):
        return Label(first_likeliest(spread), spread)
    return Label(_option(question, value.get("label"), by_key=True), spread)


def _spread(question: Question, given: object) -> tuple[float, ...]:
    weights = [0.0] * len(option_names(question))
    for key, weight in given.items() if isinstance(given, dict) else ():
        if weight is not None:
            if not is_number(weight) or weight < 0:
                raise RequestError(f"the label's probability for {key!r} is {weight!r}")
            weights[_option(question, key, by_key=True)] += weight
    if not 0 < (total := sum(weights)) < math.inf:
        raise RequestError("the label's probabilities must map options to numbers, not all 0")
    return tuple(weight / total for weight in weights)


def _option(question: Question, value: object, *, by_key: bool) -> int:
    """`by_key` reads a score's label as an answer would key it: by number before text."""
    names, text = option_names(question), as_text(value)
    tables: list[Sequence[str]] = [names]
    if question.type == "score":
        # Among levels called 1 to 5, a 0 means that the labels count from 0 and all are one out.
        pairs = zip(question.keys, map(_folded, names), strict=True)
        is_numbered = any(_WHOLE_NUMBER.fullmatch(name) and name != key for key, name in pairs)
        if by_key or not is_numbered:
            tables.insert(0, question.keys)
    for table in tables:
        if text in table:
            return table.index(text)
        if len(alike := _places(table, [_folded(text)])) == 1:
            return alike[0]
    # YAML and spreadsheets turn an unquoted yes into true, whatever the type of question.
    if question.type == "noul" or isinstance(value, bool):
        for words in _YES, _NO:
            if _folded(text) in words and len(alike := _places(names, words[:2])) == 1:
                return alike[0]
    raise RequestError(f"the label {_shortened(text)!r} matches no option; {_advice(text, names)}")


def _places(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    return [place for place, name in enumerate(names) if _folded(name) in wanted]


def _folded(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text


def _advice(text: str, names: Sequence[str]) -> str:
    if close := closest(text, names):
        return f"did you mean {_shortened(close)!r}?"
    more = ", ..." if len(names) > _MOST_NAMED else ""
    return f"use one of {', '.join(map(_shortened, names[:_MOST_NAMED]))}{more}"


def _shortened(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."
