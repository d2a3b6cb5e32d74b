"""A server's life: its socket, warming up, serving, and finishing what it has accepted."""

import errno
import ipaddress
import logging
import socket
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager

import uvicorn

from .._core.errors import D3Error
from .._host.local import LocalModel
from .app import make_app
from .pace import Pace
from .pipeline import Pipeline
from .service import Service
from .settings import Settings

_KEEP_ALIVE_SECONDS = 75  # longer than clients keep theirs, so that none reuses a closing one


def listen(host: str, port: int, *, beyond_loopback: bool) -> socket.socket:
    """Take the port before the model loads. Early callers wait until the server is ready."""
    try:
        family, kind, protocol, _, address = min(
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM), key=lambda found: found[0]
        )
    except (OSError, UnicodeError):
        raise D3Error(f"--host {host}: no such address; try 127.0.0.1") from None
    if not beyond_loopback and not ipaddress.ip_address(address[0]).is_loopback:
        raise D3Error(
            f"--host {host} lets other machines in; set DECISION_API_KEY or --api-key, "
            "or pass --allow-no-key"
        )
    # asyncio turns off Nagle's delay only on a socket that states its protocol.
    listener = socket.socket(family, kind, protocol)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen()
    except OSError as error:
        listener.close()
        flag = "--host" if error.errno == errno.EADDRNOTAVAIL else "--port"
        raise D3Error(
            f"cannot listen on {host} port {port}: {error.strerror}; choose another {flag}"
        ) from None
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """It leaves signals to its caller."""

    def __init__(self, config: uvicorn.Config, pace: Pace) -> None:
        super().__init__(config)
        self._pace = pace

    def stop(self) -> None:
        """Finish the requests that have arrived or, when told again, drop them."""
        self.force_exit, self.should_exit = self.should_exit, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._pace.cut_short()
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        yield


@contextmanager
def warm_server(model: LocalModel, settings: Settings) -> Iterator[Server]:
    """A server that is ready to `run` on a socket."""
    service = Service(model, settings)
    service.warm()
    # It would log the bytes of a malformed body.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    most_bytes = settings.queue_bodies * service.limits.body_bytes
    pipeline = Pipeline(service, settings.queue_requests, most_bytes, batch=settings.batch)
    pace = Pace(settings.stall_seconds)
    with closing(pipeline):
        config = uvicorn.Config(
            make_app(service, pipeline, pace, settings),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        yield Server(config, pace)
