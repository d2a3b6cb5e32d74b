"""The queue: requests wait as bytes, a few are decoded ahead, and the model's scheduler runs them.

All counting happens on the event loop, so none of it needs a lock.
"""

import asyncio
import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from .errors import APIError
from .service import Answered, Decoded, Service

# Requests that are being decoded, wait decoded, or are running. Pixels are many times the size of
# the files that they came from, so the bound on bytes alone would not hold them.
DECODED_PLACES = 4
_LONGEST_RETRY_SECONDS = 10  # the official client gives up at once on a long wait

Result = TypeVar("Result")


class Pipeline:
    def __init__(
        self, service: Service, most_requests: int, most_bytes: int, *, batch: bool
    ) -> None:
        self.requests = self.bytes = 0
        self._most_requests, self._most_bytes = most_requests, most_bytes
        self._places = asyncio.Semaphore(DECODED_PLACES)
        self._decoders = ThreadPoolExecutor(DECODED_PLACES, "d3-decode")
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
        """Cancelling this drops the request, unless it is being decoded."""
        async with self._places:
            decoded = await _result(self._decoders.submit(self._service.decode, body, content_type))
            if not (self._batch and self._service.model.scheduler.can_batch(decoded.prepared)):
                return await self._run(decoded)
        # A few hundred tokens need no place, and so enough of them can wait to fill a batch.
        return await self._run(decoded)

    async def _run(self, decoded: Decoded) -> Answered:
        scheduler, prepared = self._service.model.scheduler, decoded.prepared
        response = await _result(scheduler.submit(prepared, batch=self._batch))
        seconds = prepared.seconds["vision"] + prepared.seconds["text"]
        self._usual_seconds += (seconds - self._usual_seconds) / 8
        return self._service.answer(decoded, response)

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)

    def _full(self, bound: str) -> APIError:
        half_drained = math.ceil(self._usual_seconds * self.requests / 2)
        wait = min(max(half_drained, 1), _LONGEST_RETRY_SECONDS)
        message = f"the queue is full ({bound}); try again in {wait} s"
        return APIError(429, "rate_limit_error", message, headers={"retry-after": str(wait)})


async def _result(job: Future[Result]) -> Result:
    outcome = asyncio.wrap_future(job)
    try:
        await asyncio.wait([outcome])
    except asyncio.CancelledError:
        # A thread cannot be stopped, and its memory counts against the bounds until it ends.
        job.cancel()
        await asyncio.gather(outcome, return_exceptions=True)
        raise
    try:
        return outcome.result()
    finally:
        del job, outcome  # or an error's traceback would hold its body in a reference cycle
