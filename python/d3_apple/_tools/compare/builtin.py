"""The built-in requests. Recordings of them must stay usable, so they never change.

Pictures are drawn in integers, to be the same on every machine, and at sizes that no side resizes.
Beside the questions that the sample model knows are some with no clear answer, since a fault can
hide behind a certain one.
"""

from typing import Any

import numpy as np
from PIL import Image

from ..._core.types import Pixels
from .cases import Case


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
_RED, _GREEN, _BLUE = (215, 35, 30), (30, 175, 60), (30, 70, 220)


def builtin_cases() -> list[Case]:
    order = {"order": 58821, "items": ["lamp", "bulb"], "paid": True, "days_late": 3}
    pictures = {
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
            for name, frames in pictures.items()
        ),
        *(Case(name, None, _ABOUT_MEDIA, videos=[np.stack(clip)]) for name, clip in clips.items()),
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
