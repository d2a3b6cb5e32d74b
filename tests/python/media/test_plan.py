import re
import struct
import subprocess
import sys
import tempfile
import zlib

import numpy as np
import pytest
from PIL import Image

from d3_apple._core.errors import LimitError, MediaError, RequestError
from d3_apple._core.limits import Limits
from d3_apple._media import MediaOptions, plan_media
from support.media import MEDIA, animation, encoded, noise, quarters, read_image, read_video


def png_claiming(width, height):
    """A PNG with this size in its header, and next to no pixels."""
    data = bytearray((MEDIA / "q.png").read_bytes())
    struct.pack_into(">II", data, 16, width, height)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    return bytes(data)


def test_images_come_first_and_tokens_are_known_beforehand():
    images, videos = [MEDIA / "e6.jpg", MEDIA / "al.png"], (noise(4, 64, 64, 3), MEDIA / "one.mp4")
    with plan_media(images, videos, MediaOptions()) as plan:
        assert plan.tokens == 77 + 64 + 8 + 60
        visuals = plan.decode()
    assert [visual.tokens for visual in visuals] == [77, 64, 8, 60]
    assert [visual.times for visual in visuals] == [None, None, (0.25, 1.25), (0.0,)]


def test_max_pixels_caps_images_and_frames():
    with plan_media([MEDIA / "q.png"], [MEDIA / "rot90.mov"], MediaOptions(16_000)) as plan:
        assert [visual.pairs[0].grid for visual in plan.decode()] == [(3, 5), (5, 3)]


@pytest.mark.parametrize("value", ["photo.jpg", b"", noise(8, 8, 3), {}, iter([])])
def test_media_must_come_in_a_list(value):
    with pytest.raises(RequestError, match=r"wrap it in a list: images=\[...\]"):
        plan_media(value, None, MediaOptions())
    with pytest.raises(RequestError, match=r"wrap it in a list: videos=\[...\]"):
        plan_media(None, value, MediaOptions())


def test_errors_name_the_item_while_decoding_too(tmp_path):
    (tmp_path / "cut.png").write_bytes((MEDIA / "q.png").read_bytes()[:300])
    with (
        plan_media([MEDIA / "q.png", tmp_path / "cut.png"], None, MediaOptions()) as plan,
        pytest.raises(MediaError, match=r"^images\[1\] \(cut.png\): the image is damaged"),
    ):
        plan.decode()


@pytest.mark.parametrize(
    ("images", "videos", "limit"),
    [
        (["never opened"] * 65, None, "pictures"),
        ([png_claiming(12_000, 10_001)], None, "picture_pixels"),
        ([png_claiming(100_000, 100_000)], None, "picture_pixels"),
        ([b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\xff\xff\xff\xff\0\2"], None, "picture_pixels"),
        ([np.broadcast_to(0.0, (20_000, 20_000, 3))], None, "picture_pixels"),
        (None, [[png_claiming(20_000, 20_000)]], "picture_pixels"),
        (None, [np.broadcast_to(0.0, (32, 448, 448, 3))] * 6, "video_tokens"),
    ],
)
def test_limits_refuse_before_decoding(images, videos, limit):
    with pytest.raises(LimitError, match=f"--limit {limit}=N") as caught:
        plan_media(images, videos, MediaOptions())
    assert caught.value.limit == limit


def test_limits_hold_for_video_files_and_are_inclusive():
    path = MEDIA / "sdr709.mp4"
    assert read_video(path, limits=Limits(picture_pixels=61_440, video_tokens=120)).tokens == 120
    for limits in (Limits(picture_pixels=61_439), Limits(video_tokens=119)):
        with pytest.raises(LimitError, match=r"^videos\[0\] \(sdr709.mp4\)"):
            plan_media(None, [path], MediaOptions(limits=limits))


def test_the_pixels_that_a_requests_videos_need_decoded_are_limited():
    video, pixels = animation("WEBP", ["red", "blue", "red"], 500), 3 * 64 * 64
    options = MediaOptions(limits=Limits(video_pixels=pixels))
    with plan_media(None, [video], options):
        pass
    with pytest.raises(LimitError, match=r"^videos\[1\]: .*24,576 .*--limit video_pixels=N"):
        plan_media(None, [video, video], options)
    with pytest.raises(LimitError, match="video_pixels") as caught:
        plan_media(None, [MEDIA / "ntsc.mp4"], options)
    found = int(re.search(r"hold ([\d,]+)", str(caught.value))[1].replace(",", ""))
    assert found <= 2 * pixels  # The rest of the file was not even scanned.


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "GIF", "WEBP", "BMP"])
def test_our_limit_replaces_pillows_and_leaves_it_unchanged(kind, monkeypatch):
    data = encoded(quarters(), kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(data).shape == (224, 352, 3)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_pillows_limit_does_not_reach_an_image_resized_in_bands(monkeypatch):
    pixels = noise(1080, 1920, 3)
    expected = read_image(pixels)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(read_image(pixels), expected)


def test_temporary_files_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    videos = [(MEDIA / "one.mp4").read_bytes(), MEDIA / "one.mp4"]
    with plan_media(None, videos, MediaOptions()):
        assert any(tmp_path.iterdir())
    with pytest.raises(MediaError):
        plan_media(None, [*videos, videos[0][:99]], MediaOptions())
    assert not any(tmp_path.iterdir())
    assert (MEDIA / "one.mp4").exists()


def test_a_text_request_loads_no_media_library():
    script = (
        "import sys; from d3_apple._media import *;"
        "assert plan_media(None, [], MediaOptions()).decode() == [];"
        "assert not {'cv2', 'PIL', 'httpx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
