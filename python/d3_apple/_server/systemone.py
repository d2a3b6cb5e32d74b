"""`POST /v1/systemone`: one request, from its first byte to its answer or its client's leaving."""

import asyncio
import logging
import time
import traceback
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from .._core.errors import D3Error
from .body import read_body
from .errors import Refusal
from .metrics import Metrics
from .pipeline import Pipeline
from .service import Answered, Service

_CLIENT_LEFT = 499  # never delivered, only counted
_log = logging.getLogger("d3_apple.server")


@dataclass(frozen=True)
class SystemOne:
    service: Service
    pipeline: Pipeline
    metrics: Metrics
    stall_seconds: float

    async def handle(self, request: Request) -> Response:
        try:
            return await self._answer(request)
        except Refusal as refusal:
            return refusal.response()
        except ClientDisconnect:
            return Response(status_code=_CLIENT_LEFT)
        except asyncio.CancelledError:  # a second Ctrl-C, for which uvicorn would log a traceback
            return Refusal(503, "server_error", "the server is stopping").response()
        except Exception as error:
            return _our_fault(error, request.scope["request_id"]).response()

    async def _answer(self, request: Request) -> Response:
        service, content_type = self.service, request.headers.get("content-type", "")
        with self.pipeline.admit() as claim:
            body = await read_body(request, service.limits, claim, self.stall_seconds)
            start = time.perf_counter()
            answered = await _while_connected(request, self.pipeline.process(body, content_type))
        total = time.perf_counter() - start
        waited = max(total - sum(answered.seconds.values()), 0)
        seconds = {"queue": waited, **answered.seconds, "total": total}
        self.metrics.answered(answered.response, seconds)
        timing = ", ".join(f"{stage};dur={1000 * spent:.2f}" for stage, spent in seconds.items())
        extras = {"x_warnings": answered.warnings} if answered.warnings else {}
        return JSONResponse({**answered.response, **extras}, headers={"server-timing": timing})


async def _while_connected(request: Request, work: Coroutine[Any, Any, Answered]) -> Answered:
    working = asyncio.create_task(work)
    # The body has been read, so the next message can only say that the client has gone.
    leaving = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            working.cancel()
            await asyncio.gather(working, return_exceptions=True)
            raise ClientDisconnect
        return working.result()
    finally:
        leaving.cancel()
        del working  # or a refusal's traceback would hold its body in a reference cycle


def _our_fault(error: Exception, request_id: str) -> Refusal:
    # An exception's text can quote the request, so the log gets only its type and its path.
    path = "".join(traceback.format_tb(error.__traceback__))
    _log.error("request %s failed with %s\n%s", request_id, type(error).__name__, path)
    reason = str(error) if isinstance(error, D3Error) else type(error).__name__
    return Refusal(500, "server_error", f"the server failed: {reason} (request {request_id})")
