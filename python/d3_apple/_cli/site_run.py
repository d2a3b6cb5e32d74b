"""`d3 watch --config`: running a site, and printing its events."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from .._model import Model
from .._service.config import read_config
from .._service.service import Service
from .._service.store.history import SiteEvent
from .._watch.events import Event
from .._watch.sinks import Sink
from .._watch.sinks.fanout import FanOut
from .options import ModelFlags
from .terminal import complain, print_json

_TICK_SECONDS = 0.25


def run_site(flags: ModelFlags, path: Path, *, json: bool, looks: bool) -> None:
    def load(keys: Mapping[str, Any]) -> Model:
        return replace(flags, **keys).load()

    config = read_config(path, flags.limits())
    with FanOut(complain) as fan_out, suppress(KeyboardInterrupt):
        fan_out.add(_Lines(looks))

        def listen(event: SiteEvent) -> None:
            fan_out.send(cast(Event, event))

        with Service(config, load, listen, complain) as service:
            while not service.is_finished:
                time.sleep(_TICK_SECONDS)
                service.tick()


@dataclass
class _Lines(Sink):
    takes_looks: bool

    def send(self, event: Event) -> None:
        print_json(event)
