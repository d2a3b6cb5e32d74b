"""The config file's sections for outputs. Reading one opens nothing, and imports nothing heavy."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from ..table import Table
from . import Output, OutputSettings

if TYPE_CHECKING:
    from ..service import Service

SECTIONS = ("dashboard", "mqtt", "ntfy", "webhooks")
_WEB = ("http", "https")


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
    port: int

    @classmethod
    def read(cls, table: Table) -> Self:
        table.allow("port")
        return cls(table.whole("port", 8090, 0, 65_535))

    def build(self, service: "Service") -> Output:
        raise NotImplementedError


@dataclass(frozen=True)
class MQTTSettings:
    url: str = field(repr=False)

    @classmethod
    def read(cls, table: Table) -> Self:
        table.allow("url")
        return cls(table.url("url", ("mqtt", "mqtts")))

    def build(self, service: "Service") -> Output:
        raise NotImplementedError


@dataclass(frozen=True)
class NtfySettings:
    url: str = field(repr=False)

    @classmethod
    def read(cls, table: Table) -> Self:
        table.allow("url")
        return cls(table.url("url", _WEB))

    def build(self, service: "Service") -> Output:
        raise NotImplementedError


@dataclass(frozen=True)
class WebhookSettings:
    url: str = field(repr=False)

    @classmethod
    def read(cls, table: Table) -> Self:
        table.allow("url")
        return cls(table.url("url", _WEB))

    def build(self, service: "Service") -> Output:
        raise NotImplementedError
