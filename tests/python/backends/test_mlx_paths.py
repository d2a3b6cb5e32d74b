"""Each fast path of the `mlx` backend against its reference. `test_metal.py` has Metal's own."""

import functools
import os
import subprocess
import sys
from dataclasses import fields, replace

import mlx.core as mx
import numpy as np
import pytest

import d3_apple
from d3_apple._backends.base import BackendOptions, Optimizations
from d3_apple._backends.mlx import layers, parameters, scan, thread
from d3_apple._backends.mlx.cpu import blas
from d3_apple._backends.mlx.cpu import kernels as cpu_kernels
from d3_apple._backends.mlx.kernels import Kernels
from d3_apple._checkpoints.config import ATTENTION_MODES
from d3_apple._core.jobs import Job
from d3_apple._host.local import HostOptions, LocalModel
from d3_apple._load import open_backend
from d3_apple._tools.architectures import TINY
from d3_apple._tools.synthetic import train_tokenizer, write_random_checkpoint
from support.cases import CORPUS, QUESTIONS, REQUESTS, STATE, largest_gap, probabilities
from support.editing import editing_tensors
from support.oracle import Oracle

UNOPTIMIZED = Optimizations(**{field.name: False for field in fields(Optimizations)})
every_mode = pytest.mark.parametrize("mode", ATTENTION_MODES)


def load(folder, dtype="float32", **options):
    _, parts, engine = open_backend(folder, "mlx", BackendOptions(dtype=dtype, **options))
    return LocalModel(parts, engine, HostOptions())


def ask(model, kind="video"):
    return probabilities(model.system_one(**REQUESTS[kind]))


@pytest.fixture(scope="module")
def reference(tiny):
    @functools.cache
    def reference(mode, kind="video"):
        return ask(load(tiny(mode), scan="plain", optimizations=UNOPTIMIZED), kind)

    return reference


@every_mode
@pytest.mark.parametrize("name", ["share_prefix", "pack", "last_token", "kernels"])
def test_each_optimization_is_exact_alone_and_among_the_others(tiny, reference, mode, name):
    for optimizations in (
        replace(UNOPTIMIZED, **{name: True}),
        Optimizations(**{name: False}),
    ):
        assert (
            largest_gap(ask(load(tiny(mode), optimizations=optimizations)), reference(mode)) < 1e-5
        )


@every_mode
@pytest.mark.parametrize("slice_bytes", [2**17, 2**20], ids=["pieces", "groups"])
def test_slices_change_nothing(tiny, reference, mode, slice_bytes):
    model, whole = load(tiny(mode), slice_bytes=slice_bytes), load(tiny(mode))
    assert largest_gap(ask(model, "mixed"), reference(mode, "mixed")) < 1e-5
    sliced, expected = (m.hidden_states(**REQUESTS["video"])["late"] for m in (model, whole))
    np.testing.assert_allclose(list(sliced.values()), list(expected.values()), atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"slice_bytes": 2**17},
        *({"optimizations": Optimizations(**{name: False})} for name in ("share_prefix", "pack")),
    ],
)
def test_several_last_tokens_are_read_alike_on_each_path(tiny_ultra, options):
    box = {"type": "box", "instructions": "the parcel", "at": 0}
    questions = {"a": box, "b": box | {"instructions": "Was it late?"}}

    def edges(**options):
        response = load(tiny_ultra, **options).system_one(
            **REQUESTS["video"] | {"questions": questions}
        )
        return [list(answer["box"].values()) for answer in response["answers"].values()]

    np.testing.assert_allclose(edges(**options), edges(optimizations=UNOPTIMIZED), atol=1e-5)


@pytest.fixture
def projected_rows(monkeypatch):
    rows, project = [], parameters.Linear.__call__
    monkeypatch.setattr(
        parameters.Linear, "__call__", lambda self, x: rows.append(len(x)) or project(self, x)
    )
    return rows


@every_mode
def test_no_projection_exceeds_the_budget(tiny, mode, projected_rows):
    model = load(tiny(mode), slice_bytes=2**18)
    model.system_one("word " * 100, {str(n): {"type": "noul", "instructions": n} for n in range(4)})
    assert max(projected_rows) == model.engine.network.text.slice_tokens == 64


@pytest.mark.parametrize(("mode", "shared"), [(ATTENTION_MODES[0], 1), ("prefix_bidir", 4)])
def test_the_prefix_is_computed_once_for_as_long_as_is_exact(tiny, mode, shared, monkeypatch):
    rows, feed_forward = {}, layers.DecoderLayer.feed_forward

    def count(layer, x):
        rows[layer] = rows.get(layer, 0) + len(x)
        return feed_forward(layer, x)

    monkeypatch.setattr(layers.DecoderLayer, "feed_forward", count)
    model = load(tiny(mode))
    prepared = model.prepare(STATE, QUESTIONS)
    model.run(prepared)
    whole = sum(len(prepared.token_ids(key)) for key in QUESTIONS)
    once = whole - 2 * prepared.prefix.state_length
    *earlier, last = (rows[layer] for layer in model.engine.network.text.layers)
    assert earlier == [once] * shared + [whole] * (4 - shared)
    assert last <= len(QUESTIONS) + 1


@every_mode
@pytest.mark.parametrize("kinds", ["A", "Add", "dd"])
def test_any_order_of_layers_matches_transformers(tmp_path, mode, kinds):
    config = replace(TINY, layers=kinds).config()
    write_random_checkpoint(tmp_path, config, mode, tokenizer=train_tokenizer(CORPUS))
    expected = Oracle(tmp_path).probabilities(**REQUESTS["text"])
    for slice_bytes in (2**17, 2**29):
        assert largest_gap(ask(load(tmp_path, slice_bytes=slice_bytes), "text"), expected) < 1e-4


@pytest.mark.parametrize(
    ("dtype", "gap"), [("float32", 1e-5), ("float16", 0.04), ("bfloat16", 0.04)]
)
def test_the_metal_branch_agrees(tiny, reference, dtype, gap):
    model = load(tiny("prefix_bidir"), dtype, scan="fused")
    assert model.engine.network.text.layers[0].kernels.scan is scan.fused_scan
    assert largest_gap(ask(model), reference("prefix_bidir")) < gap


@pytest.mark.parametrize("error", ["is off by", "failed"])
def test_a_wrong_fused_scan_falls_back_with_a_warning(tiny, reference, monkeypatch, error):
    operator = mx.fast.gated_delta_update

    def forget_the_state(q, k, v, decay, beta, state):
        if error == "failed":
            raise RuntimeError("no kernel")
        return operator(q, k, v, decay, beta)

    monkeypatch.setattr(mx.fast, "gated_delta_update", forget_the_state)
    monkeypatch.setenv("D3_SCAN", "fused")
    with pytest.warns(d3_apple.D3Warning, match=f"gated_delta_update {error}"):
        model = d3_apple.load(tiny("causal"), dtype="float32")
    assert largest_gap(ask(model), reference("causal")) < 1e-5


@pytest.mark.parametrize("reset", [0, -1e4])
def test_the_chunked_scan_survives_repeated_keys_and_extreme_decay(reset):
    generator = np.random.default_rng(0)
    q, v = generator.normal(size=(2, 1, 70, 2, 16))
    k = 1 + 0.01 * generator.normal(size=q.shape)
    k /= np.linalg.norm(k, axis=-1, keepdims=True)
    log_decay = np.full((1, 70, 2), -0.001)
    log_decay[:, [3, 40]] = reset
    inputs = [q, k, v, log_decay, np.full((1, 70, 2), 0.99), generator.normal(size=(1, 2, 16, 16))]
    q, k, v, log_decay, beta, state = (mx.array(x.astype(np.float32)) for x in inputs)
    inputs = q, k, v, scan.Gates.of(log_decay, beta), state
    for got, want in zip(scan.chunked_scan(*inputs), scan.reference_scan(*inputs), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5)


@pytest.fixture
def on_cpu():
    """The NumPy kernels never meet Metal, whose exponentials may round otherwise."""
    with mx.stream(mx.cpu):
        yield


def test_numpy_kernels_agree_where_exponentials_overflow(on_cpu):
    reference = Kernels(scan.reference_scan, 2**20)
    fast, x = cpu_kernels.on_numpy(reference), mx.array([[-1e4, -90, -1, 0, 0.5, 90, 1e4]])
    for name, inputs in {"silu_gate": (x, x), "sigmoid_gate": (x, x), "tanh_gelu": (x,)}.items():
        got, want = (getattr(kernels, name)(*inputs) for kernels in (fast, reference))
        np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("mask_rows", [None, 1, 300])
def test_numpy_kernels_agree_over_many_blocks_and_threads(on_cpu, mask_rows):
    reference, generator = Kernels(scan.reference_scan, 2**20), np.random.default_rng(0)
    q, k, v, x = (
        mx.array(generator.normal(size=shape).astype(np.float32))
        for shape in [(2, 4, 300, 8), (2, 2, 500, 8), (2, 2, 500, 8), (2, 301, 1000)]
    )
    mask = mask_rows and mx.array(generator.random((2, 1, mask_rows, 500)) < 0.5)
    fast = cpu_kernels.on_numpy(reference)
    for name, inputs in {"attention": (q, k, v, mask), "silu_gate": (x, x[::-1])}.items():
        got, want = (getattr(kernels, name)(*inputs) for kernels in (fast, reference))
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_float16_overflow_is_an_error_and_not_an_answer(tiny_copy):
    with editing_tensors(tiny_copy / "model.safetensors") as tensors:
        tensors["language_model.layers.0.mlp.down_proj.weight"] *= 1e5
    assert "noul" in load(tiny_copy).system_one(STATE, QUESTIONS)["answers"]["late"]
    answer = load(tiny_copy, "float16").system_one(STATE, QUESTIONS)["answers"]["late"]
    assert (answer["error"], "float16" in answer["message"]) == ("invalid_model_output", True)


def test_an_abandoned_job_stops_at_its_next_slice():
    slices = []

    def work():
        for index in range(3):
            thread.evaluate(mx.zeros(1))
            slices.append(index)
            job.cancel()

    job = Job(lambda: thread.on_mlx_thread(work))
    job.run()
    assert (slices, thread.on_mlx_thread(lambda: 7)) == ([0], 7)


@pytest.mark.skipif(sys.platform != "linux", reason="macOS forbids far more after a fork")
def test_a_forked_child_is_told_to_spawn(tiny):
    program = f"""
import os, d3_apple
model = d3_apple.load({str(tiny())!r})
for call in lambda: model.system_one("x", {QUESTIONS}), lambda: d3_apple.load({str(tiny())!r}):
    if os.fork() == 0:
        call()
    os.wait()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr.count("BackendError: MLX does not survive a fork") == 2


def test_the_buffer_cache_is_capped(tiny):
    mx.set_cache_limit(2**40)
    d3_apple.load(tiny())
    assert mx.set_cache_limit(2**29) == 2**29


def test_the_blas_kernel_follows_the_instruction_set():
    avx512 = {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}
    flag_sets = [avx512 | {"avx2", "fma"}, {"avx512f", "avx2", "fma"}, {"sse2"}]
    kernels = [blas.settings(flags).get("OPENBLAS_CORETYPE") for flags in flag_sets]
    assert kernels == ["SkylakeX", "Haswell", None]


def test_blas_settings_yield_to_the_users_and_do_not_linger(monkeypatch):
    monkeypatch.setattr(os, "environ", {"CHOSEN": "theirs"})
    with blas._environment_defaults({"CHOSEN": "ours", "OTHER": "ours"}):
        assert os.environ == {"CHOSEN": "theirs", "OTHER": "ours"}
    assert os.environ == {"CHOSEN": "theirs"}


@pytest.mark.skipif(sys.platform != "linux", reason="macOS has Accelerate")
def test_only_a_narrow_model_gives_up_the_blas_threads(tiny, monkeypatch):
    model, library = load(tiny()), blas.load_before_mlx().library
    count, usual = library.openblas_get_num_threads, library.openblas_get_num_threads()
    library.openblas_set_num_threads(2)
    narrow = model.engine._run(count), count()
    monkeypatch.setattr(model.engine, "_width", 1024)
    wide = model.engine._run(count)
    library.openblas_set_num_threads(usual)
    assert (narrow, wide) == ((1, 2), 2)


@pytest.mark.skipif(sys.platform != "linux", reason="macOS has Accelerate")
def test_openblas_is_found_unless_mlx_came_first(tiny):
    assert blas.load_before_mlx().name.startswith("OpenBLAS")
    program = f"import mlx.core, d3_apple; d3_apple.load({str(tiny())!r})"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "MLX will be many times slower: MLX was imported first" in done.stderr
