import logging

import pytest

from d3_apple import D3Error, RequestError
from d3_apple._watch.sinks import fanout, webhook
from d3_apple._watch.sinks.fanout import FanOut
from d3_apple._watch.sinks.webhook import Webhook
from support.watching import PATIENCE, receiver

START, END, LOOK = ({"event": kind, "time": 1.5} for kind in ("start", "end", "look"))


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(fanout, "_QUIET_SECONDS", PATIENCE)
    monkeypatch.setattr(webhook, "_REQUEST_SECONDS", PATIENCE)


def post(server, events):
    reports, url = [], f"http://me:secret@{server.host}/secret?secret"
    with FanOut(reports.append) as fan_out:
        fan_out.add(Webhook(url, (0, 0), looks=True))
        for event in events:
            fan_out.send(event)
    return [report.removeprefix(f"webhook http://{server.host}: ") for report in reports]


def test_failures_are_retried_in_order_and_no_log_tells_the_url(caplog):
    caplog.set_level(logging.DEBUG)
    with receiver(503, 429) as server:
        assert post(server, [START, END]) == []
    assert server.bodies == [START, START, START, END]
    assert "secret" not in caplog.text


@pytest.mark.parametrize(("event", "statuses"), [(START, [500] * 3), (START, [404]), (LOOK, [500])])
def test_what_cannot_be_delivered_is_reported_and_the_rest_goes_on(event, statuses):
    with receiver(*statuses) as server:
        reports = post(server, [event, END])
    assert reports == [
        f"answered {statuses[0]}; dropped one {event['event']} event",
        "working again" if event is LOOK else "working again; 1 event not delivered",
    ]
    assert server.bodies == [event] * len(statuses) + [END]


def test_the_last_event_gets_all_its_retries_and_the_wait_is_explained(monkeypatch):
    monkeypatch.setattr(fanout, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(fanout, "_STUCK_SECONDS", 0)
    reports = []
    with receiver(503, 503) as server:
        server.open.clear()
        with FanOut(lambda news: (reports.append(news), server.open.set())) as fan_out:
            fan_out.add(Webhook(f"http://{server.host}", (0, 0)))
            fan_out.send(START)
    assert (server.bodies, fan_out.has_failed) == ([START] * 3, False)
    assert reports == [
        f"webhook http://{server.host}: still trying to deliver 1 event; Ctrl-C gives up"
    ]


@pytest.mark.parametrize("url", ["", "secret", "ftp://a:secret@h", "http://", "http://a:secret"])
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(
        RequestError, match=r"^the webhook must be a valid http:// or https:// URL$"
    ):
        Webhook(url)


def test_a_proxy_that_cannot_be_used_is_refused_without_being_repeated(monkeypatch):
    monkeypatch.setenv("all_proxy", "socks4://me:secret@127.0.0.1")
    with pytest.raises(D3Error, match=r"^the proxy in ALL_PROXY") as caught:
        Webhook("http://hooks.invalid").__enter__()
    assert "secret" not in str(caught.value)
