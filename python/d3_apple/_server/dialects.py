"""From any client's way of writing a request and its media to the host's four arguments.

Media leave this module only as bytes. The host would take a string for a path or a URL to fetch.
"""

import base64
import re
from dataclasses import dataclass
from typing import Any

from .._core.errors import MediaError, RequestError, naming
from .._core.limits import Limits, over_limit
from .._core.questions import check_value
from .._media import Video
from .errors import quoted

_DATA_URL = re.compile(r"data:([^,]{0,200});base64,", re.IGNORECASE)
_WRAPPERS = ("image_url", "video_url", "url")
_PLACE = re.compile(r"(images|videos)\[(\d+)\]")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_CLIENT_MADE = r"<image:[0-9a-f]{32}>"  # the official client's own placeholders
_LONGEST_PLACEHOLDER = 1000

# An answer that overlooked one of these would look like a success. Other unknown fields are let by.
_MEDIA_NAME = re.compile(
    r"(input_?)?(image|video|audio|file|asset|frame|picture|photo|attachment|document|media)s?"
    r"(_?(url|path|file|data|bytes|base64|b64)s?)?",
    re.IGNORECASE,
)
_SERVED_FIELDS = {"images", "videos", "files", "assets"}
_TYPED_PARTS = ("image_url", "video_url", "audio_url", "input_audio")


class Attachments:
    """Each `add` takes where the client put the media item, and gives what the text may call it."""

    def __init__(self) -> None:
        self.images: list[bytes] = []
        self.videos: list[bytes | Video] = []
        self._origins: dict[str, list[str]] = {"images": [], "videos": []}

    def add_image(self, origin: str, item: object) -> str:
        with naming(origin):
            self.images.append(item if isinstance(item, bytes) else _decode(_unwrap(item)))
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


class Assets:
    """Images that the text refers to by a placeholder, as the official client sends them.

    The model sees all media ahead of the text, so each placeholder becomes "image 1", "image 2" and
    so on, by first mention. Placeholders are often random, and must not move an answer.
    """

    def __init__(
        self, assets: object, parts: dict[str, bytes], media: Attachments, limits: Limits
    ) -> None:
        assets = {} if assets is None else assets
        if not isinstance(assets, dict):
            raise RequestError("assets must map each placeholder to an image")
        if len(assets) > limits.pictures:
            raise over_limit(limits, "pictures", f"the request has {len(assets):,} assets")
        check_value(list(assets), "a placeholder", limits)
        self._media = media
        self._contents = {name: _content(name, asset, parts) for name, asset in assets.items()}
        if unclaimed := parts.keys() - {asset.get("part") for asset in assets.values()}:
            raise MediaError(f"no entry of assets names the part {quoted(min(unclaimed))}")
        self._labels: dict[str, str] = {}
        names = [_whole(name) for name in sorted(assets, key=len, reverse=True)]
        either = "|".join([*names, _CLIENT_MADE])
        # Some clients write "image:" before the name that is their key.
        prefix = r"(?:image:(?=\w))??" if names else ""
        self._mention = re.compile(f"{prefix}({either})", re.ASCII)

    def reword(self, value: Any) -> Any:
        """A JSON value with every placeholder in it replaced."""
        if isinstance(value, str):
            return self._mention.sub(lambda found: self._label(found[1]), value)
        if isinstance(value, list):
            return [self.reword(item) for item in value]
        if not isinstance(value, dict):
            return value
        reworded = {self.reword(key): self.reword(item) for key, item in value.items()}
        if len(reworded) < len(value):
            raise RequestError("a placeholder used as a key reads the same as another key")
        return reworded

    def attach_unmentioned(self) -> None:
        for name in self._contents:
            self._label(name)

    def _label(self, name: str) -> str:
        if name not in self._contents:
            raise MediaError(
                f"the text mentions {name}, but no such asset was sent; pass the Image itself in "
                "the state, or list it in assets"
            )
        if name not in self._labels:
            self._labels[name] = self._media.add_image(_origin(name), self._contents[name])
        return self._labels[name]


@dataclass(frozen=True)
class Ask:
    state: object
    questions: object
    media: Attachments
    as_given: dict[str, Any]  # the questions that were reworded, whose answers must be put back


def read_ask(fields: dict[str, Any], parts: dict[str, bytes], limits: Limits) -> Ask:
    others = {name: value for name, value in fields.items() if name not in _SERVED_FIELDS}
    if unserved := _media_field(others):
        raise MediaError(f"{unserved} is not served; send images as images and clips as videos")
    if fields.get("instructions"):
        raise RequestError("instructions belong in each question; the rest of the prompt is fixed")
    media = Attachments()
    adders = {"images": media.add_image, "videos": media.add_video, "files": media.add_file}
    for name, add in adders.items():
        for origin, item in _listed(fields, name):
            add(origin, item)
    assets = Assets(fields.get("assets"), parts, media, limits)
    others["state"] = _lift_media(fields.get("state"), "state", media)
    for name, value in others.items():
        if name != "questions" and not name.startswith("x_"):
            _refuse_stray_media(value, f"the field {quoted(name)}")
    state = assets.reword(others["state"])
    questions, as_given = fields.get("questions"), {}
    if isinstance(questions, dict):
        reworded = {key: _reword(key, question, assets) for key, question in questions.items()}
        as_given = {key: given for key, given in questions.items() if given != reworded[key]}
        questions = reworded
    assets.attach_unmentioned()
    if "state" not in fields and not media.images and not media.videos:
        raise RequestError('the request has no state and no media; for none, send "state": ""')
    return Ask(state, questions, media, as_given)


def _reword(key: str, question: object, assets: Assets) -> object:
    if not isinstance(question, dict):
        return question
    if unserved := _media_field(question):
        raise MediaError(
            f"question {quoted(key)}: {unserved} is not served here; every question sees all of "
            "the request's images and videos"
        )
    _refuse_stray_media(question, f"question {quoted(key)}")
    texts = {name: question[name] for name in ("instructions", "criteria") if name in question}
    return question | {name: assets.reword(value) for name, value in texts.items()}


def _media_field(fields: dict[str, Any]) -> str | None:
    return next((name for name in fields if fields[name] and _MEDIA_NAME.fullmatch(name)), None)


def _refuse_stray_media(value: object, place: str) -> None:
    """A media item that was not attached would be dropped, or read as a long string of letters."""
    if _is_media_url(value) or _is_typed_part(value):
        raise MediaError(f"{place} holds media that the model cannot see; use images or videos")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_stray_media(item, place)


def _is_typed_part(item: object) -> bool:
    """Outside a message, a record such as {"type": "image", "size": 3} is ordinary data."""
    return isinstance(item, dict) and item.get("type") in _TYPED_PARTS and item["type"] in item


def _lift_media(state: Any, place: str, media: Attachments) -> Any:
    """A chat-shaped state, with each media part attached and replaced by its name."""
    if isinstance(state, list):
        return [_lift_item(item, f"{place}[{index}]", media) for index, item in enumerate(state)]
    if isinstance(state, dict) and isinstance(state.get("messages"), list):
        return state | {"messages": _lift_media(state["messages"], f"{place}.messages", media)}
    return _lift_item(state, place, media)


def _lift_item(item: Any, place: str, media: Attachments) -> Any:
    if not isinstance(item, dict):
        return item
    if "role" in item and (unserved := next(filter(item.get, ("images", "videos", "audio")), "")):
        raise MediaError(f"{place}.{unserved} is not served; use the request's images or videos")
    if "role" in item and isinstance(item.get("content"), list):
        parts = [
            _lift_part(part, f"{place}.content[{index}]", media)
            for index, part in enumerate(item["content"])
        ]
        return item | {"content": parts}
    return _lift_part(item, place, media) if _is_typed_part(item) else item


def _lift_part(part: Any, place: str, media: Attachments) -> Any:
    kind = part.get("type") if isinstance(part, dict) else None
    if kind == "image_url":
        return {"type": "text", "text": media.add_image(place, part)}
    if kind == "video_url":
        return {"type": "text", "text": media.add_video(place, part)}
    if isinstance(kind, str) and _MEDIA_NAME.fullmatch(kind):
        raise MediaError(
            f"{place}: a part of type {kind} is not served; use image_url or video_url"
        )
    return part


def _listed(fields: dict[str, Any], name: str) -> list[tuple[str, object]]:
    """The items of an optional list, each with its place."""
    items = fields.get(name)
    if not isinstance(items, list | None):
        raise RequestError(f"{name} must be a list; wrap it in [ ]")
    return [(f"{name}[{index}]", item) for index, item in enumerate(items or ())]


def _is_media_url(item: object) -> bool:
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
    for place, frame in _listed(item, "frames"):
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


def _content(name: str, asset: object, parts: dict[str, bytes]) -> object:
    if not name.strip() or len(name) > _LONGEST_PLACEHOLDER:
        raise MediaError(
            f"{_origin(name)}: a placeholder has 1 to {_LONGEST_PLACEHOLDER} characters"
        )
    if not isinstance(asset, dict) or asset.get("type") != "image":
        raise MediaError(f'{_origin(name)}: only assets of "type": "image" are served')
    part, inline = asset.get("part"), asset.get("data_base64")
    if (part is None) == (inline is None):
        raise MediaError(f"{_origin(name)}: give either part or data_base64")
    if part is not None and not (isinstance(part, str) and part in parts):
        raise MediaError(f"{_origin(name)}: the body has no part {quoted(str(part))}")
    return inline if part is None else parts[part]


def _whole(name: str) -> str:
    """The pattern of a placeholder, by which "cat" is not found in "category"."""
    before, after = (r"\b" if re.match(r"\w", end, re.ASCII) else "" for end in (name[0], name[-1]))
    return before + re.escape(name) + after


def _origin(name: str) -> str:
    return f"assets[{quoted(name)}]"
