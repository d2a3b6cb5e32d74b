"""Writing a table a row at a time, in the format that its name ends in.

with table_writer(Path("spans.xlsx"), ["file", "start"]) as write:
    write(["porch.mp4", 12.5])
"""

import csv
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from ..._core.errors import D3Error, RequestError
from ..._core.files import replacing, writable_folder
from .cells import as_string, guarded

WriteRow: TypeAlias = Callable[[Sequence[Any]], None]

DELIMITERS = {".csv": ",", ".tsv": "\t"}
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
TABLE_SUFFIXES = (*DELIMITERS, ".xlsx", *PARQUET_SUFFIXES)
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")


def is_table(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in TABLE_SUFFIXES


def require_library(module: str, kind: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise D3Error(f"{kind} needs the tables extra: pip install 'd3-apple[tables]'") from error


def check_table_output(path: Path) -> None:
    """Refuse now what `table_writer` would refuse after the work."""
    suffix = path.suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise RequestError(f"{path}: a table's name ends in .csv, .tsv, .xlsx or .parquet")
    if suffix == ".xlsx":
        require_library("xlsxwriter", "XLSX")
    elif suffix in PARQUET_SUFFIXES:
        require_library("pyarrow", "Parquet")
    if os.path.exists(path) and not path.is_file():  # noqa: PTH110 (pathlib raises for a long name)
        raise RequestError(f"cannot write {path}: it is not an ordinary file")
    writable_folder(path.absolute().parent)


@contextmanager
def table_writer(
    path: Path, columns: Sequence[str], *, byte_order_mark: bool = False, arrow: Any = None
) -> Iterator[WriteRow]:
    """Yield a function that takes a row: a value for each column, with None for an empty cell.

    The file appears whole when the block ends, and not at all if it raises. No text becomes a
    formula. `byte_order_mark` is for CSV and TSV, and `arrow` for Parquet: see `parquet.writing`.
    """
    check_table_output(path)
    suffix = path.suffix.lower()
    writing: AbstractContextManager[WriteRow]
    with replacing(path) as draft:
        if suffix in DELIMITERS:
            writing = _delimited(draft, columns, DELIMITERS[suffix], byte_order_mark)
        elif suffix in PARQUET_SUFFIXES:
            from . import parquet

            writing = parquet.writing(draft, columns, arrow)
        else:
            from . import xlsx

            writing = xlsx.writing(draft, columns)
        with writing as write:
            yield write


@contextmanager
def _delimited(
    path: Path, columns: Sequence[str], delimiter: str, byte_order_mark: bool
) -> Iterator[WriteRow]:
    with path.open("w", encoding="utf-8-sig" if byte_order_mark else "utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)

        def write(cells: Sequence[Any]) -> None:
            writer.writerow([guarded(as_string(cell)) for cell in cells])

        write(columns)
        yield write
