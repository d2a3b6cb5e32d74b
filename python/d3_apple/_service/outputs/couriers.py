"""Running the outputs: each has a thread that carries the store's events to it, in order."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

from ..._core.errors import D3Error
from ..store.history import SiteEvent
from . import Output, OutputSettings, Undeliverable

if TYPE_CHECKING:
    from ..service import Service

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_PARTING_SECONDS = 3.0


def reason_of(error: BaseException) -> str:
    """Why something failed. A stranger's message is left out, since it may quote a secret."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error) if isinstance(error, D3Error) else type(error).__name__


class Courier:
    """Delivery is at least once: a crash just after it sends that event again, with its `id`."""

    def __init__(self, key: str, settings: OutputSettings, service: "Service") -> None:
        self.key, self.settings = key, settings
        self.trouble: str | None = None  # why the last try failed
        self._store, self._report = service.store, service.report
        self._wake, self._closing = threading.Event(), threading.Event()
        self._is_abandoned = False
        self._thread = threading.Thread(target=self._run, name="d3-output", daemon=True)
        try:
            self.output = settings.build(service)
            self.output.open()
        except Exception as error:
            raise D3Error(f"{key}: {reason_of(error)}") from None
        if self.output.takes_events:
            self._store.follow(key)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        """Whether events are waiting, and the receiver is taking them."""
        return not self.trouble and self._store.waiting_for(self.key) > 0

    def wake(self) -> None:
        """Look in the outbox now, even during the pause after a failure."""
        self._wake.set()

    def tell(self, call: Callable[[Output], None]) -> None:
        try:
            call(self.output)
        except Exception as error:
            self._note(reason_of(error))

    def finish(self) -> None:
        """Deliver what is waiting, but do not try anything twice."""
        self._closing.set()
        self._wake.set()

    def close(self, deadline: float) -> None:
        self._thread.join(max(0, deadline - time.monotonic()))
        self._is_abandoned = True
        self.tell(lambda output: output.close())
        if waiting := self._store.waiting_for(self.key):
            self._report(f"{self.key}: events not yet delivered: {waiting:,}")

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while self.output.takes_events and not self._is_abandoned:
            self._wake.clear()
            is_last_try = self._closing.is_set()
            waiting = self._store.next_for(self.key)
            if waiting and self._deliver(waiting.event):
                self._store.advance(self.key, waiting.number)
                pause = _FIRST_PAUSE
            elif is_last_try:
                return
            elif waiting:
                self._wake.wait(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            else:
                self._wake.wait(_LONGEST_PAUSE)

    def _deliver(self, event: SiteEvent) -> bool:
        """Whether the event is done with."""
        if event["event"] not in self.output.kinds:
            return True
        try:
            self.output.deliver(event)
        except Undeliverable as error:
            self._note(f"{error}; the event was dropped")
        except Exception as error:
            self._note(f"{reason_of(error)}; its events wait in the store")
            return False
        else:
            self._note(None)
        return True

    def _note(self, trouble: str | None) -> None:
        if trouble != self.trouble and not self._is_abandoned:
            self._report(f"{self.key}: {trouble or 'working again'}")
        self.trouble = trouble


class Couriers:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._running: dict[str, Courier] = {}

    def __iter__(self) -> Iterator[Courier]:
        return iter(list(self._running.values()))

    def apply(self, wanted: Mapping[str, OutputSettings]) -> None:
        """Run exactly these. An old one closes first, since the new one may want its port."""
        leaving = [courier for courier in self if wanted.get(courier.key) != courier.settings]
        for courier in leaving:
            del self._running[courier.key]
            courier.finish()
        deadline = time.monotonic() + _PARTING_SECONDS
        for courier in leaving:
            courier.close(deadline)
        for key, settings in wanted.items():
            if key not in self._running:
                self._running[key] = Courier(key, settings, self._service)

    def notice(self, event: SiteEvent) -> None:
        for courier in self:
            courier.tell(lambda output: output.notice(event))
            if event["event"] != "look":
                courier.wake()

    def refresh(self) -> None:
        for courier in self:
            courier.tell(lambda output: output.refresh())
