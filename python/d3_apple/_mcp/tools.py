"""The two tools. Their work is done on other threads, and dropped if its call is cancelled."""

import asyncio
import warnings
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from .._core.errors import D3Warning, RequestError, naming
from .._core.jobs import Job, Worker
from .._core.types import Response
from .._media.containers import plain_path
from .._media.sources import Source
from .._media.video_files import cut_short
from .._model import Model
from .._tools.search import Footage, Search
from .._tools.search.spans import Span, held_by_one_frame, timecode
from .._watch.rules import Rule, from_tables
from .._watch.settings import Settings
from .access import Access, as_unicode
from .schemas import DecideArguments, FindArguments, Found, FoundSpan, Problem

T = TypeVar("T")

MOST_NOTES = 20  # problems, or warnings, in one result
_SECONDS_BETWEEN_REPORTS = 1.0
_SECONDS_TO_UNWIND = 5.0
_QUESTION = "noul1"


class Progress:
    """How far a call has come. Any thread may set it, and clients restart their timeouts by it."""

    def __init__(self, send: Callable[[float, float | None, str | None], Awaitable[None]]) -> None:
        self._send, self._sent = send, 0.0
        self.done, self.message = 0.0, "working"
        self.total: float | None = None

    async def report(self) -> None:
        self._sent = round(max(self.done, self._sent + 0.001), 3)  # The protocol wants it to rise.
        await self._send(self._sent, self.total and max(self.total, self._sent), self.message)

    async def until(self, future: Future[T]) -> T:
        """Report until there is a result. Cancelling this does not cancel the future."""
        outcome = asyncio.wrap_future(future)
        outcome.add_done_callback(lambda _: outcome.cancelled() or outcome.exception())
        while not (await asyncio.wait([outcome], timeout=_SECONDS_BETWEEN_REPORTS))[0]:
            await self.report()
        return outcome.result()


class Tools:
    """The model loads at the first call, since a client starts every server that it knows."""

    def __init__(self, load: Callable[[], Model], access: Access, caveat: str = "") -> None:
        self._load, self.access, self.caveat = load, access, caveat
        self._loading: Future[Model] | None = None
        self._running: dict[Job[Any], Future[None]] = {}  # each with the end of its thread

    async def decide(self, call: DecideArguments, progress: Progress) -> Response:
        def read(items: Sequence[str]) -> list[Source]:
            return [self.access.item(item) for item in items]

        images, videos = await self._run(lambda: (read(call.images), read(call.videos)), progress)
        for key, question in call.questions.items():
            if isinstance(question, dict) and not question.get("instructions"):
                message = f"question {key!r} has no `instructions`, which is where its words go"
                warnings.warn(message, D3Warning, stacklevel=1)
        model = await self._model(progress)
        ask = partial(model.system_one, call.state, call.questions, images, videos)
        return await self._run(ask, progress)

    async def find(self, call: FindArguments, progress: Progress) -> dict[str, Any]:
        settings = Settings(
            window=call.window,
            step=call.step,
            rate=call.rate,
            crop=call.crop,
            skip_still=call.skip_still or None,
        )
        rules = _rules(call, settings)
        videos = await self._run(
            lambda: [video for typed in call.videos for video in self.access.videos(typed)],
            progress,
        )
        model = await self._model(progress)

        def search() -> Found:
            with ExitStack() as cleanup:
                files = dict(_files(videos, cleanup))
                return _found(
                    Search(files.items(), rules, settings), model, call.max_spans, progress
                )

        found = await self._run(search, progress)
        await progress.report()
        return found.model_dump()

    def close(self) -> None:
        """OpenCV aborts a process that exits while it decodes, so the work must unwind first."""
        running = self._running.copy()
        for job in running:
            job.cancel()
        wait(running.values(), _SECONDS_TO_UNWIND)
        if self._loading and self._loading.done() and not self._loading.exception():
            self._loading.result().close()

    async def _model(self, progress: Progress) -> Model:
        """A download outlives the call that began it, and one that failed is tried again."""
        if self._loading is None or (self._loading.done() and self._loading.exception()):
            self._loading = (worker := Worker("d3-load")).submit(self._load)
            worker.stop()
        before, progress.message = progress.message, "loading the model, which may need a download"
        model = await progress.until(self._loading)
        progress.message = before
        return model

    async def _run(self, work: Callable[[], T], progress: Progress) -> T:
        worker = Worker("d3-tool")
        job = worker.submit(work)
        self._running[job] = ended = worker.submit(lambda: None)
        ended.add_done_callback(lambda _: self._running.pop(job))
        worker.stop()
        try:
            return await progress.until(job)
        finally:
            job.cancel()


def _rules(call: FindArguments, settings: Settings) -> dict[str, Rule]:
    if not call.question and not call.rules:
        raise RequestError("say what to find, in `question` or `rules`")
    tables = {
        n: {"question": one} if isinstance(one, str) else one for n, one in call.rules.items()
    }
    if not call.question:
        return from_tables(tables)
    if _QUESTION in call.rules:
        raise RequestError(f"{_QUESTION} is the name of `question`'s rule; rename the other")
    rules = from_tables({**tables, _QUESTION: {"question": call.question}})
    return rules | {_QUESTION: held_by_one_frame(rules[_QUESTION], settings)}


def _files(videos: Sequence[tuple[str, Source]], cleanup: ExitStack) -> Iterator[tuple[str, Path]]:
    for number, (name, source) in enumerate(videos, 1):
        if isinstance(source, bytes):
            with naming(name := f"{name} ({number})"):
                source = cleanup.enter_context(plain_path(source))
        yield as_unicode(name), source


def _found(search: Search, model: Model, most: int, progress: Progress) -> Found:
    spans: list[FoundSpan] = []
    progress.total = round(search.total_seconds, 3) or None
    with closing(search.run(model)) as run:
        for news in run:
            if isinstance(news, Span):
                spans.append(FoundSpan.model_validate(news.as_row()))
            elif not isinstance(news, Footage):
                progress.done = news
                progress.message = f"{timecode(news)} of video searched; spans: {len(spans):,}"
            if len(spans) > most:
                break
    problems = [
        Problem(file=one.name, message=one.problem or cut_short(one.seconds))
        for one in search.footage
        if one.problem or one.is_cut_short
    ]
    return Found(
        spans=spans[:most],
        truncated=len(spans) > most,
        files=sum(one.is_finished for one in search.footage),
        seconds=round(sum(one.seconds for one in search.footage), 3),
        looks_skipped=search.looks["still"],
        problems=problems[:MOST_NOTES],
        problem_count=len(problems),
    )
