"""Following a source to its end: its windows' events, its outages, and the model's."""

import time
from collections.abc import Callable, Generator
from concurrent.futures import wait
from contextlib import ExitStack, closing
from functools import partial
from typing import Literal

from .._core.errors import D3Error, RequestError
from .._core.jobs import Worker
from .evaluator import Answers, Caller, RuleEvaluator
from .events import Event, SourceEvent
from .sources import Source, Status

_POLL_SECONDS = 0.05


class _Overtaken(Exception):
    """The source went offline during a look, and that cannot wait for the answer."""


def follow(source: Source, evaluator: RuleEvaluator) -> Generator[Event, None, None]:
    """Every event, with a `look` for whatever was asked. Closing this lets go of the source."""
    tally, is_blind = evaluator.schedule.tally, False
    with ExitStack() as cleanup:
        if source.is_live:
            cleanup.callback((looker := Worker("d3-look")).stop)
            evaluator.is_lenient = True
            evaluator.call = partial(_call_until_outage, looker, source, evaluator.call)
        for news in cleanup.enter_context(closing(source.windows(evaluator.sampler))):
            # Rules run on a clock that cannot jump, and live events are dated by the wall's.
            epoch = time.time() - time.monotonic() if source.is_live else 0
            status = partial(_source_event, source, round(epoch + news.time, 3))
            if isinstance(news, Status):
                evaluator.schedule.interrupt()
                yield status("offline" if news.reason else "online", news.reason)
                continue
            is_first = not tally["made"]
            failure: Exception | None
            try:
                events, failure = evaluator.look(news, epoch), evaluator.failure()
            except _Overtaken:
                continue
            except (D3Error, MemoryError) as error:
                events, failure = [], error
            if failure and (not source.is_live or (is_first and isinstance(failure, RequestError))):
                raise failure
            if failure and not is_blind:
                is_blind = True
                yield status("blind", str(failure) or "out of memory")
            elif events and is_blind and not failure:
                is_blind = False
                yield status("sighted", None)
            del failure  # whose traceback holds a failed pass's arrays
            for event in events:
                if event["event"] == "look" and source.is_live:
                    event["age"] = round(epoch + time.monotonic() - event["time"], 3)
                yield event


def _call_until_outage(
    looker: Worker, source: Source, call: Caller, ask: Callable[[], Answers]
) -> Answers:
    """Ask on another thread, so that a long look cannot hold back the news of an outage."""
    job = looker.submit(partial(call, ask))
    try:
        while not wait([job], _POLL_SECONDS).done:
            if source.has_overdue_status():
                raise _Overtaken
        return job.result()
    finally:
        job.cancel()


def _source_event(
    source: Source,
    time: float,
    kind: Literal["offline", "online", "blind", "sighted"],
    reason: str | None,
) -> SourceEvent:
    event = SourceEvent(event=kind, time=time, source=source.name)
    return {**event, "reason": reason} if reason else event
