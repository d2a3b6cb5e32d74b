"""The config file's sections for outputs. Reading one opens nothing, and imports nothing heavy."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from ..._core.errors import D3Error
from ..._core.urls import is_loopback, read_address
from ..._server.settings import is_host_name
from ..._watch.rules import suggestion
from .. import EVENT_KINDS
from ..table import Table
from . import Output, OutputSettings
from .topics import PLAIN_NAME

if TYPE_CHECKING:
    from ..service import Service

SECTIONS = ("dashboard", "mqtt", "ntfy", "webhooks")
_WEB = ("http", "https")
_WORTH_A_NOTIFICATION = ("start", "offline", "blind")


def read_outputs(file: Table) -> dict[str, OutputSettings]:
    """Each output by its key, under which the store also keeps its cursor."""
    outputs: dict[str, OutputSettings] = {}
    if "dashboard" in file:
        outputs["dashboard"] = DashboardSettings.read(file.table("dashboard"))
    if "mqtt" in file:
        outputs["mqtt"] = MQTTSettings.read(file.table("mqtt"))
    if "ntfy" in file:
        outputs["ntfy"] = NtfySettings.read(file.table("ntfy"))
    for _, table in file.table("webhooks").tables():
        outputs[table.path] = WebhookSettings.read(table)
    return outputs


@dataclass(frozen=True)
class DashboardSettings:
    host: str
    port: int
    key: str | None = field(repr=False)
    allow_hosts: frozenset[str]

    @classmethod
    def read(cls, table: Table) -> Self:
        table.allow("host", "port", "key", "allow_hosts")
        if (key := table.secret("key")) and not re.fullmatch(r"[!-~]+", key := key.strip()):
            table.refuse("key", "this must be printable ASCII without spaces")
        names = table.values.get("allow_hosts", [])
        if not isinstance(names, list) or not all(map(is_host_name, names)):
            table.refuse("allow_hosts", 'list names alone, such as ["studio.local"]')
        host, port = table.text("host", "127.0.0.1"), table.whole("port", 8090, 0, 65_535)
        if not key and not is_loopback(host):
            table.refuse("host", 'this lets other machines in; add key = "${DASHBOARD_KEY}"')
        return cls(host, port, key, frozenset(names))

    def build(self, service: "Service") -> Output:
        try:
            from ..dashboard import Dashboard
        except ModuleNotFoundError as error:
            advice = "pip install 'd3-apple[service]'"
            raise D3Error(f"the dashboard needs {error.name}; {advice}") from None
        return Dashboard(self, service)


@dataclass(frozen=True)
class MQTTSettings:
    url: str = field(repr=False)
    name: str | None  # the site's, in topics; or else the store's random one
    discovery: str | None  # Home Assistant's prefix

    @classmethod
    def read(cls, table: Table) -> Self:
        table.allow("url", "name", "discovery")
        url = _url(table, ("mqtt", "mqtts"))
        if _path(url):
            table.refuse("url", 'a broker has no path; to name the topics, add name = "..."')
        # Neither may come from a variable, which could put a secret in topics.
        name, prefix = table.values.get("name"), table.values.get("discovery", True)
        if name is not None and not (isinstance(name, str) and PLAIN_NAME.fullmatch(name)):
            table.refuse("name", "use up to 48 of a-z, A-Z, 0-9, _ and single hyphens, in quotes")
        if isinstance(prefix, bool):
            return cls(url, name, "homeassistant" if prefix else None)
        if not (isinstance(prefix, str) and re.fullmatch(r"[\w.-]+(/[\w.-]+)*", prefix, re.ASCII)):
            table.refuse("discovery", 'give a topic, such as "homeassistant", or false')
        return cls(url, name, prefix)

    def build(self, service: "Service") -> Output:
        if find_spec("paho") is None:
            raise D3Error("MQTT needs paho-mqtt; pip install 'd3-apple[service]'")
        from .mqtt import MQTT

        return MQTT(self, service)


@dataclass(frozen=True)
class NtfySettings:
    url: str = field(repr=False)
    token: str | None = field(repr=False)
    events: frozenset[str]
    priority: int | None  # of starts

    @classmethod
    def read(cls, table: Table) -> Self:
        table.allow("url", "token", "events", "priority")
        if not _path(url := _url(table, _WEB)):
            table.refuse("url", "end this with the topic, as in https://ntfy.sh/TOPIC")
        priority = table.whole("priority", 3, 1, 5) if "priority" in table else None
        return cls(url, _token(table, url), _events(table, _WORTH_A_NOTIFICATION), priority)

    def build(self, service: "Service") -> Output:
        from ..._watch.sinks.ntfy import Ntfy
        from .web import WebOutput

        def snapshot(event: Mapping[str, Any]) -> bytes | None:
            return service.store.snapshot(event["id"]) if event["event"] == "start" else None

        def report(news: str) -> None:
            service.report(f"ntfy: {news}")

        sink = Ntfy(self.url, snapshot, report, token=self.token, priority=self.priority)
        return WebOutput(sink, self.events)


@dataclass(frozen=True)
class WebhookSettings:
    url: str = field(repr=False)
    token: str | None = field(repr=False)
    events: frozenset[str]

    @classmethod
    def read(cls, table: Table) -> Self:
        table.allow("url", "token", "events")
        url = _url(table, _WEB)
        return cls(url, _token(table, url), _events(table, EVENT_KINDS))

    def build(self, service: "Service") -> Output:
        from ..._watch.sinks.webhook import Webhook
        from .web import WebOutput

        return WebOutput(Webhook(self.url, token=self.token), self.events)


def _url(table: Table, schemes: Collection[str]) -> str:
    url = table.url("url", schemes)
    with table.naming("url"):
        read_address(url)
    return url


def _path(url: str) -> str:
    return urlsplit(read_address(url).url).path.strip("/")


def _token(table: Table, url: str) -> str | None:
    if (token := table.secret("token")) is None:
        return None
    if not re.fullmatch(r"[!-~]+", token.strip()):
        table.refuse("token", "this must be printable ASCII without spaces")
    if read_address(url).login:
        table.refuse("token", "give this or a login in the URL, not both")
    return token.strip()


def _events(table: Table, default: Collection[str]) -> frozenset[str]:
    if not isinstance(kinds := table.values.get("events", list(default)), list) or not kinds:
        table.refuse("events", 'list the kinds to send, as ["start", "offline"]')
    for kind in kinds:
        if kind not in EVENT_KINDS:
            table.refuse("events", f"there is no event {kind!r}; {suggestion(kind, EVENT_KINDS)}")
    return frozenset(kinds)
