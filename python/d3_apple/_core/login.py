"""Logging in with a URL's user and password, over HTTP or RTSP, without locking the account."""

import math
import threading
import time
from collections.abc import Generator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import lru_cache

import httpx

from .errors import MediaError
from .urls import Address

# Yields each request to send, is sent its response, and ends when that response is the answer.
Flow = Generator[httpx.Request, httpx.Response, None]

MOST_REFUSALS = 3
_REST_SECONDS = 600
_PROVEN_SECONDS = 10
# Some servers hide a file from strangers instead of asking who they are.
_MAY_WANT_LOGIN = (401, 403, 404)


class LoginError(MediaError):
    """Trying again would not help, and could lock the account."""


@dataclass
class _Account:
    """What the whole process knows of a login, which many rows or channels may share."""

    turn: threading.Lock = field(default_factory=threading.Lock)
    refusals: int = 0
    refused_at: float = -math.inf
    accepted_at: float = -math.inf


_finding_account = threading.Lock()


@lru_cache(maxsize=1024)
def _account(site: bytes, login: tuple[bytes, bytes]) -> _Account:
    return _Account()


class Login:
    """One client's login. It waits to be asked, so a Digest camera never gets the password itself.

    An `eager` one is for receivers of events, which may never ask, and lock no accounts.
    """

    def __init__(self, address: Address, *, eager: bool = False) -> None:
        self._site, self._login, self._eager = httpx.URL(address.url), address.login, eager
        self._auth: httpx.Auth | None = None
        if eager and self._login:
            self._auth = httpx.BasicAuth(*self._login)

    def covers(self, url: httpx.URL) -> bool:
        """Whether a redirect to `url` stays with the server that the login is meant for."""
        site = self._site
        is_same = (url.scheme, url.port) == (site.scheme, site.port)
        return url.host == site.host and (is_same or (site.scheme, url.scheme) == ("http", "https"))

    def flow(self, request: httpx.Request) -> Flow:
        had_logged_in = self._auth is not None
        response = yield next(self._auth.auth_flow(request)) if self._auth else request
        if response.status_code not in ((401,) if had_logged_in else _MAY_WANT_LOGIN):
            return
        if self._login is None:
            if response.status_code == 401:
                raise LoginError(
                    "the login was refused: the server answered 401, and the URL has no "
                    "USER:PASSWORD@ before its host"
                )
            return
        with _finding_account:
            account = _Account() if self._eager else _account(self._site.netloc, self._login)
        # Until a password is known to be right, those who share it try it one at a time.
        is_proven = time.monotonic() - account.accepted_at < _PROVEN_SECONDS
        with nullcontext() if is_proven else account.turn:
            yield from self._try(account, _sign(request, self._login, response), request)

    def _try(self, account: _Account, auth: httpx.Auth, request: httpx.Request) -> Flow:
        if time.monotonic() - account.refused_at >= _REST_SECONDS:
            account.refusals = 0
        if account.refusals >= MOST_REFUSALS:
            raise LoginError(
                f"the login was refused {MOST_REFUSALS} times, so it is not tried for "
                f"{_REST_SECONDS // 60} minutes; check the user and password"
            )
        status = (yield request).status_code
        if status in (401, 403):
            account.refusals += 1
            account.refused_at, account.accepted_at = time.monotonic(), -math.inf
            raise LoginError(
                f"the login was refused: the server answered {status}; check the user and "
                "password, and write a % in them as %25"
            )
        self._auth = auth
        if status < 400:
            account.refusals, account.accepted_at = 0, time.monotonic()


def _sign(request: httpx.Request, login: tuple[bytes, bytes], asked: httpx.Response) -> httpx.Auth:
    """Sign with Digest, in the first form offered that httpx knows, or else with Basic."""
    offers = asked.headers.get_list("WWW-Authenticate")
    if asked.cookies:
        asked.cookies.set_cookie_header(request)
    for offer in offers:
        digest = httpx.DigestAuth(*login)
        flow = digest.auth_flow(request)
        challenge = httpx.Response(401, headers={"WWW-Authenticate": offer}, request=next(flow))
        with suppress(StopIteration, KeyError, ValueError, NotImplementedError, httpx.HTTPError):
            flow.send(challenge)
            return digest
    if offers and all(offer.lower().startswith("digest ") for offer in offers):
        raise LoginError("the server's kind of Digest login is unknown; set it to MD5 or SHA-256")
    basic = httpx.BasicAuth(*login)
    next(basic.auth_flow(request))
    return basic
