"""The remote model against servers that are not ours: a stand-in for vLLM, and faulty ones."""

import json
import socket
import threading
import time
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from PIL import Image

import d3_apple
from d3_apple import BackendError, D3Warning, RequestError, Video
from d3_apple._remote import connection
from d3_apple._sample import TEXT_QUESTIONS, scenes
from support.media import MEDIA, animation, with_codes
from support.serving import ONE, PATIENCE, close_to, data_url

FRAMES = scenes.clip(3, "red", (45, 70), frames=5)


class Vllm(BaseHTTPRequestHandler):
    """Keeps to vLLM's guide to structured decisions. Replies in `server.script` come first."""

    def do_GET(self):
        self.reply(200, {"object": "list", "data": [{"id": "vllm-sr/d3", "object": "model"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        if not self.server.script:
            self.reply(*self.answer(request))
        elif scripted := self.server.script.pop(0)():
            self.reply(*scripted)

    def answer(self, request):
        media = [*request.get("images", ()), *request.get("videos", ())]
        fields = {name for question in request["questions"].values() for name in question}
        if (
            request.pop("model") != "vllm-sr/d3"
            or not {"state", "questions"}
            <= request.keys()
            <= {"state", "questions", "images", "videos"}
            or not fields <= {"type", "instructions", "criteria"}
            or not all(isinstance(item, str) and item.startswith("data:") for item in media)
            or len(request["questions"]) > 64
        ):
            return 400, {"error": {"message": "not a request that vLLM takes"}}
        response = self.server.model.system_one(**request)
        for answer in response["answers"].values():
            if "error" in answer:
                return 400, {"error": {"message": "longer than the maximum model length of 32768"}}
            answer["confidence"] = 0.123
        return 200, {**response, "id": "decision-1", "diagnostics": {}}

    def reply(self, status, body, headers=()):
        content = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-length": len(content), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def peer(tiny_model):
    with ThreadingHTTPServer(("127.0.0.1", 0), Vllm) as server:
        server.model, server.script, server.requests = tiny_model, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def remote(peer):
    with d3_apple.load(peer.url, api_key="sesame", timeout=PATIENCE) as model:
        yield model


@pytest.fixture
def waits(monkeypatch):
    waits = []
    clock = SimpleNamespace(sleep=waits.append, monotonic=time.monotonic, time=lambda: 1e9)
    monkeypatch.setattr(connection, "time", clock)
    return waits


def expected(model, *request):
    return close_to({**model.system_one(*request), "model": "vllm-sr/d3"}, 1e-5)


def test_answers_take_the_local_form(remote, tiny_model):
    request = (None, TEXT_QUESTIONS, [FRAMES[0]])
    assert remote.system_one(*request) == expected(tiny_model, *request)


def test_json_in_a_question_goes_as_the_prompts_own_text(remote, peer, tiny_model):
    value, text = {"é": [True, None]}, '{"é": [true, null]}'
    questions = {
        "choice": {"type": "choice", "instructions": value, "criteria": {"a": value, "b": None}},
        "noul": {"type": "noul", "criteria": {"true": value}},
        "score": {"type": "score", "instructions": 7, "criteria": [1.5, value]},
    }
    assert remote.system_one("", questions) == expected(tiny_model, "", questions)
    assert peer.requests[0]["questions"] == {
        "choice": {"type": "choice", "instructions": text, "criteria": {"a": text, "b": None}},
        "noul": {"type": "noul", "criteria": {"false": "No / false", "true": text}},
        "score": {"type": "score", "instructions": "7", "criteria": ["1.5", text]},
    }


@pytest.mark.parametrize("count", [1, 2, 5, 30])
def test_frames_go_as_a_lossless_file(remote, tiny_model, count):
    request = ("", ONE, None, [(FRAMES * 6)[:count]])
    assert remote.system_one(*request) == expected(tiny_model, *request)


def test_timestamps_are_not_dropped_in_silence(remote):
    with pytest.warns(D3Warning, match=r"videos\[0\]: this server takes no timestamps"):
        remote.system_one("", ONE, videos=[Video(FRAMES, [0, 1, 2, 3, 4])])


@pytest.mark.filterwarnings("ignore:.*takes no timestamps")
def test_files_that_the_server_would_misread_are_decoded_first(remote, peer, tiny_model):
    hdr = with_codes(Image.new("RGB", (64, 64), (127, 81, 63)), 9, 16)
    videos = [MEDIA / "one.mp4", MEDIA / "anamorphic.mp4", animation("WEBP", ["red", "blue"], 500)]
    request = (None, TEXT_QUESTIONS, [hdr], videos)
    assert remote.system_one(*request) == expected(tiny_model, *request)
    sent = peer.requests[0]
    assert sent["videos"][0] == data_url(videos[0].read_bytes(), "video/mp4")
    assert all(video.startswith("data:video/x-matroska") for video in sent["videos"][1:])
    assert sent["images"] != [data_url(hdr)]


def test_many_questions_go_in_batches(remote, peer):
    answers = remote.system_one("", {str(key): ONE["q"] for key in range(70)})["answers"]
    assert list(answers) == [str(key) for key in range(70)]
    assert sorted(len(request["questions"]) for request in peer.requests) == [6, 64]


def test_batches_are_warned_of_where_they_change_answers(remote):
    remote.info = replace(remote.info, joint_answers=True)
    with pytest.warns(D3Warning, match="asked together"):
        remote.system_one("x", dict.fromkeys(map(str, range(65)), ONE["q"]))


def test_a_track_takes_the_local_form(remote, peer):
    box = {"top": 0, "bottom": 0.5, "left": 0.25, "right": 1}
    point = {"time": 0.25, "box": box, "confidence": 0.9, "visible": 1}
    track = {"type": "track", "instructions": "the ball", "rate": 2}
    body = {"answers": {"q": {"track": [point | {"more": 1}]}}, "usage": {"input_tokens": 1}}
    peer.script = [lambda: (200, body)]
    answers = remote.system_one("x", {"q": track}, videos=[FRAMES])["answers"]
    assert answers == {"q": {"type": "track", "track": [point]}}
    assert peer.requests[0]["questions"] == {"q": track}


def test_the_question_that_is_too_long_is_found(remote, tiny_model):
    questions = {"long": {"type": "noul", "instructions": "7" * 40_000}, **ONE}
    answers = remote.system_one("", questions)["answers"]
    assert answers["long"]["error"] == "max_length_exceeded"
    assert answers["q"] == expected(tiny_model, "", ONE)["answers"]["q"]


def test_retry_after_is_honoured_as_seconds_and_as_a_date(remote, peer, waits):
    peer.script += [
        lambda: (429, {}, {"retry-after": 7}),
        lambda: (503, {}, {"retry-after": formatdate(1e9 + 20, usegmt=True)}),
        lambda: None,  # hangs up
    ]
    assert "noul" in remote.system_one("", ONE)["answers"]["q"]
    for wait, least in zip(waits, (7, 20, 2), strict=True):
        assert least <= wait <= 1.25 * least


@pytest.mark.parametrize(
    ("reply", "tries", "error", "words"),
    [
        ((503, {"detail": "loading"}, {"retry-after": "soon"}), 4, BackendError, "503: loading"),
        ((429, {"error": "busy"}, {"retry-after": 3600}), 1, BackendError, "429: busy"),
        ((500, {"message": "bad key\nsesame"}), 1, BackendError, r"500: bad key \[key\]$"),
        ((400, {"error": {"message": "no"}}), 1, RequestError, "^no$"),
        ((307, {}, {"location": "/elsewhere"}), 1, BackendError, "not followed"),
        ((200, "a web page"), 1, BackendError, "does not answer as a System One server"),
        ((200, {"answers": {"q": {"type": "noul"}}}), 1, BackendError, "does not answer as"),
    ],
)
def test_failures_are_bounded_and_plain(remote, peer, waits, reply, tries, error, words):
    peer.script += [lambda: reply] * 9
    with pytest.raises(error, match=words):
        remote.system_one("", ONE)
    assert len(peer.requests) == tries


def test_a_request_that_times_out_is_not_sent_again(remote, peer, monkeypatch):
    release = threading.Event()
    peer.script.append(lambda: release.wait(PATIENCE) and None)
    monkeypatch.setattr(remote._connection, "timeout", 0.2)
    with pytest.raises(BackendError, match=r"within 0\.2 s|timed out"):
        remote.system_one("", ONE)
    release.set()
    assert len(peer.requests) <= 1


def test_a_server_that_is_not_there(waits):
    # A client's own port refuses. One that is only bound would stay silent on macOS.
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
        pytest.raises(BackendError, match="is the server running"),
    ):
        d3_apple.load(f"http://127.0.0.1:{client.getsockname()[1]}", timeout=10)


@pytest.mark.parametrize("form", ["http://me:sesame@{}", "http://{}?key=sesame", "http://{}sesame"])
def test_a_secret_in_the_url_is_refused_unquoted(peer, form):
    with pytest.raises(BackendError, match="URL") as error:
        d3_apple.load(form.format(peer.url.removeprefix("http://")))
    assert "sesame" not in str(error.value)
