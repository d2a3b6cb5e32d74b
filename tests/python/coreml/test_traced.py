"""`coreml-sim` on graphs that are not ours: each form of an op, then a whole traced bundle."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import d3_apple
import support
from d3_apple._backends.coreml.sim.interpreter import Interpreter
from d3_apple._backends.coreml.sim.ops import OPS
from d3_apple._backends.coreml.sim.package import listed_ops
from d3_apple._tools.architectures import TINY
from d3_apple._tools.synthetic import train_tokenizer, write_random_checkpoint
from support.cases import CORPUS, QUESTIONS, REQUESTS, largest_gap, probabilities
from support.op_forms import FORMS
from support.oracle import Oracle

ASKED = [
    REQUESTS["video"] | {"questions": {"anger": QUESTIONS["anger"]}},
    {"state": "It came late.", "questions": {"late": QUESTIONS["late"]}},
]


@pytest.mark.parametrize(("weights", "dtype"), [("fp32", np.float32), ("fp16", np.float16)])
def test_each_form_is_pytorchs(small_graph, weights, dtype):
    """All in one package, since saving one takes half a second."""
    forms = {f"for_{op}_{n}": (op, *form) for op in FORMS for n, form in enumerate(FORMS[op])}
    inputs = {name: x for name, (_, x, _, _) in forms.items()}
    exact = {name: torchs(torch.from_numpy(x)).numpy() for name, (_, x, _, torchs) in forms.items()}

    def build(graph, **given):
        flat = []
        for name, (op, _, arguments, _) in forms.items():
            x = given[name]
            operands = {"ref_tensor" if op == "fill_like" else "x": x}
            if op == "stack":
                operands = {"values": [x, graph.mul(x=x, y=-1.0)]}
            made = getattr(graph, op)(**operands, **arguments)
            assert made.shape == exact[name].shape, name  # to which the interpreter holds its own
            same_type = graph.cast(x=made, dtype=weights) if op == "cast" else made
            flat.append(graph.reshape(x=same_type, shape=[-1]))
        return graph.join(flat)

    path = small_graph(build, inputs, weights=weights)
    assert dict(listed_ops(path)).keys() >= FORMS.keys()
    result = Interpreter(path)(inputs)["out"]
    np.testing.assert_array_equal(result, result.astype(dtype))
    ends, within = np.cumsum([one.size for one in exact.values()]), 4 * np.finfo(dtype).eps
    for name, ours in zip(forms, np.split(result, ends[:-1]), strict=True):
        np.testing.assert_allclose(ours, exact[name].ravel(), within, 1e-7, err_msg=name)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    config = replace(TINY, layers="dA", tower=(1, *TINY.tower[1:])).config()
    folder = tmp_path_factory.mktemp("traced") / "model"
    return write_random_checkpoint(folder, config, tokenizer=train_tokenizer(CORPUS))


@pytest.fixture(scope="module")
def traced(checkpoint, coreml_bundle):
    """The published layout, around graphs that our converter had no part in."""
    ours, folder = coreml_bundle(checkpoint, "fp16", (192,), (64,)), checkpoint.parent / "lite"
    folder.mkdir()
    for name in ("embeddings.f16", "pos_embed.f32", "readout.f32", "tokenizer.json"):
        shutil.copy(ours / name, folder)
    config = json.loads((ours / "coreml_config.json").read_text())
    del config["d3_apple"]
    (folder / "coreml_config.json").write_text(json.dumps(config))
    command = [sys.executable, "-m", "support.traced", checkpoint, folder, "192", "64"]
    done = subprocess.run(command, cwd=Path(support.__file__).parents[1], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    return folder


@pytest.fixture(scope="module")
def gap(checkpoint, traced):
    """`gap()` is how far the traced bundle's answers are from Transformers'."""
    oracle = Oracle(checkpoint)
    expected = [oracle.probabilities(**request) for request in ASKED]

    def measure():
        with d3_apple.load(traced, "coreml-sim") as model:
            found = [probabilities(model.system_one(**request)) for request in ASKED]
        return max(map(largest_gap, found, expected))

    return measure


def test_a_traced_int8_bundle_answers_as_transformers_does(traced, gap):
    ops = dict(listed_ops(traced / "d3_E192.mlpackage")).keys()
    assert ops >= FORMS.keys() - {"cast"} | {"constexpr_blockwise_shift_scale"}
    assert gap() < 0.04


def test_a_convolution_read_backwards_shows(gap, monkeypatch):
    conv = OPS["conv"]
    monkeypatch.setitem(OPS, "conv", lambda weight, **rest: conv(weight=weight[..., ::-1], **rest))
    assert gap() > 0.04


def test_an_unknown_op_is_named_when_the_bundle_opens(bundle_copy, small_graph):
    package = bundle_copy / "vision_P400.mlpackage"
    shutil.rmtree(package)
    small_graph(lambda graph, x: graph.sin(x=graph.cumsum(x=x)), {"x": np.ones(4)}).rename(package)
    with pytest.raises(d3_apple.BackendError, match=r"vision_P400.* does not know cumsum, sin"):
        d3_apple.load(bundle_copy, "coreml-sim")
