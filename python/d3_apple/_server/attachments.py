"""The media of one state, from the forms that clients send them in.

They leave this module only as bytes. The host would take a string for a path or a URL to fetch.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._core.errors import MediaError, RequestError, naming
from .._media import Video

_DATA_URL = re.compile(r"data:([^,]{0,200});base64,", re.IGNORECASE)
_WRAPPERS = ("image_url", "video_url", "url")
_PLACE = re.compile(r"(images|videos)\[(\d+)\]")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


class Attachments:
    """Each `add` takes where the client put the media item, and gives what the text may call it."""

    def __init__(self) -> None:
        self.images: list[bytes] = []
        self.videos: list[bytes | Video] = []
        self._origins: dict[str, list[str]] = {"images": [], "videos": []}

    def __bool__(self) -> bool:
        return bool(self.images or self.videos)

    def extend(self, other: "Attachments", prefix: str = "") -> None:
        self.images += other.images
        self.videos += other.videos
        for kind, origins in other._origins.items():
            self._origins[kind] += [prefix + origin for origin in origins]

    def add_image(self, origin: str, item: object) -> str:
        self.images.append(item if isinstance(item, bytes) else image_bytes(origin, item))
        self._origins["images"].append(origin)
        return f"image {len(self.images)}"

    def add_video(self, origin: str, item: object) -> str:
        with naming(origin):
            self.videos.append(_video(_unwrap(item)))
        self._origins["videos"].append(origin)
        return f"video {len(self.videos)}"

    def add_file(self, origin: str, item: object) -> str:
        """An image, unless its data URL says that it is a video."""
        with naming(origin):
            is_video = _stated_type(_unwrap(item)).startswith("video/")
        return self.add_video(origin, item) if is_video else self.add_image(origin, item)

    def with_origin(self, message: str) -> str:
        """One of the host's messages, with the media item named as the client named it."""
        place = _PLACE.match(message)
        return self._origins[place[1]][int(place[2])] + message[place.end() :] if place else message

    @contextmanager
    def naming_origins(self) -> Iterator[None]:
        try:
            yield
        except RequestError as error:
            error.args = (self.with_origin(str(error)),)
            raise


def image_bytes(origin: str, item: object) -> bytes:
    with naming(origin):
        return _decode(_unwrap(item))


def listed(fields: dict[str, Any], name: str) -> list[tuple[str, object]]:
    """The items of an optional list, each with its place."""
    items = fields.get(name)
    if not isinstance(items, list | None):
        raise RequestError(f"{name} must be a list; wrap it in [ ]")
    return [(f"{name}[{index}]", item) for index, item in enumerate(items or ())]


def is_media_url(item: object) -> bool:
    return _stated_type(item).startswith(("image/", "video/", "audio/"))


def _unwrap(item: object) -> object:
    while isinstance(item, dict):
        keys = [key for key in (*_WRAPPERS, "frames", "timestamps") if item.get(key) is not None]
        if not keys or keys[0] not in _WRAPPERS:
            break
        if len(keys) > 1:
            raise MediaError(f"{keys[1]} cannot stand beside {keys[0]}; give one of them")
        item = item[keys[0]]
    return item


def _video(item: object) -> bytes | Video:
    if isinstance(item, str) and _stated_type(item) == "video/jpeg":
        item = item.split(",")[1:]  # vLLM's way to write frames
    if isinstance(item, list):
        item = {"frames": item}
    if not isinstance(item, dict):
        return _decode(item)
    if "frames" not in item or not item.keys() <= {"frames", "timestamps"}:
        raise MediaError('a video is a data URL, a list of frames, or {"frames", "timestamps"}')
    frames = []
    for place, frame in listed(item, "frames"):
        with naming(place):
            frames.append(_decode(_unwrap(frame)))
    return Video(frames, item.get("timestamps"))


def _stated_type(item: object) -> str:
    header = _DATA_URL.match(item) if isinstance(item, str) else None
    return header[1].lower() if header else ""


def _decode(item: object) -> bytes:
    if not isinstance(item, str):
        raise MediaError("send a base64 data URL, or base64 alone, as a string")
    if _stated_type(item).startswith("audio/"):
        raise MediaError("audio is not served; the model reads text, images and video")
    header = _DATA_URL.match(item)
    try:
        # Encoders differ in line breaks, padding and the last two letters of the alphabet.
        text = item[header.end() if header else 0 :].encode("ascii")
        letters = text.translate(_URL_SAFE, b" \t\r\n").rstrip(b"=")
        return base64.b64decode(letters + b"=" * (-len(letters) % 4), validate=True)
    except ValueError:
        reason = "" if header else "this server reads no path and fetches no URL, and "
        raise MediaError(
            f"{reason}this is not valid base64; send the file's bytes as a base64 data URL"
        ) from None
