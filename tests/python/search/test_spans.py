"""Spans have the footage's own times, however much of a window a model needs to say yes."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from d3_apple import Rule
from d3_apple._sample.scenes import Scene, Visit
from d3_apple._tools.search import Search
from d3_apple._tools.search.spans import Dependents, Span, timecode
from d3_apple._watch.settings import Settings
from support.media import write_clip
from support.watching import BLUE, RED, RedModel, solid

RED_RULE = {"red": Rule("Is it red?")}


class Judge(RedModel):
    """Says yes if `verdict` does, given which of the frames are red."""

    def __init__(self, verdict=any):
        self.verdict, self.asked = verdict, 0

    def system_one(self, state=None, questions=None, images=None, videos=None):
        self.asked += 1
        reds = [bool(frame[0, 0, 0] > frame[0, 0, 2]) for frame in videos[0].frames]
        answer = {"type": "noul", "noul": 0.9 if self.verdict(reds) else 0.1}
        return {"answers": dict.fromkeys(questions, answer)}


def spans_of(model, path, rules=RED_RULE, rule=None, **options):
    search = Search([("clip", path)], rules, Settings(**{"skip_still": 60, **options}))
    spans = [one for one in search.run(model) if isinstance(one, Span)]
    assert search.footage[0].problem is None
    return [(span.start, span.end) for span in spans if rule in (None, span.rule)]


def sampled(spans):
    """The first frames, at two a second, that show each edge."""
    return [tuple(math.ceil(2 * edge) / 2 for edge in span) for span in spans]


def test_the_sample_model_finds_drawn_visits(sample_model, tmp_path):
    times = [(0, 2.2), (7.3, 7.8), (12, 15.5), (19.6, 21), (26.2, 28)]
    scene = Scene(7, [Visit(*span) for span in times], (64, 96))
    path = write_clip(tmp_path / "balls.mp4", [scene.frame(n / 10) for n in range(280)], 10)
    assert spans_of(sample_model, path, {"ball": Rule("Is there a ball?")}) == sampled(times)


@pytest.mark.parametrize(
    "verdict",
    [any, all, lambda reds: reds[-1], lambda reds: reds[0], lambda reds: sum(reds) > 2],
    ids=["any", "all", "newest", "oldest", "most"],
)
@pytest.mark.parametrize("hold", [1, 3])
def test_edges_depend_on_neither_the_model_nor_the_hold(film, verdict, hold):
    times = [(3.2, 8), (14, 19.4)]
    rules = {"red": Rule("Is it red?", hold=hold)}
    assert spans_of(Judge(verdict), film(24, *times), rules) == sampled(times)


@pytest.mark.parametrize(
    ("seconds", "times"),
    [
        (10, [(0, 10)]),
        (10, [(0, 0.5), (9.5, 10)]),
        (10.3, [(10, 10.3)]),
        (10, [(1, 2), (8.5, 9.5)]),
        (1.2, [(0.5, 1.2)]),
        (0.1, [(0, 0.1)]),
        (12, [(5, 5.5)]),
        (14, [(3, 4.5), (8, 9)]),
        (12, []),
    ],
)
def test_short_and_close_events_and_those_at_the_ends_of_a_file(film, seconds, times):
    assert spans_of(Judge(), film(seconds, *times)) == times


def test_events_too_close_to_tell_apart_are_one_span(film):
    assert spans_of(Judge(), film(12, (3, 4), (6, 7))) == [(3, 7)]


def test_a_span_whose_end_has_not_filled_its_hold_when_the_file_ends(film):
    assert spans_of(Judge(), film(20, (2, 16.5)), {"red": Rule("Red?", hold=6)}) == [(2, 16.5)]


def test_a_quiet_stretch_costs_few_looks_and_neither_ends_nor_loses_a_span(film):
    path, model = film(130, (10, 110), (125, 125.5), rate=2), Judge()
    assert spans_of(model, path) == [(10, 110), (125, 125.5)]
    assert spans_of(ungated := Judge(), path, skip_still=None) == [(10, 110), (125, 125.5)]
    assert model.asked < 35 < 70 < ungated.asked


def test_a_movement_that_no_single_frame_shows_is_timed_by_its_windows(film):
    flashes = [(start, start + 0.5) for start in range(10, 20)]
    flickers = Judge(lambda reds: any(a != b for a, b in pairwise(reds)))
    ((start, end),) = spans_of(flickers, film(30, *flashes))
    assert (start, end) == pytest.approx((10, 19.5), abs=1.25)


def test_cooldown_and_every_hide_nothing(film):
    rules = {"red": Rule("Is it red?", cooldown=600, every=30)}
    assert spans_of(Judge(), film(20, (3, 5), (12, 13)), rules) == [(3, 5), (12, 13)]


def test_a_rule_with_when_starts_with_the_other_and_not_after_its_hold(tmp_path):
    def frame(time):
        halves = 5 <= time < 12 or 20 <= time < 21, time < 9 or 19 <= time < 25
        return np.hstack([solid(RED if is_red else BLUE, (64, 64)) for is_red in halves])

    path = write_clip(tmp_path / "halves.mp4", [frame(n / 2) for n in range(60)], 2)
    rules = {"right": Rule("Red?", crop=[0.6, 0, 1, 1], when="left"), "left": Rule("Red?")}
    assert spans_of(Judge(), path, rules, "right") == [(5, 9), (20, 21)]


def test_frames_that_stay_on_screen_keep_their_times_and_the_gate_sees_them_go(tmp_path):
    seconds = [0.5] * 30 + [7.3, 20, 5.2]
    frames = [Image.fromarray(solid((n % 2, 0, 220))) for n in range(31)]  # or they merge
    frames += [Image.fromarray(solid(RED)), frames[-1]]
    path = tmp_path / "screen.png"
    frames[0].save(
        path, save_all=True, append_images=frames[1:], duration=[1000 * s for s in seconds]
    )
    assert spans_of(Judge(), path) == [(22.5, 42.5)]


def test_a_higher_rate_gives_finer_edges(film):
    assert spans_of(Judge(), film(10, (3.1, 6.7)), rate=10, window=0.4, step=0.2) == [(3.1, 6.7)]


def _edges(times):
    return list(zip(sorted(times)[::2], sorted(times)[1::2], strict=False))


@settings(max_examples=50)
@given(st.lists(st.sets(st.integers(0, 20)).map(_edges), min_size=3, max_size=3), st.randoms())
def test_dependent_spans_are_the_overlaps_in_whatever_order_the_rules_end(times, random):
    dependents = Dependents({"0": Rule("?"), "1": Rule("?", when="0"), "2": Rule("?", when="1")})
    turns = [rule for rule, spans in enumerate(times) for _ in spans]
    random.shuffle(turns)
    coming = [iter(spans) for spans in times]
    found = [
        one for n in turns for one in dependents.add(Span("", str(n), *next(coming[n]), 1, ""))
    ]
    expected = set(range(20))
    for rule, spans in enumerate(times):
        expected &= {second for span in spans for second in range(*span)}
        seconds = [s for one in found if one.rule == str(rule) for s in range(one.start, one.end)]
        assert seconds == sorted(expected)


def test_a_timecode_carries_its_rounding():
    assert [timecode(s) for s in (5, 3599.96, 45296.5)] == ["0:00:05.0", "1:00:00.0", "12:34:56.5"]
