"""Calling a server: its address, the key, one deadline for each call, and a few retries."""

import json
import math
import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import httpcore
import httpx

from .._core import __version__
from .._core.calibration import CALIBRATED_HEADER
from .._core.errors import BackendError, MediaError
from .._core.jobs import check_wanted
from .._core.urls import Address, connection_hint, read_address
from .._core.web import WebClient
from .load import SECONDS_BETWEEN_CHECKS, Call, ServerLoad

DEFAULT_TIMEOUT = 120.0
RETRIES = 3
_CROWDED_RETRIES = 10  # further ones, after refusals that our other requests may have caused
_FIRST_WAIT_SECONDS = 0.5
_CONNECT_SECONDS = 10.0
_PASSING = (408, 429, 502, 503, 504, 529)
_LARGEST_REPLY = 64 * 2**20

_sending: ContextVar[Call] = ContextVar("sending")  # A socket outlives the call that opened it.


@dataclass(frozen=True)
class Reply:
    status: int
    body: Any  # None unless it was JSON
    retry_after: float | None
    is_calibrated: bool = False


class Connection:
    """Redirects are never followed, so the key goes to this address and no other."""

    def __init__(self, url: str, key: str | None, timeout: float | None) -> None:
        timeout = DEFAULT_TIMEOUT if timeout is None else timeout
        if not isinstance(timeout, int | float) or not 0 < timeout < 1e9:
            raise BackendError(f"timeout must be a positive number of seconds, not {timeout!r}")
        address = _root(url)
        self.url, self._key, self.timeout = address.url, key, timeout
        headers = {"user-agent": f"d3-apple/{__version__}", "accept": "application/json"}
        if key:
            headers["authorization"] = f"Bearer {key}"
        self._client = WebClient(address, timeout, headers=headers)
        self.load = ServerLoad(timeout)

    def call(self, path: str, body: bytes | None, call: Call) -> Reply:
        """The last reply, which is an error if the server stayed busy."""
        retries = crowded_retries = 0
        while True:
            check_wanted()
            try:
                with call.turn():
                    outcome = self._attempt(path, body, call)
                    if isinstance(outcome, Reply) and outcome.status not in _PASSING:
                        call.answered()
                        break
                    was_crowded = call.refused()
            except httpx.TimeoutException:
                # Not sent again: the server may still be at work on it.
                raise BackendError(
                    f"{self.url} did not answer within {self.timeout:g} s; raise the timeout"
                ) from None
            asked = outcome.retry_after if isinstance(outcome, Reply) else None
            wait = _FIRST_WAIT_SECONDS * 2**retries if asked is None else asked
            wait *= random.uniform(1, 1.25)  # or refused clients would all come back together
            if was_crowded and crowded_retries < _CROWDED_RETRIES:
                crowded_retries += 1
            else:
                retries += 1
            if retries > RETRIES or time.monotonic() + wait >= call.deadline:
                break
            time.sleep(wait)
        if isinstance(outcome, str):
            hint = connection_hint(self.url) or "; is the server running?"
            raise BackendError(f"cannot reach {self.url}: {outcome}{hint}")
        return outcome

    def plain(self, text: str) -> str:
        """A server's words on one line, and without the key if it quoted that."""
        if self._key:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(self._key)}(?![A-Za-z0-9])", "[key]", text)
        return " ".join(text.split())[:1000]

    def close(self) -> None:
        self._client.close()

    def _attempt(self, path: str, body: bytes | None, call: Call) -> Reply | str:
        """The reply, or why the connection failed."""
        sending = _sending.set(call)
        try:
            return self._send(path, body, call)
        except (httpx.ConnectTimeout, httpx.NetworkError, httpx.RemoteProtocolError) as error:
            return self.plain(str(error)) or type(error).__name__
        except httpx.TimeoutException:
            raise
        except MediaError as error:  # Its certificate.
            raise BackendError(f"cannot use {self.url}: {error}") from None
        except httpx.HTTPError as error:
            raise BackendError(f"cannot use {self.url}: {type(error).__name__}") from None
        finally:
            _sending.reset(sending)

    def _send(self, path: str, body: bytes | None, call: Call) -> Reply:
        if self._client.is_closed:
            raise BackendError(f"the model at {self.url} has been closed; load it again")
        left = call.time_left()
        with self._client.stream(
            "GET" if body is None else "POST",
            self.url + path,
            content=body,
            headers={} if body is None else {"content-type": "application/json"},
            timeout=httpx.Timeout(left, connect=min(left, _CONNECT_SECONDS)),
            extensions={"trace": _hang_up_when_cancelled},
        ) as response:
            content = bytearray()
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > _LARGEST_REPLY:
                    raise BackendError(f"{self.url} sent a reply too long to be System One's")
                call.time_left()
        parsed = None
        with suppress(ValueError, RecursionError):
            parsed = json.loads(content)
        wait = _seconds(response.headers.get("retry-after"))
        return Reply(response.status_code, parsed, wait, CALIBRATED_HEADER in response.headers)


def _hang_up_when_cancelled(event: str, info: dict[str, Any]) -> None:
    """A server drops a request whose client has gone. httpx cannot interrupt a read itself."""
    if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        stream = info["return_value"]
        stream.read = partial(_read_while_wanted, stream.read)


def _read_while_wanted(
    read: Callable[[int, float], bytes], max_bytes: int, timeout: float
) -> bytes:
    """Until the call's deadline, which may move, in place of `timeout`."""
    while True:
        check_wanted()
        with suppress(httpcore.ReadTimeout):
            return read(max_bytes, min(_sending.get().time_left(), SECONDS_BETWEEN_CHECKS))


def _root(text: str) -> Address:
    """No message quotes a URL that is refused, since it may hold a secret."""
    try:
        address = read_address(text)
    except MediaError:
        raise BackendError("the server's URL is not valid; write it as http://HOST:PORT") from None
    url = httpx.URL(address.url)
    if address.login or url.query or ("#" in text and not address.fingerprint):
        raise BackendError("give the server's URL without a password or query; a key is api_key")
    return replace(address, url=re.sub(r"(/v1(/systemone|/models)?)?/*$", "", str(url), count=1))


def _seconds(retry_after: str | None) -> float | None:
    """The header is either a number of seconds or a date."""
    if retry_after is None:
        return None
    with suppress(ValueError):
        return max(seconds, 0) if math.isfinite(seconds := float(retry_after)) else None
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    return None
