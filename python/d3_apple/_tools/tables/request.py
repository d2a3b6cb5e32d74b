"""From a row's fields to a request, refusing what would otherwise be ignored in silence."""

import itertools
import re
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._core.errors import D3Warning, RequestError, closest, naming
from ..._core.files import expanded
from ..._core.limits import Limits
from ..._core.questions import check_value, parse_questions
from ..._core.targets import TARGET_TYPES
from ..._media import MediaOptions, plan_media
from .json_text import json_values

if TYPE_CHECKING:
    from ..._core.types import Response
    from ..._model import Model

REQUEST_FIELDS = ("state", "questions", "images", "videos")
# An HTTP body names a model, and a data set labels its rows. Neither changes the answers.
OTHER_FIELDS = ("model", "id", "expected", "gold", "tags")
_QUESTION_FIELDS = ("type", "instructions", "criteria")
_TARGET_FIELDS = ("type", "instructions", "at", "rate")
_SYNONYMS = {
    "state": ("text", "input", "context", "message"),
    "images": ("picture", "photo"),
    "videos": ("clip",),
    "type": ("kind",),
    "instructions": ("question", "prompt", "text", "ask", "description"),
    "criteria": ("options", "choices", "levels", "labels", "answers", "scale"),
    "at": ("time", "seconds"),
    "rate": ("fps",),
}
_URL = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)
_DATA_URL = re.compile(r"data:[^,]{0,200},", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """The arguments of `Model.system_one`."""

    state: Any = None
    questions: dict[str, Any] = field(default_factory=dict)
    images: tuple[str, ...] = ()
    videos: tuple[str, ...] = ()

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing for the questions to be about."""
        state = self.state.strip() if isinstance(self.state, str) else self.state
        return state in (None, "", [], {}) and not (self.images or self.videos)

    def ask(self, model: "Model") -> "Response":
        return model.system_one(self.state, self.questions, self.images, self.videos)

    def question_errors(self, limits: Limits) -> dict[str, str]:
        """What is wrong with each question that no model could answer."""
        parsed = parse_questions(self.questions, limits)
        return {key: q["message"] for key, q in parsed.items() if isinstance(q, dict)}

    def check_media(self, options: MediaOptions) -> None:
        """Read the files' headers. This stops at a web address, so as not to fetch it twice."""
        images, videos = (
            list(itertools.takewhile(lambda item: not _URL.match(item), media))
            for media in (self.images, self.videos)
        )
        with plan_media(images, videos, options):
            pass


def make_request(
    fields: Mapping[str, Any],
    folder: Path,
    limits: Limits,
    *,
    other_fields: Collection[str] = OTHER_FIELDS,
    added: Request | None = None,
) -> Request:
    """Check a row, and find its media from `folder`.

    `added` brings more questions and media, and a state that takes the place of the row's.
    An error inside one question is left for `Request.question_errors`, or for the model's answer.
    """
    added = added or Request()
    for name in fields:
        if name not in REQUEST_FIELDS and name not in other_fields:
            raise RequestError(f"unknown field {name!r}; {_advice(name, other_fields)}")
    request = Request(
        fields.get("state") if added.state is None else added.state,
        _questions(fields.get("questions"), added.questions),
        (*_media(fields, "images", folder), *added.images),
        (*_media(fields, "videos", folder), *added.videos),
    )
    check_value(request.state, "the state", limits)
    if fields.get("questions"):  # The added ones are the same in every row, and the caller's.
        request.question_errors(limits)  # raises what is wrong with the questions as a whole
    return request


def _advice(name: str, other_fields: Collection[str]) -> str:
    if name in _QUESTION_FIELDS:
        return 'it belongs inside a question, under "questions" and an id'
    if meant := _meant(name, (*REQUEST_FIELDS, *other_fields)):
        return f"did you mean {meant!r}?"
    return f"a request has {', '.join(REQUEST_FIELDS)}"


def _meant(name: str, known: Collection[str]) -> str | None:
    meanings = {word: target for target in known for word in (target, *_SYNONYMS.get(target, ()))}
    word = closest(name, meanings)
    return meanings[word] if word else None


def _questions(given: object, added: Mapping[str, Any]) -> dict[str, Any]:
    given = {} if given is None else given
    if not isinstance(given, dict) or not (given or added):
        raise RequestError('"questions" must map ids to questions, as {"urgent": {"type": "noul"}}')
    for key, question in given.items():
        if key in added:
            raise RequestError(f"the question id {key!r} is also a flag's; rename it")
        if isinstance(question, dict):
            check_spelling(key, question)
    return {**given, **added}


def check_spelling(key: str, question: Mapping[str, Any]) -> None:
    known = _TARGET_FIELDS if question.get("type") in TARGET_TYPES else _QUESTION_FIELDS
    absent = [name for name in known if name not in question]
    for name in question:
        if name in (*known, *_QUESTION_FIELDS):
            continue
        if meant := _meant(name, absent):
            raise RequestError(f"question {key!r}: unknown field {name!r}; did you mean {meant!r}?")
        # The reference runtime ignores such fields, so files that hold them must still run.
        warnings.warn(f"the field {name!r} of a question is ignored", D3Warning, stacklevel=1)


def media_paths(fields: Mapping[str, Any], folder: Path) -> list[str]:
    """The files that a row names, if it names them soundly."""
    with suppress(RequestError):
        media = [*_media(fields, "images", folder), *_media(fields, "videos", folder)]
        return [item for item in media if not (_URL.match(item) or _DATA_URL.match(item))]
    return []


def _media(fields: Mapping[str, Any], name: str, folder: Path) -> list[str]:
    given = fields.get(name)
    media = [] if given is None else given if isinstance(given, list) else [given]
    for index, item in enumerate(media):
        if not isinstance(item, str) or not item:
            raise RequestError(f"{name}[{index}] must be a path or a URL")
    return [
        item if _URL.match(item) or _DATA_URL.match(item) else str(folder / expanded(item))
        for item in media
    ]


def decoded_fields(fields: Mapping[str, Any], limits: Limits) -> dict[str, Any]:
    """The fields, with those that hold JSON in a string decoded."""
    decoded = dict(fields)
    for name in ("questions", "expected", "gold"):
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
