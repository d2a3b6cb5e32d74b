"""`d3 events`: listing, filtering and exporting a site's history."""

import csv
import math
import re
import sys
import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import BadParameter, Option

from .._service import EVENT_KINDS
from .options import Json
from .terminal import clock, complain, json_line, print_json, printable

if TYPE_CHECKING:
    from .._service.store.history import History, Record

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_COLUMNS = ("camera", "event", "rule", "probability", "reason", "time", "id", "start")
_Names = list[str] | None


def events(
    config: Annotated[Path, Option(metavar="FILE", help="The site's config file.")],
    camera: Annotated[_Names, Option(metavar="NAME", help="Only this. Repeat as needed.")] = None,
    rule: Annotated[_Names, Option(metavar="NAME", help="Only this. Repeat as needed.")] = None,
    event: Annotated[
        _Names, Option(metavar="KIND", help=f"Only: {', '.join(EVENT_KINDS)}.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="WHEN", help="Such as 2026-03-01, '2026-03-01 18:30' or 12h.")
    ] = None,
    until: Annotated[str | None, Option(metavar="WHEN", help="Only before this.")] = None,
    last: Annotated[int | None, Option(metavar="N", min=1, help="Only the newest N.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write a .csv or .jsonl file.")
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV, for spreadsheets.")] = False,
    json: Json = False,
) -> None:
    """List the events that d3 watch --config has stored, oldest first.

    \b
      d3 events --config site.toml --camera porch --event start --since 12h
      d3 events --config site.toml --since 2026-03-01 -o march.csv
    """
    from .._service.config import read_store
    from .._service.store.history import History

    for kind in set(event or ()) - set(EVENT_KINDS):
        raise BadParameter(f"--event takes {', '.join(EVENT_KINDS)}, not {kind!r}")
    if json and as_csv:
        raise BadParameter("choose --json or --csv")
    if output and output.suffix.lower() not in (".csv", ".jsonl"):
        raise BadParameter(f"--output takes a file ending in .csv or .jsonl, not {output}")
    with History(folder := read_store(config)) as history:
        records: Iterable[Record] = history.events(
            cameras=camera or (),
            rules=rule or (),
            kinds=event or (),
            since=-math.inf if since is None else _moment(since, "--since"),
            until=math.inf if until is None else _moment(until, "--until"),
            newest_first=last is not None,
        )
        if last is not None:
            records = reversed(list(islice(records, min(last, sys.maxsize))))
        if output:
            _export(output, history, records)
        elif as_csv:
            _write_csv(sys.stdout, history, records)
        elif not _print(records, json):
            complain(f"no such events are stored in {folder}")


def describe(event: Mapping[str, Any], at: float) -> str:
    """An event of a site as one line, for people."""
    rates = event.get("probabilities", {})
    rates = {event["rule"]: event["probability"]} if "rule" in event else rates
    details = [f"{rule} {probability:.0%}" for rule, probability in rates.items()]
    parts = [clock(at), f"{event['event']:7}", event["camera"], *details, event.get("reason", "")]
    return printable("  ".join(parts).rstrip())


def _moment(typed: str, flag: str) -> float:
    if ago := re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?) ?([smhdw])\s*", typed):
        return time.time() - float(ago[1]) * _UNITS[ago[2]]
    try:
        return datetime.fromisoformat(typed.strip()).timestamp()
    except (ValueError, OverflowError):
        raise BadParameter(
            f"{flag} takes a date, such as 2026-03-01 or '2026-03-01 18:30', or an age, such as "
            f"30m, 12h or 7d, not {typed!r}"
        ) from None


def _print(records: "Iterable[Record]", json: bool) -> bool:
    """Whether there were any."""
    record = None
    for record in records:
        if json:
            print_json(record.event)
        else:
            print(describe(record.event, record.at))
    return record is not None


def _export(path: Path, history: "History", records: "Iterable[Record]") -> None:
    from .._core.files import replacing

    is_csv = path.suffix.lower() == ".csv"
    encoding = "utf-8-sig" if is_csv else "utf-8"  # Excel needs the mark.
    with replacing(path) as draft, draft.open("w", encoding=encoding, newline="") as file:
        if is_csv:
            _write_csv(file, history, records)
        else:
            file.writelines(f"{json_line(record.event)}\n" for record in records)


def _write_csv(file: TextIO, history: "History", records: "Iterable[Record]") -> None:
    from .._service.store.history import CLIP, SNAPSHOT

    table = csv.writer(file)
    table.writerow(["date", *_COLUMNS, "snapshot", "clip"])
    for record in records:
        date = datetime.fromtimestamp(record.at).astimezone().isoformat(" ", "seconds")
        media = [str(history.media(record, suffix) or "") for suffix in (SNAPSHOT, CLIP)]
        table.writerow(map(_inert, [date, *map(record.event.get, _COLUMNS), *media]))


def _inert(cell: object) -> object:
    """Text that a spreadsheet will not run as a formula, nor a terminal as a command."""
    if not isinstance(cell, str):
        return cell
    return "'" * bool(re.match(r"\s*[-=+@]", cell)) + printable(cell)
