import enum
import json
import math

import numpy as np
import pytest

from d3_apple import LimitError, Limits, RequestError
from d3_apple._core.questions import make_answer, parse_question
from d3_apple._host.prompts.template import OwnTemplate
from support import golden

FINE = {"type": "noul", "instructions": "Was it late?"}
CHOICE_COUNT = "choice criteria must map 1 to 255 option keys to descriptions"
CHOICE_KEYS = "choice option keys must be nonempty strings"
NOUL_KEYS = 'noul criteria may only describe "false" and "true"'
SCORE_COUNT = "score criteria must be an ordered list of 2 to 10 levels"
SCORE_LEVELS = "score levels must be distinct and nonempty"


def parse(kind, criteria=None, instructions=None):
    question = {"type": kind, "criteria": criteria, "instructions": instructions}
    return parse_question(question, Limits())


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ("Is it?", "a question is an object with a type"),
        ({}, "unsupported question type None (choice, noul or score)"),
        ({"type": "essay"}, "unsupported question type 'essay' (choice, noul or score)"),
        ({"type": ["noul"]}, "unsupported question type ['noul'] (choice, noul or score)"),
        ({"type": "choice"}, CHOICE_COUNT),
        ({"type": "choice", "criteria": ["a", "b"]}, CHOICE_COUNT),
        ({"type": "choice", "criteria": dict.fromkeys(map(str, range(256)))}, CHOICE_COUNT),
        ({"type": "choice", "criteria": {"": "x"}}, CHOICE_KEYS),
        ({"type": "choice", "criteria": {1: "x"}}, CHOICE_KEYS),
        ({"type": "noul", "criteria": {"yes": "x"}}, NOUL_KEYS),
        ({"type": "noul", "criteria": ["no", "yes"]}, NOUL_KEYS),
        ({"type": "score", "criteria": ["only"]}, SCORE_COUNT),
        ({"type": "score", "criteria": list(range(11))}, SCORE_COUNT),
        ({"type": "score", "criteria": "abc"}, SCORE_COUNT),
        ({"type": "score", "criteria": ["1", 1]}, SCORE_LEVELS),
        ({"type": "score", "criteria": ["", "x"]}, SCORE_LEVELS),
        (
            {"type": "noul", "instructions": math.nan},
            "instructions holds nan, which JSON cannot express",
        ),
        (
            {"type": "choice", "criteria": {"a": {1, 2}}},
            "criteria holds a set, which JSON cannot express",
        ),
    ],
)
def test_a_bad_question_fails_alone(tiny_model, question, message):
    answers = tiny_model.system_one("x", {"bad": question, "fine": FINE})["answers"]
    kind = question.get("type") if isinstance(question, dict) else None
    assert answers["bad"] == {"type": kind, "error": "invalid_question", "message": message}
    assert 0 < answers["fine"]["noul"] < 1


def test_a_failed_answer_is_always_json(tiny_model):
    response = tiny_model.system_one("x", {"bad": {"type": object()}, "nan": {"type": math.nan}})
    assert [answer["type"] for answer in response["answers"].values()] == [None, None]
    assert response["usage"]["input_tokens"] == 0
    json.dumps(response, allow_nan=False)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"questions": None}, "nonempty mapping"),
        ({"questions": {}}, "nonempty mapping"),
        ({"questions": [FINE]}, "nonempty mapping"),
        ({"questions": {"": FINE}}, "nonempty strings, not ''"),
        ({"questions": {3: FINE}}, "nonempty strings, not 3"),
        ({"state": {"a": [math.inf]}}, "the state holds inf"),
        ({"state": b"bytes"}, "the state holds a bytes"),
        ({"state": {(1, 2): 3}}, "the state holds a tuple"),
        ({"state": "half \ud83d"}, r"the state holds U\+D83D"),
        ({"state": [10**5000]}, "too long to print"),
        ({"images": "photo.jpg"}, "list"),
    ],
)
def test_a_bad_request_is_a_value_error(tiny_model, request_, message):
    with pytest.raises(RequestError, match=message) as caught:
        tiny_model.system_one(**{"questions": {"q": FINE}} | request_)
    assert isinstance(caught.value, ValueError)


def test_a_state_that_holds_itself_is_refused(tiny_model):
    state = []
    state += [state, state]
    with pytest.raises(LimitError, match="json_depth"):
        tiny_model.system_one(state, {"q": FINE})


@pytest.mark.parametrize(
    ("state", "text"),
    [
        (None, "(empty)"),
        ("", "(empty)"),
        (" as is\n", " as is\n"),
        ({}, "{}"),
        (0, "0"),
        (False, "false"),
        ({"z": [1.0, 1e-5, 1e16], "a": "é/한"}, '{"z": [1.0, 1e-05, 1e+16], "a": "é/한"}'),
    ],
)
def test_states_are_worded_as_in_training(state, text):
    assert OwnTemplate("AB").state_block(state) == f"State:\n{text}"


@pytest.mark.parametrize(
    ("question", "options"),
    [
        (parse("choice", {"b": None, "a": "", "c": {"k": 1}}), 'A: b\nB: a: \nC: c: {"k": 1}'),
        (parse("noul", {"true": "Open", "false": ""}, []), "A: No / false\nB: Open"),
        (parse("score", ["low", {"z": 1, "a": 2}], 0), 'A: low\nB: {"z": 1, "a": 2}'),
    ],
)
def test_questions_are_worded_as_in_training(question, options):
    assert OwnTemplate("ABC").question_block(question) == (
        f"Question:\nChoose the best matching option.\n\nOptions:\n{options}\n\n"
        "Reply with only the code of the best option."
    )


def test_answers_have_the_published_keys_in_order():
    entropy = -(0.75 * math.log(0.75) + 0.25 * math.log(0.25))
    score = make_answer(parse("score", ["low", {"z": "é", "a": 2}]), [1, 3])
    assert list(score.items()) == [
        ("type", "score"),
        ("score", 0.75),
        ("probabilities", {"0": 0.25, "1": 0.75}),
        ("confidence", pytest.approx(1 - entropy / math.log(2))),
        ("legend", {"0": "low", "1": '{"a":2,"z":"é"}'}),
    ]
    assert list(make_answer(parse("choice", {"b": None, "a": None}), [1, 1]).items()) == [
        ("type", "choice"),
        ("choice", "b"),
        ("probabilities", {"b": 0.5, "a": 0.5}),
        ("confidence", 0),
    ]
    assert make_answer(parse("noul"), [1, 3]) == {"type": "noul", "noul": 0.75}
    assert make_answer(parse("choice", {"only": None}), [0.3])["confidence"] == 1


@pytest.mark.parametrize("weights", [[0, 0], [math.nan, 1], [math.inf, 1]])
def test_unusable_output_is_an_error(weights):
    assert make_answer(parse("noul"), weights)["error"] == "invalid_model_output"


def test_published_answers_follow_from_their_probabilities():
    published = golden.read("readiness_answers.json")
    questions = {k: q for request in published["requests"] for k, q in request["questions"].items()}
    for model in published["models"].values():
        for key, answer in model["answers"].items():
            if "probabilities" in answer:
                question = parse_question(questions[key], Limits())
                ours = make_answer(question, list(answer["probabilities"].values()))
                assert list(ours) == list(answer)
                for field, value in answer.items():
                    assert ours[field] == pytest.approx(value)


def test_enum_members_read_as_their_values():
    team = enum.Enum("Team", {"BILLING": "billing", "SHIPPING": "shipping"}, type=str)
    block = OwnTemplate("AB").question_block
    choice = parse("choice", {team.BILLING: None, team.SHIPPING: team.BILLING}, team.SHIPPING)
    assert "Question:\nshipping\n\nOptions:\nA: billing\nB: shipping: billing\n" in block(choice)
    assert "A: billing\nB: shipping\n" in block(parse("score", list(team)))


def test_a_numpy_value_is_named_as_one():
    with pytest.raises(RequestError, match=r"holds a numpy\.bool, .*tolist"):
        parse("noul", instructions={"open": np.True_})


def test_nesting_past_pythons_own_limit_is_refused_whatever_ours_is():
    nested = []
    for _ in range(20_000):
        nested = [nested]
    with pytest.raises(RequestError, match="deeper than Python can write"):
        parse_question({"type": "noul", "instructions": nested}, Limits(json_depth=50_000))
