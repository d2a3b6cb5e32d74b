"""Relaying RTSP: FFmpeg's requests are readdressed and signed, and video passes as it is."""

import re
import selectors
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import httpx

from ..._core.certificates import Trust
from ..._core.errors import MediaError
from ..._core.login import Flow
from ..._core.urls import Address, connection_hint
from ..._core.web import answered
from .relay import LONGEST_HEAD, Relay

_PORTS = {"rtsp": 554, "rtsps": 322}
_PACKET = ord("$")
_READ_BYTES = 2**16


@dataclass(frozen=True)
class Message:
    line: str
    headers: list[tuple[str, str]]
    body: bytes = b""

    def get(self, name: str) -> str:
        return next((value for key, value in self.headers if key.lower() == name.lower()), "")

    def setting(self, name: str, value: str) -> "Message":
        others = [header for header in self.headers if header[0].lower() != name.lower()]
        return replace(self, headers=[*others, (name, value)])

    def __bytes__(self) -> bytes:
        lines = [self.line, *(f"{name}: {value}" for name, value in self.headers), "", ""]
        return "\r\n".join(lines).encode(errors="surrogateescape") + self.body


class Splitter:
    """Parts a connection's bytes into messages and the runs of packets between them (RFC 2326)."""

    def __init__(self) -> None:
        self._data = b""

    def feed(self, data: bytes) -> Iterator[Message | bytes]:
        self._data += data
        while part := self._packets() or self._message():
            yield part

    def _packets(self) -> bytes:
        data, end = self._data.lstrip(b"\r\n"), 0
        while len(data) >= end + 4 and data[end] == _PACKET:
            following = end + 4 + (data[end + 2] << 8 | data[end + 3])
            if following > len(data):
                break
            end = following
        self._data = data[end:]
        return data[:end]

    def _message(self) -> Message | None:
        data = self._data
        if not data or data[0] == _PACKET:
            return None
        if blank := re.search(rb"\r?\n\r?\n", data):
            line, *rest = re.split(r"\r?\n", data[: blank.start()].decode(errors="surrogateescape"))
            pairs = (header.partition(":") for header in rest)
            message = Message(line, [(name.strip(), value.strip()) for name, _, value in pairs])
            length = re.fullmatch(r"[0-9]{1,9}", message.get("Content-Length"))
            if (end := blank.end() + int(length[0] if length else 0)) <= len(data):
                self._data = data[end:]
                return replace(message, body=data[blank.end() : end])
        if len(data) > LONGEST_HEAD:
            raise MediaError("the server does not speak RTSP")
        return None


class _WholeUrl(httpx.URL):
    """Digest signs what the request's line holds, which in RTSP is more than the path."""

    def __init__(self, base: str, target: str) -> None:
        super().__init__(base)
        self._target = target

    @property
    def raw_path(self) -> bytes:
        return self._target.encode(errors="replace")


class RtspRelay(Relay):
    def __init__(self, address: Address, timeout: float, heard: Callable[[], None]) -> None:
        super().__init__(address, timeout, heard)
        self.url = f"rtsp://{self._door}"
        self._numbers = count(1)
        # The request that awaits its answer, as FFmpeg sent it and as the login knows it.
        self._asked: tuple[Message, Flow, httpx.Request] | None = None

    def _serve(self, caller: socket.socket) -> None:
        requests, replies, first = Splitter(), Splitter(), list[Message | bytes]()
        while not first and (data := caller.recv(_READ_BYTES)):
            first += requests.feed(data)
        if not (first and isinstance(first[0], Message) and self.url in first[0].line):
            return
        with self._connect() as camera, selectors.DefaultSelector() as waiting:
            waiting.register(caller, selectors.EVENT_READ)
            waiting.register(camera, selectors.EVENT_READ)
            try:
                self._forward(first[0], camera)
                while True:
                    for ready, _ in waiting.select():
                        sender = caller if ready.fileobj is caller else camera
                        if not (data := sender.recv(_READ_BYTES)):
                            return
                        if sender is caller:
                            for part in requests.feed(data):
                                self._forward(part, camera)
                        else:
                            self._heard()
                            for part in replies.feed(data):
                                self._pass_back(part, camera, caller)
            finally:
                self._forget_request()

    def _connect(self) -> socket.socket:
        url = httpx.URL(self._address.url)
        host, port = url.raw_host.decode(), url.port or _PORTS[url.scheme]
        try:
            camera = socket.create_connection((host, port), self._timeout)
        except OSError:
            raise MediaError(f"cannot connect{connection_hint(self._address.url)}") from None
        if url.scheme == "rtsp":
            return camera
        try:
            return Trust(self._address).wrap_socket(camera, server_hostname=host)
        except OSError:
            camera.close()
            raise MediaError("the TLS handshake failed; is this the port for rtsps?") from None

    def _forward(self, part: Message | bytes, camera: socket.socket) -> None:
        if isinstance(part, bytes) or part.line.startswith("RTSP/"):
            camera.sendall(bytes(part))
            return
        self._forget_request()
        part = replace(part, line=part.line.replace(self.url, self._address.url))
        method, _, target = part.line.rpartition(" ")[0].partition(" ")
        request = httpx.Request(method, self._address.url)
        request.url = _WholeUrl(self._address.url, target)
        flow = self._login.flow(request)
        self._send(part, flow, next(flow), camera)

    def _send(
        self, part: Message, flow: Flow, signed: httpx.Request, camera: socket.socket
    ) -> None:
        self._asked = part, flow, signed
        if signature := signed.headers.get("Authorization"):
            part = part.setting("Authorization", signature)
        # A request that is sent again takes a new number, of which FFmpeg knows nothing.
        camera.sendall(bytes(part.setting("CSeq", str(next(self._numbers)))))

    def _pass_back(
        self, part: Message | bytes, camera: socket.socket, caller: socket.socket
    ) -> None:
        line = isinstance(part, Message) and re.match(r"RTSP/\S+ +([0-9]{3})", part.line)
        if isinstance(part, Message) and line and self._asked:
            (asked, flow, signed), status = self._asked, int(line[1])
            offers = [(name, value) for name, value in part.headers if (name + value).isascii()]
            with suppress(StopIteration):
                again = flow.send(httpx.Response(status, headers=offers, request=signed))
                self._send(asked, flow, again, camera)
                return
            self._asked, part = None, part.setting("CSeq", asked.get("CSeq"))
            self.failure = MediaError(answered(status)) if status >= 400 else None
        caller.sendall(bytes(part))

    def _forget_request(self) -> None:
        if self._asked:
            self._asked[1].close()
            self._asked = None
