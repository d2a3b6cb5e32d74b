"""Addresses and their secrets: what a URL is, how to name one safely, and the bearer key."""

import ipaddress
import os
import re
import sys
from typing import TypeGuard

from .errors import D3Error

KEY_VARIABLE = "DECISION_API_KEY"
URL = re.compile(r"([a-z][a-z0-9+.-]*)://(.*)", re.IGNORECASE | re.DOTALL)
_LAN_DOMAINS = (".local", ".lan", ".home", ".home.arpa", ".internal")
_HOST = re.compile(r"(?:[\w.-]+|\[[0-9a-f:.]+\])(?::[0-9]+)?(?=[/?#]|$)", re.IGNORECASE)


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
    credentials, _, address = parts[2].rpartition("@")
    # With one of these before the "@", either side of it could be the secret.
    host = None if re.search(r"[/?#]", credentials) else _HOST.match(address)
    return f"{parts[1].lower()}://{host[0] if host else '...'}"


def local_network_hint(url: str) -> str:
    """The end of a message about a failed connection, if macOS may have been what blocked it."""
    host = re.sub(r":[0-9]+$", "", site_of(url).partition("://")[2]).strip("[]").lower()
    try:
        address = ipaddress.ip_address(host)
        on_lan = address.is_private and not address.is_loopback
    except ValueError:
        on_lan = host != "localhost" and ("." not in host or host.endswith(_LAN_DOMAINS))
    if sys.platform != "darwin" or not on_lan:
        return ""
    return "; if it is on, allow this app in System Settings > Privacy & Security > Local Network"
