"""The motion gate, held to the cases that Swift is held to."""

import json
from pathlib import Path

import numpy as np
import pytest

from d3_apple._watch.motion import MotionGate

CASES = json.loads((Path(__file__).parents[2] / "golden" / "motion.json").read_text())["cases"]


def scatter(x, y, channel, n):
    mixed = (x * 73856093 + y * 19349663 + channel * 83492791 + n * 2654435761) % 2**32
    mixed = (mixed ^ mixed >> 15) * 2246822519 % 2**32
    return mixed ^ mixed >> 13


def draw(case, n):
    width, height = [size for first, *size in case["sizes"] if first <= n][-1]
    y, x, channel = np.ogrid[:height, :width, :3]
    frame = np.zeros((height, width, 3), np.int64)
    for layer in case["layers"]:
        first, end = layer["frames"]
        if first <= n < end:
            age, grain, noise = n - first, layer["grain"], layer["noise"]
            left, top, right, bottom = np.add(layer["box"], age * np.tile(layer["move"], 2))
            scattered = scatter(x // grain, y // grain, channel, n) % (2 * noise + 1) - noise
            inside = (left <= x) & (x < right) & (top <= y) & (y < bottom)
            frame = np.where(inside, scattered + layer["colour"] + age * layer["fade"], frame)
    return frame.clip(0, 255).astype(np.uint8)


def replay(case):
    gate, decisions, patches = MotionGate(case["crop"], case["masks"]), "", []
    for n, time in enumerate(case["times"]):
        decisions += "1" if gate.moved(time, draw(case, n)) else "0"
        _, background = gate._learnt
        patches.append(int(background.moved.sum()))
    return {
        "moved": decisions,
        "moved_patches": patches,
        "last_frame_sum": int(draw(case, n).sum()),
        "usual_sum": int(background._usual.sum()),
        "limits_sum": int(background.limits().sum()),
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_gate(case):
    assert replay(case) == case["expected"]
