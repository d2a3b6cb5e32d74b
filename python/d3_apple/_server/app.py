"""The routes."""

import asyncio
import base64
import logging
import time
import traceback
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from .. import _sample
from .._core import __version__
from .._core.calibration import CALIBRATED_HEADER
from .._core.errors import D3Error
from .body import read_body
from .errors import APIError
from .guard import Guard
from .metrics import Metrics
from .pace import Pace
from .pipeline import Pipeline
from .service import Answered, Service
from .settings import Settings

_HERE = Path(__file__).parent

_CLIENT_LEFT = 499  # never delivered, only counted
_log = logging.getLogger("d3_apple.server")

# A drawn scene with a blue ball, in VP9: browsers cannot play the codec of the demo's clip.
_CLIP = Path(__file__).parent / "ball.webm"
_TICKET = {
    "team": {
        "type": "choice",
        "instructions": "Which team should handle this ticket?",
        "criteria": {
            "billing": "charges, invoices and refunds",
            "shipping": "late or damaged deliveries",
            "technical": "bugs and outages",
        },
    },
    "refund": {"type": "noul", "instructions": "Does the customer want a refund?"},
    "mood": {
        "type": "score",
        "instructions": "How upset is the customer?",
        "criteria": ["calm", "annoyed", "furious"],
    },
}
_CAMERA = {
    "person": {"type": "noul", "instructions": "Is a person in view?"},
    "gesture": {
        "type": "choice",
        "instructions": "Which gesture is being made?",
        "criteria": dict.fromkeys(("thumbs up", "thumbs down", "open hand", "none")),
    },
}


def make_app(service: Service, pipeline: Pipeline, pace: Pace, settings: Settings) -> ASGIApp:
    metrics, card = Metrics(pipeline), service.card()
    health = {
        "status": "ready",
        "model": card["name"],
        "max_input_tokens": card["max_input_tokens"],
        "modalities": card["modalities"],
        "authentication": settings.api_key is not None,
    }
    models = {
        "models": [card],
        "object": "list",
        "data": [{"id": card["name"], "object": "model", "owned_by": "d3-apple"}],
    }
    opening = {
        **health,
        "backend": service.model.backend,
        "question_types": card["question_types"],
        "body_bytes": service.limits.body_bytes,
        **examples_for(service.is_sample),
    }

    app = FastAPIOffline(
        title="d3-apple",
        redoc_url=None,
        static_url="/docs/static",
        favicon_url="/page/icon.svg",
        swagger_ui_parameters={"validatorUrl": None},
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_such_route},
    )
    app.openapi = _description  # type: ignore[method-assign]
    app.post("/v1/systemone")(SystemOne(service, pipeline, metrics, pace).handle)

    @app.get("/v1/models")
    async def list_models() -> Response:
        return JSONResponse(models)

    @app.get("/health")
    @app.head("/health")
    async def report_health() -> Response:
        return JSONResponse(health)

    @app.get("/metrics")
    async def report_metrics() -> Response:
        return Response(metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/")
    async def page() -> Response:
        return FileResponse(_HERE / "page" / "index.html")

    @app.get("/page/opening.json")
    async def page_opening() -> Response:
        return JSONResponse(opening)

    app.mount("/page", StaticFiles(directory=_HERE / "page"))
    return Guard(app, settings, metrics.count)


def _description() -> dict[str, Any]:
    """Written by hand: the body is read as a stream, so FastAPI cannot see its shape."""
    description: dict[str, Any] = yaml.safe_load((_HERE / "openapi.yaml").read_bytes())
    description["info"]["version"] = __version__
    return description


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    message = "no such route; POST to /v1/systemone, and give clients a base URL without /v1"
    if error.status_code != 404:
        message = f"{request.method} is refused here: {error.detail}"
    kind = "not_found_error" if error.status_code == 404 else "invalid_request_error"
    return APIError(error.status_code, kind, message, headers=error.headers).response()


@dataclass(frozen=True)
class SystemOne:
    service: Service
    pipeline: Pipeline
    metrics: Metrics
    pace: Pace

    async def handle(self, request: Request) -> Response:
        try:
            return await self._answer(request)
        except APIError as error:
            return error.response()
        except ClientDisconnect:
            return Response(status_code=_CLIENT_LEFT)
        except asyncio.CancelledError:  # a second signal, for which uvicorn would log a traceback
            return APIError(503, "server_error", "the server is stopping").response()
        except Exception as error:
            return _our_error(error, request.scope["request_id"]).response()

    async def _answer(self, request: Request) -> Response:
        service, content_type = self.service, request.headers.get("content-type", "")
        with self.pipeline.admit() as claim:
            body = await read_body(request, service.limits, claim, self.pace)
            start = time.perf_counter()
            answered = await _while_connected(request, self.pipeline.process(body, content_type))
        total = time.perf_counter() - start
        waited = max(total - sum(answered.seconds.values()), 0)
        seconds = {"queue": waited, **answered.seconds, "total": total}
        self.metrics.answered(answered.responses, seconds)
        timing = ", ".join(f"{stage};dur={1000 * spent:.2f}" for stage, spent in seconds.items())
        headers = {"server-timing": timing}
        if calibration := service.model.info.calibration:
            headers[CALIBRATED_HEADER] = calibration
        return JSONResponse(answered.body, headers=headers)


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
        del working  # or a error's traceback would hold its body in a reference cycle


def _our_error(error: Exception, request_id: str) -> APIError:
    # An exception's text can quote the request, so the log gets only its type and its path.
    path = "".join(traceback.format_tb(error.__traceback__))
    _log.error("request %s failed with %s\n%s", request_id, type(error).__name__, path)
    reason = str(error) if isinstance(error, D3Error) else type(error).__name__
    return APIError(500, "server_error", f"the server failed: {reason} (request {request_id})")


def examples_for(is_sample: bool) -> dict[str, Any]:
    ticket, ball = _sample.TEXT_QUESTIONS if is_sample else _TICKET, _sample.MEDIA_QUESTIONS
    examples: list[dict[str, Any]] = [
        {"title": "Ticket", "state": _sample.DEMO_TEXT, "questions": ticket},
        {"title": "Image", "file": _file(_sample.DEMO_IMAGE, "image/png"), "questions": ball},
        {"title": "Clip", "file": _file(_CLIP, "video/webm"), "questions": ball},
        {"title": "Camera", "camera": True, "questions": ball if is_sample else _CAMERA},
    ]
    return {"notice": _sample.NOTICE if is_sample else None, "examples": examples}


def _file(path: Path, media_type: str) -> dict[str, str]:
    content = base64.b64encode(path.read_bytes()).decode()
    return {"name": path.name, "type": media_type, "base64": content}
