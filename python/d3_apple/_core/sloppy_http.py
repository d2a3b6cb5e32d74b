"""Reading the HTTP of cheap cameras, which browsers and FFmpeg forgive and httpx refuses.

httpx has no setting for this. But its `trace` extension is shown each new connection, direct or
through a proxy, and there a response can be put in standard form before it is parsed.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

_MOST_BYTES = 2**16
# A multipart stream's first boundary ends the head too, for the blank line may be missing.
_HEAD = re.compile(rb"\s*+(.*?)(?:\n\r?\n|^(?=--))", re.DOTALL | re.MULTILINE)
_STATUS = re.compile(rb"[^\s:]+[ \t]+([0-9]{3})")
_HEADER = re.compile(rb"^([\w-]+)[ \t]*:(.*)", re.MULTILINE)
_FOLD = re.compile(rb"\n[ \t]+")
_CONTROL = re.compile(rb"[\0-\x08\x0a-\x1f]")
_CHUNK_SIZE = re.compile(rb"\s*+([0-9a-fA-F]{1,16}).*\n")
# These say where the body ends. Without a usable one, it ends with the connection.
_FRAMING = {b"content-length": rb"[0-9]{1,18}", b"transfer-encoding": rb"(?i)chunked"}


def forgive_sloppy_http(event: str, info: dict[str, Any]) -> None:
    """Give this as a request's `trace` extension."""
    if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        stream = info["return_value"]
        mender = _Mender(stream)
        stream.read, stream.write = mender.read, mender.write


class _Mender:
    """Mends the answers to GET, and leaves a proxy's handshake alone."""

    def __init__(self, stream: Any) -> None:
        self._read: Callable[[int, float | None], bytes] = stream.read
        self._write = stream.write
        self._timeout: float | None = None
        self._response: Iterator[bytes] | None = None

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if buffer.startswith(b"GET "):
            received = iter(lambda: self._read(_MOST_BYTES, self._timeout), b"")
            self._response = filter(None, mended(received))
        self._write(buffer, timeout)

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        self._timeout = timeout
        return next(self._response, b"") if self._response else self._read(max_bytes, timeout)


def mended(received: Iterator[bytes]) -> Iterator[bytes]:
    """What can be understood of a response, as it arrives. One with no status is a success."""
    head, data = _match(_HEAD, b"", received)
    if head is None:
        return
    status = _STATUS.match(head)
    lines, framing = [b"HTTP/1.0 %b " % (status[1] if status else b"200")], {}
    for name, value in _HEADER.findall(_FOLD.sub(b" ", head)):
        name, value = name.lower(), _CONTROL.sub(b"", value).strip()
        if name not in _FRAMING:
            lines.append(b"%b: %b" % (name, value))
        elif re.fullmatch(_FRAMING[name], value):
            framing[name] = b"%b: %b" % (name, value)
    yield b"\r\n".join([*lines, *framing.values(), b"", b""])
    if b"transfer-encoding" in framing:
        yield from _chunks(data, received)
    else:
        yield data
        yield from received


def _chunks(data: bytes, received: Iterator[bytes]) -> Iterator[bytes]:
    while True:
        size, data = _match(_CHUNK_SIZE, data, received)
        if size is None:
            return
        yield b"%b\r\n" % size
        left = int(size, 16)
        while left and (data := data or next(received, b"")):
            yield (piece := data[:left])
            data, left = data[left:], left - len(piece)
        if left:
            return
        yield b"\r\n"


def _match(
    pattern: re.Pattern[bytes], data: bytes, received: Iterator[bytes]
) -> tuple[bytes | None, bytes]:
    """Read until `pattern` matches, and give its group and what follows it."""
    while not (found := pattern.match(data)):
        if len(data) > _MOST_BYTES or not (more := next(received, b"")):
            return None, b""
        data += more
    return found[1], data[found.end() :]
