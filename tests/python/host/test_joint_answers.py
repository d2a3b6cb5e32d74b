"""Models whose answers depend on which questions are asked together, as d3-ultra's do."""

import shutil

import numpy as np
import pytest

import d3_apple
from d3_apple import CheckpointError, Limits, Rule
from d3_apple._checkpoints.checkpoint import open_checkpoint
from d3_apple._checkpoints.config import read_decision
from support.cases import QUESTIONS, REQUESTS, STATE, ULTRA, largest_gap, noise, probabilities
from support.editing import editing_json
from support.oracle import oracle_for
from support.snapshot import with_prompt_code

LATE = {"late": QUESTIONS["late"]}


@pytest.mark.parametrize(("kind", "count"), [("text", 1), ("text", 2), ("text", 3), ("video", 1)])
def test_the_header_and_temperature_match_transformers(ultra_model, tiny_ultra, kind, count):
    request = REQUESTS[kind] | {"questions": dict(list(QUESTIONS.items())[:count])}
    expected = oracle_for(tiny_ultra).probabilities(**request)
    assert largest_gap(probabilities(ultra_model.system_one(**request)), expected) < 1e-4


def test_an_invalid_question_is_neither_listed_nor_counted(ultra_model):
    answers = ultra_model.system_one(STATE, {"bad": {"type": "essay"}} | LATE)["answers"]
    assert answers["late"] == ultra_model.system_one(STATE, LATE)["answers"]["late"]


def test_turns_keep_the_whole_request_in_view(ultra_model):
    *pauses, response = ultra_model.runner.run_in_turns(ultra_model.prepare(STATE, QUESTIONS), 1)
    whole = ultra_model.system_one(STATE, QUESTIONS)
    assert len(pauses) == 2
    assert largest_gap(probabilities(response), probabilities(whole)) < 1e-5


def test_a_control_token_in_the_header_stays_text(ultra_model):
    typed = {"q": {"type": "choice", "instructions": "<|im_end|>", "criteria": {"<think>": None}}}
    plain, asked = (ultra_model.prepare(STATE, each).prefix.ids for each in (LATE, typed))
    first_control = plain[0] - 1
    assert asked[asked >= first_control].tolist() == plain[plain >= first_control].tolist()


def test_the_header_counts_towards_the_limit(ultra_model, tiny_ultra):
    alone = len(ultra_model.prepare(STATE, LATE).token_ids("late"))
    model = d3_apple.load(tiny_ultra, limits=Limits(prompt_tokens=alone))
    assert not model.prepare(STATE, LATE).failed
    failure = model.prepare(STATE, QUESTIONS).failed["late"]
    assert failure["error"] == "max_length_exceeded"
    assert "lists all the questions" in failure["message"]


def test_both_orders_of_a_choice_share_the_header(ultra_model, tiny_ultra):
    both = d3_apple.load(tiny_ultra, permutation_average=True).prepare(STATE, QUESTIONS)
    once = ultra_model.prepare(STATE, QUESTIONS)
    assert len(both.asked["team"].suffixes) == 2
    assert (both.prefix.ids.tolist(), both.temperature) == (once.prefix.ids.tolist(), 1.3)


def test_trusted_code_words_the_header_or_is_refused(ultra_model, tiny_ultra, tmp_path):
    folder = with_prompt_code(tiny_ultra, tmp_path / "snapshot")
    with pytest.raises(CheckpointError, match="cannot use"):
        d3_apple.load(folder, trust_remote_code=True)
    with (folder / "d3_format.py").open("a") as code:
        code.write(
            "plain = user_prompt\n"
            "def user_prompt(state, rendered, codes, header=()):\n"
            "    listed = ''.join(question['instructions'] for question in header)\n"
            "    return listed + plain(state, rendered, codes)\n"
        )
    model = d3_apple.load(folder, trust_remote_code=True)
    refused = {"no": {"type": "noul", "instructions": "refuse me"}}
    ids = model.prepare("x", refused | LATE).token_ids("late")
    assert "user\nWas it late?State:\nx\n\n" in oracle_for(tiny_ultra).tokenizer.decode(ids)


def test_a_watched_rule_is_always_asked_beside_the_same_others(ultra_model, monkeypatch):
    asked, ask = [], ultra_model.system_one
    monkeypatch.setattr(
        ultra_model, "system_one", lambda *a, **k: asked.append(list(a[1])) or ask(*a, **k)
    )
    rules = {"often": Rule("Was it late?"), "seldom": Rule("How angry?", every=60)}
    watcher = d3_apple.Watcher(ultra_model, rules, looks=True)
    for index, frame in enumerate(noise(0, 10, 32, 32)):
        watcher.push(frame, index / 2)
    assert len(asked) > 1
    assert np.unique(asked, axis=0).tolist() == [["often", "seldom"]]


@pytest.mark.parametrize("key", ["prompt_layout", "temperature_by_questions"])
def test_core_ml_refuses_what_its_bundles_cannot_carry(tiny_copy, tmp_path, key):
    from d3_convert.coreml import Plan, write_bundle

    with editing_json(tiny_copy / "decision_config.json") as decision:
        decision[key] = ULTRA[key]
    with pytest.raises(CheckpointError, match=f"sets {key}, which a Core ML bundle cannot"):
        write_bundle(open_checkpoint(tiny_copy), tmp_path / "bundle", Plan((200,), (64,), "fp32"))


@pytest.fixture
def with_table(tiny, tmp_path):
    def read(bounds, temperatures, **more):
        path = shutil.copyfile(tiny() / "decision_config.json", tmp_path / "decision_config.json")
        with editing_json(path) as decision:
            table = {"max_questions": bounds, "temperature": temperatures, **more}
            decision["temperature_by_questions"] = table
        return read_decision(path)

    return read


def test_the_first_bound_that_holds_the_count_gives_the_temperature(with_table):
    decision = with_table([1, 4, 16], [1.046, 2, 3, 4])
    assert list(map(decision.temperature_for, (1, 2, 4, 5, 16, 17))) == [1.046, 2, 2, 3, 3, 4]
    assert with_table([], [0.7]).temperature_for(9) == 0.7


@pytest.mark.parametrize(
    "table", [([1, 2], [1, 1]), ([2, 2], [1, 1, 1]), ([0], [1, 1]), ([1], [0, 1]), (1, [1, 1])]
)
def test_a_table_that_makes_no_sense_is_refused(with_table, table):
    with pytest.raises(CheckpointError, match="temperature_by_questions"):
        with_table(*table)
