"""The published port's classes, arguments and imports."""

import importlib
import shutil

import pytest

import d3_apple
from d3_apple._backends.mlx.backend import MLXBackend
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_convert import coreml, mlx_bundle
from support.cases import QUESTIONS, REQUESTS, largest_gap, noise, probabilities
from support.editing import editing_tensors
from support.oracle import oracle_for
from support.snapshot import with_prompt_code

PORT = [
    ("d3_mlx_video", "D3MLXVideo", "mlx", "mixed"),
    ("d3_mlx_video", "D3MLXVideo", "mlx-vlm", "video"),
    ("d3_coreml_text", "D3CoreMLText", "coreml-sim", "text"),
    ("d3_coreml_image", "D3CoreMLImage", "coreml-sim", "picture"),
    ("d3_coreml_video", "D3CoreMLVideo", "coreml-sim", "mixed"),
]


@pytest.fixture(scope="module")
def folders(tiny, tmp_path_factory):
    root, checkpoint = tmp_path_factory.mktemp("port"), open_checkpoint(tiny())
    mlx_bundle.write_bundle(checkpoint, root / "mlx")
    plan = coreml.Plan(text_buckets=(384,), vision_buckets=(320,), weights="fp32")
    coreml.write_bundle(checkpoint, root / "coreml", plan, lambda _: None)
    return {"mlx": root / "mlx", "mlx-vlm": root / "mlx", "coreml-sim": root / "coreml"}


@pytest.mark.parametrize(("module", "name", "backend", "kind"), PORT)
def test_each_class_answers_as_transformers_does(tiny, folders, module, name, backend, kind):
    port = getattr(importlib.import_module(module), name)
    assert port is getattr(d3_apple, name)
    model = port(str(tiny()), str(folders[backend]), backend=backend)
    expected = oracle_for(tiny()).probabilities(**REQUESTS[kind])
    gap = 1e-3 if model.engine.dtype == "float32" else 0.04
    assert largest_gap(probabilities(model.system_one(**REQUESTS[kind])), expected) < gap


@pytest.mark.parametrize(
    ("name", "backend"), [("D3MLXVideo", "mlx"), ("D3CoreMLVideo", "coreml-sim")]
)
def test_the_snapshots_code_words_the_prompts(tiny, tiny_model, folders, tmp_path, name, backend):
    snapshot = with_prompt_code(tiny(), tmp_path / "snapshot", heading="State of affairs:")
    model = getattr(d3_apple, name)(snapshot, folders[backend], backend=backend)
    theirs, ours = (m.prepare("x", QUESTIONS).token_ids("late") for m in (model, tiny_model))
    assert len(theirs) > len(ours)


def test_max_pixels_is_the_third_argument(tiny, folders):
    model = d3_apple.D3MLXVideo(tiny(), folders["mlx"], 100_352)
    (clip,) = model.prepare(None, QUESTIONS, videos=[noise(0, 2, 360, 640)]).visuals
    assert clip.pairs[0].grid == (7, 13)


def test_a_backend_of_the_other_family_is_refused(tiny, folders):
    with pytest.raises(d3_apple.BackendError, match="runs on mlx or mlx-vlm, not on 'coreml'"):
        d3_apple.D3MLXVideo(tiny(), folders["mlx"], backend="coreml")


def test_a_bundle_is_not_paired_with_another_revisions_readout(tiny_copy, folders):
    with editing_tensors(tiny_copy / "readout.safetensors") as tensors:
        tensors["weight"].neg_()
    with pytest.raises(d3_apple.CheckpointError, match="their readouts differ"):
        d3_apple.D3MLXVideo(tiny_copy, folders["mlx"])


def test_a_bundle_is_held_to_its_manifest(tiny, folders, tmp_path):
    weights = shutil.copytree(folders["mlx"], tmp_path / "mlx") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"flip")
    with pytest.raises(d3_apple.CheckpointError, match=r"model\.safetensors differs"):
        d3_apple.D3MLXVideo(tiny(), weights.parent)


def test_the_folder_above_a_bundle_points_to_it(tiny, folders, monkeypatch):
    monkeypatch.setenv("HOME", str(folders["mlx"].parent))
    with pytest.raises(d3_apple.CheckpointError, match=r"no weights; did you mean .*/mlx\?"):
        d3_apple.D3MLXVideo(tiny(), "~")
    with pytest.raises(d3_apple.CheckpointError, match=r"did you mean .*/mlx\?"):
        d3_apple.load("~")


def test_the_backend_is_closed_when_the_snapshots_code_fails(tiny, folders, tmp_path, monkeypatch):
    snapshot, closed = with_prompt_code(tiny(), tmp_path / "snapshot"), []
    (snapshot / "d3_runtime.py").write_text("")
    monkeypatch.setattr(MLXBackend, "close", lambda backend: closed.append(backend.name))
    with pytest.raises(d3_apple.CheckpointError, match="cannot use"):
        d3_apple.D3MLXVideo(snapshot, folders["mlx"])
    assert closed == ["mlx"]
