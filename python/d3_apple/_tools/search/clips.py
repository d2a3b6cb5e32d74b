"""A video file for each span, at the footage's own size and rate, without sound."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import cv2

from ..._core.errors import D3Error
from ..._core.files import replacing
from ..._core.types import Pixels
from ..._media import MediaOptions
from ..._media.capture import Reader
from ..._media.containers import plain_path
from ..._media.video_files import VideoFile
from ..._watch.sources.recordings import File, timed
from ..._watch.trigger import TOLERANCE
from . import Footage
from .spans import Span

_LONGEST_NAME = 28  # of two, which at four bytes a letter leave room in a file name of 255
_RATES = 1, 60
_RATE_WITH_HELD_FRAMES = 30  # whose average says nothing of the busy parts
_RUN_UPS = 2, 60, math.inf  # seconds before a clip to seek to, until a seek does not overshoot


class Clips:
    """Each begins `lead` seconds before its span, whose true start may be that much earlier."""

    def __init__(
        self, folder: Path, footage: Sequence[Footage], media: MediaOptions, lead: float
    ) -> None:
        self._folder, self._media, self._lead = folder, media, lead
        self._paths = {one.name: one.path.absolute() for one in footage}
        self._root = os.path.commonpath([path.parent for path in self._paths.values()])
        self._cleanup = ExitStack()
        self._open: tuple[str, VideoFile] | None = None

    def cut(self, span: Span) -> Path:
        file, target = self._file(span.file), self._free_path(span)
        usual = min(max(file.header.rate, _RATES[0]), _RATES[1])
        rate = _RATE_WITH_HELD_FRAMES if file.holds_frames else usual
        frames = _shown(file, max(0, span.start - self._lead), span.end, rate)
        with replacing(target) as draft:
            if not _write(draft, frames, rate):
                raise D3Error(f"cannot write {target}; the disk may be full")
        return target

    def close(self) -> None:
        self._cleanup.close()

    def _file(self, name: str) -> VideoFile:
        """Measuring a file reads all of it, so the one being searched is kept."""
        if self._open is None or self._open[0] != name:
            self._cleanup.close()
            path = self._cleanup.enter_context(plain_path(File(self._paths[name]).path))
            self._open = name, VideoFile(path, self._media)
        return self._open[1]

    def _free_path(self, span: Span) -> Path:
        """Named by as much of the video's path as tells it from the others."""
        video = self._paths[span.file].relative_to(self._root).with_suffix("")
        source, rule = (re.sub(r"[^\w-]+", "_", str(text)) for text in (video, span.rule))
        minutes, seconds = divmod(int(span.start), 60)
        moment = f"{minutes // 60:02}h{minutes % 60:02}m{seconds:02}s"
        source = source[-_LONGEST_NAME:].lstrip("-") or "_"  # or commands would take it for a flag
        stem = f"{source}-{moment}-{rule[:_LONGEST_NAME]}"
        paths = (self._folder / f"{stem}{f'-{n}' * (n > 1)}.mp4" for n in count(1))
        return next(path for path in paths if not os.path.lexists(path))


def is_clip(path: Path, folder: Path) -> bool:
    """Whether a search is likely to have cut this file into that folder."""
    is_named_so = re.search(r"-\d+h\d\dm\d\ds-[\w-]+\.mp4$", path.name) is not None
    return is_named_so and path.parent.resolve() == folder.resolve()


def _shown(file: VideoFile, start: float, end: float, rate: float) -> Iterator[Pixels]:
    """What a player shows, `rate` times a second."""
    moments = (start + index / rate for index in range(math.ceil((end - start - TOLERANCE) * rate)))
    wanted_from = 0 if file.holds_frames else start - 1 / file.header.rate - 1
    for run_up in _RUN_UPS:
        with file.frames() as video:
            times = (time for time, _ in timed(video, len(file.stamps)))
            now = next(times)
            if start > run_up and isinstance(video, Reader) and not file.goes_back:
                video.seek(start - run_up)
                if (now := next(times, math.inf)) > start:
                    continue
            frame = None
            for moment in moments:
                while now <= moment + TOLERANCE:
                    if now >= wanted_from:
                        frame = fresh if (fresh := video.retrieve()) is not None else frame
                    now = next(times, math.inf)
                if frame is not None:
                    yield frame
            return


def _write(path: Path, frames: Iterator[Pixels], rate: float) -> bool:
    """MPEG-4 Part 2, the one codec for MP4 that every OpenCV wheel has. Says if all went well."""
    writer, size, written = cv2.VideoWriter(), None, 0
    try:
        for frame in frames:
            if size is None:
                size = frame.shape[1], frame.shape[0]
                writer.open(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
            writer.write(cv2.resize(frame, size))
            written += 1
    finally:
        writer.release()
    try:  # OpenCV reports no failure to write.
        return written > 0 and len(VideoFile(path, MediaOptions()).stamps) == written
    except D3Error:
        return False
