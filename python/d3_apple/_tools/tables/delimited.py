"""Reading CSV and TSV as people save them, with whichever delimiter."""

import csv
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..._core.errors import RequestError
from ..._core.files import checked_text
from .headers import Clues, table_of
from .spool import Spool
from .table import Record, Table, extent

SEPARATOR_LINE = re.compile(r'"?sep=([^\w"\r\n])"?[,;\t ]*(?:[\r\n]|\Z)', re.IGNORECASE)
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\ud800"  # which no checked text holds


class _Layout(NamedTuple):
    """One way to read the text. The greater of two is the likelier."""

    has_wanted: bool
    is_split: bool
    regularity: float  # the share of rows that are as long as the header
    height: int  # less than 0 below a title
    is_tight: bool  # whether no space follows the header's delimiters, as one does in prose
    width: int


def read_delimited(name: str, lines: Iterable[str], clues: Clues, usual: str = ",") -> Table:
    """`lines` keep their own endings."""
    csv.field_size_limit(sys.maxsize)
    text, delimiters = Spool[str](), list(dict.fromkeys(usual + _DELIMITERS))
    is_fenced = False
    for number, line in enumerate(lines, start=1):
        try:
            checked_text(line)
        except RequestError as error:
            raise RequestError(f"{name}, line {number}: {error}") from None
        if number == 1 and (told := SEPARATOR_LINE.match(line)):
            delimiters, line = [told[1]], "\n"
        is_fenced = line.startswith("```") if number == 1 else is_fenced  # as copied from Markdown
        text.append("\n" if is_fenced and (number == 1 or line.strip() == "```") else line)
    layouts = {delimiter: _layout(name, text, delimiter, clues) for delimiter in delimiters}
    delimiter = max(layouts, key=layouts.__getitem__)
    layout = layouts[delimiter]
    style: dict[str, Any] = {"strict": True, "skipinitialspace": not layout.is_tight}
    style["delimiter"] = delimiter if layout.is_split else _NO_DELIMITER
    try:
        return table_of(name, _records(name, text, style), clues, delimiter=delimiter)
    except _QuoteError:
        if delimiter != "\t":
            raise
    # Most programs that write TSV treat a quote as any other character.
    style["quoting"] = csv.QUOTE_NONE
    return table_of(name, _records(name, text, style), clues, delimiter=delimiter)


class _QuoteError(RequestError):
    pass


def _records(name: str, lines: Iterable[str], style: dict[str, Any]) -> Iterator[Record]:
    reader, line = csv.reader(lines, **style), 1
    try:
        for cells in reader:
            if extent(cells):
                yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise _QuoteError(
            f"{name}, line {line}: a cell opens with a double quote but does not end with one; "
            'close it, and write each quote inside it as ""'
        ) from None


def _layout(name: str, lines: Iterable[str], delimiter: str, clues: Clues) -> _Layout:
    if not (head := clues.head(_records(name, lines, {"delimiter": delimiter}))):
        raise RequestError(f"{name} is empty{f' from line {clues.line} on' if clues.line else ''}")
    place = clues.place_in(head)
    header = head[place].cells
    # "id,text" names two columns, and not the only one of a file that has no semicolons.
    has_wanted = clues.fit(header) and (len(header) > 1 or delimiter == "," or "," not in header[0])
    regularity, has_spaces = _regularity(head[place:]), any(c.startswith(" ") for c in header)
    is_tight = len(header) == 1 or not all(cell.startswith(" ") for cell in header[1:])
    if place and len(head[0].cells) == 1:  # a title, or the header of one column that holds commas
        is_one_column = has_spaces or regularity < 0.8 or place == len(head) - 1
    else:
        is_one_column = clues.line == 0 and has_spaces and regularity < 0.8
    if is_one_column and not has_wanted:
        return _Layout(False, False, 1, 0, True, 1)
    return _Layout(has_wanted, len(header) > 1, regularity, -place, is_tight, len(header))


def _regularity(records: Sequence[Record]) -> float:
    return sum(len(record.cells) == len(records[0].cells) for record in records) / len(records)
