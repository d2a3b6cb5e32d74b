"""`system_one`, answered by a server."""

import json
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from .._ahead import InFlight
from .._core.calibration import Calibration
from .._core.errors import BackendError, D3Error, D3Warning
from .._core.jobs import Job, failed_with
from .._core.limits import Limits, over_limit
from .._core.questions import Question, as_text, check_value, parse_questions
from .._core.targets import Target
from .._core.types import Answer, FailedAnswer, Questions, Response
from .._core.urls import find_key
from .._media import ImageInput, VideoInput
from .._model import Model
from .connection import Connection
from .load import MOST_MEDIA, MOST_TEXTS, Call
from .replies import blamed_questions, error_for, is_too_long, read_answer, served_model
from .uploads import Uploads

_VLLM_QUESTIONS = 64
_ASKED_APART = (
    "'s answers depend on which questions are asked together, and this server could not take "
    "them all at once; ask fewer or shorter questions"
)
_SERVER_LIMITS = ("prompt_tokens", "request_tokens", "video_tokens", "video_pixels")


def connect(
    url: str,
    api_key: str | None,
    timeout: float | None,
    limits: Limits,
    calibration: Calibration | None,
    **model_options: object,
) -> Model:
    """`model_options` are those of `load` that only the server's own start can set."""
    asked = [name for name, value in model_options.items() if value not in (None, False)]
    flags = [f"--{name.replace('_', '-')}" for name in asked]
    for name in _SERVER_LIMITS:
        if getattr(limits, name) != getattr(Limits(), name):
            flags.append(f"--limit {name}")
    if flags:
        raise BackendError(f"{flags[0]} cannot be set for a URL; start the server with it")
    connection = Connection(url, find_key(api_key), timeout)
    try:
        return RemoteModel(connection, limits, calibration)
    except BaseException:
        connection.close()
        raise


class RemoteModel(Model):
    backend = "remote"
    _takes_many = True

    def __init__(
        self, connection: Connection, limits: Limits, calibration: Calibration | None
    ) -> None:
        self._connection, self._limits, self._calibration = connection, limits, calibration
        # Tasks wait in the first for their turn to be read, and then in the second to be sent.
        self._in_flight, self._senders = (InFlight(MOST_TEXTS, MOST_MEDIA) for _ in range(2))
        reply = connection.call("/v1/models", None, Call(connection.timeout))
        if reply.status != 200:
            raise error_for(reply, connection)
        with self._reading():
            self._served = served_model(reply.body)
        self.name, self._traits = self._served.name, self._served.traits
        self.info = replace(self._served.info, limits=limits)
        if self.info.calibration:
            self._refuse_second_calibration()
        if calibration:
            calibration.check_model(self._traits)
            self.info = replace(self.info, calibration=calibration.digest)

    def system_one(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: Sequence[ImageInput] | None = None,
        videos: Sequence[VideoInput] | None = None,
    ) -> Response:
        return self._prepare(state, questions, images, videos)(Call(self._connection.timeout))

    def submit(
        self,
        state: object = None,
        questions: Questions | None = None,
        images: Sequence[ImageInput] | None = None,
        videos: Sequence[VideoInput] | None = None,
    ) -> Future[Response]:
        try:
            ask = self._prepare(state, questions, images, videos)
        except D3Error as error:
            return failed_with(error)

        def ask_among_others() -> Response:
            with self._connection.load.call() as call:
                return ask(call)

        return self._senders.pool_for(images, videos).put(Job(ask_among_others))

    def close(self) -> None:
        self._connection.close()

    def _prepare(
        self, state: object, questions: object, images: object, videos: object
    ) -> Callable[[Call], Response]:
        """Reads the state and media now, since a caller may go on to reuse their buffers."""
        parsed = parse_questions(questions, self._limits, self.info.question_types)
        check_value(state, "the state", self._limits)
        rates = {one.rate for one in parsed.values() if isinstance(one, Target) and one.is_in_video}
        uploads = Uploads(images, videos, self._limits, self._served, rates)
        # As the prompt's own text, so that no server can rewrite JSON or find media in it.
        shared = {"model": self.name, "state": "" if state is None else as_text(state)}
        return partial(self._ask, parsed, shared, uploads)

    def _ask(
        self,
        parsed: Mapping[str, Question | Target | FailedAnswer],
        shared: Mapping[str, str],
        uploads: Uploads,
        call: Call,
    ) -> Response:
        valid = [(key, item) for key, item in parsed.items() if isinstance(item, Question | Target)]
        most = self._limits.questions if self._served.is_ours else _VLLM_QUESTIONS
        waiting = [dict(valid[start : start + most]) for start in range(0, len(valid), most)]
        calls = tokens = 0
        answers: dict[str, Answer] = {}
        while waiting:
            asked = waiting.pop()
            body = self._encode({**shared, "questions": _wire(asked), **uploads.fields})
            reply = self._connection.call("/v1/systemone", body, call)
            if reply.is_calibrated:  # It may have been restarted since it was first asked.
                self._refuse_second_calibration()
            if reply.status == 200:
                tokens += self._read(reply.body, asked, answers, uploads)
                if (calls := calls + 1) == 2 and self.info.joint_answers:
                    warnings.warn(f"{self.name}{_ASKED_APART}", D3Warning, stacklevel=2)
            elif blamed := blamed_questions(reply, asked, self._connection):
                # A server refuses the whole request for one question; the others are asked again.
                answers |= blamed
                if rest := {key: item for key, item in asked.items() if key not in blamed}:
                    waiting.append(rest)
            elif is_too_long(reply):
                waiting += [{key: item} for key, item in asked.items()]
            else:
                error = error_for(reply, self._connection)
                error.args = (uploads.with_file_name(str(error)),)
                raise error
        response: Response = {
            "model": self.name,
            "answers": {
                key: answers[key] if isinstance(item, Question | Target) else item
                for key, item in parsed.items()
            },
            "usage": {"input_tokens": tokens, "output_tokens": 0},
        }
        return self._calibration.apply(parsed, response) if self._calibration else response

    def _refuse_second_calibration(self) -> None:
        if self._calibration:
            raise BackendError(
                f"{self._connection.url} already calibrates its answers; leave out "
                f"{self._calibration.name}, or start the server without --calibration"
            )

    def _encode(self, request: Mapping[str, object]) -> bytes:
        body = json.dumps(request, ensure_ascii=False, default=dict).encode()
        if len(body) > self._limits.body_bytes:
            raise over_limit(self._limits, "body_bytes", f"the request has {len(body):,} bytes")
        return body

    def _read(
        self,
        body: Any,
        asked: dict[str, Question | Target],
        answers: dict[str, Answer],
        uploads: Uploads,
    ) -> int:
        """Add a response's answers to `answers`, and return its count of tokens."""
        with self._reading():
            for key, question in asked.items():
                given = body["answers"][key]
                answers[key] = read_answer(question, given, self._connection, self._served)
            tokens = int(body["usage"]["input_tokens"])
            warned = [self._connection.plain(text) for text in body.get("x_warnings", ())]
        for warning in warned:
            warnings.warn(uploads.with_file_name(warning), D3Warning, stacklevel=4)
        return tokens

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise BackendError(
                f"{self._connection.url} does not answer as a System One server does; check the URL"
            ) from None


def _wire(asked: dict[str, Question | Target]) -> dict[str, Any]:
    return {key: _as_prompted(question) for key, question in asked.items()}


def _as_prompted(question: Question | Target) -> dict[str, Any]:
    """With JSON values as the prompt's own text, since vLLM would write them with `str`."""
    if isinstance(question, Target):
        own = {"rate": question.rate} if question.type == "track" else {"at": question.at}
        given = {name: value for name, value in own.items() if value is not None}
        return {"type": question.type, "instructions": question.instructions, **given}
    criteria: Any = question.given.get("criteria")
    fields: dict[str, Any] = {"type": question.type}  # vLLM refuses any but its three
    if "instructions" in question.given:
        fields["instructions"] = question.instructions
    if question.type == "score":
        fields["criteria"] = question.options
    elif question.type == "choice":
        fields["criteria"] = {
            key: None if text is None else as_text(text) for key, text in criteria.items()
        }
    elif criteria:
        fields["criteria"] = dict(zip(question.keys, question.options, strict=True))
    return fields
