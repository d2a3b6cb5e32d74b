"""The questions that ask where something is: `box`, in one image or moment, and `track`."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from .errors import RequestError

TARGET_TYPES = ("box", "track")
EDGES = ("top", "bottom", "left", "right")
EDGE_STEPS = 128  # An edge is read as a choice among so many places across the image.

# Fields that an answer would seem to have heeded.
_NOT_TAKEN = {"box": ("criteria", "rate"), "track": ("criteria", "at")}


@dataclass(frozen=True)
class Target:
    """A valid `box` or `track` question."""

    type: Literal["box", "track"]
    instructions: str
    at: float | None = None  # seconds into the video
    rate: int = 1  # moments a second

    @property
    def is_in_video(self) -> bool:
        return self.type == "track" or self.at is not None

    @property
    def fields(self) -> tuple[str, ...]:
        """What the model is asked for at each moment, in order."""
        return ("visible", *EDGES) if self.type == "track" else EDGES


def parse_target(question: Mapping[str, Any]) -> Target:
    kind: Literal["box", "track"] = "box" if question["type"] == "box" else "track"
    instructions, at, rate = map(question.get, ("instructions", "at", "rate"))
    for name in _NOT_TAKEN[kind]:
        if question.get(name) is not None:
            raise RequestError(f"a {kind} question takes no {name}")
    if not isinstance(instructions, str) or not instructions.strip():
        raise RequestError(f"a {kind} question needs instructions: a text that says what to find")
    if at is not None and not _is_within(at, 0, 1e12):
        raise RequestError(f"at must be a number of seconds, from 0 up, not {reprlib.repr(at)}")
    if rate is not None and not (_is_within(rate, 1, 1000) and rate == int(rate)):
        raise RequestError(
            f"rate must be a whole number of boxes a second, not {reprlib.repr(rate)}"
        )
    return Target(
        kind,
        str.__str__(instructions),  # a `(str, Enum)` member would print its name
        None if at is None else float(at),
        int(rate or 1),
    )


def _is_within(value: object, least: float, most: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and least <= value <= most
