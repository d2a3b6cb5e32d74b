"""Making sure that FFmpeg, given a video, reads that one file and nothing else."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from .._core.errors import MediaError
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
# Pictures that start as MP4 does. A large one is stored in tiles, each a stream to FFmpeg.
_STILL = re.compile(rb".{4}ftyp(?:hei[cxms]|mif1|avif)", re.DOTALL)
_HEAD_BYTES = 4096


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
        raise MediaError("this is a HEIC or AVIF picture, not a video; pass it as a picture")
    if not _CONTAINER.match(head) or b"\0" not in head:
        raise MediaError(
            "this is not an MP4, MOV, WebM, MKV, AVI, GIF, MPEG, FLV, Ogg or WMV video; "
            "convert it to one, or pass it as a picture if it is one"
        )
    with ExitStack() as cleanup:
        try:
            path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="d3-")), "video")
            if isinstance(source, bytes):
                path.write_bytes(source)
            else:
                path.symlink_to(source)
        except OSError as error:
            raise MediaError(
                f"cannot write a temporary file: {error.strerror}; free some space or set TMPDIR"
            ) from error
        yield path
