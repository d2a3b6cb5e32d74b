"""The one HTTP client: it logs in, checks certificates, chooses a proxy and keeps secrets."""

import logging
from contextlib import closing
from contextvars import ContextVar
from typing import Any

import httpx

from .certificates import Trust
from .errors import D3Error
from .login import Login
from .sloppy_http import forgive_sloppy_http
from .urls import Address, is_local

_HEADERS = {"Accept-Encoding": "identity", "User-Agent": "d3-apple"}
# Above its keep-alive count, httpcore closes every idle connection, even one just handed out.
_POOL = httpx.Limits(max_connections=100, max_keepalive_connections=100)

# httpx logs each URL whole. This keeps our own requests out of that log.
_is_sending = ContextVar("is_sending", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _is_sending.get())


class WebClient(httpx.Client):
    """For `address` and wherever it redirects to. The caller follows redirects, if it wants to."""

    def __init__(
        self,
        address: Address,
        timeout: float,
        *,
        headers: dict[str, str] = _HEADERS,
        login: Login | None = None,
    ) -> None:
        self._login, self._trust = login, Trust(address)
        direct = httpx.HTTPTransport(verify=self._trust, limits=_POOL)
        super().__init__(timeout=timeout, headers=headers, transport=direct)
        self._outward = None if is_local(address.host) else self._through_proxy()

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        if self._login is None or not self._login.covers(request.url):
            return self._send_quietly(request, **options)
        # Not given to httpx as `auth`, which would read each refusal's body, however long.
        with closing(self._login.flow(request)) as flow:
            request = next(flow)
            while True:
                response = self._send_quietly(request, **options)
                try:
                    request = flow.send(response)
                except StopIteration:
                    return response
                except D3Error:
                    response.close()
                    raise
                response.close()

    def media_request(self, url: str, headers: dict[str, str] | None = None) -> httpx.Request:
        """A GET whose answer may come from a camera, and break the rules of HTTP."""
        # Some state no length, and yet would keep the connection open.
        headers = {**(headers or {}), "Connection": "close"}
        extensions = {"trace": forgive_sloppy_http}
        return self.build_request("GET", url, headers=headers, extensions=extensions)

    def close(self) -> None:
        super().close()
        if self._outward:
            self._outward.close()

    def __exit__(self, *error: object) -> None:
        self.close()

    def _send_quietly(self, request: httpx.Request, **options: Any) -> httpx.Response:
        sending = _is_sending.set(True)
        try:
            if is_local(request.url.host):  # A proxy cannot reach it, and need not see its login.
                return super().send(request, **options)
            self._outward = self._outward or self._through_proxy()
            return self._outward.send(request, **options)
        finally:
            _is_sending.reset(sending)

    def _through_proxy(self) -> httpx.Client:
        """A client that heeds the environment's proxy, if there is one."""
        try:
            return httpx.Client(verify=self._trust, limits=_POOL, cookies=self.cookies.jar)
        except (ImportError, ValueError, httpx.InvalidURL):  # Its message can quote the proxy.
            raise D3Error(
                "the proxy in ALL_PROXY, HTTP_PROXY or HTTPS_PROXY cannot be used; correct or "
                "unset it, or for SOCKS, pip install 'httpx[socks]'"
            ) from None


def answered(status: int) -> str:
    return f"the server answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
