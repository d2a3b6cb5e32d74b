"""Routes, bodies and errors."""

import gzip
import json
import random

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from d3_apple import Limits
from d3_apple._server.body import open_envelope, zstd
from d3_apple._server.service import Service
from d3_apple._server.settings import Settings
from support.serving import ONE, b64, metric

REQUEST = {"state": "Grüße 🙂", "questions": ONE}
BODY = json.dumps(REQUEST).encode()
PACKERS = {"gzip": lambda body: gzip.compress(body, 1), "zstd": zstd.compress}


@pytest.fixture(scope="module")
def description(client):
    return client.get("/openapi.json").json()


def conforms(value, schema, description):
    jsonschema.validate(value, {"$ref": f"#/components/schemas/{schema}", **description})


def test_the_documented_example_runs_and_everything_is_as_described(
    client, tiny_model, description
):
    body = description["paths"]["/v1/systemone"]["post"]["requestBody"]
    example = body["content"]["application/json"]["example"]
    conforms(example, "Request", description)
    response = client.post("/v1/systemone", json=example)
    assert response.json() == tiny_model.system_one(**example)
    conforms(response.json(), "Response", description)
    conforms(client.get("/v1/models").json(), "Models", description)
    conforms(client.get("/health").json(), "Health", description)
    for refusal in (client.post("/v1/systemone", json={}), client.get("/v1/systemone")):
        conforms(refusal.json(), "Error", description)


def test_a_batch_is_as_described(client, description):
    batch = {"model": "tiny", "states": {"one": REQUEST}}
    conforms(batch, "Body", description)
    conforms(client.post("/v1/systemone", json=batch).json(), "BatchResponse", description)


@pytest.mark.parametrize("name", ["tiny", "someone/tiny", "jev-latest", "tiny:latest", None])
def test_names_of_the_model(client, name):
    assert client.post("/v1/systemone", json={**REQUEST, "model": name}).json()["model"] == "tiny"


def test_a_published_model_answers_to_its_hub_id(tiny_model, monkeypatch):
    monkeypatch.setattr(tiny_model, "name", "d3-edge")
    body = json.dumps({**REQUEST, "model": "vllm-sr/d3-edge"}).encode()
    assert Service(tiny_model, Settings()).read(body, "").prepared[0].asked


def test_another_model_is_not_answered_for(client):
    response = client.post("/v1/systemone", json={**REQUEST, "model": "d3-flash"})
    assert response.status_code == 404
    assert "this server has 'tiny'" in response.json()["detail"]["message"]


def test_every_response_has_an_id_of_its_own(client):
    responses = [client.post("/v1/systemone", content=BODY), client.get("/v1/v1/models")]
    assert [response.status_code for response in responses] == [200, 404]
    ids = [response.headers["x-request-id"] for response in responses]
    assert ids == [response.headers["x-typesafe-request-id"] for response in responses]
    assert ids[0] != ids[1]


@pytest.mark.parametrize("encoding", PACKERS)
@pytest.mark.parametrize("size", [0, 2**20 - len(BODY), 3 * 2**20])
def test_compressed_bodies_in_any_number_of_members_and_chunks(client, tiny_model, encoding, size):
    body = BODY[:-1] + b" " * size + b"}"
    for cut in (None, 10):
        members = [body] if cut is None else [body[:cut], b"", body[cut:]]
        packed = b"".join(map(PACKERS[encoding], members))
        chunks = iter([packed[:7], packed[7:-3], packed[-3:]])
        headers = {"content-encoding": encoding}
        response = client.post("/v1/systemone", content=chunks, headers=headers)
        assert response.json() == tiny_model.system_one(**REQUEST)


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_body_that_hardly_compresses(client, encoding):
    body = json.dumps({**REQUEST, "x_noise": b64(random.Random(0).randbytes(2**21))}).encode()
    headers = {"content-encoding": encoding}
    assert client.post("/v1/systemone", content=PACKERS[encoding](body), headers=headers).is_success


@pytest.mark.parametrize("encoding", PACKERS)
def test_damaged_compression(client, encoding):
    packed = PACKERS[encoding](BODY)
    for body in (packed[:-2], packed + b"trailing", BODY, b""):
        response = client.post(
            "/v1/systemone", content=body, headers={"content-encoding": encoding}
        )
        assert response.status_code == 400


def test_an_unknown_encoding(client):
    response = client.post("/v1/systemone", content=BODY, headers={"content-encoding": "br"})
    assert (response.status_code, response.headers["accept-encoding"]) == (415, "zstd, gzip")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"state": "\xff"}', "not UTF-8"),
        (b'{"state": ' + b"9" * 5000 + b"}", "a number too long"),
        (b'{"state": ' + b"[" * 100_000, "nested too deeply"),
        (b'{"state": NaN, "questions": {"q": {"type": "noul"}}}', "the state holds nan"),
        (b'{"state": "\\ud800", "questions": {"q": {"type": "noul"}}}', "U+D800"),
        (b'{"state": "", "questions": {"q": {}, "q": {}}}', "'q' appears twice"),
        (b'{"state": "", "questions": {}}', "questions must be a nonempty mapping"),
        (b'{"sate": "typo", "questions": {"q": {"type": "noul"}}}', "no state"),
        (b'{"model": 3}', "model must be a string"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bodies(client, body, words):
    response = client.post("/v1/systemone", content=body)
    assert response.status_code == 422
    assert words in response.json()["error"]


@pytest.mark.parametrize("values", [b"0," * 2**19, b"[[{}]]," * 2**17], ids=["flat", "nested"])
def test_a_body_of_very_many_values_is_refused_before_it_is_parsed(client, values):
    response = client.post("/v1/systemone", content=b'{"state": [' + values)
    assert response.json()["detail"][0]["ctx"] == {"limit": "body_bytes"}
    assert "over the limit of 524,288" in response.json()["error"]


def test_the_most_questions_with_the_most_options_are_not_too_many_values():
    question = {"type": "choice", "criteria": dict.fromkeys(map(str, range(255)), "a, b")}
    request = {"questions": dict.fromkeys(map(str, range(Limits.questions)), question)}
    assert open_envelope(json.dumps(request).encode(), "", Limits()) == (request, {})


def test_bad_and_long_questions_are_named_and_the_model_does_not_run(
    client, tiny_model, monkeypatch
):
    monkeypatch.setattr(tiny_model.runner, "run", None)
    questions = {
        **ONE,
        "where": {"type": "map"},
        "long": {"type": "noul", "instructions": "7" * 40_000},
    }
    response = client.post("/v1/systemone", json={"state": "", "questions": questions})
    assert response.status_code == 422
    assert [(detail["loc"][-1], detail["type"]) for detail in response.json()["detail"]] == [
        ("where", "invalid_question"),
        ("long", "max_length_exceeded"),
    ]
    assert response.json()["error"].startswith("question 'where': unsupported question type 'map'")


WORDS = st.sampled_from(
    [
        *("type", "image", "image_url", "video_url", "url", "frames", "timestamps", "part", "role"),
        *("content", "messages", "data_base64", "criteria", "instructions", "choice", "score"),
        *("noul", "AAAA", "", "\ud800", "data:video/jpeg;base64,"),
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150)
@given(st.sampled_from(["state", "questions", "images", "videos", "files", "assets"]), VALUES)
def test_no_request_is_a_server_error(client, field, value):
    body = json.dumps({**REQUEST, field: value})
    assert client.post("/v1/systemone", content=body).status_code in (200, 422)


def test_a_failure_is_logged_without_the_request(client, tiny_model, monkeypatch, caplog):
    def fail(prepared):
        raise RuntimeError(REQUEST["state"])

    with monkeypatch.context() as patch:
        patch.setattr(tiny_model.runner, "run", fail)
        response = client.post("/v1/systemone", content=BODY)
    assert response.status_code == 500
    assert f"{response.headers['x-request-id']} failed with RuntimeError" in caplog.text
    assert REQUEST["state"] not in caplog.text
    assert client.post("/v1/systemone", content=BODY).is_success


def test_metrics_count_what_was_served(client):
    def counts():
        return [
            metric(client, "d3_requests_total", status="200"),
            metric(client, "d3_requests_total", status="422"),
            metric(client, "d3_stage_seconds_count", stage="text"),
            metric(client, "d3_input_tokens_total"),
        ]

    before = counts()
    tokens = client.post("/v1/systemone", content=BODY).json()["usage"]["input_tokens"]
    client.post("/v1/systemone", content=b"{")
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 1, 1, tokens]
    assert metric(client, "d3_queue_requests") == metric(client, "d3_queue_bytes") == 0
