"""Excel workbooks, a row at a time."""

import datetime
import functools
import itertools
import math
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from ..._core.errors import D3Error, D3Warning, RequestError
from ..._core.files import as_named
from .cells import Formatted, Uncalculated, as_string, is_dated
from .table import HEAD_ROWS, Record, Table, extent, folded, has_columns, header_place, table_of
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
_CREATED = datetime.datetime(2000, 1, 1)  # so that the same rows make the same bytes


def read_workbook(source: str, wanted: Collection[str], sheet: str | None) -> Table:
    """The `sheet`, or else the first that has the `wanted` columns, or else is not a note."""
    require_library("openpyxl", "XLSX")
    with ExitStack() as cleanup:
        cleanup.enter_context(_reading(source))
        book = _Workbook(as_named(source), cleanup)
        heads = {
            title: head
            for title in book.titles(sheet)
            if (head := list(itertools.islice(book.records(title), HEAD_ROWS)))
        }
        if not heads:
            raise RequestError(f"{source} is empty")
        title = max(heads, key=lambda title: _suitability(heads[title], heads.values(), wanted))
        if others := ", ".join(repr(other) for other in heads if other != title):
            message = f"{source}: only the sheet {title!r} is read; --sheet picks {others}"
            warnings.warn(message, D3Warning, stacklevel=1)
        return table_of(source, book.records(title), header_place(heads[title], wanted))


def _suitability(
    head: list[Record], heads: Iterable[list[Record]], wanted: Collection[str]
) -> tuple[bool, bool]:
    is_note = all(extent(row.cells) == 1 for row in head) and len(head) < max(map(len, heads))
    return any(has_columns(row.cells, wanted) for row in head), not is_note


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


class _Workbook:
    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        self._path, self._cleanup = path, cleanup
        self._values = self._open(data_only=True)

    def _open(self, *, data_only: bool) -> Any:
        import openpyxl

        file = self._cleanup.enter_context(self._path.open("rb"))
        book = openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
        return self._cleanup.enter_context(closing(book))

    def titles(self, typed: str | None) -> list[str]:
        sheets = self._values.worksheets
        if typed is None:
            return [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]
        if found := [sheet.title for sheet in sheets if folded(sheet.title) == folded(typed)]:
            return found[:1]
        titles = ", ".join(repr(sheet.title) for sheet in sheets)
        raise RequestError(f"{self._path} has no sheet {typed!r}; it has {titles}")

    def records(self, title: str) -> Iterator[Record]:
        """The rows that hold something."""
        from openpyxl.cell.read_only import EMPTY_CELL

        formulas = self._formulas(title)
        for number, row in self._rows(self._values, title):
            cells = list(map(_cell, row))
            # Only a second reading tells an empty cell with a style from a formula with no value.
            if any(c.value is None and c is not EMPTY_CELL and c.data_type == "n" for c in row):
                for place, cell in enumerate(next(twin for n, twin in formulas if n == number)):
                    if (
                        cell.data_type == "f"
                        and cells[place] is None
                        and row[place].data_type == "n"
                    ):
                        cells[place] = Uncalculated(getattr(cell.value, "text", cell.value))
            if extent(cells):
                yield Record(number, cells)

    def _formulas(self, title: str) -> Iterator[tuple[int, Any]]:
        yield from self._rows(self._open(data_only=False), title)

    def _rows(self, book: Any, title: str) -> Iterator[tuple[int, Any]]:
        book[title].reset_dimensions()  # Some programs state a size of one cell.
        return enumerate(self._cleanup.enter_context(closing(book[title].iter_rows())), start=1)


def _cell(cell: Any) -> Any:
    if isinstance(value := cell.value, str):
        return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
    if value is None or isinstance(value, bool) or (pattern := cell.number_format) == "General":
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
