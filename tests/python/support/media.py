"""Sample images and videos, and short ways to read them."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from d3_apple._media import MediaOptions, plan_media

MEDIA = Path(__file__).parents[2] / "media"
RED, GREEN, BLUE, GREY = (200, 40, 40), (40, 180, 60), (40, 60, 200), (128, 128, 128)
QUARTERS = (RED, GREEN, BLUE, GREY)


def read_image(value, **options):
    with plan_media([value], None, MediaOptions(**options)) as plan:
        (visual,) = plan.decode()
    assert visual.tokens == plan.tokens
    return visual.pairs[0].first


def read_video(value, **options):
    with plan_media(None, [value], MediaOptions(**options)) as plan:
        (visual,) = plan.decode()
    assert visual.tokens <= plan.tokens
    return visual


def frames_of(visual):
    return [frame for pair in visual.pairs for frame in (pair.first, pair.second)]


def quarters():
    with Image.open(MEDIA / "q.png") as image:
        return image.copy()


def corners(pixels):
    """The colour in the middle of each quarter, in reading order."""
    height, width = pixels.shape[:2]
    return [pixels[height * y // 4, width * x // 4] for y in (1, 3) for x in (1, 3)]


def distance(first, second):
    """The largest difference, in levels."""
    assert np.shape(first) == np.shape(second)
    return np.abs(np.asarray(first, int) - np.asarray(second, int)).max()


def encoded(image, kind="PNG", **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def animation(kind, colours, milliseconds, **settings):
    first, *rest = (Image.new("RGBA", (64, 64), colour) for colour in colours)
    settings |= {"save_all": True, "append_images": rest, "duration": milliseconds}
    return encoded(first, kind, lossless=True, **settings)


def with_codes(image, primaries, transfer):
    """A PNG that names its colour space by code points."""
    (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([primaries, transfer, 0, 1]))
    return encoded(image, pnginfo=chunks)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def write_clip(path, frames, rate):
    import cv2

    height, width = frames[0].shape[:2]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, (width, height))
    assert writer.isOpened()
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[:, :, ::-1]))
    writer.release()
    return path
