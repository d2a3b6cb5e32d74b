"""Which of a table's columns hold the text, the media and the labels, and so what each row asks."""

import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._core.errors import D3Warning, RequestError
from ..._core.files import as_named, expanded
from .cells import Uncalculated, as_json, as_string, is_empty, unguarded
from .folders import MediaKind, media_kind
from .headers import Clues
from .rows import Row
from .table import Table, folded

_SAMPLES = 20  # of a column's cells, to tell paths from text
_USUAL_LABELS = ("label", "expected", "gold")
_URL = re.compile(r"https?://\S+|data:(image|video)/\S+", re.IGNORECASE)
_MP4_OR_MATROSKA = re.compile(rb"(?s).{4}ftyp(?!hei|hev|mif|msf|avi)|\x1a\x45\xdf\xa3|RIFF.{4}AVI")


@dataclass(frozen=True)
class Picks:
    """The columns that the user named. `labels` is None where no labels are read."""

    state: Sequence[str] = ()
    images: Sequence[str] = ()
    videos: Sequence[str] = ()
    labels: Mapping[str, str] | None = None  # by question id
    sheet: str | None = None
    header: int | None = None  # its line, or 0 for none

    @property
    def names(self) -> list[str]:
        return [*self.state, *self.images, *self.videos, *(self.labels or {}).values()]

    @property
    def clues(self) -> Clues:
        return Clues(self.names, self.header)

    @property
    def imply_a_table(self) -> bool:
        return bool(self.names) or self.header is not None

    @property
    def given(self) -> dict[str, Any]:
        """For a journal's digest, which a field that a later release adds must not change."""
        return {name: value for name, value in vars(self).items() if value or value == 0}


@dataclass
class PickedRows:
    """A table's rows as requests without questions."""

    table: Table
    state: dict[str, int] = field(default_factory=dict)  # by the key that it has in the prompt
    is_object: bool = True
    media: dict[int, MediaKind | None] = field(default_factory=dict)  # None: each cell says
    labels: dict[str, int] | None = None

    def __iter__(self) -> Iterator[Row]:
        ids = self.table.find("id")
        for line, cells, error in self.table.records:
            fields = {"id": as_json(cells[ids[0]])} if ids and not is_empty(cells[ids[0]]) else {}
            try:
                fields |= self._fields(cells)
            except RequestError as fault:
                error = error or str(fault)
            yield Row(line, fields, error, cells)

    def _fields(self, cells: Sequence[Any]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        if state := {key: _prompted(cells[place]) for key, place in self.state.items()}:
            fields["state"] = state if self.is_object else state.popitem()[1]
        for place, kind in self.media.items():
            for found, item in _media_items(cells[place]):
                fields.setdefault(f"{kind or found or 'image'}s", []).append(item)
        if self.labels is not None:
            fields["expected"] = {key: _value(cells[place]) for key, place in self.labels.items()}
        return fields


def pick_columns(
    table: Table, picks: Picks, question_ids: Collection[str], folder: Path
) -> PickedRows:
    rows = PickedRows(table)
    rows.media |= dict.fromkeys(map(table.place_of, picks.images), "image")
    rows.media |= dict.fromkeys(map(table.place_of, picks.videos), "video")
    if picks.labels is not None:
        rows.labels = _label_places(table, picks.labels, question_ids)
    labels = (rows.labels or {}).values()
    # A name goes into the prompt as typed, or in lower case: the header's case changes no answer.
    named = {table.place_of(name): name if table.find(name) else None for name in picks.state}
    for place in named.keys() & labels:
        raise RequestError(f"the column {table.keys[place]!r} holds labels; it cannot be the text")
    places = [p for p in named or range(len(table.keys)) if p not in rows.media and p not in labels]
    for place, items in _samples(table, places).items():
        if _are_media(items, folder, table.keys[place], is_named=place in named):
            rows.media[place] = None
        else:
            rows.state[named.get(place) or _key(table, place)] = place
    rows.is_object = not named or len(rows.state) > 1
    return rows


def _key(table: Table, place: int) -> str:
    key = table.keys[place]
    return key if sum(other.lower() == key.lower() for other in table.keys) > 1 else key.lower()


def _label_places(table: Table, named: Mapping[str, str], ids: Collection[str]) -> dict[str, int]:
    """A question that `named` leaves out has its labels under its id, if anywhere."""
    columns = {key: key for key in ids if table.find(key)} | dict(named)
    if not columns and len(ids) == 1:
        columns = {key: name for key in ids for name in _USUAL_LABELS if table.find(name)}
    if not columns:
        form = "COLUMN" if len(ids) == 1 else f"{next(iter(ids))}=COLUMN"
        raise RequestError(f"name the column of labels with --label {form}; {table.listing()}")
    return {key: table.place_of(name) for key, name in columns.items()}


def _samples(table: Table, places: Sequence[int]) -> dict[int, list[Any]]:
    samples: dict[int, list[Any]] = {place: [] for place in places}
    for record in table.records:
        if not (places := [place for place in places if len(samples[place]) < _SAMPLES]):
            break
        for place in places:
            if not is_empty(cell := record.cells[place]) and not isinstance(cell, Uncalculated):
                samples[place].append(cell)
    return samples


def _are_media(cells: Sequence[Any], folder: Path, column: str, *, is_named: bool) -> bool:
    """Whether most cells name media. A web address is fetched only from a column that was named."""
    items = [item for cell in cells for item in _media_items(cell)]
    media = [item for kind, item in items if kind]
    if not media or 2 * len(media) < len(items):
        return False
    if any(item.startswith("data:") or _is_there(folder, item) for item in media):
        return True
    if is_named:  # Paths that are all wrong should say so. Sentences may end in a file's name.
        return any(" " not in item or "/" in item.split()[0] for item in media)
    warnings.warn(
        f"the column {column!r} is read as text, since its media are not in {folder}; "
        "to look at them, name it with --column",
        D3Warning,
        stacklevel=1,
    )
    return False


def _is_there(folder: Path, name: str) -> bool:
    try:
        return as_named(folder / expanded(name)).is_file()
    except (OSError, ValueError):
        return False


def _media_items(cell: Any) -> Iterator[tuple[MediaKind | None, str]]:
    """Each path, URL or embedded file of a cell, with its kind if that shows."""
    if isinstance(cell, list):
        yield from (item for one in cell for item in _media_items(one))
    elif isinstance(cell, dict) and cell.keys() <= {"bytes", "path"}:  # as on the Hub
        yield from _media_items(cell.get("bytes") or cell.get("path"))
    elif isinstance(cell, bytes) and (url := as_json(cell)).startswith("data:application/"):
        yield "video" if _MP4_OR_MATROSKA.match(cell) else "image", url
    else:
        text = _value(cell) if isinstance(cell, str) else as_string(cell)
        for item in filter(None, map(str.strip, text.split("\n"))):
            if (address := _URL.fullmatch(item)) and address[1]:
                yield "video" if address[1].lower() == "video" else "image", item
            else:
                yield media_kind(re.split("[?#]", item)[0] if address else item), item


def _value(cell: Any) -> Any:
    if isinstance(cell, Uncalculated):
        raise RequestError(f"the formula {cell} has no value; open the workbook and save it again")
    if isinstance(cell, str):
        return unguarded(cell.replace("\r\n", "\n").replace("\r", "\n"))
    return as_json(cell)


def _prompted(cell: Any) -> Any:
    """Numbers and dates are text, so that a table gives the same answers in every format."""
    value = _value(cell)
    return value if isinstance(value, list | dict) else as_string(value)


def label_columns(given: Sequence[str], ids: Collection[str]) -> dict[str, str]:
    """The column of each question, from labels given as ID=COLUMN or as COLUMN."""
    by_fold, columns = {folded(key): key for key in ids}, {}
    for text in given:
        key, _, column = text.partition("=")
        if not column or folded(key) not in by_fold:
            key, column = next(iter(ids)) if len(ids) == 1 and not column else text, text
        if folded(key) not in by_fold:
            raise RequestError(f"--label {text}: write ID=COLUMN, with one of {', '.join(ids)}")
        if (key := by_fold[folded(key)]) in columns:
            raise RequestError(f"--label gives the question {key!r} two columns; keep one")
        columns[key] = column
    return columns
