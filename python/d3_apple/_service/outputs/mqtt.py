"""A site on an MQTT broker: its events in order, and its present state as retained messages.

The state is worked out whole each time, and what differs from what this connection has been sent
is published. So one path serves a change, an edit, a broker's restart and Home Assistant's.
"""

import json
import secrets
import threading
import time
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ..._core.errors import D3Error
from ..._core.urls import read_address
from ..._watch.sinks import DeliveryError
from ..._watch.sinks.mqtt import Connection, Refused
from ..store.history import History, SiteEvent
from . import Output
from .couriers import reason_of
from .topics import Topics, discovery

if TYPE_CHECKING:
    from ..camera import Camera
    from ..service import Service
    from .settings import MQTTSettings

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0
_PARTING_SECONDS = 1.5
_RECHECK_SECONDS = 5.0  # Nothing tells us when an idle rule's hours end.
_MOST_CHANGES = 1000
_UNKNOWN = "None"  # as Home Assistant spells it
_SITE, _RETAINED = "mqtt.site", "mqtt.retained"  # in the store


class _Snapshot(NamedTuple):
    start: str | None  # its id


_Messages = dict[str, str | _Snapshot]


class MQTT(Output):
    def __init__(self, settings: "MQTTSettings", service: "Service") -> None:
        self._settings, self._service = settings, service
        self._address = read_address(settings.url)
        self._birth = settings.discovery and f"{settings.discovery}/status"
        self._connection: Connection | None = None
        self.trouble = "not connected yet"
        self._wake, self._tried, self._closing = (threading.Event() for _ in range(3))
        self._heard: deque[tuple[str, bytes]] = deque(maxlen=_MOST_CHANGES)
        self._changes: deque[SiteEvent] = deque(maxlen=_MOST_CHANGES)
        self._last_starts: dict[tuple[str, str], str | None] = {}
        self._sent: _Messages = {}
        self._too_large: _Messages = {}
        self._has_refused = False
        self._thread = threading.Thread(target=self._keep_connected, name="d3-mqtt", daemon=True)

    def check(self) -> None:
        """Under a name of its own, so that a service that is running keeps its connection."""
        name = f"check-{secrets.token_hex(4)}"
        with Connection(self._address, f"d3-{name}") as connection:
            connection.publish(f"d3/{self._settings.name or name}/check", "")
            if self._settings.discovery:  # Home Assistant ignores the removal of nothing.
                connection.publish(f"{self._settings.discovery}/sensor/d3-{name}/config", "")

    def open(self) -> None:
        store = self._service.store
        if not store.recall(_SITE):
            store.remember(_SITE, secrets.token_hex(4))
        self._topics = Topics(self._settings.name or store.recall(_SITE))
        self._thread.start()

    def deliver(self, event: SiteEvent) -> None:
        self._tried.wait()
        if (connection := self._connection) is None:
            raise DeliveryError("not connected")
        connection.publish(self._topics.events, json.dumps(event))

    def notice(self, event: SiteEvent) -> None:
        if event["event"] == "start":
            self._last_starts[event["camera"], event["rule"]] = event["id"]
        if event["event"] in ("start", "end") and self._connection:
            self._changes.append(event)
        self._wake.set()

    def refresh(self) -> None:
        self._wake.set()

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        self._thread.join(_PARTING_SECONDS)
        if connection := self._connection:
            connection.cut()

    def _keep_connected(self) -> None:
        topics, pause = self._topics, _FIRST_PAUSE
        while not self._closing.is_set():
            began = time.monotonic()
            try:
                with Connection(
                    self._address,
                    f"d3-{topics.site}",
                    will=(topics.status, "offline"),
                    hear=self._hear,
                    lost=self._wake.set,
                ) as connection:
                    self._serve(connection)
            except Exception as error:
                if self._connection is None:  # The broker is away, so no snapshot was to blame.
                    self._too_large.clear()
                self._note(reason_of(error))
            self._connection = None
            self._tried.set()
            pause = _FIRST_PAUSE if time.monotonic() - began > _LONGEST_PAUSE else pause
            self._closing.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _serve(self, connection: Connection) -> None:
        if self._closing.is_set():  # Our successor may have the topics by now.
            return
        for topic in filter(None, [self._topics.orders, self._birth]):
            connection.subscribe(topic)
        self._changes.clear()  # A sensor tells of the present. What it missed is among the events.
        self._sent, self._connection = {}, connection
        self._tried.set()
        self._note(None)
        for courier in self._service.couriers:
            if courier.output is self:
                courier.wake()
        while True:
            self._wake.clear()
            is_last = self._closing.is_set()
            connection.check()
            while self._changes:  # One by one, so that the shortest visit turns its sensor on.
                self._publish(connection, self._change(self._changes.popleft()))
            while self._heard:
                self._obey(*self._heard.popleft())
            if is_last:
                break
            self._retain_only(connection, self._present("online"))
            self._wake.wait(_RECHECK_SECONDS)
        will_return = "mqtt" in self._service.config.outputs
        self._retain_only(connection, self._present("offline") if will_return else {})

    def _hear(self, topic: str, payload: bytes) -> None:
        self._heard.append((topic, payload))
        self._wake.set()

    def _obey(self, topic: str, payload: bytes) -> None:
        if (topic, payload) == (self._birth, b"online"):
            self._sent = {}
        is_paused = {b"ON": True, b"OFF": False}.get(payload.strip().upper())
        for name in self._service.cameras:
            if topic == f"{self._topics.camera(name)}/paused/set" and is_paused is not None:
                with suppress(D3Error):  # An edit has just removed it.
                    self._service.pause(name, is_paused)

    def _present(self, status: str) -> _Messages:
        messages = _Messages()
        for camera in self._service.cameras.values():
            messages |= self._state(camera)
            if prefix := self._settings.discovery:
                messages |= discovery(prefix, self._topics, camera.name, tuple(camera.rules))
        return messages | {self._topics.status: status}  # last, or an old state would show as new

    def _retain_only(self, connection: Connection, wanted: _Messages) -> None:
        """A topic is noted before it is sent, and forgotten only once it is removed."""
        store = self._service.store
        retained = set(store.recall(_RETAINED, ()))
        if not retained >= wanted.keys():
            store.remember(_RETAINED, sorted(retained | wanted.keys()))
        if stale := retained - wanted.keys():
            # Entities go before their states, which they would otherwise try to read.
            order = sorted(stale, key=lambda topic: not topic.endswith("/config"))
            self._publish(connection, dict.fromkeys(order, ""))
            store.remember(_RETAINED, sorted(wanted))
        self._publish(connection, wanted)

    def _state(self, camera: "Camera") -> _Messages:
        messages, base, rules = _Messages(), self._topics.camera(camera.name), camera.rules
        for name, state in rules.items():
            topic, parent = self._topics.rule(camera.name, name), camera.settings.rules[name].when
            is_asked = state.is_in_hours and (parent is None or rules[parent].start)
            probability = state.probability if is_asked else None
            # Whole percents, since Home Assistant records every change.
            percent = _UNKNOWN if probability is None else f"{100 * probability:.0f}"
            start = state.start
            last_start = start["id"] if start else self._last_start(camera.name, name)
            messages[f"{topic}/snapshot"] = _Snapshot(last_start)
            messages[f"{topic}/probability"] = percent
            messages[f"{topic}/state"] = "ON" if start else "OFF"
        is_paused = self._service.is_paused(camera.name)
        health = "stopped" if camera.health == "paused" and not is_paused else camera.health
        messages[f"{base}/paused"] = "ON" if is_paused else "OFF"
        messages[f"{base}/health"] = health
        messages[f"{base}/available"] = "online" if health == "online" else "offline"
        return messages

    def _change(self, event: SiteEvent) -> _Messages:
        """The snapshot comes first, for an automation that sends it when the sensor turns on."""
        topic = self._topics.rule(event["camera"], event["rule"])
        if not self._sent.get(f"{topic}/state"):
            return {}  # It is gone, or has not been announced yet.
        if event["event"] == "end":
            return {f"{topic}/state": "OFF"}
        return {f"{topic}/snapshot": _Snapshot(event["id"]), f"{topic}/state": "ON"}

    def _last_start(self, camera: str, rule: str) -> str | None:
        if (camera, rule) not in self._last_starts:
            found = None
            with suppress(D3Error), History(self._service.store.folder) as history:
                starts = history.events(
                    cameras=[camera], rules=[rule], kinds=["start"], newest_first=True
                )
                found = next((record.event["id"] for record in starts), None)
            self._last_starts.setdefault((camera, rule), found)
        return self._last_starts[camera, rule]

    def _publish(self, connection: Connection, messages: _Messages) -> None:
        for topic, message in messages.items():
            if message in (self._sent.get(topic), self._too_large.get(topic)):
                continue
            try:
                connection.publish(topic, self._payload(message), retain=True)
            except Refused as error:  # A large snapshot must not cost the alarm.
                if not self._has_refused:
                    self._service.report(f"mqtt: {error}")
                self._has_refused = True
            except DeliveryError:  # Some brokers hang up instead of refusing.
                if isinstance(message, _Snapshot) and message.start:
                    self._too_large[topic] = message
                    self._service.report(f"mqtt: {topic} was not taken; it may be too large")
                raise
            self._sent[topic] = message

    def _payload(self, message: str | _Snapshot) -> str | bytes:
        if isinstance(message, str):
            return message
        return (message.start and self._service.store.snapshot(message.start)) or b""

    def _note(self, trouble: str | None) -> None:
        if trouble != self.trouble and not self._closing.is_set():
            news = trouble or f"connected; the topics are under d3/{self._topics.site}"
            self._service.report(f"mqtt: {news}")
        self.trouble = trouble
