"""What every request passes first: is it from this site, and does it hold the key?"""

import hashlib
import hmac
import ipaddress
import uuid
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .errors import APIError, quoted
from .settings import Settings

_PUBLIC_PATHS = ("/", "/health", "/docs", "/openapi.json")
_PUBLIC_FOLDERS = ("/page/", "/docs/")
_POLICY = (
    "default-src 'self'; img-src 'self' data: blob:; media-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# Swagger UI starts from an inline script. The page, which shows users' text, allows none.
_DOCS_POLICY = f"{_POLICY}; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"


class Guard:
    """Also gives every response its id and its protective headers, and `count` its status."""

    def __init__(
        self, app: ASGIApp, settings: Settings, count: Callable[[str, int], None] | None = None
    ) -> None:
        self._app, self._count, self._wording = app, count, settings.wording
        self._hosts = {host.lower().rstrip(".") for host in settings.allowed_hosts}
        self._own_names = {"localhost", settings.host.lower().rstrip("."), *self._hosts}
        self._key = _digest(settings.api_key) if settings.api_key else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        scope["request_id"] = request_id = uuid.uuid4().hex

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(
                    {
                        "x-request-id": request_id,
                        "x-typesafe-request-id": request_id,
                        "cache-control": "no-store",
                        "x-content-type-options": "nosniff",
                        "cross-origin-resource-policy": "same-origin",
                        "content-security-policy": _DOCS_POLICY if path == "/docs" else _POLICY,
                    }
                )
                if self._count:
                    self._count(path, message["status"])
            await send(message)

        error = self._check(path, Headers(scope=scope))
        await (error.response() if error else self._app)(scope, receive, send_marked)

    def _check(self, path: str, headers: Headers) -> APIError | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        has_key = self._holds_key(headers)
        # Another site can point its own name at this machine, but it cannot know the key.
        if not has_key and not self._is_ours(_hostname(f"//{host}")):
            message = f"this server does not answer to {quoted(host)}; {self._wording.allow_host}"
            return APIError(403, "permission_error", message)
        if origin is not None and not self._is_same_site(origin, host):
            message = f"pages from {quoted(origin)} may not call this server"
            return APIError(403, "permission_error", message)
        if self._key and not (has_key or path in _PUBLIC_PATHS or path.startswith(_PUBLIC_FOLDERS)):
            message = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'"
            challenge = {"www-authenticate": "Bearer"}
            return APIError(401, "authentication_error", message, headers=challenge)
        return None

    def _holds_key(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if self._key is None or scheme.lower() != "bearer":
            return False
        return hmac.compare_digest(_digest(token.strip()), self._key)

    def _is_ours(self, name: str) -> bool:
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self._own_names
        return True

    def _is_same_site(self, origin: str, host: str) -> bool:
        # Behind a proxy that rewrites Host, only the origin has the name that was allowed.
        same = origin.lower() in (f"http://{host.lower()}", f"https://{host.lower()}")
        return same or _hostname(origin) in self._hosts


def _digest(key: str) -> bytes:
    """Digests are compared in place of keys, so that the time does not tell a key's length."""
    return hashlib.sha256(key.encode()).digest()


def _hostname(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        return ""
