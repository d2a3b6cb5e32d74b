"""Opening a labelled file: anything that `d3 ask` reads, or Parquet."""

import base64
import datetime
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..._core.errors import D3Error, D3Warning, RequestError
from ..._core.files import as_named
from ..._core.limits import Limits
from .cells import Spool, as_string, plain
from .rows import SHEET_SUFFIXES, Row, RowFile, read_rows

_PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
_BATCH_ROWS = 1024
_GROUP_ROWS, _GROUP_BYTES = 8 * _BATCH_ROWS, 2**24


class ParquetRows(RowFile):
    def place(self, row: Row) -> str:
        return f"{self.name}, row {row.line}"


def open_table(source: str, limits: Limits) -> RowFile:
    suffix = Path(source).suffix.lower()
    if suffix in SHEET_SUFFIXES:
        raise RequestError(f"{source}: a spreadsheet is not read; write JSON Lines or Parquet")
    if suffix not in _PARQUET_SUFFIXES:
        return read_rows(source, limits)
    rows = [Row(number, _plain(fields)) for number, fields in enumerate(_records(source), start=1)]
    if not rows:
        raise RequestError(f"{source} is empty")
    return ParquetRows(source, as_named(source).absolute().parent, rows, True, len(rows))


def _records(source: str) -> list[dict[str, Any]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise D3Error("Parquet needs the eval extra: pip install 'd3-apple[eval]'") from error
    try:
        # Opened here, since Arrow would take a name such as s3://... for a place to connect to.
        with as_named(source).open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file).read(use_threads=False)
        records: list[dict[str, Any]] = table.to_pylist(maps_as_pydicts="strict")
    except (pyarrow.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
        if reason := getattr(error, "strerror", None):
            raise RequestError(f"cannot read {source}: {reason}") from None
        raise RequestError(f"{source} is damaged, or is not Parquet; write it again") from None
    for column in table.schema:
        if column.name in ("state", "questions") and pyarrow.types.is_struct(column.type):
            warnings.warn(
                f"{column.name} is a struct column, which gives each row the keys and options of "
                "all rows; if they differ, store state and questions as JSON text",
                D3Warning,
                stacklevel=1,
            )
    return records


def _plain(fields: dict[str, Any]) -> dict[str, Any]:
    """The row as JSON would hold it. Parquet writes a null wherever a row lacks a key."""
    fields = _without_nulls(fields)
    if isinstance(questions := fields.get("questions"), dict):
        fields["questions"] = {
            key: _without_nulls(question) if isinstance(question, dict) else question
            for key, question in _without_nulls(questions).items()
        }
    for name in fields.keys() & {"images", "videos"}:
        given = fields[name]
        fields[name] = [
            _media_item(item) for item in (given if isinstance(given, list) else [given])
        ]
    return {name: _json_value(value) for name, value in fields.items()}


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _media_item(value: object) -> object:
    """A path, or embedded bytes as a data URL. The Hub's data sets store both in one struct."""
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("path")
    if isinstance(value, bytes):
        return f"data:application/octet-stream;base64,{base64.b64encode(value).decode()}"
    return value


def _json_value(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    if isinstance(
        value, bytes
    ):  # text from a writer that does not mark it; stray bytes are refused
        return value.decode(errors="surrogateescape")
    return value if isinstance(value, str | int | float | None) else str(value)  # dates, decimals


@contextmanager
def writing(
    path: Path, columns: Sequence[str], arrow: Any = None
) -> Iterator[Callable[[Sequence[Any]], None]]:
    """The rows wait on disk, since a column's type is known only after its last cell.

    `arrow` is the `ParquetFile` that the first columns came from. They are copied from it, since
    Python's values cannot hold every Arrow type.
    """
    import pyarrow
    import pyarrow.parquet

    copied = arrow.schema_arrow if arrow else pyarrow.schema([])
    rows, kinds = Spool[list[Any]](), [set[type]() for _ in columns[len(copied) :]]

    def write(cells: Sequence[Any]) -> None:
        rows.append(values := [plain(cell) for cell in cells[len(copied) :]])
        for seen, value in zip(kinds, values, strict=True):
            is_huge = type(value) is int and abs(value) >= 2**63
            seen.add(str if is_huge else type(value))

    yield write
    fields = list(map(pyarrow.field, columns[len(copied) :], map(_arrow_type, kinds)))
    schema = pyarrow.schema([*copied, *fields], copied.metadata)
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema) as writer:
        group = []
        for arrays in _batches(iter(rows), fields, arrow):
            group.append(pyarrow.RecordBatch.from_arrays(arrays, schema=schema))
            table = pyarrow.Table.from_batches(group)
            if len(table) >= _GROUP_ROWS or table.nbytes >= _GROUP_BYTES:
                writer.write_table(table)
                group.clear()
        if group:
            writer.write_table(pyarrow.Table.from_batches(group))


def _batches(rows: Iterator[list[Any]], fields: list[Any], arrow: Any) -> Iterator[list[Any]]:
    import pyarrow

    sources: Iterator[Any] = itertools.repeat(())
    if arrow:
        sources = arrow.iter_batches(_BATCH_ROWS, use_threads=False)
    for source in sources:
        if not (batch := list(itertools.islice(rows, len(source) or _BATCH_ROWS))):
            return
        arrays = source.slice(0, len(batch)).columns if arrow else []
        for field, values in zip(fields, zip(*batch, strict=True), strict=True):
            if field.type == pyarrow.string():
                values = tuple(None if value is None else as_string(value) for value in values)
            elif field.type == pyarrow.float64():
                values = tuple(None if value is None else float(value) for value in values)
            arrays.append(pyarrow.array(values, field.type))
        yield arrays


def _arrow_type(kinds: set[type]) -> Any:
    """The type that holds all of a column's values; text, if they are mixed."""
    import pyarrow

    types = {
        bool: pyarrow.bool_(),
        int: pyarrow.int64(),
        float: pyarrow.float64(),
        datetime.date: pyarrow.date32(),
        datetime.datetime: pyarrow.timestamp("us"),
        datetime.time: pyarrow.time64("us"),
        datetime.timedelta: pyarrow.duration("us"),
    }
    kinds = kinds - {type(None), *([int] if float in kinds else [])}
    return types.get(kinds.pop(), pyarrow.string()) if len(kinds) == 1 else pyarrow.string()
