"""How a server is set up, apart from its model."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Wording(NamedTuple):
    """How messages name the settings, which are flags for one server and a file's for another."""

    host: str
    port: str
    need_key: str
    allow_host: str


FLAGS = Wording(
    "--host",
    "--port",
    "set DECISION_API_KEY or --api-key, or pass --allow-no-key",
    "start it with --allow-host",
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    api_key: str | None = field(default=None, repr=False)
    host: str = "localhost"  # as it listens. Pages on its other ports are not its own.
    allowed_hosts: frozenset[str] = frozenset()  # besides localhost and bare addresses
    wording: Wording = FLAGS
    aliases: frozenset[str] = frozenset()  # further names for the model
    queue_requests: int = 256
    queue_bodies: int = 4  # the queue holds as many bytes as this many of the largest body
    batch: bool = True  # whether waiting text requests may share a pass
    stall_seconds: float = 30


def is_host_name(name: object) -> bool:
    """Whether it is one name, without a scheme, a port or a wildcard."""
    return isinstance(name, str) and bool(name) and not any(sign in name for sign in ":/* ")
