"""Who may call: the key, Host and Origin, and what `d3 serve` refuses to start with."""

import socket
import sys

import httpx
import pytest

from support.serving import ONE, PATIENCE, serving

REQUEST = {"state": "", "questions": ONE}


@pytest.fixture(scope="module")
def locked(tiny_model):
    with (
        serving(tiny_model, api_key="sesame", allowed_hosts=frozenset(["Studio.test"])) as url,
        httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client,
    ):
        yield client


@pytest.mark.parametrize(
    ("header", "status"),
    [
        ("Bearer sesame", 200),
        ("bearer  sesame", 200),
        ("Bearer sesam", 401),
        ("Bearer sesame2", 401),
        ("Basic sesame", 401),
        ("Bearer", 401),
        ("Bearer sésame".encode(), 401),
    ],
)
def test_the_key(locked, header, status):
    response = locked.post("/v1/systemone", json=REQUEST, headers={"authorization": header})
    assert response.status_code == status


def test_only_the_page_docs_and_health_are_open(locked):
    for path in ("/", "/page/main.js", "/docs", "/openapi.json", "/health"):
        assert locked.get(path).status_code == 200
    for path in ("/v1/models", "/metrics", "/anything"):
        assert locked.get(path).json()["detail"]["error_type"] == "authentication_error"
    assert locked.get("/health").json()["authentication"] is True
    assert locked.get("/page/%2e%2e/settings.py").status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"authorization": "Bearer anything"}, 200),
        ({"host": "localhost:8000", "origin": "http://localhost:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"host": "other.test"}, 403),
        ({"host": "other.test", "origin": "http://other.test"}, 403),
        ({"host": "localhost.other.test"}, 403),
        ({"host": "["}, 403),
        ({"origin": "https://other.test"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "localhost:8000", "origin": "http://localhost:3000"}, 403),
    ],
)
def test_other_sites_cannot_call(client, headers, status):
    response = client.post("/v1/systemone", json=REQUEST, headers=headers)
    assert response.status_code == status
    assert "access-control-allow-origin" not in response.headers


def test_a_name_must_be_allowed_unless_the_caller_holds_the_key(locked):
    def status(**headers):
        return locked.get("/health", headers=headers).status_code

    assert status(host="studio.test:8000") == status(origin="https://studio.test") == 200
    assert status(host="other.test") == 403
    assert status(host="other.test", authorization="Bearer sesame") == 200
    assert status(origin="https://other.test", authorization="Bearer sesame") == 403


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--host", "0.0.0.0"], "--allow-no-key"),
        (["--api-key", ""], "not empty"),
        (["--api-key", "two words"], "without spaces"),
        (["--allow-host", "http://studio.test"], "one name alone"),
        (["--model", "http://127.0.0.1"], "runs a model on this machine"),
    ],
)
def test_refusals_to_start(d3, monkeypatch, arguments, words):
    monkeypatch.setattr(socket.socket, "bind", None)  # none of these gets as far as a socket
    finished = d3("serve", "--model", "sample", "--port", 0, *arguments)
    assert finished.status == 1
    assert words in finished.err


@pytest.mark.parametrize("permission", [["--allow-no-key"], ["--api-key", "sesame"]])
def test_a_key_or_the_flag_allows_other_machines(d3, monkeypatch, permission):
    def bind(self, address):
        raise OSError(0, f"reached {address[0]}")

    monkeypatch.setattr(socket.socket, "bind", bind)
    finished = d3("serve", "--model", "sample", "--host", "0.0.0.0", *permission)
    assert "reached 0.0.0.0" in finished.err


def test_a_port_in_use(d3, url):
    finished = d3("serve", "--model", "sample", "--port", httpx.URL(url).port)
    assert finished.status == 1
    assert "choose another --port" in finished.err


def test_without_the_extra(d3, monkeypatch):
    monkeypatch.delitem(sys.modules, "d3_apple._server.listener")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install 'd3-apple[server]'" in d3("serve").err
