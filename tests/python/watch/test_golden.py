"""The window and the rules, held to the cases that Swift is held to."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from d3_apple import RequestError
from d3_apple._watch.rules import Rule, probability_of, trigger_of
from d3_apple._watch.window import SlidingWindow

GOLDEN = Path(__file__).parents[2] / "golden"
WINDOWS = json.loads((GOLDEN / "windows.json").read_text())
RULES = json.loads((GOLDEN / "rules.json").read_text())


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.get("name"))


@each(WINDOWS["cases"])
def test_window(case):
    window, looks = SlidingWindow(case["window"], case["step"], case["rate"]), []
    for index, time in enumerate(case["times"]):
        if time is None:
            window.clear()
        elif span := window.add(time, index):
            looks.append({"time": span.time, "frames": list(span.frames), "skipped": span.skipped})
    assert looks == case["looks"]


@each(WINDOWS["invalid"])
def test_invalid_window(case):
    with pytest.raises(RequestError, match=f"^(a )?{case['field']} "):
        SlidingWindow(case["window"], case["step"], case["rate"])


@each(RULES["cases"])
def test_rule(case):
    trigger, events = trigger_of(Rule("?", **case["rule"])), []
    for look in case["looks"]:
        trigger, change = (trigger.interrupted(), None) if look is None else trigger.after(*look)
        if change:
            events.append([look[0], change])
    assert events == case["events"]


@each(RULES["probabilities"])
def test_watched_probability(case):
    assert probability_of(Rule("?", **case["rule"]), case["answer"]) == case["probability"]


@each(RULES["invalid"])
def test_invalid_rule(case):
    with pytest.raises(RequestError, match=f"^{case['field']} "):
        Rule("?", **case["rule"])


@given(st.lists(st.integers(0, 40), max_size=30), st.integers(1, 6), st.integers(1, 6))
def test_window_agrees_with_a_list_of_every_slot(gaps, length, stride):
    window, slots, eighths = SlidingWindow(length / 2, stride / 2, 2), [], 0
    for index, gap in enumerate([0, *gaps]):
        eighths += gap
        before = len(slots)
        slots += [index] * (eighths // 4 + 1 - before)
        ends = [end for end in range(length, len(slots) + 1, stride) if end > before]
        assert window.wants(eighths / 8) == (len(slots) > before)
        span = window.add(eighths / 8, index)
        expected = (slots[ends[-1] - length : ends[-1]], len(ends) - 1) if ends else None
        assert (span and (list(span.frames), span.skipped)) == expected


@given(st.lists(st.sampled_from([0.0, 0.6, 1.0])), st.integers(1, 3), st.integers(0, 5))
def test_replays_alternate_respect_the_cooldown_and_leave_no_trace(probabilities, hold, cooldown):
    trigger = trigger_of(Rule("?", hold=hold, cooldown=cooldown))
    events = list(trigger.replay(enumerate(probabilities)))
    assert [change for _, change in events] == (["start", "end"] * len(events))[: len(events)]
    for (end, _), (start, _) in zip(events[1::2], events[2::2], strict=False):
        assert start - end >= max(cooldown, hold)
    assert list(trigger.replay(enumerate(probabilities))) == events
