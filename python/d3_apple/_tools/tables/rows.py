"""The rows of a JSON, JSON Lines or YAML file, each with its line and its own error, if any.

What a row means is left to the caller; `request.make_request` reads it as a request.
"""

import csv
import io
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._core.errors import RequestError
from ..._core.files import as_named, checked_text, is_stream, read_lines, source_name
from ..._core.limits import Limits
from .headers import holds_data
from .json_text import TextError, json_items, json_values
from .table import Table
from .writing import OTHER_WORKBOOKS, TABLE_SUFFIXES

_LINES_SUFFIXES = (".jsonl", ".ndjson")
_YAML_SUFFIXES = (".yaml", ".yml")
REQUEST_SUFFIXES = (".json", *_LINES_SUFFIXES, *_YAML_SUFFIXES)
# Names with a bare delimiter between them, as prose has not, and nothing that opens JSON or YAML.
_CSV_HEADER = re.compile(r'(?![{\[%-]|#[^,;\t]|.*:\s)[^,;\t\n]*([,;\t])(?:"|[^\W\d]).*\n')
_SNIFFED_CHARACTERS, _SNIFFED_ROWS = 2**16, 5


@dataclass(frozen=True)
class Row:
    """The `fields` of the object that starts on `line`, or the `error` that stands for them."""

    line: int
    fields: dict[str, Any]
    error: str | None = None
    cells: Sequence[Any] = ()  # in a table


@dataclass(frozen=True)
class RowFile:
    """An open file. Unless it is a table, iterate over it once: JSON Lines are read when needed."""

    name: str
    folder: Path  # what its media paths are relative to
    rows: Iterable[Row]
    many: bool  # whether it is a list of rows, even of one, and not a single object
    total: int | None  # unknown for a pipe
    path: Path | None = None  # if it is one file on disk
    table: Table | None = None

    @property
    def is_of_media(self) -> bool:
        return self.table is not None and self.table.unit == "file"

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def place(self, row: Row) -> str:
        if self.is_of_media:
            return str(row.cells[0])
        unit = self.table.unit if self.table else "line"
        return f"{self.name}, {unit} {row.line}" if self.many else self.name


def file_on_disk(source: str | os.PathLike[str]) -> Path | None:
    is_file = source_name(source) == os.fspath(source) and (path := as_named(source)).is_file()
    return path.absolute() if is_file and not is_stream(path) else None


def read_rows(
    source: str | os.PathLike[str], limits: Limits, lines: Iterator[str] | None = None
) -> RowFile:
    """Open a file, or standard input for "-". An error that leaves no row readable is raised.

    `lines` are its lines, if it is open already.
    """
    name, lines = source_name(source), lines or read_lines(source)
    head = _first_two(lines)
    filled = [line for line in map(_bare, head) if line]
    path, suffix = file_on_disk(source), Path(source).suffix.lower()
    folder = path.parent if path else Path.cwd()
    if filled and suffix not in _YAML_SUFFIXES and _are_json_lines(filled, suffix):
        total = sum(1 for line in read_lines(source) if _bare(line)) if path else None
        streamed = _line_rows(itertools.chain(head, lines), limits)
        return RowFile(name, folder, streamed, True, total, path)
    text = "".join([*head, *lines])
    is_json = suffix == ".json" or _bare(text).startswith(("{", "["))
    if not is_json and (suffix in (*TABLE_SUFFIXES, *OTHER_WORKBOOKS) or is_csv(text)):
        raise RequestError(f"{name} holds a table, but is read as JSON Lines, JSON or YAML")
    checked_text(text, name)
    try:
        read = _json_rows if is_json and suffix not in _YAML_SUFFIXES else _yaml_rows
        rows, many = read(text, limits)
    except TextError as error:
        raise RequestError(f"{name}, line {error.line}: {error}") from None
    if not rows:
        raise RequestError(f"{name} is empty")
    return RowFile(name, folder, rows, many, len(rows), path)


def is_csv(text: str, *, roughly: bool = False) -> bool:
    """Whether the text opens with a header, and all rows (`roughly`, half) have as many fields."""
    start = io.StringIO(_bare(text[:_SNIFFED_CHARACTERS]), newline=None)
    if not (header := _CSV_HEADER.match(start.getvalue())):
        return False
    rows = filter(None, csv.reader(start, delimiter=header[1]))
    first, *rest = itertools.islice(rows, _SNIFFED_ROWS)
    alike = sum(len(row) == len(first) > 1 for row in rest)
    if roughly:
        return 2 * alike >= len(rest) > 0
    return alike == len(rest) > 0 and ":" not in header[0] and not holds_data(first[:1])


def _bare(text: str) -> str:
    return text.strip().lstrip("\ufeff")


def _first_two(lines: Iterator[str]) -> list[str]:
    """The lines up to the second that is not blank."""
    head, filled = [], 0
    for line in lines:
        head.append(line)
        if (filled := filled + bool(_bare(line))) == 2:
            break
    return head


def _are_json_lines(first_two: list[str], suffix: str) -> bool:
    first, *second = first_two
    if first == "{" or first.startswith("["):  # indented JSON, whatever the file is called
        return False
    if suffix in _LINES_SUFFIXES:
        return True
    if not second or first[0] != "{" or first.endswith((":", "[")):
        return False
    return _is_whole(first) or _is_whole(second[0])  # the first row may be the broken one


def _is_whole(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _line_rows(lines: Iterable[str], limits: Limits) -> Iterator[Row]:
    for number, line in enumerate(lines, start=1):
        try:
            values = [value for _, value in json_values(checked_text(line).rstrip("\n"), limits)]
        except RequestError as error:
            yield Row(number, {}, str(error))
        else:
            yield from (_row(number, value) for value in values)


def _json_rows(text: str, limits: Limits) -> tuple[list[Row], bool]:
    values = list(json_values(text, limits))
    is_list = len(values) == 1 and isinstance(values[0][1], list)
    rows = [_row(line, value) for line, value in (json_items(text) if is_list else values)]
    return rows, is_list or len(rows) > 1


def _yaml_rows(text: str, limits: Limits) -> tuple[list[Row], bool]:
    from .yaml_text import line_of, yaml_documents, yaml_value

    nodes = yaml_documents(text, limits)
    is_list = len(nodes) == 1 and nodes[0].tag.endswith(":seq")
    many, rows = is_list or len(nodes) > 1, []
    for node in nodes[0].value if is_list else nodes:
        try:
            rows.append(_row(line_of(node), yaml_value(node, limits)))
        except TextError as error:
            if not many:
                raise
            rows.append(Row(error.line, {}, str(error)))
    return rows, many


def _row(line: int, value: object) -> Row:
    if isinstance(value, dict):
        return Row(line, value)
    found = "text" if isinstance(value, str) else "a list" if isinstance(value, list) else value
    return Row(line, {}, f'expected an object such as {{"questions": ...}}, but found {found}')
