"""Addresses and their secrets: what a URL is, how to name one safely, and the bearer key."""

import ipaddress
import os
import re
import sys
from dataclasses import dataclass
from typing import TypeGuard
from urllib.parse import unquote_to_bytes, urlsplit

from .errors import D3Error, MediaError

KEY_VARIABLE = "DECISION_API_KEY"
URL = re.compile(r"([a-z][a-z0-9+.-]*)://(.*)", re.IGNORECASE | re.DOTALL)
_LAN_DOMAINS = (".local", ".lan", ".home", ".home.arpa", ".internal")
_HOST = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+(?:%[\w.-]+)?\])(?::[0-9]+)?(?=[/?#]|$)")
# RFC 6874 writes %25 before an IPv6 address's zone, and the resolver takes only the bare sign.
_ZONE_SIGN = re.compile(r"^(\[[^\]%]+%)25(?!\])")
_CERTIFICATE = "certificate="
_ENCODE = "in a password, percent-encode / as %2F, ? as %3F, # as %23 and @ as %40"


@dataclass(frozen=True, repr=False)
class Address:
    """A URL as people type it, with its login and the certificate that it trusts taken out."""

    url: str  # whose path and query may still hold a secret
    login: tuple[bytes, bytes] | None
    fingerprint: str | None

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""


def read_address(typed: str, fingerprint: str | None = None) -> Address:
    """`fingerprint` stands for a "#certificate=" at the URL's end. No message quotes the URL."""
    import httpx

    invalid = MediaError(
        f"the URL is not valid; {_ENCODE}" if "@" in typed else "the URL is not valid"
    )
    parts = URL.fullmatch(typed.strip())
    if parts is None or (split := _split_login(parts[2])) is None:
        raise invalid
    login, rest = split
    scheme = parts[1].lower()
    # In RTSP any other "#" is sent, and some cameras take their password in the path.
    mark = f"#(?={_CERTIFICATE})" if scheme.startswith("rtsp") else "#"
    rest, fragment, *_ = *re.split(mark, rest, maxsplit=1), ""
    url = f"{scheme}://" + _ZONE_SIGN.sub(r"\1", rest)
    try:
        user, _, password = map(unquote_to_bytes, login.partition(":"))
        host = httpx.URL(url).host.encode("idna")
        if not host or urlsplit(url).port == 0 or not user.decode().isprintable():
            raise invalid
    except (ValueError, httpx.InvalidURL):
        raise invalid from None
    if fingerprint is None and fragment.startswith(_CERTIFICATE):
        fingerprint = fragment.removeprefix(_CERTIFICATE)
    if fingerprint is not None:
        fingerprint = str(fingerprint).strip().replace(":", "").lower()
        if not re.fullmatch(r"[0-9a-f]{64}", fingerprint):
            raise MediaError("name a certificate by its SHA-256 fingerprint, of 64 hex digits")
    return Address(url, (user, password) if login else None, fingerprint)


def _split_login(text: str) -> tuple[str, str] | None:
    """What follows "://", parted before its host. A password may hold any character.

    The standard reading comes first, since a path may hold "@" too. If that finds no host, there
    must be just one other place for it: a guess could send the password to a stranger.
    """
    starts = [0, *(at.end() for at in re.finditer("@", text))]
    hosts = [at for at in starts if _HOST.match(text, at) and not re.search("#.*@", text[at:])]
    if hosts and not re.search("[/?#]", text[: hosts[0]]):
        return text[: hosts[0]].removesuffix("@"), text[hosts[0] :]
    if len(hosts) == 1 and re.match("[^/?#]*:", text):
        return text[: hosts[0] - 1], text[hosts[0] :]
    return None


def find_key(given: str | None) -> str | None:
    """The key that was given, or else the environment's. No message ever quotes it."""
    if given is None and not (given := os.environ.get(KEY_VARIABLE)):
        return None
    # An empty key is most likely an unset shell variable, and must not switch the check off.
    if not isinstance(given, str) or not re.fullmatch(r"[!-~]+", given.strip()):
        raise D3Error(
            "the API key must be printable ASCII without spaces, and not empty; "
            f"check --api-key, api_key= or {KEY_VARIABLE}"
        )
    return given.strip()


def is_url(model: object) -> TypeGuard[str]:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))


def site_of(url: str) -> str:
    """A URL's scheme, host and port. Cameras also put passwords in the path and the query."""
    parts = URL.fullmatch(url.strip())
    if parts is None:
        return "the URL"
    _, rest = _split_login(parts[2]) or ("", "")
    # With an "@" still to come, what looks like the host could be part of a password.
    host = None if "@" in rest else _HOST.match(rest)
    return f"{parts[1].lower()}://{host[0] if host else '...'}"


def is_local(host: str) -> bool:
    """Whether it is this machine or on a private network, as far as its name tells."""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.lower().endswith((".localhost", *_LAN_DOMAINS))


def is_loopback(host: str) -> bool:
    """As far as its name tells."""
    return bool(re.fullmatch(r"127\.[0-9.]+|::1|(.*\.)?localhost", host.lower()))


def connection_hint(url: str) -> str:
    """The end of a message about a failed connection, if the URL suggests a cause."""
    host = re.sub(r":[0-9]+$", "", site_of(url).partition("://")[2]).strip("[]").lower()
    if host == "...":
        return f"; {_ENCODE}"
    if sys.platform != "darwin" or is_loopback(host) or not is_local(host):
        return ""
    return "; if it is on, allow this app in System Settings > Privacy & Security > Local Network"
