"""Keeping the frames that started a rule."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from PIL import Image

from .._core.files import replacing
from .._core.types import Pixels

_LONGEST_NAME = 48  # At four bytes a letter, this still leaves room in a file name of 255.


def is_date(time: float) -> bool:
    """Whether a time is Unix time, as a live source's is, and not a place in a recording."""
    return 1e9 <= time < 1e10


def save_frames(folder: Path, rule: str, time: float, frames: Sequence[Pixels]) -> Path:
    """Write the frames to a new folder directly inside `folder`, whatever the rule is called."""
    if is_date(time):
        moment = f"{datetime.fromtimestamp(time, UTC):%Y%m%dT%H%M%SZ}"
    else:
        moment = f"{time:08.1f}s"
    label = re.sub(r"[^\w-]+", "_", rule)[:_LONGEST_NAME]
    names = (f"{moment}-{label}" + (f"-{copy}" if copy > 1 else "") for copy in count(1))
    target = next(folder / name for name in names if not os.path.lexists(folder / name))
    with replacing(target) as draft:
        draft.mkdir()
        for index, frame in enumerate(frames):
            Image.fromarray(frame).save(draft / f"{index:02}.png", compress_level=1)
    return target
