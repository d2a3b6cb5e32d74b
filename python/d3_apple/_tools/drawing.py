"""A response's boxes, drawn on the image and on the frames of the video that they are in."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from PIL import Image, ImageDraw, ImageFont

from .._core.errors import RequestError
from .._core.files import replacing, writable_folder
from .._core.questions import parse_questions
from .._core.targets import Target
from .._core.types import Box, Pixels
from .._media import MediaOptions
from .._media.images import Still
from .._media.sources import resolve
from .tables.request import Request

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_COLOURS = ("#e11d48", "#0284c7", "#15803d", "#c2410c", "#9333ea")  # as on the server's page
_SHEET_SIDE = 4096  # the most, in pixels
_GAP = 4


class _Outline(NamedTuple):
    box: Box
    label: str
    colour: str


_Outlines: TypeAlias = dict[float | None, list[_Outline]]  # by moment; None is the image


def check_drawing(path: Path, request: Request, options: MediaOptions) -> None:
    """Refuse now what could not be drawn after the work."""
    if path.suffix.lower() not in _SUFFIXES:
        raise RequestError(f"{path}: a drawing's name ends in .png, .jpg or .webp")
    parsed = parse_questions(request.questions, options.limits).values()
    if not (targets := [question for question in parsed if isinstance(question, Target)]):
        raise RequestError("there is nothing to draw without a valid box or track question")
    if len(request.images) > 1 and not all(target.is_in_video for target in targets):
        raise RequestError("a box does not say which image it is in; to draw it, give one image")
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (pathlib raises for a long name)
        raise RequestError(f"cannot write {path}: it is not an ordinary file")
    writable_folder(path.absolute().parent)


def draw_boxes(
    path: Path, request: Request, answers: Mapping[str, Any], options: MediaOptions
) -> None:
    """Several frames make a sheet, in order. Nothing is written if no question was answered."""
    if not (outlines := _outlines(answers)):
        return
    columns = math.ceil(math.sqrt(len(outlines)))
    fit = partial(_within, _SHEET_SIDE // columns - _GAP)
    tiles = [
        _tile(pixels, moment, outlines[moment])
        for moment, pixels in _pictures(request, outlines, fit, options)
    ]
    width, height = (max(tile.size[axis] for tile in tiles) + _GAP for axis in (0, 1))
    rows = math.ceil(len(tiles) / columns)
    sheet = Image.new("RGB", (columns * width - _GAP, rows * height - _GAP))
    for number, tile in enumerate(tiles):
        sheet.paste(tile, (number % columns * width, number // columns * height))
    with replacing(path) as draft:
        sheet.save(draft, Image.registered_extensions()[path.suffix.lower()], quality=92)


def _outlines(answers: Mapping[str, Any]) -> _Outlines:
    located = {key: one for key, one in answers.items() if "box" in one or "track" in one}
    found: _Outlines = {}
    for (key, answer), colour in zip(located.items(), cycle(_COLOURS), strict=False):
        for point in answer.get("track", [answer]):
            there = found.setdefault(point.get("time"), [])
            if point.get("visible", 1) >= 0.5:
                label = f"{' '.join(key.split())}: {point['confidence']:.0%}"
                there.append(_Outline(point["box"], label, colour))
    return found


def _pictures(
    request: Request,
    outlines: _Outlines,
    fit: Callable[[int, int], tuple[int, int]],
    options: MediaOptions,
) -> Iterator[tuple[float | None, Pixels]]:
    """Read as the model read them, so that they are turned the same way."""
    if None in outlines:
        yield None, Still(request.images[0], options).read(fit)
    if moments := sorted(moment for moment in outlines if moment is not None):
        from .._media.clips import Clip  # OpenCV loads only once there is a video file.

        with ExitStack() as cleanup:
            [video] = request.videos
            clip = Clip(resolve(video, options.limits), video, options, cleanup)
            yield from clip.frames_at(moments, fit).items()


def _within(side: int, height: int, width: int) -> tuple[int, int]:
    scale = min(1, side / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def _tile(pixels: Pixels, moment: float | None, outlines: Sequence[_Outline]) -> Image.Image:
    image = Image.fromarray(pixels)
    pen, (width, height) = ImageDraw.Draw(image), image.size
    size = max(11, max(width, height) // 45)
    font, line = ImageFont.load_default(size), size // 5

    def tag(text: str, x: float, y: float, colour: str) -> None:
        wide, high = pen.textlength(text, font) + 2 * line, size + 2 * line
        x, y = max(0, min(x, width - wide)), max(0, y - high)
        pen.rectangle((x, y, x + wide, y + high), colour)
        pen.text((x + line, y + high / 2), text, "white", font, anchor="lm")

    for box, label, colour in outlines:
        left, right = sorted([box["left"] * width, box["right"] * width])
        top, bottom = sorted([box["top"] * height, box["bottom"] * height])
        pen.rectangle((left, top, right, bottom), outline=colour, width=line)
        tag(label, left, top, colour)
    if moment is not None:
        tag(f"{moment:.2f} s", 0, height, "black")
    return image
