"""`system_one_many` and `system_one_async`, on a local model, a remote one and a user's own."""

import asyncio
import itertools
import pickle
import threading
import weakref

import numpy as np
import pytest

import d3_apple
from d3_apple import MediaError, RequestError
from d3_apple._host.local import LocalModel
from d3_apple._host.prepare import Preparer
from d3_apple._sample import scenes
from support.serving import ONE, PATIENCE, close_to, serving, wait_until

IMAGE = scenes.image(2, "green", (50, 70))
REQUESTS = [
    *({"state": f"order {n} is late", "questions": ONE} for n in range(6)),
    {"questions": ONE, "images": [IMAGE]},
    {"state": {"order": 7}, "questions": {**ONE, "bad": {"type": "essay"}}},
]


class Own(d3_apple.Model):
    def __init__(self, inner):
        self.inner, self.alone = inner, threading.Lock()

    def system_one(self, state=None, questions=None, images=None, videos=None):
        return self.inner.system_one(state, questions, images, videos)

    def close(self):
        pass


@pytest.fixture(scope="module")
def remote(tiny_model):
    with serving(tiny_model) as url, d3_apple.load(url) as model:
        yield model


@pytest.fixture(params=["local", "remote", "own"])
def model(request, tiny_model):
    if request.param == "remote":
        return request.getfixturevalue("remote")
    return tiny_model if request.param == "local" else Own(tiny_model)


@pytest.fixture(scope="module")
def expected(tiny_model):
    return [close_to(tiny_model.system_one(**request), 1e-5) for request in REQUESTS]


def test_many_gives_the_answers_of_a_loop(model, expected):
    assert list(model.system_one_many(iter(REQUESTS))) == expected


def test_tasks_give_the_answers_of_a_loop(model, expected):
    async def ask():
        with pytest.raises(RequestError, match="questions must be"):
            await model.system_one_async("no questions")
        return await asyncio.gather(*(model.system_one_async(**one) for one in REQUESTS))

    assert asyncio.run(ask()) == expected


@pytest.mark.parametrize(("request_", "most"), [(REQUESTS[0], 64), (REQUESTS[6], 16)])
def test_many_reads_only_a_little_ahead(model, request_, most):
    read = itertools.count()
    responses = model.system_one_many(request_ for _ in read)
    assert next(read) == 0
    next(responses)
    responses.close()
    assert next(read) <= most + 1


def test_an_error_comes_in_its_turn_and_names_its_request(model, expected):
    requests = [REQUESTS[0], {"questions": ONE, "images": ["gone.png"]}, {"text": "hi"}, "state"]
    responses = model.system_one_many(requests)
    assert next(responses) == expected[0]
    with pytest.raises(MediaError, match=r"^requests\[1\]: .*gone.png"):
        next(responses)
    *_, unknown, no_dict, last = model.system_one_many(
        [*requests, REQUESTS[1]], return_exceptions=True
    )
    assert str(unknown).startswith("requests[2]: unknown key 'text'")
    assert str(no_dict).endswith("not a str")
    assert last == expected[1]


def test_answers_are_not_lost_when_the_source_of_requests_fails(model, expected):
    def requests():
        yield from REQUESTS[:3]
        raise OSError("the disk has gone")

    found = []
    with pytest.raises(OSError, match="the disk"):
        found.extend(model.system_one_many(requests()))
    assert found == expected[:3]


def test_a_source_may_reuse_its_buffers(model, tiny_model):
    def requests():
        state, frame = {}, np.empty_like(IMAGE)
        for state["shade"] in (0, 90, 180):
            frame[:] = state["shade"]
            yield {"state": state, "questions": ONE, "images": [frame]}

    alone = [close_to(tiny_model.system_one(**request)) for request in requests()]
    assert list(model.system_one_many(requests())) == alone


@pytest.fixture
def held(tiny_model, monkeypatch):
    """The number of prompts in each pass, all of which wait for `go`."""
    passes, go, forward = [], threading.Event(), tiny_model.engine.forward

    def waiting(prompts, *layers):
        passes.append(len(prompts.suffixes))
        go.wait(PATIENCE)
        return forward(prompts, *layers)

    monkeypatch.setattr(tiny_model.engine, "forward", waiting)
    yield passes, go
    go.set()


@pytest.mark.parametrize("model", ["local", "remote"], indirect=True)
def test_cancelling_a_task_drops_its_work(model, tiny_model, held):
    passes, go = held
    waiting = tiny_model.scheduler._batchable

    async def ask():
        first = asyncio.create_task(model.system_one_async("first", ONE))
        await asyncio.to_thread(wait_until, lambda: passes)
        tasks = [asyncio.create_task(model.system_one_async(n, ONE)) for n in "abc"]
        await asyncio.to_thread(wait_until, lambda: len(waiting) == 4)
        tasks.pop(1).cancel()
        await asyncio.to_thread(wait_until, lambda: len(waiting) == 3)
        go.set()
        await asyncio.gather(first, *tasks)

    asyncio.run(ask())
    assert passes == [1, 2]


def test_tasks_decode_few_media_at_once_and_none_on_the_loop(tiny_model, held, monkeypatch):
    (passes, go), threads, prepare = held, [], Preparer.__call__

    def noting(*arguments):
        threads.append(threading.current_thread())
        return prepare(*arguments)

    monkeypatch.setattr(Preparer, "__call__", noting)

    async def ask():
        tasks = [asyncio.create_task(tiny_model.system_one_async(**REQUESTS[6])) for _ in range(9)]
        await asyncio.to_thread(wait_until, lambda: passes and len(threads) >= 2)
        for task in tasks[:1:-1]:
            task.cancel()
        await asyncio.wait(tasks[2:])
        go.set()
        await asyncio.gather(*tasks[:2])

    asyncio.run(ask())
    assert len(threads) == 2
    assert threading.current_thread() not in threads


def test_many_keeps_several_requests_at_a_server(remote, tiny_model, held):
    _, go = held
    reader = threading.Thread(target=lambda: list(remote.system_one_many(REQUESTS[:6])))
    reader.start()
    wait_until(lambda: len(tiny_model.scheduler._batchable) >= 4)
    go.set()
    reader.join()


def test_a_users_model_is_asked_one_request_at_a_time(tiny_model):
    class Alone(Own):
        def system_one(self, *request, **media):
            assert self.alone.acquire(blocking=False)
            try:
                return super().system_one(*request, **media)
            finally:
                self.alone.release()

    assert len(list(Alone(tiny_model).system_one_many(REQUESTS))) == len(REQUESTS)


class Clashing(d3_apple.Model):
    submit = _in_flight = True

    def system_one(self, context, asked, /, *, videos=None):
        return {"answers": {}, "state": context}

    def close(self):
        pass


class Extended(LocalModel):
    """As a subclass of a port class."""

    __init__, system_one = object.__init__, Clashing.system_one


@pytest.mark.parametrize("kind", [Clashing, Extended])
def test_a_users_system_one_is_what_answers(kind):
    model, wanted = kind(), {"answers": {}, "state": "a"}
    assert list(model.system_one_many([{"state": "a"}])) == [wanted]
    assert asyncio.run(model.system_one_async("a")) == wanted
    assert vars(pickle.loads(pickle.dumps(model))) == {}
    dropped = weakref.ref(model)
    del model
    wait_until(lambda: dropped() is None)
