"""A video's container: that FFmpeg reads no other file, and what OpenCV does not pass on."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from .._core.errors import MediaError
from .._core.scratch import temporary_folder
from .._core.types import Pixels
from .sources import Source, open_source

# FFmpeg picks a reader by content, and some readers open whatever files or URLs the content
# lists. So it gets only files that start as one of these self-contained formats.
_CONTAINER = re.compile(
    rb"""(?!ID3)(?:                                  # FFmpeg would skip a tag and look behind it
        .{4}(?:ftyp|moov|mdat|wide|free|skip|styp)   # MP4, MOV
      | \x1a\x45\xdf\xa3                             # Matroska, WebM
      | RIFF.{4}AVI | GIF8[79]a | FLV\x01 | OggS
      | \x30\x26\xb2\x75                             # WMV
      | \x00\x00\x01\xba                             # MPEG program stream
      | (?:G.{187}){3} | (?:.{4}G.{187}){3}          # MPEG transport stream, and AVCHD's
    )""",
    re.DOTALL | re.VERBOSE,
)
# These lists are recognised anywhere before a file's first zero byte, whatever it starts with.
_PLAYLIST = re.compile(
    rb"[^\0]*(?:#EXTM3U|ffconcat|# VobSub|c=IN IP|<MPD|<CompositionPlaylist)", re.IGNORECASE
)
# Images that start as MP4 does. A large one is stored in tiles, each a stream to FFmpeg.
_STILL = re.compile(rb".{4}ftyp(?:hei[cxms]|mif1|avif)", re.DOTALL)
# Transfer curves 16 (PQ) and 18 (HLG), as an MP4 `colr` box and as a Matroska element.
_MP4_HDR = re.compile(rb"colrncl[cx]..\0[\x10\x12]", re.DOTALL)
_MATROSKA_HDR = re.compile(rb"\x1a\x45\xdf\xa3.*\x55\xba\x81[\x10\x12]", re.DOTALL)
_HEAD_BYTES = 8192
_MOST_BOXES = 256

_Span = tuple[int, int]


@contextmanager
def plain_path(source: Source) -> Iterator[Path]:
    """The video under a name of ours, since FFmpeg reads patterns and protocols into names."""
    with open_source(source) as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise MediaError("the file is empty")
    if _PLAYLIST.match(head):
        raise MediaError("this is a playlist, which is never followed; give the video itself")
    if _STILL.match(head):
        raise MediaError("this is a HEIC or AVIF image, not a video; pass it as an image")
    if not _CONTAINER.match(head) or b"\0" not in head:
        raise MediaError(
            "this is not an MP4, MOV, WebM, MKV, AVI, GIF, MPEG, FLV, Ogg or WMV video; "
            "convert it to one, or pass it as an image if it is one"
        )
    with ExitStack() as cleanup:
        try:
            path = cleanup.enter_context(temporary_folder()) / "video"
            if isinstance(source, bytes):
                path.write_bytes(source)
            else:
                path.symlink_to(source)
        except OSError as error:
            raise MediaError(
                f"cannot write a temporary file: {error.strerror}; free some space or set TMPDIR"
            ) from error
        yield path


@dataclass(frozen=True)
class Mirror:
    """A track matrix that reflects, as the steps that show a stored frame."""

    transpose: bool
    across: int
    down: int

    def apply(self, frame: Pixels) -> Pixels:
        return (frame.swapaxes(0, 1) if self.transpose else frame)[:: self.down, :: self.across]


@dataclass(frozen=True)
class Track:
    seconds: float | None = None  # how much an edit list lets a player show
    mirror: Mirror | None = None
    hdr: bool = False
    cut_short: bool = False


def read_track(path: Path) -> Track:
    """Facts about the first video track. Whatever is absent or damaged keeps its default."""
    with open_source(path) as file:
        if _MATROSKA_HDR.match(file.read(_HEAD_BYTES)):
            return Track(hdr=True)
        try:
            return _Mp4(file).track()
        except (LookupError, struct.error):
            return Track()


class _Mp4:
    """Reads boxes of ISO/IEC 14496-12, the layout of MP4 and QuickTime files."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = file.seek(0, io.SEEK_END)

    def track(self) -> Track:
        whole = (0, self._size)
        movie = self._find(whole, b"moov")
        for kind, track in self._boxes(movie):
            if kind == b"trak" and self._read(track, b"mdia", b"hdlr")[8:12] == b"vide":
                description = self._read(track, b"mdia", b"minf", b"stbl", b"stsd")
                return Track(
                    seconds=self._shown_seconds(movie, track),
                    mirror=_mirror(self._read(track, b"tkhd")),
                    hdr=_MP4_HDR.search(description) is not None,
                    cut_short=any(
                        kind == b"mdat" and end > self._size
                        for kind, (_, end) in self._boxes(whole)
                    ),
                )
        return Track()

    def _shown_seconds(self, movie: _Span, track: _Span) -> float | None:
        # A fragmented file's edit list was written before its length was known.
        if b"mvex" in dict(self._boxes(movie)) or b"edts" not in dict(self._boxes(track)):
            return None
        header, edits = self._read(movie, b"mvhd"), self._read(track, b"edts", b"elst")
        (ticks_a_second,) = struct.unpack_from(">I", header, 20 if header[0] else 12)
        entries = struct.iter_unpack(">Qqi" if edits[0] else ">Iii", edits[8:])
        ticks = sum(length for length, start, _ in entries if start >= 0)
        return float(ticks / ticks_a_second) if ticks and ticks_a_second else None

    def _read(self, span: _Span, *kinds: bytes) -> bytes:
        for kind in kinds:
            span = self._find(span, kind)
        self._file.seek(span[0])
        return self._file.read(min(span[1] - span[0], _HEAD_BYTES))

    def _find(self, span: _Span, kind: bytes) -> _Span:
        for found, content in self._boxes(span):
            if found == kind:
                return content
        raise KeyError(kind)

    def _boxes(self, span: _Span) -> Iterator[tuple[bytes, _Span]]:
        return islice(self._walk(*span), _MOST_BOXES)

    def _walk(self, start: int, end: int) -> Iterator[tuple[bytes, _Span]]:
        while start + 8 <= min(end, self._size):
            self._file.seek(start)
            length, kind = struct.unpack(">I4s", self._file.read(8))
            header = 16 if length == 1 else 8
            if length == 1:
                (length,) = struct.unpack(">Q", self._file.read(8))
            length = length or end - start
            if length < header:
                return
            yield kind, (start + header, start + length)
            start += length


def _mirror(header: bytes) -> Mirror | None:
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from(">5i", header, 52 if header[0] else 40)
    if a * d - b * c >= 0:
        return None
    transpose = abs(b) > abs(a)
    across, down = (c, b) if transpose else (a, d)
    return Mirror(transpose, -1 if across < 0 else 1, -1 if down < 0 else 1)
