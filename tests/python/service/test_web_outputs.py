import json
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from d3_apple import D3Error, RequestError
from d3_apple._core import urls
from d3_apple._core.web import WebClient
from d3_apple._service.config import read_config
from d3_apple._service.outputs import couriers
from support.site import cameras, running, wait_for
from support.watching import _Handler, serving


class _Peer(_Handler):
    """Answers `status`, or `for_files` to a JPEG, and keeps the requests that it accepts."""

    def do_PUT(self):
        server, self.body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        self.query = dict(parse_qsl(urlsplit(self.path).query))
        status = server.for_files if self.body.startswith(b"\xff\xd8") else None
        if (status := status or server.status) == 200:
            server.taken.append(self)
        self.reply(status)

    do_POST = do_PUT


@pytest.fixture
def peer(monkeypatch):
    monkeypatch.setattr(couriers, "_FIRST_PAUSE", 0.01)
    monkeypatch.setenv("TOKEN", "tk_secret")
    with serving(_Peer, status=200, for_files=None, taken=[]) as server:
        yield server


def config(section, peer, keys="", camera="porch"):
    return f'[{section}]\nurl = "http://{peer.host}/secret?key=secret"\n{keys}\n{cameras(camera)}'


def outputs(folder, text):
    (path := folder / "check.toml").write_text(text)
    return read_config(path).outputs


def test_ntfy_gets_a_start_with_its_snapshot_and_any_name_as_text(tmp_path, peer):
    name = "Vår/门 #1+&x=y\r\nPriority: 1"
    text = config("ntfy", peer, 'token = "${TOKEN}"\npriority = 5', json.dumps(name))
    with running(tmp_path, text) as site:
        site.visit(name)
        snapshot = site.service.store.snapshot(site.events[0]["id"])
    (request,) = peer.taken
    assert request.query.pop("message").startswith("Started at ")
    assert request.query == {
        "key": "secret",
        "title": f"{name}: red",
        "priority": "5",
        "filename": "snapshot.jpg",
    }
    assert (request.body, request.headers["Authorization"]) == (snapshot, "Bearer tk_secret")


@pytest.mark.parametrize("status", [400, 413, 429, 507])
def test_ntfy_gets_text_when_it_refuses_the_snapshot(tmp_path, peer, status):
    peer.for_files = status
    with running(tmp_path, config("ntfy", peer)) as site:
        site.visit("porch")
        site.visit("porch")
    assert [(one.query["title"], one.body) for one in peer.taken] == [("porch: red", b"")] * 2
    assert "filename" not in peer.taken[0].query
    assert site.messages == [f"ntfy: sent without the snapshot, for which it answered {status}"]


@pytest.mark.parametrize("status", [503, 401, 404])
@pytest.mark.parametrize("section", ["ntfy", "webhooks.hub"])
def test_alarms_wait_in_order_through_a_restart(tmp_path, peer, section, status):
    peer.status, text = status, config(section, peer, 'token = "${TOKEN}"') + cameras("yard")
    with running(tmp_path, text) as first:
        first.visit("yard")
        first.visit("porch")
    assert first.messages[0] == f"{section}: answered {status}; its events wait in the store"
    peer.status = 200
    with running(tmp_path, text) as site:
        wait_for(lambda: not site.service.store.waiting_for(section))
    if section == "ntfy":
        assert [one.query["title"] for one in peer.taken] == ["yard: red", "porch: red"]
        assert all(one.body for one in peer.taken)
    else:
        assert [json.loads(one.body) for one in peer.taken] == first.events
    stored = b"".join(file.read_bytes() for file in (tmp_path / "events").glob("*.*"))
    assert b"porch" in stored and b"secret" not in stored


def test_an_event_that_is_itself_refused_makes_way_for_the_next(tmp_path, peer):
    peer.status = 422
    with running(tmp_path, config("webhooks.hub", peer, 'events = ["end"]')) as site:
        site.visit("porch")
        wait_for(lambda: site.messages)
        peer.status = 200
        site.visit("porch")
    assert site.messages[0] == "webhooks.hub: answered 422; the event was dropped"
    assert [json.loads(one.body) for one in peer.taken] == site.events[3:]


def test_an_event_that_is_not_sent_is_no_sign_that_the_receiver_works(tmp_path, peer):
    peer.status = 400
    with running(tmp_path, config("ntfy", peer)) as site:
        site.visit("porch")
    assert site.messages == ["ntfy: answered 400; the event was dropped"]


@pytest.mark.parametrize("section", ["ntfy", "webhooks.hub"])
def test_a_check_sends_one_that_says_so(tmp_path, peer, section):
    settings = outputs(tmp_path, config(section, peer))[section]
    settings.build(None).check()
    (request,) = peer.taken
    if section == "ntfy":
        assert request.query["message"].startswith("This is a test")
    else:
        assert json.loads(request.body)["event"] == "check"
    peer.status = 403
    with pytest.raises(D3Error, match=r"^answered 403$"):
        settings.build(None).check()


@pytest.mark.parametrize("section", ["ntfy", "webhooks.hub"])
def test_a_reason_that_is_long_and_not_unicode_is_still_sent(tmp_path, peer, section):
    event = {"event": "offline", "time": 1.0, "camera": "porch", "reason": "caf\udce9 " * 1000}
    output = outputs(tmp_path, config(section, peer))[section].build(None)
    with closing(output):
        output.open()
        output.deliver(event)
    (request,) = peer.taken
    if section == "ntfy":
        assert "caf? " in request.query["message"] and len(request.query["message"]) < 1000
    else:
        assert json.loads(request.body) == event


@pytest.mark.parametrize("section", ["ntfy", "webhooks.hub"])
def test_a_blocked_lan_on_a_mac_names_the_permission(tmp_path, monkeypatch, section):
    def blocked(*_, **__):
        raise httpx.ConnectError("No route to host")

    monkeypatch.setattr(urls, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(WebClient, "send", blocked)
    settings = outputs(tmp_path, config(section, SimpleNamespace(host="hub.local")))[section]
    with pytest.raises(D3Error, match=r"Local Network$"):
        settings.build(None).check()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('url = "http://127.0.0.1:9/"', "ntfy.url: end this with the topic"),
        ('url = "http://a:secret@127.0.0.1:9/t"\ntoken = "t"', "ntfy.token: give this or a login"),
        ('url = "http://127.0.0.1:9/t"\ntoken = "a secret"', "ntfy.token: this must be printable"),
        ('url = "http://127.0.0.1:9/t"\nevents = ["strat"]', "ntfy.events: .*'strat'.*start"),
        ('url = "http://127.0.0.1:9/t"\nevents = [{}]', "ntfy.events: there is no event"),
        ('url = "http://127.0.0.1:9/t"\nevents = "start"', "ntfy.events: list"),
        ('url = "http://127.0.0.1:9/t"\npriority = 6', "ntfy.priority: .* from 1 to 5"),
    ],
)
def test_a_mistake_is_named_by_its_key(tmp_path, keys, message):
    with pytest.raises(RequestError, match=message) as caught:
        outputs(tmp_path, f"[ntfy]\n{keys}\n{cameras('porch')}")
    assert "secret" not in str(caught.value)
