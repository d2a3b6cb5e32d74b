"""What we do not read is named before any weight is fetched, and in the same words on disk."""

import json
import shutil
from pathlib import Path

import pytest

import d3_apple
from d3_apple import BackendError, CheckpointError
from d3_apple._checkpoints.hub import locate
from support import layouts

REPO = "someone/model"
QUESTION = {"q": {"type": "noul"}}
INT4 = {"num_bits": 4, "group_size": 128, "symmetric": False}


def compressed(form="pack-quantized", weights=(), group=(), **rest):
    groups = {"group_0": {"weights": INT4 | dict(weights), **dict(group)}}
    scheme = {"quant_method": "compressed-tensors", "format": form, "config_groups": groups}
    return {"config.json": {"quantization_config": scheme | rest}}


def affine(**declared):
    return {"config.json": {"quantization": {"group_size": 32, "bits": 4, **declared}}}


NO_WEIGHTS = {"model.safetensors": None}
NO_HOST = dict.fromkeys(("decision_config.json", "readout.safetensors"))
# Keys to set in a JSON file, new content, or None to remove the file.
REFUSED = {
    "is FP8": compressed("float-quantized"),
    "is NVFP4": compressed("nvfp4-pack-quantized"),
    "is GGUF": {**NO_WEIGHTS, **NO_HOST, "d3-Q4_K_M.gguf": b"GGUF"},
    "is GGUF, which": {**NO_WEIGHTS, "d3.gguf": b"GGUF"},
    "is a fitted mlx-decision folder": {
        **NO_WEIGHTS,
        **NO_HOST,
        "mlx_decision.json": b"{}",
        "fit.safetensors": b"fit",
    },
    "fenn_d3.json": {
        **NO_WEIGHTS,
        "readout.safetensors": None,
        "weights.safetensors": b"big",
        "fenn_d3.json": b"{}",
    },
    "later format of mlx-decision": {"mlx_decision.json": b'{"format": 2}'},
    "bundle format 99": {"config.json": {"d3_apple": {"format_version": 99}}},
    "the format_id 'd4'": {"decision_config.json": {"format_id": "d4"}},
    "no format_id": {"decision_config.json": {"format_id": None, "prompt": None}},
    "prompt_layout to 'footer'": {"decision_config.json": {"prompt_layout": "footer"}},
    "'llama' model": {"config.json": {"model_type": "llama"}},
    "mode 'mxfp4'": affine(mode="mxfp4"),
    "mode 'nvfp4'": affine(**{"language_model.model.embed_tokens": {"mode": "nvfp4"}}),
    "bits 1": affine(bits=1),
    "quant_method 'gptq'": compressed(quant_method="gptq"),
    "actorder 'group'": compressed(weights={"actorder": "group"}),
    "num_bits 8": compressed(weights={"num_bits": 8}),
    "group_size 16": compressed(weights={"group_size": 16}),
    "input_activations": compressed(group={"input_activations": {"num_bits": 8}}),
    "transform_config": compressed(transform_config={"config_groups": {"u": {}}}),
    "config_groups 0": compressed(config_groups={}),
}
# On disk the tensors' names would settle these, or the file would be reported as missing.
REFUSED_BY_LISTING = {
    "offset or whole": {"d3_mlx.py": b"#"},
    "lacks readout.safetensors": {"readout.safetensors": None},
    "lacks model.safetensors": NO_WEIGHTS,
}


def changed(files, changes):
    files = {name: data for name, data in files.items() if name != "MODEL_MANIFEST.json"}
    for name, change in changes.items():
        is_keys = isinstance(change, dict)
        files[name] = json.dumps(json.loads(files[name]) | change).encode() if is_keys else change
    return {name: data for name, data in files.items() if data is not None}


def listing(folder, prefix=""):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {prefix + path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def touched_weights(hub):
    return [path for path in hub.requests if path.endswith((".safetensors", ".gguf"))]


@pytest.mark.parametrize("words", REFUSED | REFUSED_BY_LISTING)
def test_a_layout_is_refused_before_its_weights_come(hub, files, words):
    hub.publish(REPO, "a" * 40, changed(files, (REFUSED | REFUSED_BY_LISTING)[words]))
    with pytest.raises(CheckpointError) as caught:
        d3_apple.load(REPO)
    assert words in str(caught.value)
    assert touched_weights(hub) == []


@pytest.mark.parametrize("words", REFUSED)
def test_a_layout_is_refused_on_disk(files, words):
    (folder := Path("model")).mkdir()
    for name, data in changed(files, REFUSED[words]).items():
        (folder / name).write_bytes(data)
    with pytest.raises(CheckpointError) as caught:
        d3_apple.load(folder)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "command",
    [
        ("pull", f"{REPO}/fp8"),
        ("pull", f"{REPO}/fp8", "--force"),
        ("convert", "mlx", f"{REPO}/fp8"),
        ("compare", f"{REPO}/fp8", "sample"),
        ("bench", "--model", f"{REPO}/fp8"),
        ("ask", "--model", f"{REPO}/fp8", "--state", "x", "--noul", "Is it?"),
    ],
    ids=" ".join,
)
def test_every_command_says_what_to_use_instead(hub, d3, files, command):
    inside = {f"fp8/{name}": data for name, data in changed(files, REFUSED["is FP8"]).items()}
    hub.publish(REPO, "a" * 40, inside)
    finished = d3(*command)
    assert finished.status != 0
    assert f"{REPO}/fp8 is FP8" in finished.err
    assert "d3 convert mlx --bits 4" in finished.err
    assert touched_weights(hub) == []


@pytest.mark.parametrize("typed", ["d3.gguf", f"{REPO}/d3-Q4_K_M.gguf"])
def test_a_gguf_file_is_named(hub, typed):
    with pytest.raises(CheckpointError, match="is GGUF"):
        locate(typed)
    assert hub.requests == []


def test_a_refused_commit_leaves_the_cached_one_in_use(hub, d3, files):
    hub.publish(REPO, "a" * 40, files)
    locate(REPO)
    hub.publish(REPO, "b" * 40, changed(files, REFUSED["is FP8"]))
    assert "is FP8" in d3("pull", REPO).err
    assert locate(REPO).name == "a" * 40


@pytest.mark.parametrize("write", [layouts.community, layouts.mlx_decision, layouts.int4])
def test_a_layout_that_we_read_is_fetched_once(hub, tiny_copy, write):
    write(tiny_copy)
    hub.publish(REPO, "a" * 40, listing(tiny_copy))
    with d3_apple.load(REPO) as model:
        assert model.name == "model"
    hub.requests.clear()
    assert (listing(locate(REPO)), hub.requests) == (listing(tiny_copy), [])


def test_quantised_weights_beside_another_d3_mlx_py_are_fetched_and_judged(hub, tiny_copy):
    layouts.mlx_decision(tiny_copy)
    (tiny_copy / "mlx_decision.json").rename(tiny_copy / "d3_mlx.py")
    hub.publish(REPO, "a" * 40, listing(tiny_copy))
    d3_apple.load(REPO).close()


def test_mlx_weights_in_a_core_ml_bundle_bring_three_files_and_no_graph(hub, d3, tiny_copy):
    layouts.within_coreml_bundle(tiny_copy)
    needed = listing(tiny_copy, "edge/")
    others = ("edge/d3_E256.mlpackage/Manifest.json", "edge/embeddings.f16", "lite/tokenizer.json")
    hub.publish(REPO, "a" * 40, needed | dict.fromkeys(others, b"unwanted"))
    assert d3("pull", f"{REPO}/edge/mlx").status == 0
    assert sorted(hub.sent) == sorted(needed)
    hub.requests.clear()
    with (
        d3_apple.load(REPO, subfolder="edge/mlx") as ours,
        d3_apple.load(tiny_copy / "mlx") as same,
    ):
        assert ours.system_one("x", QUESTION) == same.system_one("x", QUESTION)
        assert (ours.name, hub.requests) == ("d3-edge", [])


def test_a_core_ml_bundle_comes_without_its_mlx_weights(hub, d3, tiny_copy):
    layouts.within_coreml_bundle(tiny_copy)
    hub.publish(REPO, "a" * 40, listing(tiny_copy, "edge/"))
    d3("pull", f"{REPO}/edge")
    assert "edge/readout.f32" in hub.sent
    assert touched_weights(hub) == []


def test_mlx_weights_in_a_snapshot_come_without_the_snapshots(hub, files, tiny_copy):
    layouts.mlx_vlm(tiny_copy)
    (bare := Path("bare")).mkdir()
    for name in ("config.json", "model.safetensors"):
        shutil.copy(tiny_copy / name, bare)
    hub.publish(REPO, "a" * 40, files | listing(bare, "mlx/"))
    d3_apple.load(f"{REPO}/mlx").close()
    assert "model.safetensors" not in hub.sent


def test_any_model_too_big_for_memory_is_not_downloaded(hub, d3, files, tiny_copy, monkeypatch):
    layouts.int4(tiny_copy)
    hub.publish(REPO, "a" * 40, files)
    hub.publish("someone/small", "a" * 40, listing(tiny_copy))
    room = (tiny_copy / "model.safetensors").stat().st_size
    monkeypatch.setattr("d3_apple._backends.memory.physical_memory", lambda: room)
    for model, backend in ((REPO, "mlx"), ("someone/small", "mlx-vlm")):
        with pytest.raises(BackendError, match=f"{model} needs at least"):
            d3_apple.load(model, backend, dtype="bfloat16")
    assert "needs at least" in d3("bench", "--model", REPO).err
    assert touched_weights(hub) == []
    d3_apple.load("someone/small", dtype="bfloat16").close()
