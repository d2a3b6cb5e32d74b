"""`d3 serve`: answer over HTTP."""

import json
from typing import Annotated

from typer import Option

from .._core.errors import BackendError, D3Error, routing_warnings
from .._core.urls import find_key, is_url
from .._server.settings import Settings, is_host_name
from .options import Json, ModelFlags, with_model_flags
from .stopping import stopping_by
from .streams import Remarks
from .terminal import complain, printable


@with_model_flags
def serve(
    flags: ModelFlags,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name by which this server is reached.")
    ] = None,
    allow_no_key: Annotated[
        bool, Option("--allow-no-key", help="Let other machines in without a key.")
    ] = False,
    queue: Annotated[
        int, Option(min=1, help="The most requests to hold at once.")
    ] = Settings.queue_requests,
    batch: Annotated[
        bool, Option(help="Run short text requests that are waiting in one pass.")
    ] = Settings.batch,
    as_json: Json = False,
) -> None:
    """Serve POST /v1/systemone, and a page to try it."""
    if is_url(flags.model):
        raise D3Error("d3 serve runs a model on this machine; give --model a name or a folder")
    try:
        from .._server.listener import listen, url_of
        from .._server.running import warm_server
    except ModuleNotFoundError as error:
        raise BackendError(
            f"serving needs {error.name}, from the server extra: pip install 'd3-apple[server]'"
        ) from error
    from .._checkpoints import hub
    from .._host.local import LocalModel

    key, source = find_key(flags.api_key), hub.resolve(flags.model, flags.revision)
    settings = Settings(
        api_key=key,
        host=host,
        allowed_hosts=_host_names(allow_host or []),
        aliases=frozenset([str(source)] if isinstance(source, hub.HubModel) else []),
        queue_requests=queue,
        batch=batch,
    )
    with (
        listen(host, port, beyond_loopback=allow_no_key or key is not None) as listener,
        flags.load() as model,
    ):
        assert isinstance(model, LocalModel)
        with warm_server(model, settings) as server, routing_warnings(), stopping_by(server.stop):
            # Clients are served even if no one reads this.
            Remarks().write(lambda: _announce(model.name, model.backend, url_of(listener), as_json))
            server.run([listener])


def _announce(name: str, backend: str, url: str, as_json: bool) -> None:
    record = json.dumps({"model": name, "backend": backend, "url": url})
    line = f"Serving {printable(name)} on {backend} at {url}"
    try:
        print(record if as_json else line, flush=True)
    except OSError as error:
        complain(f"standard output: {error.strerror}. {line}")


def _host_names(allowed: list[str]) -> frozenset[str]:
    for name in allowed:
        if not is_host_name(name):
            raise D3Error(f"--allow-host {name}: give one name alone, such as studio.local")
    return frozenset(allowed)
