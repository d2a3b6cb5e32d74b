"""`submit`, and a batch of requests against each of them alone."""

import random
import subprocess
import sys
import threading
import weakref
from concurrent.futures import wait
from functools import partial

import pytest

import d3_apple
from support.cases import QUESTIONS, REQUESTS, STATE
from support.serving import ONE, PATIENCE, close_to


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
        assert model.scheduler.call(partial(model.runner.run_batch, requests)) == [
            close_to(model.run(one), 1e-5) for one in requests
        ]


def test_only_short_text_on_a_forking_model_joins_a_batch(tiny, tiny_model, coreml_bundle):
    assert tiny_model.scheduler.can_batch(tiny_model.prepare(STATE, ONE))
    others = [
        tiny_model.prepare("x" * 200, ONE),
        tiny_model.prepare(None, {str(n): {"type": "noul", "instructions": n} for n in range(20)}),
        tiny_model.prepare(None, ONE, videos=REQUESTS["video"]["videos"]),
        tiny_model.prepare(None, {"bad": {"type": "essay"}}),
    ]
    assert not any(map(tiny_model.scheduler.can_batch, others))
    for model in (
        d3_apple.load(tiny("prefix_bidir")),
        d3_apple.load(coreml_bundle("sample"), "coreml-sim"),
    ):
        assert not model.scheduler.can_batch(model.prepare(STATE, ONE))


@pytest.fixture
def held(tiny_model, monkeypatch):
    """The number of prompts in each pass, the first of which waits for `go`."""
    passes, forward = [], tiny_model.engine.forward
    began, go = threading.Event(), threading.Event()

    def waiting(prompts, *layers):
        passes.append(len(prompts.suffixes))
        began.set()
        go.wait(PATIENCE)
        return forward(prompts, *layers)

    monkeypatch.setattr(tiny_model.engine, "forward", waiting)
    first = tiny_model.submit("first", ONE)
    assert began.wait(PATIENCE)
    yield first, passes, go
    go.set()


def test_submitted_texts_share_a_pass_and_cancelled_ones_are_dropped(tiny_model, held):
    first, passes, go = held
    a, dropped, b, c = (tiny_model.submit(state=state, questions=ONE) for state in "axbc")
    assert (first.cancel(), dropped.cancel()) == (True, True)
    go.set()
    assert not wait([first, a, dropped, b, c], PATIENCE).not_done
    assert passes == [1, 3]
    assert [a.result(), b.result(), c.result()] == [
        close_to(tiny_model.system_one(state, ONE), 1e-5) for state in "abc"
    ]


def test_a_bad_request_fails_its_future(tiny_model):
    assert isinstance(tiny_model.submit("x", {}).exception(), d3_apple.RequestError)


def test_a_callback_may_ask_again(tiny_model, held):
    first, _, go = held
    again = []
    first.add_done_callback(lambda _: again.append(tiny_model.system_one("first", ONE)))
    go.set()
    assert [tiny_model.system_one("first", ONE)] == again


def test_cancelling_one_of_a_batch_spares_what_the_others_callbacks_ask(tiny_model, held):
    _, passes, go = held
    a, b = (tiny_model.submit(state, ONE) for state in "ab")
    again = []
    b.add_done_callback(lambda _: (a.cancel(), again.append(tiny_model.submit("c", ONE))))
    go.set()
    tiny_model.system_one("last", ONE)
    assert "noul" in again[0].result(PATIENCE)["answers"]["q"]
    assert (a.cancelled(), passes[1]) == (True, 2)


LEFT_OPEN = """
import d3_apple

def suspended(ask={"q": {"type": "noul"}}):
    with d3_apple.load("sample") as model:
        try:
            yield model.system_one("first", ask)
        finally:
            print(model.submit("late", ask).exception())

next(generator := suspended())
"""


def test_a_model_that_is_still_in_use_as_python_ends_does_not_hang_it():
    done = subprocess.run(
        [sys.executable, "-c", LEFT_OPEN], capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "Python is exiting" in done.stdout


def test_closing_finishes_what_was_submitted(tiny):
    with d3_apple.load(tiny()) as model:
        futures = [model.submit(state, ONE) for state in "abc"]
    assert all("noul" in future.result(0)["answers"]["q"] for future in futures)
    assert "has been closed" in str(model.submit("late", ONE).exception())


def test_a_model_that_is_dropped_is_freed_and_its_thread_ends(tiny):
    before = set(threading.enumerate())
    model = d3_apple.load(tiny())
    [thread] = (new for new in set(threading.enumerate()) - before if new.name == "d3-model")
    future, engine = model.submit("a", ONE), weakref.ref(model.engine)
    del model
    assert "noul" in future.result(PATIENCE)["answers"]["q"]
    thread.join(PATIENCE)
    assert (thread.is_alive(), engine()) == (False, None)


def test_a_subclass_gets_submit_and_info():
    class Echo(d3_apple.Model):
        def system_one(self, state=None, questions=None, images=None, videos=None):
            return {"model": state, "answers": questions}

        def close(self):
            pass

    assert Echo().submit("a", questions=ONE).result(PATIENCE) == {"model": "a", "answers": ONE}
    assert Echo().info == d3_apple.ModelInfo()


def test_info_says_what_the_model_takes(tiny):
    limits = d3_apple.Limits(prompt_tokens=500)
    with d3_apple.load(tiny(), max_pixels=4096, dtype="float16", limits=limits) as model:
        assert model.info == d3_apple.ModelInfo(
            question_types=("choice", "noul", "score"),
            dtype="float16",
            limits=limits,
            max_pixels=4096,
            max_input_tokens=500,
        )
