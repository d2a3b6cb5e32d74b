"""A request is one state or a batch of named `states`, which together have one request's limits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._core.errors import RequestError
from .._core.limits import Limits, over_limit
from .._core.questions import check_value
from .._media import MediaOptions, plan_media
from .attachments import Attachments
from .dialects import Ask, read_ask, refuse_unserved
from .errors import entry_of, within

_OF_AN_ENTRY = ("questions", "images", "videos", "files")
_OF_THE_BATCH = ("model", "assets", "states")
_NOT_ANSWERED = "states was not answered; send a batch with no state or questions beside it"


def read_asks(fields: dict[str, Any], limits: Limits) -> list[Ask]:
    states = fields.get("states")
    if states is None:
        return [read_ask(fields)]
    has_state = "state" in fields or any(map(fields.get, ("images", "videos", "files", "assets")))
    if has_state and fields.get("questions"):  # a whole request, which clients rely on
        return [replace(read_ask(fields), warnings=(_NOT_ANSWERED,) if states else ())]
    beside = "state" if fields.get("state") is not None else _first_given(fields, _OF_AN_ENTRY)
    if beside:
        raise RequestError(f"{beside} cannot stand beside states; give each entry its own")
    refuse_unserved({name: value for name, value in fields.items() if name != "states"})
    if not isinstance(states, dict) or not states:
        raise RequestError("states must be a nonempty mapping from names to a state and questions")
    if len(states) > limits.questions:
        found = f"the batch has at least {len(states):,} questions"
        raise over_limit(limits, "questions", found)
    check_value(list(states), "a name in states", limits)
    asks = [_read_entry(name, entry) for name, entry in states.items()]
    questions = sum(len(ask.questions) for ask in asks if isinstance(ask.questions, dict))
    if questions > limits.questions:
        raise over_limit(limits, "questions", f"the batch has {questions:,} questions")
    return asks


def check_media(asks: Sequence[Ask], options: MediaOptions) -> None:
    """Hold a batch's media to the limits, before any of them is decoded."""
    if (images := sum(len(ask.media.images) for ask in asks)) > options.limits.pictures:
        raise over_limit(options.limits, "pictures", f"the batch has {images:,} images")
    if sum(bool(ask.media.videos) for ask in asks) < 2:
        return
    videos = Attachments()
    for ask in asks:
        videos.extend(ask.media, f"{entry_of(ask.name)}: ")
    with videos.naming_origins(), plan_media(None, videos.videos, options):
        pass


def _read_entry(name: str, entry: object) -> Ask:
    with within(name):
        if not isinstance(entry, dict):
            raise RequestError("an entry is an object with a state and questions")
        if misplaced := _first_given(entry, _OF_THE_BATCH):
            raise RequestError(f"{misplaced} belongs to the whole request, not to an entry")
        return replace(read_ask(entry), name=name)


def _first_given(fields: dict[str, Any], names: Sequence[str]) -> str | None:
    return next(filter(fields.get, names), None)
