"""A socket, and an HTTP server to run on it. It knows no routes and no model."""

import errno
import ipaddress
import socket
from collections.abc import Callable, Generator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from .._core.errors import D3Error
from .settings import FLAGS, Wording

_KEEP_ALIVE_SECONDS = 75  # longer than clients keep theirs, so that none reuses a closing one


def listen(
    host: str, port: int, *, beyond_loopback: bool, wording: Wording = FLAGS
) -> socket.socket:
    """Take the port before the model loads. Early callers wait until the server is ready."""
    try:
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda found: found[0]
        )
    except (OSError, UnicodeError):
        raise D3Error(f"{wording.host} {host}: no such address; try 127.0.0.1") from None
    if not beyond_loopback and not ipaddress.ip_address(address[0]).is_loopback:
        raise D3Error(f"{wording.host} {host} lets other machines in; {wording.need_key}")
    # asyncio turns off Nagle's delay only on a socket that states its protocol.
    listener = socket.socket(family, kind, protocol)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except OSError as error:
        listener.close()
        flag = wording.host if error.errno == errno.EADDRNOTAVAIL else wording.port
        raise D3Error(
            f"cannot listen on {host} port {port}: {error.strerror}; choose another {flag}"
        ) from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """It leaves signals to its caller."""

    def __init__(self, app: ASGIApp, on_stop: Callable[[], None] = lambda: None) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self._on_stop = on_stop

    def stop(self) -> None:
        """Finish the requests that have arrived or, when told again, drop them."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stop()
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield
