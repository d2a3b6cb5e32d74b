"""The dashboard's routes. None reads a body, and those that block run on worker threads."""

import math
import zlib
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from ..._core.errors import D3Error, RequestError
from ..._server.errors import APIError, quoted
from ..._server.guard import Guard
from ..._server.settings import Settings
from ..camera import Camera
from ..store.history import CLIP, History, media_path
from . import marks, timeline
from .advice import advise
from .export import export
from .status import SiteMetrics, health, site_status

if TYPE_CHECKING:
    from ..service import Service

_PAGE = Path(__file__).parent / "page"
_AROUND_SECONDS = 15  # plotted on each side of an event
_MOST_PLOTTED = 600  # seconds of one event
_MOST_BUCKETS = 2000

Time = Annotated[float, Query(ge=0, le=1e11)]


def make_app(service: "Service", settings: Settings) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    for kind in APIError, D3Error, HTTPException, RequestValidationError:
        app.add_exception_handler(kind, _refuse)

    def history() -> History:
        service.store.flush()  # The newest probabilities wait in memory for a few seconds.
        return History(service.store.folder)

    def camera_named(name: str) -> Camera:
        if (camera := service.cameras.get(name)) is None:
            raise _not_found(f"there is no camera {quoted(name)}")
        return camera

    def entry_of(id: str) -> timeline.Entry:
        with history() as reading:
            if found := timeline.entry(reading, id):
                return found
        raise _not_found("there is no such event; it may have been too old to keep")

    @app.get("/")
    def page() -> Response:
        return FileResponse(_PAGE / "index.html")

    @app.api_route("/health", methods=["GET", "HEAD"])
    def report_health() -> Response:
        return JSONResponse(health(service))

    @app.get("/metrics")
    def report_metrics() -> Response:
        return Response(generate_latest(SiteMetrics(service)), media_type=CONTENT_TYPE_LATEST)

    @app.get("/api/site")
    def site() -> Response:
        with history() as reading:
            return JSONResponse(site_status(service) | timeline.activity(reading, service.clock()))

    @app.get("/api/live")
    def live(camera: str, unless: str = "") -> Response:
        """The JPEG that the camera has already made, unless the page has that one."""
        jpeg = camera_named(camera).recorder.newest()
        if not jpeg or (tag := str(zlib.crc32(jpeg))) == unless:
            return Response(status_code=204)
        return Response(jpeg, media_type="image/jpeg", headers={"x-frame": tag})

    @app.post("/api/pause", status_code=204)
    def pause(camera: str, paused: bool) -> None:
        service.pause(camera_named(camera).name, paused)

    @app.get("/api/plots")
    def plots(since: Time, bucket: Annotated[float, Query(ge=0.1, le=86_400)]) -> Response:
        if (service.clock() - since) / bucket > _MOST_BUCKETS:
            raise RequestError(f"that is over {_MOST_BUCKETS:,} buckets; ask for wider ones")
        with history() as reading:
            return JSONResponse(timeline.plots(reading, since, bucket))

    @app.get("/api/events")
    def events(
        show: timeline.Show = "alarms",
        camera: str | None = None,
        rule: str | None = None,
        before: Time = math.inf,
        before_id: str = "",
    ) -> Response:
        with history() as reading:
            entries, has_more = timeline.page(reading, show, camera, rule, (before, before_id))
        return JSONResponse({"events": [vars(one) for one in entries], "has_more": has_more})

    @app.get("/api/events/{id}")
    def event(id: str) -> Response:
        found = entry_of(id)
        since, until = found.at - _AROUND_SECONDS, found.until or service.clock()
        until = min(until, found.at + _MOST_PLOTTED) + _AROUND_SECONDS
        with history() as reading:
            points = reading.readings(found.camera, found.rule or "", since, until)
        return JSONResponse(vars(found) | {"plot": {"points": points, "range": [since, until]}})

    @app.get("/api/events/{id}/snapshot")
    def snapshot(id: str) -> Response:
        if jpeg := service.store.snapshot(entry_of(id).id):
            return Response(jpeg, media_type="image/jpeg")
        raise _not_found("this event has no snapshot")

    @app.get("/api/events/{id}/clip")
    def clip(id: str) -> Response:
        if (path := media_path(service.store.folder, entry_of(id).id, CLIP)).is_file():
            return FileResponse(path, media_type="image/webp")
        with history() as reading:
            if kept := marks.missed_clip(reading, id):
                return Response(kept.webp, media_type="image/webp")
        raise _not_found("this event has no clip")

    @app.put("/api/events/{id}/mark", status_code=204)
    def mark(id: str, verdict: Literal["right", "false"]) -> None:
        found = entry_of(id)
        marks.judge(service.store, camera_named(found.camera).settings, found, verdict)

    @app.delete("/api/events/{id}/mark", status_code=204)
    def unmark(id: str) -> None:
        marks.forget(service.store, id)

    @app.post("/api/missed", status_code=201)
    def missed(
        camera: str, rule: str, at: Time, seconds: Annotated[float, Query(gt=0, le=600)]
    ) -> Any:
        return {"id": marks.add_missed(service, camera_named(camera), rule, at, seconds)}

    @app.get("/api/advice")
    def advice() -> Response:
        cameras, now = [camera.settings for camera in service.cameras.values()], service.clock()
        with history() as reading:
            return JSONResponse([one for camera in cameras for one in advise(reading, camera, now)])

    @app.get("/api/export")
    def export_marks(camera: str) -> Response:
        with ExitStack() as cleanup:
            file = cleanup.enter_context(TemporaryFile())
            export(service.config, camera_named(camera).settings, file)
            file.seek(0)
            chunks, closing = iter(partial(file.read, 2**20), b""), cleanup.pop_all().close
        return StreamingResponse(chunks, 200, None, "application/zip", BackgroundTask(closing))

    # The theme, the icon and the helpers are those of `d3 serve`'s page.
    app.mount("/page", StaticFiles(directory=_PAGE, packages=[("d3_apple._server", "page")]))
    return Guard(app, settings)


def _not_found(message: str) -> APIError:
    return APIError(404, "not_found_error", message)


async def _refuse(_: Request, error: Exception) -> Response:
    status, message = 422 if isinstance(error, RequestError) else 503, str(error)
    if isinstance(error, APIError):
        return error.response()
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, message = 422, f"{first['loc'][-1]}: {first['msg']}"
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return APIError(status, kind, message).response()
