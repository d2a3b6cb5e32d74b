"""A caller's media as data URLs, from which a server gets the pixels that a local model would.

Files go as they are, unless another maker's server would misread them. Those, arrays, PIL images
and frames go without loss, at the size the model sees.
"""

import base64
import io
import warnings
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .._core.errors import D3Warning, MediaError, RequestError, naming
from .._core.limits import Limits, over_limit
from .._core.scratch import temporary_folder
from .._core.types import Pixels
from .._media import MediaOptions, Video
from .._media.frames import OwnFrames
from .._media.images import Still
from .._media.inputs import is_array
from .._media.sampling import MAX_FRAMES, SAMPLE_RATE, pair_up, warn_if_thinned
from .._media.sources import Source, is_encoded, open_source, resolve, short_name
from .._media.visuals import Visual, image_size
from .replies import Served

# The formats that every server reads, by the bytes at an offset. A video of any other is "mp4".
_IMAGE_TYPES = {
    (0, b"\xff\xd8"): "image/jpeg",
    (0, b"\x89PNG"): "image/png",
    (8, b"WEBP"): "image/webp",
}
_VIDEO_TYPES = {(0, b"\x1a\x45\xdf\xa3"): "video/x-matroska", (8, b"qt  "): "video/quicktime"}


class Uploads:
    """`rates` are those of the questions that look all through a video, which is not thinned."""

    def __init__(
        self, images: object, videos: object, limits: Limits, served: Served, rates: Collection[int]
    ) -> None:
        self._served, self._rates = served, rates
        self._options = MediaOptions(
            served.info.max_pixels, limits=limits, backend_pixels=served.info.backend_pixels
        )
        self.fields: dict[str, list[Any]] = {}
        self._names: dict[str, str] = {}
        stills, clips = _listed(images, "images"), _listed(videos, "videos")
        if len(stills) > limits.pictures:
            raise over_limit(limits, "pictures", f"the request has {len(stills):,} images")
        for field, values in (("images", stills), ("videos", clips)):
            for index, value in enumerate(values):
                place, file = f"{field}[{index}]", short_name(value)
                self._names[place] = name = f"{place} ({file})" if file else place
                with naming(name):
                    encoded = (self._image if field == "images" else self._video)(value, name)
                self.fields.setdefault(field, []).append(encoded)

    def with_file_name(self, message: str) -> str:
        """A server's message, which knows a media item only by its place."""
        place, colon, rest = message.partition(":")
        return self._names.get(place, place) + colon + rest

    def _image(self, value: object, name: str) -> str:
        still, is_ours = Still(value, self._options), self._served.is_ours
        if isinstance(still.content, Path | bytes) and (is_ours or not still.is_hdr):
            content = self._read(still.content)
            if media_type := _type_of(content, _IMAGE_TYPES):
                if not is_ours:  # Ours says so itself.
                    still.warn_if_animated(name)
                return _data_url(media_type, content)
        still.warn_if_animated(name)
        return _png(still.read(self._size_to_send))

    def _size_to_send(self, height: int, width: int) -> tuple[int, int]:
        size = self._options.size(partial(image_size, height, width))
        # The server fits it again, which must then change nothing.
        again = self._options.size(partial(image_size, *size))
        if again != size or size[0] * size[1] > height * width:
            return height, width
        return self._options.size(partial(image_size, height, width), warn=True)

    def _video(self, value: Any, name: str) -> object:
        if is_encoded(value):
            content = self._read(resolve(value, self._options.limits))
            as_it_is = self._served.is_ours or self._rates
            if as_it_is or not (visual := self._decoded_if_unusual(content, name)):
                return _data_url(_type_of(content, _VIDEO_TYPES) or "video/mp4", content)
        elif isinstance(value, Video | Sequence) or is_array(value):
            video = value if isinstance(value, Video) else Video(value)
            own = OwnFrames(video, name, self._options)
            if not self._rates:
                visual = own.decode()
            elif self._served.is_ours:
                return {"frames": self._needed_frames(own), "timestamps": own.times.tolist()}
            else:
                frames = list(own.read(range(len(own.times))).values())
                visual = pair_up(frames, own.times.tolist())
        else:
            raise MediaError(
                "a video is a path, a URL, bytes, a list or array of frames, or a Video, "
                f"not {type(value).__name__}"
            )
        if not self._served.is_ours:
            return _data_url("video/x-matroska", _as_file(visual, name))
        # A pair is labelled with the mean of its two times, so both frames can carry that.
        return {
            "frames": [_png(frame) for pair in visual.pairs for frame in (pair.first, pair.second)],
            "timestamps": np.repeat(visual.times or (), 2).tolist(),
        }

    def _needed_frames(self, video: OwnFrames) -> list[str]:
        """The others go empty. The server chooses as we do, and opens only what it chose."""
        frames, size, limits = [""] * len(video.times), 0, self._options.limits
        needed = video.needed(self._rates)
        for start in range(0, len(needed), MAX_FRAMES):
            for index, frame in video.read(needed[start : start + MAX_FRAMES]).items():
                frames[index] = _png(frame)
                if (size := size + len(frames[index])) > limits.body_bytes:
                    found = f"the frames take {size:,} bytes or more"
                    raise over_limit(limits, "body_bytes", found)
        return frames

    def _decoded_if_unusual(self, content: bytes, name: str) -> Visual | None:
        from .._media.clips import Clip  # OpenCV loads only once there is a video file.

        with ExitStack() as cleanup:
            try:
                clip = Clip(content, name, self._options, cleanup)
            except MediaError:  # The server may read what we cannot, or will say why not.
                return None
            if not clip.file.is_ordinary:
                return clip.decode()
        warn_if_thinned(name, clip.planned)
        return None

    def _read(self, source: Source) -> bytes:
        limits = self._options.limits
        with open_source(source) as file:
            if (size := file.seek(0, io.SEEK_END)) > limits.body_bytes:
                raise over_limit(limits, "body_bytes", f"the file has {size:,} bytes")
            file.seek(0)
            return file.read()


def _as_file(visual: Visual, name: str) -> bytes:
    """Frames as a lossless file. At 2 a second, a server samples exactly these from it."""
    import cv2

    frames = [frame for pair in visual.pairs for frame in (pair.first, pair.second)]
    if frames[-1] is frames[-2]:  # the odd one out, which the server pairs with itself again
        frames.pop()
    times, rate = np.array(visual.times), float(SAMPLE_RATE)
    steps = np.minimum(np.arange(2 * len(times)), len(frames) - 1).reshape(-1, 2).mean(axis=1)
    if not np.allclose(times, steps / rate):
        rate = float(np.clip(steps[-1] / max(times[-1], 1e-3), 0.1, 1000))
        message = "this server takes no timestamps; the frames go evenly spaced, and are resampled"
        warnings.warn(f"{name}: {message}", D3Warning, stacklevel=2)
    with temporary_folder() as folder:
        path = Path(folder, "frames.mkv")
        size = frames[0].shape[1], frames[0].shape[0]
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), rate, size)
        if not writer.isOpened():
            raise MediaError("this OpenCV cannot write FFV1 video; give a video file instead")
        for frame in frames:
            writer.write(frame.take((2, 1, 0), axis=2))
        writer.release()
        return path.read_bytes()


def _listed(value: object, field: str) -> Sequence[object]:
    if not isinstance(value, list | tuple | None):
        raise RequestError(
            f"{field} must be a list, not {type(value).__name__}; wrap it in a list: {field}=[...]"
        )
    return value or ()


def _type_of(content: bytes, types: dict[tuple[int, bytes], str]) -> str | None:
    return next((name for (at, mark), name in types.items() if content.startswith(mark, at)), None)


def _png(pixels: Pixels) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return _data_url("image/png", file.getvalue())


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
