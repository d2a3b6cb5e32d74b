"""Posting events to a URL, in order, from a thread of its own."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Self

import httpx

from ..._core.errors import RequestError
from ..._core.urls import local_network_hint, site_of
from ..._core.web import DiscreetClient
from ..events import Event
from . import Sink

_RETRY_PAUSES = (0.5, 1, 2, 4, 8, 16, 30)
_WORTH_RETRYING = (408, 425, 429)
_MOST_WAITING = 1000
_REQUEST_SECONDS = 5.0
_PARTING_SECONDS = 3.0


class Webhook(Sink):
    """`report` is told of each failure, in words that hold no part of the URL but its host."""

    def __init__(
        self,
        url: str,
        report: Callable[[str], None],
        pauses: Sequence[float] = _RETRY_PAUSES,
        *,
        looks: bool = False,
    ) -> None:
        try:
            address = httpx.URL(url)
            usable = address.scheme in ("http", "https") and 0 < (address.port or 80) < 65_536
            usable = usable and bool(address.raw_host.decode().encode("idna"))
        except (httpx.InvalidURL, UnicodeError):
            usable = False
        if not usable:
            raise RequestError("the webhook must be a valid http:// or https:// URL")
        self._url, self._report, self._pauses = url, report, pauses
        self._name, self._hint = f"webhook {site_of(url)}", local_network_hint(url)
        self.takes_looks = looks
        self._changed = threading.Condition()
        self._waiting: deque[Event] = deque()  # The first is the one being sent.
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        client = DiscreetClient(_REQUEST_SECONDS)
        threading.Thread(target=self._run, args=[client], name="d3-webhook", daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        """Wait for what is left, for as long as the receiver keeps taking it."""
        with self._changed:
            try:
                while self._waiting and self._changed.wait(_PARTING_SECONDS):
                    pass
            finally:
                self._closed.set()
                self._changed.notify_all()
                if self._waiting:
                    self._report(f"{self._name}: events not delivered: {len(self._waiting)}")

    def send(self, event: Event) -> None:
        """Queue the event and return at once. Looks may take only half of the room."""
        with self._changed:
            room = _MOST_WAITING // 2 if event["event"] == "look" else _MOST_WAITING
            if len(self._waiting) < room:
                self._waiting.append(event)
                self._changed.notify_all()
                return
        self._report(f"{self._name} is too far behind; dropped one {event['event']} event")

    def _run(self, client: httpx.Client) -> None:
        with client:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._waiting or self._closed.is_set())
                    if self._closed.is_set():
                        return
                    event = self._waiting[0]
                self._deliver(client, event)
                with self._changed:
                    self._waiting.popleft()
                    self._changed.notify_all()

    def _deliver(self, client: httpx.Client, event: Event) -> None:
        # Another look follows in a moment, so one that fails must not hold up a start.
        pauses = iter(() if event["event"] == "look" else self._pauses)
        while True:
            try:
                with client.stream("POST", self._url, json=event) as response:
                    status = response.status_code
                if httpx.codes.is_success(status):
                    return
                failure, passing = f"answered {status}", status >= 500 or status in _WORTH_RETRYING
            except httpx.HTTPError as error:  # Its message can quote the URL.
                failure, passing = f"failed ({type(error).__name__}){self._hint}", True
            if not passing or (pause := next(pauses, None)) is None:
                if not self._closed.is_set():
                    self._report(f"{self._name} {failure}; dropped one {event['event']} event")
                return
            if self._closed.wait(pause):
                return
