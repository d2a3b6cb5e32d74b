"""One sink's failure costs only that sink."""

import errno
import threading
from contextlib import contextmanager

import pytest

from d3_apple._watch.sinks import DeliveryError, Sink, fanout
from d3_apple._watch.sinks.fanout import FanOut
from support.serving import wait_until
from support.watching import PATIENCE

START, END, LOOK = ({"event": kind, "time": 1.5} for kind in ("start", "end", "look"))
FULL = OSError(errno.ENOSPC, "No space left on device")


class Kept(Sink):
    """Raises each of `errors` in turn, and then keeps events. It blocks unless `open` is set."""

    takes_looks = True

    def __init__(self, *errors, blocked=False):
        self.name, self.events, self.errors = "kept", [], list(errors)
        self.open = threading.Event()
        if not blocked:
            self.open.set()

    def send(self, event):
        self.open.wait(PATIENCE)
        if self.errors:
            raise self.errors.pop(0)
        self.events.append(event)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(fanout, "_QUIET_SECONDS", PATIENCE)


@contextmanager
def sending(events, *sinks, **options):
    reports = []
    with FanOut(reports.append, **options) as fan_out:
        fan_out.reports = reports
        for sink in sinks:
            fan_out.add(sink)
        for event in events:
            fan_out.send(event)
        yield fan_out


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (FULL, "No space left on device"),
        (BrokenPipeError(errno.EPIPE, "Broken pipe"), "Broken pipe"),
        (ValueError("secret"), "ValueError"),
    ],
)
def test_a_broken_sink_is_reported_once_and_harms_no_other(error, reason):
    with sending([START, LOOK, END], Kept(*[error] * 3), sound := Kept()) as fan_out:
        pass
    assert sound.events == [START, LOOK, END]
    assert (fan_out.reports, fan_out.has_failed) == ([f"kept: {reason}"], True)
    assert not fan_out.is_gone


def test_a_sink_may_recover():
    with sending([START, END], sink := Kept(FULL)) as fan_out:
        pass
    assert (sink.events, fan_out.is_gone) == ([END], False)
    assert fan_out.reports[1:] == ["kept: working again; 1 event not delivered"]


@pytest.mark.parametrize(
    ("error", "gone"), [(BrokenPipeError(), True), (DeliveryError("x"), False)]
)
def test_a_reader_that_left_is_gone_without_a_word_but_a_receiver_may_return(error, gone):
    with sending([START], Kept(error)) as fan_out:
        pass
    assert (fan_out.is_gone, not fan_out.reports, fan_out.has_failed) == (gone, gone, True)


@pytest.mark.parametrize("lossless", [False, True])
def test_behind_a_blocked_sink_looks_give_way_first(monkeypatch, lossless):
    monkeypatch.setattr(fanout, "_MOST_WAITING", 4)
    events = [LOOK] * 3 + [START, END, START]
    with sending(events, sink := Kept(blocked=True), lossless=lossless) as fan_out:
        sink.open.set()
    assert sink.events == (events if lossless else [LOOK, LOOK, START, END])
    assert fan_out.has_failed != lossless


def test_looks_that_keep_failing_do_not_hold_up_an_alarm():
    sink = Kept(*[DeliveryError("away")] * 2, blocked=True)
    with sending([LOOK] * 9 + [START], sink) as fan_out:
        sink.open.set()
    assert (sink.events, fan_out.has_failed) == ([START], False)


def test_a_sink_that_stays_blocked_holds_up_neither_the_others_nor_the_end(monkeypatch):
    monkeypatch.setattr(fanout, "_STUCK_SECONDS", 0)
    with sending([START, END], stuck := Kept(blocked=True), sound := Kept()) as fan_out:
        wait_until(lambda: sound.events == [START, END])
    stuck.open.set()
    assert "kept: 2 events not delivered" in fan_out.reports
    assert fan_out.has_failed
