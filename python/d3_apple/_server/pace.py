"""How long an upload may take, since it holds a place in the queue while it arrives."""

import asyncio
import math
from collections.abc import AsyncIterator

from .errors import APIError

_SLOWEST_BYTES_A_SECOND = 4000  # a modem's
_PARTING_SECONDS = 3.0


class Pace:
    """Each byte buys an upload some time, up to `stall_seconds` ahead."""

    def __init__(self, stall_seconds: float) -> None:
        self._stall_seconds, self._cutoff = stall_seconds, math.inf
        self._waits: set[asyncio.Timeout] = set()

    async def kept_by(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        now = asyncio.get_running_loop().time
        credit = self._stall_seconds
        while True:
            start = now()
            try:
                async with asyncio.timeout_at(min(start + credit, self._cutoff)) as wait:
                    self._waits.add(wait)
                    try:
                        chunk = await anext(chunks, None)
                    finally:
                        self._waits.remove(wait)
            except TimeoutError:
                raise self._refusal() from None
            if chunk is None:
                return
            earned = len(chunk) / _SLOWEST_BYTES_A_SECOND
            credit = min(credit - (now() - start) + earned, self._stall_seconds)
            yield chunk

    def cut_short(self) -> None:
        """The server is stopping, so what has not arrived in a moment is dropped."""
        self._cutoff = asyncio.get_running_loop().time() + _PARTING_SECONDS
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(min(wait.when() or math.inf, self._cutoff))

    def _refusal(self) -> APIError:
        closing = {"connection": "close"}
        if self._cutoff < math.inf:
            return APIError(503, "server_error", "the server is stopping", headers=closing)
        message = (
            f"the body fell {self._stall_seconds:g} s behind the slowest pace allowed, "
            f"{_SLOWEST_BYTES_A_SECOND:,} bytes a second"
        )
        return APIError(408, "request_timeout", message, headers=closing)
