"""The requests that both targets are given.

The built-in ones never change, since recordings of them must stay usable. Their images are drawn in
integers, to be the same on every machine, and at sizes that no target resizes. Beside the questions
that the sample model knows are some with no clear answer, since a bug can hide behind certainty.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from ..._core.errors import RequestError, naming
from ..._core.limits import Limits
from ..._core.questions import as_text, parse_question
from ..._core.types import Pixels
from ..._core.urls import is_url
from ..._media import MediaOptions
from ..._media.sources import open_source, resolve
from ..._watch.rules import from_tables, question_of
from ..tables.request import make_request
from ..tables.rows import read_rows

KINDS = ("text", "pictures", "video")  # as --json spells them
_RED, _GREEN, _BLUE = (215, 35, 30), (30, 175, 60), (30, 70, 220)


@dataclass(frozen=True, eq=False)
class Case:
    """A request, with its media in forms that the checkpoint's own runtime takes too.

    An image is a path, a URL or a PIL image. A video is a path, a URL or an array of frames.
    """

    name: str
    state: Any
    questions: dict[str, Any]
    images: Sequence[Any] = ()
    videos: Sequence[Any] = ()

    @property
    def kind(self) -> str:
        return "video" if self.videos else "pictures" if self.images else "text"

    def arguments(self, only: str | None = None) -> dict[str, Any]:
        """For `system_one`, with every question or `only` one."""
        return {
            "state": self.state,
            "questions": self.questions if only is None else {only: self.questions[only]},
            "images": list(self.images),
            "videos": list(self.videos),
        }

    @cached_property
    def digest(self) -> str:
        """Of what the request says, wherever its files lie. Recordings store it, so it is fixed."""
        media = [list(map(_media_digest, media)) for media in (self.images, self.videos)]
        return hashlib.sha256(json.dumps([self.state, self.questions, *media]).encode()).hexdigest()


def read_cases(source: str, limits: Limits) -> list[Case]:
    """Every request of a file. A bad row stops the comparison before any model loads."""
    file, cases = read_rows(source, limits), []
    for row in file:
        try:
            if row.error:
                raise RequestError(row.error)
            request = make_request(row.fields, file.folder, limits)
            for key, question in request.questions.items():
                with naming(f"question {key!r}"):
                    parse_question(question, limits)
            request.check_media(MediaOptions(limits=limits))
        except RequestError as error:
            raise RequestError(f"{file.place(row)}: {error}") from None
        cases.append(Case(f"line {row.line}", **vars(request)))
    return cases


def _media_digest(item: Any) -> str:
    if is_url(item):  # by its address: each target fetches it for itself
        return hashlib.sha256(ascii(item).encode()).hexdigest()
    if isinstance(item, str):
        with open_source(resolve(item, Limits())) as file:
            digest = hashlib.sha256()
            while block := file.read(2**20):
                digest.update(block)
            return digest.hexdigest()
    pixels = np.asarray(item)
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()


def _choice(instructions: str, *options: str) -> dict[str, Any]:
    return {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(options)}


def _noul(instructions: str) -> dict[str, Any]:
    return {"type": "noul", "instructions": instructions}


def _score(instructions: str, *levels: str) -> dict[str, Any]:
    return {"type": "score", "instructions": instructions, "criteria": list(levels)}


_ABOUT_TEXT = {
    "team": _choice("Which team should handle this?", "billing", "shipping", "technical"),
    "refund": _noul("Does the customer want a refund?"),
    "mood": _score("How upset is the customer?", "calm", "annoyed", "furious"),
    "day": _choice("On which day was this written?", "Monday", "Wednesday", "Friday", "Sunday"),
}
_ABOUT_MEDIA = {
    "present": _noul("Is there a ball?"),
    "colour": _choice("What colour is the ball?", "red", "green", "blue", "none"),
    "warmth": _score("How warm is it there?", "cold", "cool", "mild", "warm", "hot"),
}
_DESCRIBED = {
    "action": {
        "type": "choice",
        "instructions": "What next?",
        "criteria": {"wait": "It may still come", "resend": {"cost": 12.5}, "call": None},
    },
    "loyal": _noul("Will they order again?") | {"criteria": {"true": "Likely", "false": "Not"}},
    "digit": _choice("Pick a number.", *map(str, range(28))),  # past the one-letter codes
}
_STATES: dict[str, Any] = {
    "charged twice": (
        "I was charged twice for my subscription. This is outrageous! I want my money back."
    ),
    "late parcel": "Hello. My parcel has not arrived. Could you check, please? Thanks.",
    "crashing app": "The app keeps crashing on my phone. This is getting annoying. Please fix it.",
    "other scripts": "Où est mon colis ? 荷物が届きません。 พัสดุหาย 📦",
}


def builtin_cases() -> list[Case]:
    order = {"order": 58821, "items": ["lamp", "bulb"], "paid": True, "days_late": 3}
    images = {
        "red ball": [_frame(256, 256, 200, _RED)],
        "blue ball": [_frame(224, 320, 60, _BLUE)],
        "no ball": [_frame(320, 224, 130, None)],
        "two pictures": [_frame(256, 256, 90, None), _frame(256, 256, 170, _GREEN)],
    }
    clips = {
        "rolling red ball": [_frame(160, 288, 70, _RED, step) for step in range(4)],
        "arriving blue ball": [_frame(192, 192, 190, ball) for ball in (None, _BLUE, _BLUE)],
        "empty scene": [_frame(96, 160, 120 + step, None) for step in range(6)],
    }
    return [
        *(Case(name, state, _ABOUT_TEXT) for name, state in _STATES.items()),
        Case("order as JSON", order, _DESCRIBED),
        *(
            Case(name, None, _ABOUT_MEDIA, images=list(map(Image.fromarray, frames)))
            for name, frames in images.items()
        ),
        *(Case(name, None, _ABOUT_MEDIA, videos=[np.stack(clip)]) for name, clip in clips.items()),
    ]


def cases_for_rules(tables: Mapping[str, object]) -> list[Case]:
    """For a bundle that can ask only its rules: those, about each built-in video."""
    by_state: dict[str, dict[str, Any]] = {}
    for name, rule in from_tables(tables).items():
        state = "" if rule.state is None else as_text(rule.state)
        by_state.setdefault(state, {})[name] = question_of(rule)
    return [
        Case(case.name, state, questions, videos=case.videos)
        for case in builtin_cases()
        if case.videos
        for state, questions in by_state.items()
    ]


def _frame(
    height: int, width: int, grey: int, ball: tuple[int, int, int] | None, step: int = 0
) -> Pixels:
    """A gently shaded wall, and perhaps a ball that is `step` steps along its way."""
    rows, columns = np.indices((height, width))
    wall = grey + 12 * rows // height - 16 * columns // width
    pixels = wall[..., None].repeat(3, axis=2).astype(np.uint8)
    if ball:
        across, down = columns - width * (3 + step) // 10, rows - 3 * height // 5
        pixels[across**2 + down**2 <= (min(height, width) // 6) ** 2] = ball
    return pixels
