"""Frames to train on: close-ups labelled token by token, and whole images and clips."""

import io
import math
import random
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from d3_apple._core.types import Pixels
from d3_apple._media.pixels import resize
from d3_apple._media.visuals import TOKEN_SIDE, FramePair, Visual
from d3_apple._sample import Labels, scenes

Labelled: TypeAlias = tuple[Visual, Labels]

NONE = scenes.COLOURS.index("none")
_CLEAR_SHARE = 0.06


def close_up(rng: random.Random, size: scenes.Size) -> tuple[FramePair, NDArray[np.bool_]]:
    """A pair, and `[tokens, colours]` that marks each token's acceptable answers.

    Only a ball's rim counts as a ball, so that a frame of one strong colour holds none.
    """
    allowed = np.zeros((size[0] * size[1] // TOKEN_SIDE**2, len(scenes.COLOURS)), np.bool_)
    allowed[:, NONE] = True
    if rng.random() < 0.05:
        flat = np.full((*size, 3), [rng.randrange(256) for _ in range(3)], np.uint8)
        return FramePair(flat, flat), allowed
    backdrop = scenes.background(rng, size)
    if rng.random() < 0.15:
        _add_grey_bar(rng, backdrop)
    frames = [backdrop, backdrop.copy()]
    if rng.random() < 0.8:
        colour = rng.randrange(NONE)
        shares = _add_ball(rng, frames, scenes.shade(rng, scenes.COLOURS[colour]))
        allowed[:, colour] = ((shares > 0) & (shares < 1)).any(0)
        allowed[:, NONE] = ~((shares > _CLEAR_SHARE) & (shares < 1 - 3 * _CLEAR_SHARE)).any(0)
    return FramePair(*_degraded(rng, frames)), allowed


def crossing(rng: random.Random, heading: str, size: scenes.Size, frames: int) -> Labelled:
    colour = rng.choice(scenes.COLOURS[:NONE])
    clip = scenes.crossing(_seed(rng), colour, heading, size, frames)
    return _video(_degraded(rng, clip)), scenes.labels(colour) | {"heading": heading}


def whole(rng: random.Random, colour: str) -> Labelled:
    """An image or a clip, at a size that needs no resizing."""
    seed, labels = _seed(rng), scenes.labels(colour)
    still = labels | {"heading": "neither"}
    if rng.random() < 0.4:
        size = rng.choice([(64, 96), (128, 128), (256, 256), (256, 320), (224, 416), (480, 640)])
        (frame,) = _degraded(rng, [scenes.image(seed, colour, size)])
        return Visual((FramePair(frame, frame),)), still
    count = rng.choice([2, 2, 4, 4, 4, 4, 6, 8, 12, 16])
    sizes = [(64, 64), (96, 96), (96, 160), (128, 128), (224, 416), (256, 352)]
    size = rng.choice(sizes if count <= 4 or rng.random() < 0.1 else sizes[:3])
    visible = rng.sample(range(count), rng.choice([1, rng.randint(1, count), count]))
    clip = _video(_degraded(rng, scenes.clip(seed, colour, size, count, visible)))
    return clip, still if colour == "none" else labels  # a ball that bounces has no one heading


def whole_crossing(rng: random.Random, heading: str) -> Labelled:
    size = rng.choice([(64, 96), (96, 96), (96, 160), (128, 128), (224, 416), (256, 352)])
    return crossing(rng, heading, size, rng.choice([2, 4, 4, 4, 8]))


def _seed(rng: random.Random) -> int:
    return rng.getrandbits(48) + 2**48  # clear of the seeds that measure accuracy


def _video(frames: list[Pixels]) -> Visual:
    pairs = tuple(map(FramePair, frames[::2], frames[1::2]))
    return Visual(pairs, tuple(index + 0.25 for index in range(len(pairs))))


def _add_ball(rng: random.Random, frames: list[Pixels], rgb: scenes.Rgb) -> NDArray[np.float32]:
    """Paint either frame or both, and return `[frames, tokens]`: the share of each covered."""
    height, width, _ = frames[0].shape
    radius = math.exp(rng.uniform(math.log(5), math.log(rng.choice([40, 300]))))
    outline = rng.uniform(1, 3) if rng.random() < 0.1 else 0
    moves = rng.random() < 0.5
    shares: list[NDArray[np.float32]] = []
    for index in rng.choice([(0,), (1,), (0, 1), (0, 1)]):
        if moves or not shares:
            turn = rng.uniform(0, math.tau)
            row = rng.uniform(0, height) + radius * math.sin(turn)
            column = rng.uniform(0, width) + radius * math.cos(turn)
        if outline:
            scenes.paint_disc(frames[index], (row, column), radius + outline, (0, 0, 0))
        scenes.paint_disc(frames[index], (row, column), radius, rgb)
        covered = scenes.disc((height, width), (row, column), radius)
        tokens = covered.reshape(height // TOKEN_SIDE, TOKEN_SIDE, -1, TOKEN_SIDE)
        shares.append(tokens.mean((1, 3)).ravel())
    return np.stack(shares)


def _add_grey_bar(rng: random.Random, pixels: Pixels) -> None:
    """An edge that is no ball's, as letterboxing and captions have."""
    top, left = (rng.randrange(side) for side in pixels.shape[:2])
    grey = rng.choice([0, 255, rng.randrange(256)])
    pixels[top : top + rng.randint(2, 60), left : left + rng.randint(2, 60)] = grey


def _degraded(rng: random.Random, frames: list[Pixels]) -> list[Pixels]:
    """The frames as they are, or blurred, noisy or compressed."""
    height, width, _ = frames[0].shape
    strip, roll = np.concatenate(frames), rng.random()
    if roll < 0.2:
        file = io.BytesIO()
        Image.fromarray(strip).save(file, "JPEG", quality=rng.randint(20, 90))
        strip = np.asarray(Image.open(file))
    elif roll < 0.3:
        noise = np.random.default_rng(rng.getrandbits(32)).integers(-12, 13, strip.shape)
        strip = (strip + noise).clip(0, 255).astype(np.uint8)
    elif roll < 0.4:
        return [resize(resize(frame, height // 3, width // 3), height, width) for frame in frames]
    return np.split(strip, len(frames))
