"""Whatever a row holds, reading it raises nothing and loses nothing."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from d3_apple._media import MediaOptions
from d3_apple._tools.evaluation.cases import read_case
from d3_apple._tools.evaluation.clips import read_clip
from d3_apple._tools.tables.rows import Row

pytestmark = pytest.mark.filterwarnings("ignore::d3_apple.D3Warning")

WORDS = st.sampled_from(["q", "label", "probabilities", "start", "end", "true", "1", "0:05", "{"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=5,
)
BY_ID = VALUES | st.fixed_dictionaries({"q": VALUES})
QUESTIONS = st.sampled_from([{"type": "noul"}, {"type": "score", "criteria": [1, {"a": 2}]}, None])
EXTRAS = {"id": VALUES, "tags": VALUES}


@given(st.fixed_dictionaries({"expected": BY_ID}, optional=EXTRAS), QUESTIONS)
def test_a_case_is_asked_or_has_a_problem(fields, question):
    case = read_case(Row(1, {**fields, "questions": {"q": question}}), Path(), MediaOptions())
    assert case.labelled or case.problems
    assert case.request.questions.keys() == case.labelled.keys()


@given(st.fixed_dictionaries({"spans": BY_ID}, optional=EXTRAS))
def test_a_clip_is_watched_or_has_a_problem(examples, fields):
    clip = read_clip(Row(1, {**fields, "video": "visits.mp4"}), examples, ["q"])
    assert bool(clip.file) != bool(clip.problems)
    assert all(0 <= start <= end < 1e300 for start, end in clip.spans.get("q", ()))
