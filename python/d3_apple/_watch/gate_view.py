"""Showing a person what the motion gate sees: every frame as a video, or the newest as an image."""

import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import reduce
from pathlib import Path

import numpy as np
from PIL import Image

from .._core.errors import D3Error, D3Warning, RequestError
from .._core.files import replacing, writable_folder
from .._core.types import Pixels
from .sampler import Sampler

_ENDINGS = (".mp4", ".png", ".jpg")
_SECONDS_BETWEEN_IMAGES = 1.0


def checked_path(path: Path) -> Path:
    if path.suffix.lower() not in _ENDINGS or path.is_dir():
        raise RequestError(f"--show-gate takes a file ending in {', '.join(_ENDINGS)}, not {path}")
    return writable_folder(path.parent) / path.name


@contextmanager
def showing_gate(path: Path, sampler: Sampler) -> Iterator[None]:
    """Draw each frame that `sampler` takes meanwhile. A failure to write costs only the drawing."""

    def tap(_: float, frame: Pixels) -> None:
        try:
            output.add(frame)
        except D3Error as error:
            warnings.warn(f"the gate was not drawn: {error}", D3Warning, stacklevel=1)

    with closing(ExitStack()) as cleanup:  # It hears of no error, so what was drawn is kept.
        output = (_Film if path.suffix.lower() == ".mp4" else _Snapshot)(path, sampler, cleanup)
        sampler.taps.append(tap)
        yield


def _drawn(sampler: Sampler, frame: Pixels) -> Pixels:
    """Each gate darkens what it ignores, so only what all of them ignore stays dark."""
    return reduce(np.maximum, (gate.view(frame) for gate in sampler.gates.values()))


class _Snapshot:
    def __init__(self, path: Path, sampler: Sampler, cleanup: ExitStack) -> None:
        self._path, self._sampler, self._due = path, sampler, 0.0
        self._unwritten: Pixels | None = None
        cleanup.callback(self._write)

    def add(self, frame: Pixels) -> None:
        self._unwritten = frame
        if (now := time.monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN_IMAGES
            self._write()

    def _write(self) -> None:
        frame, self._unwritten = self._unwritten, None
        if frame is not None:
            with replacing(self._path) as draft:
                Image.fromarray(_drawn(self._sampler, frame)).save(draft)


class _Film:
    def __init__(self, path: Path, sampler: Sampler, cleanup: ExitStack) -> None:
        import cv2

        self._path, self._sampler, self._cleanup = path, sampler, cleanup
        self._writer = cv2.VideoWriter()
        self._size: tuple[int, int] | None = None

    def add(self, frame: Pixels) -> None:
        import cv2

        if self._size is None:
            self._size = frame.shape[1], frame.shape[0]
            draft = self._cleanup.enter_context(replacing(self._path))
            self._cleanup.callback(self._writer.release)
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer.open(str(draft), codec, self._sampler.window.rate, self._size)
        drawn = cv2.resize(_drawn(self._sampler, frame), self._size)
        self._writer.write(cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR))
