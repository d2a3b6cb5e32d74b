"""Pushed frames: what the model is shown, and what comes of its answers."""

from pathlib import Path

import numpy as np
import pytest
from d3_apple._host.pair_cache import PairCache
from PIL import Image

import d3_apple
from d3_apple import D3Warning, RequestError, Rule, Watcher
from d3_apple._watch import sampler
from d3_apple._watch.evaluator import RuleEvaluator
from d3_apple._watch.settings import Settings
from d3_apple._watch.sources.feed import Feed
from support.media import noise
from support.watching import BLUE, RED, RULES, changes, solid


def push_all(watcher, frames, rate=2, start=0, **keywords):
    pushes = (watcher.push(frame, start + i / rate, **keywords) for i, frame in enumerate(frames))
    return [event for events in pushes for event in events]


@pytest.mark.parametrize("watch_pixels", [8192, 12_288])
def test_looks_equal_system_one_on_the_same_frames(tiny, watch_pixels):
    rules = {
        "yes": "Is it open?",
        "pick": Rule("Which?", options={"a": "first", "b": None, "c": ""}, option=["a", "c"]),
        "level": Rule("How much?", levels=["low", "mid", "high"], level="mid"),
    }
    questions = {
        "yes": {"type": "noul", "instructions": "Is it open?"},
        "pick": {
            "type": "choice",
            "instructions": "Which?",
            "criteria": {"a": "first", "b": None, "c": None},
        },
        "level": {"type": "score", "instructions": "How much?", "criteria": ["low", "mid", "high"]},
    }
    frames = list(noise(12, 90, 160, 3))
    with d3_apple.load(tiny(), max_pixels=8192, dtype="float32") as model:
        watcher = Watcher(model, rules, max_pixels=watch_pixels, looks=True)
        looks = [e for e in push_all(watcher, frames, 4, 5000) if e["event"] == "look"]
        assert [look["time"] for look in looks] == [5001.5, 5002.5]
        for look, first in zip(looks, (0, 4), strict=True):
            model.runner.pair_cache.clear()
            plain = model.system_one(None, questions, videos=[frames[first : first + 8 : 2]])
            yes, pick, level = plain["answers"].values()
            expected = {
                "yes": yes["noul"],
                "pick": 1 - pick["probabilities"]["b"],
                "level": 1 - level["probabilities"]["0"],
            }
            assert look["probabilities"] == pytest.approx(expected, abs=1e-5)
            for name, answer in (("pick", pick), ("level", level)):
                found = look["answers"][name]["probabilities"]
                assert found == pytest.approx(answer["probabilities"], abs=1e-5)
    assert looks[0]["probabilities"] != pytest.approx(looks[1]["probabilities"], abs=1e-4)


def test_no_pair_is_encoded_twice_even_after_skipped_looks(tiny_model, monkeypatch):
    encoded = []

    def encode(pairs):
        encoded.append(len(pairs))
        return tiny_model.engine.encode(pairs)

    monkeypatch.setattr(tiny_model.runner, "pair_cache", PairCache(encode))
    settings, now = Settings(looks=True), 0.0
    feed = Feed(sampler.Sampler(tiny_model, settings), 4, lambda: now)
    evaluator, skipped = RuleEvaluator(tiny_model, {"any": Rule("Anything?")}, settings), []
    for index, frame in enumerate(noise(17, 64, 64, 3)):
        now = index / 2
        feed.offer(frame.copy)
        if index in (3, 5, 7, 12, 13, 16):  # The model is free at these frames, odd and even.
            skipped.append(evaluator.look(feed.take())[0]["skipped"])
    assert skipped == [0, 0, 0, 1, 0, 0]
    # Only the first look, and one that follows a skip, hold two pairs that were never seen.
    assert encoded == [2, 1, 1, 2, 1, 1]


def test_only_sampled_frames_are_resized_and_each_once(model, monkeypatch):
    calls, resize = [], sampler.resize
    monkeypatch.setattr(sampler, "resize", lambda *given: calls.append(1) or resize(*given))
    push_all(Watcher(model, RULES), [solid(RED, (720, 1280))] * 90, rate=30)
    assert len(calls) == 6
    assert [frame.shape for frame in model.videos[1].frames] == [(224, 416, 3)] * 4
    assert model.videos[1].frames[0] is model.videos[0].frames[2]


def test_frames_are_labelled_from_the_start_of_the_window(model):
    push_all(Watcher(model, RULES, window=1, rate=4), [solid(RED)] * 8, rate=4, start=900)
    assert [video.timestamps for video in model.videos] == [[0, 0.25, 0.5, 0.75]] * 2


@pytest.mark.parametrize(
    ("frame", "bgr"),
    [(solid(RED), False), (solid(RED[::-1]), True), (Image.fromarray(solid(RED)), True)],
)
def test_red_stays_red(model, frame, bgr):
    events = push_all(Watcher(model, RULES), [frame] * 6, bgr=bgr)
    assert events == [{"event": "start", "time": 2.5, "rule": "red", "probability": 0.9}]


def test_the_caller_may_reuse_its_buffer(model):
    watcher, buffer = Watcher(model, RULES), solid(0)
    for index in range(4):
        buffer[:] = index
        watcher.push(buffer, np.float32(index / 2))
    assert [frame.max() for frame in model.videos[0].frames] == [0, 1, 2, 3]


def test_a_crop_keeps_its_place_when_the_resolution_changes(model):
    watcher = Watcher(model, RULES, crop=(0.5, 0, 1, 0.5))
    for start, side in (0, 128), (2.5, 256):
        frame = solid(BLUE, (side, side))
        frame[: side // 2, side // 2 :] = RED
        push_all(watcher, [frame] * 5, start=start)
    assert [np.shape(video.frames) for video in model.videos] == [(4, 64, 64, 3), (4, 128, 128, 3)]
    assert all((np.array(video.frames) == RED).all() for video in model.videos)


def test_a_break_empties_the_window_and_ends_nothing(model):
    watcher = Watcher(model, RULES)
    assert changes(push_all(watcher, [solid(RED)] * 6 + [solid(BLUE)] * 3)) == ["start"]
    watcher.interrupt()
    events = push_all(watcher, [solid(BLUE)] * 6, start=100)
    assert [(event["event"], event["time"]) for event in events] == [("end", 102.5)]


def test_a_still_scene_is_skipped_up_to_the_longest_gap(model):
    grain = np.random.default_rng(0).integers(-12, 13, (24, 64, 96, 3))
    frames = (solid(BLUE) + grain).astype(np.uint8)
    looks = push_all(Watcher(model, RULES, skip_still=5, looks=True), frames)
    assert [(look["time"], look["still"]) for look in looks] == [(1.5, 0), (6.5, 4), (11.5, 4)]


def test_a_small_thing_in_one_frame_is_not_still(model):
    frames = [solid(BLUE) for _ in range(16)]
    frames[6][20:25, 20:25] = RED
    looks = push_all(Watcher(model, RULES, skip_still=60, looks=True), frames)
    assert [look["time"] for look in looks] == [1.5, 3.5, 4.5, 5.5]


def test_skipping_changes_no_event(model):
    frames = [solid(RED if index // 24 % 2 else BLUE) for index in range(120)]
    rules = {"red": Rule("Red?", hold=5, cooldown=15)}
    plain = push_all(Watcher(model, rules), frames)
    every = len(model.videos)
    assert push_all(Watcher(model, rules, skip_still=60), frames) == plain
    assert changes(plain) == ["start", "end"] * 2
    assert len(model.videos) - every < every / 2


@pytest.mark.parametrize("name", ["door", "../../up", "/etc/x", "..", "a\0b", "門" * 300])
def test_saved_frames_stay_in_the_folder_and_overwrite_nothing(model, tmp_path, name):
    folder = tmp_path / "a" / "kept"
    for _ in range(2):
        (start,) = push_all(Watcher(model, {name: "Red?"}, save=folder), [solid(RED)] * 6)
        saved = Path(start["saved"])
        assert saved.parent == folder
        images = [np.asarray(Image.open(path)) for path in sorted(saved.iterdir())]
        np.testing.assert_array_equal(images, model.videos[-1].frames)
    assert len(list(tmp_path.rglob("*.png"))) == len(list(folder.glob("*/*.png"))) == 8


def test_a_start_is_reported_even_if_its_frames_cannot_be_saved(model, tmp_path):
    watcher = Watcher(model, RULES, save=tmp_path / "kept")
    (tmp_path / "kept").rmdir()
    (tmp_path / "kept").touch()
    with pytest.warns(D3Warning, match="frames were not saved"):
        (start,) = push_all(watcher, [solid(RED)] * 6)
    assert "saved" not in start


def test_a_failed_answer_is_an_error_and_not_a_no(tiny_model):
    watcher = Watcher(tiny_model, {"long": "word " * 40_000})
    with pytest.raises(RequestError, match=r"^rule 'long': "):
        push_all(watcher, [solid(RED)] * 4)


@pytest.mark.parametrize("time", [float("nan"), None, "1", 10**400, 1.7e12, -1])
def test_bad_times_are_refused_and_lose_nothing(model, time):
    watcher = Watcher(model, RULES, looks=True)
    push_all(watcher, [solid(RED)] * 3)
    with pytest.raises(RequestError, match="time"):
        watcher.push(solid(RED), time)
    assert len(watcher.push(solid(RED), 1.5)) == 1
