import json
from dataclasses import fields, replace

import numpy as np
import pytest
from PIL import Image

import d3_apple
from d3_apple._backends.base import BackendOptions, Optimizations
from d3_apple._backends.mlx.parameters import Linear
from d3_apple._checkpoints import hub
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_apple._checkpoints.config import ATTENTION_MODES, read_config
from d3_apple._host.local import HostOptions, LocalModel
from d3_apple._load import open_backend
from d3_apple._tools.architectures import PUBLISHED, TINY
from d3_apple._tools.bench import arithmetic, report, under_test, workloads
from d3_apple._tools.bench.results import STAGES, Run, Variant, summarise
from d3_apple._tools.bench.torch_backend import TorchBackend
from d3_apple._tools.bench.variant import Session
from d3_apple._tools.bench.watching import watch_clip
from d3_apple._tools.synthetic import train_tokenizer, write_random_checkpoint
from support.cases import QUESTIONS, REQUESTS, STATE, largest_gap, probabilities


@pytest.mark.parametrize("mode", ATTENTION_MODES)
def test_the_torch_baseline_computes_the_same_answers(tiny, mode):
    checkpoint = open_checkpoint(tiny(mode))
    baseline = LocalModel(checkpoint.parts, TorchBackend(checkpoint, "float32"), HostOptions())
    ours = d3_apple.load(tiny(mode), dtype="float32")
    for request in (REQUESTS["mixed"], {"questions": {"late": QUESTIONS["late"]}}):
        answers = [probabilities(model.system_one(**request)) for model in (baseline, ours)]
        assert largest_gap(*answers) < 1e-4


def test_the_count_for_a_look_at_full_size(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(PUBLISHED["d3-edge"].config()))
    config, suffixes = read_config(tmp_path / "config.json"), range(42, 50)

    def count(mode, optimizations):
        return arithmetic.text_flops(config.text, mode, 252, suffixes, optimizations) / 1e9

    assert arithmetic.vision_flops(config.vision, 91) / 1e9 == pytest.approx(70, rel=0.02)
    assert count(ATTENTION_MODES[0], arithmetic.PADDED_BATCH) == pytest.approx(1215, rel=0.02)
    assert count(ATTENTION_MODES[0], Optimizations()) == pytest.approx(934, rel=0.02)
    assert count("prefix_bidir", Optimizations()) == pytest.approx(286, rel=0.02)


@pytest.mark.parametrize("mode", ATTENTION_MODES[:2])
@pytest.mark.parametrize("off", [None, *(field.name for field in fields(Optimizations)[:3])])
def test_the_count_follows_what_the_backend_multiplies(tmp_path, monkeypatch, mode, off):
    # So wide that projections are nearly all of the work.
    folder = write_random_checkpoint(tmp_path, replace(TINY, mlp=3072).config(), mode)
    optimizations, done = Optimizations(**{off: False} if off else {}), []
    for method in (Linear.__call__, Linear.onto):

        def counting(self, *inputs, project=method):
            done.append(2 * len(inputs[-1]) * self.weight.size)
            return project(self, *inputs)

        monkeypatch.setattr(Linear, method.__name__, counting)
    _, parts, engine = open_backend(folder, "mlx", BackendOptions(optimizations=optimizations))
    model = LocalModel(parts, engine, HostOptions())
    prepared = model.prepare(STATE, QUESTIONS)
    model.run(prepared)
    shared = prepared.prefix.state_length
    suffixes = [len(prepared.token_ids(key)) - shared for key in QUESTIONS]
    counted = arithmetic.text_flops(
        open_checkpoint(folder).config.text, mode, shared, suffixes, optimizations
    )
    assert sum(done) < counted < 1.1 * sum(done)


def test_workloads_have_their_stated_sizes(tmp_path):
    tokenizer = train_tokenizer(workloads.CORPUS)
    model = d3_apple.load(write_random_checkpoint(tmp_path, TINY.config(), tokenizer=tokenizer))

    def prepare(name):
        request = next(workloads.WORKLOADS[name].arrivals(tmp_path))()
        return model.prepare(**{"state": None} | request)

    look, questions, image = map(prepare, ("look", "questions", "picture"))
    assert [pair.grid for pair in look.visuals[0].pairs] == [(7, 13), (7, 13)]
    assert [285 < len(look.token_ids(key)) < 310 for key in look.asked] == [True] * 8
    assert len(questions.asked) == 16
    assert 290 < questions.prefix.state_length - 44 < 310
    assert (image.visuals[0].tokens, len(image.asked)) == (1600, 4)
    assert len(prepare("options").asked["team"].question.keys) == 40


@pytest.mark.parametrize(
    ("workload", "without", "encoded"),
    [("look", [], 2), ("sliding-look", [], 1), ("sliding-look", ["pair_cache"], 2)],
)
def test_caches_are_cold_unless_the_workload_slides(tiny, tmp_path, workload, without, encoded):
    session = Session(Variant("ours", str(tiny()), without=without), workload, tmp_path)
    session.run()
    batches, encode = [], session.model.runner.pair_cache._encode
    session.model.runner.pair_cache._encode = lambda pairs: (
        batches.append(len(pairs)) or encode(pairs)
    )
    session.run()
    assert batches == [encoded]


def test_percentiles_and_the_share_of_the_matmul_rate():
    runs = [Run(seconds, dict.fromkeys(STAGES, 1), 600) for seconds in np.arange(11, 0, -1.0)]
    summary = summarise(runs, 1, matmul_rate=200)
    assert (summary["p50"], summary["p90"], summary["share_of_matmul_rate"]) == (6, 10, 0.5)


def test_the_command_measures_each_variant_in_turn(d3, tiny, tmp_path):
    chart = tmp_path / "chart.png"
    options = ("--runs", 2, "--without", "pack", "--chart", chart, "--json")
    done = d3("bench", "look", "--model", tiny(), *options)
    results = json.loads(done.out)
    ours, other = results["workloads"]["look"].values()
    assert list(results["workloads"]["look"]) == ["mlx", "without pack"]
    assert (ours["runs"], list(ours["stages"])) == (2, list(STAGES))
    assert 0 < ours["flops"] < other["flops"]
    assert sum(ours["stages"].values()) <= ours["p50"] <= ours["p90"]
    assert ours["peak_bytes"] > 10**7
    with Image.open(chart) as drawn:
        assert drawn.width == 880
    results["workloads"]["look"]["small"] = {"refusal": "too long"}
    lines = report.markdown(results).splitlines()
    assert "- small refused look: too long" in lines
    assert [line.split("|")[2].strip() for line in lines[-2:]] == ["mlx", "without pack"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lok"], "'lok' is not one of text"),
        (["--against", "jax"], "'jax' is not one of mlx-vlm"),
        (["--without", "wire-memory"], "off unless D3_WIRE_MEMORY=1"),
        (["--chart", "out.doc"], ".png or .svg"),
        (["--attention-mode", "causal"], "add --random-weights"),
        (["--random-weights"], "random weights come in these sizes"),
        (["text", "--dtype", "int8"], "no dtype 'int8'"),
    ],
)
def test_a_mistake_takes_one_line(d3, tiny, arguments, message):
    done = d3("bench", "--model", tiny(), *arguments)
    assert done.status != 0
    assert [message in line for line in done.err.splitlines()] == [True]


def test_random_weights_stand_in_for_a_failed_download_and_say_so(tmp_path, monkeypatch):
    def fail(*_):
        raise d3_apple.CheckpointError("no network")

    monkeypatch.setattr(hub, "locate", fail)
    monkeypatch.setitem(PUBLISHED, "d3-edge", TINY)
    said = []
    found = under_test.find("d3-edge", None, False, None, tmp_path, said.append)
    assert said[0].startswith("no network; using random weights")
    assert found.title.startswith("random weights of d3-edge's size")
    assert d3_apple.load(found.folder).name == "d3-edge"


def test_a_watch_is_priced_by_the_second_with_every_pass_that_it_takes():
    asked = []

    def measure(request):
        asked.append(len(request["questions"]))
        return Run(1, dict.fromkeys(STAGES, 0.25), 300 * asked[-1])

    lazy = watch_clip(d3_apple.ModelInfo(), measure, 3, lazy=True)
    assert (asked.count(8), set(asked), lazy.flops) == (10, {2, 8}, 10 * sum(asked))
    assert watch_clip(d3_apple.ModelInfo(), measure, 3, lazy=False).flops == 2400
