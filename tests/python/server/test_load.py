"""The queue's bounds, with a model that is held still so that nothing depends on timing."""

import asyncio
import gc
import gzip
import http.client
import json
import runpy
import threading
import weakref
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import pytest

import d3_apple
from d3_apple._core.jobs import check_wanted
from d3_apple._host import scheduler
from d3_apple._server import body as body_module
from d3_apple._server import pace
from d3_apple._server.errors import APIError
from d3_apple._server.pipeline import DECODED_PLACES
from support.cases import noise
from support.serving import ONE, PATIENCE, close_to, data_url, metric, png, serving, wait_until

BODY_BYTES = 100_000
QUEUE = DECODED_PLACES + 3
IMAGE = {"images": [data_url(png(noise(0, 32, 32)))]}
batching = pytest.mark.parametrize("held", [{"batch": True, "queue_requests": 20}], indirect=True)


class Held:
    """A server whose model waits for `go`, and a record of what reached each step."""

    def __init__(self, model, url, cleanup):
        self.go = threading.Event()
        self.prepared, self.submitted, self.ran, self.threads = [], [], [], set()
        self._prepare = model.prepare
        self._run, self._run_batch = model.runner.run, model.runner.run_batch
        self._cleanup, self._port = cleanup, httpx.URL(url).port
        self.client = cleanup.enter_context(
            httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False)
        )

    def prepare(self, state, *rest):
        prepared = self._prepare(state, *rest)
        vars(prepared)["state"] = state
        self.threads.add(threading.current_thread().name.split("_")[0])
        self.prepared.append(state)
        return prepared

    def run(self, prepared):
        self.ran.append(prepared.state)
        self.go.wait(PATIENCE)
        return self._run(prepared)

    def run_batch(self, requests):
        self.ran.append([prepared.state for prepared in requests])
        return self._run_batch(requests)

    def line_up(self, *states):
        """Hold the model on a first request until these wait behind it, decoded, in this order."""
        connections = []
        for count, state in enumerate(("first", *states)):
            connections.append(self.send(state))
            wait_until(lambda count=count: self.ran and len(self.submitted) > count)
        return connections[1:]

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE)
        return self._cleanup.enter_context(closing(connection))

    def send(self, state, padding=0, **fields):
        """Returns once the server has queued the whole request."""
        body, connection = body_of(state, padding, **fields), self.connect()
        before = metric(self.client, "d3_queue_bytes")
        connection.request("POST", "/v1/systemone", body)
        wait_until(lambda: metric(self.client, "d3_queue_bytes") == before + len(body))
        return connection

    def wait_for_queue(self, length):
        wait_until(lambda: metric(self.client, "d3_queue_requests") == length)


def body_of(state, padding=0, **fields):
    return (json.dumps({"state": state, "questions": ONE, **fields}) + " " * padding).encode()


@pytest.fixture(scope="module")
def small_model(tiny):
    with d3_apple.load(
        tiny(), dtype="float32", limits=d3_apple.Limits(body_bytes=BODY_BYTES)
    ) as model:
        yield model


@pytest.fixture
def held(small_model, monkeypatch, request):
    settings = {"queue_requests": QUEUE, "queue_bodies": 2, "batch": False}
    settings |= getattr(request, "param", {})
    with serving(small_model, **settings) as url, ExitStack() as cleanup:
        held = Held(small_model, url, cleanup)
        monkeypatch.setattr(small_model, "prepare", held.prepare)
        monkeypatch.setattr(small_model.runner, "run", held.run)
        monkeypatch.setattr(small_model.runner, "run_batch", held.run_batch)

        def submit(prepared, batch, submit=small_model.scheduler.submit):
            held.submitted.append(submit(prepared, batch=batch))
            return held.submitted[-1]

        monkeypatch.setattr(small_model.scheduler, "submit", submit)
        yield held
        held.go.set()


def test_a_full_queue_refuses_and_only_a_few_requests_are_decoded_ahead(held):
    connections = [held.send(number, **IMAGE) for number in range(QUEUE)]
    refused = held.client.post("/v1/systemone", content=body_of("late"))
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    wait_until(lambda: len(held.prepared) >= DECODED_PLACES and held.ran)
    assert held.client.get("/health").json()["status"] == "ready"
    assert (len(held.prepared), len(held.ran), held.threads) == (DECODED_PLACES, 1, {"d3-decode"})
    held.go.set()
    assert [connection.getresponse().status for connection in connections] == [200] * QUEUE
    assert sorted(held.ran) == list(range(QUEUE))


def test_the_queue_counts_decoded_bytes(held):
    for number in range(2):
        held.send(number, padding=90_000)
    packed, headers = gzip.compress(body_of("late", 30_000)), {"content-encoding": "gzip"}
    refused = held.client.post("/v1/systemone", content=packed, headers=headers)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    held.send("small")
    held.go.set()
    assert held.client.post("/v1/systemone", content=body_of("last")).is_success
    held.wait_for_queue(0)
    assert metric(held.client, "d3_queue_bytes") == 0


def test_work_is_dropped_when_its_client_leaves(held):
    running = held.send("running")
    wait_until(lambda: held.ran)
    leavers = [held.send(number, **IMAGE) for number in range(DECODED_PLACES + 1)]
    stayer = held.send("stayer")
    for connection in (*reversed(leavers), running):
        connection.close()
    held.wait_for_queue(1)
    held.go.set()
    assert stayer.getresponse().status == 200
    assert held.ran == ["running", "stayer"]
    wait_until(lambda: metric(held.client, "d3_requests_total", status="499") == len(leavers) + 1)


def test_text_passes_media_that_are_decoding_and_they_stop_with_their_clients(
    held, small_model, monkeypatch
):
    decoding = []

    def prepare(state, questions, images, *rest):
        if images:
            decoding.append(state)
            wait_until(check_wanted)
        return held.prepare(state, questions, images, *rest)

    monkeypatch.setattr(small_model, "prepare", prepare)
    held.go.set()
    slow = [held.send(number, **IMAGE) for number in range(DECODED_PLACES + 1)]
    wait_until(lambda: len(decoding) == DECODED_PLACES)
    assert held.client.post("/v1/systemone", content=body_of("text")).is_success
    for connection in slow:
        connection.close()
    held.wait_for_queue(0)


@pytest.mark.parametrize("media", [{}, IMAGE])
def test_a_long_request_takes_turns_with_the_same_answers(held, small_model, monkeypatch, media):
    questions = {key: {"type": "noul", "instructions": key} for key in "abc"}
    held.go.set()
    expected = small_model.system_one("long", questions, **media)
    held.go.clear()
    passes, forward = [], small_model.runner.forward

    def note(prepared, suffixes, **options):
        passes.append(prepared.state)
        held.go.wait(PATIENCE)
        return forward(prepared, suffixes, **options)

    monkeypatch.setattr(small_model.runner, "forward", note)
    one_prompt = sum(small_model.prepare("short", ONE).prompt_lengths())
    monkeypatch.setattr(scheduler, "TURN_TOKENS", one_prompt)
    long = held.send("long", questions=questions, **media)
    wait_until(lambda: passes)
    short = held.send("short")
    wait_until(lambda: held.submitted)
    held.go.set()
    assert json.load(long.getresponse()) == close_to(expected, 1e-5)
    assert (short.getresponse().status, passes) == (200, ["long", "short", "long", "long"])


def test_too_many_tokens_in_all_are_refused_by_name(held):
    questions = {
        str(number): {"type": "noul", "instructions": f"{number}?"} for number in range(512)
    }
    held.go.set()
    refused = held.client.post("/v1/systemone", content=body_of("jq" * 4000, questions=questions))
    assert (refused.status_code, held.ran) == (422, [])
    assert "--limit request_tokens=N" in refused.json()["error"]


@batching
def test_waiting_texts_share_a_pass_and_get_their_own_answers(held, small_model, monkeypatch):
    long, wordy = "x" * 200, [letter * 50 for letter in "jqz"]
    states = ["a", long, "b", *wordy, "c"]
    fit = [small_model.prepare(state, ONE) for state in ("a", "b", *wordy[:2], "c")]
    room = sum(one.tokens for one in fit)
    monkeypatch.setattr(small_model.scheduler, "_batch_tokens", room)
    connections = held.line_up(*states)
    held.go.set()
    served = [json.load(connection.getresponse()) for connection in connections]
    assert held.ran == ["first", ["a", "b", *wordy[:2], "c"], long, wordy[2]]
    assert served == [close_to(small_model.system_one(state, ONE), 1e-5) for state in states]


@batching
def test_a_batch_leaves_out_those_who_left(held):
    stayer, leaver, other = held.line_up("a", "b", "c")
    leaver.close()
    held.wait_for_queue(3)
    held.go.set()
    assert (stayer.getresponse().status, other.getresponse().status) == (200, 200)
    assert held.ran == ["first", ["a", "c"]]


@batching
def test_a_batch_that_fails_tells_every_client_and_the_server_goes_on(
    held, small_model, monkeypatch
):
    monkeypatch.setattr(small_model.runner, "run_batch", None)
    connections = held.line_up("a", "b")
    held.go.set()
    assert [connection.getresponse().status for connection in connections] == [500, 500]
    assert held.client.post("/v1/systemone", content=body_of("next")).is_success


def batch_of(*states):
    return {"questions": None, "states": {one: {"state": one, "questions": ONE} for one in states}}


@batching
def test_the_short_texts_of_states_share_a_pass_on_an_idle_server(held):
    assert held.client.post("/v1/systemone", json=batch_of(*"abc")).is_success
    assert held.ran == [["a", "b", "c"]]


def test_long_states_take_turns_with_other_requests(held, small_model, monkeypatch):
    one_prompt = sum(small_model.prepare("a", ONE).prompt_lengths())
    monkeypatch.setattr(scheduler, "TURN_TOKENS", 2 * one_prompt)
    batch = held.send(None, **batch_of(*"abcde"))
    wait_until(lambda: held.ran)
    other = held.send("z")
    wait_until(lambda: len(held.submitted) == 3)
    held.go.set()
    assert list(json.load(batch.getresponse())["states"]) == list("abcde")
    assert (other.getresponse().status, held.ran) == (200, list("abzcde"))


def test_states_are_dropped_when_their_client_leaves(held):
    leaver = held.send(None, **batch_of(*"abc"))
    wait_until(lambda: held.ran)
    stayer = held.send("stayer")
    leaver.close()
    held.wait_for_queue(1)
    held.go.set()
    assert (stayer.getresponse().status, held.ran) == (200, ["a", "stayer"])


def test_a_failed_pass_is_freed_without_the_collector(held, small_model, monkeypatch):
    requests = []

    def fail(prepared):
        requests.append(weakref.ref(prepared))
        raise MemoryError

    monkeypatch.setattr(small_model.runner, "run", fail)
    gc.disable()
    try:
        assert held.client.post("/v1/systemone", content=body_of("a")).status_code == 500
        held.submitted.clear()
        wait_until(lambda: requests[0]() is None)
    finally:
        gc.enable()


def test_size_limits_stop_the_reading(held, monkeypatch):
    stated = held.connect()
    stated.request("POST", "/v1/systemone", headers={"content-length": str(BODY_BYTES + 1)})
    assert stated.getresponse().status == 413  # with no byte of the body sent

    unstated = held.client.post("/v1/systemone", content=iter([body_of("", BODY_BYTES)]))
    assert unstated.status_code == 413
    assert "--limit body_bytes=N" in unstated.json()["error"]

    monkeypatch.setattr(body_module, "_PIECE_BYTES", 60_000)
    for encoding, pack in (("gzip", gzip.compress), ("zstd", body_module.zstd.compress)):
        packed, headers = pack(body_of("", 10**7)), {"content-encoding": encoding}
        response = held.client.post("/v1/systemone", content=packed, headers=headers)
        assert response.status_code == 413
        assert "at least 120,000 bytes" in response.json()["error"]


@pytest.mark.parametrize("held", [{"stall_seconds": 0.05}], indirect=True)
def test_a_stalled_upload_gives_up_its_place(held):
    connection = held.connect()
    connection.request("POST", "/v1/systemone", b"{", {"content-length": "50"})
    with connection.getresponse() as response:
        assert response.status == 408
    held.wait_for_queue(0)


@pytest.mark.parametrize(("size", "kept"), [(1, 3), (4 * 10**4, 9)])
def test_an_upload_must_keep_up_a_pace(monkeypatch, size, kept):
    """A chunk comes every 9 s, by a clock that the upload moves."""
    received, clock = [], [0]

    async def upload():
        for _ in range(9):
            clock[0] += 9
            for _ in range(3):  # time for the loop to notice
                await asyncio.sleep(0)
            yield bytes(size)

    async def read():
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: clock[0])
        with suppress(APIError):
            async for chunk in pace.Pace(30).kept_by(upload()):
                received.append(chunk)

    asyncio.run(read())
    assert len(received) == kept


def test_the_model_has_run_text_and_media_before_anything_is_served(small_model, monkeypatch):
    ran, run = [], small_model.runner.run
    monkeypatch.setattr(
        small_model.runner, "run", lambda one: ran.append(bool(one.visuals)) or run(one)
    )
    with serving(small_model):
        assert ran == [False, True]


def test_the_benchmarks_loops_take_turns_and_do_equal_work():
    benchmark = runpy.run_path(str(Path(__file__).parents[3] / "scripts/benchmarks/server.py"))
    expected = [(1, 200), (8, 200), (64, 200), (64, 60), (8, 60), (1, 60)]
    assert list(benchmark["turns"](260)) == expected
