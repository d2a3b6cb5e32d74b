"""A batch of `states` is answered as its entries would be, within one request's limits."""

import pytest

from d3_apple._host import scheduler
from d3_apple._sample import DEMO_VIDEO, scenes
from support.media import MEDIA
from support.serving import ONE, b64, close_to, data_url, inline, limited, metric, png

RED, BLUE = (png(scenes.image(1, colour, (48, 64))) for colour in ("red", "blue"))
TWO = {key: {"type": "noul", "instructions": key} for key in "ab"}
TEXT = {"state": "a", "questions": ONE}


def post(client, states, **fields):
    return client.post("/v1/systemone", json={"states": states, **fields})


@pytest.mark.parametrize("turn_tokens", [scheduler.TURN_TOKENS, 150], ids=["at once", "in turns"])
def test_each_entry_gets_its_own_answer(client, tiny_model, monkeypatch, turn_tokens):
    expected = {
        "z": tiny_model.system_one("late", TWO),
        "shown": tiny_model.system_one("[image 2]", ONE, [RED, BLUE]),
        "": tiny_model.system_one("[image 1]", ONE, [BLUE]),
        "clip": tiny_model.system_one(None, ONE, videos=[[RED, BLUE]]),
        "a": tiny_model.system_one({"n": 1}, ONE),
    }
    states = {
        "z": {"state": "late", "questions": TWO},
        "shown": {"state": "<b>", "questions": ONE, "images": [data_url(RED)]},
        "": {"state": "<b>", "questions": ONE},
        "clip": {"questions": ONE, "videos": [[b64(RED), b64(BLUE)]]},
        "a": {"state": {"n": 1}, "questions": ONE},
    }
    monkeypatch.setattr(scheduler, "TURN_TOKENS", turn_tokens)
    counters = ("d3_questions_total", "d3_input_tokens_total")
    before = [metric(client, name) for name in counters]
    response = post(client, states, assets={"<b>": inline(BLUE)}, model="tiny", state=None)
    tokens = sum(one["usage"]["input_tokens"] for one in expected.values())
    usage = {"input_tokens": tokens, "output_tokens": 0}
    assert response.json() == close_to({"model": "tiny", "states": expected, "usage": usage}, 1e-5)
    assert list(response.json()["states"]) == list(states)
    assert [metric(client, name) for name in counters] == [before[0] + 6, before[1] + tokens]
    assert "text;dur=" in response.headers["server-timing"]


def test_warnings_stand_in_their_entry_and_in_the_batch(client):
    asking = {"state": "", "questions": {"q": {"type": "noul", "instructions": "<r>?"}}}
    body = post(client, {"a": TEXT, "b": asking}, assets={"<r>": inline(RED)}).json()
    (warning,) = body["states"]["b"]["x_warnings"]
    assert body["x_warnings"] == [f"states['b']: {warning}"]
    assert "x_warnings" not in body["states"]["a"]


@pytest.mark.parametrize("states", [{"other": TEXT}, ["Ohio", "Utah"]])
def test_beside_a_whole_request_it_is_left_with_a_warning(client, tiny_model, states):
    body = post(client, states, **TEXT).json()
    assert body.pop("x_warnings")[0].startswith("states was not answered")
    assert body == tiny_model.system_one(**TEXT) == post(client, None, **TEXT).json()


@pytest.mark.parametrize(
    ("states", "fields", "words"),
    [
        ({}, {}, "states must be a nonempty mapping"),
        ([TEXT], {}, "states must be a nonempty mapping"),
        ({"a": TEXT}, {"state": ""}, "state cannot stand beside states"),
        ({"a": {"state": ""}}, {"questions": ONE}, "questions cannot stand beside states"),
        ({"a": TEXT}, {"images": [b64(RED)]}, "images cannot stand beside states"),
        ({"a": TEXT}, {"audio": "AAAA"}, "audio is not served"),
        ({"a": TEXT}, {"assets": {"<r>": inline(RED)}}, "assets['<r>']: no entry of states uses"),
        ({"a": "text"}, {}, "states['a']: an entry is an object"),
        ({"a": {"state": ""}}, {}, "states['a']: questions must be"),
        ({"a": {"questions": ONE}}, {}, "states['a']: the request has no state"),
        ({"a": TEXT | {"states": {"b": TEXT}}}, {}, "states['a']: states belongs to the whole"),
        ({"a": TEXT | {"image": "AAAA"}}, {}, "states['a']: image is not served"),
        ({"a": TEXT, "b": TEXT | {"files": ["AAAA"]}}, {}, "states['b']: files[0]: this is not"),
        (
            {"a": TEXT | {"videos": [[b64(RED)]]}, "b": TEXT | {"videos": ["AAAA"]}},
            {},
            "states['b']: videos[0]: this is not",
        ),
    ],
)
def test_refusals_name_the_entry(client, states, fields, words):
    response = post(client, states, **fields)
    assert response.status_code == 422
    assert response.json()["error"].startswith(words)


def test_a_bad_question_is_placed_in_its_entry(client):
    body = post(client, {"a": TEXT, "b": {"state": "", "questions": {"q": {}}}}).json()
    assert body["error"].startswith("states['b']: question 'q': ")
    assert body["detail"][0]["loc"] == ["body", "states", "b", "questions", "q"]


def test_half_a_character_cannot_name_an_entry(client):
    response = client.post("/v1/systemone", content='{"states": {"\\ud800": {}}}')
    assert "a name in states holds U+D800" in response.json()["error"]


def test_limits_are_summed_over_the_batch(tiny):
    clip = data_url(DEMO_VIDEO.read_bytes(), "video/mp4")
    entries = {
        "questions": {"state": "", "questions": TWO},
        "pictures": {"questions": ONE, "images": [b64(RED)] * 2},
        "request_tokens": {"state": "jq" * 400, "questions": ONE},
        "video_tokens": {"questions": ONE, "videos": [clip]},
    }
    limits = {"questions": 3, "pictures": 3, "request_tokens": 1500, "video_tokens": 400}
    with limited(tiny(), **limits) as client:
        for limit, entry in entries.items():
            assert post(client, {"a": entry}).is_success
            (detail,) = post(client, {"a": entry, "b": entry}).json()["detail"]
            assert detail["ctx"] == {"limit": limit}


def test_the_pixels_to_decode_are_summed_too(tiny):
    entry = {"questions": ONE, "videos": [b64((MEDIA / "one.mp4").read_bytes())]}
    with limited(tiny(), video_pixels=320 * 192) as client:
        assert post(client, {"a": entry}).is_success
        (detail,) = post(client, {"a": entry, "b": entry}).json()["detail"]
    assert detail["ctx"] == {"limit": "video_pixels"}
    assert detail["msg"].startswith("states['b']: videos[0]: ")
