import json
import shutil
from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest

import d3_apple
from d3_apple import CheckpointError, D3Error
from d3_apple._backends.mlx.parameters import QuantizedLinear
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_apple._checkpoints.shapes import EMBEDDINGS, is_offset_norm
from d3_apple._tools.architectures import TINY
from d3_apple._tools.synthetic import write_random_checkpoint
from d3_convert.mlx_bundle import write_bundle
from support.cases import REQUESTS, largest_gap, probabilities
from support.editing import editing_json, editing_tensors
from support.oracle import Oracle

both_backends = pytest.mark.parametrize("backend", ["mlx", "mlx-vlm"])
MATRIX = "language_model.layers.0.mlp.down_proj.weight"


def ask(model):
    return probabilities(model.system_one(**REQUESTS["video"]))


def load(folder, backend="mlx", dtype="float32"):
    return d3_apple.load(folder, backend, dtype=dtype)


@pytest.fixture
def convert(tiny, tmp_path):
    def convert(source=None, **options):
        write_bundle(open_checkpoint(source or tiny()), tmp_path / "bundle", **options)
        return tmp_path / "bundle"

    return convert


def publish(snapshot, folder, layout):
    """Weights and a config alone, in one of the layouts that mlx-vlm's own code reads or makes."""
    from mlx_vlm.models.qwen3_5 import Model, ModelConfig

    config = json.loads((snapshot / "config.json").read_text())
    tensors = {f"model.{n}": t for n, t in mx.load(str(snapshot / "model.safetensors")).items()}
    norms = [mx.array(t) for n, t in tensors.items() if is_offset_norm(n.removeprefix("model."))]
    if layout != "prefixed":
        tensors = Model(ModelConfig.from_dict(config)).sanitize(tensors)
    if layout == "unshifted":
        tensors |= dict(zip(filter(is_offset_norm, tensors), norms, strict=True))
    folder.mkdir()
    mx.save_safetensors(str(folder / "model.safetensors"), tensors)
    shutil.copy(snapshot / "config.json", folder)
    return folder


@both_backends
@pytest.mark.parametrize("shard_bytes", [2**30, 2**18], ids=["whole", "sharded"])
def test_a_bundle_stands_alone_and_loses_nothing(tiny_copy, convert, backend, shard_bytes):
    expected = ask(load(tiny_copy, backend))
    bundle = convert(tiny_copy, shard_bytes=shard_bytes)
    shutil.rmtree(tiny_copy)
    assert (bundle / "model.safetensors").exists() == (shard_bytes == 2**30)
    assert load(bundle).name == "copy"
    assert largest_gap(ask(load(bundle, backend)), expected) < 1e-6


@pytest.mark.parametrize("bits", [None, 8])
def test_mlx_vlm_loads_a_bundle_by_itself(convert, tmp_path, bits):
    from mlx_vlm.utils import load_model

    # mlx-vlm's own model is causal, and needs layers at a regular interval.
    config = replace(TINY, layers="dddA").config()
    source = write_random_checkpoint(tmp_path / "regular", config, "causal")
    oracle, question = Oracle(source), {"type": "noul"}
    ids, _ = oracle.tokens("A state.", question)
    model = load_model(convert(source, bits=bits))
    model.set_dtype(mx.float32)
    text = model.language_model
    last = np.array(text.model(mx.array([ids]), cache=text.make_cache())[0, -1])
    expected = oracle.forward("A state.", question)[0].numpy()
    np.testing.assert_allclose(last, expected, atol=0.15 if bits else 1e-3)


@both_backends
def test_8_bits_stay_close(tiny, convert, backend):
    bundle = convert(bits=8)
    assert 1e-5 < largest_gap(ask(load(bundle, backend)), ask(load(tiny()))) < 0.04


def test_quantised_matrices_multiply_as_their_expanded_forms(convert):
    bundle = convert(bits=8)
    packed = load(bundle, dtype="float16")
    assert isinstance(packed.engine.network.text.layers[1].mixer.q_proj, QuantizedLinear)
    assert largest_gap(ask(packed), ask(load(bundle))) < 0.01


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_values_are_read_as_mlx_reads_them(convert, bits):
    bundle = convert(bits=bits)
    stored, weights = mx.load(str(bundle / "model.safetensors")), open_checkpoint(bundle).weights
    for name in (MATRIX, EMBEDDINGS):
        module = name.replace("language_model", "language_model.model").removesuffix("weight")
        scales, biases = (stored[module + part].astype(mx.float32) for part in ("scales", "biases"))
        expected = np.array(mx.dequantize(stored[module + "weight"], scales, biases, 64, bits))
        np.testing.assert_allclose(weights[name], expected, atol=1e-6)
        np.testing.assert_allclose(
            weights.rows(name, np.array([5, 2])), expected[[5, 2]], atol=1e-6
        )


@both_backends
@pytest.mark.parametrize("layout", ["converted", "prefixed", "unshifted"])
def test_a_published_folder_loads_beside_its_snapshot(tiny, tiny_copy, backend, layout):
    folder = publish(tiny_copy, tiny_copy / "mlx", layout)
    assert open_checkpoint(folder).weights.norms_are_whole == (layout == "converted")
    # mlx-vlm adds the 1 in bfloat16, and those bits are gone.
    gap = 0.04 if layout == "converted" else 1e-6
    assert largest_gap(ask(load(folder, backend)), ask(load(tiny(), backend))) < gap


@pytest.mark.parametrize("layout", ["converted", "prefixed"])
def test_without_the_snapshots_weights_the_layout_decides(tiny, tiny_copy, tmp_path, layout):
    folder = publish(tiny_copy, tmp_path / "elsewhere", layout)
    (tiny_copy / "model.safetensors").unlink()
    assert largest_gap(ask(d3_apple.D3MLXVideo(tiny_copy, folder)), ask(load(tiny()))) < 0.04


@pytest.mark.parametrize("stored", [-0.9, 0.0, 1.0])
def test_the_values_of_norms_never_decide(tiny_copy, convert, stored):
    with editing_tensors(tiny_copy / "model.safetensors") as tensors:
        for name in filter(is_offset_norm, tensors):
            tensors[name].fill_(stored)
    for folder in (tiny_copy, convert(tiny_copy)):
        scale = open_checkpoint(folder).weights["language_model.norm.weight"]
        np.testing.assert_allclose(scale, stored + 1, atol=0.01)


def test_weights_from_another_snapshot_are_refused(tiny, tmp_path):
    other = write_random_checkpoint(
        tmp_path / "other", json.loads((tiny() / "config.json").read_text()), seed=1
    )
    with pytest.raises(CheckpointError, match="were not converted from"):
        d3_apple.D3MLXVideo(tiny(), publish(other, tmp_path / "mlx", "converted"))


def test_an_interrupted_run_leaves_the_earlier_bundle(convert, tmp_path):
    before = {path.name: path.read_bytes() for path in convert().iterdir()}

    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        convert(bits=8, advance=interrupt)
    assert [path.name for path in tmp_path.iterdir()] == ["bundle"]
    assert {path.name: path.read_bytes() for path in (tmp_path / "bundle").iterdir()} == before
    assert open_checkpoint(convert(bits=8)).weights.quantized(MATRIX)


def test_only_a_bundle_is_ever_replaced(tiny, tiny_copy):
    with pytest.raises(D3Error, match="is not an MLX bundle; choose another --output"):
        write_bundle(open_checkpoint(tiny()), tiny_copy)


def test_a_bundle_is_not_quantised_over_itself(convert):
    bundle = convert()
    with pytest.raises(D3Error, match="is what is being converted"):
        convert(bundle, bits=8)
    assert not open_checkpoint(bundle).weights.quantized(MATRIX)


def test_the_manifest_leaves_out_what_macos_adds(convert, tmp_path):
    def add_attributes():
        (next(tmp_path.glob(".bundle*")) / "._config.json").write_bytes(b"attributes")

    bundle = convert(advance=add_attributes)
    (bundle / "._config.json").write_bytes(b"other attributes")
    assert open_checkpoint(bundle).parts.name == "tiny"


def test_converted_weights_alone_say_what_they_lack(tiny, tmp_path):
    with pytest.raises(CheckpointError, match="inside their snapshot, or with D3MLXVideo"):
        load(publish(tiny(), tmp_path / "mlx", "prefixed"))


def test_a_later_format_asks_for_an_upgrade(convert):
    bundle = convert()
    (bundle / "MODEL_MANIFEST.json").unlink()
    with editing_json(bundle / "config.json") as config:
        config["d3_apple"]["format_version"] = 3
    with pytest.raises(CheckpointError, match="format 3; upgrade"):
        load(bundle)


def test_the_command_writes_to_mlx_by_default(d3, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = d3("convert", "mlx", tiny(), "--bits", "8", "--no-check", "--json")
    assert (done.status, json.loads(done.out)["path"]) == (0, "mlx/tiny")
    assert open_checkpoint(tmp_path / "mlx/tiny").weights.quantized(MATRIX).bits == 8
    assert d3("convert", "mlx", tiny(), "--bits", "7").status != 0


def test_the_mlx_folder_holds_no_python_that_could_shadow_mlx(pytestconfig):
    assert not list((pytestconfig.rootpath / "mlx").rglob("*.py"))
