"""`coreml-sim` against Apple's Core AI runtime: two executors of the same saved graphs."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import d3_apple
from d3_apple._backends.coreml.sim import Simulator
from d3_apple._backends.coreml.sim.ops import OPS
from d3_apple._backends.coreml.sim.package import Package
from d3_apple._tools.architectures import TINY
from d3_apple._tools.synthetic import train_tokenizer, write_random_checkpoint
from support.cases import CORPUS, QUESTIONS, REQUESTS, largest_gap, probabilities
from support.op_forms import FORMS

# Core AI is slow in float16 on a CPU, so this is the least that has each kind of layer: the delta
# rule over three chunks, attention for every token, and attention for the last token alone.
MODEL = replace(TINY, layers="dAA")
REQUEST = REQUESTS["video"] | {"questions": {"anger": QUESTIONS["anger"]}}
TEXT, TOWER, LOOK = "d3_E192", "vision_P64", "look_E256"
RULES = """
[rules.anger]
question = "How angry?"
levels = ["calm", "sore", "livid"]
level = "sore"

[rules.late]
question = "Was it late?"
"""
# An int8 text graph computes in float16, which the two executors round in different places.
ALLOWED = {("fp32", TEXT): 1e-4, ("fp32", TOWER): 1e-4, ("int8", TEXT): 0.03}
ALLOWED |= {("rules", LOOK): 1e-4, ("rules", TOWER): 1e-4}


@dataclass
class Call:
    """One run of a graph on Core AI."""

    graph: Path
    inputs: dict
    output: np.ndarray

    def distance(self):
        """Of the simulator's output from Core AI's, as a share of its length."""
        (ours,) = Simulator().predict(self.graph, self.inputs).values()
        return np.linalg.norm(ours - self.output) / np.linalg.norm(self.output)


@dataclass
class Run:
    bundle: Path
    probabilities: dict
    calls: list

    def distance(self, graph):
        return max(call.distance() for call in self.calls if call.graph.stem == graph)


def ask(bundle):
    with d3_apple.load(bundle, "coreml-sim") as model:
        two = {"state": None, "questions": {key: QUESTIONS[key] for key in model.info.rules}}
        return probabilities(model.system_one(**REQUEST | two if model.info.rules else REQUEST))


@pytest.fixture(scope="module")
def on_core_ai(tmp_path_factory, coreml_bundle):
    """`on_core_ai(weights)` is a whole request, with each call of a graph answered by Core AI.

    "rules" stands for a float32 bundle with a look graph, and a tower stored in float16.
    """
    core_ai = pytest.importorskip("support.core_ai", reason="coreai-core has no wheel here")
    folder = tmp_path_factory.mktemp("core-ai") / "model"
    write_random_checkpoint(folder, MODEL.config(), tokenizer=train_tokenizer(CORPUS))

    @functools.cache
    def run(weights):
        calls, scratch = [], tmp_path_factory.mktemp(weights)

        def predict(_, graph, inputs):
            outputs = child.submit(core_ai.predict, graph, dict(inputs), scratch).result()
            calls.append(Call(graph, inputs, *outputs.values()))
            return outputs

        if weights == "rules":
            (rules := scratch / "rules.toml").write_text(RULES)
            bundle = coreml_bundle(folder, "fp32", (256,), (64,), compact=True, rules=rules)
        else:
            bundle = coreml_bundle(folder, weights, (192,), (64,))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Simulator, "predict", predict)
            return Run(bundle, ask(bundle), calls)

    # It is a beta, and native: a crash must end only these tests.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        yield run


@pytest.mark.parametrize(("weights", "graph"), ALLOWED)
def test_each_graph_gives_the_same_output(on_core_ai, weights, graph):
    assert on_core_ai(weights).distance(graph) < ALLOWED[weights, graph]


@pytest.mark.parametrize(("weights", "allowed"), [("fp32", 1e-4), ("int8", 0.04), ("rules", 1e-4)])
def test_a_whole_request_gets_the_same_answers(on_core_ai, weights, allowed):
    run = on_core_ai(weights)
    assert largest_gap(ask(run.bundle), run.probabilities) < allowed


def test_the_graphs_use_every_op_that_is_not_held_to_pytorch_instead(on_core_ai):
    graphs = {call.graph for weights, _ in ALLOWED for call in on_core_ai(weights).calls}
    assert {op.kind for graph in graphs for op in Package(graph).ops} == set(OPS) - set(FORMS)


@pytest.mark.parametrize(
    ("weights", "graph", "op", "factor"),
    [
        ("fp32", TEXT, "sigmoid", 1.01),
        ("fp32", TEXT, "softplus", 1.01),
        ("fp32", TOWER, "gelu", 1.01),
        ("fp32", TOWER, "softmax", 1.01),
        ("int8", TEXT, "constexpr_blockwise_shift_scale", 1.05),
    ],
)
def test_a_bug_planted_in_the_simulator_shows(on_core_ai, monkeypatch, weights, graph, op, factor):
    run, right = on_core_ai(weights), OPS[op]
    monkeypatch.setitem(OPS, op, lambda **arguments: right(**arguments) * np.float32(factor))
    assert run.distance(graph) > ALLOWED[weights, graph]
