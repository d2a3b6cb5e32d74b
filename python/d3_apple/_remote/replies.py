"""What servers' replies mean. They agree on answers, and differ in nearly everything else."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from .._core.calibration import Traits
from .._core.errors import BackendError, D3Error, LimitError, MediaError, RequestError
from .._core.questions import Question, make_answer, probabilities_of
from .._core.targets import EDGES, Target
from .._core.types import Answer, FailedAnswer
from .._model import ModelInfo
from .connection import Connection, Reply

_QUESTION_ERRORS = ("invalid_question", "max_length_exceeded", "invalid_model_output")
_VLLM_TOO_LONG = re.compile(r"maximum (context|model) length|max_model_len")


@dataclass(frozen=True)
class Served:
    """The model that a server lists first."""

    name: str
    is_ours: bool  # `d3 serve`, which takes frames and any number of questions
    info: ModelInfo
    traits: Traits


def served_model(body: Any) -> Served:
    """From System One's list of models, or OpenAI's as vLLM gives it."""
    entry = (body.get("models") or body["data"])[0]
    name, ours = str(entry.get("name") or entry["id"]), entry.get("x_d3_apple", {})
    fields = ("dtype", "max_pixels", "backend_pixels", "calibration")
    told = {field: ours.get(field) for field in fields}
    if ours and "question_types" in entry:
        told["question_types"] = tuple(map(str, entry["question_types"]))
    # Other servers do not say, so the name must.
    told["joint_answers"] = ours.get("joint_answers", "d3-ultra" in name.lower())
    info = ModelInfo(**told, max_input_tokens=entry.get("max_input_tokens"))
    return Served(name, bool(ours), info, {"name": name, **ours.get("traits", {})})


def read_answer(
    question: Question | Target, given: Any, connection: Connection, served: Served
) -> Answer:
    if "error" in given:
        return _failure(question, given["error"], connection.plain(given["message"]))
    if isinstance(question, Target):
        return _read_boxes(question, given)
    by_key = probabilities_of(given)
    rebuilt = make_answer(question, [float(by_key[key]) for key in question.keys])
    # Other servers have their own formulas for confidence, and further fields.
    if not served.is_ours:
        return rebuilt
    # The server saw a score's levels only as text.
    return cast(Answer, given | {key: value for key, value in rebuilt.items() if key == "legend"})


def _read_boxes(target: Target, given: Any) -> Answer:
    """Only the fields that a local answer has, each a finite number."""

    def numbers(source: Any, *names: str) -> dict[str, float]:
        found = {name: float(source[name]) for name in names}
        if not all(map(math.isfinite, found.values())):
            raise ValueError
        return found

    def located(source: Any, *names: str) -> dict[str, Any]:
        return {"box": numbers(source["box"], *EDGES), **numbers(source, "confidence", *names)}

    if target.type == "box":
        fields = located(given, "time") if target.is_in_video else located(given)
    else:
        fields = {
            "track": [numbers(one, "time") | located(one, "visible") for one in given["track"]]
        }
    return cast(Answer, {"type": target.type, **fields})


def blamed_questions(
    reply: Reply, asked: Mapping[str, Question | Target], connection: Connection
) -> dict[str, FailedAnswer]:
    """The questions that an error reply blames, if it is about questions."""
    blamed = {}
    for detail in _details(reply):
        match detail:
            case {"loc": ["body", "questions", str(key), *_], "msg": str(text)} if key in asked:
                blamed[key] = _failure(asked[key], detail.get("type"), connection.plain(text))
    if not blamed and len(asked) == 1 and is_too_long(reply):
        ((key, question),) = asked.items()
        blamed[key] = _failure(question, "max_length_exceeded", connection.plain(_message(reply)))
    return blamed


def is_too_long(reply: Reply) -> bool:
    """vLLM says that a prompt is too long, but not whose it is."""
    return reply.status == 400 and bool(_VLLM_TOO_LONG.search(_message(reply)))


def error_for(reply: Reply, connection: Connection) -> D3Error:
    message, status, url = connection.plain(_message(reply)), reply.status, connection.url
    match _details(reply):
        case [{"type": "invalid_media"}]:
            return MediaError(message)
        case [{"type": "limit_exceeded", "ctx": {"limit": str(limit)}}]:
            return LimitError(f"at {url}, {message}", limit)
    if status == 413:
        return LimitError(f"at {url}, {message or 'the body is too large'}", "body_bytes")
    if status in (400, 422):
        return RequestError(message or f"{url} refused the request with {status}")
    if status == 401:
        return BackendError(
            f"{url} wants a key, or another one; give it as --api-key, api_key= or DECISION_API_KEY"
        )
    if 300 <= status < 400:
        return BackendError(f"{url} redirects ({status}), which is not followed; give the new URL")
    return BackendError(f"{url} answered {status}: {message or 'it gave no reason'}")


def _failure(question: Question | Target, kind: Any, message: str) -> FailedAnswer:
    error = kind if kind in _QUESTION_ERRORS else "invalid_question"
    return cast(FailedAnswer, {"type": question.type, "error": error, "message": message})


def _details(reply: Reply) -> list[Any]:
    detail = reply.body.get("detail") if isinstance(reply.body, dict) else None
    return detail if isinstance(detail, list) else []


def _message(reply: Reply) -> str:
    match reply.body:
        case (
            {"error": str(text)}
            | {"error": {"message": str(text)}}
            | {"message": str(text)}
            | {"detail": str(text)}
            | {"detail": {"message": str(text)}}
            | {"detail": [{"msg": str(text)}, *_]}
        ):
            return text
    return ""
