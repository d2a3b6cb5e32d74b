"""Stand-ins for what a watch talks to: a model, and cameras and receivers on loopback."""

import json
import mimetypes
import re
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

from d3_apple import Model
from support.access import Guard, serve_tls
from support.media import MEDIA, encoded

RED, BLUE = (220, 20, 20), (20, 20, 220)
RULES = {"red": "Is it red?"}
# A look every twentieth of a second, for tests that run in real time.
QUICK = {"window": 0.1, "step": 0.05, "rate": 40}
PATIENCE = 60  # Seconds. Only a broken test waits this long.


class RedModel(Model):
    """Says yes if the newest frame is red, and keeps the videos that it was shown."""

    name = backend = "red"

    def __init__(self):
        self.videos = []

    def system_one(self, state=None, questions=None, images=None, videos=None):
        (video,) = videos
        self.videos.append(video)
        red, _, blue = video.frames[-1].mean(axis=(0, 1))
        answer = {"type": "noul", "noul": 0.9 if red > blue + 100 else 0.1}
        return {"model": self.name, "answers": dict.fromkeys(questions, answer), "usage": {}}

    def close(self):
        pass


def solid(colour, size=(64, 96)):
    return np.full((*size, 3), colour, np.uint8)


def until(events, kind):
    """The events up to and including the next of this kind."""
    seen = [next(events)]
    while seen[-1]["event"] != kind:
        assert len(seen) < 2000, f"no {kind} event came"
        seen.append(next(events))
    return seen


def changes(events):
    return [event["event"] for event in events if event["event"] != "look"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(handler, kind=ThreadingHTTPServer, *, tls=False, guard=None, **state):
    """A loopback server. `state` becomes its attributes, which a test may change as it runs.

    With `tls` it shows a certificate of its own, and with a `Guard` it wants a login.
    """
    server = kind(("127.0.0.1", 0), handler)
    server.daemon_threads = True
    server.fingerprint = serve_tls(server) if tls else None
    vars(server).update(state, guard=guard, closing=threading.Event())
    server.host = f"127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.closing.set()
        server.shutdown()
        server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *message):
        pass

    def parse_request(self):
        if not super().parse_request():
            return False
        guard = self.server.guard
        if guard and not guard.admits(self.command, self.path, self.headers["Authorization"]):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.reply(guard.status, headers=[("WWW-Authenticate", one) for one in guard.offers])
            return False
        return True

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class _Mjpeg(_Handler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        while server.mode == "mute" and not server.closing.wait(0.01):
            pass
        if server.mode != "send":
            self.reply(503)
            return
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        while server.mode != "close" and not server.closing.wait(0.01):
            if server.mode == "send":
                jpeg = encoded(Image.fromarray(server.frame), "JPEG")
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg + b"\r\n")


def mjpeg_camera(mode="send", **access):
    """Sends `frame` in mode "send". It can also "stall", "close", or stay "mute" from the start."""
    return serving(_Mjpeg, mode=mode, frame=solid(RED), requests=[], **access)


class _Files(_Handler):
    def do_GET(self):
        body = self.server.files.get(self.path)
        if isinstance(body, str):
            self.reply(302, headers=[("Location", body)])
        elif isinstance(body, bytes):
            self.reply(200, body)
        elif body:
            self._send_in_chunks(body())
        else:
            self.reply(404)

    def _send_in_chunks(self, chunks):
        kind = mimetypes.guess_type(self.path)[0] or "application/octet-stream"
        head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nTransfer-Encoding: chunked\r\n"
        self.wfile.write(f"{head}Connection: close\r\n\r\n".encode())
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))


def file_server(files, **access):
    """A file is bytes, a URL to redirect to, or a function that gives chunks, the last empty."""
    return serving(_Files, files=files, **access)


class _Receiver(_Handler):
    def do_POST(self):
        server = self.server
        server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        server.open.wait(PATIENCE)
        self.reply(server.statuses.pop(0) if server.statuses else 204)


def receiver(*statuses, **access):
    """Keeps what is posted in `bodies`, and answers with these statuses once `open` is set."""
    is_open = threading.Event()
    is_open.set()
    return serving(_Receiver, bodies=[], statuses=list(statuses), open=is_open, **access)


_REPORT = b"$\1\0\x08" + struct.pack(">BBHI", 0x80, 201, 1, 1)  # RTCP's, with nothing in it


class _Rtsp(socketserver.StreamRequestHandler):
    """Loops `stream.ts` as RTP inside the RTSP connection (RFC 2326 10.12, RFC 2250)."""

    def handle(self):
        with suppress(OSError):
            while request := b"".join(iter(self._line, b"")).decode():
                self._answer(request)
                if request.startswith("PLAY"):
                    return self._play()
        return None

    def _line(self):
        return self.rfile.readline().lstrip(b"\r\n")

    def _answer(self, request):
        status, body = "200 OK", ""
        headers = [re.search(r"CSeq: \d+", request)[0], "Session: 1"]
        signature = re.search(r"Authorization: (.*)\r", request)
        if not self.server.guard.admits(*request.split()[:2], signature and signature[1]):
            status = "401 Unauthorized"
            headers += [f"WWW-Authenticate: {offer}" for offer in self.server.guard.offers]
        elif request.startswith("DESCRIBE"):
            body = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\na=control:video\r\n"
            headers.append(f"Content-Length: {len(body)}")
        elif request.startswith("SETUP") and "/TCP" not in request:
            status = "461 Unsupported Transport"
        elif request.startswith("SETUP"):
            headers.append("Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
        self.wfile.write("\r\n".join([f"RTSP/1.0 {status}", *headers, "", body]).encode())

    def _play(self):
        data, number = (MEDIA / "stream.ts").read_bytes(), 0
        while not self.server.closing.wait(0.005):
            if self.server.mode != "send":
                self.wfile.write(_REPORT if self.server.mode == "no frames" else b"")
                continue
            start = number * 188 % len(data)
            packet = struct.pack(">BBHII", 0x80, 33, number % 2**16, number * 450, 1)
            packet += data[start : start + 188]
            self.wfile.write(b"$\0" + struct.pack(">H", len(packet)) + packet)
            number += 1


def rtsp_camera(mode="send", *, guard=None, tls=False):
    """It can also send "no frames" but only reports, or "stall". It always wants a login."""
    guard = guard or Guard("Basic")
    return serving(_Rtsp, socketserver.ThreadingTCPServer, mode=mode, guard=guard, tls=tls)
