"""`d3 convert mlx --bits`: what it stores, the memory that takes, and its closing check."""

import json
import tracemalloc
import weakref
from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest

import d3_apple
from d3_apple import BackendError
from d3_apple._backends.mlx import layerwise
from d3_apple._checkpoints import hub, tensors
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_apple._checkpoints.config import ATTENTION_MODES
from d3_apple._checkpoints.shapes import EMBEDDINGS
from d3_apple._tools.architectures import TINY
from d3_apple._tools.compare import movement
from d3_apple._tools.synthetic import write_random_checkpoint
from d3_convert.mlx_bundle import write_bundle
from support.cases import REQUESTS, largest_gap, probabilities
from support.editing import editing_json, editing_tensors

MATRIX = "language_model.layers.0.mlp.down_proj.weight"


def stored(folder):
    return mx.load(str(folder / "model.safetensors"))


def config(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.fixture
def convert(d3, tmp_path):
    def convert(source, *flags, output="bundle"):
        return d3("convert", "mlx", source, "-o", tmp_path / output, *flags), tmp_path / output

    return convert


@pytest.fixture
def one_case(monkeypatch):
    cases = movement.movement_cases()[:1]
    monkeypatch.setattr(movement, "movement_cases", lambda: cases)


@pytest.mark.parametrize(("bits", "version"), [(4, 1), (6, 2), (8, 1)])
def test_blocks_of_rows_give_what_mlx_makes_of_a_whole_matrix(
    tiny, convert, monkeypatch, bits, version
):
    monkeypatch.setattr(tensors, "_BLOCK_VALUES", 3000)
    _, bundle = convert(tiny(), "--bits", bits, "--no-check")
    source, written = stored(tiny()), stored(bundle)
    for name in (MATRIX, EMBEDDINGS):
        module = name.replace("language_model", "language_model.model").removesuffix("weight")
        expected = mx.quantize(source[name], 64, bits)
        for part, values in zip(("weight", "scales", "biases"), expected, strict=True):
            assert written[module + part].dtype == values.dtype
            assert mx.array_equal(written[module + part], values)
    assert config(bundle)["quantization"] == {"bits": bits, "group_size": 64, "mode": "affine"}
    # Earlier releases read 4 and 8 bits, and must ask for an upgrade at 6.
    assert config(bundle)["d3_apple"]["format_version"] == version
    assert open_checkpoint(bundle).weights.quantized(MATRIX).bits == bits


@pytest.mark.parametrize("bits", [None, 4])
def test_no_matrix_is_ever_held_whole(tmp_path, monkeypatch, bits):
    monkeypatch.setattr(tensors, "_BLOCK_VALUES", 2**15)
    config = replace(TINY, vocabulary=2**16).config()
    source = open_checkpoint(write_random_checkpoint(tmp_path / "wordy", config))
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    tracemalloc.start()
    write_bundle(source, tmp_path / "bundle", bits=bits)
    _, in_numpy = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert in_numpy + mx.get_peak_memory() - before < 2**16 * TINY.hidden * 2 / 4


def test_a_quantised_source_is_carried_over_or_refused(tiny, convert):
    _, first = convert(tiny(), "--bits", 4, "--no-check")
    for flags in ([], ["--bits", 4]):
        done, again = convert(first, *flags, output="again")
        assert "carried over" in done.err
        for name in ("model.safetensors", "config.json"):
            assert (again / name).read_bytes() == (first / name).read_bytes()
    done, never = convert(first, "--bits", 8, output="never")
    assert (done.status, never.exists()) == (1, False)
    assert "quantised already, to 4 bits" in done.err


def test_a_package_is_not_downloaded_to_be_refused(convert, monkeypatch):
    monkeypatch.setattr(hub, "locate", lambda *_: pytest.fail("downloaded"))
    assert "quantised already" in convert("d3-ultra-INT4", "--bits", 6)[0].err


def test_mixed_widths_are_carried_over_with_an_entry_each(tiny_copy, convert):
    weights = stored(tiny_copy)
    for layer, (size, bits) in enumerate([(32, 3), (64, 8), (64, 8)]):
        module = f"language_model.layers.{layer}.mlp.down_proj"
        parts = mx.quantize(weights[f"{module}.weight"], size, bits)
        names = (f"{module}.{part}" for part in ("weight", "scales", "biases"))
        weights |= dict(zip(names, parts, strict=True))
    mx.eval(weights)
    mx.save_safetensors(str(tiny_copy / "model.safetensors"), weights)
    _, bundle = convert(tiny_copy)
    assert config(bundle)["quantization"] == {
        **{"bits": 8, "group_size": 64, "mode": "affine"},
        "language_model.model.layers.0.mlp.down_proj": {"bits": 3, "group_size": 32},
    }
    before, after = (open_checkpoint(folder).weights for folder in (tiny_copy, bundle))
    np.testing.assert_array_equal(after[MATRIX], before[MATRIX])


def test_the_newer_decision_settings_are_kept(tiny_copy, convert, one_case):
    with editing_json(tiny_copy / "decision_config.json") as decision:
        decision["attention_mode"], decision["prompt_layout"] = "prefix_bidir", "header-v1"
        decision["temperature_by_questions"] = {"max_questions": [1], "temperature": [1.5, 1.0]}
    done, bundle = convert(tiny_copy, "--bits", 6, "--json")
    assert json.loads(done.out)["moved"]["all"]["questions"] == 4
    assert open_checkpoint(bundle).parts.decision == open_checkpoint(tiny_copy).parts.decision


@pytest.mark.parametrize("mode", ATTENTION_MODES)
def test_a_layer_at_a_time_finds_the_change_that_whole_models_show(tiny, tmp_path, mode):
    source, bundle = tiny(mode), tmp_path / "bundle"
    write_bundle(open_checkpoint(source), bundle, bits=4)
    cases = movement.movement_cases()[1::2]
    moved = movement.measure_movement(open_checkpoint(source), open_checkpoint(bundle), cases)
    models = [d3_apple.load(folder, dtype="float32") for folder in (source, bundle)]
    for case in cases:
        before, after = (probabilities(model.system_one(**case.arguments())) for model in models)
        gaps = [largest_gap({key: before[key]}, {key: after[key]}) for key in before]
        flips = sum(np.argmax(before[key]) != np.argmax(after[key]) for key in before)
        expected = (len(gaps), flips, *np.percentile(gaps, [50, 90, 100]))
        assert tuple(vars(moved[case.kind]).values()) == pytest.approx(expected, abs=1e-4)
    assert moved["all"].questions == 10
    assert moved["all"].largest > 0.01


def test_the_check_holds_one_layer_or_the_tower(tiny, monkeypatch):
    alive, crowds = weakref.WeakSet(), []

    def counted(kind):
        def make(*arguments):
            alive.add(made := kind(*arguments))
            crowds.append(len(alive))
            return made

        return make

    for name in ("DecoderLayer", "VisionTower"):
        monkeypatch.setattr(layerwise, name, counted(getattr(layerwise, name)))
    source = open_checkpoint(tiny())
    moved = movement.measure_movement(source, source, movement.movement_cases()[-2:])
    assert crowds == [1] * 2 * (1 + len(TINY.layers))
    assert moved["all"].largest == 0


def test_the_command_ends_with_how_far_the_answers_moved(convert):
    done, _ = convert("sample", "--bits", 8)
    rows = [line.split() for line in done.out.splitlines()[-4:]]
    assert [row[:2] for row in rows] == [
        ["text", "8"],
        ["pictures", "6"],
        ["video", "6"],
        ["all", "20"],
    ]
    assert 0 < float(rows[-1][-1]) < 0.04


def test_a_check_that_is_skipped_fails_or_is_interrupted_keeps_the_bundle(
    tiny, convert, monkeypatch, one_case
):
    def fail_with(error):
        def fail(*_):
            raise error

        monkeypatch.setattr(layerwise, "DecoderLayer", fail)

    fail_with(RuntimeError("no memory"))
    skipped, failed = (
        json.loads(convert(tiny(), "--bits", 4, "--json", *flags, output=name)[0].out)
        for name, flags in [("skipped", ["--no-check"]), ("failed", [])]
    )
    assert (skipped["moved"], skipped["check_error"], failed["moved"]) == (None, None, None)
    assert "no memory" in failed["check_error"]
    fail_with(KeyboardInterrupt())
    stopped, bundle = convert(tiny(), "--bits", 4)
    assert stopped.status == 130
    for folder in (skipped["path"], failed["path"], bundle):
        assert d3_apple.load(folder, dtype="float32").system_one(**REQUESTS["text"])["answers"]


def test_answers_that_are_not_numbers_are_no_small_change(tiny, tiny_copy):
    with editing_tensors(tiny_copy / "model.safetensors") as weights:
        weights[MATRIX].fill_(float("nan"))
    source, broken = open_checkpoint(tiny()), open_checkpoint(tiny_copy)
    with pytest.raises(BackendError, match="the bundle gave no answer"):
        movement.measure_movement(source, broken, movement.movement_cases()[:1])
