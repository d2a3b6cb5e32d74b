"""Frames to train on: close-ups labelled token by token, and whole pictures and clips."""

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


def close_up(chance: random.Random, size: scenes.Size) -> tuple[FramePair, NDArray[np.bool_]]:
    """A pair, and `[tokens, colours]` that marks each token's acceptable answers.

    Only a ball's rim counts as a ball, so that a frame of one strong colour holds none.
    """
    allowed = np.zeros((size[0] * size[1] // TOKEN_SIDE**2, len(scenes.COLOURS)), np.bool_)
    allowed[:, NONE] = True
    if chance.random() < 0.05:
        flat = np.full((*size, 3), [chance.randrange(256) for _ in range(3)], np.uint8)
        return FramePair(flat, flat), allowed
    backdrop = scenes.background(chance, size)
    if chance.random() < 0.15:
        _add_grey_bar(chance, backdrop)
    frames = [backdrop, backdrop.copy()]
    if chance.random() < 0.8:
        colour = chance.randrange(NONE)
        shares = _add_ball(chance, frames, scenes.shade(chance, scenes.COLOURS[colour]))
        allowed[:, colour] = ((shares > 0) & (shares < 1)).any(0)
        allowed[:, NONE] = ~((shares > _CLEAR_SHARE) & (shares < 1 - 3 * _CLEAR_SHARE)).any(0)
    return FramePair(*_degraded(chance, frames)), allowed


def crossing(chance: random.Random, heading: str, size: scenes.Size, frames: int) -> Labelled:
    colour = chance.choice(scenes.COLOURS[:NONE])
    clip = scenes.crossing(_seed(chance), colour, heading, size, frames)
    return _video(_degraded(chance, clip)), scenes.labels(colour) | {"heading": heading}


def whole(chance: random.Random, colour: str) -> Labelled:
    """A picture or a clip, at a size that needs no resizing."""
    seed, labels = _seed(chance), scenes.labels(colour)
    still = labels | {"heading": "neither"}
    if chance.random() < 0.4:
        size = chance.choice([(64, 96), (128, 128), (256, 256), (256, 320), (224, 416), (480, 640)])
        (frame,) = _degraded(chance, [scenes.picture(seed, colour, size)])
        return Visual((FramePair(frame, frame),)), still
    count = chance.choice([2, 2, 4, 4, 4, 4, 6, 8, 12, 16])
    sizes = [(64, 64), (96, 96), (96, 160), (128, 128), (224, 416), (256, 352)]
    size = chance.choice(sizes if count <= 4 or chance.random() < 0.1 else sizes[:3])
    visible = chance.sample(range(count), chance.choice([1, chance.randint(1, count), count]))
    clip = _video(_degraded(chance, scenes.clip(seed, colour, size, count, visible)))
    return clip, still if colour == "none" else labels  # a ball that bounces has no one heading


def whole_crossing(chance: random.Random, heading: str) -> Labelled:
    size = chance.choice([(64, 96), (96, 96), (96, 160), (128, 128), (224, 416), (256, 352)])
    return crossing(chance, heading, size, chance.choice([2, 4, 4, 4, 8]))


def _seed(chance: random.Random) -> int:
    return chance.getrandbits(48) + 2**48  # clear of the seeds that measure accuracy


def _video(frames: list[Pixels]) -> Visual:
    pairs = tuple(map(FramePair, frames[::2], frames[1::2]))
    return Visual(pairs, tuple(index + 0.25 for index in range(len(pairs))))


def _add_ball(chance: random.Random, frames: list[Pixels], rgb: scenes.Rgb) -> NDArray[np.float32]:
    """Paint either frame or both, and return `[frames, tokens]`: the share of each covered."""
    height, width, _ = frames[0].shape
    radius = math.exp(chance.uniform(math.log(5), math.log(chance.choice([40, 300]))))
    outline = chance.uniform(1, 3) if chance.random() < 0.1 else 0
    moves = chance.random() < 0.5
    shares: list[NDArray[np.float32]] = []
    for index in chance.choice([(0,), (1,), (0, 1), (0, 1)]):
        if moves or not shares:
            turn = chance.uniform(0, math.tau)
            row = chance.uniform(0, height) + radius * math.sin(turn)
            column = chance.uniform(0, width) + radius * math.cos(turn)
        if outline:
            scenes.paint_disc(frames[index], (row, column), radius + outline, (0, 0, 0))
        scenes.paint_disc(frames[index], (row, column), radius, rgb)
        covered = scenes.disc((height, width), (row, column), radius)
        tokens = covered.reshape(height // TOKEN_SIDE, TOKEN_SIDE, -1, TOKEN_SIDE)
        shares.append(tokens.mean((1, 3)).ravel())
    return np.stack(shares)


def _add_grey_bar(chance: random.Random, pixels: Pixels) -> None:
    """An edge that is no ball's, as letterboxing and captions have."""
    top, left = (chance.randrange(side) for side in pixels.shape[:2])
    grey = chance.choice([0, 255, chance.randrange(256)])
    pixels[top : top + chance.randint(2, 60), left : left + chance.randint(2, 60)] = grey


def _degraded(chance: random.Random, frames: list[Pixels]) -> list[Pixels]:
    """The frames as they are, or blurred, noisy or compressed."""
    height, width, _ = frames[0].shape
    strip, fault = np.concatenate(frames), chance.random()
    if fault < 0.2:
        file = io.BytesIO()
        Image.fromarray(strip).save(file, "JPEG", quality=chance.randint(20, 90))
        strip = np.asarray(Image.open(file))
    elif fault < 0.3:
        noise = np.random.default_rng(chance.getrandbits(32)).integers(-12, 13, strip.shape)
        strip = (strip + noise).clip(0, 255).astype(np.uint8)
    elif fault < 0.4:
        return [resize(resize(frame, height // 3, width // 3), height, width) for frame in frames]
    return np.split(strip, len(frames))
