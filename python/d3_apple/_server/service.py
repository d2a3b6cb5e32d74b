"""The model as the protocol sees it: its names, and the steps from a body to a response."""

import datetime
import io
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

from .._checkpoints.catalog import SAMPLE, find_release
from .._core import __version__
from .._core.errors import D3Warning, RequestError
from .._core.questions import OPTION_TYPES, make_answer, parse_question, probabilities_of
from .._core.types import FailedAnswer, Response
from .._host.local import LocalModel
from .._host.prepared import Prepared
from .._sample import NOTICE
from .body import open_envelope
from .dialects import Ask, read_ask
from .errors import APIError, failed_questions, invalid, quoted
from .settings import Settings

_CLIENTS_DEFAULT = "jev-latest"

_collected: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


@dataclass(frozen=True)
class Parsed:
    """A request whose media are still files."""

    ask: Ask
    seconds: float


@dataclass(frozen=True)
class Decoded:
    prepared: Prepared
    as_given: dict[str, Any]
    warnings: list[str]


@dataclass(frozen=True)
class Answered:
    response: Response
    seconds: dict[str, float]
    warnings: list[str]


class Service:
    def __init__(self, model: LocalModel, settings: Settings) -> None:
        self.model, self.limits = model, model.info.limits
        self.is_sample = model.name == SAMPLE
        release = find_release(model.name)
        names = {model.name, _CLIENTS_DEFAULT, *settings.aliases}
        names |= {release.repo} if release else set()
        self._names = {name.lower() for name in names}

    def card(self) -> dict[str, Any]:
        """The model's entry in `/v1/models`."""
        model = self.model
        return {
            "name": model.name,
            "description": NOTICE if self.is_sample else f"Decision 3.0, on {model.backend}",
            # Checkpoints state no date, and the official client insists on one.
            "release_date": datetime.date.fromtimestamp(model.written).isoformat(),
            "max_input_tokens": model.info.max_input_tokens,
            "modalities": ["text", "image", "video"],
            "question_types": model.info.question_types,
            "x_d3_apple": {
                "version": __version__,
                "backend": model.backend,
                "max_pixels": model.info.max_pixels,
                "backend_pixels": model.info.backend_pixels,
                "dtype": model.info.dtype,
                "joint_answers": model.info.joint_answers,
                "calibration": model.info.calibration,
                "traits": model._traits,
            },
        }

    def warm(self) -> None:
        """Take the first request's costs now: imports, compiling, and reading the weights in."""
        import cv2  # noqa: F401
        from PIL import Image

        image = io.BytesIO()
        Image.new("RGB", (64, 64)).save(image, "JPEG")
        questions = {key: {"type": "noul", "instructions": key} for key in ("Ready?", "Warm?")}
        calibration = self.model.runner.calibration
        with calibration.paused() if calibration else nullcontext():
            self.model.system_one("Hello.", {"only": questions["Ready?"]})
            # Frames, since an image is enlarged beyond what a small Core ML bundle may take.
            self.model.system_one("Hello.", questions, videos=[[image.getvalue()] * 2])

    def read(self, body: bytes | bytearray, content_type: str) -> Decoded | Parsed:
        """Make a text ready for the model, and leave media for `decode`. Any thread may call it."""
        start = time.perf_counter()
        try:
            fields, parts = open_envelope(body, content_type, self.limits)
            self._check_name(fields.get("model"))
            ask = read_ask(fields, parts, self.limits)
        except RequestError as error:
            raise invalid(error) from None
        except RecursionError:
            raise invalid(RequestError("the body is nested too deeply to read")) from None
        parsed = Parsed(ask, time.perf_counter() - start)
        return parsed if ask.media.images or ask.media.videos else self.decode(parsed)

    def decode(self, parsed: Parsed) -> Decoded:
        ask, media = parsed.ask, parsed.ask.media
        try:
            with collecting_warnings() as warnings:
                prepared = self.model.prepare(ask.state, ask.questions, media.images, media.videos)
        except RequestError as error:
            error.args = (media.with_origin(str(error)),)
            raise invalid(error) from None
        if prepared.failed:
            raise failed_questions(422, prepared.failed)
        prepared.seconds["decode"] += parsed.seconds
        return Decoded(prepared, ask.as_given, [media.with_origin(text) for text in warnings])

    def answer(self, decoded: Decoded, response: Response) -> Answered:
        answers = response["answers"]
        if failed := {
            key: cast(FailedAnswer, one) for key, one in answers.items() if "error" in one
        }:
            raise failed_questions(500, failed)
        # Options and levels go back under the client's own placeholders.
        for key, question in decoded.as_given.items():
            if question["type"] in OPTION_TYPES:
                probabilities = list(probabilities_of(answers[key]).values())
                answers[key] = make_answer(parse_question(question, self.limits), probabilities)
        return Answered(response, decoded.prepared.seconds, decoded.warnings)

    def _check_name(self, name: object) -> None:
        if not isinstance(name, str | None):
            raise RequestError("model must be a string")
        if name and name.lower().removesuffix(":latest") not in self._names:
            message = (
                f"no model {quoted(name)} here; this server has {self.model.name!r}, "
                f"which {_CLIENTS_DEFAULT!r} also names"
            )
            raise APIError(404, "not_found_error", message)


@contextmanager
def routing_warnings() -> Iterator[None]:
    """Enter this once, around the server's life: Python's handling of warnings is global."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", D3Warning)
        show = warnings.showwarning

        def route(
            message: Warning | str, category: type[Warning], *rest: Any, **named: Any
        ) -> None:
            collected = _collected.get()
            if collected is not None and issubclass(category, D3Warning):
                collected.append(str(message))
            else:
                show(message, category, *rest, **named)

        warnings.showwarning = route
        yield


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """The warnings that this thread raises meanwhile."""
    collected: list[str] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
