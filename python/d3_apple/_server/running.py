"""A model's server: warming up, serving, and finishing what it has accepted."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager

from .._host.local import LocalModel
from .app import make_app
from .listener import Server
from .pace import Pace
from .pipeline import Pipeline
from .service import Service
from .settings import Settings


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
        yield Server(make_app(service, pipeline, pace, settings), pace.cut_short)
