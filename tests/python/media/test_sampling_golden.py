"""The choice among a file's frames, held to the cases that Swift is held to."""

import json
from pathlib import Path

import pytest

from d3_apple._media.sampling import choose_in_file, rising

CASES = json.loads((Path(__file__).parents[2] / "golden" / "sampling.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_frames_and_labels(case):
    stamps = [start + index * step for start, step, count in case["runs"] for index in range(count)]
    choice = choose_in_file(rising(stamps, case["rate"]), 0, case["rate"], case["end"])
    assert choice.indices == case["indices"]
    assert choice.times == pytest.approx(case["times"], abs=1e-6)
