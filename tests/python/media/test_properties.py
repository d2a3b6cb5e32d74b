"""Whatever comes in, the outcome is valid frames or a one-line error of ours."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from d3_apple._core.errors import D3Error
from d3_apple._media import MediaOptions, Video, plan_media
from support.media import MEDIA, animation, encoded, frames_of, noise, quarters

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(HealthCheck),
)

SMALL = quarters().resize((40, 24))
IMAGES = [(MEDIA / name).read_bytes() for name in ("e6.jpg", "e6.heic", "al.png", "g16.png")]
IMAGES += [encoded(SMALL, kind) for kind in ("GIF", "WEBP", "TIFF", "BMP", "AVIF", "JPEG2000")]
CLIPS = [
    (MEDIA / name).read_bytes()
    for name in ("one.mp4", "trim_between.mp4", "sound.mkv", "no_count.webm", "stream.ts")
]
CLIPS += [encoded(SMALL, "GIF", save_all=True, append_images=[SMALL.rotate(90)])]
CLIPS += [animation(kind, ["red", "blue", "#0008"], 300) for kind in ("WEBP", "PNG")]


def check(images, videos, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # Ours and Pillow's, about the damage.
        try:
            with plan_media(images, videos, MediaOptions(**options)) as plan:
                (visual,) = plan.decode()
        except D3Error as error:
            assert str(error).startswith(("images[0]", "videos[0]")) and "\n" not in str(error)
            return None
    assert 0 < visual.tokens <= plan.tokens
    rows, columns = visual.pairs[0].grid
    for frame in frames_of(visual):
        assert frame.dtype == np.uint8 and frame.shape == (32 * rows, 32 * columns, 3)
    if videos:
        assert len(visual.times) == len(visual.pairs) <= 16
        assert np.isfinite(visual.times).all() and (np.diff([0, *visual.times]) >= 0).all()
    return plan.tokens, visual


@st.composite
def damaged(draw, files):
    data = bytearray(files[draw(st.integers(0, len(files) - 1))])
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    for place in random.integers(0, len(data), draw(st.integers(0, 12))):
        data[place] = random.choice([0, 255, random.integers(256)])
    return bytes(data[: random.integers(len(data))] if draw(st.integers(0, 3)) == 3 else data)


@seeded
@given(damaged(IMAGES), st.booleans())
def test_damaged_images(data, like_upstream):
    check([data], None, like_upstream=like_upstream, max_pixels=4096)


@seeded
@given(data=damaged(CLIPS), like_upstream=st.booleans())
def test_damaged_videos_print_nothing(capfd, data, like_upstream):
    check(None, [data], like_upstream=like_upstream, max_pixels=4096)
    assert capfd.readouterr() == ("", "")


def test_nothing_is_printed_even_after_the_caller_used_opencv(monkeypatch):
    for name in "OPENCV_FFMPEG_LOGLEVEL", "OPENCV_FFMPEG_IS_THREAD_SAFE":  # from earlier tests
        monkeypatch.delenv(name, raising=False)
    script = f"""
import cv2
from d3_apple._core.errors import MediaError
from d3_apple._media import MediaOptions, plan_media
assert cv2.VideoCapture({str(MEDIA / "one.mp4")!r}).grab()
try:
    plan_media(None, [{CLIPS[0][:200]!r}], MediaOptions())
except MediaError:
    print("refused")
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (run.stdout, run.stderr) == ("refused\n", "")


@seeded
@given(st.integers(1, 260), st.integers(1, 260), st.integers(1, 5), st.integers(1024, 70_000))
def test_any_size_takes_the_planned_tokens(height, width, frames, cap):
    pixels = noise(height, width, 3)
    for images, videos in (([pixels], None), (None, [[pixels] * frames])):
        outcome = check(images, videos, max_pixels=cap)
        assert (outcome is None) == (max(height, width) > 200 * min(height, width))
        if outcome:
            assert outcome[0] == outcome[1].tokens


@pytest.mark.parametrize("as_video", [False, True])
@seeded
@given(
    arrays.arrays(
        arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=5)
    )
)
def test_any_array(as_video, array):
    check(*((None, [array]) if as_video else ([array], None)), max_pixels=4096)


@seeded
@given(st.lists(st.floats() | st.floats(0, 100) | st.integers(), min_size=1, max_size=40))
def test_any_timestamps(times):
    check(None, [Video(np.zeros((len(times), 32, 32, 3), np.uint8), sorted(times))])
