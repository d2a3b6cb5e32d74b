"""A user's marks: verdicts on starts, and events that a rule missed. They age with the history."""

import time
import uuid
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..._core.errors import RequestError
from ..._watch.rules import describe, suggestion
from ..camera import Camera
from ..config import CameraSettings
from ..recorder import encode_clip
from ..store import Store
from ..store.history import History
from .timeline import Entry, entries

if TYPE_CHECKING:
    from ..service import Service

_MARGIN_SECONDS = 5  # of a missed event's clip, on each side
_SKEW_SECONDS = 60  # A phone's clock may be ahead of ours.


class MissedClip(NamedTuple):
    at: float
    webp: bytes


def judge(
    store: Store, camera: CameraSettings, start: Entry, verdict: Literal["right", "false"]
) -> None:
    if start.kind != "start" or start.rule is None:
        raise RequestError("only the start of a rule can be right or false")
    _save(store, start.id, start.at, camera, start.rule, verdict)


def add_missed(service: "Service", camera: Camera, rule: str, at: float, seconds: float) -> str:
    """Give the new mark's id. It takes a clip from the camera's last moments, if they cover it."""
    now, id = service.clock(), uuid.uuid4().hex
    if at > now + _SKEW_SECONDS:
        raise RequestError("that time is in the future")
    if at < now - 86_400 * service.config.history.days:
        raise RequestError("that is longer ago than the history goes back")
    epoch, clip = now - time.monotonic(), None
    moment = at - epoch
    stills = camera.recorder.between(moment - _MARGIN_SECONDS, moment + seconds + _MARGIN_SECONDS)
    if stills and stills[0].time <= moment < stills[-1].time:
        clip = MissedClip(epoch + stills[0].time, encode_clip(stills))
    _save(service.store, id, at, camera.settings, rule, "missed", seconds, clip)
    return id


def forget(store: Store, id: str) -> None:
    with store.writing() as database:
        database.execute("DELETE FROM marks WHERE id = ?", [id])


def marked(history: History, camera: CameraSettings, rule: str, most: int) -> list[Entry]:
    """A rule's newest marks. Those on another question's answers say nothing about this one's."""
    test = "id IN (SELECT id FROM marks WHERE camera = ? AND rule = ? AND question = ?)"
    return entries(history, test, [camera.name, rule, describe(camera.rules[rule])], most)


def missed_clip(history: History, id: str) -> MissedClip | None:
    query = "SELECT clip_at, clip FROM marks WHERE id = ? AND clip IS NOT NULL"
    row = history.database.execute(query, [id]).fetchone()
    return row and MissedClip(*row)


def _save(
    store: Store,
    id: str,
    at: float,
    camera: CameraSettings,
    rule: str,
    verdict: str,
    seconds: float | None = None,
    clip: MissedClip | None = None,
) -> None:
    if rule not in camera.rules:
        raise RequestError(f"there is no rule {rule!r}; {suggestion(rule, camera.rules)}")
    row = id, at, camera.name, rule, describe(camera.rules[rule]), verdict, seconds
    with store.writing() as database:
        database.execute(
            "REPLACE INTO marks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", [*row, *(clip or (None, None))]
        )
