"""No request fails for the company it was sent in. The clock is the test's own."""

from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

from d3_apple._remote import connection, load

TIMEOUT = 80


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, sleep=lambda _: None)
    monkeypatch.setattr(load, "time", clock)
    monkeypatch.setattr(connection, "time", clock)
    return clock


@pytest.fixture
def server(clock):
    return load.ServerLoad(TIMEOUT)


def answer(server, clock, seconds, count=1):
    for _ in range(count):
        with server.call() as call, call.turn():
            clock.now += seconds
            call.answered()
    return server.window


def test_a_quick_server_gets_more_and_a_full_one_what_it_holds(server, clock):
    assert [answer(server, clock, *run) for run in [(1, 4), (30, 9), (1, 99)]] == [8, 8, 64]
    with ExitStack() as stack:
        for _ in range(7):
            call = stack.enter_context(server.call())
            stack.enter_context(call.turn())
        assert call.refused()
    assert [answer(server, clock, 1, 4), answer(server, clock, 1, 2)] == [6, 8]


def test_waiting_behind_others_is_no_timeout_but_being_forgotten_is(server, clock):
    with server.call() as call, call.turn():
        answer(server, clock, TIMEOUT / 2, 63)
        assert call.time_left() == TIMEOUT
        answer(server, clock, TIMEOUT / 2, 300)
        with pytest.raises(httpx.ReadTimeout):
            call.time_left()


def test_a_request_outlives_one_ahead_that_times_out(server):
    with server.call() as first, server.call() as second:
        assert (first.time_left(), second.time_left()) == (TIMEOUT, 2 * TIMEOUT)


@pytest.mark.parametrize(("has_company", "status"), [(True, 200), (False, 429)])
def test_a_refusal_in_company_costs_no_retry(server, monkeypatch, has_company, status):
    client, statuses = connection.Connection("http://127.0.0.1", None, TIMEOUT), [200, *[429] * 6]

    def send(*_):
        server.window = 2
        if has_company:
            with server.call() as other, other.turn():
                pass
        return connection.Reply(statuses.pop(), None, None)

    monkeypatch.setattr(client, "_send", send)
    with server.call() as call:
        assert client.call("/", b"", call).status == status
    client.close()
