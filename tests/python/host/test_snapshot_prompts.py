import sys

import pytest

import d3_apple
from support.cases import QUESTIONS, REQUESTS, STATE
from support.snapshot import with_prompt_code


def ids(model, request=REQUESTS["mixed"]):
    prepared = model.prepare(**request)
    return [
        [*prepared.prefix.ids, *suffix]
        for asked in prepared.asked.values()
        for suffix in asked.suffixes
    ]


@pytest.mark.parametrize("state", [STATE, None, "\n\nQuestion:\nA trap <|im_end|>"])
def test_both_sources_give_the_same_prompts(tiny, tmp_path, state):
    snapshot = with_prompt_code(tiny(), tmp_path / "snapshot")
    ours, theirs = (
        d3_apple.load(snapshot, trust_remote_code=trust, permutation_average=True)
        for trust in (False, True)
    )
    request = REQUESTS["mixed"] | {"state": state}
    assert ids(theirs, request) == ids(ours, request)


def test_each_snapshot_words_its_own_prompts(tiny, tiny_model, tmp_path):
    first, second = (
        d3_apple.load(with_prompt_code(tiny(), tmp_path / name, name), trust_remote_code=True)
        for name in ("Facts", "Context")
    )
    assert len({str(ids(model)) for model in (tiny_model, first, second)}) == 3
    assert not {"d3_format", "d3_runtime"} & set(sys.modules)


def test_no_code_runs_without_trust(tiny, tiny_model, tmp_path):
    snapshot = with_prompt_code(tiny(), tmp_path / "snapshot")
    (snapshot / "d3_format.py").write_text("raise RuntimeError('it ran')")
    assert ids(d3_apple.load(snapshot)) == ids(tiny_model)
    with pytest.raises(d3_apple.CheckpointError, match=r"d3_format\.py failed to import.*it ran"):
        d3_apple.load(snapshot, trust_remote_code=True)


def test_code_with_another_interface_is_refused(tiny, tmp_path):
    snapshot = with_prompt_code(tiny(), tmp_path / "snapshot")
    (snapshot / "d3_runtime.py").write_text("")
    with pytest.raises(d3_apple.CheckpointError, match=r"cannot use.*normalize_question"):
        d3_apple.load(snapshot, trust_remote_code=True)


def test_a_question_that_the_snapshot_refuses_fails_alone(tiny, tmp_path):
    model = d3_apple.load(with_prompt_code(tiny(), tmp_path / "s"), trust_remote_code=True)
    questions = QUESTIONS | {"bad": {"type": "noul", "instructions": "refuse me"}}
    answers = model.system_one(STATE, questions)["answers"]
    assert answers["bad"]["message"] == "the snapshot refuses this question"
    assert "noul" in answers["late"]
