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
from .._core.jobs import check_wanted
from .._core.scratch import temporary_folder
from .._core.types import Pixels
from .boxes import DAMAGE, Boxes, Span, chunks, elements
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
_MATROSKA_HDR = re.compile(rb"\x55\xba\x81[\x10\x12]")
_MATROSKA_ALPHA = b"\x53\xc0\x81\x01"
# Frames start at the first cluster's mark, unless that is an index's mention of it.
_MATROSKA_FRAMES = re.compile(rb"(?<!\x53\xab\x84)\x1f\x43\xb6\x75")
_SEGMENT, _CLUSTER, _CLUSTER_TIME = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75", b"\xe7"
_MOST_ELEMENTS = 100_000  # A cluster holds a second or more.
_LATEST_START = 500  # in ticks, which are milliseconds unless the file makes them finer
_HEAD_BYTES = 8192
# Browsers slow down an animation's frames that are this brief.
_TOO_BRIEF_SECONDS, _SLOWED_SECONDS = 0.01, 0.1


@contextmanager
def plain_path(source: Source) -> Iterator[Path]:
    """The video under a name of ours, since FFmpeg reads patterns and protocols into names."""
    with open_source(source) as file:
        head = file.read(_HEAD_BYTES)
        is_animation = next(frame_durations(file), None) is not None
    if not head:
        raise MediaError("the file is empty")
    if _PLAYLIST.match(head):
        raise MediaError("this is a playlist, which is never followed; give the video itself")
    if _STILL.match(head):
        raise MediaError("this is a HEIC or AVIF image, not a video; pass it as an image")
    if not is_animation and (not _CONTAINER.match(head) or b"\0" not in head):
        raise MediaError(
            "this is not an MP4, MOV, WebM, MKV, AVI, GIF, MPEG, FLV, Ogg or WMV video, or an "
            "animated WebP or PNG; convert it to one, or pass it as an image if it is one"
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
    alpha: bool = False  # stored beside the frames, as in WebM
    cut_short: bool = False
    fills_duration: bool = False  # so its frames last until the time that the file states


def read_track(path: Path) -> Track:
    """Facts about the first video track. Whatever is absent or damaged keeps its default."""
    with open_source(path) as file:
        if (head := file.read(_HEAD_BYTES)).startswith(b"\x1a\x45\xdf\xa3"):
            return _matroska_track(file, _MATROSKA_FRAMES.split(head)[0])
        try:
            return _mp4_track(Boxes(file))
        except DAMAGE:
            return Track()


def frame_durations(file: BinaryIO) -> Iterator[float]:
    """The seconds for which each frame of an animated WebP or PNG shows. Other files have none."""
    for kind, content in chunks(file):
        check_wanted()
        if kind == b"ANMF":
            seconds = int.from_bytes(content[12:15], "little") / 1000
        elif kind == b"fcTL":
            seconds = int.from_bytes(content[20:22]) / (int.from_bytes(content[22:24]) or 100)
        else:
            continue
        yield seconds if seconds > _TOO_BRIEF_SECONDS else _SLOWED_SECONDS


def _matroska_track(file: BinaryIO, head: bytes) -> Track:
    size = file.seek(0, io.SEEK_END)
    segment = dict(islice(elements(file, 0, size), 2)).get(_SEGMENT, (0, 0))
    return Track(
        hdr=bool(_MATROSKA_HDR.search(head)),
        alpha=_MATROSKA_ALPHA in head,
        cut_short=segment[1] > size,
        fills_duration=segment[1] <= size and _runs_from_zero_to_end(file, segment),
    )


def _runs_from_zero_to_end(file: BinaryIO, segment: Span) -> bool:
    """A piece of a longer recording may keep its times, and then its duration is not a length."""
    parts = list(islice(elements(file, *segment), _MOST_ELEMENTS))
    first = next((span for kind, span in parts if kind == _CLUSTER), None)
    if first is None or parts[-1][1][1] != segment[1]:
        return False
    for kind, (start, end) in islice(elements(file, *first), 2):  # A checksum may come first.
        if kind == _CLUSTER_TIME:
            file.seek(start)
            return int.from_bytes(file.read(min(end - start, 8))) < _LATEST_START
    return False


def _mp4_track(boxes: Boxes) -> Track:
    movie = boxes.find(boxes.whole, b"moov")
    for kind, track in boxes.within(movie):
        if kind == b"trak" and boxes.read(track, b"mdia", b"hdlr")[8:12] == b"vide":
            description = boxes.read(track, b"mdia", b"minf", b"stbl", b"stsd")
            return Track(
                seconds=_shown_seconds(boxes, movie, track),
                mirror=_mirror(boxes.read(track, b"tkhd")),
                hdr=_MP4_HDR.search(description) is not None,
                cut_short=any(
                    kind == b"mdat" and end > boxes.size
                    for kind, (_, end) in boxes.within(boxes.whole)
                ),
            )
    return Track()


def _shown_seconds(boxes: Boxes, movie: Span, track: Span) -> float | None:
    # A fragmented file's edit list was written before its length was known.
    if b"mvex" in dict(boxes.within(movie)) or b"edts" not in dict(boxes.within(track)):
        return None
    header, edits = boxes.read(movie, b"mvhd"), boxes.read(track, b"edts", b"elst")
    (ticks_a_second,) = struct.unpack_from(">I", header, 20 if header[0] else 12)
    entries = struct.iter_unpack(">Qqi" if edits[0] else ">Iii", edits[8:])
    ticks = sum(length for length, start, _ in entries if start >= 0)
    return float(ticks / ticks_a_second) if ticks and ticks_a_second else None


def _mirror(header: bytes) -> Mirror | None:
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = struct.unpack_from(">5i", header, 52 if header[0] else 40)
    if a * d - b * c >= 0:
        return None
    transpose = abs(b) > abs(a)
    across, down = (c, b) if transpose else (a, d)
    return Mirror(transpose, -1 if across < 0 else 1, -1 if down < 0 else 1)
