"""The queue: a request is read, its media are decoded, and the model's scheduler runs it.

All counting happens on the event loop, so none of it needs a lock.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TypeVar

from .._core.jobs import Job, result_of
from .._core.types import Response
from .._host.prepared import Prepared
from .errors import APIError
from .service import Answered, Decoded, Parsed, Service

# Requests with media that are being decoded, wait decoded, or are running; and as many long texts.
# Decoded, they are many times their bodies' size, so the bound on bytes alone would not hold them.
DECODED_PLACES = 4
_READERS = 4
_LONGEST_RETRY_SECONDS = 10  # the official client gives up at once on a long wait

Result = TypeVar("Result")


class Pipeline:
    def __init__(
        self, service: Service, most_requests: int, most_bytes: int, *, batch: bool
    ) -> None:
        self.requests = self.bytes = 0
        self._most_requests, self._most_bytes = most_requests, most_bytes
        self._media_places = asyncio.Semaphore(DECODED_PLACES)
        self._long_text_places = asyncio.Semaphore(DECODED_PLACES)
        self._readers = ThreadPoolExecutor(_READERS, "d3-read")
        self._decoders = ThreadPoolExecutor(DECODED_PLACES, "d3-decode")
        self._next_turn = asyncio.Lock()
        self._service, self._batch = service, batch
        self._usual_seconds = 0.0  # that the model spends on one request

    @contextmanager
    def admit(self) -> Iterator[Callable[[int], None]]:
        """Hold a place in the queue. The function that this gives claims bytes as they arrive."""
        claimed = 0

        def claim(size: int) -> None:
            nonlocal claimed
            if self.bytes + size > self._most_bytes:
                raise self._full(f"{self._most_bytes:,} bytes")
            claimed += size
            self.bytes += size

        if self.requests >= self._most_requests:
            raise self._full(f"{self._most_requests:,} requests")
        self.requests += 1
        try:
            yield claim
        finally:
            self.requests -= 1
            self.bytes -= claimed

    async def process(self, body: bytes | bytearray, content_type: str) -> Answered:
        """Cancelling this stops the work, wherever it has got to."""
        read = partial(self._service.read, body, content_type)
        request: Decoded | Parsed | None = await _on_thread(self._readers, read)
        if isinstance(request, Decoded) and not self._is_long(*request.prepared):
            return await self._run(request)
        places = self._media_places if isinstance(request, Parsed) else self._long_text_places
        if places.locked():
            request = None  # It waits as bytes, and is read again.
        async with places:
            request = request or await _on_thread(self._readers, read)
            if isinstance(request, Parsed):
                request = await _on_thread(self._decoders, partial(self._service.decode, request))
            return await self._run(request)

    def close(self) -> None:
        for threads in self._readers, self._decoders:
            threads.shutdown(cancel_futures=True)

    async def _run(self, decoded: Decoded) -> Answered:
        responses = []
        if not self._is_long(*decoded.prepared):
            responses = await self._run_together(decoded.prepared)
        else:
            for turn in self._service.model.scheduler.grouped(decoded.prepared):
                if self._is_long(*turn):
                    responses.append(await self._run_in_turns(*turn))
                    continue
                async with self._next_turn:
                    responses += await self._run_together(turn)
        seconds = sum(one.seconds["vision"] + one.seconds["text"] for one in decoded.prepared)
        self._usual_seconds += (seconds - self._usual_seconds) / 8
        return self._service.answer(decoded, responses)

    async def _run_together(self, states: list[Prepared]) -> list[Response]:
        scheduler = self._service.model.scheduler
        with scheduler.paused() if states[1:] else nullcontext():
            jobs = deque(scheduler.submit(prepared, batch=self._batch) for prepared in states)
        try:
            return [await result_of(jobs.popleft()) for _ in states]
        finally:
            while jobs:
                jobs.popleft().cancel()

    async def _run_in_turns(self, prepared: Prepared) -> Response:
        """All long requests together queue one turn at a time, so others wait for one at most."""
        turns = self._service.model.scheduler.turns(prepared)
        while True:
            async with self._next_turn:
                if response := await result_of(next(turns)):
                    return response

    def _is_long(self, *states: Prepared) -> bool:
        return self._service.model.scheduler.is_long(*states)

    def _full(self, bound: str) -> APIError:
        half_drained = math.ceil(self._usual_seconds * self.requests / 2)
        wait = min(max(half_drained, 1), _LONGEST_RETRY_SECONDS)
        message = f"the queue is full ({bound}); try again in {wait} s"
        return APIError(429, "rate_limit_error", message, headers={"retry-after": str(wait)})


async def _on_thread(threads: ThreadPoolExecutor, work: Callable[[], Result]) -> Result:
    job = Job(work)
    running = threads.submit(job.run)
    try:
        return await result_of(job)
    except asyncio.CancelledError:
        if not running.cancel():  # Its memory counts against the bounds until it has unwound.
            await asyncio.wrap_future(running)
        raise
    finally:
        del job
