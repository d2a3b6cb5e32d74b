"""The dashboard: a page and its routes, behind the guard of `d3 serve`.

It keeps nothing up to date. The page asks, while it is in view, and each answer is read then from
the cameras (`status`) or the store (`timeline`, `marks`). `advice` and `export` work on the marks.
"""

import asyncio
import socket
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING

from starlette.types import ASGIApp

from ..._server.listener import Server, listen, url_of
from ..._server.settings import Settings, Wording
from ..outputs import Output
from .app import make_app

if TYPE_CHECKING:
    from ..outputs.settings import DashboardSettings
    from ..service import Service

_KEYS = Wording(
    "host", "port", 'add key = "${DASHBOARD_KEY}"', "add it to allow_hosts under [dashboard]"
)
_PARTING_SECONDS = 2.0


class Dashboard(Output):
    takes_events = False
    keeps_running = True
    url: str  # once it is open

    def __init__(self, settings: "DashboardSettings", service: "Service") -> None:
        self._settings, self._service = settings, service

    def check(self) -> None:
        self._listen().close()

    def open(self) -> None:
        key, host, names = self._settings.key, self._settings.host, self._settings.allow_hosts
        guarding = Settings(api_key=key, host=host, allowed_hosts=names, wording=_KEYS)
        self._server = _SleepingServer(make_app(self._service, guarding))
        self._listener = self._listen()
        self.url = url_of(self._listener)
        self._thread = threading.Thread(
            target=self._server.run, args=[[self._listener]], name="d3-dashboard", daemon=True
        )
        self._thread.start()
        self._service.report(f"the dashboard is at {self.url}")

    def close(self) -> None:
        self._server.stopped.set_result(None)
        self._thread.join(_PARTING_SECONDS)

    def _listen(self) -> socket.socket:
        host, port, has_key = self._settings.host, self._settings.port, bool(self._settings.key)
        return listen(host, port, beyond_loopback=has_key, wording=_KEYS)


class _SleepingServer(Server):
    """It wakes only for a request, where uvicorn's own loop wakes ten times a second."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__(app)
        self.stopped = Future[None]()

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self.stopped)
