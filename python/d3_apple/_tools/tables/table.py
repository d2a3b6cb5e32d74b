"""A table of any format: finding its header, naming its columns, and keeping its rows."""

import itertools
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from unicodedata import normalize

from ..._core.errors import D3Warning, RequestError, closest
from .cells import Spool, as_string, is_empty, unguarded

HEAD_ROWS = 50  # those that the header is looked for in
_MOST_NAMED = 12


class Record(NamedTuple):
    line: int
    cells: Sequence[Any]
    error: str | None = None


@dataclass(frozen=True)
class Table:
    """Its `records` can be read any number of times, and have a cell for each column."""

    header: Sequence[str]  # as it was written, so names may repeat or be empty
    records: Iterable[Record]
    total: int
    unit: str = "row"  # what a record's `line` counts
    byte_order_mark: bool = False
    arrow: Any = None  # the `ParquetFile`, if it is one

    @cached_property
    def keys(self) -> list[str]:
        """A distinct name for each column."""
        names = [unguarded(name).strip() or f"column {n}" for n, name in enumerate(self.header, 1)]
        keys: dict[str, None] = {}
        for name in names:
            keys[free_name(name, {*map(folded, [*names, *keys])}) if name in keys else name] = None
        return list(keys)

    def find(self, name: str) -> list[int]:
        """The columns of that name. Case and spacing matter only where they tell two apart."""
        exact = [place for place, given in enumerate(self.header) if given == name]
        return exact or [
            place for place, key in enumerate(self.keys) if folded(key) == folded(name)
        ]

    def place_of(self, name: str) -> int:
        """The column that the user means by a name, or by a number from 1."""
        if len(places := self.find(name)) == 1:
            return places[0]
        if places:
            numbers = " or ".join(str(place + 1) for place in places)
            raise RequestError(f"several columns are called {name!r}; give its number, {numbers}")
        if name.isdecimal() and 0 < int(name) <= len(self.header):
            return int(name) - 1
        by_fold = {folded(key): key for key in self.keys}
        close = closest(name, by_fold)
        advice = f"did you mean {by_fold[close]!r}?" if close else self.listing()
        raise RequestError(f"there is no column {name!r}; {advice}")

    def listing(self) -> str:
        more = ", ..." if len(self.keys) > _MOST_NAMED else ""
        return (
            f"the header has {', '.join(repr(key[:40]) for key in self.keys[:_MOST_NAMED])}{more}"
        )


def folded(name: str) -> str:
    return " ".join(normalize("NFKC", unguarded(name)).replace("\ufeff", "").casefold().split())


def free_name(name: str, taken: Collection[str]) -> str:
    """`name`, or else name_2, name_3 and so on: the first whose `folded` form is not taken."""
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(name for name in names if folded(name) not in taken)


def extent(cells: Sequence[Any]) -> int:
    """How many cells there are, up to the last that holds something."""
    count = len(cells)
    while count and is_empty(cells[count - 1]):
        count -= 1
    return count


def has_columns(cells: Sequence[Any], wanted: Collection[str]) -> bool:
    names = {folded(name) for name in wanted if not name.isdecimal()}
    return bool(names) and names <= {folded(as_string(cell)) for cell in cells}


def header_place(head: Sequence[Record], wanted: Collection[str]) -> int:
    """Which of the first rows, none of them empty, is the header. Those above it are a title."""
    extents = [extent(record.cells) for record in head]
    width = sorted(extents)[len(extents) * 2 // 3]

    def is_title(place: int) -> bool:
        filled = sum(not is_empty(cell) for cell in head[place].cells)
        is_set_apart = head[place + 1].line > head[place].line + 1
        is_sparse = filled == 1 or 2 * filled <= width or is_set_apart
        return is_sparse and extents[place] < width

    likeliest = next(
        (place for place in range(len(head) - 1) if not is_title(place)), len(head) - 1
    )
    for place in (likeliest, *range(len(head))):
        if has_columns(head[place].cells, wanted):
            return place
    return likeliest


def table_of(
    name: str, records: Iterable[Record], place: int, *, delimiter: str | None = None
) -> Table:
    """The table whose header is at `place` among the `records`, none of which is empty.

    It is copied to disk, so a run is not disturbed by the file's being saved again. With a
    `delimiter`, a row that is longer than the header has been split where it should not be.
    """
    records = iter(records)
    *title, top = itertools.islice(records, place + 1)
    header = [as_string(cell) for cell in top.cells]
    used = {column for column, text in enumerate(header) if text.strip()}
    spool = Spool[Record]()
    for record in records:
        used.update(column for column, cell in enumerate(record.cells) if not is_empty(cell))
        if delimiter and (count := extent(record.cells)) > len(header):
            advice = f"put text that holds {delimiter!r} in double quotes"
            error = f"this row has {count} cells but the header {len(header)}; {advice}"
            record = record._replace(error=error)
        spool.append(record)
    unit = "line" if delimiter else "row"
    if title:
        message = f"{name}: the header is on {unit} {top.line}, and what is above it is left out"
        warnings.warn(message, D3Warning, stacklevel=1)
    columns = range(min(used), max(used) + 1)
    header = [header[column] if column < len(header) else "" for column in columns]
    return Table(header, _Cropped(spool, columns), len(spool), unit)


@dataclass(frozen=True)
class _Cropped:
    records: Iterable[Record]
    columns: range

    def __iter__(self) -> Iterator[Record]:
        for line, cells, error in self.records:
            kept = list(cells[self.columns.start : self.columns.stop])
            yield Record(line, kept + [None] * (len(self.columns) - len(kept)), error)
