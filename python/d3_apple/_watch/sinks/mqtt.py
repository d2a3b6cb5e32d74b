"""One connection to an MQTT broker. Version 5 is spoken, in which a broker says what it refuses.

A connection that is lost stays lost. paho would make it again, and then repeat from its own queue
states that are no longer true, and events that the caller is about to send again.
"""

import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import httpx
from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from ..._core.certificates import Trust
from ..._core.errors import MediaError
from ..._core.urls import Address, connection_hint
from . import DeliveryError

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_CONNECT_SECONDS = 5.0
_KEEPALIVE_SECONDS = 30  # A peer that has vanished is noticed within twice this.
_HEADER_BYTES = 16  # at most, besides the topic
_REFUSED_LOGIN = ("Bad user name or password", "Not authorized")


class Refused(DeliveryError):
    """The broker will not take this message. The connection still stands."""


class Connection:
    """It is made by entering the block, and any thread may then use it.

    `hear` gets each message's topic and payload, and `lost` is called when the connection ends.
    Both must return at once. The broker retains the `will`, a topic and payload, if we vanish.
    """

    def __init__(
        self,
        address: Address,
        client_id: str,
        *,
        will: tuple[str, str] | None = None,
        hear: Callable[[str, bytes], None] = lambda topic, payload: None,
        lost: Callable[[], None] = lambda: None,
    ) -> None:
        self._address, self._url = address, httpx.URL(address.url)
        self._hear, self._lost = hear, lost
        self._changed = threading.Condition()
        self._is_accepted = False
        self._ending: str | None = None  # why it is over
        self._answers: dict[int, ReasonCode] = {}  # by packet
        self._most_bytes = 2**28
        self._client = client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5, reconnect_on_failure=False
        )
        client.connect_timeout = _CONNECT_SECONDS
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_publish, client.on_message = self._on_publish, self._on_message
        if will:
            client.will_set(*will, qos=1, retain=True)
        if address.login:
            user, password = address.login
            client.username_pw_set(user.decode(), password or None)  # type: ignore[arg-type]
        if self._url.scheme == "mqtts":
            client.tls_set_context(_Trust(address))

    def __enter__(self) -> Self:
        port = self._url.port or _PORTS[self._url.scheme]
        try:
            self._client.connect(self._url.raw_host.decode(), port, _KEEPALIVE_SECONDS)
        except ssl.SSLError:
            raise DeliveryError(f"port {port} does not speak TLS; try mqtt://") from None
        except OSError as error:
            cause = error.strerror or "no answer"
            hint = connection_hint(self._address.url)
            raise DeliveryError(f"cannot connect ({cause}){hint}") from None
        self._client.loop_start()
        try:
            with self._changed:
                self._changed.wait_for(lambda: self._is_accepted or self._ending, _CONNECT_SECONDS)
            if not self._is_accepted:
                raise DeliveryError(self._ending or "the broker does not answer")
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Leaving without an error cancels the will."""
        if kind:
            self.cut()
        self._end("the connection was closed")
        self._client.disconnect()
        self._client.loop_stop()

    def cut(self) -> None:
        """Drop the connection now, however stuck it is. The broker then publishes the will."""
        self._end("the connection was closed")
        if isinstance(line := self._client.socket(), socket.socket):
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

    def check(self) -> None:
        if self._ending:
            raise DeliveryError(self._ending)

    def subscribe(self, topic: str) -> None:
        """Hear what is published from now on. An order that was retained is an old one."""
        only_new = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND)
        self._client.subscribe(topic, options=only_new)

    def publish(self, topic: str, payload: str | bytes, *, retain: bool = False) -> None:
        """Return once the broker has it."""
        self.check()
        content = payload.encode() if isinstance(payload, str) else payload
        if len(content) + len(topic) + _HEADER_BYTES > self._most_bytes:
            raise Refused(f"{topic} is over the broker's limit of {self._most_bytes:,} bytes")
        packet = self._client.publish(topic, content, qos=1, retain=retain).mid
        with self._changed:
            self._changed.wait_for(lambda: packet in self._answers or self._ending)
            if (answer := self._answers.pop(packet, None)) is None:
                raise DeliveryError(self._ending)
        if answer.is_failure:
            raise Refused(f"the broker refused {topic} ({answer})")

    def _on_connect(
        self, _: Client, __: Any, ___: Any, answer: ReasonCode, limits: Properties | None
    ) -> None:
        if str(answer) in _REFUSED_LOGIN:
            self._end("the broker refused the login; check the URL's USER:PASSWORD@")
        elif answer.is_failure:
            self._end(f"the broker refused the connection ({answer}); it must speak MQTT 5")
        else:
            with self._changed:
                self._most_bytes = getattr(limits, "MaximumPacketSize", self._most_bytes)
                self._is_accepted = True
                self._changed.notify_all()

    def _on_disconnect(self, _: Client, __: Any, flags: Any, why: ReasonCode, ___: Any) -> None:
        if not self._is_accepted:
            self._end("the broker hung up; check the port, and whether it needs mqtts://")
        elif flags.is_disconnect_packet_from_server:
            self._end(f"the broker ended the connection ({why})")
        else:
            self._end("the connection was lost")

    def _on_publish(self, _: Client, __: Any, packet: int, answer: ReasonCode, ___: Any) -> None:
        with self._changed:
            self._answers[packet] = answer
            self._changed.notify_all()

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        self._hear(message.topic, bytes(message.payload))

    def _end(self, why: str) -> None:
        with self._changed:
            self._ending = self._ending or why
            self._changed.notify_all()
        self._lost()


class _Trust(Trust):
    """paho takes a `ValueError`, which our certificate errors are, as a reason to try again."""

    def wrap_socket(  # type: ignore[override]
        self, sock: socket.socket, *, server_hostname: str, **_: object
    ) -> ssl.SSLSocket:
        try:
            return super().wrap_socket(sock, server_hostname=server_hostname)
        except MediaError as error:
            raise DeliveryError(str(error)) from None
