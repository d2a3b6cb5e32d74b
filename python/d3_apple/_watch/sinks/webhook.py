"""Sinks that deliver over HTTP, with retries, and the plainest of them: each event's JSON."""

import json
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


class Failure(DeliveryError):
    """One try failed. `status` is the receiver's answer, if it gave one."""

    def __init__(self, cause: str, *, is_passing: bool, status: int | None = None) -> None:
        super().__init__(cause)
        self.is_passing, self.status = is_passing, status


class HTTPSink(Sink):
    """A subclass gives its `kind` and its `request`. Messages hold only the URL's site."""

    kind: str

    def __init__(
        self,
        url: str,
        pauses: Sequence[float] = _RETRY_PAUSES,
        *,
        looks: bool = False,
        token: str | None = None,
    ) -> None:
        try:
            self._address = read_address(url)
            usable = is_url(self._address.url)
        except MediaError:
            usable = False
        if not usable:
            raise RequestError(f"the {self.kind} must be a valid http:// or https:// URL")
        self._url, self._pauses, self._token = self._address.url, pauses, token
        self.name, self.takes_looks = f"{self.kind} {site_of(url)}", looks
        self.retry_seconds = sum(pauses) + _REQUEST_SECONDS

    @abstractmethod
    def request(self, client: httpx.Client, event: Event) -> httpx.Request:
        """The request that delivers `event`. It is built anew for each try."""

    def __enter__(self) -> Self:
        login = None if self._token else Login(self._address, eager=True)
        self._client = WebClient(self._address, _REQUEST_SECONDS, login=login)
        return self

    def __exit__(self, *error: object) -> None:
        self._client.close()

    def send(self, event: Event) -> None:
        # Another look follows in a moment, so one that fails must not hold up a start.
        pauses = iter(() if event["event"] == "look" else self._pauses)
        while True:
            try:
                return self.try_once(event)
            except Failure as failure:
                if not failure.is_passing or (pause := next(pauses, None)) is None:
                    raise DeliveryError(f"{failure}; dropped one {event['event']} event") from None
            time.sleep(pause)

    def try_once(self, event: Event) -> None:
        """Deliver the event, or raise a `Failure`."""
        self._exchange(self.request(self._client, event))

    def _exchange(self, request: httpx.Request) -> None:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        try:
            response = self._client.send(request, stream=True)
        except httpx.HTTPError as error:  # Its message can quote the URL.
            cause = f"failed ({type(error).__name__}){connection_hint(self._url)}"
            raise Failure(cause, is_passing=True) from None
        except MediaError as error:  # Its login or certificate.
            raise Failure(f"failed: {error}", is_passing=False) from None
        response.close()
        if not response.is_success:
            status = response.status_code
            is_passing = status >= 500 or status in _WORTH_RETRYING
            raise Failure(f"answered {status}", is_passing=is_passing, status=status)


class Webhook(HTTPSink):
    kind = "webhook"

    def request(self, client: httpx.Client, event: Event) -> httpx.Request:
        # Escaped to ASCII, since a file's name need not be UTF-8.
        headers = {"Content-Type": "application/json"}
        return client.build_request("POST", self._url, content=json.dumps(event), headers=headers)
