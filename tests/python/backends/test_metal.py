"""What the `mlx` backend asks of Metal, seen on the CPU. None of this says how fast it is."""

import gc
import itertools
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import mlx.core as mx
import pytest

import d3_apple
from d3_apple._backends.base import BackendOptions, Optimizations
from d3_apple._backends.mlx import device, scan
from d3_apple._backends.mlx.kernels import Kernels
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_apple._checkpoints.config import ATTENTION_MODES
from d3_apple._checkpoints.shapes import EMBEDDINGS, parameter_count
from d3_apple._host.local import HostOptions, LocalModel
from d3_apple._load import open_backend
from d3_apple._tools.architectures import TINY
from d3_apple._tools.doctor import paths
from d3_apple._tools.synthetic import write_random_checkpoint
from d3_convert.mlx_bundle import write_bundle
from support.cases import REQUESTS, largest_gap, probabilities

OVERHEAD = Path(__file__).parents[3] / "scripts" / "benchmarks" / "overhead.py"
SMALL_SLICE = 2**17

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="on the CPU, mx.compile needs g++")


@pytest.fixture(autouse=True)
def metal(monkeypatch):
    monkeypatch.setattr(device, "current", device.Metal)
    monkeypatch.setattr(mx, "device_info", lambda: {"max_recommended_working_set_size": 2**34})
    monkeypatch.delenv("D3_WIRE_MEMORY", raising=False)


def load(folder, dtype="float32", slice_bytes=None, **switches):
    options = BackendOptions(
        dtype=dtype, slice_bytes=slice_bytes, optimizations=Optimizations(**switches)
    )
    _, parts, engine = open_backend(folder, "mlx", options)
    return LocalModel(parts, engine, HostOptions())


def ask(model, kind="video"):
    return probabilities(model.system_one(**REQUESTS[kind]))


def test_metals_defaults_and_compiled_chains_agree_at_any_length(tiny):
    model, reference = load(tiny()), load(tiny(), kernels=False)
    kernels = model.engine.network.text.layers[0].kernels
    assert kernels.scan is scan.fused_scan
    assert kernels.convolve is not Kernels.convolve
    for kind in ("video", "mixed"):
        assert largest_gap(ask(model, kind), ask(reference, kind)) < 1e-5
    as_shipped = load(tiny(), dtype=None)
    assert as_shipped.engine.dtype == "bfloat16"
    assert largest_gap(ask(as_shipped), ask(reference)) < 0.04


@pytest.fixture
def attention(monkeypatch):
    """The calls of a stand-in that, like Metal, can be forced to fuse only heads of 256."""
    calls, operator = [], mx.fast.scaled_dot_product_attention

    def stand_in(q, k, v, *, scale, mask, force_fused):
        if force_fused and q.shape[3] != 256:
            raise ValueError("force_fused=True but no fused kernel is available")
        calls.append((q.shape[2:], mask is not None, force_fused))
        return operator(q, k, v, scale=scale, mask=mask)

    monkeypatch.setattr(mx.fast, "scaled_dot_product_attention", stand_in)
    return calls


@pytest.mark.parametrize("size", [64, 72])
def test_a_tower_layer_attends_in_one_unmasked_call(tmp_path, attention, size):
    config = replace(TINY, layers="d", tower=(2, 2 * size, 64, 2)).config()
    ask(load(write_random_checkpoint(tmp_path, config), slice_bytes=SMALL_SLICE), "picture")
    assert attention == [((280, size), False, False)] * 2


@pytest.mark.parametrize("mode", ATTENTION_MODES)
def test_fused_attention_takes_the_place_of_blocks(tmp_path, attention, mode):
    config = replace(TINY, layers="AA", head_dim=256).config()
    folder = write_random_checkpoint(tmp_path, config, mode)

    def run(**options):
        attention.clear()
        answers = ask(load(folder, **options), "text")
        return answers, len(attention), any(forced for *_, forced in attention)

    whole, _, forced_when_short = run()
    fused, fused_calls, forced = run(slice_bytes=SMALL_SLICE)
    _, block_calls, forced_when_off = run(slice_bytes=SMALL_SLICE, fused_attention=False)
    assert (forced_when_short, forced, forced_when_off) == (False, True, False)
    assert fused_calls < block_calls / 2
    assert largest_gap(fused, whole) < 1e-5


def test_blocks_take_over_where_mlx_has_no_fused_kernel(tiny):
    sliced = load(tiny("causal"), slice_bytes=SMALL_SLICE)
    assert largest_gap(ask(sliced), ask(load(tiny("causal")))) < 1e-5


def test_the_doctor_finds_a_wrong_fused_kernel(tmp_path, monkeypatch):
    operator = mx.fast.scaled_dot_product_attention

    def wrong(*inputs, force_fused, **options):
        return operator(*inputs, **options) * (0 if force_fused else 1)

    def status():
        checks = paths.tiny_checks(paths.attention_model(tmp_path), tmp_path)
        return next(c for c in checks if c.name == "fast path: fused attention").run().status

    assert status() == "pass"
    monkeypatch.setattr(mx.fast, "scaled_dot_product_attention", wrong)
    assert status() == "fail"


@pytest.fixture(scope="module")
def eight_bit(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("metal") / "8-bit"
    write_bundle(open_checkpoint(tiny()), folder, bits=8)
    return folder


def trace(folder):
    looks = itertools.repeat(lambda: REQUESTS["text"])
    return runpy.run_path(str(OVERHEAD))["trace"](open_checkpoint(folder), Optimizations(), looks)


def test_norms_and_scans_copy_nothing_but_a_shared_state(tiny):
    found = trace(tiny())
    assert {name for name, _ in found.dense_inputs} >= {"norm", "q", "k", "v"}
    assert found.copies() == {"state": TINY.layers.count("d")}


def test_no_float32_chain_is_left_uncompiled(eight_bit):
    operations = trace(eight_bit).operations
    assert any(name.startswith("Compiled") for name in operations)
    # The two casts are of the prefix's and the suffixes' embeddings.
    assert [operations[name] for name in ("AsType", "Multiply", "Exp")] == [2, 0, 0]


def test_quantised_weights_stay_quantised(tiny, eight_bit):
    # Three matrices of a delta-rule layer, five of attention, and two of each MLP. The first
    # layer runs twice, for the prefix and for the suffixes.
    expected = 3 * (3 + 2) + 3 * (5 + 2)
    counts = [trace(folder).operations["QuantizedMatmul"] for folder in (tiny(), eight_bit)]
    assert counts == [0, expected]


@pytest.fixture
def wired(monkeypatch):
    """Every wired limit so far, the first being the program's own."""
    gc.collect()
    limits = [1000]
    monkeypatch.setattr(mx, "set_wired_limit", lambda limit: limits.append(limit) or limits[-2])
    return limits


def test_nothing_is_wired_unless_asked(tiny, wired):
    d3_apple.load(tiny()).close()
    assert wired == [1000]


def test_only_the_weights_are_wired_and_only_until_closing(tiny, wired, monkeypatch):
    monkeypatch.setenv("D3_WIRE_MEMORY", "1")
    checkpoint = open_checkpoint(tiny())
    size = 2 * (parameter_count(checkpoint.config) - checkpoint.weights[EMBEDDINGS].size)
    first, second = d3_apple.load(tiny()), d3_apple.load(tiny())
    assert wired[-1] == max(wired) == 2 * size
    first.close()
    first.close()
    assert wired[-1] == size
    del second
    gc.collect()
    assert wired[-1] == 1000


def test_wiring_stays_under_the_systems_limit_and_over_the_programs_own(wired):
    unwire = device.Metal().wire(10)
    assert wired[-1] == 1000
    unwire_more = device.Metal().wire(2**40)
    assert wired[-1] == 2**34
    unwire()
    unwire_more()
    assert wired[-1] == 1000
