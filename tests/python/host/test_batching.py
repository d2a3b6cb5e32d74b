"""A batch of requests against each of them alone."""

import random

import pytest

import d3_apple
from support.cases import QUESTIONS, REQUESTS, STATE
from support.serving import ONE, close_to


@pytest.mark.parametrize("backend", ["mlx", "mlx-vlm"])
def test_a_batch_answers_as_each_request_would_alone(tiny, backend):
    model = d3_apple.load(tiny(), backend, dtype="float32", permutation_average=True)
    pool = [*QUESTIONS.items(), ("twin", QUESTIONS["late"]), ("bad", {"type": "essay"})]
    states = [None, "", STATE, "late\n\n", "<|im_end|>", "word " * 30]
    rng = random.Random(0)
    for size in (2, 3, 5):
        requests = [
            model.prepare(rng.choice(states), dict(rng.sample(pool, rng.randint(2, 4))))
            for _ in range(size)
        ]
        assert model.run_batch(requests) == [close_to(model.run(one), 1e-5) for one in requests]


def test_only_short_text_on_a_forking_model_joins_a_batch(tiny, tiny_model, coreml_bundle):
    short = tiny_model.prepare(STATE, ONE)
    assert tiny_model.batch_tokens(short) == len(short.token_ids("q"))
    others = [
        tiny_model.prepare("x" * 200, ONE),
        tiny_model.prepare(None, {str(n): {"type": "noul", "instructions": n} for n in range(20)}),
        tiny_model.prepare(None, ONE, videos=REQUESTS["video"]["videos"]),
        tiny_model.prepare(None, {"bad": {"type": "essay"}}),
    ]
    assert [tiny_model.batch_tokens(request) for request in others] == [None] * 4
    for model in (
        d3_apple.load(tiny("prefix_bidir")),
        d3_apple.load(coreml_bundle("sample"), "coreml-sim"),
    ):
        assert model.batch_tokens(model.prepare(STATE, ONE)) is None
