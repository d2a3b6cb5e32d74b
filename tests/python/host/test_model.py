import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import d3_apple
from d3_apple import D3Error, LimitError, Limits
from d3_apple._host.pair_cache import PairCache
from d3_apple._media import MediaPlan
from d3_apple._media.visuals import FramePair
from support.cases import QUESTIONS, REQUESTS, STATE, largest_gap, noise, probabilities
from support.editing import editing_json
from support.oracle import Oracle, oracle_for

NOUL = {"q": {"type": "noul"}}


def test_the_response_is_in_the_published_order(tiny, tiny_model):
    response = tiny_model.system_one(**REQUESTS["mixed"])
    media = REQUESTS["mixed"]["images"], REQUESTS["mixed"]["videos"]
    prompts = [oracle_for(tiny()).tokens(STATE, q, *media)[0] for q in QUESTIONS.values()]
    assert list(response) == ["model", "answers", "usage"]
    assert (response["model"], list(response["answers"])) == ("tiny", list(QUESTIONS))
    assert response["usage"] == {"input_tokens": sum(map(len, prompts)), "output_tokens": 0}
    assert json.loads(json.dumps(response)) == response
    prepared = tiny_model.prepare(**REQUESTS["mixed"])
    assert [prepared.token_ids(key) for key in QUESTIONS] == prompts


def test_prefix_bidir_counts_the_state_once(tiny):
    prompts = [oracle_for(tiny("prefix_bidir")).tokens(STATE, q) for q in QUESTIONS.values()]
    usage = d3_apple.load(tiny("prefix_bidir")).system_one(STATE, QUESTIONS)["usage"]
    assert usage["input_tokens"] == prompts[0][1] + sum(len(ids) - state for ids, state in prompts)


@pytest.mark.parametrize("count", [1, 255])
def test_a_choice_takes_1_to_255_options(tiny, tiny_model, count):
    question = {"q": {"type": "choice", "criteria": dict.fromkeys(map(str, range(count)))}}
    ours = probabilities(tiny_model.system_one("x", question))
    assert largest_gap(ours, oracle_for(tiny()).probabilities("x", question)) < 1e-4


def test_the_temperature_is_applied(tiny_copy):
    with editing_json(tiny_copy / "decision_config.json") as decision:
        decision["temperature"] = 2.5
    ours = probabilities(d3_apple.load(tiny_copy, dtype="float32").system_one(STATE, QUESTIONS))
    assert largest_gap(ours, Oracle(tiny_copy).probabilities(STATE, QUESTIONS)) < 1e-4


def test_permutation_average_asks_each_choice_both_ways(tiny, tiny_model):
    backwards = dict(reversed(QUESTIONS["team"]["criteria"].items()))
    both = QUESTIONS | {"reversed": QUESTIONS["team"] | {"criteria": backwards}}
    apart = tiny_model.system_one(STATE, both)
    model = d3_apple.load(tiny(), dtype="float32", permutation_average=True)
    averaged = model.system_one(STATE, QUESTIONS)
    expected = probabilities(apart)
    expected["team"] = np.mean([expected["team"], expected.pop("reversed")[::-1]], axis=0)
    assert largest_gap(probabilities(averaged), expected) < 1e-5
    assert averaged["usage"] == apart["usage"]


def test_equal_questions_run_once_and_count_twice(tiny_model, monkeypatch):
    once, seen, forward = tiny_model.system_one("x", NOUL), [], tiny_model.engine.forward
    monkeypatch.setattr(tiny_model.engine, "forward", lambda p, k: seen.append(p) or forward(p, k))
    twice = tiny_model.system_one("x", {"a": NOUL["q"], "b": NOUL["q"]})
    assert len(seen[0].suffixes) == 1
    assert twice["answers"] == dict.fromkeys("ab", once["answers"]["q"])
    assert twice["usage"]["input_tokens"] == 2 * once["usage"]["input_tokens"]


def test_a_typed_placeholder_beside_media_is_text_unless_like_upstream(tiny, tiny_model):
    questions = NOUL | {"typed": {"type": "noul", "instructions": "a <|image_pad|>"}}
    request = REQUESTS["video"] | {"questions": questions}
    assert "noul" in tiny_model.system_one(**request)["answers"]["typed"]
    upstream = d3_apple.load(tiny(), like_upstream=True)
    answers = upstream.system_one(**request)["answers"]
    assert "literal image or video placeholder" in answers["typed"]["message"]
    assert "noul" in answers["q"]
    assert "noul" in upstream.system_one("<|video_pad|>", questions)["answers"]["typed"]


def test_ordinary_input_is_answered_alike_either_way(tiny, tiny_model):
    upstream = d3_apple.load(tiny(), dtype="float32", like_upstream=True)
    ours, theirs = (model.system_one(**REQUESTS["mixed"]) for model in (tiny_model, upstream))
    assert largest_gap(probabilities(ours), probabilities(theirs)) < 1e-5


@pytest.mark.parametrize("kind", ["text", "video"])
def test_the_token_limit_is_exact_and_spares_shorter_questions(tiny, tiny_model, kind):
    tokens = len(tiny_model.prepare(**REQUESTS[kind]).token_ids("team"))
    at, under = (
        d3_apple.load(tiny(), limits=Limits(prompt_tokens=n)) for n in (tokens, tokens - 1)
    )
    assert "choice" in at.system_one(**REQUESTS[kind])["answers"]["team"]
    answers = under.system_one(**REQUESTS[kind])["answers"]
    assert answers["team"]["error"] == "max_length_exceeded"
    assert (
        f"limit of {tokens - 1}; raise it with --limit prompt_tokens=N"
        in answers["team"]["message"]
    )
    assert "noul" in answers["late"]


@pytest.mark.parametrize("state", ["short", "long " * 10**6], ids=["media", "state"])
def test_an_overlong_prompt_is_refused_before_decoding(tiny, monkeypatch, state):
    monkeypatch.setattr(MediaPlan, "decode", lambda _: pytest.fail("decoded"))
    model = d3_apple.load(tiny(), limits=Limits(prompt_tokens=200))
    answer = model.system_one(state, NOUL, images=[noise(0, 512, 512)])["answers"]["q"]
    assert answer["error"] == "max_length_exceeded"


def test_the_checkpoints_own_max_length_holds(tiny_copy):
    with editing_json(tiny_copy / "decision_config.json") as decision:
        decision["max_length"] = 50
    answer = d3_apple.load(tiny_copy).system_one("x", NOUL)["answers"]["q"]
    assert "max_length of 50" in answer["message"]


def test_question_and_depth_limits_name_their_option(tiny, tiny_model):
    with pytest.raises(LimitError, match=r"513 questions, over the limit of 512.*questions=N"):
        tiny_model.system_one("x", dict.fromkeys(map(str, range(513)), NOUL["q"]))
    deep = json.loads("[" * 100 + "]" * 100)
    assert "noul" in tiny_model.system_one(deep, NOUL)["answers"]["q"]
    with pytest.raises(LimitError, match=r"limit of 100.*json_depth=N"):
        tiny_model.system_one([deep], NOUL)
    raised = d3_apple.load(tiny(), limits=Limits(json_depth=101))
    assert "noul" in raised.system_one([deep], NOUL)["answers"]["q"]


def test_the_pair_cache_keeps_only_the_most_recent():
    encoded = []

    def encode(pairs):
        encoded.extend(pairs)
        return [pair.first[0, :, 0].astype(np.float32) for pair in pairs]

    a, b, c = (FramePair(*noise(seed, 2, 32, 32)) for seed in range(3))
    cache = PairCache(encode, max_bytes=2 * 32 * 4)
    for pairs in ([a, a, b], [a], [c], [a], [b], [a, b, c]):
        np.testing.assert_array_equal(cache.features(pairs), [p.first[0, :, 0] for p in pairs])
    assert encoded == [a, b, c, b, c]


def test_a_thread_that_outlives_the_main_one_is_still_answered(tiny):
    program = f"""
import threading, d3_apple
model = d3_apple.load({str(tiny())!r})
def ask():
    threading.main_thread().join()
    print(model.system_one("x", {NOUL})["model"])
threading.Thread(target=ask).start()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "tiny\n", "")


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
VALUES = st.recursive(
    SCALARS | st.binary(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(SCALARS, inner, max_size=3),
    max_leaves=5,
)
WORDS = st.text(min_size=1, max_size=12)
VALID = st.one_of(
    st.fixed_dictionaries({"type": st.just(kind), "instructions": WORDS, "criteria": criteria})
    for kind, criteria in {
        "noul": st.none(),
        "choice": st.dictionaries(WORDS, st.none() | WORDS, min_size=1, max_size=5),
        "score": st.lists(WORDS, min_size=2, max_size=5, unique=True),
    }.items()
)
ANY = st.fixed_dictionaries(
    {"type": st.sampled_from(["noul", "choice", "score"]) | VALUES},
    optional={"instructions": VALUES, "criteria": VALUES},
)


@settings(max_examples=120)
@given(state=VALUES, questions=st.dictionaries(WORDS, ANY | VALID | VALUES, max_size=3) | VALUES)
def test_any_request_gets_a_valid_answer_or_our_error(tiny_model, state, questions):
    try:
        response = tiny_model.system_one(state, questions)
    except D3Error:
        return
    json.dumps(response, allow_nan=False, ensure_ascii=False).encode()
    assert list(response["answers"]) == list(questions)
    answered = {key: a for key, a in response["answers"].items() if "error" not in a}
    for values in probabilities({"answers": answered}).values():
        assert sum(values) == pytest.approx(1)
        assert min(values) >= 0


@settings(max_examples=25)
@given(
    questions=st.dictionaries(WORDS, VALID, min_size=2, max_size=4),
    start=st.integers(0, 4),
    frames=st.integers(1, 5),
)
def test_an_answer_depends_on_neither_its_neighbours_nor_the_cache(
    tiny, tiny_model, questions, start, frames
):
    clip = [noise(0, 9, 40, 70)[start : start + frames]]
    together = probabilities(tiny_model.system_one(None, questions, videos=clip))
    key = min(questions)
    with d3_apple.load(tiny(), dtype="float32") as fresh:
        alone = probabilities(fresh.system_one(None, {key: questions[key]}, videos=clip))
    assert largest_gap(alone, {key: together[key]}) < 1e-4
