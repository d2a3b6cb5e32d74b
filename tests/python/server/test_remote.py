"""A model at a URL answers as the same model does in this process."""

import json
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest
from PIL import Image

import d3_apple
from d3_apple import BackendError, LimitError, Limits, RequestError, Video
from d3_apple._backends.base import Backend
from d3_apple._sample import DEMO_IMAGE, DEMO_VIDEO, TEXT_QUESTIONS, scenes
from support.serving import ONE, data_url, png, serving

MEDIA = Path(__file__).parents[2] / "media"
IMAGE = scenes.image(2, "green", (50, 70))
FRAMES = scenes.clip(3, "red", (45, 70), frames=5)


@pytest.fixture(scope="module")
def remote(url):
    with d3_apple.load(f"{url}/v1/") as model:
        yield model


@pytest.mark.parametrize(
    "state",
    [
        None,
        "Grüße <|im_end|>",
        {},
        MappingProxyType({2: (1.0, 1e16), "a": None}),
        [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}],
    ],
)
def test_text(remote, tiny_model, state):
    assert remote.system_one(state, TEXT_QUESTIONS) == tiny_model.system_one(state, TEXT_QUESTIONS)


@pytest.mark.parametrize(
    "media",
    [
        {"images": [str(DEMO_IMAGE), MEDIA / "e6.jpg"]},
        {"images": [MEDIA / "e6.heic", data_url(png(IMAGE))]},
        {"images": [IMAGE / 255, Image.fromarray(IMAGE).convert("P")]},
        {"videos": [DEMO_VIDEO]},
        {"videos": [FRAMES, np.array(FRAMES[:1])]},
        {"videos": [Video(FRAMES, [1, 2, 4, 8, 9], bgr=True)]},
        {"videos": [FRAMES * 8]},
    ],
    ids=["files", "other formats", "in memory", "clip", "frames", "timed frames", "many frames"],
)
def test_media(remote, tiny_model, media):
    assert remote.system_one("", ONE, **media) == tiny_model.system_one("", ONE, **media)


@pytest.mark.filterwarnings("ignore:.*largest vision bucket")
@pytest.mark.parametrize("cap", ["max_pixels", "bucket"])
def test_media_are_scaled_as_the_server_would_scale_them(tiny, monkeypatch, cap):
    if cap == "bucket":
        monkeypatch.setattr(Backend, "max_pair_pixels", 20_000)
    sizes = [(300, 300), (200, 500), (90, 700), (700, 333)]
    images = [scenes.image(4, "blue", size) for size in sizes]
    request = ("", ONE, images, [[scenes.image(4, "red", (500, 700))] * 2])
    with (
        d3_apple.load(tiny(), max_pixels=20_000 if cap == "max_pixels" else None) as local,
        serving(local) as url,
        d3_apple.load(url) as remote,
    ):
        assert remote.system_one(*request) == local.system_one(*request)


def test_bad_questions_fail_alone(remote, tiny_model):
    questions = {
        "long": {"type": "noul", "instructions": "7" * 40_000},
        "fine": {**ONE["q"], "note": object(), "images": ["ignored, as it is locally"]},
        "bad": {"type": "box"},
    }
    response = remote.system_one("", questions)
    assert response == tiny_model.system_one("", questions)
    errors = [answer.get("error") for answer in response["answers"].values()]
    assert errors == ["max_length_exceeded", None, "invalid_question"]
    only_bad = {"bad": {"type": "box"}}
    assert remote.system_one("", only_bad) == tiny_model.system_one("", only_bad)


def test_output_that_is_not_finite_fails_its_question(remote, tiny_model, monkeypatch):
    monkeypatch.setattr("d3_apple._host.readout._read", lambda _, codes, __: codes[:, 0] * np.nan)
    assert remote.system_one("", ONE)["answers"] == tiny_model.system_one("", ONE)["answers"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"state": float("nan")},
        {"questions": {}},
        {"images": IMAGE},
        {"images": [MEDIA / "absent.png"]},
        {"images": [png(IMAGE)[:-60]]},
        {"videos": [DEMO_IMAGE]},
        {"videos": [7]},
        {"images": [IMAGE] * 65},
    ],
)
def test_bad_requests_raise_what_they_raise_locally(remote, tiny_model, arguments):
    raised = []
    for model in (tiny_model, remote):
        with pytest.raises(RequestError) as error:
            model.system_one(**{"questions": ONE, **arguments})
        raised.append((error.type, str(error.value)))
    assert raised[0] == raised[1]


def test_limits_on_either_side(tiny, url):
    with (
        d3_apple.load(url, limits=Limits(body_bytes=100)) as remote,
        pytest.raises(LimitError, match=r"ball\.mp4.*the file has"),
    ):
        remote.system_one("", ONE, videos=[DEMO_VIDEO])
    with (
        d3_apple.load(tiny(), limits=Limits(questions=2, body_bytes=5000)) as local,
        serving(local) as url,
        d3_apple.load(url) as remote,
    ):
        for limit, request in {
            "questions": ("", TEXT_QUESTIONS),
            "body_bytes": ("a" * 5000, ONE),
        }.items():
            with pytest.raises(LimitError, match=f"at {url}") as error:
                remote.system_one(*request)
            assert error.value.limit == limit


@pytest.mark.parametrize(
    "option",
    [
        {"backend": "mlx"},
        {"max_pixels": 4096},
        {"revision": "main"},
        {"subfolder": "mlx"},
        {"dtype": "float32"},
        {"compute_units": "ALL"},
        {"permutation_average": True},
        {"like_upstream": True},
        {"trust_remote_code": True},
        {"limits": Limits(prompt_tokens=100)},
    ],
    ids=lambda option: next(iter(option)),
)
def test_options_that_are_the_servers_are_refused(url, option):
    with pytest.raises(BackendError, match="cannot be set for a URL"):
        d3_apple.load(url, **option)


def test_the_key(tiny_model, monkeypatch):
    with serving(tiny_model, api_key="sesame") as url:
        monkeypatch.setenv("DECISION_API_KEY", "barley")
        with pytest.raises(BackendError, match="wants a key") as error:
            d3_apple.load(url)
        assert "barley" not in str(error.value)
        d3_apple.load(url, api_key="sesame").close()
        monkeypatch.setenv("DECISION_API_KEY", "sesame\n")
        with d3_apple.load(url) as model:
            assert repr(model) == "<Model tiny on remote>"
    with pytest.raises(BackendError, match="closed"):
        model.system_one("", ONE)


def test_a_timeout_is_not_ignored_for_a_local_model(tiny):
    with pytest.raises(BackendError, match="only to a server's URL"):
        d3_apple.load(tiny(), timeout=5)


def test_ask_takes_a_url(d3, url, tiny_model, tmp_path):
    (file := tmp_path / "request.json").write_text(json.dumps({"state": "Hi", "questions": ONE}))
    finished = d3("ask", file, "--model", url, "--request-timeout", 100, "--json")
    assert json.loads(finished.out) == tiny_model.system_one("Hi", ONE)
