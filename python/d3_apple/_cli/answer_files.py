"""The output of `d3 ask` for many rows, and the journal that it can be made from again.

JSON Lines grow a row at a time. A table is written whole, when the run ends or is stopped.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from .._core.errors import RequestError
from .._core.limits import Limits
from .._core.questions import check_value
from .._tools.tables.answers import Result, Tally, check_fits, write_answers
from .._tools.tables.cells import as_json
from .._tools.tables.journal import Journal
from .._tools.tables.request import media_paths
from .._tools.tables.rows import Row, RowFile
from .results import Destination, Results
from .resuming import mark_of
from .terminal import complain


def heading(row: Row, file: RowFile, limits: Limits) -> dict[str, Any]:
    """What says which row a line of JSON is about."""
    if file.is_of_media:
        return {"file": row.cells[0]}
    about: dict[str, Any] = {"line": row.line}
    if "id" in row.fields:
        with suppress(RequestError):  # which is the row's error
            check_value(row.fields["id"], "the id", limits)
            about["id"] = row.fields["id"]
    if file.table:
        about["row"] = dict(zip(file.table.keys, map(as_json, row.cells), strict=True))
    return about


class AnswerFile:
    def __init__(
        self,
        destination: Destination,
        file: RowFile,
        journal: Journal,
        question_ids: Sequence[str],
        limits: Limits,
    ) -> None:
        self._destination, self._file, self._journal = destination, file, journal
        self._ids, self._limits = question_ids, limits
        self._lines = None if destination.is_table else Results(destination.path)
        self._earlier = len(journal)  # rows of an earlier run that the lines do not have yet
        self._has_news = False
        if destination.path:
            check_fits(destination.path, file)

    def unanswered(self, tally: Tally) -> Iterator[tuple[int, Row]]:
        """The rows still to ask, each with its index. The others are checked and tallied first."""
        is_answered = bytearray(self._earlier)
        for index, row in zip(range(self._earlier), self._file, strict=False):
            if result := self._journal.result(index, self._mark(row), self._file.place(row)):
                is_answered[index] = True
                tally.add(result)
        rows = enumerate(self._file)
        return (row for row in rows if row[0] >= len(is_answered) or not is_answered[row[0]])

    def add(self, index: int, row: Row, result: Result) -> None:
        if self._destination.is_file:
            self._journal.add(index, self._mark(row), result)
            self._has_news = True
        if self._lines and index >= self._earlier:
            self._catch_up(self._lines)
            self._lines.write({**heading(row, self._file, self._limits), **result})

    def keep(self) -> bool:
        """The run has stopped. Save what it has added, and say whether it added anything."""
        if self._has_news:
            self._save()
        return self._has_news

    def finish(self, *, is_worth_resuming: bool) -> None:
        self._save()
        if not is_worth_resuming:
            self._journal.finish()
        elif self._destination.is_file:
            complain("the model failed on some rows; --resume asks those again")

    def _save(self) -> None:
        if self._lines:
            self._catch_up(self._lines)
            return
        path, table = self._destination.path, self._file.table
        assert path and table
        for key, name in write_answers(path, table, self._ids, self._journal.results).items():
            complain(f"there is a column {key!r} already, so the answers are under {name!r}")

    def _catch_up(self, lines: Results) -> None:
        if self._earlier:
            results = itertools.islice(self._journal.results(), self._earlier)
            lines.start_with(
                {**heading(row, self._file, self._limits), **result}
                for result, row in zip(results, self._file, strict=False)
            )
            self._earlier = 0

    def _mark(self, row: Row) -> str:
        return mark_of(row.fields, media_paths(row.fields, self._file.folder))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._lines:
            self._lines.__exit__(*error)
