"""Excel workbooks, a row at a time."""

import datetime
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from ..._core.errors import D3Warning, RequestError
from .cells import Formatted, as_string, is_dated

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_576, 16_384, 32_767
WRITE_INSTEAD = "write .csv or .parquet"
_MOST_DIGITS = 15
_DATE_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_CREATED = datetime.datetime(2000, 1, 1)  # so that the same rows make the same bytes


@contextmanager
def writing(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Sequence[Any]], None]]:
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
