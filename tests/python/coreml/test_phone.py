"""Format 2: `--preset phone`, and with `--rules` the look graph."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import d3_apple
from d3_apple._backends.coreml.sim.package import Package
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_apple._checkpoints.coreml_bundle import BUNDLE_MODES, is_complete_bundle, open_bundle
from d3_apple._checkpoints.shapes import EMBEDDINGS
from d3_apple._checkpoints.weights import Weights
from d3_apple._host.prompts.tokenizer import Tokenizer
from d3_apple._sample import DEMO_VIDEO
from d3_apple._tools.architectures import TINY
from d3_apple._tools.synthetic import train_tokenizer, write_random_checkpoint
from d3_apple._watch.rules import question_of, table_of
from d3_convert.coreml import PRESETS
from d3_convert.coreml.needs import needs_of
from d3_convert.coreml.rounding import quantize
from support.cases import CORPUS, REQUESTS, largest_gap, noise, probabilities

RULES = """
[rules.ball]
question = "Is there a ball?"

[rules.blue]
question = "What colour is the ball?"
options = ["red", "green", "blue", "none"]
option = "blue"
when = "ball"
hold = 1

[rules.late]
question = "Was it late?"
yes = "It came after the day"
no = "It did not"
every = 3

[rules.anger]
question = "How angry?"
levels = ["calm", "sore", "livid"]
level = "sore"
state = { order = 58821, price = 1.0 }
crop = [0.5, 0, 1, 1]
"""
CLIP = noise(1, 4, 64, 96)
MEDIA = {
    "none": {},
    "largest": {"videos": [noise(2, 4, 128, 128)]},
    "tall, and late": {"videos": [d3_apple.Video(noise(3, 3, 160, 32), [0, 34.5, 6789])]},
    "image": {"images": [noise(4, 96, 128)]},
}
# Delta layers on each side of the fork, attention that shares the prefix, and each kind of last
# layer. The number is the most questions of a call.
SHAPES = [
    (BUNDLE_MODES[0], "dAdA", 8),
    ("causal", "AdA", 8),
    ("causal", "d", 2),
    ("causal", "A", 1),
]
STORED = Path(__file__).with_name("format_2")


@pytest.fixture(scope="module")
def rule_file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("rules") / "rules.toml").write_text(RULES)
    return path


@pytest.fixture(scope="module")
def questions(rule_file):
    return {name: question_of(rule) for name, rule in d3_apple.read_rules(rule_file).items()}


@pytest.fixture(scope="module")
def for_rules(coreml_bundle, rule_file):
    return coreml_bundle("sample", "int8", (), (320,), compact=True, rules=rule_file)


@pytest.fixture
def model(for_rules):
    with d3_apple.load(for_rules, "coreml-sim") as model:
        yield model


def count_looks(model, monkeypatch):
    calls, predict = [], model.engine.runtime.predict

    def counted(graph, inputs):
        calls.extend([graph] * ("suffixes" in inputs))
        return predict(graph, inputs)

    monkeypatch.setattr(model.engine.runtime, "predict", counted)
    return calls


def with_int8_embeddings(folder, max_pixels=None):
    """On MLX. The tower needs no rounding here: float16 holds its bfloat16 weights to 3e-8."""
    rows = Weights.rows
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Weights, "rows", lambda *given: quantize(rows(*given)).values())
        return d3_apple.load(folder, "mlx", max_pixels, dtype="float32")


@pytest.mark.parametrize(("mode", "layers", "most"), SHAPES)
def test_the_look_graph_equals_single_prompts(
    tmp_path, coreml_bundle, rule_file, questions, monkeypatch, mode, layers, most
):
    monkeypatch.setattr("d3_convert.coreml.needs.MOST_PROMPTS", most)
    config = replace(TINY, layers=layers, tower=(1, 32, 64, 2)).config()
    write_random_checkpoint(tmp_path, config, mode, tokenizer=train_tokenizer(CORPUS))
    bundle = coreml_bundle(tmp_path, "fp32", (), (64,), compact=True, rules=rule_file)
    look, single = (
        d3_apple.load(bundle, "coreml-sim", 128**2),
        with_int8_embeddings(tmp_path, 128**2),
    )
    state = d3_apple.read_rules(rule_file)["anger"].state
    # Six frames push the prefix's end into the room that a short question leaves.
    long = {"videos": [noise(5, 6, 128, 128)], "questions": {"ball": questions["ball"]}}
    assert len(look.prepare(None, **long).prefix.ids) > open_bundle(bundle).look.prefix_tokens
    for request in [*MEDIA.values(), MEDIA["largest"] | {"state": state}, long]:
        request = {"questions": questions} | request
        theirs = {}
        for key, question in request["questions"].items():
            theirs |= probabilities(single.system_one(**request | {"questions": {key: question}}))
        assert largest_gap(probabilities(look.system_one(**request)), theirs) < 1e-4


def test_a_phone_bundle_asks_anything_and_is_stored_in_half_the_room(tiny, bundle, coreml_bundle):
    phone = coreml_bundle(tiny(), "fp32", (200,), (64,), compact=True)
    models = d3_apple.load(phone, "coreml-sim"), with_int8_embeddings(tiny())
    ours, theirs = (probabilities(model.system_one(**REQUESTS["video"])) for model in models)
    assert largest_gap(ours, theirs) < 1e-4

    ids = np.arange(models[0].parts.vocab_size)
    rows = open_checkpoint(tiny()).weights.rows(EMBEDDINGS, ids)
    half_a_step = np.abs(rows).max(axis=1, keepdims=True) / 254
    assert (np.abs(open_bundle(phone).embed(ids) - rows) <= 1.01 * half_a_step).all()

    tower = Package(phone / "vision_P64.mlpackage")
    assert {output.dtype for op in tower.ops for output in op.outputs} == {np.float32}
    weights = "vision_P64.mlpackage/Data/com.apple.CoreML/weights/weight.bin"
    assert (phone / weights).stat().st_size < 0.55 * (bundle / weights).stat().st_size

    configs = (json.loads((each / "coreml_config.json").read_text()) for each in (bundle, phone))
    assert [config["d3_apple"]["format_version"] for config in configs] == [1, 2]
    assert is_complete_bundle(phone)


def test_the_first_bundle_of_format_2_still_opens():
    """Never make it again. It is two layers of random weights, converted for the rules above."""
    then = json.loads(STORED.with_suffix(".json").read_text())
    with d3_apple.load(STORED, "coreml-sim") as model:
        rules = d3_apple.Watcher(model)._evaluator._rules
        asked = {name: question_of(rule) for name, rule in rules.items()}
        now = model.system_one(rules["anger"].state, asked, videos=[CLIP])
    assert largest_gap(probabilities(now), then) < 5e-3


def test_the_specification_gives_the_look_graphs_shapes():
    bundle, text = (
        open_bundle(STORED),
        (Path(__file__).parents[3] / "mlpackages/README.md").read_text(),
    )
    sizes = dict(zip("QAS", vars(bundle.look).values(), strict=True))
    sizes |= {
        "L": bundle.look.tokens,
        "H": bundle.embed.table.shape[1],
        "R": bundle.rope.rotary_dim,
    }
    rows = re.findall(
        r"^\| (`.+`) \| `\[(.+)\]` \|", text.partition("## Format 2")[2], re.MULTILINE
    )
    said = {
        name.strip("`"): tuple(sizes[letter] for letter in shape.split(", "))
        for names, shape in rows
        for name in names.split(", ")
    }
    graph = Package(STORED / f"look_E{sizes['L']}.mlpackage")
    assert said == {each.name: each.shape for each in (*graph.inputs, *graph.ops[-1].outputs)}


def test_any_subset_takes_one_call_and_gets_the_same_answers(model, questions, monkeypatch):
    everything = probabilities(model.system_one(None, questions, videos=[CLIP]))
    calls = count_looks(model, monkeypatch)
    for names, count in (["late"], 1), (["late", "ball", "blue"], 1), (list(questions), 2):
        calls.clear()
        response = model.system_one(None, {name: questions[name] for name in names}, videos=[CLIP])
        assert largest_gap(probabilities(response), {n: everything[n] for n in names}) < 1e-6
        assert len(calls) == count


def test_a_server_does_not_split_a_call_to_take_turns(model, questions):
    prepared = model.prepare(None, questions)
    [(scene, suffixes)] = prepared.passes.items()
    assert [len(turn) for turn in model.runner._turns(scene, suffixes, tokens=1)] == [3, 1]


@pytest.mark.parametrize(("rules", "a_call"), [(1, 1), (8, 8), (9, 5), (16, 8), (17, 6)])
def test_a_call_has_at_most_eight_questions_and_few_to_spare(tiny_model, rules, a_call):
    named = {str(n): d3_apple.Rule(f"Are there {n}?") for n in range(rules)}
    parts, plan = tiny_model.parts, replace(PRESETS["phone"], text_buckets=(), rules=named)
    tokenizer = Tokenizer(parts.tokenizer_path, parts.added_tokens)
    assert needs_of(parts, tokenizer, plan).look.questions == a_call


def test_attention_has_only_the_prompts_on_its_first_axis(for_rules):
    [graph] = for_rules.glob("look_E*.mlpackage")
    assert {op.outputs[0].shape[0] for op in Package(graph).ops if op.kind == "softmax"} == {3}


def test_what_it_cannot_ask_says_to_convert_again(model, questions):
    others = {"words": "Is the zebra quiet?", "length": "Is there a ball?" + " ball" * 40}
    asked = {key: {"type": "noul", "instructions": text} for key, text in others.items()}
    answers = model.system_one(None, {**asked, "ball": questions["ball"]})["answers"]
    assert "noul" in answers.pop("ball")
    [answers["state"]] = model.system_one("Zebra", {"q": questions["ball"]})["answers"].values()
    long = model.system_one(None, questions, videos=[noise(0, 12, 256, 320)])
    answers["frames"] = long["answers"]["ball"]
    assert all("convert again" in answer["message"] for answer in answers.values())
    assert "this state" in answers["state"]["message"]
    errors = [answer["error"] for answer in answers.values()]
    assert errors == ["invalid_question"] * 3 + ["max_length_exceeded"]


def test_a_watch_needs_no_rules_but_the_bundles(d3, for_rules, rule_file, sample_model):
    pixels = 160 * 128
    done = d3(
        "watch", DEMO_VIDEO, "-m", for_rules, "--backend", "coreml-sim", "--json",
        "--max-pixels", pixels,
    )  # fmt: skip
    ours = [json.loads(line) for line in done.out.splitlines()]
    theirs = list(d3_apple.watch(sample_model, DEMO_VIDEO, rule_file, max_pixels=pixels))

    def known(events):
        said = [(event["event"], event["rule"], event["time"]) for event in events]
        return [each for each in said if each[1] in ("ball", "blue")]

    assert done.status == 0
    assert known(ours) == known(theirs) != []


def test_it_carries_its_rules_whole(model, rule_file, sample_model):
    assert d3_apple.Watcher(model)._evaluator._rules == d3_apple.read_rules(rule_file)
    with pytest.raises(d3_apple.RequestError, match="give some rules"):
        d3_apple.Watcher(sample_model)


def test_hold_is_stored_as_an_integer():
    assert json.dumps(table_of(d3_apple.Rule("?", hold=3.0))) == '{"question": "?", "hold": 3}'


def test_compare_asks_it_its_own_rules(d3, for_rules):
    done = d3("compare", "sample,dtype=float32", f"{for_rules},backend=coreml-sim", "--json")
    result = json.loads(done.out)
    assert (result["refused"], list(result["kinds"])) == ([], ["video"])
    assert result["candidate"]["precision"] == "float16 with int8 weights, int8 embeddings"


def test_one_wrong_question_fails_the_reference(model, questions, monkeypatch):
    predict = model.engine.runtime.predict

    def faulty(graph, inputs):
        return {"final": predict(graph, inputs)["final"] * np.float32([[1], [1], [1.12]])}

    monkeypatch.setattr(model.engine.runtime, "predict", faulty)
    with pytest.raises(d3_apple.BackendError, match="misses its recorded reference"):
        model.system_one(None, questions)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda ours: ours["look"].update(questions=0), "questions"),
        (lambda ours: ours["embedding_ids"].reverse(), "ascending"),
        (lambda ours: ours["embedding_ids"].pop(), "embeddings.i8 has"),
        (lambda ours: ours["reference"]["look"]["suffix_ids"].pop(), "does not fit"),
        (lambda ours: ours.update(rules=["ball"]), "Expected `object`"),
    ],
)
def test_a_damaged_config_is_named(for_rules, tmp_path, change_config, edit, message):
    copy = shutil.copytree(for_rules, tmp_path / "copy")
    change_config(copy, lambda config: edit(config["d3_apple"]))
    with pytest.raises(d3_apple.CheckpointError, match=message):
        open_bundle(copy)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--rules needs --preset phone"),
        (["--preset", "phone", "--text-buckets", "256,512"], "give --text-buckets one size"),
        (["--preset", "phone", "--text-buckets", "64"], "tokens before any frame"),
    ],
)
def test_flags_that_do_not_suit_the_rules(d3, rule_file, tmp_path, flags, message):
    done = d3("convert", "coreml", "sample", "-o", tmp_path / "out", "--rules", rule_file, *flags)
    assert done.status != 0
    assert message in done.err
    assert not (tmp_path / "out").exists()
