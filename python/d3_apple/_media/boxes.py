"""Walking a file's parts without reading it whole: MP4 boxes, Matroska elements, image chunks."""

import io
import struct
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, TypeAlias

Span: TypeAlias = tuple[int, int]

# What a parser raises on reaching for a part that is absent or too short.
DAMAGE = (LookupError, struct.error)
MOST_BOXES = 256
_BOX_BYTES = 8192
_CHUNK_BYTES = 32


class Boxes:
    """The layout of ISO/IEC 14496-12. A span is where a box's content starts and ends."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, io.SEEK_END)
        self.whole: Span = (0, self.size)

    def within(self, span: Span) -> list[tuple[bytes, Span]]:
        return list(islice(self._walk(*span), MOST_BOXES))

    def find(self, span: Span, *kinds: bytes) -> Span:
        """The first box of each kind in turn, each inside the last."""
        for kind in kinds:
            span = dict(reversed(self.within(span)))[kind]
        return span

    def read(self, span: Span, *kinds: bytes) -> bytes:
        """The start of the box that `find` gives."""
        start, end = self.find(span, *kinds)
        self._file.seek(start)
        return self._file.read(min(end - start, _BOX_BYTES))

    def _walk(self, start: int, end: int) -> Iterator[tuple[bytes, Span]]:
        while start + 8 <= min(end, self.size):
            self._file.seek(start)
            length, kind = struct.unpack(">I4s", self._file.read(8))
            header = 8
            if length == 1:
                length, header = int.from_bytes(self._file.read(8)), 16
            length = length or end - start
            if length < header:
                return
            yield kind, (start + header, start + length)
            start += length


def chunks(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """The kind and first bytes of each chunk of a PNG or WebP file. Other files have none."""
    file.seek(0)
    head = file.read(12)
    is_png = head.startswith(b"\x89PNG")
    if not is_png and (head[:4], head[8:]) != (b"RIFF", b"WEBP"):
        return
    file.seek(start := 8 if is_png else 12)
    while len(header := file.read(8)) == 8:
        if is_png:
            length, kind = struct.unpack(">I4s", header)
        else:
            kind, length = struct.unpack("<4sI", header)
        yield kind, file.read(min(length, _CHUNK_BYTES))
        start += 8 + length + (4 if is_png else length % 2)  # a checksum, or padding
        file.seek(start)


def elements(file: BinaryIO, start: int, end: int) -> Iterator[tuple[bytes, Span]]:
    """Matroska's (RFC 8794), up to the first that is damaged or does not state its length."""
    while start < end:
        file.seek(start)
        kind, stated = _marked_number(file), _marked_number(file)
        unstated = 2 ** (7 * len(stated)) - 1
        if not kind or (length := int.from_bytes(stated) & unstated) == unstated:
            return
        content = start + len(kind) + len(stated)
        yield kind, (content, start := content + length)


def _marked_number(file: BinaryIO) -> bytes:
    """Its leading zeros count the bytes that follow its first."""
    first = file.read(1).strip(b"\0")
    return first and first + file.read(8 - first[0].bit_length())
