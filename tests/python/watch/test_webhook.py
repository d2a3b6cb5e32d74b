import logging

import pytest

from d3_apple import D3Error, RequestError
from d3_apple._watch.sinks import webhook
from d3_apple._watch.sinks.webhook import Webhook
from support.watching import PATIENCE, receiver

START, END, LOOK = ({"event": kind, "time": 1.5} for kind in ("start", "end", "look"))


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(webhook, "_PARTING_SECONDS", PATIENCE)
    monkeypatch.setattr(webhook, "_REQUEST_SECONDS", PATIENCE)


def post(server, events, then=lambda: None):
    reports = []
    with Webhook(f"http://me:secret@{server.host}/secret?secret", reports.append, (0, 0)) as hook:
        for event in events:
            hook.send(event)
        then()
    return [report.removeprefix(f"webhook http://{server.host}") for report in reports]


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
    assert reports == [f" answered {statuses[0]}; dropped one {event['event']} event"]
    assert server.bodies == [event] * len(statuses) + [END]


def test_a_stuck_receiver_blocks_nothing_and_looks_give_way(monkeypatch):
    monkeypatch.setattr(webhook, "_MOST_WAITING", 4)
    with receiver() as server:
        server.open.clear()
        reports = post(server, [LOOK] * 3 + [START, END, START], then=server.open.set)
    assert server.bodies == [LOOK, LOOK, START, END]
    assert [report.split()[-2] for report in reports] == ["look", "start"]


def test_leaving_does_not_wait_for_a_stuck_receiver(monkeypatch):
    monkeypatch.setattr(webhook, "_PARTING_SECONDS", 0.05)
    with receiver() as server:
        server.open.clear()
        assert post(server, [START, END]) == [": events not delivered: 2"]
        server.open.set()


@pytest.mark.parametrize("url", ["", "secret", "ftp://a:secret@h", "http://", "http://a:secret"])
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(
        RequestError, match=r"^the webhook must be a valid http:// or https:// URL$"
    ):
        Webhook(url, print)


def test_a_proxy_that_cannot_be_used_is_refused_without_being_repeated(monkeypatch):
    monkeypatch.setenv("all_proxy", "socks4://me:secret@127.0.0.1")
    with receiver() as server, pytest.raises(D3Error, match=r"^the proxy in ALL_PROXY") as caught:
        post(server, [START])
    assert "secret" not in str(caught.value)
