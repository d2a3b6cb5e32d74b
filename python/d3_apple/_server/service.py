"""The model as the protocol sees it: its names, and the steps from a body to a response."""

import datetime
import io
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, cast

from .._checkpoints.catalog import SAMPLE, find_release
from .._core import __version__
from .._core.errors import LimitError, RequestError, collecting_warnings
from .._core.limits import over_limit
from .._core.questions import OPTION_TYPES, make_answer, parse_question, probabilities_of
from .._core.types import FailedAnswer, Response
from .._host.local import LocalModel
from .._host.prepared import Prepared
from .._sample import NOTICE
from .assets import WORDINGS, Assets, Wording
from .body import open_envelope
from .dialects import Ask
from .errors import APIError, entry_of, failed_questions, invalid, quoted, within
from .settings import Settings
from .states import check_media, read_asks

_CLIENTS_DEFAULT = "jev-latest"


@dataclass(frozen=True)
class Parsed:
    """A request whose media are still files."""

    asks: list[Ask]
    assets: Assets
    seconds: float


@dataclass(frozen=True)
class Entry:
    """A state that is ready for the model. A request has one, unless it is a batch."""

    prepared: Prepared
    name: str | None
    as_given: dict[str, Any]
    warnings: list[str]


@dataclass(frozen=True)
class Decoded:
    entries: list[Entry]

    @property
    def prepared(self) -> list[Prepared]:
        return [entry.prepared for entry in self.entries]


@dataclass(frozen=True)
class Answered:
    body: dict[str, Any]
    responses: list[Response]
    seconds: dict[str, float]


class Service:
    def __init__(self, model: LocalModel, settings: Settings) -> None:
        self.model, self.limits = model, model.info.limits
        self._media_options = model.prepare.media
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
        with _refusing():
            fields, parts = open_envelope(body, content_type, self.limits)
            self._check_name(fields.get("model"))
            asks = read_asks(fields, self.limits)
            assets = Assets(fields.get("assets"), parts, self.limits)
        parsed = Parsed(asks, assets, time.perf_counter() - start)
        return parsed if assets.images or any(ask.media for ask in asks) else self.decode(parsed)

    def decode(self, parsed: Parsed) -> Decoded:
        *longer, shortest = WORDINGS if parsed.assets.images else WORDINGS[:1]
        with _refusing():
            for wording in longer:
                with suppress(LimitError, APIError):
                    return self._decode(parsed, wording)
            return self._decode(parsed, shortest)

    def answer(self, decoded: Decoded, responses: list[Response]) -> Answered:
        bodies, seconds = {}, defaultdict[str, float](float)
        for entry, response in zip(decoded.entries, responses, strict=True):
            bodies[entry.name] = self._body(entry, response)
            for stage, spent in entry.prepared.seconds.items():
                seconds[stage] += spent
        if None in bodies:
            return Answered(bodies[None], responses, seconds)
        tokens = sum(response["usage"]["input_tokens"] for response in responses)
        usage = {"input_tokens": tokens, "output_tokens": 0}
        body = {"model": self.model.name, "states": bodies, "usage": usage}
        warned = [f"{entry_of(e.name)}: {text}" for e in decoded.entries for text in e.warnings]
        return Answered(_with_warnings(body, warned), responses, seconds)

    def _decode(self, parsed: Parsed, wording: Wording) -> Decoded:
        inline = self.model.parts.decision.systemone.image_placements
        asks = parsed.assets.place(parsed.asks, wording, inline)
        if len(asks) > 1:
            with collecting_warnings():  # Each entry gets its own when it is prepared.
                check_media(asks, self._media_options)
        entries, tokens = [], 0
        for ask in asks:
            entries.append(entry := self._prepare(ask))
            tokens += entry.prepared.tokens_for_limit
            if len(asks) > 1 and tokens > self.limits.request_tokens:
                found = f"the batch's prompts have at least {tokens:,} tokens"
                raise over_limit(self.limits, "request_tokens", found)
        entries[0].prepared.seconds["decode"] += parsed.seconds
        return Decoded(entries)

    def _prepare(self, ask: Ask) -> Entry:
        media = ask.media
        with within(ask.name), media.naming_origins(), collecting_warnings() as warnings:
            prepared = self.model.prepare(
                ask.state, ask.questions, media.images, media.videos, ask.marks
            )
        if prepared.failed:
            raise failed_questions(422, prepared.failed, ask.name)
        once_each = dict.fromkeys([*ask.warnings, *map(media.with_origin, warnings)])
        return Entry(prepared, ask.name, ask.as_given, list(once_each))

    def _body(self, entry: Entry, response: Response) -> dict[str, Any]:
        answers = response["answers"]
        if failed := {
            key: cast(FailedAnswer, one) for key, one in answers.items() if "error" in one
        }:
            raise failed_questions(500, failed, entry.name)
        # Options and levels go back under the client's own placeholders.
        for key, question in entry.as_given.items():
            if question["type"] in OPTION_TYPES:
                probabilities = list(probabilities_of(answers[key]).values())
                answers[key] = make_answer(parse_question(question, self.limits), probabilities)
        return _with_warnings(dict(response), entry.warnings)

    def _check_name(self, name: object) -> None:
        if not isinstance(name, str | None):
            raise RequestError("model must be a string")
        if name and name.lower().removesuffix(":latest") not in self._names:
            message = (
                f"no model {quoted(name)} here; this server has {self.model.name!r}, "
                f"which {_CLIENTS_DEFAULT!r} also names"
            )
            raise APIError(404, "not_found_error", message)


def _with_warnings(body: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    return body | {"x_warnings": warnings} if warnings else body


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise invalid(error) from None
    except RecursionError:
        raise invalid(RequestError("the body is nested too deeply to read")) from None
