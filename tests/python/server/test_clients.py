"""Real clients against one real `d3 serve` process. The last test stops it."""

import ast
import http.client
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import httpx
import ollama
import pytest
import typesafe_sdk as sdk
from jevcompat.cli import main as jevcompat
from typesafe_sdk._core.compression import COMPRESSORS

import d3_apple
from d3_apple._sample import (
    DEMO_IMAGE,
    DEMO_TEXT,
    DEMO_VIDEO,
    MEDIA_QUESTIONS,
    NOTICE,
    TEXT_QUESTIONS,
)
from support.serving import ONE, PATIENCE, b64, close_to, data_url, metric, wait_until

ROOT = Path(__file__).parents[3]
KEY = "open-sesame"
HEADERS = {"authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    log = tmp_path_factory.mktemp("serve") / "log"
    command = [sys.executable, "-m", "d3_apple", "serve", "-m", "sample", "--dtype", "float32"]
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [*command, "--port", "0", "--json"],
            env={**os.environ, "DECISION_API_KEY": KEY},
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            line = process.stdout.readline()
            assert "http://127.0.0.1:" in line, log.read_text()
            yield SimpleNamespace(url=json.loads(line)["url"], process=process, log=log)
        finally:
            process.kill()


@pytest.fixture
def official(server):
    with sdk.TypeSafeClient(base_url=server.url, api_key=KEY, timeout=PATIENCE) as client:
        yield client


@pytest.fixture
def ollama_client(server):
    with ollama.Client(server.url, headers=HEADERS, timeout=PATIENCE) as client:
        yield client


def test_the_official_client_with_a_long_state(official, sample_model, monkeypatch):
    encodings, pack = [], COMPRESSORS["zstd"]
    monkeypatch.setitem(COMPRESSORS, "zstd", lambda body: encodings.append("zstd") or pack(body))
    state = {"history": [DEMO_TEXT] * 20}
    result = official.system_one(state, TEXT_QUESTIONS)
    expected = sample_model.system_one(state, TEXT_QUESTIONS)["answers"]
    assert encodings == ["zstd"]
    assert result.choices["team"].probabilities == close_to(expected["team"]["probabilities"])
    assert result.nouls["refund"].noul == close_to(expected["refund"]["noul"])
    assert result.scores["mood"].score == close_to(expected["mood"]["score"])
    assert len(result.request_id) == 32


def test_the_official_clients_images(official, sample_model):
    expected = sample_model.system_one("[image 1]", MEDIA_QUESTIONS, [DEMO_IMAGE])["answers"]
    for _ in range(2):  # each Image has a random placeholder of its own
        result = official.system_one(sdk.Image(DEMO_IMAGE.read_bytes()), MEDIA_QUESTIONS)
        assert result.choices["colour"].probabilities == close_to(
            expected["colour"]["probabilities"]
        )


def test_the_official_clients_video(official):
    videos = [data_url(DEMO_VIDEO.read_bytes(), "video/mp4")]
    result = official.system_one("", MEDIA_QUESTIONS, extra_body={"videos": videos})
    assert result.choices["colour"].choice == "blue"


def test_the_official_client_lists_models(official):
    assert [model.name for model in official.models.list().models] == ["sample"]


def test_errors_read_well_in_the_official_client(official, server):
    refusal = "question 'where': this model does not answer box questions"
    with pytest.raises(sdk.TypeSafeAPIError, match=refusal):
        official.system_one("Here", {"where": sdk.Box(instructions="Where?")})
    with (
        sdk.TypeSafeClient(base_url=server.url, api_key="wrong", timeout=PATIENCE) as stranger,
        pytest.raises(sdk.TypeSafeAuthenticationError, match="key is missing or wrong"),
    ):
        stranger.models.list()


def test_the_ollama_client(ollama_client, sample_model):
    response = ollama_client.systemone("sample", DEMO_TEXT, TEXT_QUESTIONS, keep_alive="5m")
    assert response.model_dump() == close_to(sample_model.system_one(DEMO_TEXT, TEXT_QUESTIONS))
    response = ollama_client.systemone(
        "sample", "", MEDIA_QUESTIONS, images=[DEMO_IMAGE.read_bytes()]
    )
    assert response.answers["colour"].choice == "red"
    with pytest.raises(ollama.ResponseError) as error:
        ollama_client.systemone("sample", "", ONE, images=[b64(b"not an image")])
    assert error.value.error.startswith("images[0]: this is not a JPEG")


def test_jevcompat_passes_every_must(server, tmp_path):
    report = tmp_path / "report.json"
    assert jevcompat(["test", server.url, "--key", KEY, "--json", str(report)]) == 0
    results = json.loads(report.read_text())["results"]
    unmet = {result["id"] for result in results if result["status"] != "pass"}
    # The first needs a server without a key. Confidence follows d3's own runtime.
    assert unmet == {"auth.ignored-when-off", "confidence.formula"}


def test_a_warning_reaches_the_client(server):
    clip = ROOT / "tests" / "media" / "cut_short.mp4"
    with d3_apple.load(server.url, api_key=KEY) as model:
        for _ in range(2):
            with pytest.warns(d3_apple.D3Warning, match=r"\(cut_short\.mp4\): the file is damaged"):
                model.system_one("", ONE, videos=[clip])


def test_the_example(server, monkeypatch, capsys):
    monkeypatch.setenv("DECISION_API_KEY", KEY)
    monkeypatch.setattr(sys, "argv", ["ask_server.py", server.url])
    runpy.run_path(str(ROOT / "examples" / "ask_server.py"))
    answers = map(ast.literal_eval, capsys.readouterr().out.splitlines())
    assert [answer["noul"] > 0.5 for answer in answers] == [True, False]


def test_stopping_finishes_what_was_accepted_and_no_request_was_logged(server):
    address = "127.0.0.1", httpx.URL(server.url).port
    body = json.dumps({"state": DEMO_TEXT, "questions": TEXT_QUESTIONS}).encode()

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex(address) != 0

    def all_but_the_last_byte():
        connection = http.client.HTTPConnection(*address, timeout=PATIENCE)
        headers = {**HEADERS, "content-length": str(len(body))}
        connection.request("POST", "/v1/systemone", body[:-1], headers)
        return closing(connection)

    with all_but_the_last_byte() as finished, all_but_the_last_byte() as abandoned:
        with httpx.Client(base_url=server.url, headers=HEADERS, timeout=PATIENCE) as client:
            wait_until(lambda: metric(client, "d3_queue_requests") == 2)
        server.process.send_signal(signal.SIGTERM)
        wait_until(is_closed)
        finished.send(body[-1:])
        with finished.getresponse() as response:
            assert list(json.load(response)["answers"]) == list(TEXT_QUESTIONS)
        with abandoned.getresponse() as response:
            assert response.status == 503
    assert server.process.wait(PATIENCE) == 0
    assert server.process.stdout.read() == ""
    assert server.log.read_text().splitlines() == [f"d3: {NOTICE}"]
