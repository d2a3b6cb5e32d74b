"""Webhooks and ntfy as outputs: the sink makes each try, and the store is its queue."""

import time
from collections.abc import Collection
from typing import cast

from ..._watch.events import Event
from ..._watch.sinks.webhook import Failure, HTTPSink
from ..store.history import SiteEvent
from . import Output, Undeliverable

# These blame the event. After a wrong login or address, events wait for the user to correct it.
_NEVER_TAKEN = (400, 413, 415, 422)


class WebOutput(Output):
    def __init__(self, sink: HTTPSink, kinds: Collection[str]) -> None:
        self._sink, self.kinds = sink, kinds

    def check(self) -> None:
        with self._sink as sink:
            sink.try_once(cast(Event, {"event": "check", "time": round(time.time(), 3)}))

    def open(self) -> None:
        self._sink.__enter__()

    def deliver(self, event: SiteEvent) -> None:
        try:
            self._sink.try_once(cast(Event, event))
        except Failure as failure:
            if failure.status in _NEVER_TAKEN:
                raise Undeliverable(str(failure)) from None
            raise

    def close(self) -> None:
        self._sink.__exit__()
