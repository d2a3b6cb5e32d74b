"""The saved graphs against Transformers, and the shape of their arithmetic."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import d3_apple
from d3_apple._backends.coreml.feeds import text_inputs
from d3_apple._backends.coreml.sim.interpreter import Interpreter
from d3_apple._backends.coreml.sim.package import Package
from d3_apple._backends.coreml.tools import import_coremltools
from d3_apple._backends.positions import text_positions
from d3_apple._checkpoints.coreml_bundle import open_bundle
from d3_apple._tools.architectures import TINY
from d3_apple._tools.synthetic import train_tokenizer, write_random_checkpoint
from d3_convert.coreml.rounding import quantize
from support.cases import CORPUS, QUESTIONS, REQUESTS, largest_gap, noise, probabilities
from support.oracle import oracle_for

LATE = {"late": QUESTIONS["late"]}


@pytest.fixture(scope="module")
def half_bundle(tiny, coreml_bundle):
    return coreml_bundle(tiny(), "fp16", (200,), (64,))


def filled_to(tokens, model, **media):
    """A request whose prompt has exactly this many tokens."""
    request = {"state": "late", "questions": LATE, **media}
    missing = tokens - len(model.prepare(**request).token_ids("late"))
    return request | {"state": "late" + " late" * missing}


@pytest.mark.parametrize(
    ("tokens", "media"),
    [
        (128, {}),
        (129, {}),
        (199, {}),
        (200, {}),
        (201, {}),
        (384, {}),
        (200, {"videos": [noise(1, 2, 128, 128)]}),  # fills the small vision bucket
        (201, {"videos": [noise(2, 2, 32, 544)]}),  # one token more
        (384, {"images": [noise(3, 320, 320)]}),  # fills the large one
        (384, {"images": [noise(4, 256, 256)], "videos": [noise(5, 6, 96, 128)]}),  # packed full
    ],
)
def test_the_edges_of_buckets_match_transformers(simulated, tiny, tokens, media):
    request = filled_to(tokens, simulated, **media)
    response = simulated.system_one(**request)
    assert response["usage"]["input_tokens"] == tokens
    assert largest_gap(probabilities(response), oracle_for(tiny()).probabilities(**request)) < 1e-4


def test_the_rotary_inputs_are_transformers_on_all_three_axes(bundle, tiny):
    # The tiny model's slow frequencies hardly turn over an image, so its answers cannot show this.
    positions = np.random.default_rng(0).integers(0, 4000, (50, 3), np.int32)
    rows = np.zeros((50, 64), np.float32)
    ours = text_inputs(rows, positions, rows[0], open_bundle(bundle).rope, 50)
    rotary = oracle_for(tiny()).model.language_model.rotary_emb
    theirs = rotary(torch.tensor(rows), torch.tensor(positions.T[:, None]))
    for name, table in zip(("cos", "sin"), theirs, strict=True):
        np.testing.assert_allclose(ours[name], table[0], atol=1e-3)


def test_a_last_layer_of_the_delta_rule_and_unshared_heads(tmp_path, coreml_bundle):
    config = replace(TINY, layers="Ad", heads=(2, 2), linear_heads=(2, 2)).config()
    folder = write_random_checkpoint(tmp_path / "other", config, tokenizer=train_tokenizer(CORPUS))
    model = d3_apple.load(coreml_bundle(folder, text=(192,), vision=(24,)), "coreml-sim")
    expected = oracle_for(folder).probabilities(**REQUESTS["video"])
    assert largest_gap(probabilities(model.system_one(**REQUESTS["video"])), expected) < 1e-4


def test_float16_gives_the_same_answer(half_bundle, tiny):
    response = d3_apple.load(half_bundle, "coreml-sim").system_one(**REQUESTS["video"])
    gap = largest_gap(
        probabilities(response), oracle_for(tiny()).probabilities(**REQUESTS["video"])
    )
    assert 1e-5 < gap < 0.04


def test_loud_padding_is_hidden_in_float16_without_infinities(half_bundle):
    bundle = open_bundle(half_bundle)
    graph = Interpreter(half_bundle / "d3_E200.mlpackage", harsh=True)
    rows = bundle.embed(bundle.reference.token_ids)

    def final(padding, **changed):
        padding = np.full(rows.shape[1], padding, np.float32)
        inputs = text_inputs(rows, text_positions(0, len(rows)), padding, bundle.rope, 200)
        return graph(inputs | changed)["final"]

    expected = bundle.reference.expected["text"]
    assert expected.distance(final(0)) < 0.03
    np.testing.assert_array_equal(final(30_000), final(0))
    assert expected.distance(final(0, key_valid=np.ones(200, np.float32))) > expected.tolerance


def test_the_last_layer_computes_only_the_last_token(bundle):
    rows = {
        op.outputs[0].name.removeprefix("language_model_layers_").rpartition("_linear_")[0]: (
            op.outputs[0].shape[0]
        )
        for op in Package(bundle / "d3_E200.mlpackage").ops
        if op.kind == "linear"
    }
    one_row = {name for name, count in rows.items() if count == 1}
    assert one_row == {
        *("4_self_attn_q_proj", "4_self_attn_o_proj"),
        *("4_mlp_gate_proj", "4_mlp_up_proj", "4_mlp_down_proj"),
    }
    assert {count for name, count in rows.items() if name not in one_row} == {200}


def test_a_further_chunk_adds_two_serial_ops_to_a_layer(bundle):
    short, long = (
        Counter(op.kind for op in Package(bundle / f"d3_E{size}.mlpackage").ops)
        for size in (200, 384)
    )
    chunks, layers = 6 - 4, 2
    assert long - short == {"matmul": chunks * layers, "add": chunks * layers}


def test_the_float16_graph_keeps_to_what_the_neural_engine_is_said_to_need(half_bundle):
    ops = Package(half_bundle / "d3_E200.mlpackage").ops
    assert {output.dtype for op in ops for output in op.outputs} == {np.float16}
    assert max(len(output.shape) for op in ops for output in op.outputs) <= 4
    assert not {"cumsum", "silu", "scaled_dot_product_attention"} & {op.kind for op in ops}
    assert all(op.arguments["x"] != op.arguments["y"] for op in ops if op.kind == "matmul")


@pytest.mark.parametrize(
    ("graph", "shapes"),
    [
        ("d3_E200", {(1, TINY.heads[0], 200, 200), (1, TINY.heads[0], 1, 200)}),
        ("vision_P64", {(1, TINY.tower[3], 64, 64)}),
    ],
)
def test_attention_keeps_its_heads_off_axis_0(bundle, graph, shapes):
    """Core ML's GPU is reported to fuse attention wrongly once that axis reaches 10."""
    ops = Package(bundle / f"{graph}.mlpackage").ops
    assert {op.outputs[0].shape for op in ops if op.kind == "softmax"} == shapes


@pytest.mark.filterwarnings("ignore")  # coremltools' loader warns of its own code
def test_coremltools_reads_back_and_type_checks_what_was_saved(half_bundle):
    tools = import_coremltools()
    from coremltools.converters.mil.frontend.milproto.load import load

    for name, output in (("d3_E200", "final"), ("vision_P64", "tokens")):
        data = half_bundle / f"{name}.mlpackage/Data/com.apple.CoreML"
        spec = tools.utils.load_spec(str(data / "model.mlmodel"))
        program = load(spec, spec.specificationVersion, str(data / "weights"))
        assert [value.name for value in program.functions["main"].outputs] == [output]
        assert spec.specificationVersion == tools.target.macOS15


def test_int8_is_within_half_a_step_and_its_scales_are_never_subnormal():
    matrix = np.random.default_rng(0).standard_normal((4, 256), np.float32)
    matrix *= np.float32([[1], [300], [1e-4], [0]])
    stored = quantize(matrix)
    scales = stored.scales.astype(np.float32)
    assert (np.abs(stored.integers * scales - matrix) <= 0.57 * scales).all()
    assert np.abs(stored.integers).max(axis=1).tolist()[:2] == [127, 127]
    assert scales.min() >= np.finfo(np.float16).smallest_normal
