"""The store as the page reads it: pages of events with their marks, and probabilities to plot."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ..store.history import History

Show: TypeAlias = Literal["alarms", "unmarked", "right", "false", "missed", "health"]

PAGE = 8
_DAY = 86_400
# Events follow each other closely, so the scan for an end is short.
_END = """CASE WHEN kind = 'start' AND NOT is_open THEN (
    SELECT at FROM events AS later WHERE later.number > events.number
    AND later.kind = 'end' AND later.camera = events.camera AND later.rule = events.rule
    ORDER BY later.number LIMIT 1
) END"""
# Asked apart, since SQLite would read the whole of their union to sort it.
_SOURCES = (
    f"""SELECT id, events.at, {_END}, events.camera, events.rule, kind, verdict, json
    FROM events LEFT JOIN marks USING (id) WHERE kind != 'end'""",
    """SELECT id, at, at + seconds, camera, rule, verdict AS kind, verdict, '{}'
    FROM marks WHERE verdict = 'missed'""",
)
_SHOWN: dict[Show, str] = {
    "alarms": "rule IS NOT NULL",
    "unmarked": "kind = 'start' AND verdict IS NULL",
    "right": "verdict = 'right'",
    "false": "verdict = 'false'",
    "missed": "verdict = 'missed'",
    "health": "rule IS NULL",
}


@dataclass(frozen=True)
class Entry:
    """A start with its end, a change of a camera's health, or an event marked as missed."""

    id: str
    at: float
    until: float | None  # None while a rule is active
    camera: str
    rule: str | None
    kind: str
    verdict: str | None
    probability: float | None
    reason: str | None


def entry(history: History, id: str) -> Entry | None:
    return next(iter(entries(history, "id = ?", [id], 1)), None)


def page(
    history: History,
    show: Show,
    camera: str | None = None,
    rule: str | None = None,
    before: tuple[float, str] = (math.inf, ""),
) -> tuple[list[Entry], bool]:
    """The newest entries before a time and id, and whether there are more."""
    tests, values = f"{_SHOWN[show]} AND at <= ? AND (at, id) < (?, ?)", [before[0], *before]
    for column, wanted in ("camera", camera), ("rule", rule):
        if wanted is not None:
            tests, values = f"{tests} AND {column} = ?", [*values, wanted]
    found = entries(history, tests, values, PAGE + 1)
    return found[:PAGE], len(found) > PAGE


def entries(history: History, tests: str, values: list[Any], most: int) -> list[Entry]:
    """The newest that pass a test in SQL."""
    found = []
    for source in _SOURCES:
        query = f"SELECT * FROM ({source}) WHERE {tests} ORDER BY at DESC, id DESC LIMIT {most}"
        rows = history.database.execute(query, values)
        for id, at, until, camera, rule, kind, verdict, text in rows:
            event = json.loads(text)
            details = event.get("probability"), event.get("reason")
            found.append(Entry(id, at, until, camera, rule, kind, verdict, *details))
    return sorted(found, key=lambda one: (one.at, one.id), reverse=True)[:most]


def activity(history: History, now: float) -> dict[str, Any]:
    """`newest` changes with each event, and tells the page to read its list again."""
    query = """SELECT (SELECT max(number) FROM events), count(*)
        FROM events WHERE at > ? AND kind = 'start'"""
    newest, alarms = history.database.execute(query, [now - _DAY]).fetchone()
    return {"newest": newest, "alarms_in_a_day": alarms}


def plots(history: History, since: float, bucket: float) -> list[dict[str, Any]]:
    """For each rule, the highest probability in each `bucket` seconds, and when it was active.

    Buckets lie on a fixed grid, so the page asks only for the newest and keeps the others.
    """
    found = defaultdict[tuple[str, str], dict[str, Any]](lambda: {"points": [], "spans": []})
    points = """SELECT camera, rule, CAST(at / ? AS INTEGER) AS place, max(probability)
        FROM readings WHERE at >= ? GROUP BY 1, 2, 3 ORDER BY place"""
    since -= since % bucket
    for camera, rule, place, probability in history.database.execute(points, [bucket, since]):
        found[camera, rule]["points"].append((place * bucket, round(probability, 3)))
    # Those that ended since then, however long ago they began, and those that are active.
    spans = """SELECT start.camera, start.rule, start.at, ending.at FROM events AS ending
        JOIN events AS start ON start.id = json_extract(ending.json, '$.start')
        WHERE ending.at >= ? AND ending.kind = 'end'
        UNION ALL SELECT camera, rule, at, NULL FROM events WHERE is_open"""
    for camera, rule, *span in history.database.execute(spans, [since]):
        found[camera, rule]["spans"].append(span)
    return [{"camera": camera, "rule": rule, **plot} for (camera, rule), plot in found.items()]
