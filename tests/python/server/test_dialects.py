"""Every way of sending media reaches the model as the same request; the rest is refused."""

import json

import pytest

from d3_apple import Video
from d3_apple._sample import DEMO_VIDEO, scenes
from support.serving import ONE, b64, data_url, inline, png

RED, BLUE = (png(scenes.image(1, colour, (48, 64))) for colour in ("red", "blue"))
MADE = f"<image:{'0123456789abcdef' * 2}>"
PART = {"type": "image_url", "image_url": {"url": "red.png"}}


def post(client, **fields):
    return client.post("/v1/systemone", json={"state": "", "questions": ONE, **fields})


def multipart(client, request, **files):
    parts = {"request": (None, json.dumps(request), "application/json"), **files}
    return client.post("/v1/systemone", files=parts)


@pytest.mark.parametrize(
    "fields",
    [
        {"images": [data_url(RED)]},
        {"images": [data_url(RED, "image/jpeg")]},
        {"images": [b64(RED)], "keep_alive": "5m", "x_trace": 1, "audio": []},
        {"images": [b64(RED).replace("/", "_").replace("+", "-").rstrip("=") + "\n"]},
        {"images": [{"url": data_url(RED)}]},
        {"images": [{"image_url": {"url": data_url(RED)}}]},
        {"images": [{"image_url": None, "url": data_url(RED), "detail": "low"}]},
        {"images": [b64(RED)], "image_id": 7, "x_thumbnail": data_url(BLUE)},
        {"files": [data_url(RED)], "images": None},
    ],
)
def test_one_image(client, tiny_model, fields):
    assert post(client, **fields).json() == tiny_model.system_one("", ONE, [RED])


def test_the_model_tells_these_images_and_their_order_apart(tiny_model):
    orders = ([RED, BLUE], [BLUE, RED])
    assert tiny_model.system_one("", ONE, orders[0]) != tiny_model.system_one("", ONE, orders[1])


def test_images_in_a_chat_are_lifted_out(client, tiny_model):
    def chat(part):
        return [{"role": "user", "content": [{"type": "text", "text": "Look"}, part]}]

    response = post(client, state=chat({"type": "image_url", "image_url": {"url": data_url(RED)}}))
    expected = tiny_model.system_one(chat({"type": "text", "text": "image 1"}), ONE, [RED])
    assert response.json() == expected


def test_records_that_only_look_like_media_are_data(client, tiny_model):
    state = [{"type": "image", "size": 3}, {"image_url": "cat.png"}, {"type": ["image_url"]}]
    state += ["Is data:image/png;base64,AAAA an image?", "data:text/plain;base64,AAAA"]
    assert post(client, state=state).json() == tiny_model.system_one(state, ONE)


@pytest.mark.parametrize("field", ["videos", "files"])
def test_a_video_file(client, tiny_model, field):
    response = post(client, **{field: [data_url(DEMO_VIDEO.read_bytes(), "video/mp4")]})
    assert response.json() == tiny_model.system_one("", ONE, videos=[DEMO_VIDEO])


@pytest.mark.parametrize(
    ("video", "times"),
    [
        ([data_url(RED), b64(BLUE)], None),
        (f"data:video/jpeg;base64,{b64(RED)},{b64(BLUE)}", None),
        ({"frames": [{"url": data_url(RED)}, b64(BLUE)], "timestamps": [3, 7]}, [3, 7]),
    ],
    ids=["list", "vllm", "timed"],
)
def test_frames(client, tiny_model, video, times):
    expected = tiny_model.system_one("", ONE, videos=[Video([RED, BLUE], times)])
    assert post(client, videos=[video]).json() == expected


def test_no_path_is_read_and_no_url_fetched(client, url, tmp_path, monkeypatch):
    (path := tmp_path / "red.png").write_bytes(RED)
    (tmp_path / "abcd").write_bytes(RED)  # a name that is also valid base64
    monkeypatch.chdir(tmp_path)
    fetched = []
    monkeypatch.setattr("d3_apple._media.download.download", lambda *given: fetched.append(given))
    for name in (str(path), path.as_uri(), "abcd", f"{url}/page/icon.svg"):
        part = {"type": "image_url", "image_url": {"url": name}}
        for fields in (
            {"images": [name]},
            {"files": [{"url": name}]},
            {"videos": [name]},
            {"videos": [[name]]},
            {"assets": {"a": {"type": "image", "data_base64": name}}},
            {"state": [{"role": "user", "content": [part]}]},
        ):
            assert post(client, **fields).json()["detail"][0]["type"] == "invalid_media"
    assert not fetched


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"audio": ["AAAA"]}, "audio is not served"),
        ({"image": "AAAA"}, "image is not served"),
        ({"Video": "AAAA"}, "Video is not served"),
        ({"image_base64": "AAAA"}, "image_base64 is not served"),
        ({"imageUrls": ["red.png"]}, "imageUrls is not served"),
        ({"extra": {"scan": data_url(b"scan")}}, "the field 'extra' holds media"),
        ({"messages": [{"role": "user", "content": [PART]}]}, "the field 'messages' holds media"),
        ({"state": data_url(b"scan")}, "the field 'state' holds media"),
        ({"state": {"photo": PART}}, "the field 'state' holds media"),
        ({"state": [{"role": "user", "content": PART}]}, "the field 'state' holds media"),
        ({"questions": {"q": {"type": "noul", "instructions": [PART]}}}, "question 'q' holds"),
        ({"files": [{"url": "AAAA", "image_url": "AAAA"}]}, "files[0]: url cannot stand beside"),
        ({"videos": [{"url": ["AAAA"], "timestamps": [1]}]}, "videos[0]: timestamps cannot stand"),
        ({"instructions": "Be strict."}, "instructions belong in each question"),
        ({"files": ["data:audio/wav;base64,AAAA"]}, "files[0]: audio is not served"),
        ({"questions": {"q": {"type": "noul", "images": ["AAAA"]}}}, "question 'q': images"),
        ({"state": [{"role": "user", "images": ["AAAA"]}]}, "state[0].images"),
        (
            {"state": {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}},
            "state.messages[0].content[0]: a part of type input_audio",
        ),
        ({"state": f"Look at {MADE}"}, "no such asset was sent"),
        ({"images": "AAAA"}, "images must be a list"),
        ({"images": [[[0, 0, 0]]]}, "images[0]: send a base64 data URL"),
        ({"images": [b64(RED), "data:image/png;base64,%%"]}, "images[1]: this is not valid base64"),
        ({"images": [b64(RED[:-40])]}, "images[0]: the image is damaged"),
        ({"files": [b64(RED), "AAAA"]}, "files[1]: this is not a JPEG"),
        ({"videos": [b64(RED)]}, "videos[0]: this is not an MP4"),
        ({"videos": [[]]}, "videos[0]: the video has no frames"),
        ({"videos": [{"frames": [b64(RED)], "fps": 30}]}, "videos[0]: a video is"),
        ({"videos": [{"frames": [b64(RED)], "timestamps": ["a"]}]}, "videos[0]: timestamps"),
        ({"assets": {"scan": inline(b"text")}}, "assets['scan']: this is not a JPEG"),
        ({"assets": {"talk": {"type": "audio"}}}, "assets['talk']: only assets"),
        ({"assets": {"a": {"type": "image", "part": "p"}}}, "has no part 'p'"),
        ({"assets": {"": inline(RED)}}, "a placeholder has 1 to"),
    ],
)
def test_refusals_name_the_media_item(client, fields, words):
    response = post(client, **fields)
    assert response.status_code == 422
    assert words in response.json()["error"]


def test_half_a_character_cannot_hide_in_a_placeholder(client):
    questions = {"q": {"type": "noul", "instructions": "\ud800"}}
    body = json.dumps({"questions": questions, "assets": {"\ud800": inline(RED)}})
    response = client.post("/v1/systemone", content=body)
    assert response.status_code == 422
    assert "a placeholder holds U+D800" in response.json()["error"]


def test_multipart_loses_no_part(client):
    request = {"state": "", "questions": ONE}
    assert "names the part 'extra'" in multipart(client, request, extra=RED).json()["error"]
    assert "named 'request'" in client.post("/v1/systemone", files={"a": RED}).json()["error"]
    twice = client.post("/v1/systemone", files=[("request", b"{}"), ("request", b"{}")])
    assert "a name of its own" in twice.json()["error"]
    headers = {"content-type": "multipart/form-data; boundary=b"}
    whole = f'--b\r\nContent-Disposition: form-data; name="request"\r\n\r\n{json.dumps(request)}'
    for tail, status in (("\r\n--b--\r\n", 200), ("\r\n--b\r\n", 422), ("", 422)):
        response = client.post("/v1/systemone", content=whole + tail, headers=headers)
        assert response.status_code == status
