"""Relaying HTTP: MJPEG, snapshots, HLS and recordings."""

import os
import re
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from http.client import HTTPException, parse_headers
from itertools import chain

import httpx

from ..._core.errors import MediaError
from ..._core.urls import Address, connection_hint
from ..._core.web import WebClient, answered
from .relay import LONGEST_HEAD, Relay

_PASSED_BACK = ("Content-Type", "Content-Length", "Content-Range", "Accept-Ranges")
_PLAYLIST = b"#EXTM3U"
_PLAYLIST_LINK = re.compile(r'^[^#\s][^\r\n]*|(?<=URI=")[^"]+', re.MULTILINE)
_MOST_HELD_BYTES = 2**26
_IMAGE_NAME = re.compile(r"\.(jpe?g|png|webp|bmp)$", re.IGNORECASE)
_JPEG_END = b"\xff\xd9"
_OPENING_BYTES = 8
# MP4, Matroska, FLV and MPEG-TS. FFmpeg makes up the times of a bare stream of frames.
_TIMED_CONTAINER = re.compile(rb"....ftyp|\x1aE\xdf\xa3|FLV|G[\x00-\x1f\x40\x41]", re.DOTALL)


class HttpRelay(Relay):
    def __init__(self, address: Address, timeout: float, heard: Callable[[], None]) -> None:
        _exempt_loopback()
        super().__init__(address, timeout, heard)
        self.url = self._inward(httpx.URL(address.url))
        # What the latest body was like.
        self.has_length = self.has_times = self.is_playlist = False
        self.has_ended = threading.Event()  # and was not cut off
        self._client: WebClient | None = None

    def start(self) -> None:
        super().start()
        self._client = WebClient(self._address, self._timeout, login=self._login)

    def _finish(self) -> None:
        if self._client:
            self._client.close()

    def _inward(self, url: httpx.URL) -> str:
        """FFmpeg's way to a URL. It keeps the file's name, from which FFmpeg guesses the format."""
        if url.scheme not in ("http", "https"):
            return str(url)
        return f"http://{self._door}/{str(url).replace('://', '/', 1)}"

    def _serve(self, caller: socket.socket) -> None:
        with caller.makefile("rb") as asked:
            line = asked.readline(LONGEST_HEAD).decode("latin-1")
            try:
                wanted = parse_headers(asked)["Range"]
            except HTTPException:
                return
        target = re.match(rf"GET /{self._door.partition('/')[2]}/(https?)/(\S+)", line)
        if not target or not self._client:
            return
        try:  # The library's messages can quote the URL, so none is kept.
            request = self._client.media_request(
                f"{target[1]}://{target[2]}", {"Range": wanted} if wanted else None
            )
            with closing(self._client.send(request, stream=True)) as response:
                self._pass_back(response, caller)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            raise MediaError(f"cannot connect{connection_hint(self._address.url)}") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise MediaError(f"the connection failed ({type(error).__name__})") from None

    def _pass_back(self, response: httpx.Response, caller: socket.socket) -> None:
        status = response.status_code
        if response.next_request:
            caller.sendall(_head(302, {"Location": self._inward(response.next_request.url)}))
            return
        if not response.is_success:
            self.failure = MediaError(answered(status))
            caller.sendall(_head(status, {}))
            return
        headers = {
            name: response.headers[name] for name in _PASSED_BACK if name in response.headers
        }
        if "Content-Encoding" in response.headers or "Transfer-Encoding" in response.headers:
            headers.pop("Content-Length", None)
        chunks, opening = self._chunks(response), b""
        while len(opening) < _OPENING_BYTES and (chunk := next(chunks, b"")):
            opening += chunk
        if opening.startswith(_PLAYLIST):
            self.is_playlist = True
            playlist = self._playlist(_whole(opening, chunks).decode(), response.url)
            caller.sendall(_head(200, {"Content-Type": "application/x-mpegurl"}) + playlist)
            return
        is_image = headers.get("Content-Type", "").startswith("image/")
        if is_image and _IMAGE_NAME.search(response.url.path):  # FFmpeg then needs a length.
            opening = _whole(opening, chunks)
            headers["Content-Length"] = str(len(opening))
        self.failure = None
        self.has_length = "Content-Length" in response.headers
        self.has_times = self.has_times or bool(_TIMED_CONTAINER.match(opening))
        for chunk in chain([_head(status, headers) + opening], chunks):
            caller.sendall(chunk)
        self.has_ended.set()

    def _chunks(self, response: httpx.Response) -> Iterator[bytes]:
        for chunk in response.iter_bytes():
            self._heard()
            yield chunk

    def _playlist(self, text: str, url: httpx.URL) -> bytes:
        """The playlist with every link leading back here."""
        return _PLAYLIST_LINK.sub(
            lambda link: self._inward(url.join(link[0].strip())), text
        ).encode()


def _whole(opening: bytes, chunks: Iterator[bytes]) -> bytes:
    body = bytearray(opening)
    try:
        for chunk in chunks:
            body += chunk
            if len(body) > _MOST_HELD_BYTES:
                raise MediaError(f"the image or playlist is over {_MOST_HELD_BYTES:,} bytes")
    except httpx.RemoteProtocolError:
        if not body.rstrip().endswith(_JPEG_END):  # Some cameras overstate a whole image's length.
            raise
    return bytes(body)


def _head(status: int, headers: dict[str, str]) -> bytes:
    lines = [f"{name}: {value}" for name, value in {**headers, "Connection": "close"}.items()]
    return "\r\n".join([f"HTTP/1.1 {status} Relayed", *lines, "", ""]).encode()


def _exempt_loopback() -> None:
    """FFmpeg would send even its requests for the relay to a proxy, and heeds only this."""
    if os.environ.get("http_proxy"):
        exempt = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
        if exempt != "*" and "127.0.0.1" not in exempt.split(","):
            exempt = f"{exempt},127.0.0.1".lstrip(",")
        os.environ["no_proxy"] = exempt
