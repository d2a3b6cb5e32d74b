"""Answering one request or a file of them, and sending the results where they were asked for."""

import sys
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from typer import Exit

from .._core.errors import D3Error, RequestError
from .._core.jobs import failed_with
from .._core.questions import check_value
from .._core.urls import is_url
from .._media import MediaOptions
from .._tools.tables.failures import RowFailures
from .._tools.tables.request import Request, make_request
from .._tools.tables.rows import Row, RowFile, read_rows
from .bars import show_answers
from .options import ModelFlags
from .results import Results, RowProgress
from .terminal import complain, console, printable

if TYPE_CHECKING:
    from .._core.types import Response
    from .._model import Model

_ROWS_AHEAD = 32
_EMPTY = "the state is empty and there are no media, so the answers are about nothing"


class _Pending(NamedTuple):
    row: Row
    result: dict[str, Any]  # what says which row it is
    request: Request
    future: "Future[Response]"


class Asking:
    """One run of `d3 ask`. The model loads only when a sound request is waiting for it."""

    def __init__(self, flags: ModelFlags, added: Request, output: Path | None, json: bool) -> None:
        self._flags, self._added, self._output, self._json = flags, added, output, json
        self._limits = flags.limits()
        self._media = MediaOptions(flags.max_pixels, flags.like_upstream, self._limits)
        self._cleanup = ExitStack()
        self._model: Model | None = None
        self._told_of_empty = False  # once is enough, however many rows are

    def run(self, source: str | None) -> None:
        file = None if source is None else read_rows(source, self._limits)
        with Results(self._output) as results, self._cleanup:
            if file and file.many:
                all_answered = self._answer_rows(file, results)
            else:
                all_answered = self._answer_one(self._only_request(file), results)
        if not all_answered:
            raise Exit(1)

    def _only_request(self, file: RowFile | None) -> Request:
        if file is None:
            return self._request(Row(1, {}), Path())
        try:
            [row] = file
            return self._request(row, file.folder)
        except RequestError as error:
            raise RequestError(f"{file.name}: {error}") from None

    def _request(self, row: Row, folder: Path) -> Request:
        if row.error:
            raise RequestError(row.error)
        return make_request(row.fields, folder, self._limits, added=self._added)

    def _warn_if_empty(self, request: Request, place: str = "") -> None:
        if request.is_empty and not self._told_of_empty:
            self._told_of_empty = True
            complain(f"warning: {place}{_EMPTY}")

    def _answer_one(self, request: Request, results: Results) -> bool:
        invalid = request.question_errors(self._limits)
        request.check_media(self._media)
        for key, message in invalid.items():
            complain(f"question {key!r}: {message}")
        if len(invalid) == len(request.questions):
            return False
        response = request.ask(self._loaded())
        if self._json or self._output:
            results.write(response)
        else:
            show_answers(console(), response, request.questions)
        failures = _failures(response)
        for key, message in failures.items():
            if key not in invalid:
                complain(f"question {key!r}: {message}")
        if not failures:
            self._warn_if_empty(request)
        return not failures

    def _answer_rows(self, file: RowFile, results: Results) -> bool:
        as_bars = not (self._json or self._output) and sys.stdout.isatty()
        done = failed = 0
        failures = RowFailures()
        with (
            RowProgress(file.total, hidden=sys.stdout.isatty() and not self._output) as progress,
            closing(self._submitted(file, progress)) as submitted,
        ):
            try:
                for row, result, request, future in submitted:
                    try:
                        with failures.row():
                            response = future.result()
                    except RequestError as error:
                        result["error"] = str(error)
                        problems = [str(error)]
                    else:
                        result |= response
                        problems = [f"question {k!r}: {m}" for k, m in _failures(response).items()]
                        if as_bars:
                            _show_row(result, response, request)
                    if not as_bars:
                        results.write(result)
                    for problem in problems:
                        complain(f"{file.place(row)}: {problem}")
                    if not problems:
                        self._warn_if_empty(request, f"{file.place(row)}: ")
                    done, failed = done + 1, failed + bool(problems)
                    progress.advance()
            except KeyboardInterrupt:
                complain(f"interrupted after {done:,} of the rows; their results are kept")
                raise
        complain(f"{done - failed:,} of {done:,} rows answered in full")
        return not failed

    def _submitted(self, file: RowFile, progress: RowProgress) -> Generator[_Pending, None, None]:
        """The rows in order. Later ones are queued meanwhile, so that short texts share passes."""
        queue: deque[_Pending] = deque()
        # A pipe's writer may be waiting for each answer, and a server's timeout runs in its queue.
        is_in_step = file.total is None or is_url(self._flags.model)
        try:
            for row in file:
                queue.append(last := self._submit(row, file.folder, progress))
                has_media = last.request.images or last.request.videos  # large once decoded
                ahead = 0 if is_in_step else 1 if has_media else _ROWS_AHEAD
                while queue and (len(queue) > ahead or queue[0].future.done()):
                    yield queue[0]
                    queue.popleft()
            yield from queue
        finally:
            for pending in queue:
                pending.future.cancel()

    def _submit(self, row: Row, folder: Path, progress: RowProgress) -> _Pending:
        result: dict[str, Any] = {"line": row.line}
        try:
            if "id" in row.fields:
                check_value(row.fields["id"], "the id", self._limits)
                result["id"] = row.fields["id"]
            request = self._request(row, folder)
            if self._model is None:
                request.check_media(self._media)
        except RequestError as error:
            return _Pending(row, result, Request(), failed_with(error))
        model = self._loaded()
        progress.start()
        return _Pending(row, result, request, model.submit(**vars(request)))

    def _loaded(self) -> "Model":
        if self._model is None:
            try:
                self._model = self._cleanup.enter_context(self._flags.load())
            except (
                RequestError
            ) as error:  # a bad option is not the mistake of the row that came first
                raise D3Error(str(error)) from error
        return self._model


def _failures(response: "Response") -> dict[str, str]:
    answers: dict[str, Any] = response["answers"]
    return {key: answer["message"] for key, answer in answers.items() if "error" in answer}


def _show_row(result: dict[str, Any], response: "Response", request: Request) -> None:
    screen = console()
    title = f"line {result['line']}" + (f": {result['id']}" if "id" in result else "")
    screen.print(printable(title), style="underline")
    show_answers(screen, response, request.questions)
    screen.line()
