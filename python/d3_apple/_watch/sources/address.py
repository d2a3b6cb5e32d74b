"""From what a user typed to a source: a file, a camera or a stream."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from ..._core.errors import MediaError
from ..._core.files import as_named, expanded
from ..._core.urls import URL
from . import Source
from .devices import Camera
from .live import Live
from .recordings import File
from .streams import Stream

_CAMERA = re.compile(r"(?:/dev/video)?([0-9]{1,4})")


def find_source(value: object, timeout: float, trust_certificate: str | None = None) -> Source:
    """What is wrong with a file or a camera is raised now, on the caller's thread."""
    if type(value) is int and 0 <= value < 10_000:
        value = str(value)
    if not isinstance(value, str | os.PathLike):
        raise MediaError(
            f"a source is a camera's number from 0, a URL or a file, not this "
            f"{type(value).__name__}; push your own frames to a Watcher"
        )
    if trust_certificate is not None and not re.match(r"(?i)\s*(https|rtsps)://", str(value)):
        raise MediaError("only an https:// or rtsps:// source has a certificate to trust")
    if isinstance(value, str):
        if number := _CAMERA.fullmatch(value):
            camera = Camera(int(number[1]), timeout)
            camera.check()
            return Live(camera)
        if url := URL.fullmatch(value.strip()):
            scheme, rest = url[1].lower(), url[2]
            if scheme != "file":
                return Live(Stream(f"{scheme}://{rest}", timeout, trust_certificate))
            value = unquote(rest.removeprefix("localhost"))
    path = Path(os.fsdecode(value))
    found = as_named(expanded(path))
    if re.search(r"[@?=]", str(path)) and not os.path.lexists(found):
        # Most likely a mistyped URL, so it is not repeated.
        raise MediaError("there is no such file; a stream's URL starts with rtsp:// or http://")
    return File(path)
