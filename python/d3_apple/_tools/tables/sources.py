"""Opening whatever holds the rows: a request file, a table, a pipe, or media in folders."""

import codecs
import itertools
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._core.errors import D3Warning, RequestError, naming
from ..._core.files import read_lines, source_name
from ..._core.limits import Limits
from .cells import as_json, data_url, is_empty
from .columns import Picks, pick_columns
from .delimited import SEPARATOR_LINE, read_delimited
from .folders import media_files, media_kind
from .rows import REQUEST_SUFFIXES, Row, RowFile, file_on_disk, is_csv, read_rows
from .spool import Spool
from .table import Record, Table
from .writing import DELIMITERS, OTHER_WORKBOOKS, PARQUET_SUFFIXES

_WORKBOOKS = (".xlsx", ".xlsm")
_HEAD_CHARACTERS = 2**16
_TITLE_LINES = 4
_YAML_START = re.compile(r"""---|[%#]|- |["']?[\w-]+["']?\s*:(\s|$)""")
_JSON_START = re.compile(r"\{|\[\s*(\{|\Z)")
_BINARY_START = ("PK\x03\x04", "PAR1\x15")
_LINE_END = re.compile(r"\r\n?\Z")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True)
class Text:
    """A file of text, with enough of it read to tell what it holds."""

    source: str
    head: str
    lines: Iterator[str]  # all of them, with their own endings

    @classmethod
    def open(cls, source: str) -> "Text":
        lines, head, size = read_lines(source, newline=""), [], 0
        for line in lines:
            head.append(line)
            # A writer of JSON Lines may be waiting for answers.
            is_json = not size and _JSON_START.match(line.lstrip())
            if is_json or (size := size + len(line.strip())) >= _HEAD_CHARACTERS:
                break
        return cls(source, "".join(head).lstrip(), itertools.chain(head, lines))

    @property
    def is_json(self) -> bool:
        return bool(_JSON_START.match(self.head))

    @property
    def is_csv(self) -> bool:
        return bool(SEPARATOR_LINE.match(self.head)) or is_csv(self.head)

    @property
    def holds_csv(self) -> bool:
        """Whether it is CSV, though perhaps ragged, under a title, or without a header."""
        lines = [line for line in self.head.splitlines(keepends=True) if line.strip()]
        below = ("".join(lines[count:]) for count in range(_TITLE_LINES + 1))
        is_other = self.is_json or _YAML_START.match(self.head)
        return self.is_csv or (not is_other and any(is_csv(text, roughly=True) for text in below))

    def plain_lines(self) -> Iterator[str]:
        return (_LINE_END.sub("\n", line) if "\r" in line[-2:] else line for line in self.lines)


def open_rows(
    source: str | Text, limits: Limits, picks: Picks, question_ids: Collection[str]
) -> RowFile:
    """The rows of a file, or of standard input for "-". A `Text` is taken to hold rows.

    A table's rows are asked `question_ids`. Without any, its columns are a request's fields.
    """
    name = source if isinstance(source, str) else source.source
    path, opened = file_on_disk(name), _open(source, limits, picks)
    if picks.header is not None and (isinstance(opened, RowFile) or opened.arrow):
        raise RequestError("--header is for CSV, TSV and XLSX; leave it out")
    if isinstance(opened, RowFile):
        if not picks.names:
            return opened
        opened = _records_as_table(opened)
    name, folder = source_name(name), path.parent if path else Path.cwd()
    with naming(name):
        rows: Iterable[Row]
        if question_ids:
            rows = pick_columns(opened, picks, question_ids, folder)
        elif picks.names or not (opened.arrow or opened.find("questions")):
            raise RequestError("a table needs a question: --noul, --choice, --score or --questions")
        else:
            rows = RequestRows(opened)
            _warn_of_structs(opened)
    if not opened.total:
        raise RequestError(f"{name} is empty, but for its header")
    return RowFile(name, folder, rows, True, opened.total, path, opened)


def _open(source: str | Text, limits: Limits, picks: Picks) -> Table | RowFile:
    suffix = Path(source).suffix.lower() if isinstance(source, str) else ""
    if picks.sheet is not None and suffix not in _WORKBOOKS:
        raise RequestError("--sheet is for an XLSX file; leave it out")
    if isinstance(source, Text):
        return _open_text(source, suffix, limits, picks, is_rows=True)
    if suffix in OTHER_WORKBOOKS:
        raise RequestError(f"{source}: {suffix} is not read; export it as XLSX or CSV")
    if suffix in REQUEST_SUFFIXES:
        return read_rows(source, limits)
    if suffix in PARQUET_SUFFIXES:
        from .parquet import read_parquet

        return read_parquet(source)
    if suffix in _WORKBOOKS:
        from .xlsx import read_workbook

        return read_workbook(source, picks.clues, picks.sheet)
    return _open_text(Text.open(source), suffix, limits, picks, is_rows=picks.imply_a_table)


def _open_text(
    text: Text, suffix: str, limits: Limits, picks: Picks, *, is_rows: bool
) -> Table | RowFile:
    name = source_name(text.source)
    if text.head.startswith(_BINARY_START):
        raise RequestError(f"{name} is not text; give it as a file that ends in .xlsx or .parquet")
    # Releases that wrote JSON Lines under any name have left some called .csv.
    is_json = text.head.startswith('{"') if suffix in DELIMITERS else text.is_json
    if is_json or not (is_rows or suffix in DELIMITERS or text.holds_csv):
        return read_rows(text.source, limits, text.plain_lines())
    table = read_delimited(name, text.lines, picks.clues, DELIMITERS.get(suffix, ","))
    if path := file_on_disk(text.source):
        with path.open("rb") as file:
            return replace(table, byte_order_mark=file.read(3).startswith(_BYTE_ORDER_MARKS))
    return table


def open_media(names: Sequence[str]) -> RowFile:
    """A row for each image and video of the files, folders and globs."""
    files = media_files(names, only_media=True)
    table = Table(["file"], _MediaRecords(files), len(files), "file")
    return RowFile(names[0], Path(), _MediaRows(table), True, len(files), None, table)


def kept(file: RowFile, *, as_table: bool = False) -> RowFile:
    """The file with rows that can be read again; `as_table`, with their fields as cells too."""
    if file.table:
        return file
    rows = Spool(file)
    file = replace(file, rows=rows, total=len(rows))
    if not as_table:
        return file
    table = _records_as_table(file, as_results=True)
    return replace(file, rows=_WithCells(rows, table), table=table)


def _records_as_table(file: RowFile, *, as_results: bool = False) -> Table:
    """JSON objects as records, with a column for each key that any has.

    `as_results` they have no questions, but their lines, which alone tell a broken row's place.
    """
    rows = kept(file).rows
    keys = {key: None for row in rows for key in row.fields}
    header = ["line", *(key for key in keys if key != "questions")] if as_results else [*keys]
    records = Spool[Record]()
    for row in rows:
        fields = {"line": row.line, **row.fields} if as_results else row.fields
        records.append(Record(row.line, [fields.get(key) for key in header], row.error))
    return Table(header, records, len(records), "line")


@dataclass(frozen=True)
class _WithCells:
    rows: Iterable[Row]
    table: Table

    def __iter__(self) -> Iterator[Row]:
        for row, record in zip(self.rows, self.table.records, strict=True):
            yield replace(row, cells=record.cells)


@dataclass(frozen=True)
class _MediaRecords:
    files: Sequence[str]

    def __iter__(self) -> Iterator[Record]:
        return (Record(number, [file]) for number, file in enumerate(self.files, start=1))


@dataclass(frozen=True)
class _MediaRows:
    table: Table

    def __iter__(self) -> Iterator[Row]:
        for number, [file], _ in self.table.records:
            # From the current folder, so that no name is taken for a URL or a home.
            path = os.path.join(os.curdir, file)  # noqa: PTH118 (Path would drop the dot)
            yield Row(number, {f"{media_kind(file)}s": [path]}, cells=[file])


@dataclass(frozen=True)
class RequestRows:
    """A table whose columns are a request's fields, as JSON would hold them."""

    table: Table

    def __iter__(self) -> Iterator[Row]:
        for line, cells, error in self.table.records:
            given = zip(self.table.keys, cells, strict=True)
            fields = {name: cell for name, cell in given if cell is not None}
            if not self.table.arrow:  # Text has no null, but for an empty cell.
                fields = {name: cell for name, cell in fields.items() if not is_empty(cell)}
            # Parquet writes a null wherever a row lacks a key.
            if isinstance(questions := fields.get("questions"), dict):
                fields["questions"] = {
                    key: _without_nulls(question) if isinstance(question, dict) else question
                    for key, question in _without_nulls(questions).items()
                }
            for name in fields.keys() & {"images", "videos"}:
                items = fields[name] if isinstance(fields[name], list) else [fields[name]]
                fields[name] = list(map(_media_item, items))
            yield Row(line, as_json(fields), error, cells)


def _warn_of_structs(table: Table) -> None:
    for column in table.arrow.schema_arrow if table.arrow else ():
        if column.name in ("state", "questions") and str(column.type).startswith("struct"):
            warnings.warn(
                f"{column.name} is a struct column, which gives each row the keys and options of "
                "all rows; if they differ, store state and questions as JSON text",
                D3Warning,
                stacklevel=1,
            )


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _media_item(value: object) -> object:
    """A path, or embedded bytes as a data URL. The Hub's data sets store both in one struct."""
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("path")
    return data_url(value) if isinstance(value, bytes) else value
