"""The workloads. Their content is made up and seeded; what matters is their size."""

import io
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..._core.types import Pixels
from ..._media.pixels import resize
from ..._media.visuals import frame_size

LOOK_PIXELS = 100_352
CLIP_FILE = "clip.mp4"
CAMERA = (720, 1280)
_LOOK_FRAMES = 4

Request: TypeAlias = dict[str, Any]
# Making one of these is untimed set-up; calling it is the caller's own timed work on its input.
Arrival: TypeAlias = Callable[[], Request]

_TICKET = (
    "My order arrived two days late and the box was crushed. One of the plates is broken, and "
    "I was charged twice for the delivery. Please send a new one or give me my money back. "
)
_SIGHTS = (
    *("someone at the door", "a parcel on the step", "a car in the drive", "an animal in view"),
    *("anyone walking toward the camera", "smoke or fire", "a light on", "a child near the road"),
)
_TOPICS = ("delivery", "payment", "damage", "a refund", "a recall", "praise", "fraud", "a delay")
_TEAMS = [f"{a} {b}" for a in ("home", "trade", "export", "online", "store") for b in _TOPICS]


def _nouls(*instructions: str) -> dict[str, Any]:
    return {f"q{n}": {"type": "noul", "instructions": text} for n, text in enumerate(instructions)}


def _choice(options: list[str]) -> dict[str, Any]:
    asked = "Which team should handle this?"
    return {"team": {"type": "choice", "instructions": asked, "criteria": dict.fromkeys(options)}}


LOOK_QUESTIONS = _nouls(*(f"Is there {sight}?" for sight in _SIGHTS))
_IMAGE_QUESTIONS = dict(itertools.islice(LOOK_QUESTIONS.items(), 4))
_TICKET_QUESTIONS = _nouls(
    *(f"Does the {part} mention {topic}?" for part in ("message", "ending") for topic in _TOPICS)
)
# A tokenizer trained on this gives the workloads about the lengths that the published one does.
CORPUS = [_TICKET, *(f"A: {team}" for team in _TEAMS), str(_choice([]))] + [
    question["instructions"] for question in (LOOK_QUESTIONS | _TICKET_QUESTIONS).values()
]


def frames(height: int, width: int, seed: int = 0) -> Iterator[Pixels]:
    """Smooth colours that drift: no two frames are alike, and they compress as video does."""
    scene = resize(
        np.random.default_rng(seed).integers(0, 256, (9, 16, 3), np.uint8), height, width
    )
    for step in itertools.count():
        yield np.roll(scene, (step // 97, 13 * step), axis=(0, 1))


def write_clip(folder: Path) -> None:
    import cv2

    writer = cv2.VideoWriter(
        str(folder / CLIP_FILE), cv2.VideoWriter.fourcc(*"mp4v"), 30, (1920, 1080)
    )
    for frame in itertools.islice(frames(1080, 1920), 300):
        writer.write(frame)
    writer.release()


def _same(**request: object) -> Iterator[Arrival]:
    return itertools.repeat(lambda: request)


def _image(_: Path) -> Iterator[Arrival]:
    from PIL import Image

    Image.fromarray(next(frames(1280, 1280))).save(file := io.BytesIO(), "JPEG", quality=90)
    return _same(questions=_IMAGE_QUESTIONS, images=[file.getvalue()])


def _looks(new_frames: int) -> Iterator[Arrival]:
    """As a watch does it: each frame is resized once, on arrival, and the window moves on."""
    camera, size = frames(*CAMERA), frame_size(*CAMERA, _LOOK_FRAMES, LOOK_PIXELS)
    window = deque((resize(next(camera), *size) for _ in range(_LOOK_FRAMES)), _LOOK_FRAMES)

    def look() -> Request:
        window.extend(resize(frame, *size) for frame in arrived)
        return {"questions": LOOK_QUESTIONS, "videos": [list(window)]}

    while True:
        arrived = list(itertools.islice(camera, new_frames))
        yield look


@dataclass(frozen=True)
class Workload:
    about: str
    arrivals: Callable[[Path], Iterator[Arrival]]  # given the folder that holds the clip
    warm: bool = False  # whether caches are kept from one run to the next
    hold: int | None = None  # makes it a watch, with rules of this hold, in place of arrivals


WORKLOADS = {
    "text": Workload(
        "one text question", lambda _: _same(state=_TICKET, questions=_choice(_TEAMS[:3]))
    ),
    "questions": Workload(
        "16 questions on a 300-token state",
        lambda _: _same(state=(_TICKET * 8)[:1290], questions=_TICKET_QUESTIONS),
    ),
    "options": Workload(
        "a 40-option choice", lambda _: _same(state=_TICKET, questions=_choice(_TEAMS))
    ),
    "picture": Workload("a 1.6-megapixel image, four questions", _image),
    "look": Workload("four new 720p frames, eight questions", lambda _: _looks(4)),
    "sliding-look": Workload("the same with two new frames", lambda _: _looks(2), warm=True),
    "watch": Workload("each second of a watch with eight rules", lambda _: iter(()), hold=2),
    "watch-hold-3": Workload("the same with a hold of 3", lambda _: iter(()), hold=3),
    "video": Workload(
        "a 10-second 1080p file, one question",
        lambda folder: _same(questions=_nouls("Is there smoke?"), videos=[folder / CLIP_FILE]),
    ),
}
