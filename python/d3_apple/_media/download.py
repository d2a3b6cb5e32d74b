"""Fetching a media item over HTTP, within a time and a size."""

import time

import httpx

from .._core.errors import MediaError
from .._core.limits import Limits, over_limit
from .._core.login import Login
from .._core.urls import Address, connection_hint, read_address
from .._core.web import WebClient, answered

TIMEOUT_SECONDS = 30.0
_MAX_REDIRECTS = 10


def download(url: str, limits: Limits) -> bytes:
    # The library's messages and tracebacks can quote the URL, password and all, so none is kept.
    try:
        return _follow(read_address(url), limits, time.monotonic() + TIMEOUT_SECONDS)
    except httpx.TimeoutException:
        raise MediaError(
            f"the download took over {TIMEOUT_SECONDS:g} s; fetch the file and give its path"
        ) from None
    except httpx.ConnectError as error:
        raise MediaError(f"cannot connect: {error}{connection_hint(url)}") from None
    except httpx.HTTPError as error:
        raise MediaError(f"the download failed ({type(error).__name__})") from None
    except (httpx.InvalidURL, UnicodeError, OverflowError):
        raise MediaError("the URL is not valid") from None


def _follow(address: Address, limits: Limits, deadline: float) -> bytes:
    # Redirects are followed here because httpx would read each one's body, however long.
    with WebClient(address, TIMEOUT_SECONDS, login=Login(address)) as client:
        request = client.media_request(address.url)
        for _ in range(_MAX_REDIRECTS + 1):
            request.extensions["timeout"] = httpx.Timeout(_time_left(deadline)).as_dict()
            response = client.send(request, stream=True)
            try:
                if response.next_request is None:
                    return _body(response, limits, deadline)
                request = response.next_request
            finally:
                response.close()
    raise MediaError(f"the server redirected more than {_MAX_REDIRECTS} times")


def _body(response: httpx.Response, limits: Limits, deadline: float) -> bytes:
    if not response.is_success:
        raise MediaError(answered(response.status_code))
    if response.headers.get("Content-Encoding", "identity") not in ("identity", "gzip"):
        # One small piece of Brotli or Zstandard can unpack to gigabytes.
        raise MediaError("the server compressed the file unasked; fetch it and give its path")
    stated = response.headers.get("Content-Length", "")
    if stated.isdecimal() and int(stated) > limits.body_bytes:
        raise over_limit(limits, "body_bytes", f"the download has {int(stated):,} bytes")
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > limits.body_bytes:
            raise over_limit(limits, "body_bytes", f"the download has {len(body):,} bytes or more")
        _time_left(deadline)
    return bytes(body)


def _time_left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise httpx.TimeoutException("past the deadline")
    return seconds
