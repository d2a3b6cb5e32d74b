"""Reading a body, and unpacking it a piece at a time so that a limit stops it early."""

import asyncio
import sys
import zlib
from collections.abc import AsyncIterator, Callable
from typing import Protocol

from starlette.requests import Request

from .._core.limits import Limits, over_limit
from .errors import Refusal, quoted

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PIECE_BYTES = 2**20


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
    request: Request, limits: Limits, claim: Callable[[int], None], stall_seconds: float
) -> bytearray:
    """The decoded body. `claim` hears of each piece before it is kept, and may refuse it."""
    encoding = ",".join(request.headers.getlist("content-encoding")).strip().lower() or "identity"
    if encoding not in ("identity", *_DECOMPRESSORS):
        message = f"cannot read Content-Encoding {quoted(encoding)}; use zstd, gzip or none"
        raise Refusal(
            415, "unsupported_encoding", message, headers={"accept-encoding": "zstd, gzip"}
        )
    _check_size(int(request.headers.get("content-length", 0)), limits)
    pieces = _received(request, limits, stall_seconds)
    body = bytearray()
    async for piece in pieces if encoding == "identity" else _unpacked(pieces, encoding):
        _check_size(len(body) + len(piece), limits)
        claim(len(piece))
        body += piece
    return body


async def _received(request: Request, limits: Limits, stall_seconds: float) -> AsyncIterator[bytes]:
    chunks, size = request.stream(), 0
    while True:
        try:
            async with asyncio.timeout(stall_seconds):
                chunk = await anext(chunks, None)
        except TimeoutError:
            message = f"no more of the body came for {stall_seconds:g} s"
            raise Refusal(
                408, "request_timeout", message, headers={"connection": "close"}
            ) from None
        if chunk is None:
            return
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
        raise Refusal(400, "invalid_request_error", message) from None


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
        raise Refusal(413, "request_too_large", str(error))
