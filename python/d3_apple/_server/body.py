"""From a request's stream to its JSON and files, in pieces so that a limit stops it early."""

import asyncio
import json
import sys
import zlib
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import Request

from .._core.errors import LimitError, RequestError
from .._core.limits import Limits, over_limit
from .errors import APIError, quoted
from .pace import Pace

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PIECE_BYTES = 2**20
# Parsed and checked, a value takes some 200 bytes, though it can be written in three.
_BODY_BYTES_A_VALUE = 128


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


def _gzip() -> _Decompressor:
    return zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)


_DECOMPRESSORS: dict[str, Callable[[], _Decompressor]] = {
    "gzip": _gzip,
    "x-gzip": _gzip,
    "zstd": zstd.ZstdDecompressor,
}


async def read_body(
    request: Request, limits: Limits, claim: Callable[[int], None], pace: Pace
) -> bytearray:
    """The decoded body. `claim` hears of each piece before it is kept, and may refuse it."""
    encoding = ",".join(request.headers.getlist("content-encoding")).strip().lower() or "identity"
    if encoding not in ("identity", *_DECOMPRESSORS):
        message = f"cannot read Content-Encoding {quoted(encoding)}; use zstd, gzip or none"
        raise APIError(
            415, "unsupported_encoding", message, headers={"accept-encoding": "zstd, gzip"}
        )
    _check_size(int(request.headers.get("content-length", 0)), limits)
    pieces = _counted(pace.kept_by(request.stream()), limits)
    body = bytearray()
    async for piece in pieces if encoding == "identity" else _unpacked(pieces, encoding):
        _check_size(len(body) + len(piece), limits)
        claim(len(piece))
        body += piece
    return body


async def _counted(chunks: AsyncIterator[bytes], limits: Limits) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in chunks:
        _check_size(size := size + len(chunk), limits)
        yield chunk


async def _unpacked(chunks: AsyncIterator[bytes], encoding: str) -> AsyncIterator[bytes]:
    unpacker = _Unpacker(_DECOMPRESSORS[encoding])
    try:
        async for chunk in chunks:
            unpacker.pending = chunk
            more = bool(chunk)
            while more:
                yield (piece := await asyncio.to_thread(unpacker.next_piece))
                more = len(piece) == _PIECE_BYTES
        if not unpacker.ended:
            raise EOFError
    except (zlib.error, zstd.ZstdError, EOFError):
        message = f"the body is not valid {encoding}, or is cut short"
        raise APIError(400, "invalid_request_error", message) from None


class _Unpacker:
    """Unpacks a stream of either format, which may be several compressed members end to end."""

    def __init__(self, start: Callable[[], _Decompressor]) -> None:
        self.pending = b""
        self._start = start
        self._member = start()

    @property
    def ended(self) -> bool:
        return self._member.eof

    def next_piece(self) -> bytes:
        """A full piece, or a shorter one when the pending input has run out."""
        piece = bytearray()
        while len(piece) < _PIECE_BYTES:
            if self._member.eof:
                if not self.pending:
                    break
                self._member = self._start()
            piece += self._member.decompress(self.pending, _PIECE_BYTES - len(piece))
            if self._member.eof:
                self.pending = self._member.unused_data
            else:
                # zlib hands back the input that it has not reached; zstd keeps it.
                self.pending = getattr(self._member, "unconsumed_tail", b"")
                break
        return bytes(piece)


def _check_size(size: int, limits: Limits) -> None:
    if size > limits.body_bytes:
        error = over_limit(limits, "body_bytes", f"the body has at least {size:,} bytes")
        raise APIError(413, "request_too_large", str(error))


def open_envelope(
    body: bytes | bytearray, content_type: str, limits: Limits
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Whatever is not multipart is read as JSON, since `curl -d` labels its body a form."""
    kind, parameters = parse_options_header(content_type)
    if kind.lower() != b"multipart/form-data":
        return _parse_json(body, limits), {}
    parts = _Parts(limits).read(bytes(body), parameters.get(b"boundary", b""))
    if "request" not in parts:
        raise RequestError("a multipart body needs a part named 'request' that holds the JSON")
    return _parse_json(parts.pop("request"), limits), parts


def _parse_json(text: bytes | bytearray, limits: Limits) -> dict[str, Any]:
    _check_values(text, limits)
    try:
        fields = json.loads(text, object_pairs_hook=_without_repeats)
    except RequestError:
        raise
    except json.JSONDecodeError as error:
        raise RequestError(f"the body is not JSON: {error}") from None
    except ValueError:
        raise RequestError("the body is not UTF-8, or holds a number too long to read") from None
    if not isinstance(fields, dict):
        raise RequestError("the body must be a JSON object with a state and questions")
    return fields


def _check_values(text: bytes | bytearray, limits: Limits) -> None:
    """Each value but the first follows one of these marks, so they bound what parsing makes."""
    most = max(limits.body_bytes, Limits.body_bytes) // _BODY_BYTES_A_VALUE
    if len(text) > most and (marks := sum(map(text.count, b",[{"))) > most:
        raise LimitError(
            f"the JSON has {marks:,} commas and opening brackets, over the limit of {most:,}; "
            "split the request, or raise --limit body_bytes=N",
            "body_bytes",
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The usual reading keeps the last of two keys, which would lose a question or an image."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((repeated, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise RequestError(f"the key {quoted(repeated)} appears twice in one object")
    return fields


class _Parts:
    """Collects a multipart body in memory. Starlette's reader would spool large files to disk."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._parts: dict[str, bytes] = {}
        self._field, self._value, self._content = bytearray(), bytearray(), bytearray()
        self._name: str | None = None
        self._ended = False

    def read(self, body: bytes, boundary: bytes) -> dict[str, bytes]:
        try:
            MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: self._field.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                    "on_header_end": self._end_header,
                    "on_part_data": lambda data, start, end: self._content.extend(data[start:end]),
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            ).write(body)
        except FormParserError:
            self._ended = False
        if not self._ended:
            raise RequestError("the multipart body is malformed or cut short")
        return self._parts

    def _end_header(self) -> None:
        if self._field.lower() == b"content-disposition":
            name = parse_options_header(bytes(self._value))[1].get(b"name")
            self._name = None if name is None else name.decode(errors="replace")
        self._field.clear()
        self._value.clear()

    def _end_part(self) -> None:
        if self._name is None or self._name in self._parts:
            raise RequestError("each part of a multipart body needs a name of its own")
        if len(self._parts) > self._limits.pictures:
            found = f"the body has at least {len(self._parts):,} files"
            raise over_limit(self._limits, "pictures", found)
        self._parts[self._name] = bytes(self._content)
        self._name = None
        self._content.clear()

    def _end(self) -> None:
        self._ended = True
