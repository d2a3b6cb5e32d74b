import json

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image

from d3_apple._core.errors import MediaError, RequestError
from d3_apple._media import MediaOptions
from d3_apple._media.pixels import resize
from d3_apple._media.visuals import FramePair, count_tokens, frame_size, image_size
from support.media import MEDIA, distance, frames_of, noise, read_image, read_video

GOLDEN = MEDIA.parents[2] / "shared" / "golden" / "geometry.json"

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
sides = st.integers(1, 100) | st.integers(1, 9000)
caps = st.integers(1024, 8192) | st.integers(1024, 2_000_000)


def allowed(height, width):
    return max(height, width) <= 200 * min(height, width)


@pytest.fixture(scope="module")
def processor():
    return pytest.importorskip("transformers.models.qwen2_vl.image_processing_pil_qwen2_vl")


def test_sizes_equal_the_reference_table():
    if not GOLDEN.exists():
        pytest.skip(f"the reference table is not at {GOLDEN}")
    table = json.loads(GOLDEN.read_text())
    assert table["images"] and table["videos"]
    for row in table["images"]:
        size = image_size(row["height"], row["width"], None)
        assert size == (row["resized_height"], row["resized_width"]), row
        assert count_tokens(size) == row["tokens"]
    for row in table["videos"]:
        size = frame_size(row["height"], row["width"], row["frames"], None)
        assert size == (row["resized_height"], row["resized_width"]), row
        assert count_tokens(size) == row["tokens_per_pair"]


@seeded
@given(height=sides, width=sides)
def test_image_sizes_equal_transformers(processor, height, width):
    assume(allowed(height, width))
    expected = processor.smart_resize(height, width, 32, 65_536, 1_638_400)
    assert image_size(height, width, None) == expected


@pytest.mark.parametrize(
    ("height", "width", "frames", "expected"),
    [
        (480, 640, 4, (384, 512)),
        (1080, 1920, 32, (320, 576)),
        (32, 32, 1, (64, 64)),
        (32, 32, 3, (32, 32)),
        (10, 30, 4, (32, 96)),
        (80, 112, 4, (64, 128)),
    ],
)
def test_frame_sizes(height, width, frames, expected):
    assert frame_size(height, width, frames, None) == expected


@pytest.mark.parametrize("shape", [(64, 48), (333, 517), (1300, 1400)])
def test_patches_equal_those_of_transformers(processor, shape):
    source = noise(*shape, 3)
    reference = processor.Qwen2VLImageProcessorPil(
        size={"shortest_edge": 65_536, "longest_edge": 1_638_400},
        patch_size=16,
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )
    pixels = read_image(source)
    grid = reference(images=[source], return_tensors="np")["image_grid_thw"]
    assert tuple(16 * grid[0, 1:]) == pixels.shape[:2]
    # Resampling is held to torch below; this processor's Pillow orders its passes differently.
    expected = reference(images=[pixels], return_tensors="np")["pixel_values"]
    assert np.abs(FramePair(pixels, pixels).patches() - expected).max() < 1e-6


@pytest.mark.parametrize(
    ("given", "size"),
    [((480, 640), (384, 512)), ((1500, 170), (1312, 128)), ((333, 517), (320, 512))],
)
def test_frames_are_within_two_levels_of_torch(given, size):
    torch = pytest.importorskip("torch")
    source = noise(2, *given, 3)
    expected = torch.nn.functional.interpolate(
        torch.from_numpy(source).permute(0, 3, 1, 2), size, mode="bicubic", antialias=True
    )
    assert distance(frames_of(read_video(source)), expected.permute(0, 2, 3, 1).numpy()) <= 2


@seeded
@given(sides, sides, st.integers(1, 32), caps)
def test_a_cap_is_never_exceeded_and_never_raises_the_budget(height, width, frames, cap):
    assume(allowed(height, width))
    for size in (image_size(height, width, cap), frame_size(height, width, frames, cap)):
        assert size[0] * size[1] <= cap
        assert all(side > 0 and side % 32 == 0 for side in size)
    assert image_size(height, width, cap + 2_000_000) == image_size(height, width, None)
    assert frame_size(height, width, frames, cap + 300_000) == frame_size(height, width, frames)


def test_a_small_cap_lowers_the_minimum():
    assert image_size(96, 96, 9216) == image_size(20, 20, 9216) == (96, 96)
    assert image_size(1080, 1920, 100_352) == frame_size(1080, 1920, 4, 100_352) == (224, 416)


@seeded
@given(sides, sides, st.integers(1, 32), st.none() | caps, st.integers(0, 300_000))
def test_a_fitted_frame_is_not_resized_again(height, width, frames, cap, more):
    assume(max(height, width) <= 196 * min(height, width))
    size = frame_size(height, width, frames, cap)
    assert frame_size(*size, frames, cap) == size
    if size != (32, 32) or frames > 2:  # Upstream enlarges a video of a single token.
        assert frame_size(*size, frames, None) == size
        assert frame_size(*size, frames, cap and cap + more) == size


def test_resizing_to_the_same_size_does_no_work():
    pixels = noise(32, 64, 3)
    assert resize(pixels, 32, 64) is pixels
    assert resize(pixels, 64, 32).shape == (64, 32, 3)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((720, 1280), (224, 416)),
        ((1919, 1081), (576, 320)),
        ((601, 601), (1280, 1280)),
        ((1000, 640), (992, 640)),
        ((3, 200_000), (32, 64)),
    ],
)
def test_resizing_in_bands_gives_the_bytes_of_resizing_whole(before, after):
    pixels = noise(*before, 3)
    narrowed = Image.fromarray(pixels).resize((after[1], before[0]), Image.Resampling.BICUBIC)
    whole = narrowed.resize(after[::-1], Image.Resampling.BICUBIC)
    assert np.array_equal(resize(pixels, *after), whole)


def test_the_thinnest_image_is_200_to_1():
    assert read_image(noise(5, 1000, 3)).shape == (32, 3648, 3)
    with pytest.raises(MediaError, match=r"images\[0\]: 1005 x 5 .* 200:1"):
        read_image(noise(5, 1005, 3))


@pytest.mark.parametrize("cap", [0, -1, 1023, 2048.0, "4096", True])
def test_a_bad_cap_is_refused(cap):
    with pytest.raises(RequestError, match="max_pixels must be an integer of at least 1024"):
        MediaOptions(max_pixels=cap)
