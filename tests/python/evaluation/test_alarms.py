"""Scoring and tuning, on probabilities that are written out: one digit a second, in tenths."""

import pytest

from d3_apple._tools.evaluation.cases import Origin
from d3_apple._tools.evaluation.clips import Clip, Period, Recording
from d3_apple._tools.evaluation.tuning import summarise_clips
from d3_apple._watch.rules import Rule


def recording(digits, *spans, finished=True):
    clip = Clip(Origin(1), None, {"door": [Period(*span) for span in spans]})
    looks = [(time, int(digit) / 10) for time, digit in enumerate(digits)]
    return Recording(clip, {"door": looks}, len(digits), finished)


def score(*recordings, **rule):
    return summarise_clips(recordings, {"door": Rule("?", **rule)}, 2).as_json()["rules"]["door"]


def tally(figures):
    return [figures[key] for key in ("caught", "misses", "repeats", "false_alarms")]


@pytest.mark.parametrize(
    ("digits", "spans", "expected"),
    [
        ("0000099900", [(4, 7)], [1, 0, 0, 0]),
        ("0009000000", [(4, 5)], [1, 0, 0, 0]),  # a second early
        ("0090000000", [(4, 5)], [0, 1, 0, 1]),
        ("0000000900", [(4, 5)], [1, 0, 0, 0]),  # a window late
        ("0000000090", [(4, 5)], [0, 1, 0, 1]),
        ("0990990990", [(1, 8)], [1, 0, 2, 0]),
        ("0999999999", [(1, 2), (7, 8)], [1, 1, 0, 0]),  # staying on catches nothing more
        ("0090900000", [(2, 3), (4, 5)], [2, 0, 0, 0]),
        ("0900090009", [], [0, 0, 0, 3]),
    ],
)
def test_starts_against_spans(digits, spans, expected):
    assert tally(score(recording(digits, *spans), hold=1)) == expected


def test_a_start_near_two_spans_catches_the_one_that_it_is_in():
    figures = score(recording("0000090000", (2, 3), (4.5, 8)), hold=1)
    assert figures["median_delay"] == 0.5
    assert figures["mistakes"] == [{"row": 1, "id": None, "kind": "miss", "start": 2, "end": 3}]


def test_delay_and_rate_cover_all_clips_and_each_starts_at_rest():
    first = recording("0999000009990009999000999", (1, 3), (7, 11), (15.5, 18))
    figures = score(first, recording("99000"))
    assert (figures["median_delay"], figures["longest_delay"]) == (1, 3)
    assert (figures["false_alarms"], figures["false_alarms_per_hour"]) == (2, 2 * 3600 / 30)


def test_an_interrupted_clip_misses_only_what_is_past():
    spans = (1, 2), (7, 9), (40, 50)
    assert score(recording("0" * 10, *spans, finished=False))["misses"] == 1
    assert score(recording("0" * 10, *spans))["misses"] == 3


@pytest.mark.parametrize(
    ("digits", "spans", "changed"),
    [
        ("1111166666111111116666611111", [(5, 9), (18, 22)], lambda rule: 0.2 < rule["on"] <= 0.6),
        ("0009900000099999900000099000", [(11, 16)], lambda rule: rule["hold"] > 2),
        ("0099999333333999993333339900", [(2, 25)], lambda rule: rule["off"] <= 0.3),
    ],
    ids=["faint", "blips", "flicker"],
)
def test_the_suggestion_mends_the_rule(digits, spans, changed):
    figures = score(recording(digits, *spans))
    suggested = figures["suggested"]
    assert figures["mistakes"]
    assert changed(suggested)
    rewritten = score(recording(digits, *spans), **{k: suggested[k] for k in ("on", "off", "hold")})
    assert tally(rewritten) == tally(suggested) == [len(spans), 0, 0, 0]


def test_the_suggestion_keeps_the_cooldown():
    figures = score(recording("09990000099900", (1, 3), (9, 11)), cooldown=60)
    assert tally(figures["suggested"]) == [1, 1, 0, 0]


@pytest.mark.parametrize(
    "clip",
    [recording("0099900", (2, 4)), recording("0099900"), recording("0" * 20, (10, 12))],
    ids=["no mistake", "nothing to catch", "no better"],
)
def test_a_rule_that_cannot_be_bettered_stays(clip):
    suggested = score(clip, on=0.85)["suggested"]
    assert (suggested["on"], suggested["off"], suggested["hold"]) == (0.85, 0.5, 2)
