"""The model's one queue. It takes the oldest request, and with it any that can share its pass."""

import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import Context
from functools import partial

from .._core.jobs import Job, Worker
from .._core.types import Response
from .prepared import Prepared
from .runner import Runner

# Enough rows to keep a matrix product busy, and few enough that the first request waits little.
BATCH_TOKENS = 1024
# A token of a model narrower than this is so little work that more of them fit in the same wait.
_BUSY_WIDTH = 256
# A longer prompt gains little, and the steps that mix tokens would pad the others to its length.
_PROMPT_TOKENS = 192
# Each turn computes the prefix again, so shorter ones would waste more than they spare others.
TURN_TOKENS = 16_384


class Scheduler:
    def __init__(self, runner: Runner, width: int) -> None:
        self._batch_tokens = BATCH_TOKENS * max(_BUSY_WIDTH // width, 1)
        self._runner, worker = runner, Worker("d3-model")
        self._put, self.call = worker.put, worker.call
        self._batchable: dict[Job[Response], Prepared] = {}  # waiting, oldest first
        weakref.finalize(self, worker.stop).atexit = False

    def submit(self, prepared: Prepared, *, batch: bool) -> Job[Response]:
        """With `batch`, a short text may share a pass, which changes its last digits."""
        if not (batch and self.can_batch(prepared)):
            return self._put(Job(partial(self._runner.run, prepared)))
        job = Job(partial(self._run_with_others, prepared))
        self._batchable[job] = prepared
        job.add_done_callback(self._batchable.pop)  # type: ignore[arg-type]
        return self._put(job)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """What is submitted meanwhile waits for the rest, so the first does not run alone."""
        resumed = threading.Event()
        self._put(Job(resumed.wait))
        try:
            yield
        finally:
            resumed.set()

    def is_long(self, *requests: Prepared) -> bool:
        return sum(prepared.tokens for prepared in requests) > TURN_TOKENS

    def grouped(self, requests: Iterable[Prepared]) -> list[list[Prepared]]:
        """In order, as many at a time as make one turn. A long request is alone in its group."""
        groups, room = list[list[Prepared]](), -1
        for prepared in requests:
            if prepared.tokens > room:
                groups.append([])
                room = TURN_TOKENS
            groups[-1].append(prepared)
            room -= prepared.tokens
        return groups

    def turns(self, prepared: Prepared) -> Iterator[Job[Response | None]]:
        """A few questions at a time. Take each job when the last is done, until one responds."""
        steps = self._runner.run_in_turns(prepared, TURN_TOKENS)
        while True:
            yield self._put(Job(partial(next, steps)))

    def can_batch(self, prepared: Prepared) -> bool:
        lengths = [] if prepared.visuals else prepared.prompt_lengths()
        is_short = 0 < sum(lengths) <= BATCH_TOKENS and max(lengths) <= _PROMPT_TOKENS
        return is_short and self._runner.gains_by_batching

    def _run_with_others(self, first: Prepared) -> Response:
        others, room = {}, self._batch_tokens - first.tokens
        for job, prepared in self._batchable.copy().items():
            if prepared is not first and prepared.tokens <= room:
                others[job], room = prepared, room - prepared.tokens
        if not others:
            return self._runner.run(first)
        # In a context of its own, or cancelling the first would cancel the pass for them all,
        # and whatever the others' callbacks ask.
        return Context().run(self._run_batch, first, others)

    def _run_batch(self, first: Prepared, others: dict[Job[Response], Prepared]) -> Response:
        try:
            response, *rest = self._runner.run_batch([first, *others.values()])
        except Exception as error:
            for job in others:
                job.fail(error)
            raise
        for job, theirs in zip(others, rest, strict=True):
            job.finish(theirs)
        return response
