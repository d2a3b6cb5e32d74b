"""What a release wrote still opens, and gives the answers and events that it gave then."""

import importlib
import json
import platform
import tomllib

import pytest

import d3_apple

from .release import (
    BUNDLES,
    CHECKPOINT,
    CLIP,
    RELEASES,
    REQUESTS,
    d3,
    json_lines,
    open_bundle,
    responses,
    watch_output,
)

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)

FLOAT32 = 1e-4
# The Core ML bundle computes in float16, where another order of sums moves the third digit.
TOLERANCES = {"coreml": 5e-3}
# The clip is compressed, and another processor's decoder may round its colours otherwise.
DECODED = FLOAT32 if platform.machine() == "x86_64" else 0.04


def assert_kept(then, now, tolerance, where=""):
    """Equal but for last digits, and for keys that have been added since."""
    if isinstance(then, dict):
        assert [key for key in now if key in then] == list(then), where
        for key in then:
            assert_kept(then[key], now[key], tolerance, f"{where}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, item in enumerate(then):
            assert_kept(item, now[index], tolerance, f"{where}[{index}]")
    else:
        assert now == pytest.approx(then, abs=tolerance), where


def assert_answers_as_it_did(model, release, bundle):
    then = json_lines((release / f"{bundle}.jsonl").read_text())
    assert_kept(then, responses(model), TOLERANCES.get(bundle, FLOAT32))


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_bundle_gives_the_same_answers(release, bundle):
    with open_bundle(release / bundle) as model:
        assert_answers_as_it_did(model, release, bundle)
        assert model.name == "checkpoint"
        assert model.backend == ("coreml-sim" if bundle == "coreml" else "mlx")


def test_the_ports_class_opens_the_core_ml_bundle(release):
    port = importlib.import_module("d3_coreml_video")
    with port.D3CoreMLVideo(CHECKPOINT, release / "coreml", backend="coreml-sim") as model:
        assert_answers_as_it_did(model, release, "coreml")


def test_a_recording_still_stands_in_for_its_model(release):
    sides = release / "recording.json", f"{CHECKPOINT},dtype=float32"
    result = json.loads(d3("compare", *sides, "--requests", REQUESTS, "--json"))
    assert (result["agree"], result["tolerance"]) == (True, FLOAT32)
    assert result["prompts"]["compared"] == 9


def test_a_rule_file_is_read_whole(release):
    written = tomllib.loads((release / "rules.toml").read_text(encoding="utf-8"))["rules"]
    rules = d3_apple.read_rules(release / "rules.toml")
    assert list(rules) == list(written)
    for name, fields in written.items():
        assert {field: getattr(rules[name], field) for field in fields} == fields


def test_d3_watch_gives_the_same_events(release):
    then = json_lines((release / "events.jsonl").read_text())
    assert {event["event"] for event in then} == {"look", "start", "end"}
    assert_kept(then, json_lines(watch_output(release / "rules.toml")), DECODED)


def test_watch_gives_them_too_with_its_own_defaults(release):
    """Its signature does not show them."""
    then = json_lines((release / "events.jsonl").read_text())
    with d3_apple.load("sample", dtype="float32") as model:
        now = list(d3_apple.watch(model, CLIP, release / "rules.toml"))
    assert_kept([event for event in then if event["event"] != "look"], now, DECODED)
