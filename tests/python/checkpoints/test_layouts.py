import json
import shutil
from functools import partial

import mlx.core as mx
import numpy as np
import pytest
import torch

import d3_apple
from d3_apple import CheckpointError
from d3_apple._backends.mlx.parameters import QuantizedLinear, SideBySide
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_apple._checkpoints.shapes import is_offset_norm
from d3_apple._host.local import HostOptions, LocalModel
from d3_convert.mlx_bundle import write_bundle
from support import layouts
from support.cases import QUESTIONS, REQUESTS, largest_gap, probabilities
from support.editing import editing_json, editing_tensors
from support.hub import with_manifest

REQUEST = {**REQUESTS["video"], "questions": {"team": QUESTIONS["team"]}}
NORM = "language_model.norm.weight"
MATRIX = "language_model.layers.0.mlp.up_proj.weight"
MODULE = "language_model.model.layers.0.mlp.up_proj"


def every_width(name):
    """Both halves of each projection that we fuse differ, and one half is not quantised."""
    own = {"gate_proj": 3, "up_proj": 5, "in_proj_a": 8, "k_proj": 2, "embed_tokens": 6}
    module = name.split(".")[-2]
    if module == "in_proj_b":
        return None if ".0." in name else {}
    if module == "down_proj":
        return {"group_size": 128}
    return {"bits": own[module], "group_size": 32} if module in own else {}


WRITERS = {
    "community": layouts.community,
    "mlx-vlm": partial(layouts.mlx_vlm, indexed=True),
    "unmarked": layouts.mlx_vlm,
    "mlx-decision": partial(layouts.mlx_decision, bits=None),
    "mlx-decision-mixed": partial(layouts.mlx_decision, widths=every_width),
    "int4": layouts.int4,
    "int4-symmetric": partial(layouts.int4, group=64, symmetric=True),
    "in-coreml-bundle": layouts.within_coreml_bundle,
}


@pytest.fixture(scope="module", params=WRITERS)
def published(request, tiny, tmp_path_factory):
    """A folder in a layout, and Transformers' answers on the same weights."""
    root = tmp_path_factory.mktemp("layout")
    folder = shutil.copytree(tiny(), root / "model")
    oracle = layouts.oracle_of(tiny(), WRITERS[request.param](folder), root / "plain")
    return next(folder.glob("mlx"), folder), oracle.probabilities(**REQUEST)


def ask(folder, backend="mlx", dtype="float32"):
    with d3_apple.load(folder, backend, dtype=dtype) as model:
        return probabilities(model.system_one(**REQUEST))


def refusal(folder, weights_folder=None):
    with pytest.raises(CheckpointError) as caught:
        open_checkpoint(folder, weights_folder)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def assert_norms_as(folder, original, weights_folder=None):
    ours, theirs = open_checkpoint(folder, weights_folder), open_checkpoint(original)
    np.testing.assert_allclose(ours.weights[NORM], theirs.weights[NORM], atol=0.01)


def write_index(folder, file, names):
    index = {"metadata": {"total_size": 1}, "weight_map": dict.fromkeys(names, file)}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def state(folder, norms):
    (folder / "d3_layout.json").write_text(json.dumps({"format_version": 1, "norms": norms}))


@pytest.mark.parametrize("backend", ["mlx", "mlx-vlm"])
def test_each_layout_answers_as_transformers_does(published, backend):
    folder, expected = published
    assert largest_gap(ask(folder, backend), expected) < 1e-4


def test_each_layout_converts_or_says_why_not(published, tmp_path):
    folder, expected = published
    if folder.name == "mlx":
        with pytest.raises(CheckpointError, match="lies in a Core ML bundle"):
            write_bundle(open_checkpoint(folder), tmp_path / "bundle")
    else:
        write_bundle(open_checkpoint(folder), tmp_path / "bundle")
        assert largest_gap(ask(tmp_path / "bundle"), expected) < 1e-4


@pytest.mark.parametrize("published", ["in-coreml-bundle"], indirect=True)
def test_core_ml_is_converted_from_weights_that_lie_apart(published, coreml_bundle):
    pytest.importorskip("coremltools")
    folder, expected = published
    bundle = coreml_bundle(folder, text=(200,), vision=(64,))
    assert largest_gap(ask(bundle, "coreml-sim", None), expected) < 1e-3


@pytest.mark.parametrize("published", ["mlx-decision-mixed", "int4"], indirect=True)
def test_in_16_bits_no_matrix_is_expanded(published):
    folder, expected = published
    with d3_apple.load(folder, dtype="bfloat16") as model:
        assert largest_gap(probabilities(model.system_one(**REQUEST)), expected) < 0.04
        fused = model.engine.network.text.layers[0].gate_up_proj
    parts = fused.parts if isinstance(fused, SideBySide) else [fused]
    assert all(isinstance(part, QuantizedLinear) for part in parts)
    assert [part.bits for part in parts] in ([3, 5], [4])


@pytest.mark.parametrize("published", ["int4"], indirect=True)
def test_compare_and_the_torch_baseline_know_int4(published):
    from d3_apple._tools.bench.torch_backend import TorchBackend
    from d3_apple._tools.compare.targets import BackendOptions, open_local

    folder, expected = published
    with open_local(folder, "mlx", BackendOptions(dtype="float32")) as target:
        assert target.source.precision == "float32 with 4-bit weights"
    checkpoint = open_checkpoint(folder)
    baseline = LocalModel(checkpoint.parts, TorchBackend(checkpoint, "float32"), HostOptions())
    assert largest_gap(probabilities(baseline.system_one(**REQUEST)), expected) < 1e-4


@pytest.mark.parametrize(
    "change", ["rename", "rename, drop code", "rename, drop code, index", "drop code", "copy"]
)
def test_the_communitys_folder_is_never_misread_once_changed(tiny, tiny_copy, change):
    layouts.community(tiny_copy)
    weights = tiny_copy / "weights.safetensors"
    if "index" in change:
        write_index(tiny_copy, "model.safetensors", mx.load(str(weights)))
    if "rename" in change:
        weights.rename(tiny_copy / "model.safetensors")
    if "copy" in change:
        shutil.copy(weights, tiny_copy / "model.safetensors")
    if "drop code" in change:
        (tiny_copy / "d3_mlx.py").unlink()
    assert "offset or whole" in refusal(tiny_copy)
    assert_norms_as(tiny(), tiny(), weights_folder=tiny_copy)
    state(tiny_copy, "offset")
    assert_norms_as(tiny_copy, tiny())


def test_offset_norms_in_a_bare_folder_are_not_taken_for_whole(tiny, tiny_copy, tmp_path):
    layouts.within_coreml_bundle(tiny_copy)
    layouts.community(other := shutil.copytree(tiny(), tmp_path / "other"))
    (other / "weights.safetensors").rename(tiny_copy / "mlx/model.safetensors")
    assert "no 1 was added" in refusal(tiny_copy / "mlx")


def rewrite_norms(folder, values):
    generator = torch.Generator().manual_seed(0)
    with editing_tensors(folder / "model.safetensors") as tensors:
        for name in filter(is_offset_norm, tensors):
            unit = torch.rand(len(tensors[name]), generator=generator, dtype=torch.float64)
            tensors[name] = values(unit)


OFFSETS = {
    "bfloat16": lambda unit: (unit - 0.5).bfloat16(),
    "widened": lambda unit: (unit - 0.5).bfloat16().float(),
    "float16": lambda unit: (unit - 0.5).half(),
    "float32": lambda unit: (unit - 0.5).float(),
    "rescaled": lambda unit: (0.7 * unit - 0.95).bfloat16(),
    "large": lambda unit: (unit + 0.5).bfloat16(),
    "small": lambda unit: ((unit - 0.5) / 50).bfloat16(),
    "untrained": lambda unit: (0 * unit).bfloat16(),
}


@pytest.mark.parametrize("kind", OFFSETS)
def test_with_no_mark_whole_norms_load_and_offsets_are_refused(tiny_copy, tmp_path, kind):
    rewrite_norms(tiny_copy, OFFSETS[kind])
    layouts.mlx_vlm(whole := shutil.copytree(tiny_copy, tmp_path / "whole"))
    assert open_checkpoint(whole).weights.norms_are_whole

    layouts.community(tiny_copy)
    assert not open_checkpoint(tiny_copy).weights.norms_are_whole
    (tiny_copy / "weights.safetensors").rename(tiny_copy / "model.safetensors")
    (tiny_copy / "d3_mlx.py").unlink()
    assert "offset or whole" in refusal(tiny_copy)
    write_index(tiny_copy, "model.safetensors", [f"{MODULE}.weight"])
    assert "offset or whole" in refusal(tiny_copy)


@pytest.mark.parametrize("kind", [kind for kind in OFFSETS if kind != "small"])
def test_whole_norms_under_the_communitys_marks_are_refused(tiny_copy, kind):
    rewrite_norms(tiny_copy, OFFSETS[kind])
    layouts.mlx_vlm(tiny_copy)
    (tiny_copy / "d3_mlx.py").touch()
    assert open_checkpoint(tiny_copy).weights.norms_are_whole
    (tiny_copy / "model.safetensors").rename(tiny_copy / "weights.safetensors")
    assert "rounded as whole" in refusal(tiny_copy)


def test_scales_that_were_cast_afterwards_need_the_users_word(tiny_copy):
    layouts.mlx_vlm(tiny_copy)
    rewrite_norms(tiny_copy, OFFSETS["large"])
    assert "no sign of an added 1" in refusal(tiny_copy)
    state(tiny_copy, "whole")
    assert open_checkpoint(tiny_copy).weights.norms_are_whole
    state(tiny_copy, "Whole")
    assert "d3_layout.json must hold" in refusal(tiny_copy)


@pytest.mark.parametrize("write", [layouts.community, layouts.mlx_vlm, layouts.mlx_decision])
def test_an_index_copied_from_the_source_is_passed_over(tiny, tiny_copy, write):
    write(tiny_copy)
    write_index(tiny_copy, "model-00001-of-00004.safetensors", [MATRIX])
    assert_norms_as(tiny_copy, tiny())


def test_a_manifest_that_mlx_vlm_copied_is_passed_over_and_its_own_is_not(d3, tiny_copy):
    def write_manifest():
        files = {path.name: path.read_bytes() for path in tiny_copy.glob("[!M]*")}
        (tiny_copy / "MODEL_MANIFEST.json").write_bytes(with_manifest(files)["MODEL_MANIFEST.json"])

    write_manifest()
    layouts.mlx_vlm(tiny_copy, indexed=True)
    assert json.loads(d3("pull", tiny_copy, "--json").out)["verified"] is False
    write_manifest()
    assert json.loads(d3("pull", tiny_copy, "--json").out)["verified"] is True
    rewrite_norms(tiny_copy, OFFSETS["large"])
    assert "differs from what MODEL_MANIFEST.json lists" in refusal(tiny_copy)


def test_d3s_prompt_stands_in_for_a_missing_format_id(tiny, tiny_copy):
    with editing_json(tiny_copy / "decision_config.json") as config:
        del config["format_id"]
    assert open_checkpoint(tiny_copy).parts.decision == open_checkpoint(tiny()).parts.decision
    with editing_json(tiny_copy / "decision_config.json") as config:
        del config["prompt"]
    assert "pplx-decider" in refusal(tiny_copy)


def test_a_stray_loader_does_not_unsettle_upstreams_weights_or_ours(tiny, tiny_copy, tmp_path):
    write_bundle(open_checkpoint(tiny()), tmp_path / "bundle")
    for folder in (tiny_copy, tmp_path / "bundle"):
        (folder / "d3_mlx.py").touch()
        assert_norms_as(folder, tiny())


def test_a_conversions_mark_on_upstreams_tensors_is_refused(tiny_copy):
    (tiny_copy / "mlx_decision.json").write_text("{}")
    assert "the tensors are not converted" in refusal(tiny_copy)


def test_a_patch_kernel_flattened_in_an_unknown_order_is_refused(tiny_copy):
    layouts.mlx_vlm(tiny_copy)
    with editing_tensors(tiny_copy / "model.safetensors") as tensors:
        name = "vision_tower.patch_embed.proj.weight"
        tensors[name] = tensors[name].flatten(1)
    assert "misshapen visual.patch_embed" in refusal(tiny_copy)


def test_weights_of_another_size_do_not_take_a_bundles_readout(tiny_copy):
    layouts.within_coreml_bundle(tiny_copy)
    with editing_json(tiny_copy / "coreml_config.json") as config:
        config["vocab_size"] += 1
    assert "their sizes differ" in refusal(tiny_copy / "mlx")


def test_a_matrixs_shapes_give_its_width_whatever_the_config_says(tiny_copy):
    meant = layouts.mlx_decision(tiny_copy)
    with editing_json(tiny_copy / "config.json") as config:
        config["quantization"] |= {"bits": 8, "group_size": 32, MODULE: False}
        config["quantization_config"] = config["quantization"]
    np.testing.assert_allclose(open_checkpoint(tiny_copy).weights[MATRIX], meant[MATRIX], atol=1e-6)


@pytest.mark.parametrize(
    ("declared", "tensors", "words"),
    [
        ({"group_size": 64}, {}, "has group_size 32, not 64"),
        ({"symmetric": True}, {}, "is asymmetric"),
        ({}, {"_zero_point": None}, "is symmetric"),
        ({}, {"_g_idx": torch.zeros(64, dtype=torch.int32)}, "by g_idx"),
        ({}, {"_shape": torch.tensor([64, 128])}, "is not a [128, 64] matrix in packed INT4"),
        ({}, {"_zero_point": torch.zeros(128, 2, dtype=torch.int32)}, "in packed INT4"),
        ({}, {"_packed": None, "": torch.zeros(128, 64, dtype=torch.int32)}, "integers in"),
    ],
)
def test_int4s_config_must_agree_with_the_tensors(tiny_copy, declared, tensors, words):
    layouts.int4(tiny_copy)
    with editing_json(tiny_copy / "config.json") as config:
        config["quantization_config"]["config_groups"]["group_0"]["weights"] |= declared
    with editing_tensors(tiny_copy / "model.safetensors") as stored:
        for part, tensor in tensors.items():
            stored[MATRIX + part] = tensor
            if tensor is None:
                del stored[MATRIX + part]
    assert words in refusal(tiny_copy)


@pytest.mark.parametrize("write", [layouts.int4, layouts.mlx_decision])
def test_a_quantised_config_left_over_plain_weights_changes_nothing(
    tiny, tiny_copy, tmp_path, write
):
    write(other := shutil.copytree(tiny_copy, tmp_path / "other"))
    shutil.copy(other / "config.json", tiny_copy)
    assert open_checkpoint(tiny_copy).parts.quantization == "none"
    assert_norms_as(tiny_copy, tiny())
    layouts.mlx_vlm(tiny_copy)
    assert_norms_as(tiny_copy, tiny())
