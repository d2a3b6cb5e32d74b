"""The same looks, whatever answers them."""

import json

import pytest

import d3_apple
from support.media import noise
from support.serving import serving
from support.watching import RULES


def probabilities(model, clip):
    events = d3_apple.watch(model, clip, RULES, step=3, looks=True)
    return [event["probabilities"]["red"] for event in events if event["event"] == "look"]


@pytest.fixture(scope="module")
def expected(tiny_model, red_clip):
    found = probabilities(tiny_model, red_clip)
    assert max(found) - min(found) > 1e-3
    return pytest.approx(found, abs=1e-4)


@pytest.fixture(scope="module")
def on_core_ml(tiny, coreml_bundle):
    with d3_apple.load(coreml_bundle(tiny(), "fp32", (256,), (24,)), "coreml-sim") as model:
        yield model


def test_mlx_vlm(tiny, red_clip, expected):
    with d3_apple.load(tiny(), "mlx-vlm", dtype="float32") as model:
        assert probabilities(model, red_clip) == expected


def test_core_ml(on_core_ml, red_clip, expected):
    assert probabilities(on_core_ml, red_clip) == expected


def test_frames_over_the_largest_vision_bucket_are_resized_once(on_core_ml):
    frames, watcher = noise(4, 90, 160, 3), d3_apple.Watcher(on_core_ml, RULES, looks=True)
    question = {"red": {"type": "noul", "instructions": RULES["red"]}}
    with pytest.warns(d3_apple.D3Warning, match="largest vision bucket"):
        *_, (look,) = [watcher.push(frame, index / 2) for index, frame in enumerate(frames)]
    with pytest.warns(d3_apple.D3Warning, match="largest vision bucket"):
        assert look["answers"] == on_core_ml.system_one("", question, videos=[frames])["answers"]


def test_a_model_on_a_server(tiny_model, red_clip, expected):
    with serving(tiny_model) as url, d3_apple.load(url) as model:
        assert probabilities(model, red_clip) == expected


def test_max_pixels_is_the_watchs_own_so_a_server_may_have_it(d3, tiny_model, red_clip, tmp_path):
    (rules := tmp_path / "rules.toml").write_text('[rules.red]\nquestion = "Is it red?"')
    (clips := tmp_path / "clips.json").write_text(json.dumps({"video": str(red_clip), "spans": []}))
    with serving(tiny_model) as url:
        flags = "--rules", rules, "--model", url, "--step", 3, "--max-pixels", 2048, "--json"
        watched, scored = d3("watch", red_clip, "--looks", *flags), d3("eval", clips, *flags)
    assert (watched.status, scored.status) == (0, 0)
    here = next(d3_apple.watch(tiny_model, red_clip, rules, max_pixels=2048, looks=True))
    there = json.loads(watched.out.splitlines()[0])
    assert there["probabilities"] == pytest.approx(here["probabilities"], abs=1e-4)
