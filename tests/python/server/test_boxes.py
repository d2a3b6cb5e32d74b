"""`box`, `track` and images inside questions, through a server."""

import httpx
import jsonschema
import numpy as np
import pytest

import d3_apple
from d3_apple import Limits, Video
from d3_apple._host import scheduler
from support.cases import QUESTIONS, STATE, noise
from support.media import MEDIA
from support.serving import PATIENCE, data_url, inline, png, serving

BOX = {"type": "box", "instructions": "the parcel"}
TRACK = {"type": "track", "instructions": "the parcel"}
IMAGE = noise(1, 256, 256)


@pytest.fixture(scope="module")
def client(ultra_model):
    with (
        serving(ultra_model) as url,
        httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def remote(client):
    with d3_apple.load(str(client.base_url)) as model:
        yield model


def test_the_description_covers_them(client):
    questions = {"a": BOX, "b": BOX | {"at": 0}, "c": TRACK | {"rate": 1}}
    frames = [data_url(png(frame)) for frame in noise(2, 2, 32, 32)]
    request = {"questions": questions, "images": [data_url(png(IMAGE))], "videos": [frames]}
    response, description = client.post("/v1/systemone", json=request), client.get("/openapi.json")
    for name, value in {"Request": request, "Response": response.json()}.items():
        jsonschema.validate(value, {"$ref": f"#/components/schemas/{name}", **description.json()})


@pytest.mark.parametrize(
    "video",
    [MEDIA / "one.mp4", Video(noise(2, 40, 32, 32), np.arange(40) / 20)],
    ids=["file", "frames"],
)
def test_a_remote_model_answers_as_a_local_one(remote, ultra_model, monkeypatch, video):
    monkeypatch.setattr(scheduler, "TURN_TOKENS", 1000)  # so that the windows take turns
    questions = {
        "track": TRACK | {"rate": 2},
        "no image": BOX,
        "late": QUESTIONS["late"],
        "box": BOX | {"at": 0.2},
    }
    expected = ultra_model.system_one(STATE, questions, videos=[video])
    assert remote.system_one(STATE, questions, videos=[video]) == expected


def test_only_the_frames_that_are_read_count_towards_the_body(client, ultra_model):
    frames, questions = noise(3, 120, 32, 32), {"q": TRACK, "late": QUESTIONS["late"]}
    video, half = Video(frames, np.arange(120) / 60), Limits(body_bytes=frames.size // 2)
    with d3_apple.load(str(client.base_url), limits=half) as remote:
        answered = remote.system_one(STATE, questions, videos=[video])
        endless = remote.system_one(STATE, {"q": TRACK}, videos=[Video(frames[:2], [0, 1e11])])
    assert answered == ultra_model.system_one(STATE, questions, videos=[video])
    assert "trim the video" in endless["answers"]["q"]["message"]


def test_an_asset_in_a_question_is_seen_there_alone(client, ultra_model):
    def ask(other):
        levels = ["<a>", {"like": "<a>", "note": 'a "<a>'}]
        questions = {"own": {"type": "score", "criteria": levels}, "other": other}
        request = {"state": "x", "questions": questions, "assets": {"<a>": inline(png(IMAGE))}}
        return client.post("/v1/systemone", json=request).json()

    levels = ["@", '{"like": @, "note": "a \\"@"}']
    questions = {"own": {"type": "score", "criteria": levels}, "other": QUESTIONS["late"]}
    prepared = ultra_model.prepare("x", questions, [IMAGE], marks=["@"])
    response, expected = ask(QUESTIONS["late"]), ultra_model.run(prepared)
    assert [len(scene.visuals) for scene in prepared.passes] == [3, 0]
    assert (response["usage"], "x_warnings" in response) == (expected["usage"], False)
    own = response["answers"]["own"]
    assert own["probabilities"] == pytest.approx(expected["answers"]["own"]["probabilities"])
    assert own["legend"]["0"] == "<a>"
    assert "box" in ask(BOX | {"instructions": "the parcel in <a>"})["answers"]["other"]


def test_a_batch_may_ask_for_boxes(client, ultra_model):
    frames = [png(frame) for frame in noise(2, 2, 32, 32)]
    states = {
        "still": {"questions": {"q": BOX}, "images": [data_url(png(IMAGE))]},
        "text": {"state": STATE, "questions": {"q": QUESTIONS["late"]}},
        "clip": {"questions": {"q": BOX | {"at": 0}}, "videos": [list(map(data_url, frames))]},
    }
    answered = client.post("/v1/systemone", json={"states": states}).json()["states"]
    assert answered == {
        "still": ultra_model.system_one(None, {"q": BOX}, [IMAGE]),
        "text": ultra_model.system_one(**states["text"]),
        "clip": ultra_model.system_one(None, {"q": BOX | {"at": 0}}, videos=[frames]),
    }


def test_a_server_tells_its_types(remote, ultra_model, url):
    assert remote.info.question_types == ultra_model.info.question_types
    assert remote.info.joint_answers
    refusal = httpx.post(
        f"{url}/v1/systemone", json={"state": "", "questions": {"q": BOX}}, trust_env=False
    )
    assert (refusal.status_code, "d3-turbo" in refusal.json()["error"]) == (422, True)
