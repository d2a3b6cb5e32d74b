"""macOS blocks the LAN for apps without a permission, and reports only "No route to host"."""

from types import SimpleNamespace

import httpx
import pytest

import d3_apple
from d3_apple._core import urls
from d3_apple._remote import connection
from d3_apple._watch.sources.streams import Stream

PERMISSION = "Privacy & Security > Local Network"


def on(platform, monkeypatch):
    monkeypatch.setattr(urls, "sys", SimpleNamespace(platform=platform))


@pytest.mark.parametrize(
    ("platform", "host", "named"),
    [
        *(
            ("darwin", host, True)
            for host in ("a:b@192.168.1.9:554", "[fe80::1]", "Cam.local", "nvr")
        ),
        *(
            ("darwin", host, False)
            for host in ("127.0.0.1:80", "[::1]", "localhost", "example.com")
        ),
        ("linux", "192.168.1.9", False),
    ],
)
def test_a_stream_on_the_lan_names_the_permission(monkeypatch, platform, host, named):
    on(platform, monkeypatch)
    assert (PERMISSION in Stream(f"rtsp://{host}/live", 4).why_unreachable()) == named


def test_a_server_on_the_lan_names_it_too(monkeypatch):
    def blocked(*_):
        raise httpx.ConnectError("No route to host")

    on("darwin", monkeypatch)
    monkeypatch.setattr(connection, "RETRIES", 0)
    monkeypatch.setattr(connection.Connection, "_send", blocked)
    with pytest.raises(d3_apple.BackendError, match=PERMISSION):
        d3_apple.load("http://studio.local:8000")
