"""Parquet files, a batch of rows at a time."""

import datetime
import itertools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..._core.errors import RequestError
from ..._core.files import as_named
from .cells import as_string, plain
from .spool import Spool
from .table import Record, Table
from .writing import WriteRow, require_library

_BATCH_ROWS, _BUFFER_BYTES = 1024, 2**16
_GROUP_ROWS, _GROUP_BYTES = 8 * _BATCH_ROWS, 2**24


def read_parquet(source: str) -> Table:
    require_library("pyarrow", "Parquet")
    records = _Records(source)
    arrow = records.arrow
    return Table(arrow.schema_arrow.names, records, arrow.metadata.num_rows, arrow=arrow)


class _Records:
    def __init__(self, source: str) -> None:
        import pyarrow.parquet

        self._source = source
        with self._reading():
            # Opened here, since Arrow would take a name such as s3://... for a place to connect to.
            weakref.finalize(self, (file := as_named(source).open("rb")).close)
            self.arrow = pyarrow.parquet.ParquetFile(
                file, buffer_size=_BUFFER_BYTES, pre_buffer=False
            )

    def __iter__(self) -> Iterator[Record]:
        numbers = itertools.count(1)
        with self._reading():
            for batch in _read_batches(self.arrow):
                for cells in zip(*map(_values, batch.columns), strict=True):
                    yield Record(next(numbers), cells)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        import pyarrow

        try:
            yield
        except (pyarrow.ArrowException, OSError, KeyError, ValueError, OverflowError) as error:
            if reason := getattr(error, "strerror", None):
                raise RequestError(f"cannot read {self._source}: {reason}") from None
            advice = "is damaged, or is not Parquet; write it again"
            raise RequestError(f"{self._source} {advice}") from None


def _read_batches(arrow: Any) -> Iterator[Any]:
    """Fewer rows at a time if they are large, as they are with images in them."""
    about = arrow.metadata
    size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    rows = max(1, min(_BATCH_ROWS, _GROUP_BYTES * about.num_rows // max(1, size)))
    yield from filter(len, arrow.iter_batches(rows, use_threads=False))


def _values(column: Any) -> list[Any]:
    try:
        return list(column.to_pylist(maps_as_pydicts="strict"))
    except (ValueError, OverflowError):  # a time that Python cannot hold, such as in nanoseconds
        return list(column.cast("string").to_pylist())


@contextmanager
def writing(path: Path, columns: Sequence[str], arrow: Any = None) -> Iterator[WriteRow]:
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

    sources: Iterator[Any] = _read_batches(arrow) if arrow else itertools.repeat(())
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
