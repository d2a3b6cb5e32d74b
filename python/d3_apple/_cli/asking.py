"""Answering one request or many rows, and sending the results where they were asked for."""

import itertools
import sys
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import BadParameter, Exit

from .._ahead import ask_ahead
from .._core.errors import D3Error, RequestError
from .._core.jobs import Worker, failed_with
from .._core.questions import check_value
from .._core.urls import is_url
from .._media import MediaOptions
from .._model import Model
from .._tools.tables.answers import Tally, errors_of
from .._tools.tables.columns import PickedRows, Picks
from .._tools.tables.failures import RowFailures
from .._tools.tables.journal import Journal
from .._tools.tables.request import REQUEST_FIELDS, Request, decoded_fields, make_request
from .._tools.tables.rows import Row, RowFile
from .._tools.tables.sources import RequestRows, kept
from .answer_files import AnswerFile, heading
from .bars import show_answers
from .options import ModelFlags
from .results import Destination, Results, RowProgress, refuse_overwriting
from .resuming import identity_of, journal_beside, loaded_mark, mark_of
from .terminal import complain, console, printable

if TYPE_CHECKING:
    from .._core.types import Response

_EMPTY = "the state is empty and there are no media, so the answers are about nothing"
_PAUSE_SECONDS = 0.02  # after which a pipe's writer may be waiting for answers


@dataclass
class _Item:
    index: int
    row: Row
    request: Request = field(default_factory=Request)


class Asking:
    """One run of `d3 ask`. The model loads only when a sound request is waiting for it."""

    def __init__(
        self, flags: ModelFlags, added: Request, destination: Destination, picks: Picks
    ) -> None:
        self._flags, self._added, self._destination, self._picks = flags, added, destination, picks
        self._limits = flags.limits()
        self._media = MediaOptions(flags.max_pixels, flags.like_upstream, self._limits)
        self._cleanup = ExitStack()
        self._model: Model | None = None
        self._journal = Journal(None, {})
        self._empty = 0  # requests; one warning is enough, however many are

    def run(self, file: RowFile | None) -> None:
        if self._destination.drawing and (self._destination.is_table or (file and file.many)):
            raise BadParameter("--draw is for one request's --image or --video, not for rows")
        with self._cleanup:
            if file and file.many:
                all_answered = self._answer_rows(file)
            elif self._destination.is_table:
                all_answered = self._answer_rows(self._as_one_row(self._only_request(file)))
            else:
                results = self._cleanup.enter_context(Results(self._destination.path))
                all_answered = self._answer_one(self._only_request(file), results)
        if not all_answered:
            raise Exit(1)

    def _only_request(self, file: RowFile | None) -> Request:
        if file is None:
            return make_request({}, Path(), self._limits, added=self._added)
        try:
            [row] = file
            return self._request(row, file)
        except RequestError as error:
            raise RequestError(f"{file.name}: {error}") from None

    def _as_one_row(self, request: Request) -> RowFile:
        self._added = Request(questions=request.questions)
        media = {"images": list(request.images), "videos": list(request.videos)}
        fields = {"state": request.state} | {name: items for name, items in media.items() if items}
        return RowFile("the request", Path(), [Row(1, fields)], False, 1)

    def _request(self, row: Row, file: RowFile) -> Request:
        if row.error:
            raise RequestError(row.error)
        fields = row.fields
        if isinstance(file.rows, RequestRows):  # Its other columns come back with the answers.
            fields = {name: fields[name] for name in REQUEST_FIELDS if name in fields}
            fields = decoded_fields(fields, self._limits)
        return make_request(fields, file.folder, self._limits, added=self._added)

    def _warn_if_empty(self, request: Request, place: str = "") -> None:
        self._empty += request.is_empty
        if request.is_empty and self._empty == 1:
            complain(f"warning: {place}{_EMPTY}")

    def _answer_one(self, request: Request, results: Results) -> bool:
        invalid = request.question_errors(self._limits)
        request.check_media(self._media)
        said = [f"question {key!r}: {message}" for key, message in invalid.items()]
        for error in said:
            complain(error)
        if len(invalid) == len(request.questions):
            return False
        if drawing := self._destination.drawing:
            from .._tools.drawing import check_drawing, draw_boxes

            refuse_overwriting(drawing, (*request.images, *request.videos), "--draw")
            check_drawing(drawing, request, self._media)
        response = request.ask(self._loaded())
        if self._destination.is_json:
            results.write(response)
        else:
            show_answers(console(), response, request.questions)
        for error in (errors := errors_of(response)):
            if error not in said:
                complain(error)
        if drawing:
            draw_boxes(drawing, request, response["answers"], self._media)
        if not errors:
            self._warn_if_empty(request)
        return not errors

    def _answer_rows(self, file: RowFile) -> bool:
        self._check_flags(file)
        destination = self._destination
        if destination.is_table or destination.resume:
            file = kept(file, as_table=destination.is_table)
        saved = self._cleanup.enter_context(self._answer_file(file))
        tally, failures = Tally(), RowFailures()
        waiting = saved.unanswered(tally)
        as_bars = not destination.is_json and sys.stdout.isatty()
        is_hidden = sys.stdout.isatty() and not destination.path
        try:
            with (
                RowProgress(file.total, hidden=is_hidden, done=tally.rows) as progress,
                closing(
                    self._submitted(file, itertools.starmap(_Item, waiting), progress)
                ) as asked,
            ):
                for item, future in asked:
                    result: dict[str, Any]
                    try:
                        with failures.row():
                            result = dict(future.result())
                    except RequestError as error:
                        result = {"error": str(error)}
                    if not as_bars:
                        saved.add(item.index, item.row, result)
                    elif "error" not in result:
                        _show_row(heading(item.row, file, self._limits), future.result(), item)
                    for problem in (problems := errors_of(result)):
                        complain(f"{file.place(item.row)}: {problem}")
                    if not problems and item.request.is_empty:
                        self._warn_if_empty(item.request, f"{file.place(item.row)}: ")
                    tally.add(result)
                    progress.advance()
        except (KeyboardInterrupt, D3Error) as error:
            if saved.keep() or isinstance(error, KeyboardInterrupt):
                verb = "stopped" if isinstance(error, D3Error) else "interrupted"
                advice = ", and --resume continues" * destination.is_file
                complain(f"{verb} after {tally.rows:,} of the rows; their results are kept{advice}")
            raise
        saved.finish(is_worth_resuming=failures.count > 0)
        if self._empty > 1 and file.table:
            complain(f"{self._empty:,} rows were empty, and their answers are among these")
        for line in tally.lines():
            complain(line)
        return not tally.failed

    def _check_flags(self, file: RowFile) -> None:
        """Say once what would be wrong with every row."""
        if self._added.questions:
            invalid = self._added.question_errors(self._limits)
            for key, message in invalid.items() if file.table else ():
                raise RequestError(f"question {key!r}: {message}")
        if (path := self._destination.path) and file.table and self._destination.is_misnamed:
            tables = ".csv, .tsv, .xlsx or .parquet"
            complain(f"warning: {path} will hold JSON Lines; a table's name ends in {tables}")
        if self._added.state is not None and isinstance(file.rows, PickedRows) and file.rows.state:
            raise BadParameter("--state would replace each row's text; pick only media columns")

    def _answer_file(self, file: RowFile) -> AnswerFile:
        destination, added = self._destination, self._added
        if destination.path and destination.is_file:
            options = [self._picks.given, mark_of(added.state, [*added.images, *added.videos])]
            identity = identity_of(file, self._flags, added.questions, options)
            journal = journal_beside(destination.path, file, identity, resume=destination.resume)
            self._journal = self._cleanup.enter_context(journal)
        return AnswerFile(destination, file, self._journal, list(added.questions), self._limits)

    def _submitted(
        self, file: RowFile, items: Iterator[_Item], progress: RowProgress
    ) -> Generator[tuple[_Item, "Future[Response]"], None, None]:
        """The rows in order, with later ones in flight meanwhile."""

        def arguments(item: _Item) -> dict[str, Any]:
            if "id" in item.row.fields:
                check_value(item.row.fields["id"], "the id", self._limits)
            item.request = self._request(item.row, file)
            return vars(item.request)

        for first in items:
            try:
                arguments(first)
                first.request.check_media(self._media)
                break
            except RequestError as error:
                yield first, failed_with(error)
        else:
            return
        model = self._loaded()
        progress.start()
        items = itertools.chain([first], items)
        groups: Iterable[Iterable[_Item]] = [items]
        if file.total is None:  # A pipe's writer may be waiting for each answer.
            groups = _bursts(items) if is_url(self._flags.model) else ([item] for item in items)
        for group in groups:
            yield from ask_ahead(model, group, arguments)

    def _loaded(self) -> Model:
        if self._model is None:
            try:
                self._model = self._cleanup.enter_context(self._flags.load())
            except RequestError as error:  # A bad option is not the first row's mistake.
                raise D3Error(str(error)) from error
            self._journal.check_model(loaded_mark(self._model))
        return self._model


def _bursts(items: Iterator[_Item]) -> Iterator[Iterator[_Item]]:
    """The items in runs, each of which ends when the next item is slow to come."""
    reader, read = Worker("d3-rows"), partial(next, items, None)
    coming = reader.submit(read)

    def burst() -> Iterator[_Item]:
        nonlocal coming
        while item := coming.result():
            coming = reader.submit(read)
            yield item
            if not wait([coming], _PAUSE_SECONDS).done:
                return

    while coming.result():
        yield burst()
    reader.stop()


def _show_row(about: dict[str, Any], response: "Response", item: _Item) -> None:
    screen = console()
    title = about.get("file") or f"line {about['line']}"
    screen.print(
        printable(f"{title}: {about['id']}" if "id" in about else title), style="underline"
    )
    show_answers(screen, response, item.request.questions)
    screen.line()
