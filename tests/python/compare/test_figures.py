"""The arithmetic of a comparison, on outcomes that are small enough to work out on paper."""

import numpy as np
import pytest

from d3_apple._sample import QUESTIONS
from d3_apple._tools.compare import differences
from d3_apple._tools.compare.cases import Case, builtin_cases
from d3_apple._tools.compare.comparison import Comparison, report
from d3_apple._tools.compare.differences import Differences
from d3_apple._tools.compare.recording import Outcome, Prompt, Source

SOURCE = Source("m", "mlx")


def compared(pairs, tolerance=0.04):
    """Each pair is a question's probabilities, or a refusal, on the two targets."""
    cases = [Case(f"case {n}", None, {"q": {"type": "choice"}}) for n in range(len(pairs))]
    targets = [
        [
            Outcome({}, {"q": given})
            if isinstance(given, str)
            else Outcome({"q": dict(zip("abc", given, strict=False))}, {})
            for given in target
        ]
        for target in zip(*pairs, strict=True)
    ]
    return Comparison(SOURCE, SOURCE, Differences.between(cases, *targets), tolerance, None)


def test_the_median_p90_and_largest():
    sizes = [n / 100 for n in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 30)]
    spread = compared([([0.9, 0.1], [0.9 - size, 0.1 + size]) for size in sizes]).spreads["text"]
    assert (spread.questions, spread.changed) == (11, 0)
    assert (spread.median, spread.p90, spread.largest) == pytest.approx((0.05, 0.09, 0.3))


def test_the_margin_is_over_the_option_that_won_instead():
    near, far = ([0.51, 0.49], [0.49, 0.51]), ([0.5, 0.4, 0.1], [0.2, 0.2, 0.6])
    changed = [(c.reference, c.candidate, c.margin) for c in compared([near, far]).changed]
    assert changed == [("a", "c", pytest.approx(0.4)), ("a", "b", pytest.approx(0.02))]
    assert compared([near]).disagreements == []


def test_a_refusal_is_a_disagreement_unless_both_refuse_and_something_else_was_compared():
    same = ([1, 0], [1, 0])
    assert compared([same, ("long", "long")]).disagreements == []
    assert "one target refused 1" in compared([same, ("long", [1, 0])]).disagreements[0]
    assert compared([("long", "long")]).disagreements == [
        "no question was answered by both targets"
    ]


def test_a_long_list_says_what_it_left_out():
    lines = list(report(compared([([1, 0], [0, 1])] * 13)))
    assert sum("a -> b" in line for line in lines) == 10
    assert "  and 3 more, which --json lists" in lines


def test_a_prompt_known_only_by_length_is_compared_by_length():
    assert Prompt.of([1, 2]).differs_from(Prompt.of([2, 1]))
    assert not Prompt.of([1, 2]).differs_from(Prompt(2))
    assert Prompt.of([1, 2]).differs_from(Prompt(3))


def test_one_huge_state_does_not_hide_the_others():
    states = np.array([[1e4, 0], [1, 0], [1, 0], [1, 0]], np.float32)
    moved, broken = states.copy(), states * np.nan
    moved[1, 1] = 1
    distances = differences.distances([states] * 3, [states, moved, broken])
    assert distances == [0, pytest.approx(0.5), None]
    assert [differences.first_past(distances, limit) for limit in (0.1, 0.9)] == [1, 2]


def test_the_built_in_requests_hold_the_questions_that_the_sample_knows():
    asked = [question for case in builtin_cases() for question in case.questions.values()]
    assert all(QUESTIONS[key] in asked for key in ("present", "colour", "team", "refund", "mood"))
