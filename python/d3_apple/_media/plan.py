"""A request's media, measured and held to the limits before any of it is decoded."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Protocol, Self

from .._core.errors import MediaError, RequestError, naming
from .._core.limits import Limits, over_limit
from .inputs import MediaOptions, Video, is_array
from .sources import is_encoded, resolve, short_name
from .visuals import Visual


class _MediaItem(Protocol):
    tokens: int

    def decode(self) -> Visual: ...


class _VideoItem(_MediaItem, Protocol):
    @property
    def seconds(self) -> float: ...

    def decode_windows(self, rates: Collection[int]) -> dict[int, list[Visual]]: ...


class MediaPlan:
    """Media ready to decode. Leaving the `with` block removes any temporary files.

    `tokens` counts the pad tokens that they take. It is exact, except that a trimmed or damaged
    video file may take fewer.
    """

    def __init__(
        self,
        images: Mapping[str, _MediaItem],
        videos: Mapping[str, _VideoItem],
        limits: Limits,
        cleanup: ExitStack,
    ) -> None:
        self._images, self._videos, self._limits, self._cleanup = images, videos, limits, cleanup
        self.images, self.videos = len(images), len(videos)
        self.image_tokens = [image.tokens for image in images.values()]
        self.tokens = sum(self.image_tokens) + sum(video.tokens for video in videos.values())

    def decode(self) -> list[Visual]:
        return self.decode_images() + self.decode_videos()

    def decode_images(self) -> list[Visual]:
        return _decoded(self._images)

    def decode_videos(self) -> list[Visual]:
        return _decoded(self._videos)

    def video_seconds(self) -> float:
        return sum(video.seconds for video in self._videos.values())

    def decode_windows(self, rates: Collection[int]) -> dict[int, list[Visual]]:
        """The only video in runs that each fit a prompt, at so many frame pairs a second."""
        [(name, video)] = self._videos.items()
        with naming(name):
            windows = video.decode_windows(rates)
            tokens = max(window.tokens for each in windows.values() for window in each)
            if tokens > self._limits.video_tokens:
                raise over_limit(self._limits, "video_tokens", f"a window has {tokens:,} tokens")
        return windows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()


def plan_media(images: object, videos: object, options: MediaOptions) -> MediaPlan:
    """Read the headers of a request's `images` and `videos`, each a list or None."""
    stills, clips = _listed(images, "images"), _listed(videos, "videos")
    limits = options.limits
    if len(stills) > limits.pictures:
        raise over_limit(limits, "pictures", f"the request has {len(stills):,} images")
    planned_images, planned_videos = {}, {}
    with ExitStack() as cleanup:
        for index, value in enumerate(stills):
            with naming(name := _name(f"images[{index}]", value)):
                planned_images[name] = _plan_image(value, name, options)
        video_tokens = video_pixels = 0
        for index, value in enumerate(clips):
            with naming(name := _name(f"videos[{index}]", value)):
                video, pixels = _plan_video(value, name, options, cleanup)
                planned_videos[name] = video
                video_tokens += video.tokens
                if video_tokens > limits.video_tokens:
                    found = f"this brings the videos to {video_tokens:,} tokens"
                    raise over_limit(limits, "video_tokens", found)
                video_pixels += pixels
                if video_pixels > limits.video_pixels:
                    found = f"the videos' frames hold {video_pixels:,} pixels or more to decode"
                    raise over_limit(limits, "video_pixels", found)
        return MediaPlan(planned_images, planned_videos, limits, cleanup.pop_all())


def _decoded(items: Mapping[str, _MediaItem]) -> list[Visual]:
    visuals = []
    for name, item in items.items():
        with naming(name):
            visuals.append(item.decode())
    return visuals


def _listed(value: object, field: str) -> Sequence[Any]:
    if value is None:
        return ()
    if not isinstance(value, list | tuple):
        raise RequestError(
            f"{field} must be a list, not {type(value).__name__}; wrap it in a list: {field}=[...]"
        )
    return value


def _name(place: str, value: object) -> str:
    return f"{place} ({name})" if (name := short_name(value)) else place


# Pillow and OpenCV are imported below only when a request needs them.


def _plan_image(value: object, name: str, options: MediaOptions) -> _MediaItem:
    from .images import StillImage

    return StillImage(value, name, options)


def _plan_video(
    value: Any, name: str, options: MediaOptions, cleanup: ExitStack
) -> tuple[_VideoItem, int]:
    """The video, and the pixels of all the frames that must be decoded to sample a file."""
    if is_encoded(value):
        from .clips import Clip

        clip = Clip(resolve(value, options.limits), name, options, cleanup)
        return clip, clip.file.pixels
    if isinstance(value, Video | Sequence) or is_array(value):
        from .frames import OwnFrames

        return OwnFrames(value if isinstance(value, Video) else Video(value), name, options), 0
    raise MediaError(
        "a video is a path, a URL, bytes, a list or array of frames, or a Video, "
        f"not {type(value).__name__}"
    )
