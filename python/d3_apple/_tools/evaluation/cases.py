"""Labelled cases, read and checked in full before any model is needed."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self
from unicodedata import normalize

from ..._core.errors import D3Warning, LimitError, RequestError, closest, naming
from ..._core.questions import Question, as_text, parse_question, probabilities_of
from ..._media import MediaOptions
from ..._watch.trigger import is_number
from ..tables.request import OTHER_FIELDS, REQUEST_FIELDS, Request, decoded_fields, make_request
from ..tables.rows import Row, RowFile
from ..tables.spool import Spool

_YES, _NO = ("yes", "true", "y", "1"), ("no", "false", "n", "0")
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(?:\.0*)?")
_MOST_NAMED = 8  # options, in the advice about a bad label
_LABEL_FIELDS = ("expected", "gold")
# The other columns of typed-decisions, which also has flattened copies named QUESTION__FIELD.
_DATA_SET_FIELDS = ("workflow", "split", "n_questions", "factors", "label_agreement")


@dataclass(frozen=True, slots=True)
class Origin:
    """A row of the file: its line, or in a workbook or Parquet its number from 1."""

    row: int
    id: str | int | None = None
    tags: tuple[str, ...] = ()

    @classmethod
    def of(cls, row: Row) -> Self:
        id_, tags = row.fields.get("id"), row.fields.get("tags")
        given = [*(tags if isinstance(tags, list) else [tags]), row.fields.get("workflow")]
        # Tags that look the same must not make two groups.
        texts = (normalize("NFC", as_text(tag)).strip() for tag in given if tag is not None)
        names = dict.fromkeys(filter(None, texts))
        return cls(row.line, id_ if id_ is None or type(id_) is int else as_text(id_), tuple(names))


@dataclass(frozen=True)
class Problem:
    """A mistake in the file, or a model's refusal, with the questions that it left unanswered."""

    origin: Origin
    kind: Literal["unreadable", "refused"]
    message: str
    questions: tuple[str, ...] = ()

    @property
    def decisions(self) -> int:
        """How many it costs. A row whose labels cannot be read still held at least one."""
        return len(self.questions) or 1

    def as_json(self) -> dict[str, Any]:
        return {
            "row": self.origin.row,
            "id": self.origin.id,
            "kind": self.kind,
            "questions": list(self.questions),
            "message": self.message,
        }


@dataclass(frozen=True)
class Label:
    """The right option's place in `option_names`, and a probability for each if they were given."""

    option: int
    spread: tuple[float, ...] | None = None


@dataclass(frozen=True, slots=True)
class Case:
    """`request` holds only the questions that are valid and have a sound label."""

    origin: Origin
    request: Request = field(default_factory=Request)
    labelled: Mapping[str, tuple[Question, Label]] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    unlabelled: int = 0


def read_cases(file: RowFile, media: MediaOptions, questions: dict[str, Any]) -> Spool[Case]:
    """Every row, with `questions` added. They wait on disk, since a row may hold a whole image."""
    return Spool(read_case(row, file.folder, media, questions) for row in file)


def read_case(
    row: Row, folder: Path, media: MediaOptions, questions: dict[str, Any] | None = None
) -> Case:
    """The row as a case. Its mistakes are not raised, but kept as its `problems`."""
    origin, limits = Origin.of(row), media.limits
    labels: dict[str, object] = {}
    try:
        if row.error:
            raise RequestError(row.error)
        fields, added = decoded_fields(row.fields, limits), Request(questions=questions or {})
        # A table's row may not have been labelled yet, which is no mistake.
        if not (questions and row.cells and is_blank(fields["expected"])):
            labels = _labels({"questions": questions, **fields})
        request = make_request(_request_fields(fields), folder, limits, added=added)
        with suppress(LimitError):  # which is for the model to say, since a server has its own
            request.check_media(media)
    except RequestError as error:
        return Case(origin, problems=(Problem(origin, "unreadable", str(error), tuple(labels)),))
    labelled, problems = {}, []
    for key, label in labels.items():
        try:
            with naming(f"question {key!r}"):
                question = parse_question(_question(request, key), limits)
                labelled[key] = question, read_label(question, label)
        except RequestError as error:
            problems.append(Problem(origin, "unreadable", str(error), (key,)))
    asked = {key: question for key, question in request.questions.items() if key in labelled}
    unlabelled = len(request.questions.keys() - labels.keys())
    return Case(origin, replace(request, questions=asked), labelled, tuple(problems), unlabelled)


def option_names(question: Question) -> tuple[str, ...]:
    """The options as people know them, in the order that settles ties."""
    if question.type == "noul":
        return ("yes", "no")
    return question.options if question.type == "score" else question.keys


def option_keys(question: Question) -> tuple[str, ...]:
    """The options as an answer keys them, in the order of `option_names`."""
    return ("true", "false") if question.type == "noul" else question.keys


def option_probabilities(question: Question, answer: Mapping[str, Any]) -> tuple[float, ...]:
    """An answer's probabilities, in the order of `option_names`."""
    by_key = probabilities_of(answer)
    return tuple(by_key[key] for key in option_keys(question))


def first_likeliest(probabilities: Sequence[float]) -> int:
    return probabilities.index(max(probabilities))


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


def _labels(fields: Mapping[str, Any]) -> dict[str, object]:
    given = [fields[name] for name in _LABEL_FIELDS if not is_blank(fields.get(name))]
    if len(given) > 1:
        raise RequestError('there are labels under both "expected" and "gold"; keep one')
    if not given and "spans" in fields:
        raise RequestError("this is a clip with spans; give its rule file with --rules to d3 eval")
    labels, questions = given[0] if given else None, fields.get("questions")
    if isinstance(labels, dict):
        return {str(key): label for key, label in labels.items() if not is_blank(label)}
    if given and isinstance(questions, dict) and len(questions) == 1:
        return dict.fromkeys(map(str, questions), labels)
    raise RequestError('labels go under "expected", by question id, as {"urgent": true}')


def _request_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Data sets have columns of their own. Any that may be the input is left in, to be refused."""
    has_input = any(fields.get(name) is not None for name in ("state", "images", "videos"))
    kept = {}
    for name, value in fields.items():
        if name in (*OTHER_FIELDS, *_DATA_SET_FIELDS) or "__" in name:
            continue
        if name in REQUEST_FIELDS or not has_input or _misspelt(name, fields):
            kept[name] = value
        else:
            warnings.warn(f"the field {name!r} is ignored", D3Warning, stacklevel=1)
    return kept


def _misspelt(name: str, fields: Mapping[str, Any]) -> bool:
    return closest(name, [known for known in REQUEST_FIELDS if known not in fields]) is not None


def _question(request: Request, key: str) -> object:
    if key not in request.questions:
        close = closest(key, request.questions)
        advice = f"did you mean {close!r}?" if close else "add it, or remove the label"
        raise RequestError(f"it has a label but is not among the questions; {advice}")
    return request.questions[key]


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
    text = " ".join(normalize("NFKC", text).casefold().split())
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(text)) else text


def _advice(text: str, names: Sequence[str]) -> str:
    if close := closest(text, names):
        return f"did you mean {_shortened(close)!r}?"
    more = ", ..." if len(names) > _MOST_NAMED else ""
    return f"use one of {', '.join(map(_shortened, names[:_MOST_NAMED]))}{more}"


def _shortened(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:57]}..."
