"""From any client's way of writing a state, its questions and its media to the host's arguments."""

import re
from dataclasses import dataclass, field
from typing import Any

from .._core.errors import MediaError, RequestError
from .attachments import Attachments, is_media_url, listed
from .errors import quoted

# An answer that overlooked one of these would look like a success. Other unknown fields are let by.
_MEDIA_NAME = re.compile(
    r"(input_?)?(image|video|audio|file|asset|frame|picture|photo|attachment|document|media)s?"
    r"(_?(url|path|file|data|bytes|base64|b64)s?)?",
    re.IGNORECASE,
)
_SERVED_FIELDS = {"images", "videos", "files", "assets"}
_TYPED_PARTS = ("image_url", "video_url", "audio_url", "input_audio")


@dataclass(frozen=True)
class Ask:
    state: object
    questions: object
    media: Attachments
    name: str | None = None  # its key in a batch's `states`
    warnings: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()  # where its last images stand in its questions
    # The questions that were reworded, whose answers must be put back.
    as_given: dict[str, Any] = field(default_factory=dict)


def read_ask(fields: dict[str, Any]) -> Ask:
    """Any placeholders of assets are still in its text."""
    media = Attachments()
    adders = {"images": media.add_image, "videos": media.add_video, "files": media.add_file}
    for name, add in adders.items():
        for origin, item in listed(fields, name):
            add(origin, item)
    state, questions = _lift_media(fields.get("state"), "state", media), fields.get("questions")
    refuse_unserved(fields | {"state": state})
    for key, question in questions.items() if isinstance(questions, dict) else ():
        _check_question(key, question)
    if "state" not in fields and not media and not fields.get("assets"):
        raise RequestError('the request has no state and no media; for none, send "state": ""')
    return Ask(state, questions, media)


def refuse_unserved(fields: dict[str, Any]) -> None:
    others = {name: value for name, value in fields.items() if name not in _SERVED_FIELDS}
    if unserved := _media_field(others):
        raise MediaError(f"{unserved} is not served; send images as images and clips as videos")
    if fields.get("instructions"):
        raise RequestError("instructions belong in each question; the rest of the prompt is fixed")
    for name, value in others.items():
        if name != "questions" and not name.startswith("x_"):
            _refuse_stray_media(value, f"the field {quoted(name)}")


def _check_question(key: str, question: object) -> None:
    if not isinstance(question, dict):
        return
    if unserved := _media_field(question):
        raise MediaError(
            f"question {quoted(key)}: {unserved} is not served here; every question sees all of "
            "the request's images and videos"
        )
    _refuse_stray_media(question, f"question {quoted(key)}")


def _media_field(fields: dict[str, Any]) -> str | None:
    return next((name for name in fields if fields[name] and _MEDIA_NAME.fullmatch(name)), None)


def _refuse_stray_media(value: object, place: str) -> None:
    """A media item that was not attached would be dropped, or read as a long string of letters."""
    if is_media_url(value) or _is_typed_part(value):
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
