import base64
import struct
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

from d3_apple._core.errors import D3Warning, MediaError
from d3_apple._media import MediaOptions, Video, capture, plan_media, video_files
from d3_apple._media.containers import Track, read_track
from support.media import (
    BLUE,
    GREEN,
    MEDIA,
    QUARTERS,
    RED,
    animation,
    corners,
    distance,
    encoded,
    frames_of,
    read_video,
    write_clip,
)

SAME_QUARTER = 10  # levels; FFmpeg rounds colours otherwise without its x86 code


def decode_all(path):
    video = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
    claimed, rate = int(video.get(cv2.CAP_PROP_FRAME_COUNT)), video.get(cv2.CAP_PROP_FPS)
    frames = []
    while (frame := video.read()[1]) is not None:
        frames.append(frame[:, :, ::-1])
    return frames, claimed, rate


def assert_sampled_by_index(visual, frames, total, rate):
    """The reference implementation: upstream's rule, applied to frames that were all decoded."""
    count = min(max(int(total / rate * 2), 4), 32, total)
    indices = [round(i) for i in np.linspace(0, total - 1, count) if round(i) < len(frames)]
    indices += indices[-1:] * (len(indices) % 2)
    pairs = zip(indices[::2], indices[1::2], strict=True)
    assert visual.times == tuple((i / rate + j / rate) / 2 for i, j in pairs)
    assert np.array_equal(frames_of(visual), [frames[index] for index in indices])


@pytest.fixture
def passes(monkeypatch):
    opened = []

    def open_frames(path, *settings):
        opened.append(path)
        return capture.open_frames(path, *settings)

    monkeypatch.setattr(video_files, "open_frames", open_frames)
    return opened


@pytest.mark.parametrize("like_upstream", [False, True])
@pytest.mark.parametrize("name", ["ntsc.mp4", "one.mp4", "sound.mkv", "stream.ts", "b_frames.avi"])
def test_a_constant_rate_gives_upstreams_frames_in_one_pass(name, like_upstream, passes):
    visual = read_video(MEDIA / name, like_upstream=like_upstream)
    assert_sampled_by_index(visual, *decode_all(MEDIA / name))
    assert len(passes) == 1


@pytest.mark.parametrize(
    ("total", "rate"), [(2, 30), (3, 30), (5, 2), (75, 30), (40, 1), (399, 25), (430, 25)]
)
def test_clips_of_many_lengths_give_upstreams_frames(total, rate, tmp_path):
    frames = [np.full((64, 64, 3), index * 37 % 256, np.uint8) for index in range(total)]
    path = write_clip(tmp_path / "clip.mp4", frames, rate)
    with plan_media(None, [path], MediaOptions()) as plan:
        (visual,) = plan.decode()
    assert_sampled_by_index(visual, *decode_all(path))
    assert plan.tokens == visual.tokens


@pytest.mark.parametrize("name", ["trim.mp4", "trim_between.mp4", "no_count.webm"])
def test_a_wrong_or_missing_count_is_not_believed(name, passes):
    frames, claimed, rate = decode_all(MEDIA / name)
    assert claimed != len(frames)
    assert_sampled_by_index(read_video(MEDIA / name), frames, len(frames), rate)
    assert len(passes) == 1


def test_planning_counts_only_the_visible_frames_and_decodes_none(passes):
    with plan_media(None, [MEDIA / "trim.mp4"], MediaOptions()) as plan:
        assert plan.tokens == 4 * 16
    assert not passes


def test_a_second_pass_mends_a_wrong_forecast(monkeypatch, passes):
    monkeypatch.setattr(video_files, "read_track", lambda path: Track())
    frames, _, rate = decode_all(MEDIA / "trim.mp4")
    with pytest.warns(D3Warning, match="4.0 s"):
        assert_sampled_by_index(read_video(MEDIA / "trim.mp4"), frames, 120, rate)
    assert len(passes) == 2


def test_a_variable_rate_is_sampled_and_labelled_by_real_time(passes):
    visual = read_video(MEDIA / "vfr.mp4")
    frames = decode_all(MEDIA / "vfr.mp4")[0]
    assert visual.times == pytest.approx([second + 0.25 for second in range(10)])
    assert np.array_equal(frames_of(visual), frames[:120:30] + frames[120:])
    assert len(passes) == 1


@pytest.mark.parametrize("name", ["trim.mp4", "vfr.mp4", "hflip.mov"])
def test_like_upstream_believes_the_header(name):
    assert_sampled_by_index(read_video(MEDIA / name, like_upstream=True), *decode_all(MEDIA / name))


@pytest.mark.parametrize("name", ["rot90.mov", "hflip.mov"])
def test_a_turned_clip_is_as_a_player_shows_it(name):
    with Image.open(MEDIA / f"ref_{name}.png") as shown:
        expected = np.asarray(shown.convert("RGB"))
    frame = read_video(MEDIA / name).pairs[0].first
    assert frame.shape == expected.shape
    assert distance(corners(frame), corners(expected)) <= SAME_QUARTER


@pytest.mark.parametrize(
    ("matrix", "order"),
    [
        ((-1, 0, 0, 1), [1, 0, 3, 2]),
        ((1, 0, 0, -1), [2, 3, 0, 1]),
        ((-1, 0, 0, -1), [3, 2, 1, 0]),
        ((0, 1, 1, 0), [0, 2, 1, 3]),
        ((0, -1, -1, 0), [3, 1, 2, 0]),
        ((0, 1, -1, 0), [2, 0, 3, 1]),
        ((0, -1, 1, 0), [1, 3, 0, 2]),
    ],
)
def test_every_track_matrix(matrix, order):
    data = bytearray((MEDIA / "sdr709.mp4").read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    frame = read_video(data).pairs[0].first
    assert frame.shape == ((192, 320, 3) if a else (320, 192, 3))
    assert distance(corners(frame), [QUARTERS[index] for index in order]) <= SAME_QUARTER


@pytest.mark.parametrize("name", ["sdr709.mp4", "ten_bit.mp4", "av1.mp4"])
def test_colours_survive(name):
    try:
        frame = read_video(MEDIA / name).pairs[0].first
    except MediaError as error:  # OpenCV 5.0 has no AV1 decoder.
        assert name == "av1.mp4" and "(AV1)" in str(error)
    else:
        assert distance(corners(frame), QUARTERS) <= 3


def test_a_missing_decoder_is_named(monkeypatch):
    monkeypatch.setattr(capture.Reader, "retrieve", lambda self: None)
    with pytest.raises(MediaError, match=r"lacks its codec \(AV1\)"):
        read_video(MEDIA / "av1.mp4")


def test_hdr_is_converted_or_warned_about():
    path = MEDIA / "hdr_arib-std-b67.mov"
    assert read_track(path).hdr and read_track(MEDIA / "hdr.mkv").hdr
    assert not read_track(MEDIA / "ten_bit.mp4").hdr and not read_track(MEDIA / "sound.mkv").hdr
    if capture.converts_hdr():
        # Unconverted, this red reads (142, 62, 48).
        assert distance(corners(read_video(path).pairs[0].first)[0], RED) < 30
    else:
        with pytest.warns(D3Warning, match="HDR"):
            read_video(path)


def test_hdr_warns_where_opencv_cannot_convert_it(monkeypatch):
    monkeypatch.setattr(video_files, "converts_hdr", lambda: False)
    monkeypatch.setattr(video_files, "read_track", lambda path: Track(hdr=True))
    with pytest.warns(D3Warning, match=r"videos\[0\] \(one.mp4\): .*HDR"):
        read_video(MEDIA / "one.mp4")


def reds(visual):
    return "".join("R" if distance(frame[9, 9], RED) < 9 else "." for frame in frames_of(visual))


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG"])
def test_an_animation_gives_the_frame_on_screen_at_each_moment(kind):
    visual = read_video(animation(kind, [BLUE, RED, BLUE, RED], [100, 900, 2000, 2000]))
    assert reds(visual) == ".R....RRRR"
    assert visual.times == pytest.approx([second + 0.25 for second in range(5)])


def test_a_frame_held_between_two_moments_is_not_passed_over_for_a_nearer_stamp():
    # The moments are 2 s apart. Red shows from 18.3 to 20.7 s, and the next stamp is nearer to 20.
    colours = [BLUE, GREEN, RED, BLUE, GREEN]
    visual = read_video(animation("GIF", colours, [18_200, 100, 2400, 41_300, 100]))
    assert reds(visual) == "." * 10 + "R" + "." * 21


@pytest.mark.parametrize(
    ("name", "before"), [("held_end.mov", 4), ("held_end.webm", 4), ("held_trimmed.mov", 2)]
)
def test_a_held_last_frame_lasts_to_the_end(name, before):
    visual = read_video(MEDIA / name)
    assert reds(visual) == "." * before + "R" * 20
    assert visual.times[-1] == pytest.approx(before / 2 + 9.25, abs=0.06)


def test_matroska_that_is_cut_short_is_not_taken_for_a_held_frame():
    with pytest.warns(D3Warning, match="cut short"):
        assert read_video((MEDIA / "held_end.webm").read_bytes()[:-200]).times[-1] < 2


def test_matroska_that_starts_late_or_ends_in_zeros_has_no_held_frame(tmp_path):
    whole = (MEDIA / "held_end.webm").read_bytes()
    for data in whole.replace(b"\xe7\x81\0\xa3", b"\xe7\x82\x7f\0", 1), whole[:-99] + bytes(99):
        (tmp_path / "video").write_bytes(data)
        assert read_track(tmp_path / "video") == Track()


@pytest.mark.parametrize("kind", ["WEBP", "PNG"])
def test_an_even_animation_gives_each_frame_on_white(kind):
    visual = read_video(animation(kind, [RED, (*RED, 0), BLUE, GREEN], 500))
    assert [tuple(frame[0, 0]) for frame in frames_of(visual)] == [RED, (255,) * 3, BLUE, GREEN]
    assert visual.times == (0.25, 1.25)


def test_an_animated_pngs_fallback_image_is_not_a_frame():
    assert reds(read_video(animation("PNG", [BLUE, RED, BLUE], 500, default_image=True))) == "R."


def test_an_animation_that_is_cut_short_says_so():
    data = animation("PNG", [RED, BLUE, GREEN, RED], 1000)
    with pytest.warns(D3Warning, match="cut short"):
        assert reds(read_video(data[: data.rindex(b"fdAT") + 12]))[0] == "R"


def test_oblong_pixels_get_the_shape_that_a_player_shows():
    data = bytearray((MEDIA / "anamorphic.mp4").read_bytes())
    frame = read_video(data).pairs[0].first
    assert frame.shape == (192, 320, 3) and distance(corners(frame), QUARTERS) <= 3
    assert read_video(data, like_upstream=True).pairs[0].first.shape == (192, 160, 3)
    for b, c in ((1, -1), (1, 1)):  # turned, and turned with a mirror
        struct.pack_into(">5i", data, data.index(b"tkhd") + 44, 0, b << 16, 0, c << 16, 0)
        assert read_video(data).pairs[0].first.shape == (320, 192, 3)


def test_a_videos_transparency_lies_on_white():
    frame = read_video(MEDIA / "alpha.mov").pairs[0].first
    assert (frame[0, 0] == 255).all() and (frame[32, 32] <= 1).all()
    assert (read_video(MEDIA / "alpha.mov", like_upstream=True).pairs[0].first <= 1).all()


def test_padding_is_not_taken_for_transparency():
    assert reds(read_video(MEDIA / "padded.avi")) == "RR"


def test_transparency_that_opencv_drops_is_named():
    with pytest.warns(D3Warning, match=r"videos\[0\] \(alpha.webm\): .*transparency"):
        read_video(MEDIA / "alpha.webm")
    read_video(MEDIA / "alpha.webm", like_upstream=True)


def test_a_long_video_says_how_far_apart_its_frames_are(tmp_path):
    frames = np.zeros((156, 32, 32, 3), np.uint8)
    for video in (write_clip(tmp_path / "long.mp4", frames, 1), Video(frames, np.arange(156))):
        with pytest.warns(D3Warning, match=r"^videos\[0\].*32 frames, up to 5.0 s apart.*d3 watch"):
            read_video(video)
    read_video(Video(frames[:32], 60 * np.arange(32)))  # None is left out.


def test_a_transparent_gif_lies_on_white():
    with Image.open(MEDIA / "al.png") as image:
        frame = read_video(encoded(image, "GIF")).pairs[0].first
    assert (frame[0, 0] == 255).all() and (frame[32, 32] == 0).all()


def test_a_file_cut_short_is_read_with_a_warning():
    data = (MEDIA / "cut_short.mp4").read_bytes()
    with pytest.warns(D3Warning, match="cut short"):
        assert 4 < read_video(data).times[-1] < 15


def test_every_route_and_thread_gives_the_same_frames():
    path = MEDIA / "sound.mkv"
    url = "data:video/mp4;base64," + base64.b64encode(path.read_bytes()).decode()
    level = cv2.utils.logging.getLogLevel()
    with ThreadPoolExecutor(4) as pool:
        visuals = list(pool.map(read_video, [path, str(path), path.read_bytes(), url] * 3))
    assert len({(visual.times, *(pair.digest for pair in visual.pairs)) for visual in visuals}) == 1
    assert cv2.utils.logging.getLogLevel() == level


def test_a_heic_image_is_not_taken_for_a_video():
    with pytest.raises(MediaError, match=r"HEIC or AVIF image.*pass it as an image"):
        read_video(MEDIA / "e6.heic")
