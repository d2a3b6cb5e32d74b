import base64
import os
import threading
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from d3_apple._core.errors import LimitError, MediaError
from d3_apple._core.limits import Limits
from d3_apple._media import capture, download
from support.media import MEDIA, read_image, read_video

IMAGE = (MEDIA / "e6.jpg").read_bytes()
CLIP = (MEDIA / "one.mp4").read_bytes()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path == "/stall":
            self.server.finished.wait(10)
            return
        status, headers, body = {
            "/image": (200, {"Content-Length": len(IMAGE)}, IMAGE),
            "/unmeasured": (200, {}, IMAGE),
            "/clip": (200, {}, CLIP),
            "/moved": (302, {"Location": "/image"}, b""),
            "/loop": (302, {"Location": "/loop"}, b""),
            "/short": (200, {"Content-Length": len(IMAGE)}, IMAGE[:99]),
            "/packed": (200, {"Content-Encoding": "br"}, b""),
        }.get(self.path, (404, {}, b""))
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web, pytest.MonkeyPatch.context() as env:
        env.setenv("no_proxy", "127.0.0.1")
        web.url = f"http://127.0.0.1:{web.server_port}"
        web.asked, web.finished = [], threading.Event()
        threading.Thread(target=web.serve_forever, args=(0.01,)).start()
        yield web
        web.finished.set()
        web.shutdown()


def test_a_url_reads_as_its_bytes(server):
    for path in ("/image", "/moved"):
        assert np.array_equal(read_image(server.url + path), read_image(IMAGE))
    assert read_video(server.url + "/clip").pairs[0].digest == read_video(CLIP).pairs[0].digest


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/absent?key=hunter2", r"/absent\): the server answered 404 Not Found"),
        ("/loop", "redirected more than 10 times"),
        ("/short", "the download failed"),
        ("/packed", "compressed"),
        ("/stall", "took over 0.2 s"),
    ],
)
def test_a_failed_download_says_why_and_keeps_secrets(server, path, reason, monkeypatch):
    if path == "/stall":
        monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.2)
    url = server.url.replace("//", "//me:hunter2@") + path
    with pytest.raises(MediaError, match=reason) as caught:
        read_image(url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("path", ["/image", "/unmeasured"])
def test_a_download_stops_at_the_limit(server, path):
    read_image(server.url + path, limits=Limits(body_bytes=len(IMAGE)))
    with pytest.raises(LimitError, match="body_bytes"):
        read_image(server.url + path, limits=Limits(body_bytes=len(IMAGE) - 1))


def test_base64_as_encoders_write_it():
    for text in (base64.encodebytes(IMAGE), base64.urlsafe_b64encode(IMAGE).rstrip(b"=")):
        url = "DATA:image/jpeg;charset=utf-8;BASE64," + text.decode()
        assert np.array_equal(read_image(url), read_image(IMAGE))


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("data:image/png;base64," + "*" * 9000, r"\(data URL\): .* not valid base64"),
        ("data:image/png;base64," + "A" * 9000, "not a JPEG"),
        (base64.b64encode(IMAGE).decode(), "must come as a data URL"),
        ("absent.png", r"\(absent.png\): there is no such file"),
        ("two\nlines\x1b.png", r"two\?lines\?.png"),
        ("nul\0.png", "name is not valid"),
        (str(MEDIA), "a folder"),
        ("ftp://me:hunter2/x@127.0.0.1/a.png", r"\(ftp://127.0.0.1/a.png\): only http"),
        ("http://me:hunter2/x@a.invalid/b@c.invalid", "URL is not valid; .* percent-encode"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_source_gets_one_short_line(value, reason):
    with pytest.raises(MediaError, match=reason) as caught:
        read_image(value)
    message = str(caught.value)
    assert len(message) < 250 and message.isprintable() and "hunter2" not in message


def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(MediaError, match="pipe"):
        read_video(tmp_path / "pipe")


@pytest.mark.parametrize("name", ["f%d.png", "concat:f1.png", "file:f1.png", "a.m3u8", "-é 映像"])
def test_a_name_means_that_one_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "f1.png").write_bytes((MEDIA / "al.png").read_bytes())
    (tmp_path / name).write_bytes(CLIP)
    assert read_video(name).pairs[0].digest == read_video(CLIP).pairs[0].digest


def test_content_that_names_other_files_never_reaches_ffmpeg(server, tmp_path, monkeypatch):
    monkeypatch.delattr(capture.cv2, "VideoCapture")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{server.url}/listed\n".encode()
    for content in (
        playlist,
        f"ffconcat version 1.0\nfile '{MEDIA / 'one.mp4'}'\n".encode(),
        b"ID3\x04ftyp\0\0" + playlist,
        b"GIF89a<MPD profiles='urn:mpeg:dash:profile'/>\0",
        b"GIF89a" + b" " * 5000 + b"<MPD/>",
    ):
        (tmp_path / "clip.mp4").write_bytes(content)
        for value in (content, tmp_path / "clip.mp4"):
            with pytest.raises(MediaError, match=r"playlist|not an MP4"):
                read_video(value)
    assert "/listed" not in server.asked
