"""What the page shows of the rows themselves: a little of their text, images and history."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from ...._core.errors import RequestError
from ...._core.questions import as_text
from ...._media import MediaOptions, plan_media
from ...pages import data_url
from ...tables.request import Request

_LONGEST_EXCERPT = 600
_MOST_THUMBNAILS = 4
_THUMBNAIL_PIXELS = 65_536
_PLOT_COLUMNS = 1000


def excerpt(value: object) -> str:
    text = "" if value is None else as_text(value)
    return text if len(text) <= _LONGEST_EXCERPT else f"{text[:_LONGEST_EXCERPT]} [...]"


def thumbnails(request: Request, media: MediaOptions) -> list[str]:
    """Data URLs of the first images, or of frames across a video. Nothing is fetched again."""
    images, videos = (
        [item for item in given if not item.lower().startswith(("http://", "https://"))]
        for given in (request.images, request.videos)
    )
    images, videos = (images[:_MOST_THUMBNAILS], []) if images else ([], videos[:1])
    small = replace(media, max_pixels=_THUMBNAIL_PIXELS)
    try:
        with warnings.catch_warnings(action="ignore"), plan_media(images, videos, small) as plan:
            visuals = plan.decode()
    except RequestError:  # The file has gone since it was answered, and the figures still stand.
        return []
    frames = [pair.first for visual in visuals for pair in visual.pairs]
    if videos:
        frames.append(visuals[0].pairs[-1].second)
    last = len(frames) - 1
    chosen = {round(last * step / (_MOST_THUMBNAILS - 1)) for step in range(_MOST_THUMBNAILS)}
    return [data_url(frame) for place, frame in enumerate(frames) if place in chosen]


def trace(looks: Sequence[tuple[float, float]], seconds: float) -> str:
    """A polyline in a box 1000 by 100. Hours of looks thin to each column's highest and lowest."""
    columns: dict[int, list[float]] = {}
    for time, probability in looks:
        column = round(_PLOT_COLUMNS * time / seconds)
        columns.setdefault(column, []).append(100 * (1 - probability))
    return " ".join(
        f"{column},{height:.1f}"
        for column, heights in columns.items()
        for height in sorted({min(heights), max(heights)}, key=heights.index)
    )
