"""Files, and files on a web server."""

import threading
import time

import numpy as np
import pytest
from PIL import Image

from d3_apple import D3Warning, LimitError, Limits, MediaError, ModelInfo, watch
from d3_apple._core.jobs import check_wanted
from d3_apple._media.capture import Reader, open_frames
from support.media import BLUE, MEDIA, RED, animation, corners, distance, write_clip
from support.watching import RULES, changes, file_server, solid


def times_of(model, source, **options):
    events = watch(model, source, RULES, looks=True, **options)
    return [event["time"] for event in events if event["event"] == "look"]


def test_a_file_gives_the_same_events_every_time_in_its_own_time(model, red_clip):
    expected = [
        {"event": "start", "time": 4.5, "rule": "red", "probability": 0.9},
        {"event": "end", "time": 8.5, "rule": "red", "probability": 0.1},
    ]
    for source in red_clip, str(red_clip), red_clip.as_uri():
        assert list(watch(model, source, RULES)) == expected


def test_a_file_on_a_web_server_is_read_whole_like_any_other(model, red_clip):
    with file_server({"/red": red_clip.read_bytes()}) as server:
        served = list(watch(model, f"http://{server.host}/red", RULES, looks=True, timeout=60))
    assert served == list(watch(model, red_clip, RULES, looks=True))


def test_only_sampled_frames_are_converted(model, red_clip, monkeypatch):
    calls, retrieve = [], Reader.retrieve
    monkeypatch.setattr(Reader, "retrieve", lambda video: calls.append(1) or retrieve(video))
    assert times_of(model, red_clip) == [second + 0.5 for second in range(1, 10)]
    assert len(calls) == 20


@pytest.mark.parametrize("name", ["vfr.mp4", "ntsc.mp4", "stream.ts", "trim.mp4", "no_count.webm"])
def test_each_slot_gets_the_frame_on_screen(model, monkeypatch, name):
    with open_frames(MEDIA / name) as video:
        stamps = np.array(list(video.stamps()))
    # Each frame is replaced by its own time, which a retrieval a frame early or late would miss.
    monkeypatch.setattr(Reader, "retrieve", lambda video: solid(0) + video._capture.get(0) / 1000)
    times = times_of(model, MEDIA / name, window=0.2, step=0.2, rate=5)
    fitted = [video.frames[0][0, 0, 0] for video in model.videos]
    assert fitted == [stamps[stamps - stamps[0] <= time + 0.001][-1] for time in times]
    assert times == pytest.approx(np.arange(len(times)) / 5)
    assert times[-1] == pytest.approx(stamps[-1] - stamps[0], abs=0.2)


def test_held_frames_do_not_cost_the_conversion_of_all_the_steady_ones(model, monkeypatch):
    calls, retrieve = [], Reader.retrieve
    monkeypatch.setattr(Reader, "retrieve", lambda video: calls.append(1) or retrieve(video))
    times_of(model, MEDIA / "vfr.mp4")  # 120 frames in 2 s, then 16 in 8 s
    assert len(calls) < 30


@pytest.mark.parametrize("name", ["rot90.mov", "hflip.mov"])
def test_turned_and_mirrored_files_look_as_they_do_in_a_player(model, name):
    times_of(model, MEDIA / name)
    with Image.open(MEDIA / f"ref_{name}.png") as image:
        shown = np.asarray(image.convert("RGB"))
    assert distance(corners(model.videos[0].frames[0]), corners(shown)) < 30


@pytest.mark.parametrize(
    ("count", "times", "last"),
    [(1, [0], [0, 0, 0, 0]), (4, [1.5], [0, 1, 2, 3]), (5, [1.5, 2], [2, 3, 4, 4])],
)
def test_the_last_frames_are_looked_at_too(model, tmp_path, count, times, last):
    clip = write_clip(tmp_path / "short.mp4", [solid(50 * index) for index in range(count)], 2)
    assert times_of(model, clip) == times
    assert [round(frame.mean() / 50) for frame in model.videos[-1].frames] == last


@pytest.mark.parametrize(
    ("video", "red_from", "red_until", "last"),
    [
        ((MEDIA / "held_end.mov").read_bytes(), 2, 12, 11.5),
        ((MEDIA / "held_end.webm").read_bytes(), 2, 12, 11.5),
        ((MEDIA / "held_trimmed.mov").read_bytes(), 1, 12, 11),
        *(
            (animation(kind, [BLUE, RED, BLUE], [1000, 4000, 3000]), 1, 5, 7.5)
            for kind in ("GIF", "WEBP", "PNG")
        ),
        (animation("GIF", [BLUE, RED], 11_000), 11, 22, 21.5),
    ],
    ids=["mov", "webm", "trimmed", "gif", "webp", "png", "slides"],
)
def test_a_held_frame_lasts_as_long_as_in_a_player(
    model, tmp_path, video, red_from, red_until, last
):
    (path := tmp_path / "video").write_bytes(video)
    events = watch(model, path, RULES, looks=True, window=0.5, step=0.5)
    looks = {e["time"]: e["probabilities"]["red"] > 0.5 for e in events if e["event"] == "look"}
    assert looks == {time: red_from <= time < red_until for time in np.arange(0, last + 0.1, 0.5)}


@pytest.mark.parametrize("name", ["held_end.mov", "anamorphic.mp4", "alpha.mov"])
def test_a_served_file_is_shown_as_a_local_one(model, name):
    with file_server({"/video": (MEDIA / name).read_bytes()}) as server:
        events = watch(model, f"http://{server.host}/video", RULES, looks=True, timeout=60)
        served = list(events), model.videos[-1].frames
    assert served[0] == list(watch(model, MEDIA / name, RULES, looks=True))
    assert np.array_equal(served[1], model.videos[-1].frames)


def test_pixels_are_square_and_transparency_is_white(model):
    times_of(model, MEDIA / "anamorphic.mp4")
    assert model.videos[-1].frames[0].shape == (192, 320, 3)
    times_of(model, MEDIA / "alpha.mov")
    assert (model.videos[-1].frames[0][0, 0] == 255).all()
    with pytest.warns(D3Warning, match=r"^alpha\.webm: .*transparency"):
        times_of(model, MEDIA / "alpha.webm")


def test_a_rule_that_is_active_at_the_end_gets_no_end(model, tmp_path):
    clip = write_clip(tmp_path / "red.mp4", [solid((220, 20, 20))] * 10, 2)
    assert changes(watch(model, clip, RULES)) == ["start"]


def test_a_file_that_is_cut_short_says_so(model):
    with pytest.warns(D3Warning, match=r"cut_short\.mp4: the file is damaged or cut short"):
        assert times_of(model, MEDIA / "cut_short.mp4")


def test_leaving_early_does_not_wait_for_the_next_window(model, red_clip, monkeypatch):
    calls, is_waiting, retrieve = [], threading.Event(), Reader.retrieve

    def slow(video):
        """A frame on the way to the second window takes 20 s, unless it is abandoned."""
        calls.append(1)
        for _ in range(2000 * (len(calls) == 9)):
            is_waiting.set()
            check_wanted()
            time.sleep(0.01)
        return retrieve(video)

    monkeypatch.setattr(Reader, "retrieve", slow)
    events = watch(model, red_clip, RULES, looks=True, step=5)
    next(events)
    assert is_waiting.wait(60)
    events.close()
    assert len(calls) == 9


def test_leaving_early_stops_the_decoder(model, red_clip):
    events = watch(model, red_clip, RULES, looks=True)
    next(events)
    events.close()
    assert len(model.videos) == 1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.mp4", "absent.mp4: there is no such file"),
        (MEDIA, "this is a folder"),
        (MEDIA / "q.png", "q.png: this is not an MP4"),
        ([solid(0)], "push your own frames to a Watcher"),
        (-1, "number from 0"),
    ],
)
def test_a_bad_source_is_refused_at_the_call(model, source, message):
    with pytest.raises(MediaError, match=message):
        watch(model, source, RULES)


def test_a_file_is_held_to_the_models_own_limit_on_pixels(model, red_clip):
    model.info = ModelInfo(limits=Limits(picture_pixels=1000))
    with pytest.raises(LimitError, match="picture_pixels"):
        times_of(model, red_clip)
