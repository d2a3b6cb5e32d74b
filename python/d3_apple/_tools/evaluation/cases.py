"""Labelled cases, read and checked in full before any model is needed."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..._core.errors import D3Warning, LimitError, RequestError
from ..._core.limits import Limits
from ..._core.questions import Question, parse_question
from ..._core.spelling import closest
from ..._media import MediaOptions
from ..._media.naming import naming
from ..tables.json_text import json_values
from ..tables.request import OTHER_FIELDS, REQUEST_FIELDS, Request, make_request
from ..tables.rows import Row
from .labels import Label, is_blank, read_label
from .problems import Origin, Problem

_LABEL_FIELDS = ("expected", "gold")
# The other columns of typed-decisions, which also has flattened copies named QUESTION__FIELD.
_DATA_SET_FIELDS = ("workflow", "split", "n_questions", "factors", "label_agreement")


@dataclass(frozen=True)
class Case:
    """`request` holds only the questions that are valid and have a sound label."""

    origin: Origin
    request: Request = field(default_factory=Request)
    labelled: Mapping[str, tuple[Question, Label]] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    unlabelled: int = 0


def read_case(row: Row, folder: Path, media: MediaOptions) -> Case:
    """The row as a case. Its mistakes are not raised, but kept as its `problems`."""
    origin, limits = Origin.of(row), media.limits
    labels: dict[str, object] = {}
    try:
        if row.error:
            raise RequestError(row.error)
        fields = _decoded(row.fields, limits)
        labels = _labels(fields)
        request = make_request(_request_fields(fields), folder, limits)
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


def _decoded(fields: Mapping[str, Any], limits: Limits) -> dict[str, Any]:
    """The fields, with those that hold JSON in a string decoded."""
    decoded = dict(fields)
    for name in ("questions", *_LABEL_FIELDS):
        if isinstance(text := fields.get(name), str) and text.lstrip().startswith("{"):
            with naming(name):
                decoded[name] = _only_value(text, limits)
    # Beside questions that are not encoded, a state that looks like JSON is just the user's text.
    state = fields.get("state")
    is_encoded = isinstance(fields.get("questions"), str) and isinstance(state, str)
    if is_encoded and str(state).lstrip().startswith(("{", "[", '"')):
        with suppress(RequestError):
            decoded["state"] = _only_value(str(state), limits)
    return decoded


def _only_value(text: str, limits: Limits) -> Any:
    (_, value), *rest = json_values(text, limits)
    if rest:
        raise RequestError("this holds more than one JSON value")
    return value


def _labels(fields: Mapping[str, Any]) -> dict[str, object]:
    given = [fields[name] for name in _LABEL_FIELDS if not is_blank(fields.get(name))]
    if len(given) > 1:
        raise RequestError('there are labels under both "expected" and "gold"; keep one')
    if not given and "spans" in fields:
        raise RequestError("this is a clip with spans; give its rule file with --rules")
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
