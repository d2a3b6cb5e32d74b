"""A run's results as a table, and as a tally."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from ..._core.errors import RequestError
from .rows import RowFile
from .table import Table, folded, free_name
from .writing import PARQUET_SUFFIXES, table_writer

Result: TypeAlias = Mapping[str, Any]  # a response, or {"error": message}

_MOST_COUNTED = 300  # questions and answers: rows that bring their own may share none
_MOST_SHOWN = 8


def errors_of(result: Result) -> list[str]:
    if "error" in result:
        return [result["error"]]
    answers = result["answers"].items()
    return [f"question {key!r}: {one['message']}" for key, one in answers if "error" in one]


def check_fits(path: Path, file: RowFile) -> None:
    """Refuse, before any row is asked, a table whose own cells the output could not hold."""
    if path.suffix.lower() != ".xlsx" or not file.table:
        return
    from .xlsx import MOST_CHARACTERS, MOST_ROWS, WRITE_INSTEAD, is_too_long

    if file.table.total >= MOST_ROWS:
        raise RequestError(f"XLSX holds {MOST_ROWS:,} rows at most; {WRITE_INSTEAD}")
    for row in file:
        if any(map(is_too_long, row.cells)):
            limit = f"a cell is over the {MOST_CHARACTERS:,} characters that XLSX holds"
            raise RequestError(f"{file.place(row)}: {limit}; {WRITE_INSTEAD}")


def write_answers(
    path: Path, table: Table, ids: Iterable[str], results: Callable[[], Iterable[Result]]
) -> dict[str, str]:
    """Write the table's first rows, one for each result. Return the ids that had to be renamed.

    The table's own columns come first, then one for each question, the details, and "error".
    """
    details: dict[str, dict[tuple[str, str], None]] = {key: {} for key in ids}
    for result in results():
        for key, answer in result.get("answers", {}).items():
            details.setdefault(key, {}).update(dict.fromkeys(_cells(answer)))
    taken = set(map(folded, table.keys))

    def claim(name: str) -> str:
        taken.add(folded(name := free_name(name, taken)))
        return name

    names = {key: claim(key) for key in details}
    columns = {(key, ("", "")): name for key, name in names.items()}
    for key, parts in details.items():
        columns |= {(key, part): claim(f"{names[key]}.{part[1]}") for part in parts if part[1]}
    own = table.keys if path.suffix.lower() in PARQUET_SUFFIXES else table.header
    header = [*own, *columns.values(), claim("error")]
    with table_writer(
        path, header, byte_order_mark=table.byte_order_mark, arrow=table.arrow
    ) as write:
        for result, record in zip(results(), table.records, strict=False):
            cells = {key: _cells(answer) for key, answer in result.get("answers", {}).items()}
            ours = (cells.get(key, {}).get(part) for key, part in columns)
            write([*record.cells, *ours, "; ".join(errors_of(result)) or None])
    return {key: name for key, name in names.items() if name != key}


def _cells(answer: Mapping[str, Any]) -> dict[tuple[str, str], Any]:
    """The answer's value under ("", ""), then its details, for any type of answer."""
    if "error" in answer:
        return {}
    kind, legend = answer["type"], answer.get("legend", {})
    cells = {("", ""): answer.get(kind)}
    if legend:
        cells["detail", "level"] = _verdict(answer)
    for name, value in answer.items():
        if name not in ("type", kind, "legend", "probabilities"):
            cells["detail", name] = value
    if isinstance(parts := answer.get(kind), dict):
        cells |= {("part", name): value for name, value in parts.items()}
    for key, probability in answer.get("probabilities", {}).items():
        cells["part", legend.get(key, key)] = probability
    return cells


def _verdict(answer: Mapping[str, Any]) -> str:
    if answer["type"] == "noul":
        return "yes" if answer["noul"] >= 0.5 else "no"
    if not (probabilities := answer.get("probabilities")):
        return "answered"
    key = max(probabilities, key=probabilities.__getitem__)
    return str(answer.get("legend", {}).get(key, key))


class Tally:
    """How often each answer was the likeliest, and why rows failed. Its memory is bounded."""

    def __init__(self) -> None:
        self.rows = self.failed = 0
        self._answers = defaultdict[str, Counter[str]](Counter)
        self._errors = Counter[str]()

    def add(self, result: Result) -> None:
        self.rows += 1
        if errors := errors_of(result):
            self.failed += 1
            # What comes before the last colon says where, and differs from row to row.
            _count(self._errors, errors[0].partition("; ")[0].rpartition(": ")[2])
        for key, answer in result.get("answers", {}).items():
            if "error" not in answer and (
                key in self._answers or len(self._answers) < _MOST_COUNTED
            ):
                _count(self._answers[key], _verdict(answer))

    def lines(self) -> Iterator[str]:
        for key, counts in list(self._answers.items())[: 3 * _MOST_SHOWN]:
            yield f"{key}: {_commonest(counts, '{count:,} {name}', ', ')}"
        if self._errors:
            yield f"{self.failed:,} failed: {_commonest(self._errors, '{name} ({count:,})', '; ')}"
        yield f"{self.rows - self.failed:,} of {self.rows:,} rows answered in full"


def _count(counts: Counter[str], name: str) -> None:
    counts[name if name in counts or len(counts) < _MOST_COUNTED else "others"] += 1


def _commonest(counts: Counter[str], form: str, separator: str) -> str:
    shown = counts.most_common(_MOST_SHOWN)
    if rest := counts.total() - sum(count for _, count in shown):
        shown.append(("others", rest))
    return separator.join(form.format(name=name, count=count) for name, count in shown)
