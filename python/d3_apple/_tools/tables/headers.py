"""Finding a table's header among rows as people save them: under a title, or not there at all."""

import itertools
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..._core.errors import D3Warning, RequestError
from .cells import as_string, is_empty
from .folders import media_kind
from .spool import Spool
from .table import Record, Table, extent, folded

_HEAD_ROWS = 50  # those that the header is looked for in
# A number or a date, a sentence, or many words that do not ask for anything as a form's do.
_DATA = re.compile(r"[^\w]*\d[\W\d]*|(\S+\s+){2,}\S*[.!]|(\S+\s+){6,}\S*[^\s?:)]")


@dataclass(frozen=True)
class Clues:
    """What the user said of the header: columns that it has, and its line (0 if there is none)."""

    columns: Collection[str] = ()
    line: int | None = None

    def head(self, records: Iterable[Record]) -> list[Record]:
        """The first records that may be the header."""
        below = (record for record in records if record.line >= (self.line or 0))
        return list(itertools.islice(below, _HEAD_ROWS))

    def fit(self, cells: Sequence[Any]) -> bool:
        names = {folded(name) for name in self.columns if not name.isdecimal()}
        return bool(names) and names <= {folded(as_string(cell)) for cell in cells}

    def place_in(self, head: Sequence[Record]) -> int:
        """Which of these rows, none of them empty, is the header. Those above it are a title."""
        if self.line is not None:
            return 0
        likeliest = _likeliest(head)
        places = likeliest, *range(len(head))
        return next((place for place in places if self.fit(head[place].cells)), likeliest)


def holds_data(cells: Sequence[Any]) -> bool:
    """Whether some cell is unlike a column's name."""
    texts = (as_string(cell).strip() for cell in cells)
    return any(_DATA.fullmatch(text) or media_kind(text) for text in texts)


def _likeliest(head: Sequence[Record]) -> int:
    extents = [extent(record.cells) for record in head]
    width = sorted(extents)[len(extents) * 2 // 3]

    def is_set_apart(place: int) -> bool:
        return head[place + 1].line > head[place].line + 1

    def is_narrow_title(place: int) -> bool:
        filled = sum(not is_empty(cell) for cell in head[place].cells)
        is_sparse = filled == 1 or 2 * filled <= width or is_set_apart(place)
        return is_sparse and extents[place] < width

    def may_be_title(place: int) -> bool:
        cells = head[place].cells
        is_prose = any(as_string(cell).startswith(" ") for cell in cells[1:])
        return is_narrow_title(place) or is_set_apart(place) or is_prose or holds_data(cells)

    def is_plainly_header(place: int) -> bool:
        """It is all bare words, and what follows at once is not."""
        cells, below = head[place].cells, head[place + 1 :]
        has_marks = any(re.search(r"^ |\d", as_string(cell)) for cell in cells)
        if has_marks or holds_data(cells) or extents[place] < width or is_set_apart(place):
            return False
        return 2 * sum(holds_data(record.cells) for record in below) > len(below)

    last = len(head) - 1
    first = next(itertools.filterfalse(is_narrow_title, range(last)), last)
    # A title may be as wide as the table: "Tickets, March" over two columns, or any over one.
    titles = itertools.takewhile(may_be_title, range(first, min(first + 3, last - 1)))
    return next((place + 1 for place in titles if is_plainly_header(place + 1)), first)


def table_of(
    name: str, records: Iterable[Record], clues: Clues, *, delimiter: str | None = None
) -> Table:
    """The table that the `records` hold, none of which is empty.

    It is copied to disk, so a run is not disturbed by the file's being saved again. With a
    `delimiter`, a row that is longer than the header has been split where it should not be.
    """
    unit, records = "line" if delimiter else "row", iter(records)
    head = clues.head(records)
    if not head or (clues.line and head[0].line != clues.line):
        raise RequestError(f"{name}: --header names {unit} {clues.line}, which is empty")
    top = head[place := clues.place_in(head)]
    has_header = clues.line != 0
    header = [as_string(cell) if has_header else "" for cell in top.cells]
    used = {column for column, text in enumerate(header) if text.strip()}
    spool = Spool[Record]()
    for record in itertools.chain(head[place + has_header :], records):
        used.update(column for column, cell in enumerate(record.cells) if not is_empty(cell))
        if delimiter and (count := extent(record.cells)) > len(header):
            advice = f"put text that holds {delimiter!r} in double quotes"
            first = "the header" if has_header else "the first"
            error = f"this row has {count} cells but {first} {len(header)}; {advice}"
            record = record._replace(error=error)
        spool.append(record)
    if clues.line is None:
        _say_what_was_guessed(
            f"{name}: {unit} {top.line} is taken as the header", top, place, clues
        )
    columns = range(min(used), max(used) + 1)
    header = [header[column] if column < len(header) else "" for column in columns]
    if not has_header:
        header = Table(header, (), 0).keys
    return Table(header, _Cropped(spool, columns), len(spool), unit)


def _say_what_was_guessed(guess: str, header: Record, place: int, clues: Clues) -> None:
    is_sure = clues.fit(header.cells)
    if place:
        guess += ", and what is above it is left out"
    elif not is_sure and holds_data(header.cells):
        guess += ", though it looks like data"
    else:
        return
    advice = "" if is_sure else "; --header N names another, and --header 0 none"
    warnings.warn(guess + advice, D3Warning, stacklevel=1)


@dataclass(frozen=True)
class _Cropped:
    records: Iterable[Record]
    columns: range

    def __iter__(self) -> Iterator[Record]:
        for line, cells, error in self.records:
            kept = list(cells[self.columns.start : self.columns.stop])
            yield Record(line, kept + [None] * (len(self.columns) - len(kept)), error)
