"""What a source is (a file, a camera or a stream), and a name for it that holds no secret."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from ..._core.errors import MediaError, naming
from ..._core.limits import Limits
from ..._core.urls import URL, site_of
from ..._media.containers import plain_path
from ..._media.sources import resolve, short_name

_CAMERA = re.compile(r"(?:/dev/video)?([0-9]{1,4})")


@dataclass(frozen=True)
class File:
    path: Path
    name: str


@dataclass(frozen=True)
class Camera:
    index: int
    name: str


@dataclass(frozen=True)
class Stream:
    url: str = field(repr=False)
    name: str


Source: TypeAlias = File | Camera | Stream


def find_source(value: object) -> Source:
    """The source that a number, URL or path stands for. Nothing live is opened yet."""
    if type(value) is int and 0 <= value < 10_000:
        value = str(value)
    if not isinstance(value, str | os.PathLike):
        raise MediaError(
            f"a source is a camera's number from 0, a URL or a file, not this "
            f"{type(value).__name__}; push your own frames to a Watcher"
        )
    if isinstance(value, str):
        if camera := _CAMERA.fullmatch(value):
            return Camera(int(camera[1]), f"camera {int(camera[1])}")
        if url := URL.fullmatch(value.strip()):
            scheme, rest = url[1].lower(), url[2]
            if scheme == "file":
                return _file(Path(unquote(rest.removeprefix("localhost"))))
            return Stream(f"{scheme}://{rest}", site_of(value))
    return _file(Path(os.fsdecode(value)))


def _file(path: Path) -> File:
    if re.search(r"[@?=]", str(path)) and not os.path.lexists(os.path.expanduser(path)):  # noqa: PTH111
        # Most likely a mistyped URL, so it is not repeated.
        raise MediaError("there is no such file; a stream's URL starts with rtsp:// or http://")
    with naming(name := short_name(path)):
        found = resolve(path, Limits())
        assert isinstance(found, Path)
        with plain_path(found):
            return File(found, name)
