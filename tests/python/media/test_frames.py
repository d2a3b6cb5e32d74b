from collections import deque

import numpy as np
import pytest
from PIL import Image

from d3_apple._core.errors import MediaError
from d3_apple._media import Video
from d3_apple._media.pixels import resize, to_rgb
from d3_apple._media.visuals import frame_size
from support.media import encoded, frames_of, noise, read_video


def numbered(total):
    return np.arange(total, dtype=np.uint8).reshape(-1, 1, 1, 1) * np.ones((64, 64, 3), np.uint8)


def numbers(visual):
    return [int(frame[0, 0, 0]) for frame in frames_of(visual)]


@pytest.mark.parametrize(
    ("total", "expected", "labels"),
    [
        (1, [0, 0], ["0.0"]),
        (3, [0, 1, 2, 2], ["0.2", "1.0"]),
        (6, [0, 1, 2, 3, 4, 5], ["0.2", "1.2", "2.2"]),
        (63, list(range(0, 63, 2)), [f"{2 * pair}.5" for pair in range(16)]),
    ],
)
def test_frames_are_half_a_second_apart(total, expected, labels):
    visual = read_video(numbered(total))
    assert numbers(visual) == expected
    assert [f"{time:.1f}" for time in visual.times] == labels


def test_every_form_gives_the_same_frames():
    frames = noise(4, 64, 96, 3)
    images = [Image.fromarray(frame) for frame in frames]
    for value in (
        frames,
        tuple(frames),
        images,
        [encoded(image) for image in images],
        [frames[0], images[1], encoded(images[2]), frames[3] / 255],
        frames.transpose(0, 3, 1, 2) / 255,
        Video(frames[..., ::-1], bgr=True),
        Video(images, bgr=True),
    ):
        assert np.array_equal(frames_of(read_video(value)), frames)
    assert np.array_equal(frames_of(read_video(frames[..., 0])), frames[..., [0, 0, 0]])
    assert np.array_equal(to_rgb(frames[0, ..., ::-1], bgr=True), frames[0])


def test_a_tensor_is_an_array():
    torch = pytest.importorskip("torch")
    assert numbers(read_video(torch.from_numpy(numbered(4)))) == [0, 1, 2, 3]


def test_a_dark_frame_takes_its_scale_from_the_others():
    assert numbers(read_video(numbered(4).astype(np.float32))) == [0, 1, 2, 3]


def test_timestamps_label_the_pairs():
    assert read_video(Video(numbered(4), [0, 0.1, 5, 9])).times == (0.05, 7.0)


def test_too_many_frames_are_thinned_by_time():
    times = np.concatenate([np.arange(100) / 100, np.arange(1, 32)])
    visual = read_video(Video(numbered(131), times))
    assert numbers(visual) == [0, *range(100, 131)]
    assert visual.times == tuple(second + 0.5 for second in range(0, 32, 2))


def test_a_long_pause_repeats_no_frame():
    chosen = numbers(read_video(Video(numbered(60), [*np.arange(59) / 30, 600])))
    assert chosen == sorted(set(chosen)) and len(chosen) == 32 and chosen[-1] == 59


def test_even_timestamps_choose_as_none_do():
    plain, timed = read_video(numbered(77)), read_video(Video(numbered(77), np.arange(77) / 2))
    assert (numbers(plain), plain.times) == (numbers(timed), timed.times)


@pytest.mark.parametrize("cap", [100_352, 150_000, None])
def test_fitted_frames_pass_unchanged_but_are_copied(cap):
    frame = resize(noise(720, 1280, 3), *frame_size(720, 1280, 4, 100_352)).copy()
    before = frame.copy()
    visual = read_video([frame] * 4, max_pixels=cap)
    frame[:] = 0
    assert np.array_equal(frames_of(visual), [before] * 4)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ([], "no frames"),
        (numbered(0), "no frames"),
        (noise(64, 64, 3), r"shape \(64, 64, 3\) is not a video"),
        (noise(3, 64, 64), "is not a video"),
        ([noise(64, 64, 3), noise(64, 96, 3)], "frame 1 is 96 x 64 but frame 0 is 64 x 64"),
        ([noise(96, 64, 3), noise(64, 96, 3)], "frame 1 is 96 x 64 but frame 0 is 64 x 96"),
        ([noise(64, 64, 3), b"junk"], "frame 1: this is not a JPEG"),
        (["frame.png"], "frame 0: .* not str"),
        (Image.new("RGB", (64, 64)), "a video is a path, .* not Image"),
        (Video("clip.mp4"), "not as str"),
        (Video(numbered(2), [0]), "2 frames but 1 timestamps"),
        (Video(numbered(2), [1, 0]), "in order"),
        (Video(numbered(2), [-1, 0]), "from 0 up"),
        (Video(numbered(2), [0, float("nan")]), "must be seconds"),
        (Video(numbered(2), ["0", "1"]), "list of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_video_is_refused_with_the_reason(value, reason):
    with pytest.raises(MediaError, match=rf"^videos\[0\]: .*{reason}"):
        read_video(value)


@pytest.mark.parametrize("wrap", [lambda frames: frames, Video])
def test_a_rolling_window_is_a_video(wrap):
    assert numbers(read_video(wrap(deque(numbered(6), maxlen=4)))) == [2, 3, 4, 5]
