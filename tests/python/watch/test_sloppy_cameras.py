"""Cameras that break the rules of HTTP, all of which FFmpeg alone would play."""

import socketserver
from contextlib import closing, suppress

import pytest
from PIL import Image

from d3_apple import Limits, MediaError, watch
from d3_apple._core.sloppy_http import mended
from d3_apple._media.download import download
from support.media import encoded
from support.watching import PATIENCE, QUICK, RED, RULES, serving, solid

JPEG = encoded(Image.fromarray(solid(RED)), "JPEG")
PART = b"--frame\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n" % JPEG
OK, MULTIPART = b"HTTP/1.0 200 OK\r\n", b"Content-Type: multipart/x-mixed-replace; boundary=frame"
IMAGE = b"HTTP/1.1 200 OK\r\nContent-Type : image/jpeg\r\n"


class Verbatim(socketserver.BaseRequestHandler):
    """Sends `first`, and `again` for ever. It hangs up only if the request says to."""

    def handle(self):
        with suppress(OSError):
            request = self.request.recv(9999)
            self.request.sendall(self.server.first)
            while b"close" not in request or self.server.again:
                if self.server.closing.wait(0.01):
                    break
                self.request.sendall(self.server.again)


def camera(first, again=b"", **access):
    return serving(Verbatim, socketserver.ThreadingTCPServer, first=first, again=again, **access)


@pytest.mark.parametrize(
    ("first", "again"),
    [
        (b"\r\nICY  200 OK\nCheap cam\nMax Age: 0\nContent-Length: -1\n%b\n\n" % MULTIPART, PART),
        (OK + MULTIPART + b"\r\nTransfer-Encoding: identity\r\n", PART),
        (b"", PART),
        (OK + b"Transfer-Encoding: chunked\n\n", b"%x\n%b\n" % (len(PART), PART)),
        (IMAGE + b"\r\n" + JPEG, b""),
        (IMAGE + b"Content-Length: %d\r\n\r\n%b" % (len(JPEG) + 2, JPEG), b""),
    ],
    ids=["odd lines", "no blank line", "no head", "odd chunks", "no length", "length too long"],
)
def test_it_plays(model, first, again):
    with camera(first, again) as server:
        events = watch(model, f"http://{server.host}/it.jpg", RULES, timeout=PATIENCE, **QUICK)
        with closing(events):
            assert next(events)["event"] == "start"


def test_a_download_is_as_forgiving_over_tls():
    with camera(IMAGE + b"\r\n" + JPEG, tls=True) as server:
        url = f"https://{server.host}/#certificate={server.fingerprint}"
        assert download(url, Limits()) == JPEG


@pytest.mark.parametrize(
    "rest", [b"Content-Length: 9\n\nab", b"Transfer-Encoding: chunked\n\n9\nab"]
)
def test_a_body_that_is_cut_off_is_still_an_error(rest):
    with camera(OK + rest) as server, pytest.raises(MediaError, match="the download failed"):
        download(f"http://{server.host}", Limits())


@pytest.mark.parametrize("size", [1, 7, 999])
def test_a_response_is_mended_however_it_arrives(size):
    sent = (
        b"http/1.1 401\nContent-Length: 1\nContent-Length: 2\n"
        b"WWW-Authenticate : Digest a,\r\n b\0\nTransfer-Encoding: Chunked\n\n3;x\n--\n\n0\n"
    )
    pieces = (sent[start : start + size] for start in range(0, len(sent), size))
    assert b"".join(mended(pieces)) == (
        b"HTTP/1.0 401 \r\nwww-authenticate: Digest a, b\r\ncontent-length: 2\r\n"
        b"transfer-encoding: Chunked\r\n\r\n3\r\n--\n\r\n0\r\n\r\n"
    )
