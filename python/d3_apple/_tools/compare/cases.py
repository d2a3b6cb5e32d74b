"""The requests that both sides are given."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._core.errors import RequestError
from ..._core.limits import Limits
from ..._core.urls import is_url
from ..._media import MediaOptions
from ..._media.sources import open_source, resolve
from ..tables.request import make_request
from ..tables.rows import read_rows

KINDS = ("text", "pictures", "video")


@dataclass(frozen=True, eq=False)
class Case:
    """A request, with its media in forms that the checkpoint's own runtime takes too.

    A picture is a path, a URL or a PIL image. A video is a path, a URL or an array of frames.
    """

    name: str
    state: Any
    questions: dict[str, Any]
    images: Sequence[Any] = ()
    videos: Sequence[Any] = ()

    @property
    def kind(self) -> str:
        return "video" if self.videos else "pictures" if self.images else "text"

    def arguments(self, only: str | None = None) -> dict[str, Any]:
        """For `system_one`, with every question or `only` one."""
        return {
            "state": self.state,
            "questions": self.questions if only is None else {only: self.questions[only]},
            "images": list(self.images),
            "videos": list(self.videos),
        }

    @cached_property
    def digest(self) -> str:
        """Of what the request says, wherever its files lie. Recordings store it, so it is fixed."""
        media = [list(map(_medium_digest, media)) for media in (self.images, self.videos)]
        return hashlib.sha256(json.dumps([self.state, self.questions, *media]).encode()).hexdigest()


def read_cases(source: str, limits: Limits) -> list[Case]:
    """Every request of a file. A bad row stops the comparison before any model loads."""
    file, cases = read_rows(source, limits), []
    for row in file:
        try:
            if row.error:
                raise RequestError(row.error)
            request = make_request(row.fields, file.folder, limits)
            for key, fault in request.faults(limits).items():
                raise RequestError(f"question {key!r}: {fault}")
            request.check_media(MediaOptions(limits=limits))
        except RequestError as error:
            raise RequestError(f"{file.place(row)}: {error}") from None
        cases.append(Case(f"line {row.line}", **vars(request)))
    return cases


def _medium_digest(medium: Any) -> str:
    if is_url(medium):  # by its address: each side fetches it for itself
        return hashlib.sha256(ascii(medium).encode()).hexdigest()
    if isinstance(medium, str):
        with open_source(resolve(medium, Limits())) as file:
            digest = hashlib.sha256()
            while block := file.read(2**20):
                digest.update(block)
            return digest.hexdigest()
    pixels = np.asarray(medium)
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()
