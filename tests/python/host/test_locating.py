"""`box` and `track`. Published figures are from FastFlowLM's recordings of the makers' code."""

import io
import json
import re

import numpy as np
import pytest
from PIL import Image

import d3_apple
from d3_apple import LimitError, Limits, RequestError, Video
from d3_apple._core.questions import parse_question, probabilities_of
from d3_apple._core.targets import Target
from d3_apple._host.locating import read_box, target_answer
from d3_apple._media import MediaOptions, plan_media
from d3_apple._media.sampling import choose_windows
from support.cases import QUESTIONS, STATE, noise
from support.editing import editing_json
from support.media import MEDIA
from support.oracle import oracle_for
from support.serving import close_to

BOX = {"type": "box", "instructions": "the parcel"}
TRACK = {"type": "track", "instructions": "the parcel"}
IMAGE = noise(1, 256, 256)
CLIP = noise(2, 35, 32, 32)  # 17.5 s: a window of 32 frames, and one of 3


def one_hot(*steps):
    return np.eye(128)[list(steps)]


@pytest.fixture
def passes(ultra_model, monkeypatch):
    """The prompts of each call to the backend."""
    seen, forward = [], ultra_model.engine.forward
    monkeypatch.setattr(
        ultra_model.engine, "forward", lambda one, *rest: seen.append(one) or forward(one, *rest)
    )
    return seen


def test_an_edge_is_the_mean_of_its_steps_centres():
    box, confidence = read_box(one_hot(0, 127, 10, 40) + one_hot(0, 127, 12, 40))
    assert box == {"top": 0.5 / 128, "bottom": 127.5 / 128, "left": 11.5 / 128, "right": 40.5 / 128}
    assert confidence == 1


def test_crossed_edges_become_one_step_that_nothing_overlaps():
    box, confidence = read_box(one_hot(100, 20, 0, 0))
    assert box == {"top": 60 / 128, "bottom": 61 / 128, "left": 0, "right": 1 / 128}
    assert confidence == 0


def test_a_published_box_is_decoded_alike():
    firsts = [0.1904190765796443, 0.7435648169158284, 0.5189409452931955, 0.10387798177998775]
    weights = np.array(firsts)[:, None]
    box, _ = read_box(
        weights * one_hot(35, 93, 92, 99) + (1 - weights) * one_hot(126, 111, 123, 113)
    )
    published = [0.8058113176826853, 0.8136238176826853, 0.8391627398118042, 0.8753570957428138]
    assert list(box.values()) == pytest.approx(published, abs=1e-12)


def test_confidence_is_the_chance_of_a_near_box_through_the_calibration():
    # Four times in five, the bottom edge is 80 steps down; else the box is a sliver.
    edges = 4 * one_hot(0, 80, 0, 127) + one_hot(0, 1, 0, 127)
    _, share = read_box(edges)
    assert share == pytest.approx(0.8, abs=0.005)
    assert read_box(edges, [(0, 0), (0.5, 0.1), (1, 0.6)])[1] == pytest.approx(share - 0.4)


def test_output_that_overflowed_is_an_error():
    answer = target_answer(Target("box", "x"), (), [np.full((4, 128), np.nan)], ())
    assert (answer["type"], answer["error"]) == ("box", "invalid_model_output")


@pytest.mark.parametrize(
    ("total", "fps", "rate", "published"),
    [
        (64, 23.976, 2, [list(range(0, 55, 6))]),
        (31, 24, 2, [[0, 6, 12, 18, 24, 24]]),
        (65, 120, 2, [[0, 30, 30, 30]]),
        (3, 6, 2, [[0, 2, 2, 2]]),
        (1, 1000, 2, [[0, 0, 0, 0]]),
        (2, 0.1, 1, [[0] * 11 + [1] * 21, [1] * 8]),
    ],
)
def test_windows_hold_the_published_frames(total, fps, rate, published):
    windows = choose_windows(np.arange(total) / fps, fps, None, rate)
    assert [window.indices for window in windows] == published


def test_uneven_frames_are_taken_as_a_player_shows_them():
    [window] = choose_windows([0, 0.1, 0.2, 1.4], 10, 3, 1)
    assert (window.indices, window.times) == ([0, 2, 2, 3, 3, 3], [0, 0.5, 1, 1.5, 2, 2.5])


@pytest.mark.filterwarnings("ignore::d3_apple.D3Warning")
@pytest.mark.parametrize(
    "name", ["ntsc.mp4", "vfr.mp4", "trim.mp4", "one.mp4", "held_end.mov", "cut_short.mp4"]
)
def test_a_files_windows_cover_it_at_each_rate(name):
    with plan_media(None, [MEDIA / name], MediaOptions(max_pixels=1024)) as plan:
        seconds, [whole], windows = plan.video_seconds(), plan.decode(), plan.decode_windows({1, 2})
    for rate, each in windows.items():
        times = [time for window in each for time in window.times]
        assert times == sorted(times)
        assert times[0] < 0.3
        assert whole.times[-1] - 1 < times[-1] < seconds
        assert np.diff(times).max() < 1.1 / rate


def test_a_track_runs_each_window_once_and_matches_transformers(ultra_model, tiny_ultra, passes):
    questions = {"track": TRACK, "box": BOX | {"at": 16.4}}
    response = ultra_model.system_one(STATE, questions, videos=[CLIP])
    track, box = response["answers"]["track"]["track"], response["answers"]["box"]
    assert [point["time"] for point in track] == [n + 0.25 for n in range(17)] + [17]
    assert [len(one.suffixes) for one in passes] == [16, 3]
    tokens = sum(len(one.prefix) + sum(map(len, one.suffixes)) for one in passes)
    assert response["usage"]["input_tokens"] == tokens
    window = {"videos": [CLIP[32:]], "times": [16.25, 17]}
    oracle = oracle_for(tiny_ultra)
    assert box["time"] == 16.25
    assert box["box"] == close_to(oracle.located(STATE, BOX, moment=16.25, **window), 1e-4)
    last = track[-1]["box"] | {"visible": track[-1]["visible"]}
    assert last == close_to(oracle.located(STATE, TRACK, moment=17, **window), 1e-4)
    assert 0.25 <= box["confidence"] <= 0.75
    assert json.loads(json.dumps(response)) == response


def test_a_box_at_a_moment_runs_only_its_window_on_the_callers_clock(ultra_model, passes):
    video = Video(CLIP, 100 + np.arange(35) / 2)
    answers = ultra_model.system_one(STATE, {"q": BOX | {"at": 103}}, videos=[video])["answers"]
    assert (answers["q"]["time"], [len(one.features) for one in passes]) == (103.25, [16])


def test_turns_end_between_windows(ultra_model):
    questions = {"late": QUESTIONS["late"], "a": TRACK, "b": TRACK | {"rate": 2}}
    prepared = ultra_model.prepare(STATE, questions, videos=[Video(CLIP[:8], np.arange(8) / 4)])
    *pauses, response = ultra_model.runner.run_in_turns(prepared, 10_000)
    assert (pauses, response) == ([None, None], ultra_model.run(prepared))
    assert [len(response["answers"][key]["track"]) for key in "ab"] == [2, 4]


def test_a_box_is_of_the_image_as_a_person_sees_it(ultra_model):
    upright, file = noise(3, 224, 320), io.BytesIO()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(file, "PNG", exif=exif)
    turned, plain = (
        ultra_model.system_one("", {"q": BOX}, [one]) for one in (file.getvalue(), upright)
    )
    assert turned == plain
    assert list(plain["answers"]["q"]) == ["type", "box", "confidence"]


@pytest.mark.parametrize(
    ("question", "media", "words"),
    [
        ({"type": "box"}, {}, "needs instructions"),
        (BOX | {"instructions": " "}, {}, "needs instructions"),
        (BOX | {"instructions": "\ud800"}, {}, "not a whole character"),
        (BOX | {"at": -1}, {}, "at must be a number of seconds"),
        (BOX | {"at": "3"}, {}, "at must be a number of seconds"),
        (BOX | {"rate": 2}, {}, "takes no rate"),
        (TRACK | {"at": 0}, {}, "takes no at"),
        (TRACK | {"rate": True}, {}, "rate must be a whole number"),
        (BOX, {}, "needs an image"),
        (BOX, {"videos": [CLIP[:4]]}, "give at, in seconds"),
        (BOX | {"at": 0}, {"images": [IMAGE]}, "exactly one video, and the request has 0"),
        (TRACK, {"videos": [CLIP[:2]] * 2}, "exactly one video, and the request has 2"),
        (TRACK | {"rate": 3}, {"videos": [CLIP[:4]]}, "1 or 2 a second, not 3"),
        (BOX | {"at": 2.3}, {"videos": [CLIP[:4]]}, "last moment is at 1.2 s"),
        (BOX | {"at": 3}, {"videos": [Video(CLIP[:2], [9, 9.5])]}, "first moment is at 9.2 s"),
        (BOX | {"at": "x" * 999}, {}, "^.{,99}$"),
        ({"type": "bbox"}, {}, r"\(choice, noul, score, box or track\)"),
        (TRACK, {"videos": [noise(0, 41, 32, 32)]}, "lasts 20.5 s, .* at most 20 s"),
    ],
)
def test_a_target_that_cannot_be_found_fails_alone(ultra_model, question, media, words):
    prepared = ultra_model.prepare(STATE, {"q": question, "late": QUESTIONS["late"]}, **media)
    assert list(prepared.asked) == ["late"]
    failure = prepared.failed["q"]
    assert (failure["type"], failure["error"]) == (question["type"], "invalid_question")
    assert re.search(words, failure["message"])


def test_a_video_trimmed_to_the_longest_length_may_run_a_frame_over(ultra_model):
    video = Video([CLIP[0]] * 600, np.arange(600) * 1001 / 30000)  # as ffmpeg -t 20 leaves it
    prepared = ultra_model.prepare(STATE, {"q": TRACK | {"rate": 2}}, videos=[video])
    assert len(prepared.asked["q"].moments) == 40


def test_each_question_with_its_own_image_counts_though_they_are_alike(tiny_ultra):
    one = {"a": {"type": "noul", "instructions": "@"}}
    model = d3_apple.load(tiny_ultra, limits=Limits(request_tokens=200))
    assert model.prepare("", one, [IMAGE], marks=["@"]).asked
    with pytest.raises(LimitError, match="2 prompts"):
        model.prepare("", one | {"b": one["a"]}, [IMAGE], marks=["@"])


def test_the_limits_hold_for_windows(tiny_ultra):
    def prepare(**limits):
        model = d3_apple.load(tiny_ultra, limits=Limits(**limits))
        return model.prepare(STATE, {"q": TRACK | {"rate": 2}}, videos=[CLIP[:8]])

    [(window, suffixes)] = prepare().passes.items()
    prefix, lengths = len(window.prefix.ids), list(map(len, suffixes))
    too_long = prepare(prompt_tokens=prefix + max(lengths) - 1).failed["q"]
    assert too_long["error"] == "max_length_exceeded"
    assert prepare(request_tokens=prefix + sum(lengths)).asked  # The window counts once.
    with pytest.raises(LimitError, match="request_tokens"):
        prepare(request_tokens=prefix + sum(lengths) - 1)
    with pytest.raises(LimitError, match="a window has 8 tokens"):
        prepare(video_tokens=7)


def test_a_model_without_the_type_names_those_that_have_it(tiny_model, ultra_model):
    answers = tiny_model.system_one(STATE, {"q": TRACK, "late": QUESTIONS["late"]})["answers"]
    assert answers["q"]["message"].endswith("answer track questions; d3-turbo and d3-ultra do")
    assert "noul" in answers["late"]
    assert tiny_model.info.question_types == ("choice", "noul", "score")
    assert ultra_model.info.question_types == ("choice", "noul", "score", "box", "track")


def test_abilities_that_are_null_or_unknown_do_no_harm(tiny_copy):
    with editing_json(tiny_copy / "decision_config.json") as decision:
        decision["systemone"] = {"question_types": ["box", "mask"], "track_rates": None, "new": 1}
    assert d3_apple.load(tiny_copy).info.question_types == ("choice", "noul", "score", "box")


def test_what_needs_options_refuses_a_box():
    with pytest.raises(RequestError, match="a box question has no options"):
        parse_question(BOX, Limits())
    with pytest.raises(RequestError, match="a track question has no options"):
        probabilities_of({"type": "track", "track": []})
