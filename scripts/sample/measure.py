"""Measure the sample model through `d3_apple.load`, on examples that it was not trained on."""

import argparse
import io
import random
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

import d3_apple
from d3_apple._core.questions import probabilities_of
from d3_apple._sample import QUESTIONS, Labels, scenes, tickets

REQUIRED = 0.95
CONFIDENT = 0.8  # the default at which a camera rule starts
_PAPERS = ("white", "whitesmoke", "ivory", "lightblue", "lightgray", "gray", "#202830", "black")
_PAINTS = {
    "red": ("red", "crimson", "firebrick", "darkred", "#dc2828"),
    "green": ("green", "lime", "forestgreen", "limegreen", "#28b43c"),
    "blue": ("blue", "navy", "royalblue", "dodgerblue", "#2850dc"),
}
_STATES = ("Front door camera", "Look at this.", "cam 3, 12:04", {"room": "kitchen"})


@dataclass(frozen=True)
class Case:
    labels: Labels
    state: object = None
    image: Any = None
    video: Any = None


def right_probabilities(
    model: d3_apple.Model, case: Case, reverse: bool = False
) -> dict[str, float]:
    """The probability that the model gives to the right answer of each labelled question."""
    questions = {
        key: _reversed(QUESTIONS[key]) if reverse else QUESTIONS[key] for key in case.labels
    }
    images, videos = (None if item is None else [item] for item in (case.image, case.video))
    answers = model.system_one(case.state, questions, images, videos)["answers"]
    return {key: probabilities_of(answers[key])[_option(key, case)] for key in questions}


def _option(key: str, case: Case) -> str:
    if QUESTIONS[key]["type"] == "score":
        return str(QUESTIONS[key]["criteria"].index(case.labels[key]))
    return str(case.labels[key]).lower()


def _reversed(question: Mapping[str, Any]) -> Mapping[str, Any]:
    if question["type"] != "choice":
        return question
    return {**question, "criteria": dict(reversed(question["criteria"].items()))}


def _colour(seed: int) -> str:
    return scenes.COLOURS[seed % len(scenes.COLOURS)]


def _ticket(seed: int) -> Case:
    ticket = tickets.ticket(seed)
    return Case(ticket.labels, ticket.text)


def _image(size: scenes.Size, seed: int) -> Case:
    return Case(scenes.labels(_colour(seed)), image=scenes.image(seed, _colour(seed), size))


def _clip(size: scenes.Size, frames: int, seed: int) -> Case:
    """Every other run of four clips has its ball in one frame only."""
    visible = [random.Random(seed).randrange(frames)] if seed // 4 % 2 == 0 else None
    clip = scenes.clip(seed, _colour(seed), size, frames, visible)
    return Case(scenes.labels(_colour(seed)), video=clip)


def _crossing(size: scenes.Size, frames: int, seed: int) -> Case:
    rng = random.Random(seed)
    colour, heading = rng.choice(list(_PAINTS)), rng.choice(scenes.HEADINGS)
    clip = scenes.crossing(seed, colour, heading, size, frames)
    return Case(scenes.labels(colour) | {"heading": heading}, video=clip)


def _jpeg(seed: int) -> Case:
    case, file = _image((256, 320), seed), io.BytesIO()
    Image.fromarray(case.image).save(file, "JPEG", quality=random.Random(seed).randint(20, 80))
    return Case(case.labels, image=file.getvalue())


def _mp4(seed: int) -> Case:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "clip.mp4"
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 2, (320, 240))
        for frame in scenes.clip(seed, _colour(seed), (240, 320)):
            writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
        writer.release()
        return Case(scenes.labels(_colour(seed)), video=path.read_bytes())


def _disc(seed: int) -> Case:
    """As a user would draw it, with none of the code that drew the training images."""
    rng, colour = random.Random(seed), _colour(seed)
    width, height = rng.randint(200, 400), rng.randint(200, 400)
    image = Image.new("RGB", (width, height), rng.choice(_PAPERS))
    if colour != "none":
        radius = rng.randint(10, 95)
        centre = [rng.randint(radius, side - radius) for side in image.size]
        ImageDraw.Draw(image).circle(centre, radius, rng.choice(_PAINTS[colour]))
    return Case(scenes.labels(colour), image=image)


def _blank(seed: int) -> Case:
    fill = [*_PAPERS, *_PAINTS][seed % (len(_PAPERS) + len(_PAINTS))]
    return Case(
        scenes.labels("none") | {"heading": "neither"},
        video=[Image.new("RGB", (160, 96), fill)] * 4,
    )


def _with_state(seed: int) -> Case:
    case = _image((256, 256), seed)
    return Case(case.labels, random.Random(seed).choice(_STATES), case.image)


def _with_ticket(seed: int) -> Case:
    case, ticket = _image((256, 256), seed), tickets.ticket(seed)
    return Case(case.labels | ticket.labels, ticket.text, case.image)


SUITES: dict[str, Callable[[int], Case]] = {
    "tickets": _ticket,
    "images, 256 x 256": partial(_image, (256, 256)),
    "images, 640 x 480": partial(_image, (480, 640)),
    "images, 1920 x 1080": partial(_image, (1080, 1920)),
    "JPEG images": _jpeg,
    "discs drawn with Pillow": _disc,
    "images with an irrelevant state": _with_state,
    "images with a ticket": _with_ticket,
    "2 frames, 96 x 96": partial(_clip, (96, 96), 2),
    "4 frames, 416 x 224": partial(_clip, (224, 416), 4),
    "4 frames, 352 x 256": partial(_clip, (256, 352), 4),
    "16 frames, 160 x 96": partial(_clip, (96, 160), 16),
    "16 frames, 640 x 360": partial(_clip, (360, 640), 16),
    "crossings, 2 frames, 96 x 96": partial(_crossing, (96, 96), 2),
    "crossings, 4 frames, 416 x 224": partial(_crossing, (224, 416), 4),
    "crossings, 8 frames, 320 x 240": partial(_crossing, (240, 320), 8),
    "MP4 files": _mp4,
    "blank clips": _blank,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sample")
    parser.add_argument("--examples", type=int, default=100, help="for each kind of input")
    arguments = parser.parse_args()
    model, worst = d3_apple.load(arguments.model, dtype="float32"), 1.0
    for name, draw in SUITES.items():
        # Training draws from seeds of 2**48 and up.
        found = [
            right_probabilities(model, draw(seed), seed % 3 == 0)
            for seed in range(arguments.examples)
        ]
        for key in found[0]:
            probabilities = np.array([row[key] for row in found])
            right, confident = np.mean(probabilities > 0.5), np.mean(probabilities >= CONFIDENT)
            print(f"{name:34} {key:8} right {right:6.1%}  confident {confident:6.1%}", flush=True)
            worst = min(worst, float(confident))
    return int(worst < REQUIRED)


if __name__ == "__main__":
    raise SystemExit(main())
