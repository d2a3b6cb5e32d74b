"""Pushed frames: what the model is shown, and what comes of its answers."""

import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import d3_apple
from d3_apple import D3Warning, RequestError, Rule, Watcher
from d3_apple._host.pair_cache import PairCache
from d3_apple._watch import sampler
from d3_apple._watch.evaluator import RuleEvaluator
from d3_apple._watch.gate_view import showing_gate
from d3_apple._watch.rules import as_rules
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
    evaluator = RuleEvaluator(tiny_model, {"any": Rule("Anything?")}, Settings(looks=True))
    skipped, now = [], 0.0
    feed = Feed(evaluator.sampler, 4, lambda: now)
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
    assert model.videos[1].frames[2] is model.videos[0].frames[0]


def test_frames_are_labelled_from_the_start_of_the_window(model):
    push_all(
        Watcher(model, RULES, window=1, rate=4, looks=True), [solid(RED)] * 8, rate=4, start=900
    )
    assert [video.timestamps for video in model.videos] == [[0, 0.25, 0.5, 0.75]] * 2


@pytest.mark.parametrize(
    ("frame", "bgr"),
    [(solid(RED), False), (solid(RED[::-1]), True), (Image.fromarray(solid(RED)), True)],
)
def test_red_stays_red(model, frame, bgr):
    events = push_all(Watcher(model, RULES), [frame] * 6, bgr=bgr)
    assert events == [{"event": "start", "time": 2.5, "rule": "red", "probability": 0.9}]


def test_anything_with_system_one_can_be_watched_with(model):
    watcher = Watcher(SimpleNamespace(system_one=model.system_one), RULES)
    assert changes(push_all(watcher, [solid(RED)] * 6)) == ["start"]


def test_the_caller_may_reuse_its_buffer(model):
    watcher, buffer = Watcher(model, RULES, looks=True), solid(0)
    for index in range(4):
        buffer[:] = index
        watcher.push(buffer, np.float32(index / 2))
    assert [frame.max() for frame in model.videos[0].frames] == [0, 1, 2, 3]


def test_a_crop_keeps_its_place_when_the_resolution_changes(model):
    watcher = Watcher(model, RULES, crop=(0.5, 0, 1, 0.5), looks=True)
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
    grain = np.random.default_rng(0).integers(-12, 13, (120, 64, 96, 3))
    frames = (solid(BLUE) + grain).astype(np.uint8)
    looks = push_all(Watcher(model, RULES, skip_still=5, looks=True), frames)[-6:]
    assert np.diff([look["time"] for look in looks]).tolist() == [5] * 5
    assert {look["still"] for look in looks} == {4}


@pytest.mark.parametrize(("masks", "times"), [([], [30.5, 31.5, 32.5]), ([(0, 0, 0.5, 1)], [])])
def test_a_small_thing_in_one_frame_is_not_still_unless_it_is_masked(model, masks, times):
    frames = [solid(BLUE) for _ in range(80)]
    frames[60][20:25, 20:25] = RED
    looks = push_all(Watcher(model, RULES, skip_still=60, masks=masks, looks=True), frames)
    assert [look["time"] for look in looks if look["time"] > 25][:3] == times


@pytest.mark.parametrize("pushes", range(2, 9))
def test_the_gate_sees_a_thing_go_after_a_long_gap_in_the_frames(model, pushes):
    watcher = Watcher(model, {"red": Rule("Red?", hold=1)}, skip_still=600)
    assert changes(push_all(watcher, [solid(BLUE)] * 40 + [solid(RED)] * pushes)) == ["start"]
    assert changes(watcher.push(solid(BLUE), 60.5)) == ["end"]


@pytest.mark.parametrize(("hold", "options", "resized"), [(5, {}, 48), (2, {"skip_still": 99}, 0)])
def test_frames_of_looks_that_are_not_made_are_not_resized(
    model, monkeypatch, hold, options, resized
):
    watcher = Watcher(model, {"red": Rule("Red?", hold=hold)}, **options)
    push_all(watcher, [solid(BLUE)] * 62)
    calls, resize = [], sampler.resize
    monkeypatch.setattr(sampler, "resize", lambda *given: calls.append(1) or resize(*given))
    for index in range(62, 182):
        before, asked = len(calls), len(model.videos)
        watcher.push(solid(BLUE), index / 2)
        assert len(calls) - before <= 1, "a look's older frames were not resized as they came"
        assert len(model.videos) == asked or len(calls) > before
    assert len(calls) == resized


@pytest.mark.parametrize(("every", "step"), [(None, 1), (10, 1), (None, 10)])
@pytest.mark.parametrize("room", [33, 70])
def test_full_size_frames_wait_only_while_they_fit(model, monkeypatch, every, step, room):
    monkeypatch.setattr(sampler, "_WAITING_BYTES", room * solid(BLUE).nbytes)
    rules = {"red": Rule("Red?", hold=10, every=every)}
    watcher, frames, make = Watcher(model, rules, step=step), weakref.WeakSet(), sampler.Frame
    monkeypatch.setattr(sampler, "Frame", lambda *given: frames.add(new := make(*given)) or new)
    waiting = []
    for index in range(200):
        watcher.push(solid(BLUE), index / 2)
        waiting.append(sum(frame._pixels is not None for frame in frames))
    assert max(waiting) <= room
    assert max(waiting) or room < 70


def test_the_gate_is_drawn_dark_only_where_no_rule_looks(model, tmp_path):
    rules = {"left": Rule("?", crop=[0, 0, 0.25, 1]), "right": Rule("?", crop=[0.75, 0, 1, 1])}
    made = sampler.Sampler(model, rules, Settings(skip_still=60))
    with showing_gate(tmp_path / "gate.png", made):
        made.take(0, solid(200), bgr=False)
    assert np.asarray(Image.open(tmp_path / "gate.png"))[0, [0, 48, 95], 0].tolist() == [
        200,
        50,
        200,
    ]


def test_frames_in_opencvs_order_are_resized_to_the_same_pixels(model):
    [pixels], made = (
        noise(1, 300, 500, 3),
        sampler.Sampler(model, as_rules(RULES), Settings(crop=(0.1, 0, 1, 1))),
    )
    rgb, bgr = made.take(0, pixels, bgr=False), made.take(0, pixels[:, :, ::-1].copy(), bgr=True)
    crop = made.crops["red"]
    np.testing.assert_array_equal(bgr.fitted(crop), rgb.fitted(crop))


def test_rules_share_a_pass_unless_their_crop_or_state_differs(model, monkeypatch):
    asked, answer = [], model.system_one

    def noting(state, questions, videos):
        asked.append((state, questions, videos[0].frames[0].shape[:2]))
        return answer(state, questions, videos=videos)

    monkeypatch.setattr(model, "system_one", noting)
    rules = {
        "plain": "A?",
        "told": Rule("B?", state={"place": "shop"}),
        "left": Rule("C?", crop=[0, 0, 0.5, 1]),
        "described": Rule("D?", yes="a van"),
    }
    frame = solid(BLUE, (64, 128))
    frame[:, :64] = RED
    events = push_all(Watcher(model, rules), [frame] * 6)
    assert [event["rule"] for event in events] == ["left"]
    assert [(state, list(questions), size) for state, questions, size in asked] == [
        ("", ["plain", "described"], (64, 128)),
        ('{"place": "shop"}', ["told"], (64, 128)),
        *[("", ["left"], (64, 64))] * 2,
    ]
    assert asked[0][1]["described"]["criteria"] == {"false": None, "true": "a van"}


def test_a_rule_that_waits_for_another_is_asked_only_then_and_ends_with_it(model):
    rules = {"slow": Rule("Red?", when="red", hold=1, every=3), "red": Rule("Red?", hold=1)}
    frames = [solid(RED if 8 <= index < 18 else BLUE) for index in range(24)]
    events = push_all(Watcher(model, rules, looks=True), frames)
    assert [e["time"] for e in events if "slow" in e.get("answers", ())] == [5.5, 8.5]
    assert [(e["event"], e["rule"], e["time"], e.get("reason")) for e in events if "rule" in e] == [
        *(("start", "red", 4.5, None), ("start", "slow", 5.5, None)),
        *(("end", "red", 9.5, None), ("end", "slow", 9.5, "red ended")),
    ]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"person": "?", "b": Rule("?", when="persn")}, "'b': when names no rule 'persn'; did you"),
        ({"a": Rule("?", when="b"), "b": Rule("?", when="a")}, "'a' waits for 'b' waits for 'a'"),
    ],
)
def test_a_when_that_leads_nowhere_is_refused(model, rules, message):
    with pytest.raises(RequestError, match=message):
        Watcher(model, rules)


@pytest.mark.parametrize(
    "fields",
    [
        *({"every": 0}, {"every": "60"}, {"when": 1}, {"crop": [1, 0, 0, 1]}, {"state": {1j}}),
        *({"no": False}, {"yes": "a", "options": ["a", "b"], "option": "a"}),
    ],
)
def test_a_mistaken_field_is_named(fields):
    with pytest.raises(RequestError, match=f"^{next(iter(fields))} "):
        Rule("?", **fields)


def test_skipping_changes_no_event(model):
    frames = [solid(RED if index // 24 % 2 else BLUE) for index in range(120)]
    rules = {"red": Rule("Red?", hold=5, cooldown=15)}
    plain = [e for e in push_all(Watcher(model, rules, looks=True), frames) if "rule" in e]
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
        np.testing.assert_array_equal(images, model.videos[-2].frames)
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
        push_all(watcher, [solid(RED)] * 6)


@pytest.mark.parametrize("time", [float("nan"), None, "1", 10**400, 1.7e12, -1])
def test_bad_times_are_refused_and_lose_nothing(model, time):
    watcher = Watcher(model, RULES, looks=True)
    push_all(watcher, [solid(RED)] * 3)
    with pytest.raises(RequestError, match="time"):
        watcher.push(solid(RED), time)
    assert len(watcher.push(solid(RED), 1.5)) == 1
