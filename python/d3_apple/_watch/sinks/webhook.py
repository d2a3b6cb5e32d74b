"""Sinks that deliver over HTTP, with retries, and the plainest of them: each event's JSON."""

import time
from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import httpx

from ..._core.errors import MediaError, RequestError
from ..._core.login import Login
from ..._core.urls import connection_hint, is_url, read_address, site_of
from ..._core.web import WebClient
from ..events import Event
from . import DeliveryError, Sink

_RETRY_PAUSES = (0.5, 1, 2, 4, 8, 16, 30)
_WORTH_RETRYING = (408, 425, 429)
_REQUEST_SECONDS = 5.0


class HTTPSink(Sink):
    """A subclass gives its `kind` and its `request`. Messages hold only the URL's site."""

    kind: str

    def __init__(
        self, url: str, pauses: Sequence[float] = _RETRY_PAUSES, *, looks: bool = False
    ) -> None:
        try:
            self._address = read_address(url)
            usable = is_url(self._address.url)
        except MediaError:
            usable = False
        if not usable:
            raise RequestError(f"the {self.kind} must be a valid http:// or https:// URL")
        self._url, self._pauses = self._address.url, pauses
        self.name, self.takes_looks = f"{self.kind} {site_of(url)}", looks
        self.retry_seconds = sum(pauses) + _REQUEST_SECONDS

    @abstractmethod
    def request(self, client: httpx.Client, event: Event) -> httpx.Request:
        """The request that delivers `event`. It is built anew for each try."""

    def __enter__(self) -> Self:
        login = Login(self._address, eager=True)
        self._client = WebClient(self._address, _REQUEST_SECONDS, login=login)
        return self

    def __exit__(self, *error: object) -> None:
        self._client.close()

    def send(self, event: Event) -> None:
        # Another look follows in a moment, so one that fails must not hold up a start.
        pauses = iter(() if event["event"] == "look" else self._pauses)
        while True:
            try:
                response = self._client.send(self.request(self._client, event), stream=True)
                response.close()
                if response.is_success:
                    return
                status = response.status_code
                failure, passing = f"answered {status}", status >= 500 or status in _WORTH_RETRYING
            except httpx.HTTPError as error:  # Its message can quote the URL.
                failure = f"failed ({type(error).__name__}){connection_hint(self._url)}"
                passing = True
            except MediaError as error:  # Its login or certificate.
                failure, passing = f"failed: {error}", False
            if not passing or (pause := next(pauses, None)) is None:
                raise DeliveryError(f"{failure}; dropped one {event['event']} event")
            time.sleep(pause)


class Webhook(HTTPSink):
    kind = "webhook"

    def request(self, client: httpx.Client, event: Event) -> httpx.Request:
        return client.build_request("POST", self._url, json=event)
