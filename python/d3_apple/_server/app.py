"""The routes."""

from pathlib import Path
from typing import Any

import yaml
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from .._core import __version__
from .errors import Refusal
from .examples import examples_for
from .guard import Guard
from .metrics import Metrics
from .pipeline import Pipeline
from .service import Service
from .settings import Settings
from .systemone import SystemOne

_HERE = Path(__file__).parent


def make_app(service: Service, pipeline: Pipeline, settings: Settings) -> ASGIApp:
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
    app.post("/v1/systemone")(SystemOne(service, pipeline, metrics, settings.stall_seconds).handle)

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
    return Guard(app, settings, metrics)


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
    return Refusal(error.status_code, kind, message, headers=error.headers).response()
