"""A video file, measured from its packets: the one way in which requests and watches open one."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image

from .._core.errors import MediaError
from .._core.jobs import check_wanted
from .._core.types import Pixels
from .capture import Header, Reader, converts_hdr, open_frames, open_packets
from .containers import frame_durations, read_track
from .image_files import load, open_still, pillow_errors
from .inputs import MediaOptions, warn
from .pixels import rgb_image
from .sampling import rising
from .sources import open_source

NOTABLE_SECONDS = 0.5  # A video's length is often misstated by less than this.
_HELD_SECONDS = 0.25
_REORDERED_SECONDS = 2  # Packets are stored a few frames out of order, and no further.


class Animation:
    """A `Reader` of animated WebP and PNG, through Pillow: OpenCV 5.0 cannot decode the first."""

    def __init__(self, image: Image.Image, durations: Sequence[float], like_upstream: bool) -> None:
        self._image, self._like_upstream = image, like_upstream
        *self.starts, seconds = accumulate(durations, initial=0.0)
        frames = len(durations)
        self.header = Header(
            image.height, image.width, frames, frames / seconds, seconds, str(image.format)
        )

    def stamps(self, expected: int = 0) -> Iterator[float]:
        """Each frame is drawn over the last, so the first damaged one is the end."""
        # A PNG may begin with an image that only viewers without animation show.
        first = int(self._image.info.get("default_image", False))
        for index, start in enumerate(self.starts, first):
            check_wanted()
            try:
                with pillow_errors():
                    self._image.seek(index)
                    load(self._image)
            except MediaError:
                if index == first:
                    raise
                return
            yield start

    def retrieve(self) -> Pixels:
        with pillow_errors():
            return np.asarray(rgb_image(self._image, self._like_upstream))[:, :, ::-1]


FrameSource: TypeAlias = Reader | Animation


class VideoFile:
    """The file at a `plain_path`. Measuring stops once its frames hold more than `most_pixels`.

    `stamps` are its packets' times in order, which foretell the frames without decoding any.
    `end` is when the last frame leaves the screen, if the file says. A file `holds_frames` if
    some stay on screen far longer than others, as in a screen recording. It `goes_back` if its
    clock starts again, as when recordings were joined end to end.
    """

    def __init__(self, path: Path, options: MediaOptions, most_pixels: int | None = None) -> None:
        self._path, self._options = path, options
        self.track = read_track(path)
        with open_source(path) as file:
            self._durations = list(frame_durations(file))
        with self._opened(decoding=False) as packets:
            self.header = header = packets.header
            options.check_pixels(header.height, header.width)
            area = header.height * header.width
            most = most_pixels // area + 1 if most_pixels and area else None
            if isinstance(packets, Animation):
                self.stamps, self._loses_alpha, self._is_redrawn = packets.starts, False, True
            else:
                self.stamps = list(islice(packets.stamps(), most))
                self._loses_alpha = self.track.alpha and not packets.has_alpha
                self._is_redrawn = packets.has_alpha or packets.is_stretched
        if not self.stamps:
            raise MediaError("the video has no frames, or is damaged")
        self.goes_back = any(b < a - _REORDERED_SECONDS for a, b in pairwise(self.stamps))
        self.stamps.sort()
        self.pixels = area * len(self.stamps)
        # The stated length is the frames' own only if they are all there, and none was guessed.
        is_whole = len(self.stamps) == header.frames and not self.track.cut_short
        times = rising(self.stamps, header.rate)
        # Matroska states no count, and sound often outlasts the frames by a moment.
        is_whole |= self.track.fills_duration and header.seconds - times[-1] > NOTABLE_SECONDS
        self.end = (self.track.seconds or header.seconds) if is_whole else None
        shown = np.diff([*times, self.end] if self.end and self.end > times[-1] else times)
        self.holds_frames = bool(np.ptp([*shown, 1 / header.rate]) > _HELD_SECONDS)

    @property
    def is_ordinary(self) -> bool:
        """Whether evenly spaced frames, just as OpenCV gives them, show what a player does."""
        return not (self.holds_frames or self._is_redrawn or self._loses_alpha)

    @property
    def hides_unknown_frames(self) -> bool:
        """A trim keeps the packets that it hides, and uneven times do not tell their number."""
        shown = self.track.seconds
        return self.holds_frames and shown is not None and shown < self.header.seconds - 0.001

    def frames(self) -> AbstractContextManager[FrameSource]:
        return self._opened(decoding=True)

    def warn_of_losses(self, name: str) -> None:
        """Say what a player shows that these frames will not."""
        if self.track.hdr and not converts_hdr():
            warn(
                name,
                "this OpenCV cannot convert HDR video, so the model sees washed-out colours; "
                "install opencv-python 5.1 or later (on a Mac, it needs macOS 15), "
                "or export the video as SDR",
            )
        if self._loses_alpha and not self._options.like_upstream:
            warn(
                name,
                "OpenCV cannot read this video's transparency, so the model sees what lies under "
                "it; export it on a background, or as ProRes 4444",
            )

    @contextmanager
    def _opened(self, *, decoding: bool) -> Iterator[FrameSource]:
        like_upstream = self._options.like_upstream
        if self._durations:
            with open_still(self._path, self._options.limits) as image:
                yield Animation(image, self._durations, like_upstream)
        elif decoding:
            mirror = None if like_upstream else self.track.mirror
            with open_frames(self._path, mirror, like_upstream) as frames:
                yield frames
        else:
            with open_packets(self._path, like_upstream) as packets:
                yield packets


def cut_short(seconds: float) -> str:
    return f"the file is damaged or cut short; only {seconds:.1f} s of it were read"


def undecodable(codec: str) -> MediaError:
    return MediaError(
        f"no frame can be decoded: the file is damaged, or this OpenCV lacks its codec ({codec}); "
        "upgrade opencv-python, or convert the video to H.264"
    )
