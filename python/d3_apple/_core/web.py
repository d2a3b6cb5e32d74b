"""An HTTP client for URLs that hold secrets."""

import logging
import threading
from typing import Any

import httpx

from .errors import D3Error


class DiscreetClient(httpx.Client):
    """httpx logs each URL whole, password and all. This keeps its own requests out of that log."""

    def __init__(self, timeout: float, **options: Any) -> None:
        options.setdefault("headers", {"Accept-Encoding": "identity", "User-Agent": "d3-apple"})
        try:
            super().__init__(timeout=timeout, **options)
        except (ImportError, ValueError, httpx.InvalidURL):  # Its message can quote the proxy.
            raise D3Error(
                "the proxy in ALL_PROXY, HTTP_PROXY or HTTPS_PROXY cannot be used; correct or "
                "unset it, or for SOCKS, pip install 'httpx[socks]'"
            ) from None

    def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        log, sender = logging.getLogger("httpx"), threading.get_ident()

        def from_other_threads(_: logging.LogRecord) -> bool:
            return threading.get_ident() != sender

        log.addFilter(from_other_threads)
        try:
            return super().send(request, **options)
        finally:
            log.removeFilter(from_other_threads)
