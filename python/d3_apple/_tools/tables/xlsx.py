"""Excel workbooks, a row at a time."""

import datetime
import functools
import itertools
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree.ElementTree import iterparse

from ..._core.errors import D3Error, D3Warning, RequestError
from ..._core.files import as_named
from .cells import Formatted, Uncalculated, as_string, is_dated
from .headers import Clues, table_of
from .spool import Spool
from .table import Record, Table, extent, folded
from .writing import WriteRow, require_library

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_576, 16_384, 32_767
WRITE_INSTEAD = "write .csv or .parquet"
_MOST_DIGITS = 15
_DATE_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
# How XLSX spells a control character, or the start of text that only looks like such a spelling.
_ESCAPE = re.compile("_x(00[01][0-9A-F]|005F|FFF[EF])_")
_NAMESPACE = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_CREATED = datetime.datetime(2000, 1, 1)  # so that the same rows make the same bytes


def read_workbook(source: str, clues: Clues, sheet: str | None) -> Table:
    """The `sheet`, or else the first that has the named columns, or else is not a note."""
    require_library("openpyxl", "XLSX")
    with _reading(source), as_named(source).open("rb") as file, closing(_opened(file)) as book:
        titles = _titles(book, source, sheet)
        heads = {title: Clues().head(_records(book[title])) for title in titles}
        heads = {title: head for title, head in heads.items() if head}
        if not heads:
            raise RequestError(f"{source} is empty")
        title = max(heads, key=lambda title: _suitability(heads[title], heads.values(), clues))
        if others := ", ".join(repr(other) for other in heads if other != title):
            message = f"{source}: only the sheet {title!r} is read; --sheet picks {others}"
            warnings.warn(message, D3Warning, stacklevel=1)
        return table_of(source, _records(book[title]), clues)


def _suitability(
    head: list[Record], heads: Iterable[list[Record]], clues: Clues
) -> tuple[bool, bool]:
    is_note = all(extent(row.cells) == 1 for row in head) and len(head) < max(map(len, heads))
    return any(clues.fit(row.cells) for row in head), not is_note


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about parts that we never read
            yield
    except D3Error:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        if reason := getattr(error, "strerror", None):
            raise RequestError(f"cannot read {source}: {reason}") from None
        advice = "is damaged, has a password, or is not XLSX; save it again"
        raise RequestError(f"{source} {advice}") from None


def _opened(file: BinaryIO) -> Any:
    """The workbook, with its text on disk. openpyxl would hold it all, and drop each "x005F_"."""
    from openpyxl.cell.text import Text
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.xml.constants import SHARED_STRINGS

    def read_strings() -> None:
        reader.shared_strings = Spool[str]()
        if (part := reader.package.find(SHARED_STRINGS)) is not None:
            for node in _children(reader.archive.open(part.PartName[1:]), "sst", "si"):
                text: Any = Text.from_tree(node)
                reader.shared_strings.append(text.content)

    reader: Any = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
    reader.read_strings = read_strings
    reader.read()
    return reader.wb


def _titles(book: Any, source: str, typed: str | None) -> list[str]:
    sheets = book.worksheets
    if typed is None:
        return [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]
    if found := [sheet.title for sheet in sheets if folded(sheet.title) == folded(typed)]:
        return found[:1]
    titles = ", ".join(repr(sheet.title) for sheet in sheets)
    raise RequestError(f"{source} has no sheet {typed!r}; it has {titles}")


def _records(sheet: Any) -> Iterator[Record]:
    """The rows that hold something.

    `iter_rows` keeps half a kilobyte of each row, and shows a formula with no value as a blank.
    """
    from openpyxl.cell.read_only import ReadOnlyCell
    from openpyxl.worksheet._reader import WorkSheetParser

    book = sheet.parent
    dates = book.epoch, book._date_formats, book._timedelta_formats
    parser = WorkSheetParser(None, sheet._shared_strings, True, *dates)  # type: ignore[arg-type]
    for row in _children(sheet._get_source(), "sheetData", "row"):
        number, parsed = parser.parse_row(row)
        parser.row_dimensions.clear()
        cells = {}
        for node, fields in zip(row, parsed, strict=True):
            cell = ReadOnlyCell(sheet, **fields)
            is_blank = cell.value is None and cell.data_type == "n"
            if is_blank and (formula := node.findtext(f"{_NAMESPACE}f")) is not None:
                cells[cell.column] = Uncalculated(f"={formula}")
            elif cell.value is not None:
                cells[cell.column] = _cell(cell)
        if extent(values := [cells.get(n) for n in range(1, max(cells, default=0) + 1)]):
            yield Record(number, values)


def _children(xml: BinaryIO, parent: str, tag: str) -> Iterator[Any]:
    """Each `tag` element of the `parent`, which forgets it afterwards."""
    parent, tag = _NAMESPACE + parent, _NAMESPACE + tag
    with xml:
        events = iterparse(xml, ("start", "end"))
        for holder in (node for _, node in events if node.tag == parent):
            for event, node in events:
                if event == "end" and node.tag == tag:
                    yield node
                    holder.clear()


def _cell(cell: Any) -> Any:
    if isinstance(value := cell.value, str):
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
    if isinstance(value, bool):
        return value
    if (pattern := cell.number_format) == "General" and _fits_a_number(value):
        return value
    if isinstance(value, datetime.datetime) and value.time() == datetime.time.min:
        value = value if "h" in pattern.lower() else value.date()
    return Formatted(value, pattern)


def is_too_long(cell: Any) -> bool:
    return len(as_string(cell)) > MOST_CHARACTERS


@contextmanager
def writing(path: Path, columns: Sequence[str]) -> Iterator[WriteRow]:
    import xlsxwriter

    if len(columns) > MOST_COLUMNS:
        raise RequestError(f"XLSX holds {MOST_COLUMNS:,} columns at most; {WRITE_INSTEAD}")
    options = {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}
    book = xlsxwriter.Workbook(path, options)
    book.set_properties({"created": _CREATED})
    sheet, numbers = book.add_worksheet(), itertools.count()
    sheet.freeze_panes(1, 0)
    style = functools.cache(lambda pattern: pattern and book.add_format({"num_format": pattern}))

    def write(cells: Sequence[Any]) -> None:
        if (row := next(numbers)) == MOST_ROWS:
            raise RequestError(f"XLSX holds {MOST_ROWS:,} rows at most; {WRITE_INSTEAD}")
        for column, cell in enumerate(cells):
            value, pattern = vars(cell).values() if isinstance(cell, Formatted) else (cell, None)
            if isinstance(value, bool):
                sheet.write_boolean(row, column, value)
            elif _fits_a_number(value) or (type(value) is int and pattern):
                sheet.write_number(row, column, value, style(pattern))
            elif _fits_a_date(value):
                pattern = pattern or _DATE_FORMATS.get(type(value), "yyyy-mm-dd hh:mm:ss")
                sheet.write_datetime(row, column, value, style(pattern))
            elif text := as_string(cell):
                _write_text(sheet, row, column, text)

    try:
        write(columns)
        yield write
    finally:
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the system's own error


def _fits_a_number(value: object) -> bool:
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= _MOST_DIGITS and math.isfinite(value)
    return isinstance(value, float) and math.isfinite(value)


def _fits_a_date(value: object) -> bool:
    """A workbook knows no time zones, and no year before 1900."""
    is_early = isinstance(value, datetime.date) and value.year < 1900
    return is_dated(value) and not is_early and getattr(value, "tzinfo", None) is None


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        message = f"a cell was cut to the {MOST_CHARACTERS:,} characters that XLSX holds"
        warnings.warn(f"{message}; to keep it whole, {WRITE_INSTEAD}", D3Warning, stacklevel=1)
        text = text[:MOST_CHARACTERS]
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for its own XML
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)
